"""Drawing items that a user has not had."""

import numpy as np

from whenwhere.graphs.sparse import Sparse
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel


def draw_negatives(had: Sparse, rows: Array, rng: np.random.Generator) -> Array:
    """For each row, a uniform draw among the columns that it lacks; -1 if it lacks none.

    There is no rejection, so a user who has had nearly everything costs no more than another.
    The columns of each row of `had` must be sorted.
    """
    return _nth_missing(had, rows, rng.random(len(rows)))


@kernel
def _nth_missing(had: Sparse, rows: Array, luck: Array) -> Array:
    drawn = np.empty(len(rows), np.int64)
    for n, row in enumerate(rows):
        first, last = had.indptr[row], had.indptr[row + 1]
        missing = had.n_columns - (last - first)
        wanted, low, high = int(luck[n] * missing), first, last
        while low < high:
            middle = (low + high) // 2
            # Below the row's m-th column lie that column's number minus m missing ones.
            if had.indices[middle] - (middle - first) <= wanted:
                low = middle + 1
            else:
                high = middle
        drawn[n] = wanted + low - first if missing else -1
    return drawn
