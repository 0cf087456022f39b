"""Time zones and UTC offsets."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from whenwhere.data.log import DAY, SECOND
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array

_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?")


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
    offset from before the change. Python's `datetime`, which reads requests, does the same.
    """
    offset = fixed_offset(zone)
    if offset is not None:
        return np.full(len(clock), offset, np.int32)
    times = pl.Series(clock).cast(pl.Datetime("ns"))
    if local:
        placed = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        ahead = times.to_physical() - placed.to_physical()
        seconds = (ahead.fill_null(0).to_numpy() // SECOND).astype(np.int32)
        if placed.has_nulls():
            skipped = placed.is_null().to_numpy()
            seconds[skipped] = offsets_in(zone, clock[skipped] - DAY, local=False)
        return seconds
    wall = times.dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return ((wall.to_physical().to_numpy() - clock) // SECOND).astype(np.int32)
