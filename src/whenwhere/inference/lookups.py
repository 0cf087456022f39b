"""Finding events and items by place and time, for the scorers that count them per request."""

import math
from typing import Any

import numpy as np

from whenwhere.data.contexts import CELL_DEGREES, CELL_ROW, cell_of
from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.log import DAY, HOUR, NO_OFFSET, NO_TIME, SECOND, Log
from whenwhere.data.timelines import Spans
from whenwhere.util.arrays import Array, grouped, offsets
from whenwhere.util.jit import inlined, inner, interpreted, kernel

NEVER = np.iinfo(np.int64).max
BUCKETS = 1 << 16  # cells and context values share buckets by hash; readers check what they find


@kernel
def bucket(key: int) -> int:
    return (key * 2654435761 + (key >> 24) * 40503 >> 7) & (BUCKETS - 1)


def buckets_of(keys: Array) -> Array:
    return np.asarray(interpreted(bucket)(keys.astype(np.int64)))


def listed_by_cell(place: Array) -> tuple[Array, Array]:
    """Where each bucket of cells starts, and the items with a listed position, by bucket."""
    cells = cell_of(*place.T)
    placed = np.flatnonzero(cells >= 0)
    buckets = buckets_of(cells[placed])
    return offsets(np.bincount(buckets, minlength=BUCKETS)), placed[grouped(buckets)]


def by_cell(log: Log, degrees: float = CELL_DEGREES) -> tuple[Array, Log]:
    """The events that have a position, and the bucket of each."""
    placed = log.take(~np.isnan(log.lat))
    return buckets_of(cell_of(placed.lat, placed.lon, degrees)), placed


@inner
def cell_at(lat: float, lon: float, degrees: float) -> int:
    return (
        -1
        if math.isnan(lat)
        else int((float(lat) + 90) // degrees) * CELL_ROW + int((float(lon) + 180) // degrees)
    )


@inlined
def bucket_around(lat: float, lon: float, step: int) -> int:
    """For steps 0 to 8, the buckets of a position's cell and the eight around it."""
    return bucket(cell_at(lat, lon, CELL_DEGREES) + (step // 3 - 1) * CELL_ROW + step % 3 - 1)


@inlined
def fade(distance: float) -> float:
    """From 1 at 0, through a quarter at 1.

    Its long tail suits habits better than an exponential's.
    """
    return 1 / ((1 + distance) * (1 + distance))


@inlined
def bell(squared: float) -> float:
    """`fade` of a squared distance, and 0 if that is not known."""
    return fade(squared) if squared >= 0 else 0.0


@inlined
def km_squared(lat: float, lon: float, other_lat: float, other_lon: float, east: float) -> float:
    across = abs(lon - other_lon)
    return ((lat - other_lat) * KM_PER_DEGREE) ** 2 + (
        (360 - across if across > 180 else across) * east
    ) ** 2


@inlined
def flags_of(type_flags: Array, event: int) -> int:
    """The flags of one event's type. See `event_types`."""
    return int(type_flags[min(event + 1, len(type_flags) - 1)])


@inlined
def occasions_of(events: Log, row: int) -> float:
    """`Log.occasions` for one row."""
    return float(events.weight[row]) if events.time[row] == NO_TIME else 1.0


@inlined
def hour_of(events: Log, row: int) -> float:
    if events.offset[row] == NO_OFFSET:
        return math.nan
    return float((events.time[row] + int(events.offset[row]) * SECOND + 3 * DAY) % (7 * DAY) / HOUR)


@inlined
def hours_apart(one: float, other: float, cycle: float) -> float:
    turns = (one - other) / cycle
    return float(abs(turns - np.rint(turns)) * cycle)


@inlined
def first_from(times: Array, low: int, high: int, time: float) -> int:
    """The first of rows `low:high` that is not earlier than `time`."""
    while low < high:
        middle = (low + high) >> 1
        if times[middle] < time:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def visible(lists: Spans[Any], key: int, before: int) -> tuple[int, int]:
    """The rows of a key's list that exist at the cut-off."""
    start, stop = lists.start[key], lists.stop[key]
    return start, stop if before == NEVER else first_from(lists.events.time, start, stop, before)


@inlined
def contains(values: Array, value: int) -> bool:
    """`value in values`. Loading a kernel that says so would import SciPy."""
    matches = 0
    for n in range(len(values)):
        matches += int(values[n] == value)
    return matches > 0
