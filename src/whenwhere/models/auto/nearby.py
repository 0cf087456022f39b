"""Candidates around a request's position, at every scale from a doorstep to a region."""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.inference.lookups import fade, first_from, km_squared
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, kernel
from whenwhere.util.topk import sift_down

_BAND = 0.02  # degrees of latitude
_STEPS = 10_000  # of longitude in a degree
_BAND_KEYS = 1 << 24
_NEAREST_KM, _FARTHEST_KM = 0.5, 128.0
_ENOUGH = 500  # allowed items to choose among; the search widens until it has seen as many
# The nearest items, then the most used within about these kilometres, this many of each.
_REACHES_KM = (0.0, 0.7, 2.0, 8.0)
_EACH = 24


class ItemMap(NamedTuple):
    """Items by band of latitude and then by longitude, so that any box is a few runs of them."""

    keys: Array
    items: Array
    place: Array  # (items here, 2)
    trend: Array

    @staticmethod
    def of(place: Array, trend: Array) -> "ItemMap":
        items = np.flatnonzero(~np.isnan(place[:, 0]))
        lat, lon = place[items].T.astype(np.float64)
        keys = ((lat + 90) // _BAND * _BAND_KEYS + (lon + 180) * _STEPS // 1).astype(np.int64)
        order = np.argsort(keys, kind="stable")
        items = items[order].astype(np.int32)
        return ItemMap(keys[order], items, place[items], trend[items].astype(np.float32))


@inlined
def _run(item_map: ItemMap, band: int, lon: float, across: float) -> tuple[int, int]:
    west, east = (lon + 180 - across) * _STEPS, (lon + 180 + across) * _STEPS + 1
    start = first_from(item_map.keys, 0, len(item_map.keys), band * _BAND_KEYS + max(west, 0))
    return start, first_from(item_map.keys, start, len(item_map.keys), band * _BAND_KEYS + east)


@kernel
def nearby_candidates(item_map: ItemMap, lats: Array, lons: Array, blocked: Array) -> Array:
    """A row of items for each request, with -1 in spare places. An item may stand twice."""
    found = np.full((len(lats), len(_REACHES_KM), _EACH), -1, np.int32)
    merits = np.empty((len(_REACHES_KM), _EACH), np.float32)
    # Under a narrow filter, the search ends once it has seen every allowed item.
    allowed = len(blocked)
    for item in range(len(blocked)):  # loading a kernel that calls NumPy's sums would import SciPy
        allowed -= int(blocked[item])
    enough = min(_ENOUGH, allowed)
    for n in range(len(lats)):
        lat, lon, km, seen = float(lats[n]), float(lons[n]), _NEAREST_KM, 0
        east = KM_PER_DEGREE * max(math.cos(math.radians(lat)), 0.01)
        while not math.isnan(lat) and seen < enough and km < _FARTHEST_KM:
            km, seen = 2 * km, 0
            south, north = lat + 90 - km / KM_PER_DEGREE, lat + 90 + km / KM_PER_DEGREE
            for band in range(int(south // _BAND), int(north // _BAND) + 1):
                start, stop = _run(item_map, band, lon, km / east)
                for row in range(start, stop):
                    seen += not blocked[item_map.items[row]]
        if not seen:
            continue
        merits[:] = -np.inf
        south, north = lat + 90 - km / KM_PER_DEGREE, lat + 90 + km / KM_PER_DEGREE
        for band in range(int(south // _BAND), int(north // _BAND) + 1):
            start, stop = _run(item_map, band, lon, km / east)
            for row in range(start, stop):
                item, place = item_map.items[row], item_map.place[row]
                away = km_squared(lat, lon, place[0], place[1], east)
                for scale, reach in enumerate(_REACHES_KM):
                    merit = (item_map.trend[row] + 0.01) * fade(away / reach**2) if reach else -away
                    if merit > merits[scale, 0] and not blocked[item]:
                        sift_down(merits[scale], found[n, scale], _EACH, merit, item)
    return found.reshape(len(lats), len(_REACHES_KM) * _EACH)
