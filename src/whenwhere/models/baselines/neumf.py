"""NeuMF (He et al. 2017)."""

import torch
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges
from whenwhere.inference.scorers.pair_networks import Perceptron
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, SAMPLED_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import as_array, gathered_dots, take, with_bias


class NeuMf(EmbeddingModel):
    """Generalised matrix factorisation plus an MLP, each trained alone before they are joined."""

    name = "neumf"
    is_dot = False
    presets = {
        "default": SAMPLED_RECIPE | {"loss": "logistic"},
        "paper": BPR_RECIPE | {"loss": "logistic", "batch": 256, "pretraining": 20},
    }

    hidden: int = setting(32, "Width of the MLP's first layer; the second has half.", ge=2, le=1024)
    pretraining: int = setting(4, "Epochs in which the two parts learn apart.", ge=0)

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return Fusion(edges, self.dim, self.hidden, self.pretraining)


class Fusion(Encoder):
    """The mean of GMF, h . (p_u * q_i), and an MLP over a second pair of embeddings.

    (nodes, d) -> (nodes, d + hidden + 1): GMF's part, then the node's term in the MLP's first
    layer, then its term in the output's bias.
    """

    def __init__(self, edges: Edges, dim: int, hidden: int, pretraining: int) -> None:
        super().__init__()
        self.sizes, self.dim, self.apart_for = [edges.n_users, edges.n_items], dim, pretraining + 1
        self.mlp_embeddings = nn.Parameter(0.1 * torch.randn(sum(self.sizes), hidden))
        self.h = nn.Parameter(torch.ones(dim))
        self.biases = nn.Parameter(torch.zeros(2))  # of GMF's output and of the MLP's
        self.first_user, self.first_item = (
            nn.Linear(hidden, hidden),
            nn.Linear(hidden, hidden, False),
        )
        self.second, self.last = nn.Linear(hidden, hidden // 2), nn.Linear(hidden // 2, 1, False)

    def begin_epoch(self) -> None:
        self.apart_for -= 1

    def forward(self, embeddings: Tensor) -> Tensor:
        (p, q), (user, item) = embeddings.split(self.sizes), self.mlp_embeddings.split(self.sizes)
        users = [p * self.h / 2, self.first_user(user), self.biases.mean().expand(len(p), 1)]
        items = [q, self.first_item(item), q.new_zeros(len(q), 1)]
        return torch.cat([torch.cat(users, dim=1), torch.cat(items, dim=1)])

    def scores(self, vectors: Tensor, users: Tensor, items: Tensor) -> Tensor:
        """In pretraining, (2, batch, candidates): the parts share no weight, so
        each learns alone.
        """
        factors, first = vectors[:, : self.dim].contiguous(), vectors[:, self.dim : -1].contiguous()
        gmf = 2 * gathered_dots(take(factors, users), factors, items)
        hidden = take(first, items).add_(take(first, users)[:, None]).relu()
        mlp = self.last(self.second(hidden).relu())[..., 0]
        both = torch.stack([gmf, mlp]) + self.biases[:, None, None]
        return both if self.training and self.apart_for > 0 else both.mean(dim=0)

    def link(self) -> Perceptron:
        return Perceptron(with_bias(self.second), as_array(self.last.weight)[0] / 2)
