"""GGRM, built from IMGC-GNN's account of it. A group is the users of one context."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from whenwhere.data.contexts import context_parts, distinct_rows
from whenwhere.graphs.bipartite import Edges, normalised
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import SparseProduct, near_identity, propagation


class Ggrm(EmbeddingModel):
    """Propagation among users, items and groups, where a group is the users of one context."""

    name = "ggrm"
    presets = {"default": {"dim": 64}, "paper": BPR_RECIPE}

    layers: int = setting(2, "Rounds of propagation.", search=(1, 3), ge=1, le=8)

    @property
    def sees_context(self) -> bool:
        return True

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        log = data.log
        first, group = distinct_rows(context_parts(log))
        members = [
            sparse.csr_array((np.ones(log.size), (nodes, group)), (size, len(first))).sign()
            for nodes, size in ((log.user, edges.n_users), (log.item, edges.n_items))
        ]
        return Grouped(edges, sparse.vstack([normalised(part) for part in members]), self)

    def memory(self, events: int, users: int, items: int) -> int:
        return super().memory(2 * events, users, items + events // 10)


class Grouped(Encoder):
    """(nodes, d) -> the mean of layers, (nodes, d).

    A group gathers its users and its items. Each user and item then weighs, by attention, what its
    own neighbours say against what its groups say.
    """

    def __init__(self, edges: Edges, membership: sparse.csr_array, settings: Ggrm) -> None:
        super().__init__()
        self.directly, self.layers, dim = propagation(edges), settings.layers, settings.dim
        self.from_groups, self.to_groups = (
            SparseProduct(membership),
            SparseProduct(membership.T / 2),
        )
        self.group_embeddings = nn.Parameter(torch.zeros(membership.shape[1], dim))
        self.transform = near_identity(dim)
        self.attend = nn.Sequential(
            nn.Linear(dim, dim // 4 + 1), nn.Tanh(), nn.Linear(dim // 4 + 1, 1)
        )

    def forward(self, embeddings: Tensor) -> Tensor:
        total = state = embeddings
        for _ in range(self.layers):
            groups = self.group_embeddings + self.to_groups(state)
            views = torch.stack([self.directly(state), self.transform(self.from_groups(groups))])
            state = (self.attend(views).softmax(dim=0) * views).sum(dim=0)
            total = total + state
        return total / (self.layers + 1)
