"""A peer's LightGCN in a race. training.py runs this with a Python that has the peer installed."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from race import race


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


def recbole(split, batch, lr):
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.model.general_recommender import LightGCN
    from recbole.trainer import Trainer

    Path("log").mkdir(exist_ok=True)
    np.savetxt(
        "log/log.inter",
        split["train"].T,
        "%d",
        "\t",
        header="user_id:token\titem_id:token",
        comments="",
    )
    settings = {
        "data_path": ".",
        "train_batch_size": batch,
        "learning_rate": lr,
        "n_layers": 3,
        "use_gpu": False,
    }
    settings |= {"reg_weight": 1e-4, "require_pow": True, "eval_args": {"split": {"RS": [1, 0, 0]}}}
    config = Config("LightGCN", "log", config_dict=settings)
    dataset = create_dataset(config)
    batches = data_preparation(config, dataset)[0]
    model = LightGCN(config, batches._dataset)
    trainer = Trainer(config, model)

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


if __name__ == "__main__":
    folder, peer, batch, lr, target, limit = json.loads(sys.argv.pop())
    os.chdir(folder)
    split = dict(np.load("split.npz"))
    torch.manual_seed(0)
    print(
        json.dumps(
            race(
                {"geometric": geometric, "recbole": recbole}[peer](split, batch, lr),
                split,
                target,
                limit,
            )
        )
    )
