"""Scratch memory for one thread's requests, and what is worked out once per request."""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.log import Log
from whenwhere.inference.accumulator import FIRST, Accumulator
from whenwhere.models.auto.aggregates import OWN_EVENTS, Request
from whenwhere.models.auto.event_index import EventLists
from whenwhere.models.auto.feature_table import CROWD, OWN, PEER, TOKEN
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner

_ROWS = 8000
_PLACES = 32
_LARGEST_QUOTA = 256
USER_STAMPS = 1024


class Taste(NamedTuple):
    """The mean directions of the user's items in the graph's spectrum."""

    overall: Array
    lately: Array  # of the latest dozens
    last: Array  # of the latest few


class Places(NamedTuple):
    """Where the user has been, latest first. Unused rows have a weight of 0."""

    lat: Array
    lon: Array
    weight: Array
    at_hour: Array  # the weight at the request's time of day


class Workspace(NamedTuple):
    own: Accumulator  # by item, from the user's events
    others: Accumulator  # by item, from other people's events
    peers: Accumulator  # by user
    tokens: Accumulator  # by attribute value, from the user's events
    totals: Array  # `own`, summed over items
    taste: Taste
    places: Places
    windows: Array  # the times at which the windows of `events_hour` and its like start
    barred: Array  # (items,) ruled out for this request, or chosen already
    stamps: Array  # to count distinct users by hash
    merit: Array  # with the three below, room for choosing the best of a list
    nothing: Array  # all False
    best: Array
    chosen: Array

    @staticmethod
    def of(n_items: int, width: int) -> "Workspace":
        return Workspace(
            Accumulator.of(OWN_EVENTS + FIRST, len(OWN)),
            Accumulator.of(_ROWS, len(CROWD)),
            Accumulator.of(_ROWS // 2, len(PEER)),
            Accumulator.of(_ROWS // 2, len(TOKEN)),
            np.empty(len(OWN), np.float32),
            Taste._make(np.empty((3, width), np.float32)),
            Places._make(np.empty((4, _PLACES), np.float32)),
            np.empty(4),
            np.zeros(n_items, bool),
            np.zeros(USER_STAMPS, bool),
            np.empty(_ROWS, np.float32),
            np.zeros(_ROWS, bool),
            np.empty(_LARGEST_QUOTA, np.float32),
            np.empty(_LARGEST_QUOTA, np.int32),
        )


@inner
def summarise_user(lists: EventLists, past: Log, at: Request, work: Workspace) -> None:
    """Fill `totals`, `taste` and `places` from the accumulator of the user's own events."""
    own, taste = work.own, work.taste
    work.totals[:] = 0
    for direction in taste:
        direction[:] = 0
    for row in range(FIRST, own.size[0]):
        sums = own.sums[row]
        for column in range(len(sums)):
            work.totals[column] += sums[column]
        if own.keys[row] < len(lists.vectors):
            vector = lists.vectors[own.keys[row]]
            dozens, few = (
                np.float32(math.sqrt(sums[OWN.last_dozens])),
                np.float32(min(sums[OWN.last_few], 1) ** 2),
            )
            for column in range(len(vector)):
                taste.overall[column] += vector[column]
                taste.lately[column] += dozens * vector[column]
                taste.last[column] += few * vector[column]
    for direction in taste:
        scale = np.float32(1 / math.sqrt(dot(direction, direction) + 1e-12))
        for n in range(len(direction)):
            direction[n] *= scale

    for part in work.places:
        part[:] = 0
    found = 0
    for row in range(FIRST, min(own.size[0], FIRST + _PLACES)):
        lat, lon = lists.place[own.keys[row], 0], lists.place[own.keys[row], 1]
        event = at.last - 1
        while math.isnan(lat) and event >= max(at.first, at.last - 4 * _PLACES):
            if past.item[event] == own.keys[row]:
                lat, lon = past.lat[event], past.lon[event]
            event -= 1
        if not math.isnan(lat):
            work.places.lat[found], work.places.lon[found] = lat, lon
            work.places.weight[found] = math.sqrt(own.sums[row, OWN.last_dozens])
            work.places.at_hour[found] = math.sqrt(own.sums[row, OWN.hour_and_day_kind])
            found += 1


@inlined
def dot(one: Array, other: Array) -> float:
    total = np.float32(0)
    for column in range(len(one)):
        total += one[column] * other[column]
    return float(total)


@inlined
def likeness(lists: EventLists, item: int, taste: Array) -> float:
    return max(dot(lists.vectors[item], taste), 0.0) if item < len(lists.vectors) else 0.0


@inlined
def among_places(places: Places, weight: Array, lat: float, lon: float, east: float) -> float:
    """How much the user has been around this position."""
    if math.isnan(lat) or places.weight[0] == 0:
        return 0.0
    # Written for 32-bit SIMD: this runs for every trending item.
    north, across, total = places.lat, places.lon, np.float32(0)
    up_from, over_from = np.float32(lat), np.float32(lon)
    tall, wide = np.float32(2 * KM_PER_DEGREE**2), np.float32(2 * east**2)
    for n in range(_PLACES):
        up, over = north[n] - up_from, across[n] - over_from
        total += weight[n] / (np.float32(1) + tall * up * up + wide * over * over)
    return float(total)
