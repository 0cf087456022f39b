"""Choosing the few hundred items that the ranker will look at.

Each source gives some items a merit, and its best that are not yet chosen become candidates.
"""

import math
from enum import IntEnum

import numpy as np

from whenwhere.inference.accumulator import FIRST
from whenwhere.inference.lookups import bell, km_squared
from whenwhere.models.auto.aggregates import Request, affinity
from whenwhere.models.auto.event_index import EventLists
from whenwhere.models.auto.feature_table import CROWD, OWN
from whenwhere.models.auto.trends import TRENDING_ITEMS, Trends
from whenwhere.models.auto.workspace import Workspace, among_places, likeness
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner
from whenwhere.util.topk import best_of


class Source(IntEnum):
    OWN_ITEMS = 0
    # From other people's events.
    PEERS = 1
    BESIDE_RECENT = 2
    PEERS_JUST_NOW = 3
    USED_NEARBY = 4
    USED_IN_CONTEXT = 5
    # From the trending items.
    TRENDING = 6
    TO_TASTE = 7
    LIKED_ATTRIBUTES = 8
    TRENDING_NEARBY = 9


_QUOTAS = (200, 50, 25, 8, 60, 30, 20, 60, 50, 50)  # the most from each source, in that order
_VISITOR_QUOTA = 120  # from each trending source, for someone with no events
_CART_QUOTA = 120  # of items beside those in a cart, which leaves the own items' places free
MOST = sum(_QUOTAS) + _CART_QUOTA
_MANY_OWN = 20  # items; where users come back, this many leave less room for the other sources
_PLAINLY_TRENDING = 400  # how far down the trending items the source of that name looks


@inner
def choose(
    lists: EventLists,
    trends: Trends,
    at: Request,
    blocked: Array,
    repeats: bool,
    work: Workspace,
    out: Array,
    size: int,
) -> int:
    """Append allowed items to `out[:size]`, barring each. Returns the new size."""
    own, others, placed = work.own, work.others, not math.isnan(at.lat)
    given = size
    for row in range(FIRST, own.size[0]):
        work.merit[row - FIRST] = _own_merit(own.sums[row])
    size = _take(own.keys[FIRST : own.size[0]], _QUOTAS[0], blocked, work, out, size)

    shrink = 3 if repeats and size - given >= _MANY_OWN else 1
    for source in range(Source.PEERS.value, Source.TRENDING.value):
        for row in range(FIRST, others.size[0]):
            work.merit[row - FIRST] = _crowd_merit(source, others.sums[row])
        # With a place, what is nearby matters most. Without, it is near the user's last place.
        if source == Source.USED_NEARBY:
            quota = _QUOTAS[source] // (1 if placed else 2 * shrink)
        elif source == Source.BESIDE_RECENT and at.is_cart:
            quota = _CART_QUOTA
        else:
            quota = _QUOTAS[source] // (3 if placed else shrink)
        size = _take(others.keys[FIRST : others.size[0]], quota, blocked, work, out, size)

    shrink, has_past = 5 if placed else shrink, own.size[0] > FIRST
    for source in range(Source.TRENDING.value, len(_QUOTAS)):
        items = trends.items[: _depth(source, at, work, TRENDING_ITEMS // shrink)]
        for n in range(len(items)):
            work.merit[n] = trends.trend[n] * _fit(source, lists, trends, n, at, work)
        quota = _QUOTAS[source] // shrink if has_past else _VISITOR_QUOTA
        size = _take(items, quota, blocked, work, out, size)
    return size


@inlined
def _own_merit(sums: Array) -> float:
    lately = sums[OWN.last_months] + sums[OWN.last_few] + sums[OWN.near_hour]
    return lately + 20 * (sums[OWN.here] + sums[OWN.like_context])


@inlined
def _crowd_merit(source: int, sums: Array) -> float:
    if source == Source.PEERS:
        return sums[CROWD.peers_lately] + 0.2 * sums[CROWD.peers]
    if source == Source.BESIDE_RECENT:
        return sums[CROWD.beside_recent] + sums[CROWD.beside_last] + sums[CROWD.same_basket]
    if source == Source.PEERS_JUST_NOW:
        return sums[CROWD.peers_now]
    if source == Source.USED_NEARBY:
        return sums[CROWD.crowd_here] ** 0.5 + 2 * sums[CROWD.listed_nearby]
    return sums[CROWD.crowd_context]


@inlined
def _depth(source: int, at: Request, work: Workspace, usual: int) -> int:
    """How many of the trending items a source looks at; 0 if it has nothing to go by."""
    if source == Source.TO_TASTE:
        return usual if work.own.size[0] > FIRST else 0
    if source == Source.LIKED_ATTRIBUTES:
        return usual if work.tokens.size[0] > FIRST else 0
    if source == Source.TRENDING_NEARBY:
        return usual // 2 if work.places.weight[0] > 0 or not math.isnan(at.lat) else 0
    return _PLAINLY_TRENDING


@inlined
def _fit(
    source: int, lists: EventLists, trends: Trends, n: int, at: Request, work: Workspace
) -> float:
    """How well the nth trending item suits the request, as this source sees it."""
    if source == Source.TO_TASTE:
        return likeness(lists, trends.items[n], work.taste.lately) ** 3
    if source == Source.LIKED_ATTRIBUTES:
        tokens = lists.tokens[trends.items[n]]
        return affinity(work.tokens, tokens, trends.token_share, work.own.size[0] - FIRST)
    if source == Source.TRENDING_NEARBY:
        lat, lon, places = trends.place[n, 0], trends.place[n, 1], work.places
        if not math.isnan(at.lat):
            return bell(km_squared(at.lat, at.lon, lat, lon, at.east))
        from_last = km_squared(places.lat[0], places.lon[0], lat, lon, at.east)
        return (among_places(places, places.weight, lat, lon, at.east) + 4 * bell(from_last)) ** 2
    return 1.0


@inner
def _take(items: Array, quota: int, blocked: Array, work: Workspace, out: Array, size: int) -> int:
    """Append up to `quota` of the items, those with the most in `work.merit`."""
    for n, item in enumerate(items):
        if not work.merit[n] > 0 or blocked[item] or work.barred[item]:
            work.merit[n] = -np.inf
    chosen = work.chosen[:quota]
    best_of(work.merit[: len(items)], work.nothing, work.best[:quota], chosen)
    for n in chosen:
        if n >= 0:
            out[size], work.barred[items[n]] = items[n], True
            size += 1
    return size
