"""Events filed under integer keys, each key's in time order, with cheap appends."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import numpy as np

from whenwhere.data.ordering import Rows, follows, take_rows, time_order
from whenwhere.util.arrays import Array, offsets, ranges, with_room


class Spans(NamedTuple, Generic[Rows]):
    """Rows `start[n]:stop[n]` of `events` belong to n. Compiled code reads this form."""

    events: Rows
    start: Array
    stop: Array

    def take(self, keys: Array | slice) -> "Spans[Rows]":
        return Spans(self.events, self.start[keys], self.stop[keys])

    def flat(self) -> tuple[Array, Array]:
        """For every event in the spans: the number of its span, and its row of `events`."""
        sizes = self.stop - self.start
        return np.repeat(np.arange(len(sizes)), sizes), ranges(self.start, sizes)

    def keep(self, wanted: Callable[[Array], Array]) -> "Spans[Rows]":
        """A copy with only the events whose rows `wanted` marks."""
        span, rows = self.flat()
        kept = wanted(rows)
        bounds = offsets(np.bincount(span[kept], minlength=len(self.start)))
        return Spans(take_rows(self.events, rows[kept]), bounds[:-1], bounds[1:])


class Timelines(Generic[Rows]):
    """Each key owns one stretch of shared columns. A full stretch moves to the end and doubles."""

    def __init__(self, keys: Array, events: Rows, n_keys: int) -> None:
        step = np.diff(keys)
        settled = (step > 0) | ((step == 0) & ~follows(events, slice(None, -1), slice(1, None)))
        order = np.arange(len(keys)) if settled.all() else time_order(events, keys)
        self._events = take_rows(events, order)
        bounds = offsets(np.bincount(keys, minlength=n_keys))
        self._start, self._stop, self._limit = bounds[:-1].copy(), bounds[1:].copy(), bounds[1:]
        self._used = len(keys)
        self.n_keys = n_keys

    @property
    def spans(self) -> Spans[Rows]:
        return Spans(self._events, self._start[: self.n_keys], self._stop[: self.n_keys])

    def everything(self) -> Rows:
        """All events, by key and then time."""
        return take_rows(self._events, self.spans.flat()[1])

    def grow(self, n_keys: int) -> None:
        if n_keys > self.n_keys:
            self._start, self._stop, self._limit = (
                with_room(bound, n_keys) for bound in (self._start, self._stop, self._limit)
            )
            self.n_keys = n_keys

    def reserve(self) -> None:
        """Make room now for every key to grow, so that no later `add` stops to copy all events."""
        self._events = type(self._events)(*(with_room(c, 4 * self._used) for c in self._events))

    def add(self, keys: Array, events: Rows) -> None:
        if not len(keys):
            return
        order = time_order(events, keys)
        touched, sizes = np.unique(keys, return_counts=True)
        self.grow(int(touched[-1]) + 1)
        self._make_room(touched, sizes)
        first_new = self._stop[touched]
        rows = ranges(first_new, sizes)
        for column, new in zip(self._events, events, strict=True):
            column[rows] = new[order]
        self._stop[touched] += sizes
        late = (first_new > self._start[touched]) & follows(self._events, first_new - 1, first_new)
        if late.any():
            self._merge_late(touched[late], first_new[late])

    def remove(self, keys: Array, since: int, unwanted: Callable[[Rows, Array], Array]) -> Rows:
        """Take out and return the events that `unwanted(events, rows)` marks.

        Only these distinct keys' events from the time `since` on are looked at.
        """
        low = self._first_where(keys, self._stop[keys], lambda at: self._events.time[at] >= since)
        span, rows = Spans(self._events, low, self._stop[keys]).flat()
        marked = unwanted(self._events, rows)
        removed, sizes = take_rows(self._events, rows[marked]), self._stop[keys] - low
        sizes -= np.bincount(span[marked], minlength=len(keys))
        target, source = ranges(low, sizes), rows[~marked]
        moved = target != source
        target, source = target[moved], source[moved]
        for column in self._events:
            column[target] = column[source]
        self._stop[keys] = low + sizes
        return removed

    def _make_room(self, keys: Array, extra: Array) -> None:
        full = self._stop[keys] + extra > self._limit[keys]
        if not full.any():
            return
        keys = keys[full]
        sizes = self._stop[keys] - self._start[keys]
        bounds = self._used + offsets(2 * sizes + extra[full])
        self._used = int(bounds[-1])
        self._events = type(self._events)(
            *(with_room(column, self._used) for column in self._events)
        )
        old, new = ranges(self._start[keys], sizes), ranges(bounds[:-1], sizes)
        for column in self._events:
            column[new] = column[old]
        self._start[keys], self._limit[keys] = bounds[:-1], bounds[1:]
        self._stop[keys] = bounds[:-1] + sizes

    def _first_where(self, keys: Array, high: Array, holds: Callable[[Array], Array]) -> Array:
        """For each key, its first row before `high` from which `holds` is true, by bisection."""
        low = self._start[keys]
        while (searching := low < high).any():
            middle = (low + high) // 2
            found = holds(middle * searching) | ~searching
            low, high = np.where(found, low, middle + 1), np.where(found, middle, high)
        return low

    def _merge_late(self, keys: Array, first_new: Array) -> None:
        """Restore time order, moving only the events that the late ones must pass."""
        low = self._first_where(keys, first_new, lambda at: follows(self._events, at, first_new))
        span, rows = Spans(self._events, low, self._stop[keys]).flat()
        source = rows[time_order(take_rows(self._events, rows), span)]
        for column in self._events:
            column[rows] = column[source]
