"""Graph filters, which need no training. R is the users x items matrix of who has had what."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from whenwhere.data.log import DAY
from whenwhere.errors import WhenwhereError
from whenwhere.graphs.bipartite import Edges, inverse_power, normalised, truncated_svd
from whenwhere.graphs.item_weights import exact_weights, sparse_weights
from whenwhere.graphs.sparse import Sparse
from whenwhere.inference.scorer import Scorer
from whenwhere.inference.scorers.graph_filters import FLOOR, ItemWeights, Spectral
from whenwhere.model import Dataset, Model, Run, setting
from whenwhere.util.arrays import Array, offsets, position_in_group


class Filter(Model):
    """The two settings that make any filter aware of time."""

    window: int | None = setting(
        None,
        "Relate only items that a user had within this many items of each other in time.",
        ge=2,
    )
    half_life: float | None = setting(
        None, "Days in which an event's weight halves, down to a tenth.", gt=0
    )

    def matrix(self, data: Dataset) -> tuple[sparse.csr_array, Array]:
        """R, or its time-aware form, and whose each row is."""
        edges = Edges.of(data.log, *data.catalogue.shape)
        if (self.window or self.half_life) and not data.log.has_time:
            raise WhenwhereError(
                f"{self.name}: window and half_life need times, and this log has none."
            )
        weight = np.ones(len(edges.user), np.float32)
        if self.half_life:
            weight[:] = FLOOR + (1 - FLOOR) * 0.5 ** (
                (edges.time.max() - edges.time) / (self.half_life * DAY)
            )
        row, item, row_user = edges.user, edges.item, np.arange(edges.n_users)
        if self.window:
            # Two sets of windows, the second shifted by half, so that no close pair is always
            # parted.
            order, degree = np.lexsort((edges.time, edges.user)), np.bincount(edges.user)
            windows = degree // self.window + 2
            first, position = offsets(windows)[edges.user], position_in_group(degree)
            shifted = [first + (position + shift) // self.window for shift in (0, self.window // 2)]
            row = np.concatenate([shifted[0], shifted[1] + windows.sum()])
            item, weight = np.tile(item[order], 2), np.tile(weight[order], 2)
            row_user = np.tile(np.repeat(np.arange(len(degree)), windows), 2)
        return sparse.csr_array(
            (weight, (row, item)), shape=(len(row_user), edges.n_items)
        ), row_user


class Ease(Filter):
    """Each item regressed on the others (Steck 2019), exactly or on its nearest neighbours."""

    name = "ease"
    is_random = False

    l2: float | None = setting(
        None, "Ridge penalty. By default, the mean users per item.", search=(1.0, 2000.0), gt=0
    )
    dropout: float = setting(1.2, "Further penalty, per user of an item.", search=(0.0, 6.0), ge=0)
    activity: float = setting(
        0.3, "Users weigh their number of items to minus this power.", search=(0.0, 0.8), ge=0
    )
    damping: float = setting(
        0.1, "Scores are divided by the item's users to this power.", search=(0.0, 0.4), ge=0
    )
    exact_up_to: int = setting(
        12_000, "The most items for the exact solution, which takes 4 bytes per pair.", ge=0
    )
    neighbours: int = setting(
        100, "Above that, how many items each is regressed on.", search=(50, 400), ge=1
    )

    def memory(self, events: int, users: int, items: int) -> int:
        return 160 * events + items * (
            12 * items if items <= self.exact_up_to else 40 * self.neighbours
        )

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        matrix, _ = self.matrix(data)
        users = matrix.sum(axis=0)
        weighted = normalised(matrix, self.activity / 2, 0)
        weighted *= np.sqrt(matrix.power(2).sum() / weighted.power(2).sum())
        penalty = (self.l2 or users[users > 0].mean()) + self.dropout * weighted.power(2).sum(
            axis=0
        )
        damping = inverse_power(users / users.mean(), self.damping)
        weights: Array | Sparse
        if matrix.shape[1] <= self.exact_up_to:
            weights = exact_weights(weighted, penalty)
            weights *= damping
            weights *= inverse_power(damping, 1)[:, None]
        else:
            found = sparse_weights(weighted, penalty, self.neighbours)
            weights = Sparse.of(
                sparse.diags_array(inverse_power(damping, 1)) @ found @ sparse.diags_array(damping)
            )
        yield ItemWeights(weights, self.half_life)


class SpectralFilter(Filter):
    usual_rank: ClassVar[int] = 256

    rank: int | None = setting(
        None,
        "Singular vectors in the ideal low-pass part. By default it follows the log's size.",
        search=(16, 1024),
        ge=1,
    )
    ideal: float = setting(0.3, "Weight of that part.", search=(0.0, 1.0), ge=0)

    def memory(self, events: int, users: int, items: int) -> int:
        return 160 * events + 16 * (self.rank or self.usual_rank) * (users + items)

    def spectral(
        self, data: Dataset, run: Run, coefficients: Array, powers: tuple[float, float]
    ) -> Spectral:
        matrix, row_user = self.matrix(data)
        graph, degree = normalised(matrix), matrix.sum(axis=0)
        # Past a small share of the spectrum, the low-pass part passes noise too.
        rank = self.rank or int(np.clip(min(graph.shape) // 50, 8, self.usual_rank))
        vectors = truncated_svd(graph, rank, run.rng())[2]
        vectors *= self.ideal**0.5 * inverse_power(degree, -powers[1])[:, None]
        return Spectral(
            Sparse.of(graph),
            coefficients.astype(np.float32),
            inverse_power(degree, -powers[0]),
            vectors,
            inverse_power(degree, 2 * powers[1]),
            self.half_life,
            row_user.astype(np.int32),
        )


class GfCf(SpectralFilter):
    """A linear filter plus an ideal low-pass one (Shen et al. 2021)."""

    name = "gf-cf"

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        # r (P + ideal Di^-1/2 V V' Di^1/2), where P = N'N = (1 - x) / 2 for x = I - 2P.
        yield self.spectral(data, run, np.array([0.5, -0.5]), (0, 0.5))


class ChebyCf(SpectralFilter):
    """A Chebyshev fit of a filter with a plateau, plus an ideal low-pass one (Kim et al. 2025)."""

    name = "chebycf"
    usual_rank = 512

    ideal: float = setting(0.2, "Weight of that part.", search=(0.0, 1.0), ge=0)
    order: int = setting(8, "Degree of the polynomial.", search=(2, 12), ge=1, le=64)
    flatness: float = setting(1.5, "phi: how wide the plateau is.", search=(1.0, 10.0), gt=0)
    popularity: float = setting(
        0.4, "b: the power of item degrees around the filter.", search=(0.0, 0.6), ge=0
    )

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        # r Di^-b [h(I - 2P) + ideal V V'] Di^b
        x = chebyshev.chebpts1(self.order + 1)
        plateau = chebyshev.chebfit(
            x, 0.5 - 0.5 * np.sign(x) * np.abs(x) ** self.flatness, self.order
        )
        yield self.spectral(data, run, plateau, (self.popularity, self.popularity))
