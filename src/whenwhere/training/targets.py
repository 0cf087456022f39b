"""What a regression on counts aims at, for training and for MAE and RMSE."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whenwhere.data.contexts import CELL_DEGREES, PERIOD_STARTS, context_parts, distinct_rows
from whenwhere.data.log import Log
from whenwhere.graphs.sparse import Sparse
from whenwhere.training.negatives import draw_negatives
from whenwhere.util.arrays import Array, offsets

ZEROS = 4  # items drawn as unused for each used one


def count_target(counts: Array, largest: float) -> Array:
    """log(1 + count), scaled so that the largest count in training is 1."""
    return np.minimum(np.log1p(counts) / np.log1p(largest), 1).astype(np.float32)


class Usage(NamedTuple):
    """A log's distinct (user, context, item) triples. They are the entries of `counts`."""

    counts: Sparse  # a row per (user, context), a column per item
    row: Array  # of each triple
    events: Array  # one event of each triple

    @staticmethod
    def of(
        log: Log,
        n_items: int,
        degrees: float = CELL_DEGREES,
        periods: Sequence[int] = PERIOD_STARTS,
    ) -> "Usage":
        _, row = distinct_rows(np.column_stack([log.user, context_parts(log, degrees, periods)]))
        _, events, triple = np.unique(row << 32 | log.item, return_index=True, return_inverse=True)
        uses = np.bincount(triple, log.occasions).astype(np.float32)
        counts = Sparse(offsets(np.bincount(row[events])), log.item[events], uses, n_items)
        return Usage(counts, row[events], events)

    @property
    def largest(self) -> float:
        return float(self.counts.data.max())

    def draw_unused(self, triples: Array, each: int, rng: np.random.Generator) -> Array:
        """(triples, each) items that the user did not use in that context.

        Where there is none, the triple's own item stands in.
        """
        drawn = draw_negatives(self.counts, np.repeat(self.row[triples], each), rng).reshape(
            -1, each
        )
        return np.where(drawn < 0, self.counts.indices[triples, None], drawn)
