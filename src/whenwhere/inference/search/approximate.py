"""An approximate index for very large catalogues: Faiss's scan of 4-bit product codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from whenwhere.inference.scorer import require
from whenwhere.util.arrays import Array

FROM_ITEMS = 500_000  # below this, the exact search is about as fast
K = 20
_RECALL, _TRAINED_ON = 0.995, 20_000
_DEPTHS = (10, 20, 40, 80, 160, 320)


@dataclass
class Quantised:
    """Each pair of columns is one of 16 centres. Plain arrays, since Faiss's own files are not
    safe to read from a stranger.
    """

    centres: Array  # (pairs, 16, 2)
    codes: Array  # (items, half the pairs, rounded up) uint8
    depth: int  # items to shortlist for each that is wanted

    @staticmethod
    def of(vectors: Array, queries: Array, best: Array) -> "Quantised | None":
        """With the least depth that finds nearly all of these queries' `best` K.

        None if none does.
        """
        index = _empty_index((vectors.shape[1] + 1) // 2)
        index.pq.cp.min_points_per_centroid = 1
        index.train(_even(vectors[:: len(vectors) // _TRAINED_ON + 1]))
        codes = np.vstack([index.sa_encode(_even(part)) for part in np.array_split(vectors, 16)])
        centres = _faiss().vector_to_array(index.pq.centroids).reshape(-1, 16, 2)
        found = Quantised(centres, codes, _DEPTHS[-1])
        lists = (found.shortlist(query, K * found.depth) for query in queries)
        hits = np.array(
            [np.isin(listed, wanted) for listed, wanted in zip(lists, best, strict=True)]
        )
        for found.depth in _DEPTHS:
            if hits[:, : K * found.depth].sum() >= _RECALL * np.count_nonzero(best >= 0):
                return found
        return None

    def check(self, items: int, width: int) -> None:
        pairs = (width + 1) // 2
        require(
            self.centres.shape == (pairs, 16, 2) and self.centres.dtype == np.float32,
            self.codes.shape == (items, (pairs + 1) // 2) and self.codes.dtype == np.uint8,
            0 < self.depth <= _DEPTHS[-1],
        )

    @cached_property
    def _index(self) -> Any:
        index = _empty_index(len(self.centres))
        _faiss().copy_array_to_vector(self.centres.ravel(), index.pq.centroids)
        index.is_trained = True
        index.add_sa_codes(self.codes)
        return _faiss().IndexPQFastScan(index), index  # the first points into the second

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def shortlist(self, query: Array, size: int) -> Array:
        """Roughly the best items, best first; -1 past the end of the catalogue."""
        return np.asarray(self._index[0].search(_even(query[None]), size)[1][0], np.int32)


def _faiss() -> Any:
    import faiss

    return faiss


def _empty_index(pairs: int) -> Any:
    return _faiss().IndexPQ(2 * pairs, pairs, 4, _faiss().METRIC_INNER_PRODUCT)


def _even(vectors: Array) -> Array:
    return np.pad(vectors, ((0, 0), (0, 1))) if vectors.shape[1] % 2 else vectors
