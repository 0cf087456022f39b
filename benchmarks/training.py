"""Time to a Recall@20, for our LightGCN and TA-GCCF and for RecBole's and PyTorch Geometric's
LightGCN.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from race import race
from sets import arguments, parts, show

import whenwhere as ww
from whenwhere.experiment.costs import peak_gib
from whenwhere.fitted import Coding
from whenwhere.model import Run

# Larger batches take larger learning rates.
PEER_RECIPES = [(16384, 0.02), (65536, 0.04), (262144, 0.08)]

args = arguments(__doc__, set="movielens-1m", recall=0.26, patience=10.0, recbole_python=None)
train, valid, test = parts(args.data / args.set)
coding, data = Coding.start(train, uses_context=False)
coded = {"train": [data.log], "test": [coding.code(test, absorb=False)]}
coded["masked"] = [data.log, *([coding.code(valid, absorb=False)] if valid else [])]
split = {name: np.hstack([[log.user, log.item] for log in logs]) for name, logs in coded.items()}
split = {name: pairs[:, (pairs >= 0).all(axis=0)] for name, pairs in split.items()} | {
    "shape": np.array(data.catalogue.shape)
}

ours = {}
for name in ["lightgcn", "ta-gccf"][: 1 + train.log.has_time]:
    model = ww.configure(name, {"check_every": 1})
    next(
        model.fit(data._replace(log=data.log.take(slice(2000))), Run())
    )  # imports and compiled code
    result = race(
        ((scorer.users, scorer.items) for scorer in model.fit(data, Run())),
        split,
        args.recall,
        np.inf,
    )
    ours[name] = result["seconds"]
    show(who=name, **result, peak_gib=peak_gib())

pythons = {"geometric": sys.executable} | (
    {"recbole": args.recbole_python} if args.recbole_python else {}
)
soonest = np.inf
with tempfile.TemporaryDirectory() as folder:
    np.savez(Path(folder, "split.npz"), **split)
    for peer, python in pythons.items():
        for batch, lr in PEER_RECIPES:
            job = json.dumps(
                [folder, peer, batch, lr, args.recall, args.patience * max(ours.values())]
            )
            environment = os.environ | {
                "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
                "PYTHONWARNINGS": "ignore",
            }
            printed = subprocess.check_output(
                [python, Path(__file__).with_name("peers.py"), job], env=environment
            )
            result = json.loads(printed.splitlines()[-1])
            soonest = min(soonest, result["seconds"])
            show(who=peer, batch=batch, lr=lr, **result)
show(**{f"{name} is sooner by at least": soonest / seconds for name, seconds in ours.items()})
