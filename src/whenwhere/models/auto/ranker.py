"""A learned ranker as plain arrays: a linear score, corrected by trees and a network."""

from dataclasses import dataclass, field

import numpy as np

from whenwhere.inference.scorer import require
from whenwhere.models.auto.network import Network, output
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.topk import best_of

_REFINED = 64


@dataclass
class Ranker:
    """Trees are complete and stored level by level: node n has children 2n + 1 and 2n + 2."""

    features: list[str]
    weights: Array  # (features,)
    splits: Array  # (trees, 2^depth - 1) which of the `inputs` each node tests
    thresholds: Array  # a value above it goes right
    leaves: Array  # (trees, 2^depth)
    network: Network = field(default_factory=Network.none)

    @staticmethod
    def linear(weights: dict[str, float]) -> "Ranker":
        none = np.empty((0, 0), np.float32)
        return Ranker(
            [*weights],
            np.array([*weights.values()], np.float32),
            none.astype(np.uint32),
            none,
            np.empty((0, 1), np.float32),
        )

    def bind(self, names: list[str]) -> "Ranker":
        """Find our features among the columns that `score` will be given."""
        self._columns = np.array([names.index(name) for name in self.features], np.uint32)
        trees, width = self.leaves.shape
        require(
            self.splits.shape == self.thresholds.shape == (trees, width - 1),
            width & (width - 1) == 0,
            self.splits.dtype == np.uint32 and self.splits.max(initial=0) <= len(self.features),
            self.weights.shape == self._columns.shape,
        )
        self.network.check(len(self.features) + 1)
        return self

    def linear_score(self, table: Array) -> Array:
        return _linear(table, self._columns, self.weights)

    def inputs(self, table: Array) -> Array:
        """What the trees and the network read: our features, then the linear score."""
        inputs = table.take(np.append(self._columns, 0), axis=1)
        inputs[:, -1] = self.linear_score(table)
        return inputs

    def score(self, table: Array, bounds: Array) -> Array:
        """Scores for the candidates of requests.

        The trees and the network reorder each request's best by the linear score.
        """
        scores = self.linear_score(table)
        if len(self.leaves) or len(self.network.last):
            trees = self.splits, self.thresholds, self.leaves
            _refine(table, bounds, scores, self._columns, *trees, self.network)
        return scores


@kernel
def _linear(table: Array, columns: Array, weights: Array) -> Array:
    scores, spread = np.empty(len(table), np.float32), np.zeros(table.shape[1], np.float32)
    for n, column in enumerate(columns):
        spread[column] = weights[n]
    for row in range(len(table)):
        total, line = np.float32(0), table[row]
        for column in range(len(spread)):
            total += spread[column] * line[column]
        scores[row] = total
    return scores


@kernel
def _refine(
    table: Array,
    bounds: Array,
    scores: Array,
    columns: Array,
    splits: Array,
    thresholds: Array,
    leaves: Array,
    network: Network,
) -> None:
    """Takes the rows down each tree together, a level at a time, so that no step waits on a
    branch.
    """
    inner, width = splits.shape[1], np.uint32(len(columns) + 1)
    values, nodes = np.empty(_REFINED * width, np.float32), np.empty(_REFINED, np.uint32)
    chosen, total, nothing = (
        np.empty(_REFINED, np.int32),
        np.empty(_REFINED, np.float32),
        np.zeros(len(scores), np.bool_),
    )
    wide, narrow = np.empty_like(network.first[0]), np.empty_like(network.last)
    for request in range(len(bounds) - 1):
        own = scores[bounds[request] : bounds[request + 1]]
        best_of(own, nothing, total, chosen)
        rows = np.uint32(min(len(own), _REFINED))
        for row in range(rows):
            line = table[bounds[request] + chosen[row]]
            for n in range(len(columns)):
                values[row * width + n] = line[columns[n]]
            values[row * width + len(columns)] = total[row]
        cut = total[rows - 1]
        for tree in range(len(leaves)):
            split, threshold, reached = splits[tree], thresholds[tree], 0
            for row in range(rows):
                nodes[row] = 0
            while reached < inner:
                for row in range(rows):
                    node = nodes[row]
                    nodes[row] = (
                        np.uint32(2) * node
                        + np.uint32(1)
                        + np.uint32(values[row * width + split[node]] > threshold[node])
                    )
                reached = 2 * reached + 1
            for row in range(rows):
                total[row] += leaves[tree, nodes[row] - np.uint32(inner)]
        lowest = np.float32(np.inf)
        for row in range(rows):
            total[row] += output(network, values[row * width :], wide, narrow)
            lowest = min(lowest, total[row])
        for row in range(len(own)):  # the others follow, in their linear order
            own[row] += lowest - cut - np.float32(0.01)
        for row in range(rows):
            own[chosen[row]] = total[row]
