"""Contexts: a grid cell, a period of local time, and any categorical columns."""

from collections.abc import Sequence

import numpy as np

from whenwhere.data.log import Log
from whenwhere.util.arrays import Array

CELL_DEGREES = 0.005
PERIOD_STARTS = (1, 5, 9, 11, 14, 17, 19, 22)
CELL_ROW = 1 << 24  # what one step north adds to a cell's number


def cell_of(lat: Array, lon: Array, degrees: float = CELL_DEGREES) -> Array:
    """The number of each position's cell; -1 where there is no position."""
    row, column = (
        (lat.astype(np.float64) + 90) // degrees,
        (lon.astype(np.float64) + 180) // degrees,
    )
    return np.nan_to_num(row * CELL_ROW + column, nan=-1).astype(np.int64)


def cell_centre(cell: Array, degrees: float = CELL_DEGREES) -> tuple[Array, Array]:
    half = np.where(cell < 0, np.nan, 0.5)
    return (cell // CELL_ROW + half) * degrees - 90, (cell % CELL_ROW + half) * degrees - 180


def period_of(log: Log, starts: Sequence[float] = PERIOD_STARTS) -> Array:
    """The period of the local day for each row; -1 where the clock is not known."""
    hour = log.hour_of_week() % 24
    return np.where(np.isnan(hour), -1, (np.searchsorted(starts, hour, "right") - 1) % len(starts))


def context_parts(
    log: Log, degrees: float = CELL_DEGREES, starts: Sequence[float] = PERIOD_STARTS
) -> Array:
    """(rows, 2 + categorical columns): cell, period, then the columns. -1 is "not known"."""
    return np.column_stack(
        [cell_of(log.lat, log.lon, degrees), period_of(log, starts), log.context]
    )


def distinct_rows(table: Array) -> tuple[Array, Array]:
    """The first row of each distinct kind, in sorted order, and every row's kind."""
    kind = np.zeros(len(table), np.int64)
    for column in table.T:
        values, codes = np.unique(column, return_inverse=True)
        if (int(kind.max(initial=0)) + 1) * len(values) >= 2**62:
            kind = np.unique(kind, return_inverse=True)[1]
        kind = kind * len(values) + codes
    _, first, kind = np.unique(kind, return_index=True, return_inverse=True)
    return first, kind
