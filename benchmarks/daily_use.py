"""How `auto` behaves on requests unlike a benchmark's, on a real log with times.

It is fitted to the first 80%. `--fitted FILE` keeps that model, or reuses it.
"""

import copy
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sets import arguments, whole

import whenwhere as ww
from whenwhere.data.geo import displaced, distance_km
from whenwhere.util.notes import quietly

options = arguments(__doc__, set="foursquare-phoenix", fitted=None, effort=1.0, requests=1000)
events, rng = whole(options.data / options.set), np.random.default_rng(0)
train, _, test = ww.split(events, valid=0, test=0.2)
if options.fitted and Path(options.fitted).exists():
    model = ww.load(options.fitted)
else:
    model = ww.fit(train, settings={"effort": options.effort})
    if options.fitted:
        model.save(options.fitted)
log, later = train.to_polars(), test.to_polars().sort("time", maintain_order=True)
users, end = log["user"].unique().sort().sample(200, seed=0), log["time"].max()


def lists(recommender, at):
    table = recommender.recommend_many(users.to_frame().with_columns(time=at))
    return [
        {*items} for items in table.group_by("request", maintain_order=True).agg("item")["item"]
    ]


def staying(added, at):
    """How many of each top ten stay after these events, on average."""
    changed = copy.deepcopy(model)
    changed.update(added)
    pairs = zip(lists(model, at), lists(changed, at), strict=True)
    return np.mean([len(before & after) for before, after in pairs])


def disturbances():
    people = log.group_by("item").agg(pl.col("user").n_unique()).sort("user", "item")["item"]
    item, items = people[len(people) * 3 // 4], people.sample(1000, seed=0).to_list()
    for days in (7, 30):
        then = end + timedelta(days=days)
        kept = staying([{"user": "0", "item": item, "time": then}], then + timedelta(minutes=5))
        print(f"A stranger's event {days} days later: {kept:.2f} of ten stay")
    times = [end + timedelta(seconds=10 * n) for n in range(1, 1001)]
    for name, used in {"one item": [item] * 1000, "1,000 items": items}.items():
        kept = staying({"user": ["0"] * 1000, "item": used, "time": times}, times[-1])
        print(f"A bot's 1,000 events on {name}: {kept:.2f} of ten stay")


def near_me(venues):
    """Asked 1 km from a visited venue, wherever ten venues lie within 3 km."""
    asked = (
        later.sample(options.requests, seed=0).select("user", "item", "time").join(venues, "item")
    )
    lat, lon = displaced(asked["lat"].to_numpy(), asked["lon"].to_numpy(), np.ones(len(asked)), rng)
    around = distance_km(lat[:, None], lon[:, None], *venues.select("lat", "lon").to_numpy().T) <= 3
    asked = asked.with_columns(lat=lat, lon=lon).filter(around.sum(axis=1) >= 10).drop("item")
    for who, table in {"users": asked, "visitors": asked.with_columns(user=pl.lit("0"))}.items():
        first = model.recommend_many(table, 1).join(venues, "item", maintain_order="left")
        km = distance_km(
            *(part[axis].to_numpy() for part in (table, first) for axis in ("lat", "lon"))
        )
        print(f"First item over 5 km away, for {who}: {np.mean(km > 5):.1%} of {len(km)}")


def given_history():
    """A user's first few later events, as `history` or by `update`, and then their next event."""
    ndcg, updated = [], copy.deepcopy(model)
    for own in later.partition_by("user")[: options.requests]:
        case = own.head(4).row(-1, named=True)
        earlier = own.filter(pl.col("time") < case["time"])
        updated.update(earlier)
        ways = (model, earlier.drop("user")), (updated, None)
        found = [each.recommend(case["user"], at=case["time"], history=past) for each, past in ways]
        ranks = [table["item"].cast(str).index_of(str(case["item"])) for table in found]
        ndcg.append([0 if rank is None else 1 / np.log2(rank + 2) for rank in ranks])
        state = updated.fitted.scorer  # take them out again, or they would help the next user
        past = state.history.past(updated.fitted.coding.names.users.codes([case["user"]]))
        added = past.events.take(np.arange(past.stop[0] - len(earlier), past.stop[0]))
        state.withdraw(state.history.withdraw(added))
    print("NDCG@10 with history=, and with update: {:.4f}, {:.4f}".format(*np.mean(ndcg, axis=0)))


with quietly():
    disturbances()
    given_history()
    if log.get_column("lat", default=None) is not None:
        table = events.item_attributes
        near_me(
            pl.DataFrame(
                {"item": table.ids.keys, "lat": table.place[:, 0], "lon": table.place[:, 1]}
            )
        )
