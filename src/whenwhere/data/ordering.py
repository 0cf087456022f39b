"""The one order of events, for a log and for the narrower tables that indexes keep."""

from collections.abc import Iterator
from typing import Any, Protocol, TypeVar

import numpy as np

from whenwhere.data.schema import NO_TIME
from whenwhere.util.arrays import Array, grouped


class EventColumns(Protocol):
    """A named tuple of arrays with a row for each event."""

    @property
    def user(self) -> Array: ...
    @property
    def item(self) -> Array: ...
    @property
    def time(self) -> Array: ...
    def __iter__(self) -> Iterator[Any]: ...


Rows = TypeVar("Rows", bound=EventColumns)


def take_rows(events: Rows, rows: Array) -> Rows:
    return type(events)(*(column.take(rows, axis=0) for column in events))


def time_order(events: EventColumns, keys: Array | None = None) -> Array:
    """The rows in time order, within each key if keys are given.

    Simultaneous events go by user, and one user's stay in the order given: it is often the order
    in which they happened. Events without a time go by item, so that row order says nothing there.
    """
    rows = np.arange(len(events.time))
    if follows(events, slice(None, -1), slice(1, None)).any():
        rows = np.argsort(events.time)
        time = events.time[rows]
        same = time[1:] == time[:-1]
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        instant = np.cumsum(np.append(0, ~same))[tied]
        arrival = np.argsort(rows[tied])
        items = events.item[rows[tied]] + 1
        for key in (items * (time[tied] == NO_TIME), events.user[rows[tied]] + 1, instant):
            arrival = arrival[grouped(key[arrival])]
        rows[tied] = rows[tied][arrival]
    return rows if keys is None else rows[grouped(keys[rows])]


def follows(events: EventColumns, rows: Array | slice, others: Array | slice) -> Array:
    """Whether each of `rows` comes strictly after its counterpart in `others`, in `time_order`."""
    later = (events.item[rows] > events.item[others]) & (events.time[rows] == NO_TIME)
    for column in (events.user, events.time):
        later = (column[rows] > column[others]) | ((column[rows] == column[others]) & later)
    return later
