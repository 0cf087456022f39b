"""Scorers that only count."""

from dataclasses import dataclass

import numpy as np

from whenwhere.inference.reasons import Reason
from whenwhere.inference.scorer import Filters, Ranked, Requests, Scorer


@dataclass
class Popularity(Scorer):
    """Items by their number of events."""

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        table = np.empty((requests.size, self.history.n_items), np.float32)
        table[:1] = self.history.popularity
        table[1:] = table[:1]
        items, scores = filters.best(table, requests.past, k)
        return Ranked.because(Reason.POPULAR, items, scores)  # `rank` checks that they are


@dataclass
class OwnCounts(Scorer):
    """Items by the user's own number of events, with popularity breaking ties."""

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        past, popularity = requests.past, self.history.popularity
        owner, rows = past.flat()
        pairs, pair = np.unique(owner << 32 | past.events.item[rows], return_inverse=True)
        counts, item = np.bincount(pair, past.events.take(rows).occasions), pairs & 0xFFFFFFFF
        # Ranked by position, since a sum of count and popularity would round in 32 bits.
        position = np.empty(len(pairs), np.float32)
        position[np.lexsort((-item, popularity[item], counts))] = np.arange(len(pairs))
        table = np.full((requests.size, len(popularity)), -np.inf, np.float32)
        table[pairs >> 32, item] = position
        items, _ = filters.best(table, past, k)
        table[pairs >> 32, item] = counts
        return Ranked.because(Reason.USED, items, np.take_along_axis(table, items, axis=1))
