"""What a scorer is asked, and what it answers."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.cooccurrence import shared_user_cosine
from whenwhere.inference.reasons import Reason
from whenwhere.util.arrays import Array, grouped, offsets, ranges
from whenwhere.util.jit import kernel
from whenwhere.util.topk import top_k


class Requests(NamedTuple):
    asked: Log  # who asks (-1 if not known), when, where and in what context
    past: Spans[Log]  # the events of whoever asks
    tokens: Array  # (requests, slots) their attributes
    # The last events of each past, which stand for the items in a cart. See `given_history`.
    in_cart: int = 0

    @staticmethod
    def of(asked: Log, history: History) -> "Requests":
        return Requests(asked, history.past(asked.user), history.tokens_of(asked.user))

    @property
    def size(self) -> int:
        return self.asked.size

    def take(self, rows: Array | slice) -> "Requests":
        return Requests(
            self.asked.take(rows), self.past.take(rows), self.tokens[rows], self.in_cart
        )


class Filters(NamedTuple):
    """What may not be recommended."""

    repeats: bool  # if False, nothing in the request's own past
    blocked: Array  # (items,) ruled out for every request
    denied: Array  # `denied[start[n]:stop[n]]` are ruled out for request n alone
    start: Array
    stop: Array
    allows_private: bool = False  # the caller has named the items, private ones among them

    @staticmethod
    def of(requests: int, repeats: bool, blocked: Array) -> "Filters":
        none = np.zeros(requests, np.int64)
        return Filters(repeats, blocked, np.empty(0, np.int32), none, none)

    def take(self, rows: Array | slice) -> "Filters":
        return self._replace(start=self.start[rows], stop=self.stop[rows])

    def denying(self, request: Array, items: Array) -> "Filters":
        """With each of `items` also ruled out for the request of that number."""
        if not len(items):
            return self
        sizes = self.stop - self.start
        request = np.append(np.repeat(np.arange(len(sizes)), sizes), request)
        denied = np.append(self.denied[ranges(self.start, sizes)], items)[grouped(request)]
        bounds = offsets(np.bincount(request, minlength=len(sizes)))
        return self._replace(denied=denied.astype(np.int32), start=bounds[:-1], stop=bounds[1:])

    def best(self, scores: Array, past: Spans[Log], k: int) -> tuple[Array, Array]:
        """The best k allowed (items, scores) of each row. Overwrites parts of `scores`."""
        assert scores.shape[1] <= len(self.blocked)
        if not self.repeats:
            _strike(scores, past.events.item, past.start, past.stop)
        if len(self.denied):
            _strike(scores, self.denied, self.start, self.stop)
        return top_k(scores, self.blocked, k)


@kernel
def _strike(scores: Array, items: Array, start: Array, stop: Array) -> None:
    for row in range(len(scores)):
        for item in items[start[row] : stop[row]]:
            if 0 <= item < scores.shape[1]:
                scores[row, item] = -np.inf


class Ranked(NamedTuple):
    """(requests, k) each, best first. Item -1 marks an empty place; those come last."""

    items: Array
    scores: Array
    reasons: Array

    @staticmethod
    def because(reason: Reason, items: Array, scores: Array) -> "Ranked":
        return Ranked(items, scores, np.zeros(items.shape, np.int8) + np.int8(reason))


@kernel
def was_used(items: Array, past_items: Array, start: Array, stop: Array) -> Array:
    """Which of each row's items are in that request's past."""
    used = np.zeros(items.shape, np.bool_)
    for row in range(len(items)):
        had = past_items[start[row] : stop[row]]
        for place, item in enumerate(items[row]):
            matches = 0
            for n in range(len(had)):
                matches += had[n] == item
            used[row, place] = matches > 0
    return used


def with_repeats_marked(ranked: Ranked, past: Spans[Log], filters: Filters) -> Ranked:
    if filters.repeats:
        used = was_used(ranked.items, past.events.item, past.start, past.stop)
        ranked.reasons[used] = Reason.USED
    return ranked


class Scorer(ABC):
    """Frozen arrays, plus live state that changes only through the methods below.

    Subclasses are dataclasses. Their fields are what a model file holds; live state is derived from
    the history in `attach`. Callers keep `rank` from running during a change.
    """

    history: History
    # Whether it tells types of event apart. If not, it is shown only signs of interest.
    reads_types: ClassVar[bool] = False
    gives_chances: ClassVar[bool] = False  # a score estimates the chance that its item is next

    def attach(self, history: History) -> None:
        """Start to follow this history. Raises ValueError if the arrays do not fit it."""
        self.history = history

    def finish(self) -> None:  # noqa: B027
        """Learn what only a scorer that is kept needs.

        Called once, on the history it was fitted to.
        """

    @abstractmethod
    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        """Up to k allowed items per request. Popular items fill whatever is left empty."""

    def block_size(self) -> int:
        """How many requests to rank at a time."""
        return min(max(2**23 // (self.history.n_items + 1), 8), 256)

    def observe(self, log: Log) -> None:  # noqa: B027
        """Follow an update: events that the history has just taken, and any new ids."""

    def describe(self, role: str, codes: Array) -> None:  # noqa: B027
        """Follow a change in the attributes of these users or items. `observe` comes next."""

    def withdraw(self, log: Log) -> None:  # noqa: B027
        """Follow the removal of events, which the history has just given up."""

    def forget(self, user: int, events: Log) -> None:
        """Drop all that is held for a user, whose events the history has just given up."""
        self.withdraw(events)

    def similar(self, item: int) -> Array:
        """How alike each item is to this one; by default, the cosine of their sets of users."""
        return shared_user_cosine(self.history, item)


def require(*conditions: object) -> None:
    """Compiled code checks no index, so arrays from a file are checked before it sees them."""
    if not all(conditions):
        raise ValueError("its arrays do not fit together")
