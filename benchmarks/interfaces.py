"""Every operation of every model on a generated log, through Python, the command line and HTTP.

Times are in milliseconds. implicit's ALS and LensKit's do what they can of the same, in Python.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from scipy import sparse
from sets import median_ms, served, show, timed

import whenwhere as ww
from whenwhere.data.synthetic import ZONE
from whenwhere.models import REGISTRY


def ms(call, *values, **options):
    result, seconds = timed(call, *values, **options)
    return result, 1000 * seconds


def command(*words):
    run = [sys.executable, *map(str, words)]
    return ms(subprocess.run, run, cwd=folder, check=True, capture_output=True)[1]


def in_python(name, settings):
    events, read = ms(ww.read, folder / "log.csv", tz=ZONE)
    ww.fit(events.take(np.arange(3000)), name, settings=settings)  # loads the code
    recommender, fit = ms(ww.fit, events, name, settings=settings)
    figures = {"read": read, "fit": fit, "evaluate": ms(ww.evaluate, recommender, later)[1]}
    figures |= {
        "single": median_ms(recommender.recommend, users[:200]),
        "batch": ms(recommender.recommend_many, users)[1],
    }
    figures |= {
        "save": ms(recommender.save, folder / "m.ww")[1],
        "load": ms(ww.load, folder / "m.ww")[1],
    }
    return figures | {"update": median_ms(recommender.update, later.head(30).iter_slices(1))}


def on_command_line(name, settings):
    choice = [
        "log.csv",
        "--tz",
        ZONE,
        "--model",
        name,
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]
    runs = {
        "read": ["inspect", "log.csv"],
        "fit": ["fit", *choice, "-o", "m.ww"],
        "evaluate": ["evaluate", *choice, "--per", "user", "--requests", 2000],
        "single": ["recommend", "m.ww", "--user", users[0]],
        "batch": ["recommend", "m.ww", "--requests", "users.csv", "-o", "lists.parquet"],
        "update": ["update", "m.ww", "later.csv"],
    }
    figures = {
        step: command("-m", "whenwhere", *words)
        for step, words in runs.items()
        if step not in args.skip
    }
    return figures | {
        "start_up_to_imports": figures["single"] / command("-c", "import numpy, polars")
    }


def over_http(*_):
    server = served(folder / "m.ww")
    (url, _), start = ms(server.__enter__)
    try:
        with httpx.Client(base_url=url, trust_env=False) as client:
            rows = later.head(30).with_columns(pl.col("time").cast(str)).to_dicts()
            return {
                "start": start,
                "single": median_ms(
                    lambda user: client.get("/recommend", params={"user": user}).raise_for_status(),
                    users[:200],
                ),
                "update": median_ms(
                    lambda row: client.post("/events", json=[row]).raise_for_status(), rows
                ),
            }
    finally:
        server.__exit__(None, None, None)
        for journal in folder.glob("m.ww?*"):
            journal.unlink()


def with_implicit():
    import implicit
    from threadpoolctl import threadpool_limits

    events = ww.read(folder / "log.csv", tz=ZONE)
    counts = sparse.csr_matrix(events.log.counts(len(events.names.users), len(events.names.items)))
    asked = events.names.users.codes(users)
    with threadpool_limits(1, "blas"):
        als = implicit.als.AlternatingLeastSquares(64, use_gpu=False)
        figures = {"fit": ms(als.fit, counts, show_progress=False)[1]}
    figures |= {"single": median_ms(lambda user: als.recommend(user, counts[user]), asked[:200])}
    figures |= {
        "batch": ms(als.recommend, asked, counts[asked])[1],
        "save": ms(als.save, folder / "als.npz")[1],
    }
    return figures | {"load": ms(type(als).load, folder / "als.npz")[1]}


def with_lenskit():
    import lenskit
    import pandas as pd
    from lenskit.als import ImplicitMFScorer
    from lenskit.data import from_interactions_df

    data, read = ms(
        lambda: from_interactions_df(
            pd.read_csv(
                folder / "log.csv", usecols=["user", "item"], dtype=object
            ).drop_duplicates()
        )
    )
    pipeline = lenskit.topn_pipeline(ImplicitMFScorer(embedding_size=64), n=10)
    figures = {"read": read, "fit": ms(pipeline.train, data)[1]}
    figures |= {"single": median_ms(lambda user: lenskit.recommend(pipeline, user), users[:200])}
    return figures | {"batch": ms(lenskit.batch.recommend, pipeline, users, n_jobs=1)[1]}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--events", type=int, default=30_000)
parser.add_argument("--models", default=",".join([*REGISTRY, "implicit", "lenskit"]))
parser.add_argument("--epochs", type=int, help="for trained models, instead of stopping early")
parser.add_argument("--skip", default="", help="commands to leave out, such as fit,evaluate")
args = parser.parse_args()
log = ww.generate(args.events + 1000, args.events // 40, args.events // 40).events
later, users = (
    log.tail(1000),
    log.head(args.events)["user"].unique(maintain_order=True).head(2000).to_list(),
)
with tempfile.TemporaryDirectory() as path:
    folder = Path(path)
    log.head(args.events).write_csv(folder / "log.csv")
    later.write_csv(folder / "later.csv")
    pl.DataFrame({"user": users}).write_csv(folder / "users.csv")
    for name in args.models.split(","):
        if name not in REGISTRY:
            show(
                model=name,
                via="python",
                **{"implicit": with_implicit, "lenskit": with_lenskit}[name](),
            )
            continue
        brief = args.epochs and hasattr(ww.configure(name), "epochs")
        settings = {"epochs": args.epochs, "patience": 0} if brief else {}
        for via, measure in (
            ("python", in_python),
            ("command", on_command_line),
            ("http", over_http),
        ):
            show(model=name, via=via, **measure(name, settings))
