"""The scorer of the next-item filter. It keeps nothing per user, so new events count at once."""

from dataclasses import dataclass

import numpy as np

from whenwhere.graphs.sparse import Sparse
from whenwhere.inference.reasons import Reason
from whenwhere.inference.scorer import Filters, Ranked, Requests, with_repeats_marked
from whenwhere.inference.scorers.graph_filters import ItemWeights
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel


@dataclass
class NextItemWeights(ItemWeights):
    """Score = latest items @ weights."""

    gives_chances = True

    steps: Array  # the weight of the latest item, of the one before it, and so on

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        past, n_items = requests.past, self._n_items
        rows = _latest(past.events.item, past.start, past.stop, self.steps, n_items)
        items, scores = filters.best(self._scores(Sparse(*rows, n_items)), past, k)
        items[scores <= 0] = -1  # no evidence for them: popularity orders the rest
        ranked = Ranked.because(Reason.SIMILAR_ITEMS, items, scores)
        return with_repeats_marked(ranked, past, filters)


@kernel
def _latest(
    items: Array, start: Array, stop: Array, steps: Array, n_items: int
) -> tuple[Array, Array, Array]:
    indptr, size = np.zeros(len(start) + 1, np.int64), 0
    indices = np.empty(len(start) * len(steps), np.int32)
    data = np.empty(len(indices), np.float32)
    for row in range(len(start)):
        for back in range(min(len(steps), stop[row] - start[row])):
            item = items[stop[row] - 1 - back]
            if item < n_items:
                indices[size], data[size] = item, steps[back]
                size += 1
        indptr[row + 1] = size
    return indptr, indices[:size], data[:size]
