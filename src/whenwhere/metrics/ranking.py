"""Ranking metrics, all from one matrix of hits."""

import numpy as np

from whenwhere.util.arrays import Array, among

METRICS = ("recall", "ndcg", "precision", "f1", "hit_rate", "mrr")


def find_hits(lists: Array, request: Array, item: Array) -> Array:
    """Which places of `lists` (requests, k) hold one of the wanted (request, item) pairs."""
    shown = np.arange(len(lists))[:, None] << 32 | np.maximum(lists, 0)
    return np.asarray(among(shown, request.astype(np.int64) << 32 | item) & (lists >= 0))


def measure(hits: Array, n_wanted: Array) -> dict[str, Array]:
    """Each metric for each request, given (requests, k) hits and how many items each wanted."""
    k = hits.shape[1]
    discount = 1 / np.log2(np.arange(2, k + 2))
    found = hits.sum(axis=1)
    return {
        "recall": found / n_wanted,
        "ndcg": hits @ discount / np.cumsum(discount)[np.minimum(n_wanted, k) - 1],
        "precision": found / k,
        "f1": 2 * found / (k + n_wanted),
        "hit_rate": (found > 0).astype(np.float64),
        "mrr": (found > 0) / (hits.argmax(axis=1) + 1),
    }
