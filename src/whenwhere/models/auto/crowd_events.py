"""The events that count as the crowd's: a person's use of an item counts once in each period.

Otherwise a regular, or a bot, would weigh as much as a crowd. For the same reason, one person's
events stop counting for the day once they are far more than anyone in the log usually has.
"""

from typing import NamedTuple

import numpy as np

from whenwhere.data.event_types import GOAL, NEGATIVE
from whenwhere.data.history import History, one_to_one
from whenwhere.data.log import DAY, NO_TIME, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.lookups import first_from, flags_of
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel

PERIOD = 14 * DAY
_FEWEST_A_DAY = 20


class Counting(NamedTuple):
    """Which events count. With zeros, all do that are not signs against their item."""

    period: int = 0  # within which a person counts once for an item
    most_a_day: int = 0  # of one person's events

    @staticmethod
    def of(history: History) -> "Counting":
        """Up to twice the events that 99% of the users' active days stay within."""
        log = history.everything()
        days = np.flatnonzero(np.diff(log.user, prepend=-1) | np.diff(log.time // DAY, prepend=0))
        usual = np.quantile(np.diff(days, append=log.size), 0.99) if log.has_time else 0
        return Counting(PERIOD, max(2 * int(usual), _FEWEST_A_DAY))


class CrowdEvents(NamedTuple):
    """The columns that requests read of other people's events."""

    user: Array
    item: Array
    time: Array
    hour: Array  # of the local week; NaN where the clock is not known
    lat: Array
    lon: Array
    event: Array
    context: Array

    @staticmethod
    def of(log: Log) -> "CrowdEvents":
        hour = log.hour_of_week().astype(np.float32)
        return CrowdEvents(
            log.user, log.item, log.time, hour, log.lat, log.lon, log.event, log.context
        )


def counted(history: History, past: Spans[Log], rule: Counting, first: Array | None = None) -> Log:
    """Those of users' events that count, from each span's row `first` on."""
    events, flags = past.events, history.catalogue.type_flags
    columns = events.user, events.item, events.time, events.event
    bounds = past.start, past.start if first is None else first, past.stop
    return events.take(_counted_rows(*columns, *bounds, flags, *rule, history.n_items))


@kernel
def _counted_rows(
    user: Array,
    item: Array,
    time: Array,
    event: Array,
    start: Array,
    first: Array,
    stop: Array,
    flags: Array,
    period: int,
    most_a_day: int,
    n_items: int,
) -> Array:
    total, size = 0, 0
    for n in range(len(start)):
        total += stop[n] - first[n]
    rows = np.empty(total, np.int64)
    # For each item, as the goal and otherwise: the last span that had it, and in which period.
    seen = np.zeros((2 * n_items, 2), np.int32)
    for n in range(len(start)):
        if first[n] == stop[n]:
            continue
        is_timed, today = time[first[n]] != NO_TIME, 0
        since = (time[first[n]] - period) // DAY * DAY if is_timed else NO_TIME
        for row in range(first_from(time, start[n], first[n], since), stop[n]):
            kind = flags_of(flags, event[row])
            today = today + 1 if today and time[row] // DAY == time[row - 1] // DAY else 1
            if kind & NEGATIVE or (is_timed and today > most_a_day > 0):
                continue
            if period:
                # Periods start at a different time for each pair, so that counts never jump.
                phase = (int(user[row]) * 7919 + int(item[row]) * 104729) % 1009 * (period // 1009)
                number, key = (time[row] + phase) // period, 2 * item[row] + (kind & GOAL)
                if seen[key, 0] == n + 1 and seen[key, 1] == number:
                    continue
                seen[key, 0], seen[key, 1] = n + 1, number
            if row >= first[n]:
                rows[size] = row
                size += 1
    return rows[:size]


def counted_changes(history: History, added: Log, removed: Log, rule: Counting) -> tuple[Log, Log]:
    """The events that now count and those that no longer do, after a change to the history."""
    users, sizes = np.unique(np.append(added.user, removed.user), return_counts=True)
    past = history.past(users)
    if not removed.size:
        tails = past._replace(start=past.stop - sizes)
        rows, order = tails.flat()[1], added.order(added.user)
        were_appended = all(
            np.array_equal(getattr(past.events, name)[rows], getattr(added, name)[order])
            for name in ("time", "item", "event")
        )
        if were_appended:  # as usual. They cannot change whether an earlier event counts.
            return counted(history, past, rule, tails.start), removed
    rows = past.flat()[1]
    before = Log.joined([past.events.take(rows[~one_to_one(past.events, rows, added)]), removed])
    before = before.take(before.order(before.user))
    bounds = np.searchsorted(before.user, [users, users + 1])
    old, new = counted(history, Spans(before, *bounds), rule), counted(history, past, rule)
    return _without(new, old), _without(old, new)


def _without(log: Log, others: Log) -> Log:
    return log.take(~one_to_one(log, np.arange(log.size), others))
