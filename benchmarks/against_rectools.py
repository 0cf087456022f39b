"""`sequence` beside RecTools' HSTU on each MovieLens user's last event, on one thread each.

Time is each process's own processor time, with the clock beside it. Scoring is not timed.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch
from sets import arguments, show
from threadpoolctl import threadpool_limits

import whenwhere as ww

args = arguments(__doc__, rectools_python=None, seconds=1200.0, epochs="0.25,0.5,1,2")
folder = args.data / "next-movielens"
side = Path(__file__).with_name("rectools_side.py")
command = [args.rectools_python, side, folder / "events.parquet", str(args.seconds)]
environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
    theirs = []
    for line in process.stdout:
        theirs.append(json.loads(line))
        show(model="rectools hstu", **theirs[-1])
*curve, request = theirs
best = max(point["ndcg"] for point in curve)

torch.set_num_threads(1)
threadpool_limits(1)
log = pl.read_parquet(folder / "events.parquet")
events = ww.read(log.filter(pl.col("part") != "test").drop("part"), tz="UTC")  # no attributes
cases = log.filter(part="test")
ww.fit(events, "sequence", settings={"epochs": 0.01})  # compiles the kernels
for epochs in map(float, args.epochs.split(",")):
    started = time.process_time(), time.perf_counter()
    recommender = ww.fit(events, "sequence", settings={"epochs": epochs})
    cpu, clock = time.process_time() - started[0], time.perf_counter() - started[1]
    lists = recommender.recommend_many(cases.select("user", "time"), 10, repeats=False)
    rank = lists.join(cases, ["user", "item"])["rank"].to_numpy()
    hit, ndcg = len(rank) / len(cases), float((1 / np.log2(rank + 1)).sum() / len(cases))
    sooner = curve[-1]["cpu_s"] / cpu if ndcg >= best else None
    figures = {"cpu_s": cpu, "clock_s": clock, "hit": hit, "ndcg": ndcg, "times_sooner": sooner}
    show(model="sequence", epochs=epochs, **figures)

times = []
for user, at in cases.select("user", "time").head(100).rows():
    started = time.process_time()
    recommender.recommend(user, 10, at=at, repeats=False)
    times.append(time.process_time() - started)
ours = 1000 * float(np.median(times))
show(model="sequence", request_cpu_ms=ours, times_faster=request["request_cpu_ms"] / ours)
