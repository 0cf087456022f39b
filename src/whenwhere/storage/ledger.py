"""The events that came after the fit, as their sources gave them.

Rows of the fit's log are here only where they were matched or cancelled. The model's history
holds the rest, so a model that never changed has an empty ledger.
"""

import numpy as np

from whenwhere.storage.rows import NONE, pair_keys
from whenwhere.util.arrays import Array, among, ranges, with_room

_UNSORTED = 2048  # the most new rows that a lookup scans before they join the index


class Ledger:
    """Rows in the order of arrival, which are quick to append and to find by user and item."""

    def __init__(self, rows: Array) -> None:
        self._rows, self._size = rows, len(rows)
        self._sorted_pairs = self._sorted_rows = np.empty(0, np.int64)
        self._new_pairs = pair_keys(rows["user"], rows["item"])

    @property
    def rows(self) -> Array:
        rows = self._rows[: self._size]
        return np.asarray(rows[rows["source"] != NONE])

    def find(self, pairs: Array) -> tuple[Array, Array]:
        """The positions and the rows with these distinct keys of a user and an item."""
        self.index()
        return self._between(pairs, pairs + 1, among(self._new_pairs, pairs))

    def find_user(self, user: int) -> tuple[Array, Array]:
        low = np.array([user << 32])
        return self._between(low, low + 2**32, self._new_pairs >> 32 == user)

    def _between(self, low: Array, high: Array, new: Array) -> tuple[Array, Array]:
        start, stop = np.searchsorted(self._sorted_pairs, [low, high])
        found = np.sort(self._sorted_rows[ranges(start, stop - start)])
        found = np.append(found, len(self._sorted_rows) + np.flatnonzero(new))
        found = found[self._rows["source"][found] != NONE]
        return found, self._rows.take(found)

    def index(self) -> None:
        if len(self._new_pairs) > _UNSORTED:
            order = np.argsort(self._new_pairs)
            pairs, rows = self._new_pairs[order], order + len(self._sorted_rows)
            places = np.searchsorted(self._sorted_pairs, pairs)
            self._sorted_pairs = np.insert(self._sorted_pairs, places, pairs)
            self._sorted_rows = np.insert(self._sorted_rows, places, rows)
            self._new_pairs = pairs[:0]

    def append(self, rows: Array) -> None:
        self._rows = with_room(self._rows, self._size + len(rows))
        self._rows[self._size : self._size + len(rows)] = rows
        self._size += len(rows)
        self._new_pairs = np.append(self._new_pairs, pair_keys(rows["user"], rows["item"]))

    def mark_logged(self, positions: Array) -> None:
        self._rows["logged"][positions] = True

    def erase(self, positions: Array) -> None:
        self._rows[positions] = 0
