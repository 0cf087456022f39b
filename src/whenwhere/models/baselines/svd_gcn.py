"""SVD-GCN-S (Peng, Sugiyama and Mine 2022)."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy import sparse

from whenwhere.graphs.bipartite import Edges, inverse_power, truncated_svd
from whenwhere.inference.scorer import Scorer
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.model import Dataset, Model, Run, setting

_MOST_NUMBERS = 30_000_000


class SvdGcn(Model):
    """The graph's top singular vectors, weighted by their values. It needs no training."""

    name = "svd-gcn"
    presets = {
        "paper": {"rank": 90, "smoothing": 4.0, "sharpness": 6.0, "balance": 0.0, "sweeps": 10}
    }

    preset: Literal["default", "paper"] = setting("default", "'paper' sets the published recipe.")
    rank: int | None = setting(
        None,
        "K: singular vectors kept. By default it follows the log's size.",
        search=(16, 512),
        ge=1,
        le=4096,
    )
    smoothing: float = setting(15.0, "a: added to every degree.", search=(0.5, 100.0), ge=0)
    sharpness: float | None = setting(
        None,
        "b: a vector weighs exp(b sigma). By default, the first then weighs 4 times the last.",
        search=(0.0, 10.0),
        ge=0,
    )
    balance: float = setting(
        0.5,
        "How far an item vector's length is moved towards what its number of users suggests.",
        search=(0.0, 1.0),
        ge=0,
        le=1,
    )
    sweeps: int = setting(6, "Rounds of subspace iteration for the vectors.", ge=1, le=100)

    def rank_for(self, users: int, items: int) -> int:
        # The useful part of the spectrum grows with the graph, until its vectors cost too much.
        usual = min(min(users, items) // 60, _MOST_NUMBERS // (users + items))
        return self.rank or int(np.clip(usual, 32, 512))

    def memory(self, events: int, users: int, items: int) -> int:
        return 160 * events + 16 * self.rank_for(users, items) * (users + items)

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        # (Du + a)^-1/2 R (Di + a)^-1/2 = P diag(sigma) Q'
        matrix = Edges.of(data.log, *data.catalogue.shape).matrix()
        degrees = matrix.sum(axis=1), matrix.sum(axis=0)
        rows, columns = (
            sparse.diags_array(inverse_power(degree + self.smoothing, 0.5)) for degree in degrees
        )
        rank = self.rank_for(*(int(np.count_nonzero(degree)) for degree in degrees))
        left, values, right = truncated_svd(rows @ matrix @ columns, rank, run.rng(), self.sweeps)
        usual = np.log(4) / max(values[0] - values[-1], 0.01)
        sharpness = usual if self.sharpness is None else self.sharpness
        weights = np.exp(sharpness * (values - values[0]))  # a common factor changes no list
        right *= weights
        # Items in tight clusters fill the top of the spectrum, and would crowd out the others.
        excess = np.linalg.norm(right, axis=1) * inverse_power(degrees[1] + self.smoothing, 0.4)
        right *= inverse_power(excess, self.balance)[:, None]
        yield Vectors.trained_on(data.log, left * weights, right)
