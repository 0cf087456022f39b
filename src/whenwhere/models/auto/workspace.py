"""Scratch memory for one thread's requests, and what is worked out once per request."""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.log import Log
from whenwhere.inference.accumulator import FIRST, Accumulator
from whenwhere.models.auto.aggregates import OWN_EVENTS, Moment
from whenwhere.models.auto.event_index import Crowd
from whenwhere.models.auto.feature_table import CROWD, OWN, PEER, TOKEN
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner

_ROWS = 8000
_PLACES = 32


class Workspace(NamedTuple):
    own: Accumulator
    crowd: Accumulator
    peers: Accumulator
    profile: Accumulator
    totals: Array  # `own`, summed over items
    # (3, width) the directions of the user's items: all, the latest dozens, the latest few.
    taste: Array
    # (4, _PLACES) where the user has been, latest first: lat, lon, weight, weight at this hour.
    places: Array
    barred: Array  # (items,) ruled out for this request, or chosen already
    stamps: Array  # to count distinct users by hash
    spare: Array
    nothing: Array  # all False
    best: Array
    chosen: Array

    @staticmethod
    def of(n_items: int, width: int) -> "Workspace":
        return Workspace(
            Accumulator.of(OWN_EVENTS + FIRST, len(OWN)),
            Accumulator.of(_ROWS, len(CROWD)),
            Accumulator.of(4000, len(PEER)),
            Accumulator.of(4000, len(TOKEN)),
            np.empty(len(OWN), np.float32),
            np.empty((3, width), np.float32),
            np.empty((4, _PLACES), np.float32),
            np.zeros(n_items, bool),
            np.zeros(1024, bool),
            np.empty(_ROWS, np.float32),
            np.zeros(_ROWS, bool),
            np.empty(256, np.float32),
            np.empty(256, np.int32),
        )


@inner
def summarise_user(crowd: Crowd, past: Log, at: Moment, work: Workspace) -> None:
    """Fill `totals`, `taste` and `places` from the accumulator of the user's own events."""
    own, taste = work.own, work.taste
    work.totals[:] = 0
    taste[:] = 0
    for row in range(FIRST, own.size[0]):
        sums = own.sums[row]
        for column in range(len(sums)):
            work.totals[column] += sums[column]
        if own.keys[row] < len(crowd.vectors):
            vector = crowd.vectors[own.keys[row]]
            dozens, few = (
                np.float32(math.sqrt(sums[OWN.last_dozens])),
                np.float32(min(sums[OWN.last_few], 1) ** 2),
            )
            for column in range(len(vector)):
                taste[0, column] += vector[column]
                taste[1, column] += dozens * vector[column]
                taste[2, column] += few * vector[column]
    for kind in range(3):
        scale = np.float32(1 / math.sqrt(dot(taste[kind], taste[kind]) + 1e-12))
        for column in range(taste.shape[1]):
            taste[kind, column] *= scale

    work.places[:] = 0
    found = 0
    for row in range(FIRST, min(own.size[0], FIRST + _PLACES)):
        lat, lon = crowd.place[own.keys[row], 0], crowd.place[own.keys[row], 1]
        event = at.last - 1
        while math.isnan(lat) and event >= max(at.first, at.last - 4 * _PLACES):
            if past.item[event] == own.keys[row]:
                lat, lon = past.lat[event], past.lon[event]
            event -= 1
        if not math.isnan(lat):
            work.places[0, found], work.places[1, found] = lat, lon
            work.places[2, found] = math.sqrt(own.sums[row, OWN.last_dozens])
            work.places[3, found] = math.sqrt(own.sums[row, OWN.hour_and_day_kind])
            found += 1


@inlined
def dot(one: Array, other: Array) -> float:
    total = np.float32(0)
    for column in range(len(one)):
        total += one[column] * other[column]
    return float(total)


@inlined
def likeness(crowd: Crowd, item: int, taste: Array) -> float:
    return max(dot(crowd.vectors[item], taste), 0.0) if item < len(crowd.vectors) else 0.0


@inlined
def among_places(places: Array, weight: Array, lat: float, lon: float, east: float) -> float:
    """How much the user has been around this position."""
    if math.isnan(lat) or places[2, 0] == 0:
        return 0.0
    # Written for 32-bit SIMD: this runs for every item in the pool.
    north, across, total = places[0], places[1], np.float32(0)
    up_from, over_from = np.float32(lat), np.float32(lon)
    tall, wide = np.float32(2 * KM_PER_DEGREE**2), np.float32(2 * east**2)
    for n in range(_PLACES):
        up, over = north[n] - up_from, across[n] - over_from
        total += weight[n] / (np.float32(1) + tall * up * up + wide * over * over)
    return float(total)
