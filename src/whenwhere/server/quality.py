"""Metrics of how well the served lists do."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter

from whenwhere.inference.query import Query
from whenwhere.recommender.asking import Answer
from whenwhere.server.last_lists import LastLists

_LONGEST_REQUEST = 120  # seconds
_FEW_LISTS = 100  # counting more in the event loop would hold up other requests

# One request's queries and answers, and when it arrived, by `time.perf_counter`.
Served = tuple[Sequence[Query], Sequence[Answer], float]


class Quality:
    """Hears of the lists that this worker serves, and of every entry in the journal.

    `key_of` gives the text under which a user is filed. `tombstone_of` gives, for that text, what
    the user's forgetting would carry.
    """

    def __init__(
        self,
        registry: CollectorRegistry,
        key_of: Callable[[object], str],
        tombstone_of: Callable[[str], str],
    ) -> None:
        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"whenwhere_{name}", meaning, registry=registry)

        self._lists = counter("lists", "Lists served by /recommend.")
        self._unknown = counter("unknown_user_lists", "Lists for an unknown user, or for none.")
        self._fallback = counter("fallback_lists", "Lists filled in part or whole by popularity.")
        self._judged = counter("events_after_list", "Events whose user's last list is remembered.")
        self._hits = counter("events_in_list", "Events whose item was in their user's last list.")
        shared = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self._last_lists = LastLists(tombstone_of, Path(shared, "last-lists") if shared else None)
        self._key_of, self._tombstone_of = key_of, tombstone_of
        self._waiting: list[Served] | None = None
        # When the latest forgettings were seen, by tombstone, and when everyone's last was.
        self._forgot_at: dict[str, float] = {}
        self._cleared_at = self._last_forgetting = 0.0

    async def saw_lists(self, served: Served) -> None:
        """Call it before the reply leaves, since an event that follows from it may come at once.

        Under load, many replies leave in one turn of the event loop. All but the first are counted
        together as that turn ends, which costs far less.
        """
        if len(served[0]) > _FEW_LISTS:
            await asyncio.to_thread(self._count, [served])
        elif self._waiting is None:
            self._count([served])
            self._waiting = []
            asyncio.get_running_loop().call_soon(self._count_waiting)
        else:
            self._waiting.append(served)

    def _count_waiting(self) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting:
            self._count(waiting)

    def _count(self, requests: Sequence[Served]) -> None:
        lists = unknown = fallback = 0
        for queries, answers, asked_at in requests:
            for query, answer in zip(queries, answers, strict=True):
                lists += 1
                unknown += not answer.known
                fallback += answer.fallback
                if query.user is None:
                    continue
                key = self._key_of(query.user)
                self._last_lists.remember(key, answer.items)
                # The user may have been forgotten while the list was under way. This is checked
                # after the write, so that no forgetting can fall between the check and the write.
                if self._last_forgetting > asked_at and self._forgotten_at(key) > asked_at:
                    self._last_lists.drop(key)
        self._lists.inc(lists)
        if unknown or fallback:
            self._unknown.inc(unknown)
            self._fallback.inc(fallback)

    def _forgotten_at(self, key: str) -> float:
        return max(self._cleared_at, self._forgot_at.get(self._tombstone_of(key), 0))

    def saw_events(
        self, positions: Sequence[int], users: Sequence[str], items: Sequence[str]
    ) -> None:
        judged, hits = self._last_lists.count(positions, users, items)
        self._judged.inc(judged)
        self._hits.inc(hits)

    def saw_forgetting(self, tombstones: Sequence[str] | None) -> None:
        """None stands for users who cannot be told, and so for everyone."""
        now = time.perf_counter()
        recent = {key: at for key, at in self._forgot_at.items() if now - at < _LONGEST_REQUEST}
        self._forgot_at = recent | dict.fromkeys(tombstones or (), now)
        if tombstones is None:
            self._cleared_at = now
        self._last_forgetting = now
        self._last_lists.forget(tombstones)
