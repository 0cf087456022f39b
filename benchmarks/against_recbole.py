"""Four graph baselines' epochs on MovieLens, and evaluation on Gowalla, beside RecBole's."""

from race import step_seconds
from sets import arguments, ask_peer, coded, parts, show, timed

import whenwhere as ww
from whenwhere.model import Run

BATCH = 4096
# RecBole's default sizes, in our settings.
MODELS = {
    "NGCF": ("ngcf", {"dim": 64, "layers": 3}),
    "GCMC": ("gc-mc", {"dim": 500, "output": 64}),
    "DGCF": ("dgcf", {"dim": 64, "intents": 4, "iterations": 2, "layers": 1}),
    "SGL": ("sgl", {"dim": 64, "layers": 3}),
}

args = arguments(__doc__, recbole_python=None, models=",".join(MODELS))
data, split = coded(args.data / "movielens-1m")
steps = -(-data.log.size // BATCH)
for theirs in filter(None, args.models.split(",")):
    name, sizes = MODELS[theirs]
    peer = steps * ask_peer(args.recbole_python, split, "recbole_step", theirs, BATCH)
    same, default = (
        step_seconds(lambda model=model: [*model.fit(data, Run())])
        for model in (
            ww.configure(name, sizes | more) for more in ({"loss": "bpr", "batch": BATCH}, {})
        )
    )
    show(model=name, recbole_epoch_s=peer, same_batches_s=steps * same, default_recipe_s=default)

train, _, test = parts(args.data / "gowalla")
recommender = ww.fit(train, "mf", settings={"dim": 64, "epochs": 5, "patience": 0})
ours = min(timed(ww.evaluate, recommender, test)[1] for _ in range(2))
split = coded(args.data / "gowalla")[1]
peer = min(ask_peer(args.recbole_python, split, "recbole_evaluation", size) for size in (64, 512))
show(evaluation_s=ours, recbole_s=peer, times=peer / ours)
