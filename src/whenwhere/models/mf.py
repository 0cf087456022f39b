"""Matrix factorisation."""

from whenwhere.graphs.bipartite import Edges
from whenwhere.model import Dataset
from whenwhere.nn.embedding import EmbeddingModel, Encoder


class Mf(EmbeddingModel):
    """Matrix factorisation: one free vector per user and per item."""

    name = "mf"

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return Encoder()
