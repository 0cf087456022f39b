"""Long jobs in short turns, so that they never keep other threads waiting for long."""

import time
from collections.abc import Iterator

# In seconds. A server's batch yields to requests that take a millisecond. A table of requests takes
# longer turns, so that each keeps all cores busy.
SHORT_TURN, LONG_TURN = 0.002, 0.25
# Python's locks favour the thread that has just let go. A pause lets a waiting one have its turn.
_PAUSE_SECONDS = 0.0002


class Turns:
    """Cuts work into slices of about `seconds` each, and pauses between them."""

    def __init__(self, seconds: float, first: int, most: int) -> None:
        self._seconds, self._first, self._most = seconds, first, most
        self._began = time.perf_counter()

    def slices(self, total: int) -> Iterator[slice]:
        """Consecutive slices of `range(total)`. Hold no lock from one to the next."""
        start, size = 0, self._first
        while start < total:
            if time.perf_counter() - self._began > self._seconds / 2:
                time.sleep(_PAUSE_SECONDS)
                self._began = time.perf_counter()
            began = time.perf_counter()
            yield slice(start, min(start + size, total))
            start += size
            growth = self._seconds / max(time.perf_counter() - began, self._seconds / 4)
            size = min(max(int(size * growth), 1), self._most)
