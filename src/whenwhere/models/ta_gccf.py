"""TA-GCCF: graph collaborative filtering that reads each node's neighbours in time order.

Equation numbers are the paper's. n is the number of users plus items, and d the embedding width.
"""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from whenwhere.graphs.bipartite import Edges
from whenwhere.graphs.sequences import Sequences, neighbour_sequences
from whenwhere.model import Dataset, setting
from whenwhere.models.lightgcn import propagation
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import SparseProduct

_RECOMPUTE_ABOVE = 2**24  # rows x width above which a layer's states are recomputed, not kept


class TaGccf(EmbeddingModel):
    """A GRU over time-ordered neighbours, with attention over time and over layers."""

    name = "ta-gccf"
    needs_time = True
    presets = {
        "default": {"dim": 96},
        "paper": BPR_RECIPE | {"layers": 3, "steps": None, "as_lightgcn": False},
    }

    layers: int = setting(2, "Rounds of propagation, Z.", search=(1, 4), ge=1, le=16)
    steps: int | None = setting(
        3, "Time buckets per node; none gives each neighbour its own step.", search=(2, 8), ge=1
    )
    as_lightgcn: bool = setting(
        True, "Scale inputs and start the weights so that training begins at LightGCN."
    )
    gru: bool = setting(True, "False gives the ablation -A: LightGCN's propagation.")
    layer_attention: bool = setting(True, "False gives the ablation -G: equal weights for layers.")
    query_layer: int | None = setting(
        None, "The layer that attends to the others; by default the last.", ge=0
    )

    @model_validator(mode="after")
    def _query_is_a_layer(self) -> Self:
        if (self.query_layer or 0) > self.layers:
            raise ValueError("query_layer cannot be above layers")
        return self

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        layer: nn.Module
        if self.gru:
            sequences = neighbour_sequences(edges, self.steps, rescale=self.as_lightgcn)
            layer = TimeAwareLayer(sequences, edges.n_users, self.dim, self.as_lightgcn)
        else:
            layer = propagation(edges)
        query = self.layers if self.query_layer is None else self.query_layer
        attention = (
            LayerAttention(self.dim, query, self.as_lightgcn) if self.layer_attention else None
        )
        return Stack(layer, self.layers, attention)

    def memory(self, events: int, users: int, items: int) -> int:
        rows = 2 * events if self.steps is None else min(2 * events, self.steps * (users + items))
        return super().memory(events, users, items) + self.gru * rows * self.dim * 4 * 14


class TimeAwareLayer(nn.Module):
    """Eq. 3-13 for all nodes at once: (n, d) -> (n, d). A node without neighbours gives zeros."""

    order: Tensor
    node: Tensor
    side: Tensor
    time: Tensor
    size: Tensor

    def __init__(self, sequences: Sequences, n_users: int, dim: int, as_lightgcn: bool) -> None:
        super().__init__()
        self.inputs, self.active = SparseProduct(sequences.inputs), sequences.active.tolist()
        self.register_buffer("order", torch.from_numpy(sequences.order))
        self.register_buffer("node", torch.from_numpy(sequences.node))
        self.register_buffer("side", (self.node >= n_users).long()[:, None])
        self.register_buffer("time", torch.from_numpy(sequences.time).float()[:, None])
        self.register_buffer("size", torch.from_numpy(sequences.size).float()[:, None])
        # W_r, W_z and W_h, each acting on [h, x]; then W_alpha and W_beta, acting on [t, hidden].
        self.gates = nn.Parameter(
            torch.stack([nn.init.xavier_normal_(torch.empty(2 * dim, dim)) for _ in range(3)])
        )
        self.attend = nn.Linear(1 + dim, 2)
        self.update_bias = nn.Parameter(torch.full((dim,), 2.0)) if as_lightgcn else None
        nn.init.xavier_normal_(self.attend.weight)
        if as_lightgcn:
            with torch.no_grad():
                self.gates.mul_(0.01)[2, dim:].add_(torch.eye(dim))
                self.attend.weight.zero_()

    def forward(self, embeddings: Tensor) -> Tensor:
        if torch.is_grad_enabled() and len(self.node) * embeddings.shape[1] > _RECOMPUTE_ABOVE:
            result: Tensor = checkpoint(self._propagate, embeddings, use_reentrant=False)
            return result
        return self._propagate(embeddings)

    def _propagate(self, embeddings: Tensor) -> Tensor:
        dim = embeddings.shape[1]
        on_reset, on_update, on_candidate = self.gates
        on_gates = torch.cat([on_reset, on_update], dim=1)
        bias = self.gates.new_zeros(2 * dim)
        if self.update_bias is not None:
            bias = torch.cat([bias[:dim], self.update_bias])
        state, states = embeddings.index_select(0, self.order), []  # eq. 8-9: it starts as the node
        for x in self.inputs(embeddings).split(self.active):
            state = state if len(state) == len(x) else state[: len(x)]
            gates = torch.addmm(bias, x, on_gates[dim:]).addmm_(state, on_gates[:dim])
            reset, update = gates.sigmoid_().chunk(2, dim=1)  # eq. 3-4
            candidate = (
                torch.mm(x, on_candidate[dim:]).addmm_(reset * state, on_candidate[:dim]).tanh_()
            )  # eq. 5
            state = torch.lerp(state, candidate, update)  # eq. 6
            states.append(state)
        hidden = torch.cat(states)  # (rows, d)
        logits = torch.addmm(
            self.attend.bias + self.time * self.attend.weight[:, 0],
            hidden,
            self.attend.weight[:, 1:].T,
        )
        # Eq. 10-11. A bucket counts once for each neighbour in it.
        weights = logits.gather(1, self.side).sigmoid().exp() * self.size
        totals = weights.new_zeros(len(embeddings), 1).index_add(0, self.node, weights)
        weighted = hidden * (weights / totals.index_select(0, self.node))
        return torch.zeros_like(embeddings).index_add_(0, self.node, weighted)  # eq. 12-13


class LayerAttention(nn.Module):
    """Eq. 14-17: layers (n, Z + 1, d) -> (n, d), weighted for each node by their match with one."""

    def __init__(self, dim: int, query_layer: int, as_lightgcn: bool) -> None:
        super().__init__()
        self.query_layer = query_layer
        self.query, self.key = (
            nn.Parameter(nn.init.xavier_normal_(torch.empty(dim, dim))) for _ in range(2)
        )
        if as_lightgcn:
            nn.init.zeros_(self.query)

    def forward(self, layers: list[Tensor]) -> Tensor:
        # (e W_q) . (e' W_k) = (e W_q W_k^T) . e', which takes one product instead of Z + 2.
        probe = layers[self.query_layer] @ (self.query @ self.key.T / len(self.key) ** 0.5)
        stacked = torch.stack(layers)
        weights = (stacked * probe).sum(dim=2, keepdim=True).softmax(dim=0)
        return (stacked * weights).sum(dim=0)


class Stack(Encoder):
    def __init__(self, layer: nn.Module, depth: int, attention: LayerAttention | None) -> None:
        super().__init__()
        self.layer, self.depth, self.attention = layer, depth, attention

    def forward(self, embeddings: Tensor) -> Tensor:
        layers = [embeddings]
        for _ in range(self.depth):
            layers.append(self.layer(layers[-1]))
        result: Tensor = (
            torch.stack(layers).mean(dim=0) if self.attention is None else self.attention(layers)
        )
        return result
