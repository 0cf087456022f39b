"""What the transformer reads, as numbers of rows in one embedding table.

A position in a sequence holds an event, and the circumstances of the event that it predicts. For
the last position of a request, those are the request's own time, place and context. Row -1 stands
for what is not known, and adds nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.data.contexts import CELL_DEGREES, cell_of
from whenwhere.data.event_types import GOAL
from whenwhere.data.log import DAY, HOUR, NO_OFFSET, NO_TIME, SECOND, TYPE_SLOTS, Catalogue, Log
from whenwhere.util.arrays import Array, distinct, offsets
from whenwhere.util.jit import inlined, kernel

_BINS = 72  # of a quantity on a log scale, two for each doubling
_ERAS, _MOST_ERAS = 32, 48  # the spare ones are for training that goes on with later events
_MOST_CELL_ROWS = 2**16
# An item's first terms count, if enough items share them and they are not common words.
_TERMS, _FEWEST_ITEMS, _COMMON = 16, 4, 0.1
_COARSE = 6  # a large cell's side, in small cells

# Where each feature's rows begin. Those of cells, contexts, attributes and items follow.
_SIZES = [_BINS, _BINS, _BINS, 24, 24, 7, _MOST_ERAS, TYPE_SLOTS, TYPE_SLOTS]
(_COUNT, _GAP, _NEXT_GAP, _HOUR, _NEXT_HOUR, _NEXT_DAY, _ERA, _TYPE, _NEXT_TYPE, _CELLS) = offsets(
    np.array(_SIZES)
).tolist()
_SLOTS = 12  # features of a position, before its contexts


class Inputs(NamedTuple):
    """The parts of the table's layout that depend on the log."""

    longest_gap: int  # longer gaps were too rare to learn from, and share this bin
    eras: Array  # times that cut the log into equal parts
    cell_rows: int  # cells are hashed into this many rows; 0 without places
    context_bounds: Array  # the rows of each context column's values
    first_item: int  # attributes, then terms, take the rows between the last context and this
    terms: Array  # of items' text, sorted; those that relate items

    @staticmethod
    def of(log: Log, catalogue: Catalogue) -> "Inputs":
        """For a log that is sorted by user and then time."""
        timed = log.time != NO_TIME
        gaps = np.diff(log.time)[(np.diff(log.user) == 0) & timed[:-1]] // SECOND
        longest = int(np.quantile(gaps, 0.999, method="lower")) if len(gaps) else 0
        eras = np.quantile(log.time[timed] if timed.any() else 0, np.arange(1, _ERAS) / _ERAS)
        cells = np.append(cell_of(log.lat, log.lon), cell_of(*catalogue.item_place.T))
        cell_rows = min(6 * len(distinct(cells[cells >= 0])), _MOST_CELL_ROWS)
        bounds = _CELLS + cell_rows + offsets(log.context.max(axis=0, initial=-1) + 1)
        terms, items = np.unique(catalogue.item_terms[:, :_TERMS], return_counts=True)
        is_shared = (items >= _FEWEST_ITEMS) & (items <= _COMMON * catalogue.shape[1])
        terms = terms[(terms >= 0) & is_shared]
        first_item = int(bounds[-1] + catalogue.item_tokens.max(initial=-1) + 1 + len(terms))
        return Inputs(longest, eras.astype(np.int64), cell_rows, bounds, first_item, terms)

    def extended(self, log: Log, table: Array) -> "Inputs":
        """With further eras for a log that has grown. In `table`, they start as the last one."""
        later = np.sort(log.time[log.time > self.eras[-1]])
        size = max(log.size - len(later), 1) / len(self.eras)
        more = min(int(len(later) / size), _MOST_ERAS - len(self.eras))
        cuts = later[np.arange(1, more) * len(later) // max(more, 1)]
        last = _ERA + len(self.eras)
        table[last : _ERA + _MOST_ERAS] = table[last]
        return self._replace(eras=np.append(self.eras, cuts))

    def is_sound(self, rows: int) -> bool:
        """Whether every row that it can name, short of items, is in a table this long."""
        bounds = [
            _CELLS,
            _CELLS + self.cell_rows,
            *self.context_bounds,
            self.first_item - len(self.terms),
            self.first_item,
            rows,
        ]
        return len(self.eras) < _MOST_ERAS and len(bounds) > 4 and bounds == sorted(bounds)

    def attribute_rows(self, catalogue: Catalogue, items: Array) -> Array:
        """(items, slots): each item's attributes, terms, and small and large cell."""
        tokens, first_term = catalogue.item_tokens[items], self.first_item - len(self.terms)
        rows = tokens + self.context_bounds[-1]
        rows[(tokens < 0) | (rows >= first_term)] = -1
        if len(self.terms):
            terms = catalogue.item_terms[items, :_TERMS]
            places = np.searchsorted(self.terms, terms)
            is_known = self.terms.take(places, mode="clip") == terms
            rows = np.hstack([rows, np.where(is_known, first_term + places, -1)])
        cells = _place_rows(catalogue.item_place[items], self.cell_rows)
        return np.hstack([rows, cells[:, : 2 * bool(self.cell_rows)]]).astype(np.int32)

    def event_rows(self, events: Log, rows: Array, first: Array, ahead: Log, flags: Array) -> Array:
        """(positions, slots) for these rows of `events`, each followed by its row of `ahead`.

        `first` is the row at which each one's user begins. `flags` is `Catalogue.type_flags`.
        """
        return _event_rows(self, events, rows, first, ahead, flags)


@inlined
def _log_bin(value: int) -> int:
    return 0 if value < 1 else min(int(2 * math.log2(value)) + 1, _BINS - 1)


@inlined
def _gap_row(base: int, earlier: int, later: int, longest: int) -> int:
    if earlier == NO_TIME or later < earlier:
        return -1
    return base + _log_bin(min(later // SECOND - earlier // SECOND, longest))


@inlined
def _local_time(time: int, offset: int) -> int:
    """Since the start of the week; -1 where the clock is not known."""
    return (
        -1 if time == NO_TIME or offset == NO_OFFSET else (time + int(offset) * SECOND) % (7 * DAY)
    )


@inlined
def _cell_row(lat: float, lon: float, side: int, use: int, cell_rows: int) -> int:
    """Each `use` of cells has a hash of its own."""
    if cell_rows == 0 or math.isnan(lat):
        return -1
    degrees = side * CELL_DEGREES
    mixed = int((float(lat) + 90) // degrees) * 73_856_093
    mixed += int((float(lon) + 180) // degrees) * 19_349_663
    return _CELLS + (mixed + use * 83_492_791) % 2_147_483_647 % cell_rows


@kernel
def _place_rows(places: Array, cell_rows: int) -> Array:
    """Items share these rows with the places asked about, so that near items start out ahead."""
    result = np.empty((len(places), 2), np.int32)
    for n in range(len(places)):
        result[n, 0] = _cell_row(places[n, 0], places[n, 1], 1, 0, cell_rows)
        result[n, 1] = _cell_row(places[n, 0], places[n, 1], _COARSE, 1, cell_rows)
    return result


@kernel
def _event_rows(
    inputs: Inputs, events: Log, rows: Array, first: Array, ahead: Log, flags: Array
) -> Array:
    bounds, longest, cell_rows = inputs.context_bounds, inputs.longest_gap, inputs.cell_rows
    n_contexts = min(len(bounds) - 1, ahead.context.shape[1])
    result = np.empty((len(rows), _SLOTS + n_contexts), np.int32)
    for n, row in enumerate(rows):
        found, time = result[n], events.time[row]
        before = events.time[row - 1] if row > first[n] else NO_TIME
        clock = _local_time(time, events.offset[row])
        found[0] = _COUNT + _log_bin(row - first[n])
        found[1] = _gap_row(_GAP, before, time, longest)
        found[2] = _HOUR + clock % DAY // HOUR if clock >= 0 else -1
        found[3] = _TYPE + min(events.event[row] + 1, TYPE_SLOTS - 1)
        found[4] = _cell_row(events.lat[row], events.lon[row], 1, 2, cell_rows)

        clock = _local_time(ahead.time[n], ahead.offset[n])
        latest, era = max(time, ahead.time[n]), 0
        for cut in inputs.eras:
            era += cut < latest
        kind = min(ahead.event[n] + 1, TYPE_SLOTS - 1)
        found[5] = _gap_row(_NEXT_GAP, time, ahead.time[n], longest)
        found[6] = _NEXT_HOUR + clock % DAY // HOUR if clock >= 0 else -1
        found[7] = _NEXT_DAY + clock // DAY if clock >= 0 else -1
        found[8] = _ERA + era if latest != NO_TIME else -1
        found[9] = -1 if flags[kind] & GOAL else _NEXT_TYPE + kind  # a request asks for a goal
        found[10] = _cell_row(ahead.lat[n], ahead.lon[n], 1, 0, cell_rows)
        found[11] = _cell_row(ahead.lat[n], ahead.lon[n], _COARSE, 1, cell_rows)
        for column in range(n_contexts):
            value = bounds[column] + ahead.context[n, column]
            found[_SLOTS + column] = value if bounds[column] <= value < bounds[column + 1] else -1
    return result


@kernel
def summed(table: Array, rows: Array) -> Array:
    """For each line of `rows`, the sum of those rows of the table."""
    result = np.zeros((len(rows), table.shape[1]), np.float32)
    for n in range(len(rows)):
        total = result[n]
        for row in rows[n]:
            if 0 <= row < len(table):
                vector = table[row]
                for column in range(len(total)):
                    total[column] += vector[column]
    return result
