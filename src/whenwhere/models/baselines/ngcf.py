"""NGCF (Wang et al. 2019)."""

import torch
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import near_identity, propagation


class Ngcf(EmbeddingModel):
    """Propagation with weights, a nonlinearity, and the product of each node
    with its neighbours.
    """

    name = "ngcf"
    presets = {"default": {"dim": 64}, "paper": BPR_RECIPE}

    layers: int = setting(3, "Rounds of propagation.", search=(1, 4), ge=1, le=16)
    dropout: float = setting(0.1, "Share of messages dropped.", search=(0.0, 0.5), ge=0, lt=1)

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return BiInteraction(edges, self)

    def memory(self, events: int, users: int, items: int) -> int:
        return (1 + self.layers) * super().memory(0, users, items) + super().memory(events, 0, 0)


class BiInteraction(Encoder):
    """E' = LeakyReLU((L + I) E W1 + (L E * E) W2).

    (nodes, d) -> all layers, (nodes, (layers + 1) d).
    """

    def __init__(self, edges: Edges, settings: Ngcf) -> None:
        super().__init__()
        self.propagate, self.drop = propagation(edges), nn.Dropout(settings.dropout)
        self.on_sum, self.on_product = (
            nn.ModuleList(near_identity(settings.dim, gain) for _ in range(settings.layers))
            for gain in (1.0, 0.0)
        )
        # Layers of length 1 give scores far outside a count's 0..1, so then their length is learnt.
        self.length = nn.Parameter(torch.tensor(0.2)) if settings.predicts_counts else 1.0

    def forward(self, embeddings: Tensor) -> Tensor:
        state, layers = embeddings, [embeddings]
        for on_sum, on_product in zip(self.on_sum, self.on_product, strict=True):
            around = self.propagate(state)
            message = on_sum(around + state) + on_product(around * state)
            state = self.drop(nn.functional.leaky_relu(message, 0.2))
            layers.append(nn.functional.normalize(state, dim=1) * self.length)
        return torch.cat(layers, dim=1)
