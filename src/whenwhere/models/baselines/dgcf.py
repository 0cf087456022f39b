"""DGCF (Wang et al. 2020)."""

from itertools import pairwise
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges
from whenwhere.model import Dataset, setting
from whenwhere.nn.edges import EdgeGraph
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import propagation, take

_COMPARED = 256  # nodes on which a step measures how dependent the intents are


class Dgcf(EmbeddingModel):
    """Embeddings cut into intents, each propagated over its own learnt weighting of the graph."""

    name = "dgcf"
    presets = {"default": {"dim": 64}, "paper": BPR_RECIPE}

    intents: int = setting(4, "K: equal parts of each embedding.", search=[2, 4, 8], ge=1, le=64)
    iterations: int = setting(2, "Rounds of routing in each layer.", ge=1, le=8)
    layers: int = setting(1, "Rounds of propagation.", search=(1, 3), ge=1, le=8)
    independence: float = setting(0.01, "Weight of the distance correlation of intents.", ge=0)

    @model_validator(mode="after")
    def _parts_are_equal(self) -> Self:
        if self.dim % self.intents:
            raise ValueError("dim must be a multiple of intents")
        return self

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return Routing(edges, self)

    def memory(self, events: int, users: int, items: int) -> int:
        routed = self.intents * self.iterations * self.layers
        return super().memory(events, users, items) + 30 * routed * events


class Routing(Encoder):
    """(nodes, d) -> the mean of layers, (nodes, d).

    Each edge has a logit per intent, and its softmax weighs the edge in that intent's graph. After
    each round, the logit grows by the agreement of the node's new part with the neighbour's old
    one.
    """

    def __init__(self, edges: Edges, settings: Dgcf) -> None:
        super().__init__()
        self.graph, self.evenly, self.settings = (
            EdgeGraph(edges.matrix()),
            propagation(edges),
            settings,
        )

    def forward(self, embeddings: Tensor) -> Tensor:
        settings, unit = self.settings, nn.functional.normalize
        logits: Tensor | None = None  # (intents, edges). They start equal, as in LightGCN.
        layers, rounds = [embeddings], settings.layers * settings.iterations
        for done in range(1, rounds + 1):
            old = layers[-1].chunk(settings.intents, dim=1)
            if logits is None:
                new = list(self.evenly(layers[-1]).chunk(settings.intents, dim=1))
            else:
                new = list(map(self.graph.propagate, logits.softmax(dim=0), old))
            if done < rounds:
                pairs = zip(new, old, strict=True)
                gains = torch.stack([self.graph.dots(unit(a), unit(b).tanh()) for a, b in pairs])
                logits = gains if logits is None else logits + gains
            if done % settings.iterations == 0:
                layers.append(torch.cat(new, dim=1))
        self.final = torch.stack(layers).mean(dim=0)
        return self.final

    def penalty(self, embeddings: Tensor) -> Tensor | float:
        nodes = torch.randperm(len(embeddings))[:_COMPARED].to(embeddings.device)
        parts = take(self.final, nodes).chunk(self.settings.intents, dim=1)
        total = sum(distance_correlation(*pair) for pair in pairwise(parts))
        return self.settings.independence * total / max(len(parts) - 1, 1)


def distance_correlation(one: Tensor, other: Tensor) -> Tensor:
    """From 0 for independent (rows, d) samples, to 1."""

    def centred(rows: Tensor) -> Tensor:
        squares = rows.square().sum(dim=1)
        apart = ((squares[:, None] + squares - 2 * rows @ rows.T).clamp_min(0) + 1e-8).sqrt()
        return apart - apart.mean(dim=0) - apart.mean(dim=1, keepdim=True) + apart.mean()

    def covariance(a: Tensor, b: Tensor) -> Tensor:
        return ((a * b).mean().clamp_min(0) + 1e-12).sqrt()

    a, b = centred(one), centred(other)
    return covariance(a, b) / (covariance(a, a) * covariance(b, b)).sqrt()
