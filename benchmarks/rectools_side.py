"""RecTools' side of against_rectools.py, which runs it with a Python that has RecTools."""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.dataset.context import get_context
from rectools.models import HSTUModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

# The settings for MovieLens-1M in RecTools' HSTU tutorial, changed so that it learns
# more in 20 minutes on a processor. The tutorial's length is 200, its batch 128 and its rate 0.001.
# Its sampled softmax is slower there than the full one.
SETTINGS = {
    "session_max_len": 100,
    "lightning_module_kwargs": {"logits_t": 0.05},
    "item_net_block_types": (IdEmbeddingsItemNet,),
    "loss": "softmax",
    "dropout_rate": 0.2,
    "n_factors": 50,
    "n_heads": 1,
    "n_blocks": 2,
    "lr": 0.002,
    "batch_size": 64,
}


def quiet_trainer():
    quiet = dict.fromkeys(["enable_progress_bar", "enable_model_summary", "logger"], False)
    return Trainer(accelerator="cpu", enable_checkpointing=False, **quiet)


path, limit = sys.argv[1], float(sys.argv[2])
torch.set_num_threads(1)
seed_everything(0, verbose=False)
log = pd.read_parquet(path).rename(columns={"user": "user_id", "item": "item_id"})
log = log.assign(datetime=log.pop("time").dt.tz_localize(None).astype("datetime64[ns]"), weight=1.0)
is_test = log.pop("part") == "test"
dataset, cases = Dataset.construct(log[~is_test]), log[is_test]
model = HSTUModel(**SETTINGS, get_trainer_func=quiet_trainer)


def ask(some, known=dataset):
    return model.recommend(some["user_id"], known, 10, True, context=get_context(some))


epochs, cpu, clock, checked = 0, 0.0, 0.0, 0.0
while cpu < limit:
    started = time.process_time(), time.perf_counter()
    model.fit_partial(dataset, 1, 1)
    cpu, clock = cpu + time.process_time() - started[0], clock + time.perf_counter() - started[1]
    epochs += 1
    if cpu >= min(checked + limit / 6, limit):
        rank, checked = ask(cases).merge(cases, on=["user_id", "item_id"])["rank"], cpu
        hit, ndcg = len(rank) / len(cases), (1 / np.log2(rank + 1)).sum() / len(cases)
        figures = {"epochs": epochs, "cpu_s": cpu, "clock_s": clock, "hit": hit, "ndcg": ndcg}
        print(json.dumps(figures), flush=True)

# A dataset of the asking user's events alone is its quickest way to answer one request.
times = []
for row in range(100):
    case = cases.iloc[[row]]
    own = Dataset.construct(log[~is_test & (log["user_id"] == case["user_id"].item())])
    started = time.process_time()
    ask(case, own)
    times.append(time.process_time() - started)
print(json.dumps({"request_cpu_ms": 1000 * np.median(times)}))
