"""The attribute tower's layer, and a tower's last steps for nodes that training never saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whenwhere.graphs.neighbours import attribute_neighbours
from whenwhere.graphs.sparse import Sparse
from whenwhere.inference.scorer import require
from whenwhere.util.arrays import Array


def attend(library: Any, own: Any, others: Any, gate: Any, present: Any) -> Any:
    """Eq. 7-8: the attention-weighted sum of neighbours, in NumPy or PyTorch (`library`).

    own (n, d); others (n, places, d); gate (n, places, d) is w_lo [own, other] + b_lo; present
    (n, places) is 1 or 0. A node without neighbours gets zeros.
    """
    logits = (own[:, None] * others * library.tanh(gate)).sum(2)
    weights = library.exp(logits - library.amax(logits, 1)[:, None]) * present
    return (others * (weights / (weights.sum(1)[:, None] + 1e-12))[:, :, None]).sum(1)


@dataclass
class Tower:
    """For one kind of node. Weights have their bias as a last row."""

    token_vectors: Array  # (tokens, d)
    tokens: Array  # (nodes, slots) as they were in training
    index: Sparse  # tokens -> nodes with events
    states: Array  # (layers, nodes, d) what each layer took in
    low: Array  # (layers, 2d + 1, d)
    high: Array  # (layers, d + 1, d)
    out: Array  # (d + 1, d)
    places: int

    def __post_init__(self) -> None:
        require(self.index.is_sound(), self.index.n_columns == len(self.tokens), self.places > 0)

    def embed(self, tokens: Array) -> Array:
        """Final vectors from attributes alone: no id, no interactions, and look-alikes as
        neighbours.
        """
        blocks = np.array_split(tokens, len(tokens) // 4096 + 1)
        return np.vstack([self._embed(np.ascontiguousarray(block)) for block in blocks])

    def _embed(self, tokens: Array) -> Array:
        known = (tokens >= 0) & (tokens < len(self.token_vectors))
        state = (self.token_vectors.take(tokens, axis=0, mode="clip") * known[:, :, None]).sum(
            axis=1
        )
        state /= np.sqrt(np.maximum(known.sum(axis=1), 1))[:, None]
        nodes = attribute_neighbours(
            tokens, np.full(len(tokens), -1), self.index, self.tokens, self.places
        ).nodes
        width = state.shape[1]
        for states, low, high in zip(self.states, self.low, self.high, strict=True):
            others = states[np.maximum(nodes, 0)]
            gate = (state @ low[:width] + low[-1])[:, None] + others @ low[width:-1]
            state = np.tanh(
                (state + attend(np, state, others, gate, nodes >= 0)) @ high[:-1] + high[-1]
            )
        return np.asarray(state @ self.out[:-1] + self.out[-1], np.float32)

    def forget(self, node: int) -> None:
        if node < len(self.tokens):
            self.tokens[node], self.states[:, node] = -1, 0
            matrix = self.index.scipy()
            matrix.data[matrix.indices == node] = 0
            matrix.eliminate_zeros()
            self.index = Sparse.of(matrix)
