"""What a server's writers share: commits between threads, and their result between processes."""

import mmap
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from whenwhere.storage.entries import Change
from whenwhere.util.files import lock_for


class GroupCommit:
    """Changes that arrive during a commit share the next one, and so its waits for the disk."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._queue: list[tuple[Sequence[Change], Future[list[int]]]] = []

    def store(
        self, changes: Sequence[Change], commit: Callable[[list[Change]], list[int]]
    ) -> list[int]:
        """The part of `commit`'s result that is for these changes."""
        self._queue.append((changes, stored := Future[list[int]]()))
        with self.lock:
            if not stored.done():
                waiting = [self._queue.pop(0) for _ in range(len(self._queue))]
                try:
                    positions = iter(commit([change for batch, _ in waiting for change in batch]))
                    for batch, future in waiting:
                        future.set_result([next(positions) for _ in batch])
                except Exception as error:
                    for _, future in waiting:
                        future.set_exception(error)
        return stored.result()


class Acknowledged:
    """The last position that any worker has acknowledged, in memory that they share.

    Each request compares it with its own model's, which takes no query.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path, self._lock = folder and folder / "acknowledged", threading.Lock()
        if self._path is None:
            self._memory = mmap.mmap(-1, 8)
            return
        with self._path.open("a+b") as file:
            file.truncate(8)
            self._memory = mmap.mmap(file.fileno(), 8)

    def get(self) -> int:
        return int.from_bytes(self._memory[:8])

    def reach(self, position: int) -> None:
        with self._lock if self._path is None else lock_for(self._path):
            self._memory[:8] = max(position, self.get()).to_bytes(8)
