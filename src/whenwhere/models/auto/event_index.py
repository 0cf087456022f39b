"""Everyone's events, filed so that a request can read a few of them quickly.

Every list is in time order and readers stop at a cut-off, so the same structures answer as of any
past moment. That is how training sees strictly earlier events with the code that serves requests.
"""

from typing import NamedTuple

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import DAY, NO_TIME, Log
from whenwhere.data.timelines import Spans, Timelines
from whenwhere.inference.lookups import BUCKETS, buckets_of, by_cell, shelves
from whenwhere.util.arrays import Array

HOUR_BINS = 12
POOL_SIZE = 2500
_TREND_STEPS, _TREND_EVENTS = 30, 400_000


class Crowd(NamedTuple):
    """The crowd's events count once each, so outside `by_user`, `weight` holds the hour of the
    week.
    """

    by_user: Spans[Log]
    by_item: Spans[Log]
    by_cell: Spans[Log]
    by_context: Spans[Log]
    shelf: Array  # items with a listed position: `shelved[shelf[b]:shelf[b + 1]]` are in bucket b
    shelved: Array
    tokens: Array
    place: Array
    vectors: Array  # (some items, width) directions from the graph's spectrum


class Pool(NamedTuple):
    """The items most in use lately, and the crowd's use of attribute values."""

    items: Array
    trend: Array
    place: Array
    token_share: Array  # (tokens,)
    token_hours: Array  # (tokens, HOUR_BINS), 1 where a token is as common as at other hours
    habits: Array  # (items, 3); see `_habits`


def _with_hours(log: Log) -> Log:
    return log._replace(weight=log.hour_of_week().astype(np.float32))


def _by_context(log: Log) -> tuple[Array, Log]:
    rows, columns = np.nonzero(log.context >= 0)
    return buckets_of(columns << 24 | log.context[rows, columns]), log.take(rows)


class CrowdIndex:
    """Keeps a `Crowd` up with a history, at a cost that follows the new events."""

    def __init__(self, history: History, vectors: Array, step: int) -> None:
        self.history, self.vectors, self.step = history, vectors, step
        log = history.everything()
        log = _with_hours(log.take(log.order()))
        self._by_item = Timelines(log.item, log, history.n_items)
        self._by_cell = Timelines(*by_cell(log), BUCKETS)
        self._by_context = Timelines(*_by_context(log), BUCKETS)
        timed = log.take(log.time != NO_TIME)
        self._in_order = Timelines(np.zeros(timed.size, np.int64), timed, 1)
        self._pools: dict[int, Pool] = {}
        self._pooled_until = NO_TIME
        self.describe()

    def describe(self) -> None:
        """Follow the items' positions and attributes."""
        self._shelves = shelves(self.history.catalogue.item_place)
        self._pools.clear()

    def observe(self, log: Log) -> None:
        log = _with_hours(log)
        self._by_item.grow(self.history.n_items)
        self._by_item.add(log.item, log)
        self._by_cell.add(*by_cell(log))
        self._by_context.add(*_by_context(log))
        timed = log.take(log.time != NO_TIME)
        self._in_order.add(np.zeros(timed.size, np.int64), timed)
        if len(self._pools) > 1 or (log.time <= self._pooled_until).any():
            self._pools.clear()

    @property
    def crowd(self) -> Crowd:
        catalogue = self.history.catalogue
        lists = (
            self.history.by_user,
            self._by_item.spans,
            self._by_cell.spans,
            self._by_context.spans,
        )
        return Crowd(
            *lists,
            *self._shelves,
            catalogue.item_tokens,
            catalogue.item_place,
            self.vectors,
        )

    def clock(self, before: Array) -> tuple[Array, Array]:
        """For each cut-off: the time of the last event before it, and which pool goes with it."""
        events, start, stop = self._in_order.spans
        times = events.time[start[0] : stop[0]]
        earlier = np.searchsorted(times, before)
        latest = (
            np.where(earlier > 0, times[earlier - 1], NO_TIME)
            if len(times)
            else np.full(len(before), NO_TIME)
        )
        return latest, earlier // self.step * self.step

    def pool(self, boundary: int) -> Pool:
        """From the first `boundary` timed events; for 0, from the events that have no time."""
        if boundary not in self._pools:
            self._pools[boundary] = self._make_pool(boundary)
        return self._pools[boundary]

    def _make_pool(self, boundary: int) -> Pool:
        events, start, _ = self._in_order.spans
        catalogue = self.history.catalogue
        if boundary:
            size = min(boundary, _TREND_STEPS * self.step, _TREND_EVENTS)
            log = events.take(slice(start[0] + boundary - size, start[0] + boundary))
            self._pooled_until = max(self._pooled_until, int(log.time[-1]))
            # A user counts once per item, or one person's home would outrank a station.
            pairs = (log.user.astype(np.int64) << 32 | log.item)[::-1]
            _, age, uses = np.unique(pairs, return_index=True, return_counts=True)
            habits = _habits(log, log.item[size - 1 - age], uses, catalogue.item_tokens)
            log, weight = log.take(size - 1 - age), (1 + 12 * age / size) ** -1.5
            trend = np.bincount(log.item, weight, self.history.n_items)
        else:
            log, habits = Log.of(0), np.empty((0, 3))
            untimed = self.history.latest == NO_TIME
            trend = self.history.popularity * untimed
        items = np.argsort(-trend, kind="stable")[: min(POOL_SIZE, np.count_nonzero(trend))]
        place = catalogue.item_place.copy()
        seen = log.take(np.isnan(place[log.item, 0]) & ~np.isnan(log.lat))
        place[seen.item] = np.column_stack([seen.lat, seen.lon])

        tokens = catalogue.item_tokens + 1
        n_tokens = int(tokens.max(initial=0)) + 1
        share = np.bincount(tokens.ravel(), np.repeat(trend, tokens.shape[1]), n_tokens) / max(
            trend.sum(), 1e-9
        )
        hour = log.weight.astype(np.float64) % 24
        known = ~np.isnan(hour)
        bins = (hour[known] * (HOUR_BINS / 24)).astype(np.int64)
        cells = (tokens[log.item[known]].astype(np.int64) * HOUR_BINS + bins[:, None]).ravel()
        used = np.bincount(cells, minlength=n_tokens * HOUR_BINS).reshape(-1, HOUR_BINS)
        expected = (
            used.sum(axis=1, keepdims=True)
            * np.bincount(bins, minlength=HOUR_BINS)
            / max(len(bins), 1)
        )
        arrays = (trend[items], place[items], share[1:], ((used + 2) / (expected + 2))[1:], habits)
        return Pool(items.astype(np.int32), *(array.astype(np.float32) for array in arrays))


def _habits(log: Log, item: Array, uses: Array, tokens: Array) -> Array:
    """For each item: how much its users come back to it, how much of a basket it usually is, and
    how much they come back to items with its attributes.

    `log` is in time order. `item` and `uses` describe its distinct (user, item) pairs.
    """
    n_items = len(tokens)
    basket = np.cumsum(np.append(0, (np.diff(log.time) != 0) | (np.diff(log.user) != 0)))
    share = 1 / np.bincount(basket)[basket]
    alone = (np.bincount(log.item, share, n_items) + 3 * share.mean()) / (
        np.bincount(log.item, minlength=n_items) + 3
    )
    returns, users = np.bincount(item, np.log(uses), n_items), np.bincount(item, minlength=n_items)
    alike = np.full(n_items, returns.sum() / users.sum())
    by_slot = [
        ((np.bincount(values, returns) + 10 * alike[0]) / (np.bincount(values, users) + 10))[values]
        for values in tokens.T + 1
    ]
    alike = np.mean(by_slot, axis=0) if by_slot else alike
    return np.column_stack([(returns + 3 * alike) / (users + 3), alone, alike])


def own_clock(at: Array, latest: Array) -> Array:
    """The time from which a user's own events are aged.

    It stays within a day of the log's end: months later, everything would look equally stale.
    """
    return np.where(latest == NO_TIME, latest, np.clip(at, latest, latest + DAY))
