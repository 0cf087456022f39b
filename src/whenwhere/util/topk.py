"""The best k of each row of scores, in one pass."""

import numpy as np

from whenwhere.util.arrays import Array
from whenwhere.util.jit import inner, kernel

_STRIDE = 64


@inner
def sift_down(scores: Array, items: Array, size: int, score: float, item: int) -> None:
    """Put an entry at the root of a heap whose root is its worst, and let it sink."""
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and (
            scores[child + 1] < scores[child]
            or (scores[child + 1] == scores[child] and items[child + 1] > items[child])
        ):
            child += 1
        if score < scores[child] or (score == scores[child] and item > items[child]):
            break
        scores[slot], items[slot] = scores[child], items[child]
        slot = child
    scores[slot], items[slot] = score, item


@kernel
def best_of(row: Array, blocked: Array, scores: Array, items: Array) -> None:
    """Fill `scores` and `items` with the highest entries of `row`, best first.

    Ties go to the lower index. Entries that are blocked, -inf or NaN are never chosen, and spare
    places get item -1.
    """
    k = len(scores)
    scores[:] = -np.inf
    items[:] = -1
    if k == 0:
        return
    for start in range(0, len(row), _STRIDE):
        # Most strides hold nothing better than the worst kept, and this count runs in SIMD.
        stride, worst, better = row[start : start + _STRIDE], scores[0], 0
        for n in range(len(stride)):
            better += stride[n] > worst
        if better:
            # Under a narrow filter, most of those are blocked. This count runs in SIMD too.
            ruled_out, better = blocked[start : start + _STRIDE], 0
            for n in range(len(stride)):
                better += (stride[n] > worst) & ~ruled_out[n]
        if better:
            for n in range(len(stride)):
                if stride[n] > scores[0] and not blocked[start + n]:
                    sift_down(scores, items, k, stride[n], start + n)
    sort_heap(scores, items)


@inner
def sort_heap(scores: Array, items: Array) -> None:
    """Best first."""
    for last in range(len(scores) - 1, 0, -1):
        score, item = scores[last], items[last]
        scores[last], items[last] = scores[0], items[0]
        sift_down(scores, items, last, score, item)


@kernel
def top_k(rows: Array, blocked: Array, k: int) -> tuple[Array, Array]:
    """`best_of` for every row: (items, scores), each (rows, k)."""
    items = np.empty((len(rows), k), np.int32)
    scores = np.empty((len(rows), k), np.float32)
    for n in range(len(rows)):
        best_of(rows[n], blocked, scores[n], items[n])
    return items, scores
