"""A model of a timed log's first 80%, with its next tenth and its last as held-out events."""

from pathlib import Path

import numpy as np
import polars as pl
from sets import whole

import whenwhere as ww
from whenwhere.data.synthetic_shop import generate_shop

OPTIONS = {"model": "auto", "goal": None, "saved": None, "on": "test", "requests": 8000}


def fitted_and_held_out(args):
    """The model, the events that it holds, and the goal events that follow them.

    With `--on valid`, those are the next tenth. With `--on test`, the model is first updated with
    that tenth. `--saved FILE` keeps the fit for the next run. The set named `shop` is generated.
    """
    if args.data.name == "shop":
        made = generate_shop(20_000, 2000, 1000)
        events = ww.read(made.events, items=made.items)
    else:
        events = whole(args.data)
    parts = ww.split(events, "time", valid=0.1, test=0.1)
    if args.saved and Path(args.saved).exists():
        recommender = ww.load(args.saved)
    else:
        settings = {"requests": args.requests} if args.model == "auto" else None
        recommender = ww.fit(parts.train, args.model, settings=settings, goal=args.goal)
        if args.saved:
            recommender.save(args.saved)
    held, later = parts.train.to_polars(), parts.valid.to_polars()
    if args.on == "test":
        recommender.update(parts.valid)
        held, later = pl.concat([held, later], how="diagonal"), parts.test.to_polars()
    later = later.filter(pl.col("user").is_in(held["user"].unique().implode()))
    return recommender, held, later.filter(event=args.goal) if args.goal else later


def ndcg(listed, wanted, k):
    gains = 1 / np.log2(np.arange(k) + 2)
    hits = np.array([each in wanted for each in listed[:k]], bool)
    return gains[: len(hits)][hits].sum() / gains[: len(wanted)].sum()


def margin(differences):
    """Half the width of the 95% interval of their mean."""
    return 1.96 * float(np.std(differences, ddof=1)) / len(differences) ** 0.5
