"""SGL with edge dropout (Wu et al. 2021)."""

from functools import partial

import torch
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges
from whenwhere.model import Dataset, setting
from whenwhere.models.lightgcn import LightGcn, Smoothing, smoothed
from whenwhere.nn.edges import EdgeGraph
from whenwhere.nn.embedding import BPR_RECIPE, Encoder
from whenwhere.nn.operators import propagation, take


class Sgl(LightGcn):
    """LightGCN that also learns to match each node across two thinned copies of the graph."""

    name = "sgl"
    presets = {
        "default": LightGcn.presets["default"] | {"dim": 64},
        "paper": BPR_RECIPE | {"layer_zero": True, "contrast": 0.1, "contrasted": 4096},
    }

    dropout: float = setting(
        0.1, "Share of edges that a copy lacks.", search=(0.0, 0.5), ge=0, lt=1
    )
    contrast: float = setting(0.02, "Weight of the matching loss.", search=(0.002, 0.5), ge=0)
    contrast_temperature: float = setting(0.2, "Divides its cosines.", search=(0.1, 1.0), gt=0)
    contrasted: int = setting(1024, "Users, and items, told apart in one step.", ge=1)

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return Contrasting(edges, self)


class Contrasting(Smoothing):
    def __init__(self, edges: Edges, settings: Sgl) -> None:
        super().__init__(propagation(edges), settings.layers, settings.keeps_layer_zero(edges))
        self.graph, self.settings = EdgeGraph(edges.matrix()), settings
        self.sizes = [edges.n_users, edges.n_items]

    def begin_epoch(self) -> None:
        self.views = [self._thinned(), self._thinned()]

    def _thinned(self) -> Tensor:
        """Normalised edge weights, with a link's two edges dropped together."""
        graph = self.graph
        luck = torch.rand(len(graph.row), device=graph.row.device)
        luck = torch.where(graph.row < graph.column, luck, graph.mirrored(luck))
        kept = (luck >= self.settings.dropout).float()
        scale = torch.segment_reduce(kept, "sum", offsets=graph.indptr).clamp_min(1).rsqrt()
        return kept * scale.index_select(0, graph.row) * scale.index_select(0, graph.column)

    def penalty(self, embeddings: Tensor) -> Tensor:
        """InfoNCE among users, plus InfoNCE among items."""
        views = [
            smoothed(
                partial(self.graph.spread, weights, symmetric=True),
                embeddings,
                self.layers,
                self.layer_zero,
            )
            for weights in self.views
        ]
        total = embeddings.new_zeros(())
        for first, size in zip((0, self.sizes[0]), self.sizes, strict=True):
            nodes = (first + torch.randperm(size)[: self.settings.contrasted]).to(total.device)
            one, other = (nn.functional.normalize(take(view, nodes)) for view in views)
            logits = (one / self.settings.contrast_temperature) @ other.T
            total = total + nn.functional.cross_entropy(
                logits, torch.arange(len(nodes), device=total.device)
            )
        return self.settings.contrast * total
