"""EASE's item-to-item weights: each item's column regressed on the others."""

import numpy as np
from scipy import linalg, sparse

from whenwhere.graphs.sparse import Sparse
from whenwhere.util.arrays import Array, offsets
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks
from whenwhere.util.topk import best_of

_MOST_ROWS = 2000  # of one item's rows, looked at when its neighbours are chosen


def exact_weights(matrix: sparse.csr_array, penalty: Array) -> Array:
    """B minimising |X - XB|^2 + sum_i penalty_i |B_i|^2 with a zero diagonal. (items, items)."""
    n_items = matrix.shape[1]
    gram = np.zeros((n_items, n_items), np.float32)
    rows, columns = Sparse.of(matrix.sorted_indices()), Sparse.of(matrix.T)
    in_blocks(lambda start, stop: _fill_gram(rows, columns, gram, start, stop), n_items, 256)
    gram[np.diag_indices(n_items)] += penalty
    # The transpose is in LAPACK's order, so it is inverted in place, from its upper triangle.
    inverse = linalg.inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T
    inverse /= -np.diag(inverse).copy()
    np.fill_diagonal(inverse, 0)
    return np.ascontiguousarray(inverse, np.float32)


@kernel
def _fill_gram(rows: Sparse, columns: Sparse, gram: Array, start: int, stop: int) -> None:
    """The lower triangle alone. Each of `rows` must be sorted."""
    for item in range(start, stop):
        line = gram[item]
        for entry in range(columns.indptr[item], columns.indptr[item + 1]):
            row, value = columns.indices[entry], columns.data[entry]
            others, values = _row(rows, row)
            for n in range(len(others)):
                if others[n] > item:
                    break
                line[others[n]] += value * values[n]


@kernel
def _row(matrix: Sparse, row: int) -> tuple[Array, Array]:
    # Unsigned indices spare a test for negative ones at every access.
    span = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[span].view(np.uint32), matrix.data[span]


def sparse_weights(
    matrix: sparse.csr_array, penalty: Array, neighbours: int, sweeps: int = 2
) -> sparse.csr_array:
    """As `exact_weights`, with each item regressed only on those it most often occurs with.

    Coordinate descent on the sparse columns needs no Gram matrix, so memory is items x neighbours.
    """
    n_items = matrix.shape[1]
    rows, columns = Sparse.of(matrix), Sparse.of(matrix.T)
    scale = (matrix.power(2).sum(axis=0) + penalty).astype(np.float32)
    sources = np.empty((n_items, min(neighbours, n_items)), np.int32)
    weights = np.zeros(sources.shape, np.float32)
    penalty = penalty.astype(np.float32)
    in_blocks(
        lambda start, stop: _regress(
            rows, columns, penalty, scale, sweeps, sources, weights, start, stop
        ),
        n_items,
        max(256, n_items // 64),
    )
    found = sources >= 0
    layout = (weights[found], sources[found], offsets(found.sum(axis=1)))
    return sparse.csc_array(layout, shape=(n_items, n_items)).tocsr()


@kernel
def _regress(
    rows: Sparse,
    columns: Sparse,
    penalty: Array,
    scale: Array,
    sweeps: int,
    sources: Array,
    weights: Array,
    start: int,
    stop: int,
) -> None:
    n_items = len(scale)
    shared, met, merit = (
        np.zeros(n_items, np.float32),
        np.empty(n_items + 1, np.int32),
        np.empty(n_items, np.float32),
    )
    residual, nothing_blocked = np.zeros(columns.n_columns, np.float32), np.zeros(n_items, np.bool_)
    best, root = np.empty(sources.shape[1], np.float32), 1 / np.sqrt(scale)
    for item in range(start, stop):
        own, own_values = _row(columns, item)
        n_met = 0
        for n in range(0, len(own), len(own) // _MOST_ROWS + 1):
            others, values = _row(rows, own[n])
            for m in range(len(others)):
                met[n_met] = others[m]
                n_met += shared[others[m]] == 0
                shared[others[m]] += own_values[n] * values[m]
        for n in range(n_met):
            merit[n] = -np.inf if met[n] == item else shared[met[n]] * root[met[n]]
            shared[met[n]] = 0
        chosen, found = sources[item], weights[item]
        best_of(merit[:n_met], nothing_blocked, best, chosen)
        n_chosen = min(len(chosen), max(n_met - 1, 0))
        for n in range(n_chosen):
            chosen[n] = met[chosen[n]]

        for n in range(len(own)):
            residual[own[n]] = own_values[n]
        touched = len(own)
        for _ in range(sweeps):
            for n in range(n_chosen):
                users, values = _row(columns, chosen[n])
                slope = -penalty[chosen[n]] * found[n]
                for m in range(len(users)):
                    slope += values[m] * residual[users[m]]
                step = slope / scale[chosen[n]]
                found[n] += step
                for m in range(len(users)):
                    residual[users[m]] -= step * values[m]
                touched += len(users)
        if 8 * touched > sweeps * len(residual):
            residual[:] = 0
        else:
            for n in range(n_chosen + 1):
                for user in _row(columns, chosen[n] if n < n_chosen else item)[0]:
                    residual[user] = 0
