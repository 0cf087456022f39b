"""The peers' side of a benchmark. `sets.ask_peer` runs it with a Python that has the peer."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from race import race, step_seconds


def geometric(split, batch, lr):
    from torch_geometric.nn import LightGCN
    from torch_geometric.utils import to_torch_csr_tensor

    n_users, n_items = split["shape"].tolist()
    edges = torch.from_numpy(split["train"]).long() + torch.tensor([[0], [n_users]])
    # A sparse matrix that is normalised once is its fastest form on a CPU.
    both = torch.cat([edges, edges.flip(0)], dim=1)
    scale = torch.bincount(both[0]).clamp_min(1) ** -0.5
    graph = to_torch_csr_tensor(both, scale[both[0]] * scale[both[1]], size=n_users + n_items)
    model = LightGCN(n_users + n_items, 64, 3, normalize=False)
    optimiser = torch.optim.Adam(model.parameters(), lr)

    def epochs():
        while True:
            for rows in torch.randperm(edges.shape[1]).split(batch):
                negatives = torch.stack(
                    [edges[0, rows], n_users + torch.randint(n_items, rows.shape)]
                )
                pairs = torch.cat([edges[:, rows], negatives], dim=1)
                loss = model.recommendation_loss(
                    *model(graph, pairs).chunk(2), node_id=pairs.unique()
                )
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            with torch.no_grad():
                vectors = model.get_embedding(graph).numpy()
            yield vectors[:n_users], vectors[n_users:]

    return epochs()


def _recbole(split, name, **settings):
    """Its dataset, trainer, and loaders for training and test."""
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model

    Path("log").mkdir(exist_ok=True)
    for part, pairs in (
        ("train", split["train"]),
        ("valid", split["test"][:, :1]),
        ("test", split["test"]),
    ):
        header = "user_id:token\titem_id:token"
        np.savetxt(f"log/log.{part}.inter", pairs.T, "%d", "\t", header=header, comments="")
    settings |= {
        "data_path": ".",
        "use_gpu": False,
        "benchmark_filename": ["train", "valid", "test"],
    }
    config = Config(name, "log", config_dict=settings)
    dataset = create_dataset(config)
    batches, _, test = data_preparation(config, dataset)
    return dataset, Trainer(config, get_model(name)(config, batches._dataset)), batches, test


def recbole_step(split, name, batch):
    _, trainer, batches, _ = _recbole(split, name, train_batch_size=batch)
    trainer.model.train()
    return step_seconds(lambda: trainer._train_epoch(batches, 0), steps=3)


def recbole_evaluation(split, users_at_once):
    size = users_at_once * int(split["shape"][1] + 1)
    _, trainer, batches, test = _recbole(
        split, "BPR", eval_batch_size=size, topk=20, valid_metric="NDCG@20"
    )
    trainer.eval_collector.data_collect(batches)
    started = time.perf_counter()
    trainer.evaluate(test, load_best_model=False)
    return time.perf_counter() - started


def recbole(split, batch, lr):
    settings = {"train_batch_size": batch, "learning_rate": lr, "n_layers": 3}
    dataset, trainer, batches, _ = _recbole(
        split, "LightGCN", **settings, reg_weight=1e-4, require_pow=True
    )
    model = trainer.model

    def by_our_codes(vectors, field, size):
        result = np.zeros((size, vectors.shape[1]), np.float32)
        result[dataset.field2id_token[field][1:].astype(int)] = vectors[1:].numpy()
        return result

    def epochs():
        while True:
            trainer._train_epoch(batches, 0)
            with torch.no_grad():
                vectors = model.forward()
            yield tuple(map(by_our_codes, vectors, ("user_id", "item_id"), split["shape"]))

    return epochs()


def lightgcn_race(split, peer, batch, lr, target, limit):
    return race(
        {"geometric": geometric, "recbole": recbole}[peer](split, batch, lr), split, target, limit
    )


if __name__ == "__main__":
    folder, job, *arguments = json.loads(sys.argv.pop())
    os.chdir(folder)
    torch.manual_seed(0)
    print(json.dumps(globals()[job](dict(np.load("split.npz")), *arguments)))
