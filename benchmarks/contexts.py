"""IMGC-GNN on a random 7:2:1 split, per (user, context): against baselines, and on cold items and
users.
"""

import json
from dataclasses import replace

import numpy as np
from sets import arguments, show, whole

import whenwhere as ww
from whenwhere.metrics.ground_truth import GroundTruth

args = arguments(__doc__, set="frappe", studies="context,items,users", settings="{}", requests=4000)
events, settings = whole(args.data / args.set), json.loads(args.settings)


def ndcg(recommender, test, **options):
    return ww.evaluate(
        recommender, test, 10, per="context", repeats=True, requests=args.requests, **options
    ).metrics["ndcg"]


if "context" in args.studies:
    train, valid, test = ww.split(events, "random", valid=0.2, test=0.1)
    for name in ("most-used", "lightgcn", "auto"):
        show(model=name, ndcg=ndcg(ww.fit(train, name, valid=valid), test))
    for change in ({}, {"counts": False}):
        show(
            model="imgc-gnn",
            **change,
            ndcg=ndcg(ww.fit(train, "imgc-gnn", settings=settings | change, valid=valid), test),
        )
    blind = replace(
        train,
        log=train.log._replace(context=train.log.context[:, :0]),
        names=replace(train.names, contexts={}),
    )
    show(
        model="imgc-gnn without context",
        ndcg=ndcg(ww.fit(blind, "imgc-gnn", settings=settings, valid=valid), test),
    )

for side in ("item", "user"):
    if f"{side}s" not in args.studies:
        continue
    ids = getattr(events.names, f"{side}s")
    withheld = np.random.default_rng(0).random(len(ids)) < 0.1
    is_cold = withheld[getattr(events.log, side)]
    train, valid, _ = ww.split(events.take(~is_cold), "random", valid=0.1, test=0)
    recommender, test = (
        ww.fit(train, "imgc-gnn", settings=settings, valid=valid),
        events.take(is_cold),
    )
    if side == "user":
        show(
            cold="users", ndcg=ndcg(recommender, test), popular=ndcg(ww.fit(train, "popular"), test)
        )
        continue
    items = ids.ids(np.flatnonzero(withheld))
    result = ww.evaluate(
        recommender, test, 10, per="context", repeats=True, allow=items, requests=args.requests
    )
    # A random order finds each wanted item at each place with the same chance.
    ground_truth = GroundTruth.of(test.log, "context")
    wanted, gain = np.bincount(ground_truth.request), np.cumsum(1 / np.log2(np.arange(2, 12)))
    chance = float(np.mean(wanted / len(items) * gain[-1] / gain[np.minimum(wanted, 10) - 1]))
    show(
        cold="items",
        ndcg=result.metrics["ndcg"],
        random=chance,
        times=result.metrics["ndcg"] / chance,
    )
