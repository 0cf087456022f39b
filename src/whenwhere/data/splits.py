"""Dividing a log into training, validation and test events."""

from typing import NamedTuple

import numpy as np

from whenwhere.data.events import Events
from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.util.arrays import Array, grouped, position_in_group

TRAIN, VALID, TEST = 0, 1, 2
METHODS = ("time", "random", "last")


class Split(NamedTuple):
    train: Events
    valid: Events
    test: Events


def split(
    events: Events, by: str | None = None, *, valid: float = 0.1, test: float = 0.1, seed: int = 0
) -> Split:
    """Divide events three ways.

    Args:
        by: "time" cuts the whole log at two instants, and is the default where there are times.
            "random" divides each user's events at random. "last" tests on each user's last moment
            and validates on the one before.
        valid, test: Shares of the events. For "last", only whether each is above zero matters.
    """
    parts = assign(events.log, by, valid, test, seed)
    return Split(*(events.take(parts == part) for part in (TRAIN, VALID, TEST)))


def assign(log: Log, by: str | None, valid: float, test: float, seed: int) -> Array:
    """TRAIN, VALID or TEST for each event."""
    by = by or ("time" if log.has_time else "random")
    if by not in METHODS:
        raise unknown("split", by, METHODS)
    if not (valid >= 0 and test >= 0 and valid + test < 1):
        raise WhenwhereError("The valid and test shares must be 0 or more, and sum to less than 1.")
    if by == "random":
        return _at_random(log, valid, test, np.random.default_rng(seed))
    if not log.has_time:
        raise WhenwhereError(f"The {by!r} split needs times and this log has none. Use 'random'.")
    return _by_time(log, valid, test) if by == "time" else _leave_last(log, valid > 0, test > 0)


def _by_time(log: Log, valid: float, test: float) -> Array:
    # Cutting at instants keeps simultaneous events, such as a basket, on one side.
    times = np.append(np.sort(log.time), np.iinfo(np.int64).max)
    cuts = [times[round(log.size * (1 - share))] for share in (valid + test, test)]
    return np.searchsorted(cuts, log.time, side="right")


def _at_random(log: Log, valid: float, test: float, rng: np.random.Generator) -> Array:
    # Ordering by content first makes the draw independent of the order of the file's rows.
    shuffled = log.order(log.item)[rng.permutation(log.size)]
    rows = shuffled[grouped(log.user[shuffled])]
    sizes = np.bincount(log.user)
    user, position = log.user[rows], position_in_group(sizes)
    # Rounding each user's share up or down at random keeps the shares right for short histories.
    from_end = (sizes[user] - position - rng.random(len(sizes))[user]) / sizes[user]
    parts = np.empty(log.size, np.int64)
    parts[rows] = np.select(
        [position == 0, from_end < test, from_end < test + valid], [TRAIN, TEST, VALID]
    )
    return parts


def _leave_last(log: Log, valid: bool, test: bool) -> Array:
    rows = log.order(log.user)
    user, time = log.user[rows], log.time[rows]
    moment = np.cumsum(np.append(True, (np.diff(user) != 0) | (np.diff(time) != 0)))
    first, last = (
        moment[np.searchsorted(user, user)],
        moment[np.searchsorted(user, user, "right") - 1],
    )
    held = [TEST] * test + [VALID] * valid
    parts = np.empty(log.size, np.int64)
    parts[rows] = np.array([*held, TRAIN])[np.minimum(last - moment, len(held))] * (moment > first)
    return parts


def k_core(events: Events, k: int, items: int | None = None, *, distinct: bool = True) -> Events:
    """The largest part of the log in which each user has `k` items, and each item `k` users.

    `items` sets another bound for items. With `distinct=False`, repeated events count.
    """
    log = events.log
    pairs = log.user.astype(np.int64) << 32 | log.item
    pairs = np.unique(pairs) if distinct else pairs
    while True:
        user, item = pairs >> 32, pairs & 0xFFFFFFFF
        enough = (np.bincount(user)[user] >= k) & (
            np.bincount(item)[item] >= (k if items is None else items)
        )
        if enough.all():
            break
        pairs = pairs[enough]
    if not len(pairs):
        raise WhenwhereError(f"No events are left in the {k}-core of this log. Use a smaller core.")
    return events.take(np.isin(log.user, user) & np.isin(log.item, item))
