"""Ranking a request's candidates with the ranker for its kind."""

from dataclasses import dataclass

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.inference.lookups import NEVER
from whenwhere.inference.scorer import Filters, Ranked, Requests, Scorer, require
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.explain import explain
from whenwhere.models.auto.feature_table import feature_names
from whenwhere.models.auto.features import Candidates, collect
from whenwhere.models.auto.ranker import Ranker
from whenwhere.util.arrays import Array, offsets
from whenwhere.util.jit import kernel
from whenwhere.util.topk import best_of

# A log has too few first events to teach a ranker about people with no history.
_FOR_VISITORS = {"users": 0.6, "events": 0.2, "events_month": 0.2, "item_near_hour": 0.8}
_FOR_VISITORS |= {"closeness": 0.8, "crowd_here": 0.2, "crowd_near": 0.3, "crowd_context": 0.4}


def kind_of(repeats: bool, place: bool) -> str:
    return ("any" if repeats else "new") + "+where" * place


@dataclass
class AutoScorer(Scorer):
    rankers: dict[str, Ranker]  # by `kind_of`; kinds without a place are always there
    signals: list[Scorer]
    vectors: Array
    step: int  # events between refreshes of the trending pool

    def attach(self, history: History) -> None:
        super().attach(history)
        require(self.step > 0, self.vectors.ndim == 2, {"any", "new"} <= {*self.rankers})
        require(history.catalogue.item_tokens.min(initial=0) >= -1)
        for signal in self.signals:
            signal.attach(history)
        self._for_visitors = Ranker.linear(_FOR_VISITORS)
        for ranker in (*self.rankers.values(), self._for_visitors):
            ranker.bind(feature_names(len(self.signals)))
        self._index = EventIndex(history, self.vectors, self.step)

    def observe(self, log: Log) -> None:
        self._index.observe(log)
        for signal in self.signals:
            signal.observe(log)

    def describe(self, role: str, codes: Array) -> None:
        if role == "item":
            self._index.describe()
        for signal in self.signals:
            signal.describe(role, codes)

    def withdraw(self, log: Log) -> None:
        for signal in self.signals:
            signal.withdraw(log)
        self._index = EventIndex(self.history, self.vectors, self.step)

    def forget(self, user: int, events: Log) -> None:
        for signal in self.signals:
            signal.forget(user, events)
        self._index = EventIndex(self.history, self.vectors, self.step)

    def block_size(self) -> int:
        return 64

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        found = collect(self._index, self.signals, requests, filters, np.full(requests.size, NEVER))
        anywhere = self.rankers[kind_of(filters.repeats, False)]
        here = self.rankers.get(kind_of(filters.repeats, True), anywhere)
        placed, known = ~np.isnan(requests.asked.lat), requests.past.stop > requests.past.start
        choice, scores = known * (1 + placed), np.empty(len(found.items), np.float32)
        for chosen in (kinds := {*choice.tolist()}):
            ranker, sizes = (self._for_visitors, anywhere, here)[chosen], np.diff(found.bounds)
            theirs = slice(None) if len(kinds) == 1 else np.repeat(choice == chosen, sizes)
            scores[theirs] = ranker.score(found.features[theirs], offsets(sizes[choice == chosen]))
        rows, best = best_rows(found, scores, k)
        reasons = explain(found.features, rows.ravel()).reshape(rows.shape)
        return Ranked(np.append(found.items, np.int32(-1))[rows], best, reasons)


@kernel
def best_rows(found: Candidates, scores: Array, k: int) -> tuple[Array, Array]:
    """Each request's best k rows of `found`, then -1, and their scores."""
    rows, best = (
        np.empty((len(found.bounds) - 1, k), np.int32),
        np.empty((len(found.bounds) - 1, k), np.float32),
    )
    nothing = np.zeros(len(scores), np.bool_)
    for n in range(len(rows)):
        best_of(scores[found.bounds[n] : found.bounds[n + 1]], nothing, best[n], rows[n])
        for place in range(k):
            rows[n, place] += found.bounds[n] * (rows[n, place] >= 0)
    return rows, best
