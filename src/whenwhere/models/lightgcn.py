"""LightGCN (He et al. 2020)."""

from torch import Tensor

from whenwhere.graphs.bipartite import Edges, adjacency, normalised
from whenwhere.model import Dataset, setting
from whenwhere.nn.embedding import BPR_RECIPE, EmbeddingModel, Encoder
from whenwhere.nn.operators import SparseProduct


class LightGcn(EmbeddingModel):
    """Embeddings smoothed over the graph of users and items."""

    name = "lightgcn"

    layers: int = setting(3, "Rounds of propagation.", search=(1, 4), ge=1, le=16)
    layer_zero: bool | None = setting(
        None,
        "Count the unsmoothed embeddings in the mean of layers. By default, on dense logs only.",
    )

    presets = {"default": {"lr": 0.1, "decay": 0.4}, "paper": BPR_RECIPE | {"layer_zero": True}}

    def encoder(self, edges: Edges, data: Dataset) -> Encoder:
        # With few users per item, an embedding that skips smoothing only memorises them.
        layer_zero = edges.users_per_item() > 60 if self.layer_zero is None else self.layer_zero
        return Smoothing(propagation(edges), self.layers, layer_zero)


def propagation(edges: Edges) -> SparseProduct:
    """e_v -> the sum over neighbours w of e_w / sqrt(deg(v) deg(w))."""
    return SparseProduct(adjacency(normalised(edges.matrix())), symmetric=True)


class Smoothing(Encoder):
    """The mean of AE, ..., A^layers E, and of E too if `layer_zero`. Each is (nodes, d)."""

    def __init__(self, propagate: SparseProduct, layers: int, layer_zero: bool) -> None:
        super().__init__()
        self.propagate, self.layers, self.layer_zero = propagate, layers, layer_zero

    def forward(self, embeddings: Tensor) -> Tensor:
        total = share = embeddings / (self.layers + self.layer_zero)
        for layer in range(self.layers, 0, -1):  # Horner's rule
            total = self.propagate(total)
            if layer > 1 or self.layer_zero:
                total = total.add_(share)
        return total
