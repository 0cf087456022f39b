"""The counts behind interaction nodes (eq. 11), as inputs of the head."""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.arrays import Array
from whenwhere.data.contexts import CELL_DEGREES, CELL_ROW
from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.log import HOUR, Log
from whenwhere.graphs.sparse import Sparse
from whenwhere.parallel import inner, lean_kernel
from whenwhere.scorers.blend.crowd import bucket, shelves
from whenwhere.scorers.blend.evidence import OWN_EVENTS, fade, hour_of, km_squared
from whenwhere.scorers.contextual.grid import Grid
from whenwhere.scorers.tally import FIRST, Tally, entry, reset

# Of an item: the user's own events, in all, as rows, lately by order and by time, in this period,
# in this cell, in the whole context and in ones like it; then other users in this cell and this
# context.
# The last is not a count: how near to the cell's centre the item's listed position is.
N_COUNTS = 11
OWN, ROWS, LATEST, LATELY, PERIOD, CELL, CONTEXT, ALIKE = range(8)
OTHERS_CELL, OTHERS_CONTEXT, NEAR = range(8, N_COUNTS)
_WAS_IN_CELL, _WAS_IN_CONTEXT = N_COUNTS, N_COUNTS + 1
MOST_OTHERS = 200
_MOST_NEAR = 100  # per cell


class Counts(NamedTuple):
    in_cell: Sparse  # cells x items: how many users
    in_context: Sparse
    degrees: float
    period_of_hour: Array
    place: Array
    shelf: Array
    shelved: Array


def counts_of(others: list[Sparse], grid: Grid, place: Array) -> Counts | None:
    """None if counts are off."""
    if not others:
        return None
    return Counts(others[0], others[1], grid.degrees, grid.period_of_hour, place, *shelves(place))


def new_tally() -> Tally:
    return Tally.of(OWN_EVENTS + 2 * MOST_OTHERS + 9 * _MOST_NEAR + FIRST, N_COUNTS + 2)


@lean_kernel
def count(
    counts: Counts, past: Log, span: Array, parts: Array, cell: int, context: int, tally: Tally
) -> None:
    """Tally every item with a count for one request.

    `span` is (first, last, until, skip). Rows `first:last` are the user's; those from `until` on,
    and row `skip`, are hidden, so that a training example never counts itself.
    """
    reset(tally)
    first, last, until, skip = span[0], span[1], span[2], span[3]
    for row in range(
        min(last, until + OWN_EVENTS // 5) - 1, max(first, until - 4 * OWN_EVENTS // 5) - 1, -1
    ):
        hour = hour_of(past, row)
        same_period = parts[1] == (
            -1 if math.isnan(hour) else counts.period_of_hour[int(hour) % 24]
        )
        same_cell = parts[0] == _cell_of(past.lat[row], past.lon[row], counts.degrees)
        asked, alike, same = 0, 0, same_period and same_cell
        for column in range(past.context.shape[1]):
            same = same and parts[2 + column] == past.context[row, column]
            asked += parts[2 + column] >= 0
            alike += parts[2 + column] >= 0 and parts[2 + column] == past.context[row, column]
        sums = tally.sums[entry(tally, past.item[row])]
        sums[_WAS_IN_CELL] = max(sums[_WAS_IN_CELL], same_cell)
        sums[_WAS_IN_CONTEXT] = max(sums[_WAS_IN_CONTEXT], same)
        if row >= until or row == skip:
            continue
        weight, age = past.weight[row], (float(past.time[until - 1]) - float(past.time[row])) / HOUR
        recent = fade(age / 2000)
        sums[OWN] += weight
        sums[ROWS] += 1
        sums[LATEST] += fade((until - row) / 60) if past.time[first] != past.time[until - 1] else 0
        sums[LATELY] += fade(age / 600)
        sums[PERIOD] += recent * (same_period and parts[1] >= 0)
        sums[CELL] += recent * (same_cell and parts[0] >= 0)
        sums[CONTEXT] += recent * same
        sums[ALIKE] += recent * 0.5 ** (asked - alike) if alike else 0
    _add_others(counts.in_cell, cell, tally, OTHERS_CELL, _WAS_IN_CELL)
    _add_others(counts.in_context, context, tally, OTHERS_CONTEXT, _WAS_IN_CONTEXT)
    if parts[0] >= 0:
        _add_near(counts, parts[0], tally)


@inner
def _add_near(counts: Counts, cell: int, tally: Tally) -> None:
    lat = (cell // CELL_ROW + 0.5) * counts.degrees - 90
    lon = (cell % CELL_ROW + 0.5) * counts.degrees - 180
    centre, east = _cell_of(lat, lon, CELL_DEGREES), KM_PER_DEGREE * math.cos(math.radians(lat))
    for step in range(9):
        key = bucket(centre + (step // 3 - 1) * CELL_ROW + step % 3 - 1)
        start = counts.shelf[key]
        for item in counts.shelved[start : min(counts.shelf[key + 1], start + _MOST_NEAR)]:
            away = km_squared(lat, lon, counts.place[item, 0], counts.place[item, 1], east)
            if away < 0.4:
                tally.sums[entry(tally, item), NEAR] = fade((away / 0.15) ** 2)


@inner
def _cell_of(lat: float, lon: float, degrees: float) -> int:
    return (
        -1
        if math.isnan(lat)
        else int((float(lat) + 90) // degrees) * CELL_ROW + int((float(lon) + 180) // degrees)
    )


@inner
def _add_others(users: Sparse, row: int, tally: Tally, column: int, own: int) -> None:
    if row >= 0:
        for link in range(users.indptr[row], users.indptr[row + 1]):
            sums = tally.sums[entry(tally, users.indices[link])]
            sums[column] = max(users.data[link] - sums[own], 0)


def squash(counts: Array) -> Array:
    """The head's input for counts. It is large, so that their weights outpace the embeddings'."""
    return 2 * np.log1p(10 * counts, dtype=np.float32)


def squash_totals(totals: Array) -> Array:
    return np.log1p(totals, dtype=np.float32) / 2
