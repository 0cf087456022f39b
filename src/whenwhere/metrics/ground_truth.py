"""Held-out events as requests with known answers."""

from typing import NamedTuple

import numpy as np

from whenwhere.data.contexts import context_parts, distinct_rows
from whenwhere.data.log import Log
from whenwhere.data.timelines import Spans
from whenwhere.errors import unknown
from whenwhere.metrics.ranking import find_hits, measure
from whenwhere.util.arrays import Array, among, distinct, ranges

GROUPINGS = ("user", "context", "moment")


class GroundTruth(NamedTuple):
    asked: Log  # one row per request
    request: Array  # with `item`: the distinct pairs that were wanted, sorted by request
    item: Array

    @staticmethod
    def of(held_out: Log, per: str) -> "GroundTruth":
        """One request per user, per (user, context), or per (user, instant)."""
        if per not in GROUPINGS:
            raise unknown("grouping of requests", per, GROUPINGS)
        log = held_out.take(held_out.order())
        parts = {"user": [], "context": [context_parts(log)], "moment": [log.time]}[per]
        first, request = distinct_rows(np.column_stack([log.user, *parts]))
        asked = log.take(first).without("item")
        if per == "user":
            asked = Log.of(len(first), np.full_like(asked.context, -1), user=asked.user)
        pairs = distinct(request << 32 | log.item)
        return GroundTruth(asked, pairs >> 32, pairs & 0xFFFFFFFF)

    @property
    def size(self) -> int:
        return self.asked.size

    def keep_answers(self, mask: Array) -> "GroundTruth":
        """Only these pairs, and only the requests that still have one."""
        left, request = np.unique(self.request[mask], return_inverse=True)
        return GroundTruth(self.asked.take(left), request, self.item[mask])

    def take(self, requests: Array) -> "GroundTruth":
        first, last = np.searchsorted(self.request, [requests, requests + 1])
        request = np.repeat(np.arange(len(requests)), last - first)
        return GroundTruth(
            self.asked.take(requests), request, self.item[ranges(first, last - first)]
        )

    def had_before(self, by_user: Spans[Log]) -> Array:
        """Which wanted items are among the events of their user."""
        users = distinct(self.asked.user)
        users = users[(users >= 0) & (users < len(by_user.start))]
        owner, rows = by_user.take(users).flat()
        had = users[owner].astype(np.int64) << 32 | by_user.events.item[rows]
        return among(self.asked.user[self.request].astype(np.int64) << 32 | self.item, had)

    def had_earlier(self, log: Log) -> Array:
        """Which wanted items their user had before the request, in a log that holds the answers
        too.
        """
        log = log.take(log.order())
        pairs, first = np.unique(log.user.astype(np.int64) << 32 | log.item, return_index=True)
        wanted = self.asked.user[self.request].astype(np.int64) << 32 | self.item
        return np.asarray(
            log.time[first][np.searchsorted(pairs, wanted)] < self.asked.time[self.request]
        )

    def sample(self, most: int, rng: np.random.Generator) -> "GroundTruth":
        return self.keep_answers((rng.permutation(self.size) < most)[self.request])

    def grade(self, lists: Array, k: int) -> dict[str, Array]:
        """Each metric at k, for each request's list."""
        hits = np.pad(find_hits(lists, self.request, self.item), ((0, 0), (0, k - lists.shape[1])))
        return measure(hits, np.bincount(self.request, minlength=self.size))
