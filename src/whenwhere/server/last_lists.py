"""The list last served to each user, in a table of fixed size that all workers share."""

import fcntl
import mmap
import os
import struct
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whenwhere.data.vocabulary import key_of
from whenwhere.util.arrays import Array

ROWS, WIDTH = 2**16, 100  # lists, and the items kept of each
_ROW = np.dtype([("user", np.int64), ("tombstone", np.int64), ("items", np.uint32, WIDTH)])
_HEADER = 8  # bytes, for the journal position up to which events have been counted
_LOW_BITS = 2**32 - 1
# By the length of the list. The padding erases the rest of the row's earlier list.
_PACKINGS = [struct.Struct(f"qq{size}I{4 * (WIDTH - size)}x") for size in range(WIDTH + 1)]


def _hashes(keys: Iterable[str]) -> Array:
    return np.fromiter(map(hash, keys), np.int64)


class LastLists:
    """Holds hashes and never ids. Python's own `hash` is quick, and has a new key in each run.

    A user's hash picks the row, and a new list overwrites whoever had that row. Workers that open
    the same `path` share the table, and must have the same PYTHONHASHSEED. A row also holds
    its user's tombstone, since that is all that a forgetting tells of them.
    """

    def __init__(self, tombstone_of: Callable[[str], str], path: Path | None = None) -> None:
        self._tombstone_of = tombstone_of
        with path.open("a+b") if path else tempfile.TemporaryFile() as file:
            file.truncate(_HEADER + ROWS * _ROW.itemsize)
            self._memory, self._file = mmap.mmap(file.fileno(), 0), os.dup(file.fileno())
        weakref.finalize(self, os.close, self._file)
        self._counted = np.frombuffer(self._memory, np.int64, 1)
        self._rows = np.frombuffer(self._memory, _ROW, ROWS, _HEADER)
        self._lock = threading.Lock()

    def remember(self, user: str, items: Sequence[Any]) -> None:
        hashed = hash(user)
        start = _HEADER + hashed % ROWS * _ROW.itemsize
        holder, tombstone = _PACKINGS[0].unpack_from(self._memory, start)
        if holder != hashed:
            tombstone = hash(self._tombstone_of(user))
        keys = items[:WIDTH]
        if keys and not isinstance(keys[0], str):
            keys = [*map(key_of if isinstance(keys[0], float) else str, keys)]
        _PACKINGS[len(keys)].pack_into(
            self._memory, start, hashed, tombstone, *[hash(key) & _LOW_BITS for key in keys]
        )

    def count(
        self, positions: Sequence[int], users: Iterable[str], items: Iterable[str]
    ) -> tuple[int, int]:
        """Of these events: how many are by a user with a list, and how many were in that list.

        Every worker sees every event. Only the first to bring it here has it counted.
        """
        with self._lock:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                if positions[-1] <= self._counted[0]:
                    return 0, 0
                hashed = _hashes(users)
                rows = hashed % ROWS
                due = (self._rows["user"][rows] == hashed) & (positions > self._counted[0])
                self._counted[0] = positions[-1]
                lists = self._rows["items"][rows[due]]
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)
        if not len(lists):
            return 0, 0
        listed = lists == _hashes(items)[due, None].astype(np.uint32)
        return len(lists), int(listed.any(axis=1).sum())

    def drop(self, user: str) -> None:
        self._rows[hash(user) % ROWS] = 0

    def forget(self, tombstones: Iterable[str] | None) -> None:
        """Erase the lists of the users with these tombstones. None erases all."""
        held = self._rows["tombstone"]
        self._rows[held != 0 if tombstones is None else np.isin(held, _hashes(tombstones))] = 0
