"""The prediction layer (eq. 23)."""

from dataclasses import dataclass

import numpy as np

from whenwhere.inference.scorer import require
from whenwhere.inference.scorers.pair_networks import upper_layers
from whenwhere.util.arrays import Array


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
        return upper_layers(items, request.astype(np.float32), self.second, self.last, n_items)
