"""Ranking by dot products, with the same result for one request and for many."""

import numpy as np

from whenwhere.arrays import Array
from whenwhere.data.timelines import Spans
from whenwhere.parallel import kernel
from whenwhere.scorers.base import Filters

_SPARE = 8


def best_products(
    queries: Array,
    items: Array,
    columns: Array,
    past: Spans,
    filters: Filters,
    k: int,
    base: Array | None = None,
) -> tuple[Array, Array]:
    """The best k (items, scores) of `base + queries @ items.T` for each query.

    `columns` is `items.T`. As a copy in that order, it makes small batches about a third faster.
    BLAS rounds differently for different batch sizes, which would swap near ties. So it only
    shortlists, and the shortlist is scored again in a fixed order.
    """
    rough = queries @ columns
    if base is not None:
        rough += base
    shortlist, _ = filters.best(rough, past, k + _SPARE)
    start = (
        np.zeros(shortlist.shape, np.float32)
        if base is None
        else np.take_along_axis(base, shortlist, 1)
    )
    return _rescore(queries, items, shortlist, start, k)


@kernel
def _rescore(
    queries: Array, items: Array, shortlist: Array, scores: Array, k: int
) -> tuple[Array, Array]:
    for row in range(len(queries)):
        query, listed, exact = queries[row], shortlist[row], scores[row]
        for place in range(len(listed)):
            item = listed[place]
            if item < 0:
                exact[place:] = -np.inf
                break
            total = np.float32(0)
            for column in range(len(query)):
                total += query[column] * items[item, column]
            total += exact[place]
            slot = place  # insertion sort: the order is almost right already
            while slot and (
                exact[slot - 1] < total or (exact[slot - 1] == total and listed[slot - 1] > item)
            ):
                listed[slot], exact[slot] = listed[slot - 1], exact[slot - 1]
                slot -= 1
            listed[slot], exact[slot] = item, total
    return shortlist[:, :k].copy(), scores[:, :k].copy()
