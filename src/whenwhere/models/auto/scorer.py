"""Ranking a request's candidates with the ranker for its kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import DAY, NO_TIME, TYPE_SLOTS, Log
from whenwhere.inference.lookups import NEVER
from whenwhere.inference.own_reasons import with_own_reasons
from whenwhere.inference.scorer import Filters, Ranked, Requests, Scorer, require
from whenwhere.models.auto.clock import Pace
from whenwhere.models.auto.collector import Collector, only_unused
from whenwhere.models.auto.crowd_events import Counting
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.explain import explain
from whenwhere.models.auto.feature_table import TYPE_GROUPS, FeatureLayout
from whenwhere.models.auto.features import Candidates
from whenwhere.models.auto.ranker import Ranker
from whenwhere.util.arrays import Array, offsets
from whenwhere.util.jit import kernel
from whenwhere.util.topk import best_of

# For people with no history, where the fit has learnt no ranker for them.
VISITOR_RULE = {"users": 0.6, "events": 0.2, "events_month": 0.2, "item_near_hour": 0.8}
VISITOR_RULE |= {"closeness": 0.8, "crowd_here": 0.2, "crowd_near": 0.3, "crowd_context": 0.4}
# Ends the name of a ranker for what a user had next, long before the log's end.
DORMANT = "+dormant"
_DORMANT_AFTER = 7 * DAY
_ENOUGH_PEOPLE = 5  # with this many users, two items' users say as much as their descriptions


class Kind(NamedTuple):
    """A kind of request. Each has a ranker of its own."""

    # "any" item or a "new" one for a known user, or anything for a "visitor" or for a "cart".
    # "unused" is for a known user and a filter that leaves only items that nobody has had.
    wanted: str
    place: bool

    @property
    def name(self) -> str:
        return self.wanted + "+where" * self.place


@dataclass
class AutoScorer(Scorer):
    reads_types = True

    rankers: dict[str, Ranker]  # by `Kind.name`; "any" and "new" are always there
    signals: list[Scorer]
    # These four are the arguments of `EventIndex`. The defaults are those of formats 1 and 2.
    vectors: Array
    step: int
    counting: Sequence[int] = Counting()
    pace: Sequence[int] | None = None
    extras: Sequence[str] = ()  # the optional groups of features that the rankers see
    type_groups: Array = field(default_factory=lambda: np.zeros(TYPE_SLOTS, np.int8))

    def attach(self, history: History) -> None:
        super().attach(history)
        require(
            self.step > 0 and min(self.counting) >= 0 and self.vectors.ndim == 2,
            {"any", "new"} <= {*self.rankers},
            history.catalogue.item_tokens.min(initial=0) >= -1,
            self.type_groups.shape == (TYPE_SLOTS,),
            0 <= self.type_groups.min() <= self.type_groups.max() < TYPE_GROUPS,
        )
        for signal in self.signals:
            signal.attach(history)
        layout = FeatureLayout(self.extras, len(self.signals))
        self._visitor_rule = Ranker.linear(VISITOR_RULE)
        for ranker in (*self.rankers.values(), self._visitor_rule):
            ranker.bind(layout.names)
        pace = None if self.pace is None else Pace(*map(int, self.pace))
        self._index = EventIndex(
            history, self.vectors, Counting(*map(int, self.counting)), pace, self.step
        )
        self.pace = list(self._index.pace)
        self._collector = Collector(self._index, self.signals, layout, self.type_groups)

    def observe(self, log: Log) -> None:
        self._index.observe(log)
        for signal in self.signals:
            signal.observe(log)

    def describe(self, role: str, codes: Array) -> None:
        self._index.describe()
        for signal in self.signals:
            signal.describe(role, codes)

    def withdraw(self, log: Log) -> None:
        self._index.withdraw(log)
        for signal in self.signals:
            signal.withdraw(log)

    def forget(self, user: int, events: Log) -> None:
        self._index.withdraw(events)
        for signal in self.signals:
            signal.forget(user, events)

    def block_size(self) -> int:
        return 64

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        found = self._collector.collect(requests, filters, np.full(requests.size, NEVER))
        placed, known = ~np.isnan(requests.asked.lat), requests.past.stop > requests.past.start
        choice, scores = 2 * known + placed, np.empty(len(found.items), np.float32)
        wanted = "cart" if requests.in_cart else "any" if filters.repeats else "new"
        if "unused" in self.rankers and only_unused(self.history, filters.blocked):
            wanted = "unused"
        if wanted + DORMANT in self.rankers:
            choice[(choice == 2) & self._is_dormant(requests)] = -1
        for chosen in (kinds := {*choice.tolist()}):
            kind = Kind(wanted if chosen >= 2 else "visitor", bool(chosen % 2))
            ranker = self.rankers[wanted + DORMANT] if chosen < 0 else self._ranker_for(kind)
            sizes = np.diff(found.bounds)
            theirs = slice(None) if len(kinds) == 1 else np.repeat(choice == chosen, sizes)
            scores[theirs] = ranker.score(found.features[theirs], offsets(sizes[choice == chosen]))
        rows, best = best_rows(found, scores, k)
        items, reasons = np.append(found.items, np.int32(-1))[rows], np.zeros(rows.shape, np.int8)
        if len(found.items):
            layout = self._collector.layout
            reasons = explain(self._index, layout, requests.asked, items, found.features[rows])
        return with_own_reasons(self.history, requests, Ranked(items, best, reasons))

    def _is_dormant(self, requests: Requests) -> Array:
        """Which requests ask what followed a user's last event, long before the log's end.

        They name such a time, or none. A request for now is one by a user who has come back.
        """
        events, _, stop = requests.past
        end = int(self._index.clock.latest(np.full(1, NEVER))[0])
        if end == NO_TIME or not events.size:
            return np.zeros(requests.size, bool)
        asked, last = requests.asked.time, events.time.take(stop - 1, mode="clip")
        return (last < end - np.where(asked == NO_TIME, _DORMANT_AFTER, DAY)) & (asked < end - DAY)

    def _ranker_for(self, kind: Kind) -> Ranker:
        """The nearest kind's, where the log had too few such requests to learn from."""
        if kind.wanted == "visitor":
            return self.rankers.get(kind.name, self._visitor_rule)
        stand_in = (
            Kind("new", kind.place).name if kind.wanted in ("cart", "unused") else kind.wanted
        )
        return self.rankers.get(kind.name) or self.rankers.get(stand_in) or self.rankers["new"]

    def similar(self, item: int) -> Array:
        """By shared users. Text and embeddings stand in as far as either item has few users."""
        catalogue, people = self.history.catalogue, self.history.people
        described = []
        if (catalogue.item_terms[item] >= 0).any():
            described.append(self._index.text.cosines(item))
        if catalogue.item_embedding[item].any():
            described.append((catalogue.item_embedding @ catalogue.item_embedding[item]).clip(0))
        if not described:
            return super().similar(item)
        fewest = np.minimum(people, people[item])
        trust = fewest / (fewest + _ENOUGH_PEOPLE)
        return trust * super().similar(item) + (1 - trust) * np.mean(described, axis=0) ** 2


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
