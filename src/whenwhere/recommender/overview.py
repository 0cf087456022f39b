"""A glance at a model, for trying it out: some users, where its items are, and what it heeds.

Only a sample of the events is read, since a server asks for this while it serves.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.history import History
from whenwhere.data.log import NO_OFFSET, SECOND
from whenwhere.inference.query import Query
from whenwhere.storage.fitted import Fitted
from whenwhere.util.arrays import Array

_USERS, _PLACES, _CONTEXT_VALUES, _PROBES = 200, 5000, 100, 12
_SAMPLED_EVENTS = 500_000

Answering = Callable[[Sequence[Query]], Sequence[Any]]


def overview(
    fitted: Fitted, lock: AbstractContextManager[Any], answer: Answering
) -> dict[str, Any]:
    """See `Recommender.overview`. `answer` takes the lock itself, so others get turns between."""
    coding, history = fitted.coding, fitted.scorer.history
    with lock:
        _, start, stop = history.by_user
        users = coding.names.users.subset(_spread(np.flatnonzero(stop > start), _USERS)).keys
        places = item_places(history, _most_popular(history, 10 * _PLACES))  # some have no place
        latest = _latest(history) if coding.layout.number_times != "counter" else None
        contexts = {
            name: values.keys[:_CONTEXT_VALUES] for name, values in coding.names.contexts.items()
        }
    places = places[~np.isnan(places[:, 0])][:_PLACES].astype(np.float64).round(5)

    # What a model heeds depends on its log as well as its kind, so it is asked and not told.
    usual = Query(at=latest, repeats=True)
    if len(places):
        usual.lat, usual.lon = places[0].tolist()

    def heeds(changes: list[dict[str, Any]]) -> bool:
        """Whether any of these changes to a request changes a list."""
        probes = [replace(usual, user=user) for user in users[:: len(users) // _PROBES + 1]]
        before = answer(probes)
        return any(answer([replace(each, **one) for each in probes]) != before for one in changes)

    def heeds_time(hours: Sequence[int]) -> bool:
        return bool(latest and heeds([{"at": latest + timedelta(hours=n)} for n in hours]))

    return {
        "model": fitted.model,
        "users": users,
        "places": places.tolist(),
        "repeats": fitted.repeats,
        "zone": coding.layout.zone,
        "latest": latest and latest.isoformat(timespec="minutes"),
        "heeds": {
            "day": heeds_time([24, 3 * 24, 5 * 24, 30 * 24]),
            "hour": heeds_time([hour - latest.hour for hour in (3, 9, 15, 21)] if latest else []),
            "position": heeds([{"lat": a, "lon": b} for a, b in _spread(places, 4).tolist()]),
        },
        "contexts": {
            name: sorted(map(str, values))
            for name, values in contexts.items()
            if heeds([{"context": {name: value}} for value in values[:4]])
        },
    }


def item_places(history: History, items: Array, user: int = -1) -> Array:
    """(items, 2) positions: the listed one, or else the median of the item's events, or else NaN.

    Of a large log, only some users' events are looked at. Those of `user` always are.
    """
    places = history.catalogue.item_place[items]
    places[items < 0] = np.nan
    unlisted = np.isnan(places[:, 0]) & (items >= 0)
    if not unlisted.any():
        return places
    events, start, stop = spans = history.by_user
    step = int((stop - start).sum()) // _SAMPLED_EVENTS + 1
    sample = np.arange(max(user, 0) % step, history.n_users, step)
    rows = spans.take(sample).flat()[1]
    rows = rows[np.isin(events.item[rows], items[unlisted]) & ~np.isnan(events.lat[rows])]
    medians = (
        pl.DataFrame({name: getattr(events, name)[rows] for name in ("item", "lat", "lon")})
        .group_by("item")
        .median()
    )
    wanted = pl.DataFrame({"item": items[unlisted].astype(events.item.dtype)})
    found = wanted.join(medians, "item", "left", maintain_order="left")
    places[unlisted] = found.select("lat", "lon").to_numpy()
    return places


def _most_popular(history: History, most: int) -> Array:
    items = np.argpartition(-history.popularity, min(most, history.n_items) - 1)[:most]
    return items[np.argsort(-history.popularity[items], kind="stable")]


def _spread(values: Array, most: int) -> Array:
    """At most this many, taken evenly."""
    return values[:: len(values) // most + 1]


def _latest(history: History) -> datetime | None:
    """The time of the latest event, on its user's clock."""
    events, start, stop = history.by_user
    last = events.take(stop[stop > start] - 1)
    last = last.take(last.offset != NO_OFFSET)
    if not last.size:
        return None
    row = last.time.argmax()
    seconds = int(last.time[row]) // SECOND + int(last.offset[row])
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)
