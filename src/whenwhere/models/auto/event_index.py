"""Everyone's events, filed so that a request can read a few of them quickly.

Every list is in time order and readers stop at a cut-off, so the same lists answer as of any past
time. That is how training sees only earlier events, with the code that serves requests.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from whenwhere.data.contexts import cell_of
from whenwhere.data.history import History, one_to_one
from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.ordering import take_rows
from whenwhere.data.timelines import Spans, Timelines
from whenwhere.inference.lookups import BUCKETS, buckets_of, listed_by_cell
from whenwhere.models.auto.clock import Clock, Pace, Pauses
from whenwhere.models.auto.crowd_events import Counting, CrowdEvents, counted, counted_changes
from whenwhere.models.auto.profile_features import Profiles
from whenwhere.models.auto.text_features import TextIndex
from whenwhere.models.auto.trends import Trends, trends_of
from whenwhere.util.arrays import Array, distinct

# Trends come from this many refreshes' worth of the latest events, up to a limit.
_TREND_STEPS, _TREND_EVENTS = 30, 400_000
_REFRESHES = 100  # of the trends, over the length of the fitted log


class EventLists(NamedTuple):
    """What compiled code reads of an `EventIndex`."""

    by_user: Spans[Log]
    by_item: Spans[CrowdEvents]
    by_cell: Spans[CrowdEvents]  # by the bucket of the position's cell
    by_context: Spans[CrowdEvents]  # by the bucket of each context value
    listed_bounds: Array  # with `listed_items`: the items that have a listed position, by bucket
    listed_items: Array
    tokens: Array  # of each item
    place: Array
    vectors: Array  # (some items, width) directions from the graph's spectrum
    type_flags: Array
    pauses: Pauses
    counts_people: bool  # and not every event


def _by_item(events: CrowdEvents) -> tuple[Array, CrowdEvents]:
    return events.item, events


def _by_cell(events: CrowdEvents) -> tuple[Array, CrowdEvents]:
    placed = take_rows(events, np.flatnonzero(~np.isnan(events.lat)))
    return buckets_of(cell_of(placed.lat, placed.lon)), placed


def _by_context(events: CrowdEvents) -> tuple[Array, CrowdEvents]:
    rows, columns = np.nonzero(events.context >= 0)
    return buckets_of(columns << 24 | events.context[rows, columns]), take_rows(events, rows)


def _in_order(events: CrowdEvents) -> tuple[Array, CrowdEvents]:
    timed = np.flatnonzero(events.time != NO_TIME)
    return np.zeros(len(timed), np.int64), take_rows(events, timed)


# Each gives the events that its lists hold, and the key of each.
_FILINGS = (_by_item, _by_cell, _by_context, _in_order)


class EventIndex:
    """Follows a history, at a cost that depends on the change and not on the log.

    Args:
        vectors: The items' directions in the graph's spectrum.
        counting: Which events count as the crowd's. By default it suits the history.
        pace: Of the log's clock. By default it is measured on the history.
        step: Counted events between refreshes of the trends. By default it suits the history.
    """

    def __init__(
        self,
        history: History,
        vectors: Array,
        counting: Counting | None = None,
        pace: Pace | None = None,
        step: int = 0,
    ) -> None:
        self.history, self.vectors = history, vectors
        self.counting = counting or Counting.of(history)
        log = history.everything()
        log = log.take(log.order())
        self.pace = pace or Pace.of(log)
        self.clock = Clock(log, self.pace)
        log = counted(history, history.by_user, self.counting)
        events, self.step = (
            CrowdEvents.of(log.take(log.order())),
            step or log.size // _REFRESHES + 1,
        )
        sizes = (history.n_items, BUCKETS, BUCKETS, 1)
        self._timelines = {
            filing: Timelines(*filing(events), size)
            for filing, size in zip(_FILINGS, sizes, strict=True)
        }
        self._trends: dict[int, Trends] = {}
        self._profiles: dict[int, Profiles] = {}
        self._trends_until = NO_TIME
        self._terms = np.empty((0, 0), np.int32)
        self.describe()

    def describe(self) -> None:
        """Follow the attributes of users and items."""
        self._listed = listed_by_cell(self.history.catalogue.item_place)
        self._forget_trends()
        terms = self.history.catalogue.item_terms
        if not np.array_equal(terms, self._terms):
            self._terms, self._text = terms.copy(), TextIndex.of(terms)

    def _forget_trends(self) -> None:
        self._trends.clear()
        self._profiles.clear()

    def observe(self, log: Log) -> None:
        self._timelines[_by_item].grow(self.history.n_items)
        self.clock.observe(log)
        self._refile(*counted_changes(self.history, log, log.take(slice(0)), self.counting))

    def withdraw(self, log: Log) -> None:
        self.clock.withdraw(log)
        self._refile(*counted_changes(self.history, log.take(slice(0)), log, self.counting))

    def _refile(self, added: Log, removed: Log) -> None:
        new, old = CrowdEvents.of(added), CrowdEvents.of(removed) if removed.size else None
        for filing, timelines in self._timelines.items():
            if old is not None:
                keys, filed = filing(old)
                unwanted = partial(one_to_one, wanted=filed)
                timelines.remove(distinct(keys), int(old.time.min()), unwanted)
            timelines.add(*filing(new))
        if len(self._trends) > 1 or removed.size or (added.time <= self._trends_until).any():
            self._forget_trends()

    @property
    def lists(self) -> EventLists:
        catalogue = self.history.catalogue
        return EventLists(
            self.history.by_user,
            self.by_item,
            self._timelines[_by_cell].spans,
            self._timelines[_by_context].spans,
            *self._listed,
            catalogue.item_tokens,
            catalogue.item_place,
            self.vectors,
            catalogue.type_flags,
            self.clock.pauses,
            self.counting.period > 0,
        )

    @property
    def by_item(self) -> Spans[CrowdEvents]:
        return self._timelines[_by_item].spans

    @property
    def text(self) -> TextIndex:
        self._text = self._text.with_items(self.history.n_items)
        return self._text

    def boundary(self, before: Array) -> Array:
        """For each cut-off, how many events its trends are made from."""
        events, start, stop = self._timelines[_in_order].spans
        return np.searchsorted(events.time[start[0] : stop[0]], before) // self.step * self.step

    def trends(self, boundary: int) -> Trends:
        if boundary not in self._trends:
            self._trends[boundary] = trends_of(self._recent(boundary), self.history)
        return self._trends[boundary]

    def profiles(self, boundary: int) -> Profiles:
        if boundary not in self._profiles:
            untimed = self.history.latest == NO_TIME
            events = self.history.everything() if untimed else self._recent(boundary)
            tokens = self.history.catalogue.user_tokens
            self._profiles[boundary] = Profiles.of(events.user, events.item, tokens)
        return self._profiles[boundary]

    def _recent(self, boundary: int) -> CrowdEvents:
        events, start, _ = self._timelines[_in_order].spans
        stop, size = start[0] + boundary, min(boundary, _TREND_STEPS * self.step, _TREND_EVENTS)
        recent = CrowdEvents._make(column[stop - size : stop] for column in events)
        self._trends_until = int(recent.time.max(initial=self._trends_until))
        return recent
