"""LightGCN (He et al. 2020)."""

from collections.abc import Callable

from torch import Tensor

from whenwhere.graphs.bipartite import Edges
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import SparseProduct, propagation


class LightGcn(EmbeddingModel):
    """Embeddings smoothed over the graph of users and items."""

    name = "lightgcn"

    layers: int = setting(3, "Rounds of propagation.", search=(1, 4), ge=1, le=16)
    layer_zero: bool | None = setting(
        None,
        "Count the unsmoothed embeddings in the mean of layers. By default, on dense logs only.",
    )

    presets = {"default": {"lr": 0.1, "decay": 0.4}, "paper": BPR_RECIPE | {"layer_zero": True}}

    def keeps_layer_zero(self, edges: Edges) -> bool:
        # With few users per item, an embedding that skips smoothing only memorises them.
        return edges.users_per_item() > 60 if self.layer_zero is None else self.layer_zero

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        return Smoothing(propagation(edges), self.layers, self.keeps_layer_zero(edges))


class Smoothing(Encoder):
    def __init__(self, propagate: SparseProduct, layers: int, layer_zero: bool) -> None:
        super().__init__()
        self.propagate, self.layers, self.layer_zero = propagate, layers, layer_zero

    def forward(self, embeddings: Tensor) -> Tensor:
        return smoothed(self.propagate, embeddings, self.layers, self.layer_zero)


def smoothed(
    propagate: Callable[[Tensor], Tensor], embeddings: Tensor, layers: int, layer_zero: bool
) -> Tensor:
    """The mean of AE, ..., A^layers E, and of E too if `layer_zero`. Each is (nodes, d)."""
    total = share = embeddings / (layers + layer_zero)
    for layer in range(layers, 0, -1):  # Horner's rule
        total = propagate(total)
        if layer > 1 or layer_zero:
            total = total.add_(share)
    return total
