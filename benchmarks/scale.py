"""Cost on generated logs: `reading`, `imgc-gnn`, or `update`. Give one name per run, for
its peak memory.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sets import show, timed

import whenwhere as ww
from whenwhere.data.synthetic import ZONE
from whenwhere.experiment.costs import peak_gib
from whenwhere.fitted import Coding


def log_of(*size, **options):
    made = ww.generate(*size, **options)
    return ww.read(made.events, tz=ZONE, items=made.items, users=made.users)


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
    ww.fit(log_of(3000, 100, 200), model.changed(epochs=1))
    for times in (1, 10):
        events = log_of(426_000 * times, 3052 * times, 2706, days=7)
        graphs = timed(
            build_graphs, model, Coding.start(events, True)[1], np.random.default_rng(0)
        )[1]
        fit = timed(ww.fit, events, model)[1]
        show(events=len(events), graphs_s=graphs, training_s=fit - graphs, peak_gib=peak_gib())


def update():
    for size in (100_000, 1_000_000):
        events = log_of(size, size // 100, size // 100)
        train, _, test = ww.split(events, valid=0, test=300 / size)
        for name, settings in (
            ("lightgcn", {"epochs": 1, "patience": 0}),
            ("auto", {"requests": 500}),
        ):
            recommender = ww.fit(train, name, settings=settings)
            rows = test.to_polars().drop("offset").iter_slices(1)
            times = [timed(recommender.update, row)[1] for row in rows]
            show(model=name, events=size, update_ms=1000 * float(np.median(times)))


if __name__ == "__main__":
    {"reading": reading, "imgc-gnn": imgc_gnn, "update": update}[sys.argv[1]]()
