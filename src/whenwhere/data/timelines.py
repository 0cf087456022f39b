"""Events filed under integer keys, each key's in time order, with cheap appends."""

from typing import NamedTuple

import numpy as np

from whenwhere.data.log import Log
from whenwhere.util.arrays import Array, offsets, ranges, with_room


class Spans(NamedTuple):
    """Rows `start[n]:stop[n]` of `events` belong to n. Compiled code reads this form."""

    events: Log
    start: Array
    stop: Array

    def take(self, keys: Array | slice) -> "Spans":
        return Spans(self.events, self.start[keys], self.stop[keys])

    def flat(self) -> tuple[Array, Array]:
        """For every event in the spans: whose it is, and its row of `events`."""
        sizes = self.stop - self.start
        return np.repeat(np.arange(len(sizes)), sizes), ranges(self.start, sizes)


class Timelines:
    """Each key owns one stretch of shared columns. A full stretch moves to the end and doubles."""

    def __init__(self, keys: Array, log: Log, n_keys: int) -> None:
        step = np.diff(keys)
        settled = (step > 0) | ((step == 0) & ~log.follows(slice(None, -1), slice(1, None)))
        self._events = log.take(np.arange(log.size) if settled.all() else log.order(keys))
        bounds = offsets(np.bincount(keys, minlength=n_keys))
        self._start, self._stop, self._limit = bounds[:-1].copy(), bounds[1:].copy(), bounds[1:]
        self._used = log.size
        self.n_keys = n_keys

    @property
    def spans(self) -> Spans:
        return Spans(self._events, self._start[: self.n_keys], self._stop[: self.n_keys])

    def everything(self) -> Log:
        """All events, by key and then time."""
        return self._events.take(self.spans.flat()[1])

    def grow(self, n_keys: int) -> None:
        self._start, self._stop, self._limit = (
            with_room(bound, n_keys) for bound in (self._start, self._stop, self._limit)
        )
        self.n_keys = max(self.n_keys, n_keys)

    def add(self, keys: Array, log: Log) -> None:
        if not log.size:
            return
        order = log.order(keys)
        touched, sizes = np.unique(keys, return_counts=True)
        self.grow(int(touched[-1]) + 1)
        self._make_room(touched, sizes)
        first_new = self._stop[touched]
        rows = ranges(first_new, sizes)
        for column, new in zip(self._events, log, strict=True):
            column[rows] = new[order]
        self._stop[touched] += sizes
        late = (first_new > self._start[touched]) & self._events.follows(first_new - 1, first_new)
        if late.any():
            self._merge_late(touched[late], first_new[late])

    def clear(self, key: int) -> Log:
        """Take out a key's events and return them."""
        removed = self._events.take(np.arange(self._start[key], self._stop[key]))
        self._stop[key] = self._start[key]
        return removed

    def _make_room(self, keys: Array, extra: Array) -> None:
        full = self._stop[keys] + extra > self._limit[keys]
        if not full.any():
            return
        keys = keys[full]
        sizes = self._stop[keys] - self._start[keys]
        bounds = self._used + offsets(2 * sizes + extra[full])
        self._used = int(bounds[-1])
        self._events = Log._make(with_room(column, self._used) for column in self._events)
        old, new = ranges(self._start[keys], sizes), ranges(bounds[:-1], sizes)
        for column in self._events:
            column[new] = column[old]
        self._start[keys], self._limit[keys] = bounds[:-1], bounds[1:]
        self._stop[keys] = bounds[:-1] + sizes

    def _merge_late(self, keys: Array, first_new: Array) -> None:
        """Restore time order, moving only the events that the late ones must pass."""
        low, high = self._start[keys], first_new
        while (low < high).any():
            middle = (low + high) // 2
            later = self._events.follows(middle, first_new)
            low, high = (
                np.where(later | (low == high), low, middle + 1),
                np.where(later, middle, high),
            )
        owner, rows = Spans(self._events, low, self._stop[keys]).flat()
        source = rows[self._events.take(rows).order(owner)]
        for column in self._events:
            column[rows] = column[source]
