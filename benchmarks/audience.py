"""`audience` against "its past buyers, most frequent first, then the most active users".

For each of a sample of items with held-out buyers, both rank the users. `new` leaves out the item's
past buyers, from the lists and from the buyers to find.
"""

import numpy as np
import polars as pl
from held_out import OPTIONS, fitted_and_held_out, margin, ndcg
from sets import arguments, show, timed

args = arguments(__doc__, **OPTIONS, items=1000, buyers=3)
recommender, held, later = fitted_and_held_out(args)
active = held.group_by("user").len("activity")
bought = held.filter(event=args.goal) if args.goal else held
counts = bought.group_by("user", "item").len("times")
truth = later.group_by("item").agg(pl.col("user").unique()).sort("item")
truth = truth.filter(
    pl.col("user").list.len() >= args.buyers, pl.col("item").is_in(held["item"].unique().implode())
)
truth = truth.sample(min(args.items, truth.height), seed=0)

for question, repeats in (("any", True), ("new", False)):
    ours, rule, seconds = [], [], []
    for item, buyers in truth.rows():
        users = active.join(counts.filter(item=item), on="user", how="left")
        users = users.sort("times", "activity", "user", descending=True, nulls_last=True)
        if not repeats:
            users = users.filter(pl.col("times").is_null())
        if wanted := {*buyers} & {*users["user"]}:
            found, took = timed(recommender.audience, item, 50, repeats=repeats)
            seconds.append(took)
            for figures, listed in ((ours, found), (rule, users.head(50))):
                figures.append([ndcg(listed["user"].to_list(), wanted, k) for k in (10, 50)])
    for k, own, theirs in zip((10, 50), np.transpose(ours), np.transpose(rule), strict=True):
        show(
            question=question,
            items=len(own),
            k=k,
            audience_ndcg=own.mean(),
            rule_ndcg=theirs.mean(),
            margin=margin(own - theirs),
            median_ms=1000 * np.median(seconds),
        )
