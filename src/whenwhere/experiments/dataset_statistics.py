"""A log in aggregate, for reports. No figure in it rests on fewer than `FEWEST` users."""

from typing import Any

import numpy as np

from whenwhere.data.events import Events
from whenwhere.util.arrays import Array

FEWEST = 5
_SIDE = 48


def dataset_statistics(events: Events) -> dict[str, Any]:
    log, summary = events.log, events.summary()
    result = {
        name: summary[name] for name in ("events", "users", "items", "context", "repeat_share")
    }
    if log.has_time:
        hour = log.hour_of_week()
        known = ~np.isnan(hour)
        result["days"] = [summary["first"][:10], summary["last"][:10]]
        result["rhythm"] = (
            crowd_counts(hour[known].astype(np.int64), log.user[known], 168).reshape(7, 24).tolist()
        )
    if log.has_place:
        placed = log.take(~np.isnan(log.lat))
        # Rounded outwards, so that the frame is not somebody's position.
        (south, north), (west, east) = (
            (np.floor(low * 100) / 100, np.floor(high * 100) / 100 + 0.01)
            for low, high in (
                np.quantile(axis.astype(np.float64), [0.01, 0.99])
                for axis in (placed.lat, placed.lon)
            )
        )
        row, column = (placed.lat - south) / (north - south), (placed.lon - west) / (east - west)
        inside = (row >= 0) & (row < 1) & (column >= 0) & (column < 1)
        cell = (row[inside] * _SIDE).astype(np.int64) * _SIDE + (column[inside] * _SIDE).astype(
            np.int64
        )
        counts = crowd_counts(cell, placed.user[inside], _SIDE**2).reshape(_SIDE, _SIDE)
        if counts.any():
            result["places"] = {"extent": [west, east, south, north], "events": counts.tolist()}
    return result


def crowd_counts(bins: Array, users: Array, size: int, fewest: int = FEWEST) -> Array:
    """Events in each bin, or 0 where they are of fewer users than `fewest`."""
    people = np.bincount(np.unique(bins << 32 | users) >> 32, minlength=size)
    return np.where(people >= fewest, np.bincount(bins, minlength=size), 0)
