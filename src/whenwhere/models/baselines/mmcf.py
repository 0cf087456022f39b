"""MMCF (Jiang, Hu, Fang and Shi 2020), built from its abstract and IMGC-GNN's account of it."""

import numpy as np
import torch
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges
from whenwhere.graphs.relations import explicit_relations
from whenwhere.inference.scorers.pair_networks import Memory
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, SAMPLED_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import as_array, gathered_dots, take


class Mmcf(EmbeddingModel):
    """Memories of co-occurring users and items, and one that each user-item pair attends over."""

    name = "mmcf"
    is_dot = False
    presets = {"default": SAMPLED_RECIPE | {"loss": "bpr"}, "paper": BPR_RECIPE}

    slots: int = setting(4, "Size of the interaction memory.", search=(2, 16), ge=1, le=128)
    neighbours: int = setting(10, "Size of a co-occurrence memory.", search=(5, 40), ge=1, le=256)

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return Multiplex(edges, self.dim, self.slots, self.neighbours)


class Multiplex(Encoder):
    """(nodes, d) -> (nodes, d): each node plus what it reads from those it most
    often occurs with.
    """

    neighbours: Tensor

    def __init__(self, edges: Edges, dim: int, slots: int, places: int) -> None:
        super().__init__()
        matrix = edges.matrix()
        # Where all counts are 1, relations are ordered by how many neighbours two nodes share.
        users, items = (
            explicit_relations(side, places)[0].nodes for side in (matrix, matrix.T.tocsr())
        )
        table = np.vstack([users, np.where(items < 0, -1, items + edges.n_users)])
        self.register_buffer("neighbours", torch.from_numpy(table).long())
        self.sizes = [edges.n_users, edges.n_items]
        self.read = nn.Parameter(0.5 * torch.eye(dim).repeat(2, 1, 1))  # for users, and for items
        self.keys = nn.Parameter(torch.randn(slots, dim))
        self.values = nn.Parameter(1 + 0.1 * torch.randn(slots, dim))

    def forward(self, embeddings: Tensor) -> Tensor:
        nodes, present = self.neighbours.clamp_min(0), self.neighbours >= 0
        logits = gathered_dots(embeddings, embeddings, nodes).masked_fill(~present, -1e9)
        weights = logits.softmax(dim=1) * present
        read = nn.functional.embedding_bag(
            nodes, embeddings, mode="sum", per_sample_weights=weights
        )
        return embeddings + torch.cat(list(map(torch.mm, read.split(self.sizes), self.read)))

    def scores(self, vectors: Tensor, users: Tensor, items: Tensor) -> Tensor:
        pairs = take(vectors, users)[:, None] * take(vectors, items)
        logits, read = (torch.cat([self.keys, self.values]) @ pairs.flatten(0, 1).T).chunk(2)
        return (logits.softmax(dim=0) * read).sum(dim=0).view_as(items)

    def link(self) -> Memory:
        return Memory(as_array(self.keys), as_array(self.values))
