"""The log's own clock, which stops while the log is silent.

A long silence means that events are missing, not that everyone stopped. If it counted, one test
event after a week-old export would make every habit and trend a week stale. So ages are measured
in *active time*, which leaves out such pauses.

Only a change of user moves the clock, so one person alone cannot. A pause begins after a gap that
is long for this log, and ends once several people have been seen again.
"""

from typing import NamedTuple

import numpy as np

from whenwhere.data.history import Uses, one_to_one
from whenwhere.data.log import DAY, NO_TIME, Log
from whenwhere.data.timelines import Timelines
from whenwhere.inference.lookups import NEVER, first_from
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, kernel

_WITNESSES = 5  # changes of user that end a pause
_FEW_USERS = 10  # with fewer, changes of user are too rare to keep time by


class Pace(NamedTuple):
    """How a log ticks. It is measured once, in the fit."""

    usual_gap: int  # nanoseconds; a pause counts as this long
    witnesses: int  # changes of user that end a pause; 0 if every event moves the clock

    @staticmethod
    def of(log: Log) -> "Pace":
        """From a log in time order. Half of its later time lies in gaps up to the usual one."""
        witnesses = _WITNESSES * (np.count_nonzero(np.bincount(log.user)) >= _FEW_USERS)
        ticks = log.time[(np.diff(log.user, prepend=-1) != 0) | (witnesses == 0)]
        gaps = np.sort(np.diff(ticks[len(ticks) // 4 :]))
        gaps = gaps[: len(gaps) - min(len(gaps) // 20, 10)]  # the longest may be holes
        middle = np.searchsorted(np.cumsum(gaps), gaps.sum() / 2)
        return Pace(int(gaps[middle]) if len(gaps) else 0, int(witnesses))


class Pauses(NamedTuple):
    """In time order. The last one's end is NEVER while it lasts."""

    start: Array
    end: Array
    skipped: Array  # (pauses + 1,) the time left out before each, and then in all


@inlined
def active_time(pauses: Pauses, time: int) -> float:
    last = len(pauses.start) - 1
    if last < 0 or time >= pauses.end[last]:
        return float(time) - pauses.skipped[last + 1]
    n = first_from(pauses.end, 0, last, time + 1)  # the first that has not ended
    return float(min(time, pauses.start[n])) - pauses.skipped[n]


@inlined
def real_time(pauses: Pauses, active: float) -> float:
    """A time from which every event's active time is at least this."""
    n = len(pauses.start)
    while n and pauses.start[n - 1] - pauses.skipped[n - 1] >= active:
        n -= 1
    return max(active + pauses.skipped[n], float(pauses.end[n - 1]) if n else -np.inf)


class Clock:
    """Follows a log's events, looking again only at those from the earliest change on."""

    def __init__(self, log: Log, pace: Pace) -> None:
        self._pace, self._events = pace, Timelines(*_timed(log), 1)
        self.pauses = Pauses(np.empty(0, np.int64), np.empty(0, np.int64), np.zeros(1))
        self._find_pauses(NO_TIME)

    def observe(self, log: Log) -> None:
        self._events.add(*_timed(log))
        self._find_pauses(int(log.time.min(initial=NEVER)))

    def withdraw(self, log: Log) -> None:
        since, gone = int(log.time.min(initial=NEVER)), _timed(log)[1]
        self._events.remove(
            np.zeros(1, int), since, lambda held, rows: one_to_one(held, rows, gone)
        )
        self._find_pauses(since)

    def latest(self, before: Array) -> Array:
        """What the clock showed just before each of these times; NO_TIME before any event."""
        return _latest(*self._columns(), self.pauses, self._pace.witnesses, before)

    def _columns(self) -> tuple[Array, Array]:
        events, start, stop = self._events.spans
        return events.user[start[0] : stop[0]], events.time[start[0] : stop[0]]

    def _find_pauses(self, since: int) -> None:
        start, end, _ = self.pauses
        kept = int(np.searchsorted(end, since))  # those that ended before the change
        since = min(since, int(start[kept]) + 1) if kept < len(start) else since
        longest = max(DAY, 2 * self._pace.usual_gap)
        found = _pauses_from(*self._columns(), since, longest, self._pace.witnesses)
        if len(found) or kept < len(start):
            start, end = np.append(start[:kept], found[:, 0]), np.append(end[:kept], found[:, 1])
            lengths = end.astype(np.float64) - start - self._pace.usual_gap
            self.pauses = Pauses(start, end, np.append(0, np.cumsum(lengths)))


def _timed(log: Log) -> tuple[Array, Uses]:
    timed = log.time != NO_TIME
    uses = Uses(log.user[timed], log.item[timed], log.time[timed])
    return np.zeros(len(uses.user), np.int64), uses


@inlined
def _tick_before(users: Array, row: int, witnesses: int) -> int:
    """The last row before this one that moved the clock, or -1."""
    row -= 1
    while witnesses and row > 0 and users[row - 1] == users[row]:
        row -= 1
    return row


@kernel
def _pauses_from(users: Array, times: Array, since: int, longest: int, witnesses: int) -> Array:
    """(pauses, 2) starts and ends, given that the clock was running just before `since`."""
    first = first_from(times, 0, len(times), since)
    found, size = np.empty((4, 2), np.int64), 0
    previous, awaited = times[max(_tick_before(users, first, witnesses), 0)] if len(times) else 0, 0
    for row in range(first, len(times)):
        if witnesses and row and users[row] == users[row - 1]:
            continue
        if times[row] - previous > longest:
            if not awaited:
                if size == len(found):
                    found = np.concatenate((found, found))
                found[size, 0], found[size, 1] = previous, NEVER
                size += 1
            awaited = max(witnesses, 1)
        if awaited:
            awaited -= 1
            if not awaited:
                found[size - 1, 1] = times[row]
        previous = times[row]
    return found[:size]


@kernel
def _latest(users: Array, times: Array, pauses: Pauses, witnesses: int, before: Array) -> Array:
    latest = np.full(len(before), NO_TIME)
    for n in range(len(before)):
        row = _tick_before(users, first_from(times, 0, len(times), before[n]), witnesses)
        if row >= 0:
            pause = first_from(pauses.end, 0, len(pauses.end), times[row] + 1)
            latest[n] = min(times[row], pauses.start[pause] if pause < len(pauses.end) else NEVER)
    return latest
