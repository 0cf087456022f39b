"""Cost on generated logs. Give one job per run, for its peak memory.

The jobs: `reading`, `imgc-gnn`, `update`, `index`, and `fit MODEL SHARE`, where a share of 1 is
15 million events, a million users and 200,000 items.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sets import generated, median_ms, show, timed

import whenwhere as ww
from whenwhere.data.coding import Coding
from whenwhere.data.synthetic import ZONE
from whenwhere.experiments.costs import peak_gib, request_ms


def reading():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        ww.generate(10_000_000, 500_000, 100_000).events.write_csv(path, datetime_format="%F %T")
        for _ in range(2):
            bare = timed(pl.read_csv, path, try_parse_dates=True)[1]
            ours = timed(lambda: Coding.start(ww.read(path, tz=ZONE), uses_context=True))[1]
            show(rows=10_000_000, polars_s=bare, ready_to_train_s=ours, times=ours / bare)


def imgc_gnn():
    from whenwhere.models.imgc_gnn.graphs import build_graphs

    # A fixed number of steps, so that where early stopping happens to fall does not enter the
    # ratio.
    model = ww.configure("imgc-gnn", {"epochs": 8, "patience": 0})
    ww.fit(generated(3000, 100, 200), model.changed(epochs=1))
    for times in (1, 10):
        events = generated(426_000 * times, 3052 * times, 2706, days=7)
        graphs = timed(
            build_graphs, model, Coding.start(events, True)[1], np.random.default_rng(0)
        )[1]
        fit = timed(ww.fit, events, model)[1]
        show(events=len(events), graphs_s=graphs, training_s=fit - graphs, peak_gib=peak_gib())


def update():
    for size in (100_000, 1_000_000):
        events = generated(size, size // 100, size // 100)
        train, _, test = ww.split(events, valid=0, test=300 / size)
        for name, settings in (
            ("lightgcn", {"epochs": 1, "patience": 0}),
            ("auto", {"requests": 500}),
        ):
            recommender = ww.fit(train, name, settings=settings)
            rows = test.to_polars().drop("offset").iter_slices(1)
            times = [timed(recommender.update, row)[1] for row in rows]
            show(model=name, events=size, update_ms=1000 * float(np.median(times)))


def fit(name, share):
    ww.fit(generated(3000, 100, 200), name)  # loads the compiled code
    events = generated(*(int(size * float(share)) for size in (15_000_000, 1_000_000, 200_000)))
    train, _, test = ww.split(events, valid=0, test=1000 / len(events))
    del events
    recommender, seconds = timed(ww.fit, train, name)
    figures = {"events": len(train), "fit_s": seconds, "peak_gib": peak_gib()}
    for label, each in (("ndcg", recommender), ("popular", ww.fit(train, "popular"))):
        figures[label] = ww.evaluate(each, test, 10, per="moment").metrics["ndcg"]
    show(model=name, **figures, request_ms=request_ms(recommender, test))


def index():
    made = ww.generate(7_000_000, 200_000, 1_300_000, loyalty=0)
    events = ww.read(
        made.events.select("user", "item"), items=made.items.select("item", "category")
    )
    recommender = ww.fit(events, "mf", settings={"dim": 64, "epochs": 4, "patience": 0})
    search, users = recommender.fitted.scorer.search, recommender.users.sample(200, seed=1)
    show(items=int(search.trained.sum()), depth=search.index.depth, peak_gib=peak_gib())
    filters = {
        "none": {"repeats": True},
        "no repeats": {"repeats": False},
        "a sixth of the items": {"where": {"category": "cafe"}},
        "1,000 allowed": {"allow": recommender.items.sample(1000, seed=0).to_list()},
    }
    for label, options in filters.items():
        found = []
        for search.index in (recommender.fitted.scorer.index, None):
            lists = recommender.recommend_many(users, 20, **options)
            found += [lists, median_ms(partial(recommender.recommend, k=20, **options), users[:50])]
        rough, rough_ms, exact, exact_ms = found
        recall = rough.join(exact, ["request", "item"]).height / exact.height
        show(filter=label, recall=recall, request_ms=rough_ms, exact_ms=exact_ms)


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
