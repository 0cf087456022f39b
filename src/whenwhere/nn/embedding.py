"""Models that end as one vector per user and per item."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from whenwhere.data.log import Log
from whenwhere.graphs.bipartite import Edges, normalised, truncated_svd
from whenwhere.inference.scorer import Scorer
from whenwhere.inference.scorers.pair_networks import Link
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.model import Dataset, Run, setting
from whenwhere.nn.loop import Trainable, choose_device, optimise, seeded
from whenwhere.nn.losses import SAMPLED, SoftmaxLoss
from whenwhere.nn.operators import as_array, gathered_dots, take
from whenwhere.training.targets import Usage, count_target
from whenwhere.util.arrays import Array, unit_rows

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
# For models that score pairs, and so learn from batches of edges and not from the whole graph.
SAMPLED_RECIPE = {"dim": 64, "batch": 16384, "lr": 0.02, "weight_lr": 0.01, "decay": 0.05}
SAMPLED_RECIPE |= {"epochs": 40, "check_every": 2, "averaging": 0.5, "l2": 1e-5}


class Encoder(nn.Module):
    """Embeddings (users + items, d) -> final vectors (users + items, any width)."""

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def penalty(self, embeddings: Tensor) -> Tensor | float:
        """Any further term of the loss. It is called after `forward`."""
        return 0.0

    def begin_epoch(self) -> None:
        """Draw or count whatever lasts for one epoch."""

    def scores(self, vectors: Tensor, users: Tensor, items: Tensor) -> Tensor:
        """(batch, candidates), for the nodes `users` (batch,) and `items` (batch, candidates)."""
        return gathered_dots(take(vectors, users), vectors, items)

    def link(self) -> Link | None:
        """What turns a pair of final vectors into a score, if that is not their dot product."""
        return None


class EmbeddingModel(Trainable):
    """Subclasses supply the encoder; the start, the losses and the scorer are shared."""

    preset: Literal["default", "paper"] = setting("default", "'paper' sets the published recipe.")
    loss: Literal["softmax", "bpr", "logistic", "squared"] = setting(
        "softmax",
        "Softmax over items; or, with drawn items, bpr, logistic, or squared to predict counts.",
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
    batch: int = setting(65536, "Edges per step, except for a softmax over the whole graph.", ge=1)
    l2: float = setting(
        1e-4, "With batches: weight of the squared embeddings.", search=(1e-6, 1e-2), ge=0
    )

    presets = {"paper": BPR_RECIPE}
    is_dot: ClassVar[bool] = True  # False if the encoder has a `link`

    @abstractmethod
    def encoder(self, edges: Edges, data: Dataset) -> Encoder: ...

    @property
    def _whole_graph(self) -> bool:
        return self.loss == "softmax" and self.is_dot

    def searchable(self) -> dict[str, Any]:
        idle = ("l2",) if self._whole_graph else ("temperature", "item_length")
        return {
            name: declared for name, declared in super().searchable().items() if name not in idle
        }

    def suited(self, nodes: int, run: Run) -> Self:
        # A step costs nodes x dim, so on a CPU a large graph gets narrower vectors and fewer steps.
        if self.preset == "paper" or choose_device(run.device).type != "cpu":
            return self
        most = max(15_000_000 // nodes, 20)
        return self.defaulted(
            dim=min(self.dim, max(10_000_000 // nodes // 16 * 16, 32)),
            epochs=min(self.epochs, most),
            check_every=min(self.check_every, max(most // 20, 5)),
            negatives=self.negatives if nodes < 400_000 else 512,
        )

    def memory(self, events: int, users: int, items: int) -> int:
        return 200 * events + 4 * self.dim * (users + items) * 24

    def predicted(self, data: Dataset) -> Log:
        """The events that the loss rewards. The encoder sees all of them regardless."""
        return data.log

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        device, rng = choose_device(run.device), run.rng()
        edges = Edges.of(data.log, *data.catalogue.shape)
        matrix = edges.matrix()
        with seeded(run.seed):
            network = _Network(self._first_embeddings(matrix, run, rng), self.encoder(edges, data))
        network.to(device)
        log = self.predicted(data)
        if self._whole_graph:
            if log.size < data.log.size:
                edges = Edges.of(log, *data.catalogue.shape)
                matrix = edges.matrix()
            epoch, largest = self._whole_graph_epochs(network, edges, matrix, rng), 0.0
        else:
            log = log if self.predicts_counts else log.without_context()
            usage = Usage.of(log, edges.n_items)
            epoch = self._sampled_epochs(network, log.user[usage.events], usage, edges.n_users, rng)
            largest = usage.largest * self.predicts_counts
        for _ in optimise(self, network, epoch, run):
            with torch.no_grad():
                users, items = map(as_array, self._vectors(network, edges.n_users))
            scorer = Vectors.trained_on(data.log, users, items)
            yield replace(scorer, link=network.encoder.link(), largest_count=largest)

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
        if self._whole_graph:
            squares = torch.linalg.vector_norm(vectors, dim=1).square() + 1e-12
            kept = squares[n_users:] ** (self.item_length / 2)
            # Some of an item's length stays, because length is how propagation carries popularity.
            lengths = torch.cat([squares.new_ones(n_users), kept / kept.mean()])
            vectors = vectors * (lengths * squares.rsqrt())[:, None]
        users, items = vectors.split([n_users, len(vectors) - n_users])
        return users, items

    def _whole_graph_epochs(
        self, network: "_Network", edges: Edges, matrix: sparse.csr_array, rng: np.random.Generator
    ) -> "Epoch":
        negatives = self.negatives or (4096 if edges.n_items <= 4096 else 2048)
        loss = SoftmaxLoss(matrix, negatives, rng).to(network.embeddings.device)
        temperature = self.temperature or default_temperature(edges)

        def epoch() -> Iterator[Tensor]:
            network.encoder.begin_epoch()
            users, items = self._vectors(network, edges.n_users)
            yield loss(users / temperature, items) + network.encoder.penalty(network.embeddings)

        return epoch

    def _sampled_epochs(
        self, network: "_Network", user: Array, usage: Usage, n_users: int, rng: np.random.Generator
    ) -> "Epoch":
        (loss, drawn), embeddings, encoder = SAMPLED[self.loss], network.embeddings, network.encoder
        target = count_target(usage.counts.data, usage.largest)

        def epoch() -> Iterator[Tensor]:
            encoder.begin_epoch()
            order = rng.permutation(len(user))
            for rows in np.split(order, range(self.batch, len(order), self.batch)):
                listed = np.column_stack(
                    [usage.counts.indices[rows], usage.draw_unused(rows, drawn, rng)]
                )
                users, items, wanted = (
                    torch.from_numpy(array).to(embeddings.device)
                    for array in (user[rows].astype(np.int64), listed + n_users, target[rows])
                )
                uses = torch.bincount(
                    torch.cat([users, items.flatten()]), minlength=len(embeddings)
                )
                size = (uses / len(rows)) @ embeddings.square().sum(dim=1) / 2
                scores = encoder.scores(encoder(embeddings), users, items)
                yield loss(scores, wanted) + self.l2 * size + encoder.penalty(embeddings)

        return epoch


Epoch = Callable[[], Iterator[Tensor]]


def default_temperature(edges: Edges) -> float:
    """Denser logs want softer scores. The constants were fitted on validation events."""
    return float(np.clip(0.11 * (edges.users_per_item() / 18) ** 0.4, 0.1, 0.18))


class _Network(nn.Module):
    def __init__(self, embeddings: Tensor, encoder: Encoder) -> None:
        super().__init__()
        self.embeddings, self.encoder = nn.Parameter(embeddings), encoder
