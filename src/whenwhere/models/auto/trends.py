"""What everyone has been using lately. It is worked out now and then, not for each request."""

from typing import NamedTuple

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import NO_TIME
from whenwhere.data.ordering import take_rows
from whenwhere.models.auto.crowd_events import CrowdEvents
from whenwhere.models.auto.nearby import ItemMap
from whenwhere.util.arrays import Array

HOUR_BINS = 12
TRENDING_ITEMS = 2500
_EMBEDDED_ITEMS = 12_500


class Trends(NamedTuple):
    items: Array  # the most used lately, best first
    trend: Array  # of each of those: its users, the latest counting most
    place: Array  # of each of those: its listed position, or else where it was used
    token_share: Array  # (tokens,) the share of all use that is of items with the token
    token_hours: Array  # (tokens, HOUR_BINS), 1 where a token is as common as at other hours
    habits: Array  # (items, 3); see `_habits`
    item_map: ItemMap
    embedded: Array  # the items whose embeddings are searched: the trending, then the least used


def trends_of(recent: CrowdEvents, history: History) -> Trends:
    """From events in time order. Without any, from the history's if that has no times."""
    catalogue, size = history.catalogue, len(recent.user)
    if size:
        # A user counts once per item, or one person's home would outrank a station.
        pairs = (recent.user.astype(np.int64) << 32 | recent.item)[::-1]
        _, age, uses = np.unique(pairs, return_index=True, return_counts=True)
        habits = _habits(recent, recent.item[size - 1 - age], uses, catalogue.item_tokens)
        recent = take_rows(recent, size - 1 - age)
        trend = np.bincount(recent.item, (1 + 12 * age / size) ** -1.5, history.n_items)
    else:
        habits, trend = np.empty((0, 3)), history.popularity * (history.latest == NO_TIME)
    items = np.argsort(-trend, kind="stable")[: min(TRENDING_ITEMS, np.count_nonzero(trend))]
    place = catalogue.item_place.copy()
    seen = np.isnan(place[recent.item, 0]) & ~np.isnan(recent.lat)
    place[recent.item[seen]] = np.column_stack([recent.lat[seen], recent.lon[seen]])
    described = np.flatnonzero(catalogue.item_embedding.any(axis=1))[::-1]  # the newest first
    if len(described) > _EMBEDDED_ITEMS:
        others = np.setdiff1d(described, items)[::-1]
        others = others[np.argsort(trend[others], kind="stable")]
        described = np.append(items, others)[:_EMBEDDED_ITEMS]
    share, hours = _token_use(recent, trend, catalogue.item_tokens)
    return Trends(
        items.astype(np.int32),
        trend[items].astype(np.float32),
        place[items],
        share.astype(np.float32),
        hours.astype(np.float32),
        habits.astype(np.float32),
        ItemMap.of(place, trend),
        described.astype(np.int32),
    )


def _token_use(recent: CrowdEvents, trend: Array, item_tokens: Array) -> tuple[Array, Array]:
    """`Trends.token_share` and `Trends.token_hours`."""
    tokens = item_tokens + 1  # so that empty slots have a bin to fall into
    n_tokens = int(tokens.max(initial=0)) + 1
    use = np.bincount(tokens.ravel(), np.repeat(trend, tokens.shape[1]), n_tokens)
    hour = recent.hour.astype(np.float64) % 24
    known = ~np.isnan(hour)
    bins = (hour[known] * (HOUR_BINS / 24)).astype(np.int64)
    cells = (tokens[recent.item[known]].astype(np.int64) * HOUR_BINS + bins[:, None]).ravel()
    used = np.bincount(cells, minlength=n_tokens * HOUR_BINS).reshape(-1, HOUR_BINS)
    everyone = np.bincount(bins, minlength=HOUR_BINS)
    expected = used.sum(axis=1, keepdims=True) * everyone / max(len(bins), 1)
    return use[1:] / max(trend.sum(), 1e-9), ((used + 2) / (expected + 2))[1:]


def _habits(log: CrowdEvents, item: Array, uses: Array, tokens: Array) -> Array:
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
    revisits, users = np.bincount(item, np.log(uses), n_items), np.bincount(item, minlength=n_items)
    alike = np.full(n_items, revisits.sum() / users.sum())
    by_slot = [
        ((np.bincount(values, revisits) + 10 * alike[0]) / (np.bincount(values, users) + 10))[
            values
        ]
        for values in tokens.T + 1
    ]
    alike = np.mean(by_slot, axis=0) if by_slot else alike
    return np.column_stack([(revisits + 3 * alike) / (users + 3), alone, alike])
