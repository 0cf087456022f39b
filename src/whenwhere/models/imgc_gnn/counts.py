"""The counts behind interaction nodes (eq. 11), as inputs of the head."""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.data.contexts import CELL_ROW
from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.history import History, one_to_one
from whenwhere.data.log import HOUR, NO_TIME, Log
from whenwhere.data.timelines import Spans, Timelines
from whenwhere.graphs.sparse import Sparse
from whenwhere.inference.accumulator import FIRST, Accumulator, entry, reset
from whenwhere.inference.lookups import (
    BUCKETS,
    bucket,
    bucket_around,
    by_cell,
    cell_at,
    fade,
    hour_of,
    km_squared,
    listed_by_cell,
    occasions_of,
    visible,
)
from whenwhere.models.imgc_gnn.grid import Grid
from whenwhere.util.arrays import Array, distinct
from whenwhere.util.jit import inner, lean_kernel

N_COUNTS = 12
# The user's own events with an item: in all, as rows, lately by order and by time, in this period,
# in this cell, in the whole context and in ones like it.
OWN, ROWS, LATEST, LATELY, PERIOD, CELL, CONTEXT, ALIKE = range(8)
# Other users of it in this cell, their recent events there, and other users in this context. The
# last is not a count: how near to the cell's centre the item's listed position is.
OTHERS_CELL, CELL_LATELY, OTHERS_CONTEXT, NEAR = range(8, N_COUNTS)
_LAST_USER, _WAS_IN_CONTEXT = N_COUNTS, N_COUNTS + 1
MOST_OTHERS = 200
_OWN_EVENTS = 2500
_CELL_EVENTS, _MOST_NEAR = 500, 100  # read per cell


class Counts(NamedTuple):
    in_cell: Spans[Log]
    in_context: Sparse  # contexts x items: how many users, in training
    degrees: float
    period_of_hour: Array
    place: Array
    listed_bounds: Array
    listed_items: Array


class CountIndex:
    """Keeps `Counts` up with a history."""

    def __init__(self, history: History, grid: Grid, in_context: Sparse) -> None:
        self._history, self._grid, self._in_context = history, grid, in_context
        self._by_cell = Timelines(*by_cell(history.everything(), grid.degrees), BUCKETS)
        self.describe()

    def describe(self) -> None:
        self._listed = listed_by_cell(self._history.catalogue.item_place)

    def observe(self, log: Log) -> None:
        self._by_cell.add(*by_cell(log, self._grid.degrees))

    def withdraw(self, log: Log) -> None:
        cells, placed = by_cell(log, self._grid.degrees)
        self._by_cell.remove(
            distinct(cells), NO_TIME, lambda held, rows: one_to_one(held, rows, placed)
        )

    @property
    def counts(self) -> Counts:
        grid, place = self._grid, self._history.catalogue.item_place
        return Counts(
            self._by_cell.spans,
            self._in_context,
            grid.degrees,
            grid.period_of_hour,
            place,
            *self._listed,
        )


def new_accumulator() -> Accumulator:
    return Accumulator.of(
        _OWN_EVENTS + MOST_OTHERS + _CELL_EVENTS + 9 * _MOST_NEAR + FIRST, N_COUNTS + 2
    )


@lean_kernel
def count(
    counts: Counts, past: Log, span: Array, parts: Array, context: int, accumulator: Accumulator
) -> None:
    """Accumulator every item with a count for one request.

    `span` is (first, last, until, skip, user, before). Rows `first:last` are the user's. Those from
    `until` on, row `skip`, and others' events from the time `before` on are hidden, so that a
    training example never counts itself or what came after.
    """
    reset(accumulator)
    first, last, until, skip = span[0], span[1], span[2], span[3]
    for row in range(
        min(last, until + _OWN_EVENTS // 5) - 1, max(first, until - 4 * _OWN_EVENTS // 5) - 1, -1
    ):
        hour = hour_of(past, row)
        same_period = parts[1] == (
            -1 if math.isnan(hour) else counts.period_of_hour[int(hour) % 24]
        )
        same_cell = parts[0] == cell_at(past.lat[row], past.lon[row], counts.degrees)
        asked, alike, same = 0, 0, same_period and same_cell
        for column in range(past.context.shape[1]):
            same = same and parts[2 + column] == past.context[row, column]
            asked += parts[2 + column] >= 0
            alike += parts[2 + column] >= 0 and parts[2 + column] == past.context[row, column]
        sums = accumulator.sums[entry(accumulator, past.item[row])]
        sums[_WAS_IN_CONTEXT] = max(sums[_WAS_IN_CONTEXT], same)
        if row >= until or row == skip:
            continue
        weight, age = (
            occasions_of(past, row),
            (float(past.time[until - 1]) - float(past.time[row])) / HOUR,
        )
        recent = fade(age / 2000)
        sums[OWN] += weight
        sums[ROWS] += 1
        sums[LATEST] += fade((until - row) / 60) if past.time[first] != past.time[until - 1] else 0
        sums[LATELY] += fade(age / 600)
        sums[PERIOD] += recent * (same_period and parts[1] >= 0)
        sums[CELL] += recent * (same_cell and parts[0] >= 0)
        sums[CONTEXT] += recent * same
        sums[ALIKE] += recent * 0.5 ** (asked - alike) if alike else 0
    if context >= 0:
        users = counts.in_context
        for link in range(users.indptr[context], users.indptr[context + 1]):
            sums = accumulator.sums[entry(accumulator, users.indices[link])]
            sums[OTHERS_CONTEXT] = max(users.data[link] - sums[_WAS_IN_CONTEXT], 0)
    if parts[0] >= 0:
        _add_others(counts, parts[0], span[4], span[5], accumulator)
        _add_near(counts, parts[0], accumulator)


@inner
def _add_near(counts: Counts, cell: int, accumulator: Accumulator) -> None:
    lat = (cell // CELL_ROW + 0.5) * counts.degrees - 90
    lon = (cell % CELL_ROW + 0.5) * counts.degrees - 180
    east = KM_PER_DEGREE * math.cos(math.radians(lat))
    for step in range(9):
        key = bucket_around(lat, lon, step)
        start = counts.listed_bounds[key]
        for item in counts.listed_items[
            start : min(counts.listed_bounds[key + 1], start + _MOST_NEAR)
        ]:
            away = km_squared(lat, lon, counts.place[item, 0], counts.place[item, 1], east)
            if away < 0.4:
                accumulator.sums[entry(accumulator, item), NEAR] = fade((away / 0.15) ** 2)


@inner
def _add_others(
    counts: Counts, cell: int, user: int, before: int, accumulator: Accumulator
) -> None:
    events = counts.in_cell.events
    start, stop = visible(counts.in_cell, bucket(cell), before)
    for row in range(max(start, stop - _CELL_EVENTS), stop):
        if (
            events.user[row] != user
            and cell_at(events.lat[row], events.lon[row], counts.degrees) == cell
        ):
            sums = accumulator.sums[entry(accumulator, events.item[row])]
            sums[OTHERS_CELL] += (
                sums[_LAST_USER] != events.user[row] + 1
            )  # a run of one user's is one
            sums[_LAST_USER] = events.user[row] + 1
            sums[CELL_LATELY] += fade(
                (float(events.time[stop - 1]) - float(events.time[row])) / HOUR / 600
            )


def squash(counts: Array) -> Array:
    """The head's input for counts. It is large, so that their weights outpace the embeddings'."""
    return 2 * np.log1p(10 * counts, dtype=np.float32)


def squash_totals(totals: Array) -> Array:
    return np.log1p(totals, dtype=np.float32) / 2
