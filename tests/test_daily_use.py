"""Properties that any sensible list has, for the requests that people really make."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from conftest import QUICK, private_places

import whenwhere as ww
from whenwhere.data.geo import displaced, distance_km
from whenwhere.data.synthetic import ZONE

USERS = [f"u{n}" for n in range(150)]


def lists_of(recommender, users=USERS, at=None):
    table = recommender.recommend_many(pl.DataFrame({"user": users, "time": [at] * len(users)}))
    return dict(table.group_by("user").agg("item").rows())


def kept(before, after):
    return np.mean([len({*before[user]} & {*after[user]}) for user in before])


@pytest.fixture(scope="module")
def log(parts):
    return parts.train.to_polars()


@pytest.fixture(scope="module")
def end(log):
    return log["time"].max()


def asked_from(test, items, km):
    at = test.drop("lat", "lon").join(items.select("item", "lat", "lon"), "item")
    rng = np.random.default_rng(0)
    lat, lon = displaced(at["lat"].to_numpy(), at["lon"].to_numpy(), np.full(len(at), km), rng)
    return at.with_columns(lat=lat, lon=lon)


@pytest.mark.parametrize(("km", "gain"), [(0.03, 1.2), (0.3, 0.9), (1, 0.97), (3, 0.9)])
def test_a_place_helps_or_does_little_harm_at_every_distance(fitted, parts, generated, km, gain):
    """A generated district has 90 venues within a few hundred metres, so distance says little."""
    recommender, test = fitted("auto"), asked_from(parts.test.to_polars(), generated.items, km)
    with_place, without = (
        ww.evaluate(recommender, test, 10, per="moment", place=place).metrics["ndcg"]
        for place in (True, False)
    )
    assert with_place > gain * without


@pytest.mark.parametrize("km", [2, 6, 25])
@pytest.mark.parametrize("where", [None, {"category": "bar"}])
def test_an_outlying_village_gets_its_own_venues(fitted, generated, km, where):
    """They have no events, and the city with all its popular venues lies three times as far."""
    recommender, edge = fitted("auto"), generated.items["lat"].max()
    village = [
        {"item": f"inn{n}", "lat": edge + 4 * km / 111, "lon": -73.98 + n / 1000, "category": "bar"}
        for n in range(3)
    ]
    town = [
        {"item": f"far{n}", "lat": 30 + n / 1000, "lon": -80.0, "category": "bar"}
        for n in range(500)  # so that not every item is a candidate
    ]
    recommender.update(items=village + town)
    found = recommender.recommend(lat=edge + 3 * km / 111, lon=-73.98, where=where)["item"]
    assert found[0].startswith("inn")


def test_a_visitor_gets_what_suits_the_hour(fitted, generated):
    recommender, kind = fitted("auto"), dict(generated.items.select("item", "category").rows())
    for hour, wanted in ((8, {"cafe", "office"}), (22, {"bar"})):
        found = recommender.recommend(k=5, at=f"2026-08-20 {hour:02}:30")["item"]
        assert sum(kind[item] in wanted for item in found) >= 4


def test_a_venue_that_opened_today_is_offered_at_its_door(fitted, generated):
    recommender, ranks = fitted("auto"), []
    for n, (lat, lon) in enumerate(generated.items.select("lat", "lon").head(10).rows()):
        place = {"lat": lat + 0.002, "lon": lon + 0.002}
        recommender.update(items=[{"item": f"new{n}", "category": "cafe", **place}])
        found = recommender.recommend(k=400, at="2026-08-20 08:30", **place)["item"]
        ranks.append(found.index_of(f"new{n}"))
    assert np.median(ranks) < 3


def test_a_visitors_attributes_count(fitted, generated):
    recommender, district = fitted("auto"), dict(generated.items.select("item", "district").rows())
    homes = generated.users["home"].unique().sort()
    shares = [
        np.mean([district[item] == home for item in found["item"]])
        for home in homes
        for found in [recommender.recommend(at="2026-08-20 22:30", attributes={"home": home})]
    ]
    assert np.mean(shares) > 2 / len(homes)


def test_a_given_history_counts_as_if_it_had_been_logged(fitted, parts):
    recommender, test, same = fitted("auto"), parts.test.to_polars(), []
    for (user,), own in sorted(test.partition_by("user", as_dict=True).items())[:25]:
        at, logged = own["time"].max() + timedelta(hours=1), fitted("auto")
        logged.update(own)
        given = recommender.recommend(user, at=at, history=own.drop("user"))["item"]
        same.append(len({*given} & {*logged.recommend(user, at=at)["item"]}))
    assert np.mean(same) >= 9


@pytest.mark.parametrize("name", ["auto", "ease", "lightgcn"])
def test_a_cart_leads_and_is_not_offered_back(fitted, generated, log, name):
    recommender, district = fitted(name), dict(generated.items.select("item", "district").rows())
    popular, shares = log["item"].value_counts().sort("count", "item", descending=True)["item"], []
    for user in USERS[:30]:
        usual = [district[item] for item in log.filter(user=user)["item"]]
        elsewhere = min({*district.values()}, key=lambda one: (usual.count(one), one))
        cart = [item for item in popular if district[item] == elsewhere][:2]
        found = recommender.recommend(user, history=cart)["item"]
        assert len({*found} - {*cart}) == 10
        shares.append(np.mean([district[item] == elsewhere for item in found]))
    assert np.mean(shares) > 0.5
    assert {*cart} <= {*recommender.recommend(user, 400, history=cart, repeats=True)["item"]}


@pytest.mark.parametrize("days", [7, 30])
@pytest.mark.parametrize("with_time", [True, False])
def test_a_stranger_after_a_quiet_spell_changes_nothing(fitted, end, days, with_time):
    recommender, then = fitted("auto"), end + timedelta(days=days)
    at = then + timedelta(minutes=5) if with_time else None
    before = lists_of(recommender, at=at)
    recommender.update([{"user": "stranger", "item": "v1", "time": then}])
    assert kept(before, lists_of(recommender, at=at)) > 9.8


def test_a_missing_month_does_not_age_anything(fitted, parts):
    test = parts.test.to_polars().drop("offset")
    quality = [
        ww.evaluate(fitted("auto"), moved, 10, per="replay", place=False, requests=300)
        for moved in (test, test.with_columns(pl.col("time") + timedelta(days=28)))
    ]
    assert quality[1].metrics["ndcg"] > 0.97 * quality[0].metrics["ndcg"]


@pytest.mark.parametrize("minutes_apart", [0.1, 30])
def test_a_bot_counts_as_one_person(fitted, log, end, minutes_apart):
    recommender = fitted("auto")
    people = log.group_by("item").agg(pl.col("user").n_unique()).sort("user", "item")
    item = people.filter(pl.col("user") >= 3)["item"][0]
    before = lists_of(recommender)
    times = [end + timedelta(minutes=minutes_apart * n) for n in range(1, 1001)]
    recommender.update({"user": ["bot"] * 1000, "item": [item] * 1000, "time": times})
    after = lists_of(recommender)
    assert kept(before, after) > 9.5
    once = fitted("auto")
    once.update([{"user": "bot", "item": item, "time": times[0]}])
    reached = [sum(item in items for items in lists.values()) for lists in (lists_of(once), after)]
    assert reached[1] <= reached[0] + 3
    assert item not in recommender.recommend()["item"]


def test_a_crawler_of_the_whole_catalogue_changes_little(fitted, end):
    recommender, times = fitted("auto"), [end + timedelta(seconds=n) for n in range(1, 1001)]
    before, items = lists_of(recommender), [f"v{n % 360}" for n in range(1000)]
    recommender.update({"user": ["bot"] * 1000, "item": items, "time": times})
    assert kept(before, lists_of(recommender)) > 9


@pytest.mark.parametrize("name", ["auto", "popular", "ease", "lightgcn", "imgc-gnn"])
def test_a_home_is_withheld_from_others(fitted, log, end, name, tmp_path):
    recommender, place = fitted(name), {"lat": 40.75, "lon": -73.98}
    neighbour = log.filter(user="u1")["item"][0]

    def offered(user, **arguments):
        return (
            "home" in recommender.recommend(user, 1000, repeats=True, **place, **arguments)["item"]
        )

    def visit(user, times):
        recommender.update(
            [
                {"user": user, "item": "home", "time": end + timedelta(hours=n), **place}
                for n in times
            ]
        )

    recommender.update(items=[{"item": "home", **place}])
    visit("u1", [1, 2])
    assert offered("u2")
    visit("u1", [3])
    assert [offered("u1"), offered("u2"), offered(None)] == [True, False, False]
    assert offered("u2", allow=["home"])
    assert "home" not in recommender.similar(neighbour, 1000)["item"]
    batch = recommender.recommend_many(USERS, 1000, repeats=True)
    assert batch.filter(item="home")["user"].to_list() == ["u1"]
    for public in (True, False):
        recommender.update(items=[{"item": "home", "public": public, **place}])
        assert offered("u2") == public
    recommender.forget("u1")
    recommender.save(tmp_path / "model.ww")
    recommender = ww.load(tmp_path / "model.ww")
    assert not offered("u2")
    visit("u3", [4])
    assert offered("u2")


def test_a_home_that_only_events_place_is_withheld_and_an_app_is_not():
    rows = [("a", "home", 40.7), ("a", "app", 40.7), ("b", "cafe", 40.8)] * 3 + [("a", "app", 40.9)]
    log = pl.DataFrame(rows, ["user", "item", "lat"], orient="row").with_columns(lon=-74.0)
    recommender = ww.fit(log.vstack(log.filter(item="cafe").with_columns(user=pl.lit("c"))))
    assert sorted(recommender.recommend("b")["item"]) == ["app", "cafe"]


@pytest.mark.parametrize("name", ["auto", "imgc-gnn", "ease", "popular"])
def test_every_reason_holds_against_the_log(fitted, parts, generated, log, name):
    recommender, seen = fitted(name), set()
    events = log.to_dicts()
    by_item, by_user = {item: [] for item in generated.items["item"]}, {}
    for event in events:
        by_item[event["item"]].append(event)
        by_user.setdefault(event["user"], []).append(event)
    venues = {row["item"]: row for row in generated.items.to_dicts()}
    people = {item: {event["user"] for event in uses} for item, uses in by_item.items()}
    sizes = sorted((len(users) for users in people.values() if users), reverse=True)
    private = private_places(log)

    def km(one, other):
        return float(
            distance_km(*np.array([one["lat"], one["lon"], other["lat"], other["lon"]], float))
        )

    for n, ask in enumerate(parts.test.to_polars().head(40).to_dicts()):
        ask |= {"lat": None, "lon": None} if n % 2 else {}
        user = None if n % 5 == 0 else ask["user"]
        ask["time"] += timedelta(days=63 * (n % 7 == 0))
        past = by_user.get(user, [])
        had = [venues[event["item"]] for event in past]
        found = recommender.recommend(
            user, 360 if n < 4 else 40, at=ask["time"], lat=ask["lat"], lon=ask["lon"]
        )
        for item, _, reason in found.rows():
            own, venue = [event for event in past if event["item"] == item], venues[item]
            here = [e for e in own if km(e, ask) < 0.301]
            at_hour = [
                e
                for e in own
                if abs(((e["time"] - ask["time"]).total_seconds() + 43_200) % 86_400 - 43_200)
                <= 5400
            ]
            lately = {e["user"] for e in by_item[item] if ask["time"] - e["time"] < timedelta(7)}
            near = (
                {e["user"] for e in by_item[item] if km(e, ask) < 1.01} if "near" in reason else ()
            )
            follows = sum(
                (a["item"], b["item"]) == (past[-1]["item"], item) for a, b in pairwise(past)
            )
            holds = {
                "often here at this hour": len([e for e in here if e in at_hour]) >= 3,
                "used here before": here,
                "often at this hour": len(at_hour) >= 3,
                "often follows the last item": follows >= 3,
                "used often": len(own) >= 4,
                "used recently": user in lately,
                "used before": own,
                "popular": len(people[item]) >= sizes[len(sizes) // 10],
                "popular lately": len(lately) >= 5,
                "popular near here": len(near) >= 5
                or (len(people[item]) >= 5 and km(venue, ask) < 1.01),
                "popular in this context": len(people[item]) >= 5,
                "nearby": near or km(venue, ask) < 1.01,
                "near usual places": reason[:6] == "near u"
                and any(km(venue, other) < 0.51 for other in had),
                "like items used before": any(
                    all(venue[key] == other[key] for key in ("category", "style", "district"))
                    for other in had
                ),
                "people with similar habits": past
                and (
                    name != "auto"
                    or any(people[item] & people[other["item"]] - {user} for other in had)
                ),
                "people with a similar profile": user,
                "goes with items used before": past,
                "not used by anyone yet": not people[item],
                "new, and its attributes fit": not people[item],
                "also available": True,
            }
            assert holds[reason], (user, item, reason)
            assert private.get(item, user) == user
            seen.add(reason)
    assert len(seen) >= (12 if name == "auto" else 3)


def regular_days():
    """Everyone goes to their café, the park and their bar, in that order, every day."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user": f"u{user}",
            "item": item,
            "time": f"2026-02-{day:02} {hour:02}:{rng.integers(60):02}",
        }
        for day in range(1, 29)
        for user in range(30)
        for item, hour in ((f"cafe{user % 3}", 8), ("park", 14), (f"bar{user % 3}", 22))
    )


def test_on_a_regular_log_the_hour_asked_decides():
    recommender = ww.fit(ww.read(regular_days(), tz="Europe/Paris"))
    for day in ("2026-03-01", "2026-06-10"):
        first = [
            recommender.recommend("u1", at=f"{day} {hour}:30")["item"][0] for hour in ("08", 14, 22)
        ]
        assert first == ["cafe1", "park", "bar1"]


@pytest.mark.parametrize("by", ["time", "random"])
def test_validation_events_are_never_learnt_from(generated, by):
    train, valid, test = ww.split(ww.read(generated.events[:2500], tz=ZONE), by)
    one, other = (ww.fit(train, valid=part, settings=QUICK["auto"]) for part in (valid, test))
    assert one.recommend_many(USERS).equals(other.recommend_many(USERS))
    assert one.fitted.facts["learnt_by"] == ("replay" if by == "time" else "held-out events")
