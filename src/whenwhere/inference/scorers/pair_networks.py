"""Scores of a user's and an item's vector that are more than their dot product."""

from dataclasses import dataclass

import numpy as np

from whenwhere.inference.scorer import require
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel


@dataclass
class Perceptron:
    """A dot product of the vectors' first parts, plus an MLP of the sum of their last parts."""

    second: Array  # (hidden + 1, upper)
    last: Array  # (upper,)

    def check(self, width: int) -> None:
        require(0 < len(self.second) <= width, self.second.shape[1:] == self.last.shape)

    def scores(self, query: Array, columns: Array) -> Array:
        """One user's vector (width,) against items' (width, items)."""
        cut = len(query) - len(self.second)
        deep = upper_layers(columns[cut:], query[cut:], self.second, self.last, columns.shape[1])
        return np.asarray(query[:cut] @ columns[:cut] + deep)


@dataclass
class Memory:
    """The pair's elementwise product p attends over slots: sum_k softmax(keys p)_k (values p)_k."""

    keys: Array  # (slots, width)
    values: Array

    def check(self, width: int) -> None:
        require(self.keys.shape == self.values.shape, self.keys.shape[1] == width)

    def scores(self, query: Array, columns: Array) -> Array:
        logits, read = np.split((np.vstack([self.keys, self.values]) * query) @ columns, 2)
        weights = np.exp(logits - logits.max(axis=0))
        return np.asarray((weights * read).sum(axis=0) / weights.sum(axis=0))


Link = Perceptron | Memory


@kernel
def upper_layers(items: Array, request: Array, second: Array, last: Array, n_items: int) -> Array:
    """An MLP's outputs, from its first layer's parts: `items` (hidden + 1, items) and `request`.

    The last row of both goes straight to the output. `second` has its bias last.
    """
    hidden, zero = len(request) - 1, np.float32(0)
    scores, first, unit = (
        np.empty(n_items, np.float32),
        np.zeros((hidden + 3, 256), np.float32),
        np.empty(256, np.float32),
    )
    weights = np.zeros((hidden + 3, len(last)), np.float32)
    for row in range(hidden):
        for column in range(len(last)):
            weights[row, column] = second[row, column]
    # A block of items at a time, with the item as the innermost index, keeps it all in SIMD.
    for start in range(0, n_items, 256):
        total = scores[start : start + 256]
        for row in range(hidden):
            part, active = items[row, start : start + 256], first[row]
            for n in range(len(total)):
                active[n] = max(part[n] + request[row], zero)
        for n in range(len(total)):
            total[n] = items[hidden, start + n] + request[hidden]
        for column in range(len(last)):
            for n in range(256):
                unit[n] = second[hidden, column]
            for row in range(0, hidden, 4):
                a, b, c, d = first[row], first[row + 1], first[row + 2], first[row + 3]
                wa, wb, wc, wd = (
                    weights[row, column],
                    weights[row + 1, column],
                    weights[row + 2, column],
                    weights[row + 3, column],
                )
                for n in range(256):
                    unit[n] += wa * a[n] + wb * b[n] + wc * c[n] + wd * d[n]
            for n in range(len(total)):
                total[n] += last[column] * max(unit[n], zero)
    return scores
