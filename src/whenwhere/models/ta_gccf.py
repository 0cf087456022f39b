"""TA-GCCF: graph collaborative filtering that reads each node's neighbours in time order.

Equation numbers are the paper's. n is the number of users plus items, and d the embedding width.
"""

from functools import partial
from typing import Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from whenwhere.graphs.bipartite import Edges
from whenwhere.graphs.sequences import Sequences, neighbour_sequences
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import SparseProduct, propagation, take
from whenwhere.util.arrays import grouped, position_in_group

_RECOMPUTE_ABOVE = 2**24  # rows x width above which a layer's states are recomputed, not kept
_BLOCK, _GPU_BLOCK = 2048, 2**17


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
        return super().memory(events, users, items) + self.gru * rows * self.dim * 4 * (
            self.layers + 2
        )


class TimeAwareLayer(nn.Module):
    """Eq. 3-13 for all nodes at once: (n, d) -> (n, d). A node without neighbours gives zeros."""

    order: Tensor
    place: Tensor
    side: Tensor
    time: Tensor
    size: Tensor

    def __init__(self, sequences: Sequences, n_users: int, dim: int, as_lightgcn: bool) -> None:
        super().__init__()
        # Nodes go through the GRU a block at a time, so its states need little memory and stay in
        # the cache. Rows are by block, then step, then node.
        self.block = _GPU_BLOCK if torch.cuda.is_initialized() else _BLOCK
        active, order = sequences.active, sequences.order
        rows = grouped(position_in_group(active) // self.block)
        self.active = [
            np.minimum(active[active > first] - first, self.block).tolist()
            for first in range(0, len(order), self.block)
        ]
        self.inputs = SparseProduct(sequences.inputs[rows])
        place = np.full(sequences.inputs.shape[1], len(order))
        place[order] = np.arange(len(order))
        self.register_buffer("order", torch.from_numpy(order))
        self.register_buffer("place", torch.from_numpy(place))
        self.register_buffer("side", torch.from_numpy(sequences.node[rows, None] >= n_users).long())
        self.register_buffer("time", torch.from_numpy(sequences.time[rows, None]).float())
        self.register_buffer("size", torch.from_numpy(sequences.size[rows, None]).float())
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
        large = torch.is_grad_enabled() and len(self.time) * embeddings.shape[1] > _RECOMPUTE_ABOVE
        read = partial(checkpoint, self._read, use_reentrant=False) if large else self._read
        weight, sizes = self.attend.weight, [sum(active) for active in self.active]
        of_time = torch.addcmul(self.attend.bias, self.time, weight[:, 0])
        starts = take(embeddings, self.order).split(self.block)  # eq. 8-9: a node starts as itself
        columns = (self.inputs(embeddings), of_time, self.side, self.size)
        blocks = map(read, self.active, starts, *(column.split(sizes) for column in columns))
        return take(torch.cat([*blocks, embeddings.new_zeros(1, embeddings.shape[1])]), self.place)

    def _read(self, active: list[int], state: Tensor, *columns: Tensor) -> Tensor:
        """One block's nodes, from their first states and their rows."""
        dim, states = state.shape[1], []
        (h_reset, x_reset), (h_update, x_update), (h_new, x_new) = (
            gate.split(dim) for gate in self.gates
        )
        inputs, of_time, side, size = columns
        for x in inputs.split(active):
            state = state if len(state) == len(x) else state[: len(x)]
            reset = torch.mm(x, x_reset).addmm_(state, h_reset).sigmoid_()  # eq. 3
            update = nn.functional.linear(x, x_update.T, self.update_bias)
            update = update.addmm_(state, h_update).sigmoid_()  # eq. 4
            candidate = torch.mm(x, x_new).addmm_(reset * state, h_new).tanh_()  # eq. 5
            state = torch.lerp(state, candidate, update)  # eq. 6
            states.append(state)
        # Eq. 10-11. A bucket counts once for each neighbour in it.
        on_state = self.attend.weight[:, 1:].T
        logits = of_time + torch.cat([state @ on_state for state in states])
        weights = (logits.gather(1, side).sigmoid().exp() * size).split(active)
        summed, total = states[-1] * weights[-1], weights[-1]
        for state, weight in zip(states[-2::-1], weights[-2::-1], strict=True):
            if longer := len(state) - len(summed):
                summed, total = (nn.functional.pad(x, (0, 0, 0, longer)) for x in (summed, total))
            summed, total = summed.addcmul(state, weight), total + weight
        return summed * total.reciprocal()  # eq. 12-13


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
        weights = torch.stack([torch.linalg.vecdot(layer, probe) for layer in layers]).softmax(
            dim=0
        )
        total = layers[0] * weights[0, :, None]
        for layer, weight in zip(layers[1:], weights[1:], strict=True):
            total = total.addcmul_(layer, weight[:, None])
        return total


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
