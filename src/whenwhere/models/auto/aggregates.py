"""Sums over a user's own events, and over the few events of others that bear on a request."""

import math
from typing import NamedTuple

from whenwhere.data.event_types import NEGATIVE
from whenwhere.data.log import DAY, HOUR, NO_TIME, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.accumulator import FIRST, Accumulator, entry, find
from whenwhere.inference.lookups import (
    bell,
    bucket,
    bucket_around,
    fade,
    first_from,
    flags_of,
    hour_of,
    hours_apart,
    km_squared,
    occasions_of,
    visible,
)
from whenwhere.models.auto.clock import Pauses, active_time
from whenwhere.models.auto.event_index import EventLists
from whenwhere.models.auto.feature_table import CROWD, OWN, PEER, TOKEN, TOKEN_GROUPS
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner
from whenwhere.util.topk import best_of

# How many of the latest entries of each list are read. They bound the cost of a request.
OWN_EVENTS = 2500
_SEEDS, _SEED_EVENTS = 40, 60
_CLOSE_SEEDS, _CLOSE_EVENTS, _CLOSE_REACH = 5, 30, 3
PEERS, _PEER_EVENTS = 50, 80
_CELL_EVENTS, _CELL_ITEMS, _CONTEXT_EVENTS = 150, 300, 400
_SPOT_KM = 0.015
_BASKET_ITEMS = 60
_LONGEST_PAUSE = 168.0  # hours


class Request(NamedTuple):
    """One request, as numbers."""

    user: int
    first: int  # the rows of its past
    last: int
    before: int  # only events earlier than this exist
    latest: int  # what the log's clock shows
    active: float  # the same, in active time
    idle: float  # hours since the user's latest event, as `hours_between` counts them
    is_cart: bool
    hour: float  # of the local week; NaN if not known
    lat: float
    lon: float
    east: float  # km in a degree of longitude


@inlined
def hours_ago(pauses: Pauses, at: Request, time: int) -> float:
    """The age of one of the crowd's events, in active time."""
    return max(at.active - active_time(pauses, time), 0.0) / HOUR


@inlined
def hours_between(pauses: Pauses, latest: int, earlier: int, later: int) -> float:
    """The gap between two times of one user, in active time.

    Up to a day counts even while the clock stands still. So a session keeps its shape, and a
    request long after the log's end finds everything only a day older.
    """
    active = active_time(pauses, min(later, latest)) - active_time(pauses, min(earlier, latest))
    beyond = min(max(float(later) - float(max(latest, earlier)), 0.0), DAY)
    return max(active + beyond, min(float(later) - float(earlier), DAY)) / HOUR


@inner
def sum_own(past: Log, pauses: Pauses, at: Request, context: Array, own: Accumulator) -> None:
    """Items enter `own` latest first."""
    steps, anchor, newer, active, basket = 0, -math.inf, 0.0, 0.0, 1
    idle, age = at.idle + 0.2, at.idle
    for row in range(at.last - 1, max(at.first, at.last - OWN_EVENTS) - 1, -1):
        sums, weight = own.sums[entry(own, past.item[row])], occasions_of(past, row)
        if row + 1 < at.last and past.time[row] != past.time[row + 1]:
            age += hours_between(pauses, at.latest, past.time[row], past.time[row + 1])
        # Habits fade with the user's activity and not with absence, so a long pause counts as a
        # short one.
        active, newer = active + min(age - newer, _LONGEST_PAUSE), age
        steps += row + 1 < at.last and past.time[row] != past.time[row + 1]
        if row + 1 == at.last or past.time[row] != past.time[row + 1]:
            basket = 1
            while row - basket >= at.first and past.time[row - basket] == past.time[row]:
                basket += 1
        if sums[OWN.visits] == 0:
            sums[OWN.age], sums[OWN.active_age], sums[OWN.steps_ago] = age, active, steps
        elif sums[OWN.visits] == 1:
            sums[OWN.previous_age] = active
        sums[OWN.first_age], sums[OWN.first_steps] = active, steps
        sums[OWN.visits] += 1
        sums[OWN.count] += weight
        weight = math.sqrt(weight)
        sums[OWN.last_minutes] += weight * fade(age * 6)
        sums[OWN.last_events] += weight * fade((at.last - 1 - row) / 2)
        sums[OWN.last_hours] += weight * fade(age / 12)
        sums[OWN.last_days] += weight * fade(age / 96)
        sums[OWN.last_weeks] += weight * fade(active / 600)
        sums[OWN.last_few] += weight * fade(steps / 4)
        sums[OWN.last_dozens] += weight * fade(steps / 40)
        weight *= fade(active / 3000)
        sums[OWN.last_months] += weight

        hour = hour_of(past, row)
        apart = hours_apart(hour, at.hour, 24)
        near_hour = bell(apart * apart / 16)
        sums[OWN.at_hour] += weight * bell(apart * apart / 1.5)
        sums[OWN.near_hour] += weight * near_hour
        sums[OWN.hour_visits] += apart <= 1.5
        sums[OWN.hour_and_day_kind] += (
            weight * bell(apart * apart / 6) * ((hour >= 120) == (at.hour >= 120))
        )
        sums[OWN.same_weekday] += weight * bell(hours_apart(hour, at.hour, 168) ** 2 / 50)

        # What is bought alone makes up whole trips, and so is likelier to be all that is wanted.
        sums[OWN.in_small] += weight / basket
        sums[OWN.in_small_lately] += fade(steps / 12) / math.sqrt(basket)
        sums[OWN.in_small_at_hour] += weight * near_hour / basket

        sums[OWN.on_the_dot] += weight * bell(apart * apart / 0.2)
        sums[OWN.hour_lately] += fade(active / 300) * bell(apart * apart / 5)
        sums[OWN.weekly] += fade(active / 1500) * bell(hours_apart(hour, at.hour, 168) ** 2 / 4)

        # An event after a pause as long as the present one: the first of a day, or the next of an
        # outing.
        gap = (float(past.time[row]) - float(past.time[max(row - 1, at.first)])) / HOUR + 0.2
        gap_likeness = min(gap / idle, idle / gap)
        sums[OWN.after_like_gap] += weight * gap_likeness * gap_likeness
        if steps and row > at.first and past.item[row - 1] == past.item[at.last - 1]:
            sums[OWN.follows] += weight * math.sqrt(gap_likeness)
            sums[OWN.follows_at_hour] += weight * gap_likeness * near_hour
        if past.item[row] == past.item[at.last - 1]:
            anchor = age
            if steps:  # what came within hours after an earlier use of the last item
                later = row + 1
                while (
                    later < min(at.last, row + 6) and past.time[later] - past.time[row] < 6 * HOUR
                ):
                    own.sums[entry(own, past.item[later])][OWN.with_last] += weight
                    later += 1
        elif steps and age - anchor < 6:
            sums[OWN.with_last] += weight / 2

        away = km_squared(at.lat, at.lon, past.lat[row], past.lon[row], at.east)
        sums[OWN.here] += weight * bell(away / 0.08)
        sums[OWN.on_the_spot] += weight * bell(away / _SPOT_KM**2)
        sums[OWN.near_here] += weight * bell(away / 1.0)
        sums[OWN.here_at_hour] += weight * bell(away / 0.15) * near_hour
        asked = alike = 0
        for column in range(len(context)):
            asked += context[column] >= 0
            alike += context[column] >= 0 and context[column] == past.context[row, column]
        if asked:
            sums[OWN.same_context] += weight * (alike == asked)
            sums[OWN.like_context] += weight * 0.4 ** (asked - alike) * (alike > 0)


@inlined
def combination(tokens: Array) -> int:
    """One key for all of an item's attributes together, apart from any token; -1 if it has none."""
    key, known = 0, False
    for token in tokens:
        key, known = (key * 1_000_003 + int(token) + 1) & 0xFFFFFFF, known or token >= 0
    return 1 << 28 | key if known else -1


@inlined
def group_of(slot: int, slots: int) -> int:
    return TOKEN_GROUPS - 1 if slot == slots else slot % (TOKEN_GROUPS - 1)


@inner
def sum_tokens(own: Accumulator, tokens: Array, by_token: Accumulator) -> None:
    """The user's use of each attribute value."""
    for row in range(FIRST, own.size[0] if tokens.shape[1] else 0):
        of_item, used = tokens[own.keys[row]], own.sums[row]
        for slot in range(len(of_item) + 1):
            token = of_item[slot] if slot < len(of_item) else combination(of_item)
            if token >= 0:
                sums = by_token.sums[entry(by_token, token)]
                sums[TOKEN.items] += 1
                sums[TOKEN.lately] += used[OWN.last_months]
                sums[TOKEN.at_hour] += used[OWN.hour_and_day_kind]
                sums[TOKEN.last_few] += used[OWN.last_few]


@inner
def sum_peers(
    lists: EventLists,
    at: Request,
    own: Accumulator,
    peers: Accumulator,
    sums: Accumulator,
    merit: Array,
    nothing: Array,
    best: Array,
    chosen: Array,
) -> None:
    """Find the users who share this one's latest items, and add up what they have had."""
    uses, theirs = lists.by_item.events, lists.by_user.events
    n_own = own.size[0] - FIRST
    for seed in range(min(n_own, _SEEDS)):
        # The first half are the latest items. The others are spread over the rest of the history.
        row = FIRST + seed + max(seed - _SEEDS // 2, 0) * max(n_own - _SEEDS, 0) // (_SEEDS // 2)
        start, stop = visible(lists.by_item, own.keys[row], at.before)
        weight = (0.3 + own.sums[row, OWN.last_dozens]) ** 0.5 / (3 + stop - start) ** 0.5
        for use in range(stop - 1, max(start, stop - _SEED_EVENTS) - 1, -1):
            if uses.user[use] == at.user:
                continue
            peer = peers.sums[entry(peers, uses.user[use])]
            if peer[PEER.seed] != seed + 1:
                peer[PEER.seed] = seed + 1
                peer[PEER.likeness] += weight
            if seed < _CLOSE_SEEDS and (at.is_cart or stop - use <= _CLOSE_EVENTS):
                _sum_beside(
                    lists.by_user, at, uses.user[use], uses.time[use], own.keys[row], seed, sums
                )

    n_peers = peers.size[0] - FIRST
    for n in range(n_peers):
        start, stop = visible(lists.by_user, peers.keys[FIRST + n], at.before)
        merit[n] = peers.sums[FIRST + n, PEER.likeness] / (5 + stop - start) ** 0.3
    best_of(merit[:n_peers], nothing, best[:PEERS], chosen[:PEERS])
    for n in range(min(n_peers, PEERS)):
        start, stop = visible(lists.by_user, peers.keys[FIRST + chosen[n]], at.before)
        weight = (best[n] / best[0]) ** 1.5
        first = max(start, stop - _PEER_EVENTS)
        # Where people are counted, only a peer's latest event with an item is.
        for row in range(stop - 1, first - 1, -1) if lists.counts_people else range(first, stop):
            if flags_of(lists.type_flags, theirs.event[row]) & NEGATIVE:
                continue
            of_item = sums.sums[entry(sums, theirs.item[row])]
            fresh = of_item[CROWD.last_peer] != n + 1
            if fresh or not lists.counts_people:
                age, of_item[CROWD.last_peer] = hours_ago(lists.pauses, at, theirs.time[row]), n + 1
                of_item[CROWD.peers] += weight * fresh
                lately = (0.02 + fade(age / 1000)) * (1.0 if fresh else 0.2)
                of_item[CROWD.peers_lately] += weight * lately
                of_item[CROWD.peers_now] += weight * fade(age / 6)


@inlined
def _sum_beside(
    by_user: Spans[Log], at: Request, user: int, time: int, item: int, seed: int, sums: Accumulator
) -> None:
    """What another user had just before and after one use of an item."""
    theirs = by_user.events
    start, stop = visible(by_user, user, at.before)
    centre = first_from(theirs.time, start, stop, time)
    while centre + 1 < stop and theirs.time[centre + 1] == time and theirs.item[centre] != item:
        centre += 1
    if at.is_cart and time != NO_TIME:
        first, last = (
            first_from(theirs.time, start, stop, time),
            first_from(theirs.time, start, stop, time + 1),
        )
        for row in range(first, min(last, first + _BASKET_ITEMS)):
            if theirs.item[row] != item:
                sums.sums[entry(sums, theirs.item[row]), CROWD.same_basket] += (
                    last - first
                ) ** -0.5
    for row in range(max(start, centre - _CLOSE_REACH), min(stop, centre + _CLOSE_REACH + 1)):
        if theirs.item[row] != item:
            gap = abs(float(theirs.time[row]) - float(time)) / HOUR
            weight, of_item = (
                (0.15 + fade(gap / 12)) / (1 + abs(row - centre)),
                sums.sums[entry(sums, theirs.item[row])],
            )
            of_item[CROWD.beside_recent] += weight / (1 + seed / 2)
            of_item[CROWD.beside_last] += weight * (seed == 0)
            of_item[CROWD.after_last] += weight * (seed == 0 and row == centre + 1)


@inner
def sum_nearby(lists: EventLists, at: Request, lat: float, lon: float, sums: Accumulator) -> None:
    """Events and listed items in a position's cell and the eight around it."""
    events = lists.by_cell.events
    for step in range(9):
        key = bucket_around(lat, lon, step)
        start, stop = visible(lists.by_cell, key, at.before)
        for row in range(max(start, stop - _CELL_EVENTS), stop):
            away = km_squared(lat, lon, events.lat[row], events.lon[row], at.east)
            if away < 4:
                weight = 0.2 + 0.8 * fade(hours_ago(lists.pauses, at, events.time[row]) / 3000)
                apart, of_item = (
                    hours_apart(events.hour[row], at.hour, 24),
                    sums.sums[entry(sums, events.item[row])],
                )
                of_item[CROWD.crowd_here] += weight * bell(away / 0.08)
                of_item[CROWD.crowd_on_the_spot] += weight * bell(away / _SPOT_KM**2)
                of_item[CROWD.crowd_near] += weight * bell(away / 1.0)
                of_item[CROWD.crowd_here_at_hour] += (
                    weight * bell(away / 0.15) * bell(apart * apart / 16)
                )
        for item in lists.listed_items[
            lists.listed_bounds[key] : min(
                lists.listed_bounds[key + 1], lists.listed_bounds[key] + _CELL_ITEMS
            )
        ]:
            away = km_squared(lat, lon, lists.place[item, 0], lists.place[item, 1], at.east)
            if away < 4:
                sums.sums[entry(sums, item)][CROWD.listed_nearby] = bell(away / 0.08)


@inner
def sum_in_context(lists: EventLists, at: Request, context: Array, sums: Accumulator) -> None:
    """Events that share a value of the request's categorical context."""
    events = lists.by_context.events
    for column in range(len(context)):
        if context[column] < 0:
            continue
        start, stop = visible(
            lists.by_context, bucket(column << 24 | int(context[column])), at.before
        )
        # Without times a list is in the order of users, so it is sampled evenly, not from its end.
        stride = 1 + (stop - start) // _CONTEXT_EVENTS * int(
            stop > start and events.time[start] == events.time[stop - 1]
        )
        for row in range(stop - 1, max(start, stop - _CONTEXT_EVENTS * stride) - 1, -stride):
            if events.context[row, column] == context[column]:
                alike = 0
                for other in range(len(context)):
                    alike += context[other] >= 0 and events.context[row, other] == context[other]
                sums.sums[entry(sums, events.item[row])][CROWD.crowd_context] += (
                    alike / len(context)
                ) ** 3


@inlined
def affinity(by_token: Accumulator, tokens: Array, shares: Array, total: float) -> float:
    """Roughly how much more than the crowd the user goes for items with these attributes."""
    result = 1.0
    for token in tokens:
        if token >= 0:
            result *= (by_token.sums[find(by_token, token)][TOKEN.items] + 0.5) / (
                shares[token] * total + 0.5
            )
    return math.sqrt(result * (1 + by_token.sums[find(by_token, combination(tokens))][TOKEN.items]))
