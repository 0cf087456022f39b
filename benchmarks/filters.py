"""A filtered request's time beside a plain one's, on a generated shop of many items.

The kinds of request take turns, so that all meet the same machine. A "new" filter differs from one
request to the next, so that no remembered result helps it.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from sets import show, timed

import whenwhere as ww
from whenwhere.data.synthetic_shop import generate_shop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--items", type=int, default=200_000)
parser.add_argument("--models", default="popular,ease,mf,auto")
parser.add_argument("--requests", type=int, default=200)
parser.add_argument("--saved", type=Path, help="a folder that keeps the fits for the next run")
args = parser.parse_args()
SETTINGS = {"mf": {"epochs": 1, "patience": 0}, "auto": {"requests": 4000, "trees": 100}}


def fitted(name):
    path = args.saved and args.saved / f"{name}-{args.items}.ww"
    if path and path.exists():
        return ww.load(path)
    made = generate_shop(args.items // 4, args.items // 20, args.items)
    log = made.events.filter(pl.col("event_type") == "view").select("user", "item", "time")
    lat, lon = np.random.default_rng(0).uniform(-1, 1, (2, args.items))
    items = made.items.with_columns(lat=40 + lat, lon=-74 + lon, public=True)
    recommender = ww.fit(ww.read(log, items=items), name, settings=SETTINGS.get(name))
    if path:
        recommender.save(path)
    return recommender


KINDS = {
    "plain": lambda n: {},
    "category": lambda n: {"where": "category=Toys"},
    "three": lambda n: {"where": ["price<=5", "in_stock!=false", "category!=Home"]},
    "narrow": lambda n: {"where": ["category=Home", "price<6", "tags=red"]},
    "new_price": lambda n: {"where": f"price<={5 + n / 1000}"},
    "new_three": lambda n: {"where": [f"price<={5 + n / 1000}", "in_stock!=false", "tags=red"]},
    "within_5_km": lambda n: {"lat": 40, "lon": -74, "within_km": 5},
    "deny_20": lambda n: {"deny": [f"p{n + step}" for step in range(20)]},
    "fields": lambda n: {"fields": ["title", "price"]},
    "only": lambda n: {"repeats": "only"},
    "diversity": lambda n: {"diversity": 0.5},
}
for name in args.models.split(","):
    recommender = fitted(name)
    seconds = {kind: [] for kind in KINDS}
    for n, user in enumerate(recommender.users.sample(args.requests, seed=0)):
        for kind in np.random.default_rng(n).permutation([*KINDS]):
            seconds[kind].append(timed(recommender.recommend, user, **KINDS[kind](n))[1])
    plain = np.median(seconds.pop("plain"))
    ratios = {kind: np.median(times) / plain for kind, times in seconds.items()}
    slowest = max(max(times) for times in seconds.values())
    show(model=name, plain_ms=1000 * plain, **ratios, slowest_ms=1000 * slowest)
