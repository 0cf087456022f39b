"""IMGC-GNN's two towers and its head. d is the embedding width; equation
numbers are the paper's.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from whenwhere.graphs.sparse import Sparse
from whenwhere.models.imgc_gnn.counts import CELL, N_COUNTS, NEAR
from whenwhere.models.imgc_gnn.graphs import Side
from whenwhere.models.imgc_gnn.head import Head
from whenwhere.models.imgc_gnn.tower import Tower, attend
from whenwhere.nn.operators import (
    SparseProduct,
    as_array,
    gathered_dots,
    near_identity,
    take,
    with_bias,
)

_FRESH = (
    2048  # nodes per step, at least, whose neighbourhoods are recomputed; the rest reuse theirs
)


class NodeTower(nn.Module):
    """Codes, the attribute tower (eq. 6-10) and the final embedding, for one kind of node.

    A cold node has no id embedding and no interaction vector, and its neighbours are its
    look-alikes. Training makes some nodes cold at each step, so that real cold ones score well.
    """

    neighbours: Tensor
    alike: Tensor
    unused: Tensor
    remembered: Tensor

    def __init__(self, side: Side, dim: int, layers: int, interactions: bool) -> None:
        super().__init__()
        self.side, (size, _) = side, side.tokens.shape
        row, slot = np.nonzero(side.tokens >= 0)
        weight = np.bincount(row)[row] ** -0.5
        self.attributes = SparseProduct(
            sparse.csr_array(
                (weight, (row, side.tokens[row, slot])), shape=(size, side.by_token.n_rows)
            )
        )
        self.token_embeddings = nn.Parameter(0.1 * torch.randn(side.by_token.n_rows, dim))
        self.id_embeddings = nn.Parameter(0.05 * torch.randn(size, dim))
        self.low = nn.ModuleList(nn.Linear(2 * dim, dim) for _ in range(layers))
        self.high = nn.ModuleList(near_identity(dim, 0.7) for _ in range(layers))
        self.out = near_identity(dim, 0.7)
        self.pooled = nn.Linear(3 * dim, dim, bias=False) if interactions else None
        self.register_buffer("neighbours", torch.from_numpy(side.neighbours).long())
        self.register_buffer("alike", torch.from_numpy(side.alike).long())
        self.register_buffer("unused", torch.from_numpy(side.activity == 0))
        self.register_buffer("remembered", torch.zeros(layers, size, dim))

    def draw(self, cold_share: float) -> tuple[Tensor, Tensor]:
        """The nodes whose neighbourhoods this step recomputes, and which nodes are cold in it."""
        size, device = len(self.unused), self.unused.device
        if not self.training:
            return torch.arange(size, device=device), self.unused
        fresh = torch.randperm(size)[: max(_FRESH, size // 8)].to(device)
        return fresh, self.unused.index_fill(
            0, fresh[: int(min(cold_share * size, len(fresh) / 2))], True
        )

    def codes(self, cold: Tensor) -> Tensor:
        result: Tensor = self.attributes(self.token_embeddings).addcmul(
            self.id_embeddings, ~cold[:, None]
        )
        return result

    def forward(
        self, codes: Tensor, pooled: Tensor | None, fresh: Tensor, cold: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """(nodes, d) final vectors, and what each layer took in. `pooled` is (nodes, 3d)."""
        states, dim = [codes], codes.shape[1]
        nodes = torch.where(cold[fresh, None], self.alike[fresh], self.neighbours[fresh])
        lasting = (cold == self.unused)[fresh]
        for low, high, remembered in zip(self.low, self.high, self.remembered, strict=True):
            assert isinstance(low, nn.Linear)
            sums = []
            for rows, theirs in zip(fresh.split(16384), nodes.split(16384), strict=True):
                own, others = take(states[-1], rows), take(states[-1], theirs.clamp_min(0))
                gate = (
                    torch.addmm(low.bias, own, low.weight[:, :dim].T)[:, None]
                    + others @ low.weight[:, dim:].T
                )
                sums.append(attend(torch, own, others, gate, theirs >= 0))
            around = torch.cat(sums)
            states.append(
                torch.tanh(high(states[-1] + remembered.index_copy(0, fresh, around)))
            )  # eq. 9-10
            remembered[fresh[lasting]] = around.detach()[lasting]
        final = self.out(states.pop())
        if self.pooled is not None:
            final = final.addcmul(self.pooled(pooled), ~cold[:, None])
        return final, states

    def frozen(self, states: list[Tensor]) -> Tower:
        low, high = (
            np.stack([with_bias(layer) for layer in layers]) for layers in (self.low, self.high)
        )
        side = self.side
        tokens, index = side.tokens.copy(), side.by_token._replace(data=side.by_token.data.copy())
        return Tower(
            as_array(self.token_embeddings),
            tokens,
            index,
            as_array(torch.stack(states)),
            low,
            high,
            with_bias(self.out),
            side.alike.shape[1],
        )


class Prediction(nn.Module):
    """Eq. 23: two hidden layers over (user, context, item), and optionally counts."""

    def __init__(self, dim: int, hidden: int, shortcuts: bool, counts: bool) -> None:
        super().__init__()
        self.sizes, self.shortcuts, self.counts = [dim, dim, dim, N_COUNTS, 3], shortcuts, counts
        self.first = nn.Linear(sum(self.sizes), hidden + 1)
        self.second, self.last = (
            nn.Linear(hidden, max(hidden // 2, 1)),
            nn.Linear(max(hidden // 2, 1), 1, bias=False),
        )
        # For someone with no events, the item's totals get further weights, from popularity's
        # order.
        self.for_strangers = nn.Parameter(
            torch.tensor([1.5, 1.0]) * (shortcuts and counts), shortcuts and counts
        )
        with torch.no_grad():
            # Begin as a counting rule in which every count helps, and those of the cell most.
            self.first.weight[-1] = 0
            self.first.weight[-1, 3 * dim :] = 0.05 * shortcuts
            self.first.weight[-1, [3 * dim + CELL, 3 * dim + NEAR]] = 0.6 * shortcuts

    def weights(self) -> list[Tensor]:
        """The first layer's (inputs, hidden + 1) weights for user, context, item, counts and
        totals.
        """
        keep = torch.ones_like(self.first.weight)
        keep[-1] *= self.shortcuts
        keep[:, -N_COUNTS - 3 :] *= self.counts
        return list((self.first.weight * keep).T.split(self.sizes))

    def forward(
        self, asking: Tensor, items: Tensor, item_totals: Tensor, chosen: Tensor, counts: Tensor
    ) -> Tensor:
        """(batch, candidates) scores.

        asking (batch, 2d + 1): user, context and the user's total. items (items, d) and item_totals
        (items, 2) are for the whole catalogue. chosen (batch, candidates); counts (..., counts).
        """
        user, context, item, of_counts, totals = self.weights()
        request = torch.addmm(self.first.bias, asking, torch.cat([user, context, totals[:1]]))
        first = take(torch.addmm(item_totals @ totals[1:], items, item), chosen).add_(
            request[:, None]
        )
        if self.counts:
            first = first.flatten(0, 1).addmm(counts.flatten(0, 1), of_counts).view_as(first)
        # A zero column for the straight path spares slicing the largest tensor of the step.
        upper = nn.functional.linear(
            first.relu(), nn.functional.pad(self.second.weight, (0, 1)), self.second.bias
        )
        straight = torch.zeros_like(self.first.bias).index_fill(
            0, torch.tensor(-1, device=first.device), 1
        )
        scores: Tensor = self.last(upper.relu_())[..., 0] + first @ straight
        if self.shortcuts:
            scores = (
                scores
                + (asking[:, -1:] == 0)
                * take((item_totals @ self.for_strangers)[:, None], chosen)[..., 0]
            )
            dim = items.shape[1]
            scores = scores + gathered_dots(asking[:, :dim] + asking[:, dim:-1], items, chosen)
        return scores

    def frozen(self) -> Head:
        user, context, item, counts, totals = (
            np.ascontiguousarray(as_array(part)) for part in self.weights()
        )
        last = as_array(self.last.weight)[0]
        return Head(
            user,
            context,
            item,
            counts,
            totals,
            as_array(self.first.bias),
            with_bias(self.second),
            last,
            float(self.shortcuts),
            as_array(self.for_strangers),
        )


class Network(nn.Module):
    def __init__(self, towers: list[NodeTower], pooling: list[Sparse], head: Prediction) -> None:
        super().__init__()
        self.towers, self.head = towers, head
        self.registered = nn.ModuleList(towers)
        self.pooling = nn.ModuleList(SparseProduct(matrix.scipy()) for matrix in pooling)

    def forward(self, cold_share: float) -> tuple[list[Tensor], list[list[Tensor]], list[Tensor]]:
        """For users, contexts and items: final vectors, each layer's input, and which are cold."""
        fresh, cold = zip(*(tower.draw(cold_share) for tower in self.towers), strict=True)
        codes = [tower.codes(mask) for tower, mask in zip(self.towers, cold, strict=True)]
        pooled: list[Tensor | None] = [None] * 3
        if self.pooling:  # eq. 22
            thirds = [product(part) for product, part in zip(self.pooling, codes, strict=True)]
            pooled = list(torch.cat(thirds, dim=1).split([len(part) for part in codes]))
        finals, states = zip(
            *(
                tower(*inputs)
                for tower, *inputs in zip(self.towers, codes, pooled, fresh, cold, strict=True)
            ),
            strict=True,
        )
        return list(finals), list(states), list(cold)
