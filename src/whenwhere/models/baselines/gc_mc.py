"""GC-MC (van den Berg, Kipf and Welling 2017), with "used" as the only rating."""

import torch
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import near_identity, propagation


class GcMc(EmbeddingModel):
    """A graph auto-encoder: one convolution, a dense layer and a bilinear decoder."""

    name = "gc-mc"
    presets = {"paper": BPR_RECIPE | {"dim": 500, "output": 64, "dropout": 0.3}}

    output: int | None = setting(
        None, "Width after the dense layer; by default dim.", ge=1, le=4096
    )
    dropout: float = setting(
        0.1,
        "Share of nodes' messages, and of hidden units, dropped.",
        search=(0.0, 0.7),
        ge=0,
        lt=1,
    )

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return AutoEncoder(edges, self.dim, self.output or self.dim, self.dropout)


class AutoEncoder(Encoder):
    """z = W ReLU(L E), scored as z_u Q z_i. (nodes, d) -> (nodes, output).

    E is the convolution's weight on one-hot inputs, so a node is made of its neighbours alone.
    """

    def __init__(self, edges: Edges, dim: int, output: int, dropout: float) -> None:
        super().__init__()
        self.propagate, self.drop = propagation(edges), nn.Dropout(dropout)
        self.sizes = [edges.n_users, edges.n_items]
        self.dense = near_identity(dim) if output == dim else nn.Linear(dim, output)
        self.decoder = nn.Parameter(torch.eye(output))

    def forward(self, embeddings: Tensor) -> Tensor:
        sent = embeddings * self.drop(embeddings.new_ones(len(embeddings), 1))
        users, items = self.dense(self.drop(self.propagate(sent).relu())).split(self.sizes)
        return torch.cat([users @ self.decoder, items])
