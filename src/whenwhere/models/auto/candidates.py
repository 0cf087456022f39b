"""Choosing the few hundred items that the ranker will look at."""

import numpy as np

from whenwhere.inference.accumulator import FIRST
from whenwhere.inference.lookups import bell, km_squared
from whenwhere.models.auto.aggregates import Moment, affinity
from whenwhere.models.auto.event_index import POOL_SIZE, Crowd, Pool
from whenwhere.models.auto.feature_table import CROWD, OWN
from whenwhere.models.auto.workspace import Workspace, among_places, likeness
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inner
from whenwhere.util.topk import best_of

# Items from each source: the user's own; then peers, items beside recent ones, peers just now,
# nearby, in the context; then trending, to taste, with liked attributes, near usual places.
_OWN = 200
_CROWD = (50, 25, 8, 60, 30)
_POOL = (20, 60, 50, 50)
MOST = _OWN + sum(_CROWD) + sum(_POOL)


@inner
def choose(
    crowd: Crowd,
    pool: Pool,
    at: Moment,
    blocked: Array,
    repeats: bool,
    work: Workspace,
    out: Array,
    size: int,
) -> int:
    """Append allowed items to `out[:size]`, barring each. Returns the new size."""
    own, others, spare = work.own, work.crowd, work.spare
    for row in range(FIRST, own.size[0]):
        sums = own.sums[row]
        spare[row - FIRST] = (
            sums[OWN.last_months]
            + sums[OWN.last_few]
            + sums[OWN.near_hour]
            + 20 * (sums[OWN.here] + sums[OWN.like_context])
        )
    size = _take(own.keys[FIRST : own.size[0]], _OWN, blocked, work, out, size)
    # Where users come back to items, their own leave little room for the crowd's.
    shrink = 3 if repeats and size >= 20 else 1

    for source in range(len(_CROWD)):
        for row in range(FIRST, others.size[0]):
            sums = others.sums[row]
            if source == 0:
                merit = sums[CROWD.peers_lately] + 0.2 * sums[CROWD.peers]
            elif source == 1:
                merit = sums[CROWD.beside_recent] + sums[CROWD.beside_last]
            elif source == 2:
                merit = sums[CROWD.peers_now]
            elif source == 3:
                merit = sums[CROWD.crowd_here] ** 0.5 + 2 * sums[CROWD.shelved]
            else:
                merit = sums[CROWD.crowd_context]
            spare[row - FIRST] = merit
        size = _take(
            others.keys[FIRST : others.size[0]],
            _CROWD[source] // _cut(source == 3, shrink, not np.isnan(at.lat)),
            blocked,
            work,
            out,
            size,
        )

    reach = POOL_SIZE // (shrink if np.isnan(at.lat) else 5)
    has_places, has_tokens, has_past = (
        work.places[2, 0] > 0,
        work.profile.size[0] > FIRST,
        own.size[0] > FIRST,
    )
    for source in range(len(_POOL)):
        if (
            (source == 1 and not has_past)
            or (source == 2 and not has_tokens)
            or (source == 3 and not has_places and np.isnan(at.lat))
        ):
            continue
        pooled = pool.items[: 400 if source == 0 else reach // 2 if source == 3 else reach]
        for n, item in enumerate(pooled):
            merit = pool.trend[n]
            if source == 1:
                merit *= likeness(crowd, item, work.taste[1]) ** 3
            elif source == 2:
                merit *= affinity(
                    work.profile, crowd.tokens[item], pool.token_share, own.size[0] - FIRST
                )
            elif source == 3 and np.isnan(at.lat):
                last = km_squared(
                    work.places[0, 0],
                    work.places[1, 0],
                    pool.place[n, 0],
                    pool.place[n, 1],
                    at.east,
                )
                merit *= (
                    among_places(
                        work.places, work.places[2], pool.place[n, 0], pool.place[n, 1], at.east
                    )
                    + 4 * bell(last)
                ) ** 2
            elif source == 3:
                merit *= bell(
                    km_squared(at.lat, at.lon, pool.place[n, 0], pool.place[n, 1], at.east)
                )
            spare[n] = merit
        size = _take(
            pooled,
            _POOL[source] // (shrink if np.isnan(at.lat) else 5) if has_past else 150,
            blocked,
            work,
            out,
            size,
        )
    return size


@inner
def _cut(nearby: bool, shrink: int, placed: bool) -> int:
    """With a place, what is nearby matters most.

    Without, nearby means near the user's last place.
    """
    if placed:
        return 1 if nearby else 3
    return 2 * shrink if nearby else shrink


@inner
def _take(items: Array, wanted: int, blocked: Array, work: Workspace, out: Array, size: int) -> int:
    """Append the `wanted` items with the most merit in `work.spare`, if they have any."""
    for n, item in enumerate(items):
        if not work.spare[n] > 0 or blocked[item] or work.barred[item]:
            work.spare[n] = -np.inf
    chosen = work.chosen[:wanted]
    best_of(work.spare[: len(items)], work.nothing, work.best[:wanted], chosen)
    for n in chosen:
        if n >= 0:
            out[size], work.barred[items[n]] = items[n], True
            size += 1
    return size
