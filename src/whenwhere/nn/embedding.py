"""Models that end as one vector per user and per item."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from whenwhere.arrays import unit_rows
from whenwhere.graphs.bipartite import Edges, normalised, truncated_svd
from whenwhere.graphs.sparse import Sparse
from whenwhere.model import Dataset, Run, setting
from whenwhere.nn.loop import Trainable, choose_device, optimise, seeded
from whenwhere.nn.losses import SoftmaxLoss, bpr
from whenwhere.nn.operators import as_array
from whenwhere.sampling import draw_negatives
from whenwhere.scorers.base import Scorer
from whenwhere.scorers.vectors import Vectors

# The recipe of the TA-GCCF paper's experiments, which it shares with its baselines.
BPR_RECIPE = {
    "dim": 64,
    "loss": "bpr",
    "batch": 4096,
    "start": "xavier",
    "lr": 1e-3,
    "weight_lr": 1e-3,
    "epochs": 1000,
}
BPR_RECIPE |= {"check_every": 1, "patience": 10, "decay": 0, "averaging": 0}


class Encoder(nn.Module):
    """Embeddings (users + items, d) -> final vectors (users + items, any width)."""

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def penalty(self, embeddings: Tensor) -> Tensor | float:
        """Any further term of the loss."""
        return 0.0


class EmbeddingModel(Trainable):
    """Subclasses supply the encoder; the start, the losses and the scorer are shared."""

    preset: Literal["default", "paper"] = setting("default", "'paper' sets the published recipe.")
    loss: Literal["softmax", "bpr"] = setting(
        "softmax", "Softmax over the whole graph per step, or BPR."
    )
    start: Literal["svd", "xavier"] = setting(
        "svd", "Start from the graph's singular vectors, or at random."
    )
    temperature: float | None = setting(
        None,
        "Softmax: divides the scores. By default it follows the log's density.",
        search=(0.05, 0.4),
        gt=0,
    )
    item_length: float = setting(
        0.17,
        "Softmax: the power of its length that an item vector keeps; 0 is cosine.",
        search=(0.0, 0.6),
        ge=0,
        le=1,
    )
    negatives: int | None = setting(
        None,
        "Softmax: items drawn per block of users. By default all up to 4,096 items, else 2,048.",
        ge=1,
    )
    batch: int = setting(65536, "BPR: edges per step.", ge=1)
    l2: float = setting(1e-4, "BPR: weight of the squared embeddings.", search=(1e-6, 1e-2), ge=0)

    presets = {"paper": BPR_RECIPE}

    @abstractmethod
    def encoder(self, edges: Edges, data: Dataset) -> Encoder: ...

    def searchable(self) -> dict[str, Any]:
        idle = ("l2",) if self.loss == "softmax" else ("temperature", "item_length")
        return {
            name: declared for name, declared in super().searchable().items() if name not in idle
        }

    def memory(self, events: int, users: int, items: int) -> int:
        return 200 * events + 4 * self.dim * (users + items) * 24

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        device, rng = choose_device(run.device), run.rng()
        edges = Edges.of(data.log, *data.catalogue.shape)
        matrix = edges.matrix()
        with seeded(run.seed):
            network = _Network(self._first_embeddings(matrix, run, rng), self.encoder(edges, data))
        network.to(device)
        epoch = self._softmax_epochs if self.loss == "softmax" else self._bpr_epochs
        for _ in optimise(self, network, epoch(network, edges, matrix, rng), run):
            with torch.no_grad():
                users, items = self._vectors(network, edges.n_users)
            yield Vectors.trained_on(data.log, as_array(users), as_array(items))

    def _first_embeddings(
        self, matrix: sparse.csr_array, run: Run, rng: np.random.Generator
    ) -> Tensor:
        noise = torch.cat([nn.init.xavier_normal_(torch.empty(n, self.dim)) for n in matrix.shape])
        if run.warm is not None and run.warm.shape == noise.shape:
            directions = run.warm
        elif self.start == "svd":
            left, _, right = truncated_svd(normalised(matrix), self.dim, rng)
            directions = np.vstack([left, right])
        else:
            return noise
        return torch.from_numpy(unit_rows(directions)) * (0.1 * self.dim**0.5) + 0.01 * noise

    def _vectors(self, network: "_Network", n_users: int) -> tuple[Tensor, Tensor]:
        vectors = network.encoder(network.embeddings)
        if self.loss == "softmax":
            squares = (vectors * vectors).sum(dim=1) + 1e-12
            kept = squares[n_users:] ** (self.item_length / 2)
            # Some of an item's length stays, because length is how propagation carries popularity.
            lengths = torch.cat([squares.new_ones(n_users), kept / kept.mean()])
            vectors = vectors * (lengths * squares.rsqrt())[:, None]
        users, items = vectors.split([n_users, len(vectors) - n_users])
        return users, items

    def _softmax_epochs(
        self, network: "_Network", edges: Edges, matrix: sparse.csr_array, rng: np.random.Generator
    ) -> "Epoch":
        negatives = self.negatives or (4096 if edges.n_items <= 4096 else 2048)
        loss = SoftmaxLoss(matrix, negatives, rng).to(network.embeddings.device)
        temperature = self.temperature or default_temperature(edges)

        def epoch() -> Iterator[Tensor]:
            users, items = self._vectors(network, edges.n_users)
            yield loss(users / temperature, items) + network.encoder.penalty(network.embeddings)

        return epoch

    def _bpr_epochs(
        self, network: "_Network", edges: Edges, matrix: sparse.csr_array, rng: np.random.Generator
    ) -> "Epoch":
        had = Sparse.of(matrix)

        def epoch() -> Iterator[Tensor]:
            order = rng.permutation(len(edges.user))
            negatives = draw_negatives(had, edges.user, rng)
            # A user who has had everything has no negative; the item against itself teaches
            # nothing.
            negatives = np.where(negatives < 0, edges.item, negatives)
            triples = np.stack([edges.user, edges.item + edges.n_users, negatives + edges.n_users])
            for nodes in (
                torch.from_numpy(triples[:, order])
                .to(network.embeddings.device)
                .split(self.batch, dim=1)
            ):
                vectors = network.encoder(network.embeddings).index_select(0, nodes.flatten())
                uses = (
                    torch.bincount(nodes.flatten(), minlength=len(network.embeddings))
                    / nodes.shape[1]
                )
                size = uses @ network.embeddings.square().sum(dim=1) / 2
                yield (
                    bpr(*vectors.chunk(3))
                    + self.l2 * size
                    + network.encoder.penalty(network.embeddings)
                )

        return epoch


Epoch = Callable[[], Iterator[Tensor]]


def default_temperature(edges: Edges) -> float:
    """Denser logs want softer scores. The constants were fitted on validation events."""
    return float(np.clip(0.11 * (edges.users_per_item() / 18) ** 0.4, 0.1, 0.18))


class _Network(nn.Module):
    def __init__(self, embeddings: Tensor, encoder: Encoder) -> None:
        super().__init__()
        self.embeddings, self.encoder = nn.Parameter(embeddings), encoder
