"""Neighbour tables: a fixed number of places per node, best first, with -1 in the spare ones."""

from typing import NamedTuple

import numpy as np

from whenwhere.graphs.sparse import Sparse
from whenwhere.util.arrays import Array, grouped, offsets, position_in_group
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks
from whenwhere.util.topk import best_of

_PER_TOKEN = 100


class Neighbours(NamedTuple):
    nodes: Array  # (nodes, places)
    weights: Array  # 0 in spare places

    @staticmethod
    def best_in(matrix: Sparse, places: int) -> "Neighbours":
        """The largest entries of each row."""
        return Neighbours(*_best_in_rows(matrix, places))

    def matrix(self, n_columns: int) -> Sparse:
        present = self.nodes >= 0
        return Sparse(
            offsets(present.sum(axis=1)), self.nodes[present], self.weights[present], n_columns
        )


@kernel
def _best_in_rows(matrix: Sparse, places: int) -> tuple[Array, Array]:
    n_rows = len(matrix.indptr) - 1
    nodes, weights = np.empty((n_rows, places), np.int32), np.empty((n_rows, places), np.float32)
    nothing = np.zeros(len(matrix.data), np.bool_)
    for row in range(n_rows):
        span = slice(matrix.indptr[row], matrix.indptr[row + 1])
        keep_best(matrix.indices[span], matrix.data[span], nothing, nodes[row], weights[row])
    return nodes, weights


@kernel
def keep_best(
    candidates: Array, merit: Array, nothing: Array, nodes: Array, weights: Array
) -> None:
    """Fill one row of a table from candidates and their merit. `nothing` is all False."""
    best_of(merit, nothing, weights, nodes)
    for place in range(len(nodes)):
        if nodes[place] < 0:
            weights[place] = 0
        else:
            nodes[place] = candidates[nodes[place]]


def token_index(tokens: Array, activity: Array, n_tokens: int) -> Sparse:
    """For each token, the most active nodes that have it. Rarer tokens weigh more."""
    active = np.argsort(-activity, kind="stable")[: np.count_nonzero(activity)]
    row, slot = np.nonzero(tokens[active] >= 0)
    token = tokens[active[row], slot]
    order, sizes = grouped(token), np.bincount(token, minlength=n_tokens)
    kept = order[position_in_group(sizes) < _PER_TOKEN]
    rarity = np.log1p(len(active) / sizes[token[kept]]).astype(np.float32)
    return Sparse(
        offsets(np.minimum(sizes, _PER_TOKEN)),
        active[row[kept]].astype(np.int32),
        rarity,
        len(tokens),
    )


def attribute_neighbours(
    tokens: Array, selves: Array, index: Sparse, known: Array, places: int
) -> Neighbours:
    """The indexed nodes, other than `selves`, whose tokens (`known`) are most like each row's.

    This is eq. 5's second term alone, which is all that a node without events has.
    """
    found = Neighbours(
        np.empty((len(tokens), places), np.int32), np.empty((len(tokens), places), np.float32)
    )
    in_blocks(
        lambda start, stop: _most_alike(tokens, selves, index, known, found, start, stop),
        len(tokens),
        2048,
    )
    return found


@kernel
def _most_alike(
    tokens: Array,
    selves: Array,
    index: Sparse,
    known: Array,
    found: Neighbours,
    start: int,
    stop: int,
) -> None:
    room = tokens.shape[1] * _PER_TOKEN
    met, merit, nothing = (
        np.empty(room, np.int32),
        np.empty(room, np.float32),
        np.zeros(room, np.bool_),
    )
    seen, rarity = np.zeros(index.n_columns, np.bool_), np.zeros(len(index.indptr), np.float32)
    for row in range(start, stop):
        n_met = 0
        for token in tokens[row]:
            if 0 <= token < len(index.indptr) - 1:
                for entry in range(
                    index.indptr[token],
                    min(index.indptr[token + 1], index.indptr[token] + _PER_TOKEN),
                ):
                    node, rarity[token] = index.indices[entry], index.data[entry]
                    if node != selves[row] and not seen[node]:
                        met[n_met], seen[node] = node, True
                        n_met += 1
        for n in range(n_met):
            seen[met[n]], merit[n] = False, 0
            for token in known[met[n]]:
                merit[n] += rarity[token] if 0 <= token < len(rarity) else 0
        for token in tokens[row]:
            if 0 <= token < len(rarity):
                rarity[token] = 0
        keep_best(met, merit[:n_met], nothing, found.nodes[row], found.weights[row])
