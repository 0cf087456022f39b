"""Every feature of `auto`, in plain Python over lists of events, as `feature_table` words it.

It holds for small logs, where no bound on the events read comes into play but those named here.
"""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from whenwhere.data.geo import distance_km

HOUR, DAY = 3600 * 10**9, 86_400 * 10**9


def events_of(log):
    hours = log.hour_of_week().tolist()
    columns = {name: column.tolist() for name, column in log._asdict().items()}
    return [
        SimpleNamespace(hour=hours[row], **{name: column[row] for name, column in columns.items()})
        for row in range(log.size)
    ]


def fade(x):
    return 0.0 if math.isnan(x) else 1 / (1 + x) ** 2


def apart(one, other, cycle=24):
    return min((one - other) % cycle, (other - one) % cycle)


def km(one, other):
    return float(distance_km(*map(np.float64, (*one, *other))))


class PlainClock:
    def __init__(self, events, usual_gap, witnesses):
        users = [None] + [e.user for e in events]
        ticks = [
            e.time
            for e, user in zip(events, users, strict=False)
            if e.user != user or not witnesses
        ]
        self.pauses, self.usual_gap, awaited = [], usual_gap, 0
        for earlier, time in pairwise(ticks):
            if time - earlier > max(DAY, 2 * usual_gap):
                self.pauses += [] if awaited else [[earlier, math.inf]]
                awaited = max(witnesses, 1)
            if awaited == 1:
                self.pauses[-1][1] = time
            awaited = max(awaited - 1, 0)
        self.latest = self.pauses[-1][0] if awaited else ticks[-1]

    def active(self, time):
        skipped = 0
        for start, end in self.pauses:
            if time >= end:
                skipped += end - start - self.usual_gap
            elif time > start:
                skipped += time - start
        return time - skipped

    def age(self, time):
        return max(self.active(self.latest) - self.active(time), 0) / HOUR

    def between(self, earlier, later):
        running = self.age(earlier) - self.age(later)
        beyond = min(max(later - max(self.latest, earlier), 0), DAY) / HOUR
        return max(running + beyond, min(later - earlier, DAY) / HOUR)


def counted(events, goals, most_a_day=20, period=14 * DAY):
    seen, kept, today = set(), [], Counter()
    for e in events:
        today[e.user, e.time // DAY] += 1
        if today[e.user, e.time // DAY] > most_a_day:
            continue
        phase = (e.user * 7919 + e.item * 104729) % 1009 * (period // 1009)
        key = e.user, e.item, e.event in goals, (e.time + phase) // period
        kept += [] if key in seen else [e]
        seen.add(key)
    return kept


def own_sums(past, ask, clock, idle):
    x, age, active = defaultdict(Counter), idle, min(idle, 168)
    instants = sorted({e.time for e in past}, reverse=True)
    for n, e in reversed([*enumerate(past)]):
        if n + 1 < len(past):
            age += (gap := clock.between(e.time, past[n + 1].time))
            active += min(gap, 168)
        steps, basket = instants.index(e.time), sum(o.time == e.time for o in past)
        s, w, off = x[e.item], fade(active / 3000), apart(e.hour, ask.hour)
        away, near_hour = km((ask.lat, ask.lon), (e.lat, e.lon)) ** 2, fade(off**2 / 16)
        before = (e.time - past[max(n - 1, 0)].time) / HOUR + 0.2
        like_gap = min(before / (idle + 0.2), (idle + 0.2) / before)
        follows = steps > 0 and n > 0 and past[n - 1].item == past[-1].item
        given = [(a, b) for a, b in zip(ask.context, e.context, strict=True) if a >= 0]
        same = sum(a == b for a, b in given)
        s.update(
            count=1,
            visits=1,
            last_minutes=fade(age * 6),
            last_hours=fade(age / 12),
            last_days=fade(age / 96),
            last_weeks=fade(active / 600),
            last_months=w,
            last_events=fade((len(past) - 1 - n) / 2),
            last_few=fade(steps / 4),
            last_dozens=fade(steps / 40),
            at_hour=w * fade(off**2 / 1.5),
            near_hour=w * near_hour,
            hour_visits=off <= 1.5,
            hour_and_day_kind=w * fade(off**2 / 6) * ((e.hour >= 120) == (ask.hour >= 120)),
            same_weekday=w * fade(apart(e.hour, ask.hour, 168) ** 2 / 50),
            on_the_dot=w * fade(off**2 / 0.2),
            hour_lately=fade(active / 300) * fade(off**2 / 5),
            weekly=fade(active / 1500) * fade(apart(e.hour, ask.hour, 168) ** 2 / 4),
            in_small=w / basket,
            in_small_lately=fade(steps / 12) / basket**0.5,
            in_small_at_hour=w * near_hour / basket,
            after_like_gap=w * like_gap**2,
            follows=follows * w * like_gap**0.5,
            follows_at_hour=follows * w * like_gap * near_hour,
            here=w * fade(away / 0.08),
            on_the_spot=w * fade(away / 0.015**2),
            near_here=w * fade(away),
            here_at_hour=w * fade(away / 0.15) * near_hour,
            same_context=w * (0 < same == len(given)),
            like_context=w * 0.4 ** (len(given) - same) * (same > 0),
        )
        s.setdefault("seen", []).append((age, active, steps))
        if e.item == past[-1].item:
            anchor = age
            for later in past[n + 1 : n + 6] if steps else []:
                x[later.item]["with_last"] += w * (later.time - e.time < 6 * HOUR)
        elif steps and age - anchor < 6:
            s["with_last"] += w / 2
    return x


def habits(s, totals):
    (age, active, steps), (_, first_active, first_steps) = s["seen"][0], s["seen"][-1]
    x = {
        "had": 1,
        "share": s["count"] / totals["count"],
        "share_lately": s["last_dozens"] / totals["last_dozens"],
        "share_at_hour": s["near_hour"] / (s["last_months"] + 1),
        "share_of_hour": s["hour_and_day_kind"] / (totals["hour_and_day_kind"] + 0.5),
        "share_of_follows": s["follows"] / (totals["follows"] + 1),
        "share_of_gap": s["after_like_gap"] / (totals["after_like_gap"] + 0.5),
        "age": min(age, 1000),
        "steps_ago": steps,
        "first_age": min(first_active, 1000),
        "rate_since_first": s["visits"] / (first_steps + 4),
    }
    if gaps := s["visits"] - 1:
        x["last_gap"], x["usual_gap"] = s["seen"][1][1] - active, (first_active - active) / gaps
        x["overdue"] = active / (x["usual_gap"] + 1)
        x["steps_overdue"] = (steps + 1) / ((first_steps - steps) / gaps + 1)
    return x


def crowd_sums(typed, events, crowd, own, ask, clock, point, is_cart):
    x, likeness = defaultdict(Counter), Counter()
    for seed, item in enumerate(own):
        uses = [e for e in crowd if e.item == item]
        for user in {e.user for e in uses[-60:]} - {ask.user}:
            likeness[user] += ((0.3 + own[item]["last_dozens"]) / (3 + len(uses))) ** 0.5
        for use in uses[-60 if is_cart else -30 :] if seed < 5 else []:
            theirs = [e for e in typed if e.user == use.user != ask.user]
            same = [n for n, e in enumerate(theirs) if (e.time, e.item) == (use.time, item)]
            basket = [e for e in theirs if e.time == use.time]
            for n, e in enumerate(theirs):
                if e.item != item and is_cart and e.time == use.time:
                    x[e.item]["same_basket"] += len(basket) ** -0.5
                if e.item != item and abs(n - same[0]) <= 3:
                    w = (0.15 + fade(abs(e.time - use.time) / HOUR / 12)) / (1 + abs(n - same[0]))
                    x[e.item]["beside_recent"] += w / (1 + seed / 2)
                    x[e.item]["beside_last"] += w * (seed == 0)
                    x[e.item]["after_last"] += w * (seed == 0 and n == same[0] + 1)
    merit = {u: w / (5 + sum(e.user == u for e in typed)) ** 0.3 for u, w in likeness.items()}
    for user in merit:
        w = (merit[user] / max(merit.values())) ** 1.5
        for item, time in {e.item: e.time for e in events if e.user == user}.items():
            age = clock.age(time)
            x[item].update(
                peers=w, peers_lately=w * (0.02 + fade(age / 1000)), peers_now=w * fade(age / 6)
            )

    def cell(lat, lon):
        return np.array([(lat + 90) // 0.005, (lon + 180) // 0.005])

    for e in crowd:
        if point and abs(cell(e.lat, e.lon) - cell(*point)).max() <= 1:
            away, w = km(point, (e.lat, e.lon)) ** 2, 0.2 + 0.8 * fade(clock.age(e.time) / 3000)
            x[e.item]["crowd_on_the_spot"] += w * fade(away / 0.015**2)
            at_hour = fade(away / 0.15) * fade(apart(e.hour, ask.hour) ** 2 / 16)
            x[e.item].update(
                crowd_here=w * fade(away / 0.08),
                crowd_near=w * fade(away),
                crowd_here_at_hour=w * at_hour,
            )
        same = sum(0 <= a == b for a, b in zip(ask.context, e.context, strict=True))
        x[e.item]["crowd_context"] += same * (same / len(ask.context)) ** 3
    return x


def of_item(uses, ask, clock, past):
    if not uses:
        return {"unused": 1}
    latest = uses[-40:]
    last_of = {e.user: e.time for e in latest}
    x = {
        "events": len(uses),
        "item_idle": min(clock.age(uses[-1].time), 1000),
        "item_age": min(clock.age(uses[0].time), 1000),
        "distinct_share": len(last_of) / len(latest),
        "users": len(uses) * len(last_of) / len(latest),
        "users_lately": sum(fade(clock.age(time) / 1000) for time in last_of.values()),
    }
    for name, hours in {"hour": 3, "day": 24, "week": 168, "month": 720}.items():
        x[f"events_{name}"] = sum(clock.age(e.time) <= hours for e in uses)
    if past:
        then = min(past[-1].time, clock.latest)
        x["events_in_users_time"] = sum(-30 * DAY <= e.time - then < 30 * DAY for e in uses)
    if not math.isnan(ask.hour):
        off, weekend = [apart(e.hour, ask.hour) for e in latest], ask.hour >= 120
        alike = sum((e.hour >= 120) == weekend for e in latest)
        x["item_at_hour"] = (sum(fade(h**2 / 3) for h in off) + 0.25) / (len(latest) + 2)
        x["item_near_hour"] = (sum(fade(h**2 / 25) for h in off) + 0.7) / (len(latest) + 2)
        x["item_day_kind"] = (alike + (0.6 if weekend else 1.4)) / (len(latest) + 2)
    return x


def of_place(place, ask, own, places):
    x = {"placed": 1}
    if not math.isnan(ask.lat):
        d = km((ask.lat, ask.lon), place)
        x |= {"distance": d, "closeness": fade(d**2 / 0.05)}
        x |= {
            "within_1km": fade(d**2),
            "distance_odds": 1 / (1 + (d / 0.14) ** 6) + 0.01 / (1 + (d / 1.6) ** 4),
        }
    if own:
        away = {item: km(place, places[item]) for item in own}
        x |= {"from_last": away[next(iter(own))], "from_usual": min(away.values())}
        for name, weight in (
            ("among_usual", "last_dozens"),
            ("among_at_hour", "hour_and_day_kind"),
        ):
            x[name] = sum(own[item][weight] ** 0.5 / (1 + 2 * d**2) for item, d in away.items())
    return x


def of_taste(item, own, vectors):
    def cosine(weight):
        direction = sum((weight(own[had]) * vectors[had] for had in own), 0 * vectors[0])
        return max(float(direction @ vectors[item] / (np.linalg.norm(direction) + 1e-9)), 0)

    overall = min(cosine(lambda s: 1), 1)
    return {
        "taste": overall,
        "taste_sharp": overall / (1.02 - overall),
        "taste_lately": cosine(lambda s: s["last_dozens"] ** 0.5),
        "taste_last": cosine(lambda s: min(s["last_few"], 1) ** 2),
    }


def of_attributes(item, recent, own, totals, ask, tokens):
    uses = Counter((e.user, e.item) for e in recent)
    last = {(e.user, e.item): n for n, e in enumerate(recent)}
    trend = {pair: (1 + 12 * (1 - (n + 1) / len(recent))) ** -1.5 for pair, n in last.items()}
    mean, x = np.mean([math.log(n) for n in uses.values()]), Counter()
    for slot, token in enumerate(tokens[item]):
        with_token = [pair for pair in uses if tokens[pair[1]][slot] == token]
        revisits = sum(math.log(uses[pair]) for pair in with_token)
        x["tokens_returns"] += (revisits + 10 * mean) / (len(with_token) + 10) / len(tokens[item])
        if token < 0:
            continue
        theirs = [own[had] for had in own if token in tokens[had]]
        share = sum(trend[pair] for pair in trend if token in tokens[pair[1]]) / sum(trend.values())
        x[f"token_items_{slot % 4}"] += len(theirs) / (len(own) + 1)
        x[f"token_lately_{slot % 4}"] += sum(s["last_months"] for s in theirs) / (
            totals["last_months"] + 1
        )
        x[f"token_lift_{slot % 4}"] += (len(theirs) + 0.5) / (share * len(own) + 0.5)
        then = [pair for pair, n in last.items() if recent[n].hour % 24 // 2 == ask.hour % 24 // 2]
        expected = sum(token in tokens[had] for _, had in last) * len(then) / len(last)
        lift = (sum(token in tokens[had] for _, had in then) + 2) / (expected + 2)
        x["tokens_crowd_hour"] += lift / len(tokens[item]) * (not math.isnan(ask.hour))
    twins = [own[had] for had in own if tokens[had] == tokens[item] and max(tokens[item]) >= 0]
    x["token_items_4"] = len(twins) / (len(own) + 1)
    x["token_lately_4"] = sum(s["last_months"] for s in twins) / (totals["last_months"] + 1)
    x["tokens_at_hour"] = sum(s["hour_and_day_kind"] for s in twins) / (
        totals["hour_and_day_kind"] + 1
    )
    x["tokens_last_few"] = sum(s["last_few"] for s in twins)
    revisits = [math.log(n) for (_, had), n in uses.items() if had == item]
    x["item_returns"] = (sum(revisits) + 3 * x["tokens_returns"]) / (len(revisits) + 3)
    baskets = Counter((e.user, e.time) for e in recent)
    shares = [1 / baskets[e.user, e.time] for e in recent if e.item == item]
    x["item_alone"] = (sum(shares) + 3 * len(baskets) / len(recent)) / (len(shares) + 3)
    return x


def of_types(item, past, uses, goals, groups):
    x, goal_events = Counter(), sum(e.event in goals for e in uses[-40:])
    for back, e in reversed([*enumerate(reversed(past))]):
        x["user_goals"] += fade(back / 40) * (e.event in goals)
        if e.item == item:
            group, latest = groups[e.event + 1], back
            x.update({f"of_type_{group}": 1, f"of_type_lately_{group}": fade(back / 4)})
            x["had_as_goal"] |= e.event in goals
    if any(e.item == item for e in past):
        x[f"item_last_was_{group}"], x["events_ago"] = 1, latest + 1
        if (e := past[-1 - latest]).event not in goals:
            x[f"pending_{group}"] = 1 / (latest + 1)
            x[f"pending_lately_{group}"] = fade((past[-1].time - e.time) / HOUR * 3)
        x["goals_ago"] = 1 + sum(e.event in goals for e in past[len(past) - latest :])
    if past:
        x[f"user_last_was_{groups[past[-1].event + 1]}"] = 1
    return x | Counter(
        item_goals=goal_events, item_goal_share=(goal_events + 0.2) / (len(uses[-40:]) + 2)
    )


def of_likeness(name, item, own, vectors):
    cosines = [max(float(vectors[item] @ vectors[had]), 0) * (had != item) for had in own][:16]
    return {
        f"{name}_lately": sum(cosine**2 / n for n, cosine in enumerate(cosines, 1)),
        f"{name}_overall": sum(cosines),
        f"{name}_best": max(cosines, default=0),
        f"{name}_last": sum(cosines[:1]),
    }


def tf_idf(titles):
    titles = [f"^{title.split()[0]} {title}" for title in titles]
    words = sorted({word for title in titles for word in title.split()})
    has = np.array([[word in title.split() for word in words] for title in titles], float)
    weights = has * np.log((len(titles) + 1) / has.sum(axis=0))
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


def of_profile(item, recent, own_tokens, user_tokens):
    everyone, x = {e.user for e in recent}, Counter()
    had = {e.user for e in recent if e.item == item}
    for token in own_tokens:
        alike = {user for user in everyone if token >= 0 and token in user_tokens[user]}
        if len(alike) >= 5 and len(alike & had) > 1:
            expected = len(had) * len(alike) / len(everyone)
            x["alike_users"] += len(alike & had) / len(alike)
            x["alike_lift"] += max(math.log((len(alike & had) + 2) / (expected + 2)), 0)
    return x


def plain_features(world, typed, typed_past, ask, items, is_cart=False):
    """A dict of values for each item. `typed` holds every earlier event, in time order."""
    events, past = (
        [e for e in some if e.event not in world.negative] for some in (typed, typed_past)
    )
    clock, crowd = PlainClock(typed, *world.pace), counted(events, world.goals)
    boundary = len(crowd) // world.step * world.step
    recent, tokens = crowd[:boundary][-30 * world.step :], world.catalogue.item_tokens.tolist()
    idle = clock.between(past[-1].time, max(ask.time, clock.latest, past[-1].time)) if past else 0
    sums = own_sums(past, ask, clock, idle)
    own = {item: sums[item] for item in dict.fromkeys(e.item for e in reversed(past))}
    totals = sum(
        (Counter({k: v for k, v in s.items() if k != "seen"}) for s in own.values()), Counter()
    )
    places = world.catalogue.item_place.tolist()
    point = (ask.lat, ask.lon) if not math.isnan(ask.lat) else past and places[past[-1].item]
    others = crowd_sums(typed, events, crowd, own, ask, clock, point, is_cart)
    request = Counter()
    for sums_of_item in [] if math.isnan(ask.lat) else others.values():
        request |= {"spot_is_logged": min(sums_of_item["crowd_on_the_spot"], 1)}
    request = dict(request)
    if past:
        request |= {"user_events": len(past), "user_variety": len(own) / len(past)}
        request |= {"user_idle": min(idle, 1000), "user_active": fade(idle * 60)}
        request["user_loyalty"] = totals["follows"] + totals["with_last"]
        request["moved"] = np.nan_to_num(km((ask.lat, ask.lon), places[past[-1].item]))
    if not math.isnan(ask.hour):
        request |= {"clock_known": 1, "hour": (ask.hour - 4) % 24, "weekend": ask.hour >= 120}
    user_tokens = world.catalogue.user_tokens.tolist()
    described = user_tokens[ask.user] if ask.user >= 0 and len(past) <= 30 else []
    for item in items:
        uses = [e for e in crowd if e.item == item]
        parts = [
            request,
            own.get(item, {}),
            habits(own[item], totals) if item in own else {},
            others[item],
            of_item(uses, ask, clock, past),
            of_place(places[item], ask, own, places),
            of_taste(item, own, world.vectors),
            of_attributes(item, recent, own, totals, ask, tokens),
            of_types(item, typed_past, uses, world.goals, world.groups),
            of_likeness("text", item, own, world.tf_idf),
            of_likeness("embedding", item, own, world.catalogue.item_embedding),
            of_profile(item, recent, described, user_tokens),
        ]
        yield {name: value for part in parts for name, value in part.items()}
