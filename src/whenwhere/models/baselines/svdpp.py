"""SVD++ (Koren 2008)."""

import torch
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges, normalised
from whenwhere.model import Dataset
from whenwhere.nn.embedding import EmbeddingModel, Encoder
from whenwhere.nn.operators import SparseProduct


class SvdPlusPlus(EmbeddingModel):
    """Matrix factorisation with biases, where a user is also the sum of the items they have had."""

    name = "svdpp"

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return ImplicitFeedback(edges, self.dim)


class ImplicitFeedback(Encoder):
    """(nodes, d) -> (nodes, d + 2), whose dot products are

    mu + b_u + b_i + q_i . (p_u + |N(u)|^-1/2 sum of y_j over the user's items N(u)).
    """

    def __init__(self, edges: Edges, dim: int) -> None:
        super().__init__()
        self.had = SparseProduct(normalised(edges.matrix(), 0.5, 0))
        self.sizes = [edges.n_users, edges.n_items]
        self.implicit_embeddings = nn.Parameter(torch.zeros(edges.n_items, dim))
        self.bias_embeddings = nn.Parameter(torch.zeros(sum(self.sizes), 1))
        self.mean = nn.Parameter(torch.zeros(()))

    def forward(self, embeddings: Tensor) -> Tensor:
        (users, items), (user_bias, item_bias) = (
            table.split(self.sizes) for table in (embeddings, self.bias_embeddings)
        )
        users = users + self.had(self.implicit_embeddings)
        return torch.cat(
            [
                torch.cat([users, self.mean + user_bias, torch.ones_like(user_bias)], dim=1),
                torch.cat([items, torch.ones_like(item_bias), item_bias], dim=1),
            ]
        )
