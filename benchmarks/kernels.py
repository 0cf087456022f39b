"""The two hot kernels beside this machine's limits, and TA-GCCF's step beside LightGCN's."""

import numpy as np
import torch
from race import step_seconds
from sets import arguments, coded, show, timed

import whenwhere as ww
from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.graphs.bipartite import Edges
from whenwhere.inference.ranking import rank
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.model import Run
from whenwhere.nn.operators import propagation


def best(call, *values):
    return min(timed(call, *values)[1] for _ in range(5))


args = arguments(__doc__)
large, square = torch.ones(2**27), np.ones((2048, 2048), np.float32)
bandwidth, peak = (
    4 * len(large) / best(large.sum) / 1e9,
    2 * 2048**3 / best(np.matmul, square, square) / 1e9,
)
show(memory_gb_per_s=bandwidth, float32_gflops=peak)

data, _ = coded(args.data / "gowalla")
n_users, n_items = data.catalogue.shape
seconds = best(propagation(Edges.of(data.log, n_users, n_items)), torch.ones(n_users + n_items, 64))
entries = 2 * data.log.size
moved = (
    (entries * (8 + 256) + (n_users + n_items) * 256) / seconds / 1e9
)  # each entry gathers a row
show(
    kernel="propagation",
    ms=1000 * seconds,
    gb_per_s=moved,
    of_bandwidth=moved / bandwidth,
    of_peak=128 * entries / seconds / 1e9 / peak,
)

# Random vectors, so that no tile is skipped.
users, items = (np.random.default_rng(n).normal(size=(n, 64)) for n in (n_users, n_items))
scorer = Vectors.trained_on(data.log, users, items)
scorer.attach(History(*data))
requests = Requests.of(Log.of(n_users, user=np.arange(n_users)), scorer.history)
seconds = best(rank, scorer, requests, Filters.of(n_users, False, np.zeros(n_items, bool)), 20)
operations = 128 * n_users * n_items / seconds / 1e9
show(
    kernel="scoring",
    s=seconds,
    g_operations_per_s=operations,
    of_peak=operations / peak,
    of_bandwidth=operations / 16 / bandwidth,
)

data, _ = coded(args.data / "movielens-1m")
for sizes in ({}, {"dim": 96, "layers": 2}, {"dim": 64, "layers": 3}):
    light, timed_gru = (
        step_seconds(lambda model=model: [*model.fit(data, Run())], 7)
        for model in (ww.configure(name, sizes) for name in ("lightgcn", "ta-gccf"))
    )
    show(
        sizes=sizes or "defaults",
        lightgcn_step_s=light,
        ta_gccf_step_s=timed_gru,
        times=timed_gru / light,
    )
