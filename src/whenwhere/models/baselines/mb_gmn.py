"""MB-GMN (Xia et al. 2021), with strong and weak use as its two behaviours."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from whenwhere.data.event_types import GOAL, has_flag
from whenwhere.data.log import Log
from whenwhere.graphs.bipartite import Edges, adjacency, normalised
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import SparseProduct, take

_TRANSFERRED = 2048  # edges of each behaviour, per step
_MOST_TYPES = 4


class MbGmn(EmbeddingModel):
    """A graph per behaviour, with transforms that a meta network writes for each node."""

    name = "mb-gmn"
    presets = {"default": {"dim": 32}, "paper": BPR_RECIPE}

    layers: int = setting(2, "Rounds of propagation.", search=(1, 3), ge=1, le=8)
    rank: int = setting(2, "Rank of each node's own transform.", search=(1, 8), ge=1, le=64)
    transfer: float = setting(
        0.01, "Weight of predicting each behaviour from the others.", search=(0.001, 1.0), ge=0
    )

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        by_type = behaviours_by_type(data)
        return MetaGraph(by_type or behaviours(data.log.counts(*data.catalogue.shape)), self)

    def predicted(self, data: Dataset) -> Log:
        return data.log.take(has_flag(data.catalogue.type_flags, data.log.event, GOAL))

    def memory(self, events: int, users: int, items: int) -> int:
        return (3 + self.rank) * super().memory(0, users, items) + 2 * super().memory(events, 0, 0)


def behaviours_by_type(data: Dataset) -> list[sparse.csr_array]:
    """A graph for each of the commonest types of event, and last one for the goal.

    There are none for a log with only one type.
    """
    log = data.log
    is_goal = has_flag(data.catalogue.type_flags, log.event, GOAL)
    types, events = np.unique(log.event, return_counts=True)
    masks = [log.event == code for code in types[np.argsort(-events, kind="stable")][:_MOST_TYPES]]
    masks = [mask for mask in masks if not np.array_equal(mask, is_goal)]
    graphs = [log.take(mask).counts(*data.catalogue.shape).sign() for mask in [*masks, is_goal]]
    return graphs if masks else []


def behaviours(counts: sparse.csr_array) -> list[sparse.csr_array]:
    """For a log without types: weak use, strong use (above the user's mean), and any use."""
    pairs = counts.tocoo()
    mean = counts.sum(axis=1) / np.maximum(np.diff(counts.indptr), 1)
    strong = pairs.data > mean[pairs.row] * (1 + 1e-6)
    return [
        sparse.csr_array(
            (np.ones(kept.sum(), np.float32), (pairs.row[kept], pairs.col[kept])), counts.shape
        )
        for kept in (~strong, strong, np.ones_like(strong))
    ]


class MetaGraph(Encoder):
    """(nodes, d) -> (nodes, b d): what each of the b graphs says about the last one."""

    def __init__(self, matrices: list[sparse.csr_array], settings: MbGmn) -> None:
        super().__init__()
        dim, self.settings, self.sizes = settings.dim, settings, list(matrices[0].shape)
        self.graphs = nn.ModuleList(SparseProduct(adjacency(normalised(m)), True) for m in matrices)
        self.pairs = [torch.from_numpy(np.stack(m.nonzero())).long() for m in matrices[:-1]]
        self.behaviour = nn.Parameter(0.1 * torch.randn(len(matrices), dim))
        self.writer = _perceptron(2 * dim, dim // 2 + 1, 2 * dim * settings.rank)
        self.attention = nn.Linear(dim, dim, bias=False)
        self.predictor = _perceptron(2 * dim, dim // 2 + 1, dim)

    def forward(self, embeddings: Tensor) -> Tensor:
        channels = []
        for graph, behaviour in zip(self.graphs, self.behaviour, strict=True):
            written = self.writer(torch.cat([embeddings + behaviour, graph(embeddings)], dim=1))
            down, up = written.view(len(embeddings), 2 * self.settings.rank, -1).chunk(2, dim=1)
            total = state = embeddings + (
                (embeddings[:, None] * down).sum(2, keepdim=True) * up
            ).sum(1)
            for _ in range(self.settings.layers):
                state = nn.functional.leaky_relu(graph(state), 0.5)
                total = total + state
            channels.append(total / (self.settings.layers + 1))
        stacked = torch.stack(channels)  # (b, nodes, d)
        keys = self.attention(stacked)
        weights = ((keys[:, None] * keys).sum(3, keepdim=True) / keys.shape[2] ** 0.5).softmax(
            dim=1
        )
        self.channels = (stacked + (weights * stacked).sum(dim=1)) / 2
        users, items = self.channels.split(self.sizes, dim=1)
        return torch.cat([self._towards(users, -1), items], dim=1).transpose(0, 1).flatten(1)

    def _towards(self, users: Tensor, target: int) -> Tensor:
        """(b, users, d): each source behaviour, weighted for predicting the target behaviour."""
        asked = torch.cat([users, users[target].expand_as(users)], dim=2)
        result: Tensor = users * (1 + self.predictor(asked))
        return result

    def penalty(self, embeddings: Tensor) -> Tensor:
        """A hinge loss for every source behaviour's prediction of each behaviour but the last."""
        total, by_node = embeddings.new_zeros(()), self.channels.transpose(0, 1).flatten(1)
        for target, pairs in enumerate(self.pairs):
            if pairs.shape[1]:
                user, item = pairs[:, torch.randint(pairs.shape[1], (_TRANSFERRED,))]
                other = torch.randint(self.sizes[1], item.shape)
                nodes = torch.stack([user, item + self.sizes[0], other + self.sizes[0]])
                users, used, drawn = (
                    take(by_node, nodes.to(total.device))
                    .unflatten(2, (len(self.graphs), -1))
                    .transpose(1, 2)
                )
                total = (
                    total
                    + (1 - (self._towards(users, target) * (used - drawn)).sum(2)).relu().mean()
                )
        return self.settings.transfer * total


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    last = nn.Linear(hidden, outputs)
    with torch.no_grad():  # so that what it writes starts small
        last.weight.mul_(0.1)
        last.bias.mul_(0.1)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(0.1), last)
