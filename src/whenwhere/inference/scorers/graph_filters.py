"""Scorers that pass a user's history through a fixed filter on the item graph.

They keep nothing per user, so new events and new users count at once.
"""

from dataclasses import dataclass

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import DAY, Log
from whenwhere.data.timelines import Spans
from whenwhere.graphs.sparse import Sparse
from whenwhere.inference.reasons import Reason
from whenwhere.inference.scorer import (
    Filters,
    Ranked,
    Requests,
    Scorer,
    require,
    with_repeats_marked,
)
from whenwhere.inference.search.exact import product
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.topk import top_k

FLOOR = 0.1  # what the oldest events still weigh
_SPARE = 8


def history_rows(past: Spans[Log], n_items: int, half_life: float | None) -> Sparse:
    """One row per request with a weight for each item had: 1, or less the longer ago."""
    rate = 0.0 if half_life is None else 1 / (half_life * DAY)
    return Sparse(
        *_rows(past.events.item, past.events.time, past.start, past.stop, n_items, rate), n_items
    )


@kernel
def _rows(
    items: Array, times: Array, start: Array, stop: Array, n_items: int, rate: float
) -> tuple[Array, Array, Array]:
    total = 0
    for row in range(len(start)):  # loading a kernel that calls `sum` would import SciPy
        total += stop[row] - start[row]
    indptr, indices, data = (
        np.zeros(len(start) + 1, np.int64),
        np.empty(total, np.int32),
        np.empty(total, np.float32),
    )
    taken, size = np.zeros(n_items, np.bool_), 0
    for row in range(len(start)):
        for event in range(stop[row] - 1, start[row] - 1, -1):
            if items[event] < n_items and not taken[items[event]]:
                age = float(times[stop[row] - 1]) - float(times[event])
                indices[size], data[size] = items[event], FLOOR + (1 - FLOOR) * 0.5 ** (age * rate)
                taken[items[event]] = True
                size += 1
        indptr[row + 1] = size
        for entry in range(indptr[row], size):
            taken[indices[entry]] = False
    return indptr, indices[:size], data[:size]


@dataclass
class ItemWeights(Scorer):
    """Score = history @ weights."""

    weights: Array | Sparse  # (items, items)
    half_life: float | None  # in days

    def attach(self, history: History) -> None:
        super().attach(history)
        weights = self.weights
        rows, self._n_items = (
            (weights.n_rows, weights.n_columns) if isinstance(weights, Sparse) else weights.shape
        )
        require(
            rows == self._n_items <= history.n_items,
            not isinstance(weights, Sparse) or weights.is_sound(),
        )

    def block_size(self) -> int:
        return min(max(2**21 // self._n_items, 8), 256)

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        rows = history_rows(requests.past, self._n_items, self.half_life)
        items, scores = filters.best(self._scores(rows), requests.past, k)
        items[scores <= 0] = -1  # no evidence for them: popularity orders the rest
        return with_repeats_marked(
            Ranked.because(Reason.SIMILAR_ITEMS, items, scores), requests.past, filters
        )

    def _scores(self, rows: Sparse) -> Array:
        if isinstance(self.weights, Sparse):
            return _dense_product(rows, self.weights)
        return rows.times(self.weights, threads=False)


@kernel
def _dense_product(left: Sparse, right: Sparse) -> Array:
    result = np.zeros((len(left.indptr) - 1, right.n_columns), np.float32)
    for row in range(len(result)):
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            inner = left.indices[entry]
            for other in range(right.indptr[inner], right.indptr[inner + 1]):
                result[row, right.indices[other]] += left.data[entry] * right.data[other]
    return result


@dataclass
class Spectral(Scorer):
    """Score = r D^-a h(I - 2 N'N) D^a + r D^-b V V' D^b, with h a sum of Chebyshev polynomials."""

    graph: Sparse  # N (rows, items); its rows are anonymous
    coefficients: Array
    polynomial_scale: Array  # D^a; zero for items without events
    vectors: Array  # D^b V, times the root of its weight
    vector_scale: Array  # D^-2b
    half_life: float | None
    row_user: Array  # whose each row of the graph is, so that it can be forgotten

    def attach(self, history: History) -> None:
        super().attach(history)
        sizes = {
            self.graph.n_columns,
            len(self.polynomial_scale),
            len(self.vectors),
            len(self.vector_scale),
        }
        require(self.graph.is_sound(), len(sizes) == 1, len(self.vectors) <= history.n_items)
        self._transpose = Sparse.of(self.graph.scipy().T)

    def forget(self, user: int, events: Log) -> None:
        kept = self.row_user != user
        self.graph, self.row_user = Sparse.of(self.graph.scipy()[kept]), self.row_user[kept]
        self.attach(self.history)

    def block_size(self) -> int:
        return 64

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        scale, n_items = self.polynomial_scale, len(self.vectors)
        rows = history_rows(requests.past, n_items, self.half_life)
        rows = rows._replace(data=rows.data * (scale[rows.indices] > 0))
        signal = np.zeros((n_items, requests.size), np.float32)
        owner = np.repeat(np.arange(requests.size), np.diff(rows.indptr))
        signal[rows.indices, owner] = rows.data / np.maximum(scale[rows.indices], 1e-9)
        smooth = (self._polynomial(signal) * scale[:, None]).T
        queries = rows._replace(data=rows.data * self.vector_scale[rows.indices]).times(
            self.vectors, threads=False
        )
        filters = filters._replace(blocked=filters.blocked[:n_items] | (scale == 0))
        # BLAS rounds differently for different batch sizes, which would swap near ties. So it only
        # shortlists, and the shortlist is scored again in a fixed order.
        shortlist, _ = filters.best(queries @ self.vectors.T + smooth, requests.past, k + _SPARE)
        shortlist.sort(axis=1)
        exact = np.take_along_axis(smooth, shortlist, 1)
        _add_products(queries, self.vectors, shortlist, exact)
        places, scores = top_k(exact, np.zeros(k + _SPARE, bool), k)
        items = np.where(places < 0, -1, np.take_along_axis(shortlist, places, 1))
        items[np.bincount(owner, rows.data, requests.size) == 0] = -1
        return with_repeats_marked(
            Ranked.because(Reason.SIMILAR_USERS, items, scores), requests.past, filters
        )

    def _polynomial(self, signal: Array) -> Array:
        """h(I - 2 N'N) signal, by the recurrence T(n + 1) = 2 x T(n) - T(n - 1)."""
        total, before, term = self.coefficients[0] * signal, signal, signal
        for order, coefficient in enumerate(self.coefficients[1:]):
            after = self._transpose.times(self.graph.times(term, threads=False), threads=False)
            _advance(
                after.ravel(), term.ravel(), before.ravel(), total.ravel(), coefficient, order == 0
            )
            before, term = term, after
        return np.asarray(total)


@kernel
def _add_products(queries: Array, vectors: Array, items: Array, scores: Array) -> None:
    for row in range(len(items)):
        for place, item in enumerate(items[row]):
            scores[row, place] += product(queries[row], vectors[item]) if item >= 0 else -np.inf


@kernel
def _advance(
    smoothed: Array, term: Array, before: Array, total: Array, coefficient: float, first: bool
) -> None:
    for n in range(len(total)):
        product = term[n] - np.float32(2) * smoothed[n]
        smoothed[n] = product if first else np.float32(2) * product - before[n]
        total[n] += coefficient * smoothed[n]
