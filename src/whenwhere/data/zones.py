"""Time zones and UTC offsets."""

import re
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from whenwhere.data.log import SECOND
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array

_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86_400
_PERIOD = 64 * _DAY  # a zone's changes are found for this many seconds at a time


def fixed_offset(text: str) -> int | None:
    """Seconds east of UTC for `Z`, `UTC`, `+05:30`, `-0400` and their like."""
    text = text.strip().upper()
    if text in ("Z", "UTC", "GMT"):
        return 0
    match = _OFFSET.fullmatch(text)
    if match is None or int(match[2]) > 18 or int(match[3] or 0) > 59:
        return None
    return int(f"{match[1]}1") * (int(match[2]) * 3600 + int(match[3] or 0) * 60)


@lru_cache(maxsize=1024)
def find_zone(name: str) -> tzinfo | None:
    offset = fixed_offset(name)
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name in ("localtime", "posixrules"):  # they would mean another zone on another machine
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def zone_named(name: object) -> tzinfo:
    zone = find_zone(str(name))
    if zone is None:
        raise WhenwhereError(
            f"Unknown time zone {name!r}. Give a name such as America/New_York, or an offset such "
            "as +05:30."
        )
    return zone


def offsets_in(zone: str, clock: Array, local: bool) -> Array:
    """The zone's offset in seconds at each time, given on the local clock or else in UTC.

    A local time that occurs twice is the first of the two, and one that the clocks skip has the
    offset from before the change.
    """
    offset = fixed_offset(zone)
    if offset is not None or not len(clock):
        return np.full(len(clock), offset or 0, np.int32)
    first, last = (int(time) // (_PERIOD * SECOND) for time in (clock.min(), clock.max()))
    periods = list(range(first, last + 1))
    if len(periods) > 100:  # a few stray times must not cost a search of all the years between
        periods = (
            first + np.flatnonzero(np.bincount(clock // (_PERIOD * SECOND) - first))
        ).tolist()
    parts = [_changes(zone, n, local) for n in periods]
    starts, ahead = (np.concatenate(column) for column in zip(*parts, strict=True))
    changed = np.flatnonzero(np.diff(ahead)) + 1
    lasting = ahead[np.append(0, changed)].astype(np.int32)
    return lasting[np.searchsorted(starts[changed], clock, side="right")]


def offset_in(zone: str, clock: int, local: bool) -> int:
    """`offsets_in` for one time."""
    starts, ahead = _changes(zone, clock // (_PERIOD * SECOND), local)
    return ahead[bisect_right(starts, clock) - 1]


@lru_cache(maxsize=2**14)
def _changes(zone: str, period: int, local: bool) -> tuple[list[int], list[int]]:
    """The times in a period from which each offset holds, in nanoseconds, and those offsets.

    All offsets come from here, and so from Python's zone database. Polars has another, which may
    be of a different age.
    """
    rules = zone_named(zone)

    def offset_at(second: int) -> int:
        when = _EPOCH + timedelta(seconds=second)
        ahead = (when.replace(tzinfo=rules) if local else when.astimezone(rules)).utcoffset()
        return int((ahead or timedelta()).total_seconds())

    days = range(period * _PERIOD, (period + 1) * _PERIOD, _DAY)
    starts, ahead = [days[0] * SECOND], [offset_at(days[0])]
    for day in days:  # no zone changes twice in a day
        if (after := offset_at(day + _DAY)) != ahead[-1]:
            seconds = range(day, day + _DAY + 1)
            change = bisect_left(seconds, True, key=lambda second: offset_at(second) != ahead[-1])
            starts.append(seconds[change] * SECOND)
            ahead.append(after)
    return starts, ahead
