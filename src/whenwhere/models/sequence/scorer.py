"""Serving `sequence` with NumPy. It keeps nothing per user, so new events count at once."""

import math
from dataclasses import dataclass

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.inference.reasons import Reason
from whenwhere.inference.scorer import (
    Filters,
    Ranked,
    Requests,
    Scorer,
    require,
    with_repeats_marked,
)
from whenwhere.inference.scorers.vectors import cosines
from whenwhere.inference.search.exact import product
from whenwhere.inference.search.strategy import Search
from whenwhere.inference.typed_events import as_untyped
from whenwhere.models.sequence.inputs import Inputs, summed
from whenwhere.models.sequence.network import HABIT_EVENTS, NUMPY, forward, weight_shapes
from whenwhere.util.arrays import Array, with_room
from whenwhere.util.jit import kernel
from whenwhere.util.topk import sift_down, sort_heap

LONGEST = 1024
_PAD_TO = 16  # sequences are padded to a multiple of this, which depends on no other request
_AT_ONCE = 32  # sequences whose activations fit the processor's cache


@dataclass
class SequenceScorer(Scorer):
    """Scores are roughly the chance that an item is next. See `network`."""

    reads_types = True
    gives_chances = True

    inputs: Inputs
    table: Array  # (rows, dim) the embeddings of all but items
    weights: dict[str, Array]
    items: Array  # (items, dim + 1) each trained item's vector, attributes included, and its prior
    trained: Array  # which items had events
    new_prior: float  # of the others
    length: int  # how many of the latest events are read

    def attach(self, history: History) -> None:
        super().attach(history)
        dim, (layers, heads, _) = self.table.shape[1], self.weights["lags"].shape
        require(
            {name: array.shape for name, array in self.weights.items()}
            == weight_shapes(dim, layers, heads, "pointer" in self.weights),
            self.inputs.is_sound(len(self.table)),
            self.items.shape == (len(self.trained), dim + 1),
            len(self.items) <= history.n_items,
            self.table.dtype == self.items.dtype == np.float32,
            1 <= self.length <= LONGEST,
        )
        self._vectors = self.items
        self._search = Search(self.items, self.trained, None)
        self.describe("item", np.arange(history.n_items))

    def describe(self, role: str, codes: Array) -> None:
        """Items that training never saw get vectors from their attributes."""
        if role != "item":
            return
        new = codes[(codes >= len(self.trained)) | ~self.trained.take(codes, mode="clip")]
        if len(new):
            rows = self.inputs.attribute_rows(self.history.catalogue, new)
            vectors = with_room(self._vectors, int(new.max()) + 1)
            self._vectors = self._search.vectors = (
                vectors.copy() if vectors is self.items else vectors
            )
            described = (rows >= 0).any(axis=1)
            self._vectors[new, :-1] = summed(self.table, rows)
            self._vectors[new, -1] = self.new_prior * described
            others = np.setdiff1d(self._search.folded, new)
            self._search.folded = np.union1d(others, new[described]).astype(np.int32)

    def block_size(self) -> int:
        return 256

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        queries, pointers, habits = self.predict(requests)
        liked, filters = as_untyped(self.history, requests, filters)
        items, scores = self._search.best(queries, liked.past, filters, k)
        if "pointer" in self.weights:
            past = requests.past
            own = past.events.item, past.start, past.stop
            _add_repeats(items, scores, queries, self._vectors, pointers, habits, *own, filters)
        chances = np.where(items >= 0, np.exp(np.minimum(scores, 80)), scores)
        ranked = Ranked.because(Reason.SIMILAR_ITEMS, items, chances)
        ranked.reasons[(items >= len(self.trained)) | ~self.trained.take(items, mode="clip")] = (
            Reason.BY_ATTRIBUTES
        )
        return with_repeats_marked(ranked, liked.past, filters)

    def predict(self, requests: Requests) -> tuple[Array, Array, Array]:
        """Each request's query, pointers (the latest event last) and habit. See `network`.

        A query ends in a 1, for the items' priors. It is all zeros where there is no past.
        """
        queries = np.zeros((requests.size, self.items.shape[1]), np.float32)
        pointers = np.zeros((requests.size, self.length), np.float32)
        habits = np.zeros(requests.size, np.float32)
        sizes = requests.past.stop - requests.past.start
        lengths = np.minimum(-(-sizes // _PAD_TO) * _PAD_TO, self.length)
        for length in {*lengths.tolist()} - {0}:
            alike = np.flatnonzero(lengths == length)
            for start in range(0, len(alike), _AT_ONCE):
                some = alike[start : start + _AT_ONCE]
                x, depth = self._embedded(requests, some, length)
                outputs = forward(NUMPY, self.weights, x, depth, only_last=True)
                queries[some, :-1], queries[some, -1] = outputs.queries[:, 0], 1
                if outputs.pointers is not None:
                    pointers[some, -length:] = outputs.pointers[:, 0]
                    habits[some] = outputs.habits[:, 0, 0]
        return queries, pointers, habits

    def _embedded(self, requests: Requests, some: Array, length: int) -> tuple[Array, Array]:
        """The latest events of these requests as `forward` takes them, with padding first."""
        events, start, stop = requests.past
        first, last = start[some, None], stop[some, None] - 1
        rows = last + np.arange(1 - length, 1)
        depth = np.maximum(np.minimum(rows - first, np.arange(length)), 0)
        rows = np.maximum(rows, first)
        ahead = events.take(np.minimum(rows + 1, last).ravel())
        for name in ("time", "offset", "lat", "lon"):
            getattr(ahead, name)[length - 1 :: length] = getattr(requests.asked, name)[some]
        known = min(ahead.context.shape[1], requests.asked.context.shape[1])
        ahead.context[length - 1 :: length] = -1
        ahead.context[length - 1 :: length, :known] = requests.asked.context[some, :known]
        ahead.event[length - 1 :: length] = -1
        x = self._positions(events, rows.ravel(), first.repeat(length), ahead)
        return x.reshape(len(some), length, -1), depth

    def _positions(self, events: Log, rows: Array, first: Array, ahead: Log) -> Array:
        flags = self.history.catalogue.type_flags
        x = summed(self.table, self.inputs.event_rows(events, rows, first, ahead, flags))
        return x + summed(self._vectors, events.item[rows, None])[:, :-1]

    def similar(self, item: int) -> Array:
        vectors = np.ascontiguousarray(self._vectors[: self.history.n_items, :-1])
        if item >= len(vectors) or not vectors[item].any():
            return super().similar(item)
        return np.where(vectors.any(axis=1), cosines(vectors, item), -1)


@kernel
def _add_repeats(
    items: Array,
    scores: Array,
    queries: Array,
    vectors: Array,
    pointers: Array,
    habits: Array,
    past: Array,
    start: Array,
    stop: Array,
    filters: Filters,
) -> None:
    """Merge each user's own items, with the chance of a repeat added, into their best items."""
    if not filters.repeats:
        return
    chance, k = np.zeros(len(filters.blocked)), items.shape[1]
    for row in range(len(items)):
        own = past[max(start[row], stop[row] - HABIT_EVENTS) : stop[row]]
        for back in range(1, len(own) + 1):
            chance[own[-back]] += math.exp(min(habits[row], 80)) / len(own) + 1e-300
            if back <= pointers.shape[1]:
                chance[own[-back]] += math.exp(min(pointers[row, -back], 80))
        for item in filters.denied[filters.start[row] : filters.stop[row]]:
            if 0 <= item < len(chance):
                chance[item] = 0
        others, their_scores = items[row].copy(), scores[row].copy()
        items[row], scores[row] = -1, -np.inf
        for place, item in enumerate(others):
            if item >= 0 and chance[item] == 0:
                sift_down(scores[row], items[row], k, their_scores[place], item)
        for item in own:
            if chance[item] > 0 and not filters.blocked[item]:
                if item < len(vectors) and vectors[item, -1] != 0:
                    chance[item] += math.exp(min(product(queries[row], vectors[item]), 80))
                score = float(np.float32(math.log(chance[item])))
                if score > scores[row, 0] or (score == scores[row, 0] and item < items[row, 0]):
                    sift_down(scores[row], items[row], k, score, item)
            chance[item] = 0
        sort_heap(scores[row], items[row])
