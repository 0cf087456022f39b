"""Time to a Recall@20, for our LightGCN and TA-GCCF and for RecBole's and PyTorch Geometric's
LightGCN.
"""

import json
import sys

import numpy as np
from race import race
from sets import arguments, ask_peer, coded, show

import whenwhere as ww
from whenwhere.experiments.costs import peak_gib
from whenwhere.model import Run

# The peers' recipes are (batch, learning rate). Larger batches take larger rates.
args = arguments(
    __doc__,
    set="movielens-1m",
    recall=0.26,
    patience=20.0,
    recbole_python=None,
    recipes="[[16384, 0.02], [65536, 0.04], [262144, 0.08]]",
)
data, split = coded(args.data / args.set)

ours = {}
for name in ["lightgcn", "ta-gccf"][: 1 + data.log.has_time]:
    model = ww.configure(name, {"check_every": 1})
    next(model.fit(data._replace(log=data.log.take(slice(2000))), Run()))  # loads the code
    epochs = ((scorer.users, scorer.items) for scorer in model.fit(data, Run()))
    result = race(epochs, split, args.recall, np.inf)
    ours[name] = result["seconds"]
    show(who=name, **result, peak_gib=peak_gib())

soonest, limit = np.inf, args.patience * ours["lightgcn"]
for peer, python in {"geometric": sys.executable, "recbole": args.recbole_python}.items():
    for batch, lr in json.loads(args.recipes) if python else ():
        result = ask_peer(python, split, "lightgcn_race", peer, batch, lr, args.recall, limit)
        soonest = min(soonest, result["seconds"])
        show(who=peer, batch=batch, lr=lr, **result)
show(**{f"{name} is sooner by at least": soonest / seconds for name, seconds in ours.items()})
