"""The prediction layer (eq. 23)."""

from dataclasses import dataclass

import numpy as np

from whenwhere.arrays import Array
from whenwhere.parallel import kernel
from whenwhere.scorers.base import require


@dataclass
class Head:
    """An MLP whose first layer is split by input, so that each part is computed once.

    Every first-layer part has one more column, which goes straight to the output.
    """

    user: Array  # (d, hidden + 1)
    context: Array
    item: Array
    counts: Array  # (counts, hidden + 1)
    totals: Array  # (3, hidden + 1): the user's events, the item's events and the item's users
    bias: Array
    second: Array  # (hidden + 1, upper), its bias last
    last: Array  # (upper,)
    product: float  # weight of the dot product (user + context) . item
    for_strangers: Array  # (2,) further weights of the item's totals, for a user with no events

    def __post_init__(self) -> None:
        require(
            self.second.shape == (len(self.bias), len(self.last)),
            self.item.shape[1] == len(self.bias),
        )

    def upper(self, items: Array, request: Array, n_items: int) -> Array:
        """Outputs, from the items' first-layer parts (hidden + 1, items) and the request's."""
        return _upper(items, request.astype(np.float32), self.second, self.last, n_items)


@kernel
def _upper(items: Array, request: Array, second: Array, last: Array, n_items: int) -> Array:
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
