"""Everyone's events, filed so that a request can read a few of them quickly.

Every list is in time order and readers stop at a cut-off, so the same lists answer as of any past
time. That is how training sees only earlier events, with the code that serves requests.
"""

from typing import NamedTuple

import numpy as np

from whenwhere.data.contexts import cell_of
from whenwhere.data.history import History
from whenwhere.data.log import DAY, NO_TIME, Log
from whenwhere.data.ordering import take_rows
from whenwhere.data.timelines import Spans, Timelines
from whenwhere.inference.lookups import BUCKETS, buckets_of, listed_by_cell
from whenwhere.models.auto.trends import CrowdEvents, Trends, trends_of
from whenwhere.util.arrays import Array

# Trends come from this many refreshes' worth of the latest events, up to a limit.
_TREND_STEPS, _TREND_EVENTS = 30, 400_000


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
    """Follows a history, at a cost that depends on the change and not on the log."""

    def __init__(self, history: History, vectors: Array, step: int) -> None:
        self.history, self.vectors, self.step = history, vectors, step
        log = history.everything()
        events = CrowdEvents.of(log.take(log.order()))
        sizes = (history.n_items, BUCKETS, BUCKETS, 1)
        self._timelines = {
            filing: Timelines(*filing(events), size)
            for filing, size in zip(_FILINGS, sizes, strict=True)
        }
        self._trends: dict[int, Trends] = {}
        self._trends_until = NO_TIME
        self.describe()

    def describe(self) -> None:
        """Follow the items' positions and attributes."""
        self._listed = listed_by_cell(self.history.catalogue.item_place)
        self._trends.clear()

    def observe(self, log: Log) -> None:
        events = CrowdEvents.of(log)
        self._timelines[_by_item].grow(self.history.n_items)
        for filing, timelines in self._timelines.items():
            timelines.add(*filing(events))
        if len(self._trends) > 1 or (log.time <= self._trends_until).any():
            self._trends.clear()

    @property
    def lists(self) -> EventLists:
        catalogue = self.history.catalogue
        return EventLists(
            self.history.by_user,
            self._timelines[_by_item].spans,
            self._timelines[_by_cell].spans,
            self._timelines[_by_context].spans,
            *self._listed,
            catalogue.item_tokens,
            catalogue.item_place,
            self.vectors,
        )

    def clock(self, before: Array) -> tuple[Array, Array]:
        """For each cut-off: the time of the last event before it, and its `trends`' boundary."""
        events, start, stop = self._timelines[_in_order].spans
        times = events.time[start[0] : stop[0]]
        earlier = np.searchsorted(times, before)
        latest = (
            np.where(earlier > 0, times[earlier - 1], NO_TIME)
            if len(times)
            else np.full(len(before), NO_TIME)
        )
        return latest, earlier // self.step * self.step

    def trends(self, boundary: int) -> Trends:
        """From the first `boundary` timed events; for 0, from the events that have no time."""
        if boundary not in self._trends:
            events, start, _ = self._timelines[_in_order].spans
            stop = start[0] + boundary
            size = min(boundary, _TREND_STEPS * self.step, _TREND_EVENTS)
            recent = CrowdEvents._make(column[stop - size : stop] for column in events)
            self._trends_until = int(recent.time.max(initial=self._trends_until))
            self._trends[boundary] = trends_of(recent, self.history)
        return self._trends[boundary]


def own_clock(at: Array, latest: Array) -> Array:
    """The time from which a user's own events are aged.

    It stays within a day of the log's end: months later, everything would look equally stale.
    """
    return np.where(latest == NO_TIME, latest, np.clip(at, latest, latest + DAY))
