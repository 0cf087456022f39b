"""What `diversity` gains in distinct categories, and what it costs in NDCG@10.

Each user with held-out events gets one list, with repeats (`any`) and without (`new`).
"""

import numpy as np
import polars as pl
from held_out import OPTIONS, fitted_and_held_out, ndcg
from sets import arguments, show, timed

args = arguments(__doc__, **OPTIONS, users=2000, levels="0.25,0.5,0.75,1", fields="category")
recommender, held, later = fitted_and_held_out(args)
had = held.filter(event=args.goal) if args.goal else held
fields = args.fields.split(",")

for question, repeats in (("any", True), ("new", False)):
    events = later if repeats else later.join(had, on=["user", "item"], how="anti")
    truth = events.group_by("user").agg(pl.col("item").unique()).sort("user")
    truth = dict(truth.sample(min(args.users, truth.height), seed=0).rows())
    plain = None
    for level in (0, *map(float, args.levels.split(","))):
        lists, seconds = timed(
            recommender.recommend_many, [*truth], repeats=repeats, diversity=level, fields=fields
        )
        lists = lists.group_by("user").agg("item", pl.col(fields).drop_nulls().n_unique())
        scores = [ndcg(items, {*truth[user]}, 10) for user, items in lists["user", "item"].rows()]
        figures = {"ndcg": np.mean(scores)} | lists.select(fields).mean().row(0, named=True)
        plain = plain or figures
        ratios = {f"{name}_ratio": value / plain[name] for name, value in figures.items()}
        show(
            question=question, diversity=level, **figures, **ratios, ms=1000 * seconds / len(truth)
        )
