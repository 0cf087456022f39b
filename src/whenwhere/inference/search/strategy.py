"""Finding the items with the highest dot products: exactly, or from a shortlist."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from whenwhere.data.log import Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.scorer import Filters
from whenwhere.inference.search.approximate import K, Quantised
from whenwhere.inference.search.exact import Tiles, best_products
from whenwhere.util.arrays import Array

_SPARE = 16  # further items from an accelerator, which rounds differently
_LONGEST = 20_000  # of shortlists; past this, the exact search is as fast
_FEW = 1 / 16  # of the items; if no more are allowed, scoring just those beats any scan
_NONE = np.empty((1, 0), np.int32)


class Search:
    """Over the `trained` rows of `vectors`, and any that are folded in later."""

    def __init__(self, vectors: Array, trained: Array, index: Quantised | None) -> None:
        self.vectors, self.trained, self.index = vectors, trained, index
        self.folded = np.empty(0, np.int32)
        # While set: (queries, size) -> each one's best trained items.
        self.accelerator: Callable[[Array, int], Array] | None = None

    @cached_property
    def _tiles(self) -> Tiles:
        return Tiles.of(self.vectors, np.flatnonzero(self.trained))

    @cached_property
    def _no_tiles(self) -> Tiles:
        return Tiles.of(self.vectors[:0], np.empty(0, np.int64))

    def exact(
        self, queries: Array, past: Spans[Log], filters: Filters, k: int
    ) -> tuple[Array, Array]:
        return best_products(
            queries, self.vectors, self._tiles, _NONE, self.folded, past, filters, k
        )[:2]

    def _among(
        self, listed: Array, queries: Array, past: Spans[Log], filters: Filters, k: int
    ) -> tuple[Array, Array, Array]:
        return best_products(
            queries, self.vectors, self._no_tiles, listed, self.folded, past, filters, k
        )

    def best(
        self, queries: Array, past: Spans[Log], filters: Filters, k: int
    ) -> tuple[Array, Array]:
        """Each query's best k allowed (items, scores). A query of zeros gets none."""
        share = 1 - np.count_nonzero(filters.blocked) / (len(filters.blocked) + 1)
        if share <= _FEW:
            few = np.flatnonzero(self.trained & ~filters.blocked[: len(self.trained)])
            return self._among(few.astype(np.int32)[None], queries, past, filters, k)[:2]
        if self.accelerator is None and self.index is None:
            return self.exact(queries, past, filters, k)
        # A shortlist is longer by what the filters are likely to take from it.
        wanted = k + _SPARE if self.accelerator or not self.index else max(k, K) * self.index.depth
        own = filters.stop - filters.start + (past.stop - past.start) * (not filters.repeats)
        sizes = np.ceil(wanted / share).astype(np.int64) + own
        sizes[sizes > _LONGEST] = 0
        listed = np.full((len(queries), sizes.max()), -1, np.int32)
        if self.accelerator is not None:
            found = self.accelerator(queries, listed.shape[1])
            listed[:, : found.shape[1]] = found
        elif self.index is not None:
            for row in np.flatnonzero(sizes):
                listed[row, : sizes[row]] = self.index.shortlist(queries[row], int(sizes[row]))
        listed[~self.trained[listed]] = -1
        items, scores, allowed = self._among(listed, queries, past, filters, k)
        # Where they took much more, the best that are left may lie beyond it.
        again = np.flatnonzero(
            (allowed < max(0.75 * wanted, k + _SPARE // 2)) & queries.any(axis=1)
        )
        if len(again):
            items[again], scores[again] = self.exact(
                queries[again], past.take(again), filters.take(again), k
            )
        return items, scores
