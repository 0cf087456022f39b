"""A filter for what comes next, which needs no training."""

from collections.abc import Iterator

import numpy as np

from whenwhere.graphs.sparse import Sparse
from whenwhere.graphs.transitions import Sequences, exact_transitions, sparse_transitions
from whenwhere.inference.scorer import Scorer
from whenwhere.inference.scorers.next_item import NextItemWeights
from whenwhere.model import Dataset, Model, Run, setting


class NextItem(Model):
    """Each event's item regressed on the user's latest items before it."""

    name = "next-item"
    is_random = False

    window: int = setting(20, "How many of the latest items count.", search=(5, 50), ge=1, le=1000)
    fading: float = setting(
        1.0, "The nth latest item weighs n to minus this power.", search=(0.3, 1.5), ge=0, le=10
    )
    l2: float = setting(100.0, "Ridge penalty.", search=(10.0, 2000.0), ge=0.01)
    exact_up_to: int = setting(
        6000, "The most items for the exact solution, which takes 4 bytes per pair.", ge=0
    )
    neighbours: int = setting(
        100, "Above that, how many items each is regressed on.", search=(50, 400), ge=1
    )

    def memory(self, events: int, users: int, items: int) -> int:
        return 160 * events + items * (
            8 * items if items <= self.exact_up_to else 40 * self.neighbours
        )

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        sequences = Sequences.of(data.log, data.catalogue.shape[1], self.window)
        steps = np.arange(1, self.window + 1, dtype=np.float32) ** -self.fading
        if sequences.n_items <= self.exact_up_to:
            yield NextItemWeights(exact_transitions(sequences, steps, self.l2), None, steps)
        else:
            weights = sparse_transitions(sequences, steps, self.l2, self.neighbours)
            yield NextItemWeights(Sparse.of(weights), None, steps)
