"""The features that every log has, in compiled code. `feature_table` says what each means."""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.log import HOUR, NO_TIME, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.accumulator import FIRST, Accumulator, entry, find, reset
from whenwhere.inference.lookups import bell, fade, first_from, km_squared, visible
from whenwhere.inference.scorer import Filters
from whenwhere.models.auto import aggregates, candidates
from whenwhere.models.auto.aggregates import Request, hours_ago
from whenwhere.models.auto.clock import active_time, real_time
from whenwhere.models.auto.distances import distance_odds
from whenwhere.models.auto.event_index import EventLists
from whenwhere.models.auto.feature_table import (
    CROWD,
    N_CROWD_SUMS,
    N_OWN_SUMS,
    OWN,
    SIGNAL_PART,
    TOKEN,
    TOKEN_GROUPS,
    F,
)
from whenwhere.models.auto.trends import HOUR_BINS, Trends
from whenwhere.models.auto.workspace import (
    USER_STAMPS,
    Workspace,
    among_places,
    likeness,
    summarise_user,
)
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner, lean_kernel

_ITEM_EVENTS = 40
_WINDOWS = (3 * HOUR, 24 * HOUR, 168 * HOUR, 720 * HOUR)
# Ages stop counting here, in hours. They grow with the log, and a ranker must not read that as a
# change.
_OLD = 1000


class Candidates(NamedTuple):
    """Rows `bounds[n]:bounds[n + 1]` are the candidates of request n."""

    bounds: Array
    items: Array
    features: Array  # (candidates, features)


class Circumstances(NamedTuple):
    """What is worked out for each request before the compiled code runs."""

    user: Array  # who is no peer
    before: Array  # only events earlier than this exist
    latest: Array  # what the log's clock shows then
    hour: Array  # of the local week; NaN if not known
    is_cart: bool


@lean_kernel
def find_and_describe(
    lists: EventLists,
    trends: Trends,
    asked: Log,
    past: Spans[Log],
    circumstances: Circumstances,
    filters: Filters,
    extra: Array,
    work: Workspace,
    found: Candidates,
) -> None:
    """Fill `found` with each request's row of `extra`, its other candidates, and their features."""
    for n in range(len(extra)):
        first, last, lat = past.start[n], past.stop[n], float(asked.lat[n])
        latest, idle = circumstances.latest[n], 0.0
        own_latest = past.events.time[last - 1] if last > first else NO_TIME
        if own_latest != NO_TIME and latest != NO_TIME:
            now = max(asked.time[n], latest, own_latest)
            idle = aggregates.hours_between(lists.pauses, latest, own_latest, now)
        at = Request(
            int(circumstances.user[n]),
            first,
            last,
            circumstances.before[n],
            latest,
            active_time(lists.pauses, latest),
            idle,
            circumstances.is_cart,
            circumstances.hour[n],
            lat,
            float(asked.lon[n]),
            0.0,
        )
        for window in range(len(_WINDOWS)):
            work.windows[window] = real_time(lists.pauses, at.active - _WINDOWS[window])
        for accumulator in (work.own, work.others, work.peers, work.tokens):
            reset(accumulator)
        at = _facing_east(at, lat)
        aggregates.sum_own(past.events, lists.pauses, at, asked.context[n], work.own)
        summarise_user(lists, past.events, at, work)
        at = _facing_east(at, float(work.places.lat[0]) if math.isnan(lat) else lat)
        aggregates.sum_tokens(work.own, lists.tokens, work.tokens)
        if not math.isnan(lat):
            aggregates.sum_nearby(lists, at, lat, at.lon, work.others)
        elif work.places.weight[0] > 0:
            aggregates.sum_nearby(
                lists, at, float(work.places.lat[0]), float(work.places.lon[0]), work.others
            )
        aggregates.sum_in_context(lists, at, asked.context[n], work.others)
        aggregates.sum_peers(
            lists,
            at,
            work.own,
            work.peers,
            work.others,
            work.merit,
            work.nothing,
            work.best,
            work.chosen,
        )

        had = past.events.item[first : first if filters.repeats else last]
        denied, out = (
            filters.denied[filters.start[n] : filters.stop[n]],
            found.items[found.bounds[n] :],
        )
        for items in (had, denied):
            _mark(work.barred, items, True)
        size = 0
        for item in extra[n]:
            if item >= 0 and not (work.barred[item] or filters.blocked[item]):
                out[size], work.barred[item] = item, True
                size += 1
        size = candidates.choose(
            lists, trends, at, filters.blocked, filters.repeats, work, out, size
        )
        for items in (had, denied, out[:size]):
            _mark(work.barred, items, False)
        found.bounds[n + 1] = found.bounds[n] + size

        # Where positions are rounded, a request at a logged one may be some way from its item.
        is_logged = 0.0
        for row in range(FIRST, 0 if math.isnan(lat) else work.others.size[0]):
            is_logged = max(is_logged, min(work.others.sums[row, CROWD.crowd_on_the_spot], 1))
        for row in range(found.bounds[n], found.bounds[n + 1]):
            x = found.features[row]
            x[:] = 0
            x[F.spot_is_logged] = is_logged
            _describe_own(found.items[row], at, work, x)
            _describe_item(lists, found.items[row], at, own_latest, work, x)
            _describe_taste(lists, trends, found.items[row], at, work, x)


@inlined
def _facing_east(at: Request, lat: float) -> Request:
    east = KM_PER_DEGREE * math.cos(math.radians(lat))
    return Request(
        at.user,
        at.first,
        at.last,
        at.before,
        at.latest,
        at.active,
        at.idle,
        at.is_cart,
        at.hour,
        at.lat,
        at.lon,
        east,
    )


@inner
def _mark(marks: Array, items: Array, value: bool) -> None:
    for item in items:
        if item >= 0:
            marks[item] = value


@inlined
def _describe_own(item: int, at: Request, work: Workspace, x: Array) -> None:
    own, others, totals = (
        work.own.sums[find(work.own, item)],
        work.others.sums[find(work.others, item)],
        work.totals,
    )
    for column in range(N_OWN_SUMS):
        x[column] = own[column]
    for column in range(N_CROWD_SUMS):
        x[N_OWN_SUMS + column] = others[column]
    if own[OWN.visits]:
        x[F.had], x[F.visits], x[F.hour_visits] = 1, own[OWN.visits], own[OWN.hour_visits]
        x[F.share] = own[OWN.count] / totals[OWN.count]
        x[F.share_lately] = own[OWN.last_dozens] / totals[OWN.last_dozens]
        x[F.share_at_hour] = own[OWN.near_hour] / (own[OWN.last_months] + 1)
        x[F.share_of_hour] = own[OWN.hour_and_day_kind] / (totals[OWN.hour_and_day_kind] + 0.5)
        x[F.share_of_follows] = own[OWN.follows] / (totals[OWN.follows] + 1)
        x[F.share_of_gap] = own[OWN.after_like_gap] / (totals[OWN.after_like_gap] + 0.5)
        x[F.age], x[F.steps_ago], x[F.first_age] = (
            min(own[OWN.age], _OLD),
            own[OWN.steps_ago],
            min(own[OWN.first_age], _OLD),
        )
        x[F.rate_since_first] = own[OWN.visits] / (own[OWN.first_steps] + 4)
    if own[OWN.visits] > 1:
        usual_steps = (own[OWN.first_steps] - own[OWN.steps_ago]) / (own[OWN.visits] - 1)
        x[F.steps_overdue] = (own[OWN.steps_ago] + 1) / (usual_steps + 1)
        x[F.last_gap] = own[OWN.previous_age] - own[OWN.active_age]
        x[F.usual_gap] = (own[OWN.first_age] - own[OWN.active_age]) / (own[OWN.visits] - 1)
        x[F.overdue] = own[OWN.active_age] / (x[F.usual_gap] + 1)
    if work.own.size[0] > FIRST:
        x[F.user_events], x[F.user_idle] = (
            at.last - at.first,
            min(work.own.sums[FIRST, OWN.age], _OLD),
        )
        x[F.user_active] = fade(at.idle * 60)
        x[F.user_loyalty] = totals[OWN.follows] + totals[OWN.with_last]
        x[F.user_variety] = (work.own.size[0] - FIRST) / totals[OWN.visits]
    if not math.isnan(at.hour):
        x[F.clock_known], x[F.hour], x[F.weekend] = 1, (at.hour + 20) % 24, at.hour >= 120
    if not math.isnan(at.lat) and work.places.weight[0] > 0:
        x[F.moved] = math.sqrt(
            km_squared(at.lat, at.lon, work.places.lat[0], work.places.lon[0], at.east)
        )


@inlined
def _describe_item(
    lists: EventLists, item: int, at: Request, own_latest: int, work: Workspace, x: Array
) -> None:
    events = lists.by_item.events
    start, stop = visible(lists.by_item, item, at.before)
    lat, lon = float(lists.place[item, 0]), float(lists.place[item, 1])
    x[F.events], x[F.unused] = stop - start, stop == start
    if stop > start:
        x[F.item_idle] = min(hours_ago(lists.pauses, at, events.time[stop - 1]), _OLD)
        x[F.item_age] = min(hours_ago(lists.pauses, at, events.time[start]), _OLD)
        since = start
        for window in range(len(_WINDOWS) - 1, -1, -1):
            since = first_from(events.time, since, stop, work.windows[window])
            x[F.events_hour + window] = stop - since
        if work.own.size[0] > FIRST:
            active = float(min(own_latest, at.latest))
            early = first_from(events.time, start, stop, active - _WINDOWS[3])
            x[F.events_in_users_time] = (
                first_from(events.time, early, stop, active + _WINDOWS[3]) - early
            )

        first = max(start, stop - _ITEM_EVENTS)
        users, times, distinct, lately = events.user[first:stop], events.time[first:stop], 0, 0.0
        for n in range(len(users) - 1, -1, -1):
            fresh = not work.stamps[users[n] % USER_STAMPS]
            work.stamps[users[n] % USER_STAMPS] = True
            distinct += fresh
            lately += fresh * fade(hours_ago(lists.pauses, at, times[n]) * 1e-3)
        for n in range(len(users)):
            work.stamps[users[n] % USER_STAMPS] = False
        x[F.distinct_share] = distinct / (stop - first)
        x[F.users], x[F.users_lately] = distinct * (stop - start) / (stop - first), lately
        if not math.isnan(at.hour):
            at_hour, near_hour, day_kind = _hour_sums(events.hour[first:stop], np.float32(at.hour))
            x[F.item_at_hour] = (at_hour + 0.25) / (stop - first + 2)
            x[F.item_near_hour] = (near_hour + 0.7) / (stop - first + 2)
            x[F.item_day_kind] = (day_kind + (0.6 if at.hour >= 120 else 1.4)) / (stop - first + 2)
        if math.isnan(lat):
            lat, lon = _mean_place(events.lat[first:stop], events.lon[first:stop])
    if math.isnan(lat):
        return
    x[F.placed] = 1
    if not math.isnan(at.lat):
        away = km_squared(at.lat, at.lon, lat, lon, at.east)
        x[F.distance], x[F.closeness] = math.sqrt(away), bell(away / 0.05)
        x[F.within_1km], x[F.distance_odds] = bell(away), distance_odds(away)
    places = work.places
    if places.weight[0] > 0:
        nearest = math.inf
        for n in range(len(places.lat)):
            north, east = (lat - places.lat[n]) * KM_PER_DEGREE, (lon - places.lon[n]) * at.east
            away = north * north + east * east
            nearest = away if away < nearest and places.weight[n] > 0 else nearest
        x[F.from_last] = math.sqrt(km_squared(lat, lon, places.lat[0], places.lon[0], at.east))
        x[F.from_usual], x[F.among_usual] = (
            math.sqrt(nearest),
            among_places(places, places.weight, lat, lon, at.east),
        )
        x[F.among_at_hour] = among_places(places, places.at_hour, lat, lon, at.east)


@inner
def _hour_sums(hours: Array, hour: np.float32) -> tuple[float, float, float]:
    """How many events are at this hour, near it, and on the same kind of day. In 32-bit SIMD."""
    one = np.float32(1)
    at_hour = near_hour = day_kind = np.float32(0)
    for n in range(len(hours)):
        turns = (hours[n] - hour) * np.float32(1 / 24)
        turns -= np.rint(turns)
        narrow, wide = (
            one + turns * turns * np.float32(24**2 / 3),
            one + turns * turns * np.float32(24**2 / 25),
        )
        known = hours[n] >= 0
        at_hour += one / (narrow * narrow) if known else np.float32(0)
        near_hour += one / (wide * wide) if known else np.float32(0)
        day_kind += one if (hours[n] >= 120) == (hour >= 120) else np.float32(0)
    return float(at_hour), float(near_hour), float(day_kind)


@inner
def _mean_place(lat: Array, lon: Array) -> tuple[float, float]:
    north = east = placed = 0.0
    for n in range(len(lat)):
        if not math.isnan(lat[n]):
            north, east, placed = north + lat[n], east + lon[n], placed + 1
    return north / placed, east / placed


@inlined
def _describe_taste(
    lists: EventLists, trends: Trends, item: int, at: Request, work: Workspace, x: Array
) -> None:
    overall = min(likeness(lists, item, work.taste.overall), 1.0)
    x[F.taste], x[F.taste_sharp] = overall, overall / (1.02 - overall)
    x[F.taste_lately], x[F.taste_last] = (
        likeness(lists, item, work.taste.lately),
        likeness(lists, item, work.taste.last),
    )
    if item < len(trends.habits):
        x[F.item_returns], x[F.item_alone] = trends.habits[item, 0], trends.habits[item, 1]
        x[F.tokens_returns] = trends.habits[item, 2]
    tokens, totals, n_own = lists.tokens[item], work.totals, work.own.size[0] - FIRST
    for slot in range(len(tokens) + 1):
        token = tokens[slot] if slot < len(tokens) else aggregates.combination(tokens)
        if token < 0:
            continue
        sums, group = (
            work.tokens.sums[find(work.tokens, token)],
            aggregates.group_of(slot, len(tokens)),
        )
        x[F.token_items_0 + group] += sums[TOKEN.items] / (n_own + 1)
        x[F.token_lately_0 + group] += sums[TOKEN.lately] / (totals[OWN.last_months] + 1)
        if group < TOKEN_GROUPS - 1:
            x[F.token_lift_0 + group] += (sums[TOKEN.items] + 0.5) / (
                trends.token_share[token] * n_own + 0.5
            )
            if not math.isnan(at.hour):
                x[F.tokens_crowd_hour] += trends.token_hours[
                    token, int(at.hour % 24 * HOUR_BINS / 24) % HOUR_BINS
                ] / len(tokens)
        else:
            x[F.tokens_at_hour] = sums[TOKEN.at_hour] / (totals[OWN.hour_and_day_kind] + 1)
            x[F.tokens_last_few] = sums[TOKEN.last_few]


@lean_kernel
def describe_signal(
    listed: Array,
    scores: Array,
    are_chances: bool,
    places: Accumulator,
    bounds: Array,
    items: Array,
    features: Array,
) -> None:
    """Another model's rank and score for each candidate, and how far its own scores spread."""
    for n in range(len(listed)):
        reset(places)
        size = 0
        while size < listed.shape[1] and listed[n, size] >= 0:
            places.sums[entry(places, listed[n, size]), 0] = size + 1
            size += 1
        for row in range(bounds[n], bounds[n + 1] if size else 0):
            place, lowest = int(places.sums[find(places, items[row]), 0]), scores[n, size - 1]
            spread = scores[n, min(4, size - 1)] - lowest + 1e-9
            features[row, SIGNAL_PART.spread] = spread / (abs(scores[n, 0]) + spread)
            if place:
                features[row, SIGNAL_PART.rank] = 1 / (place + 2)
                features[row, SIGNAL_PART.score] = (scores[n, place - 1] - lowest) / spread
                features[row, SIGNAL_PART.chance] = scores[n, place - 1] if are_chances else 0
