"""From the arguments of `recommend` and `recommend_many` to coded requests and filters."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.coding import Coding
from whenwhere.data.events import Events, Names
from whenwhere.data.geo import distance_km
from whenwhere.data.history import History
from whenwhere.data.io.clock import moment
from whenwhere.data.io.read import read_more, read_requests
from whenwhere.data.io.sources import as_frame
from whenwhere.data.layout import plain
from whenwhere.data.log import NO_OFFSET, NO_TIME, Log
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.timelines import Spans
from whenwhere.data.values import read_ids
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.data.zones import zone_named
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.inference.scorer import Filters
from whenwhere.util.arrays import Array, grouped, offsets

MAX_K = 100_000
_SEVERAL = (list, tuple, set, np.ndarray, pl.Series)


class Ask(NamedTuple):
    """The arguments of one `recommend`."""

    user: Any = None
    k: int = 10
    at: Any = None
    tz: object = None
    lat: float | None = None
    lon: float | None = None
    context: Mapping[str, Any] | None = None
    repeats: bool | None = None
    allow: Any = None
    deny: Any = None
    where: Mapping[str, Any] | None = None
    within_km: float | None = None
    history: Any = None
    attributes: Mapping[str, Any] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it has no filter or visitor of its own, and so can be ranked together with
        others.
        """
        return all(value is None for value in self[self._fields.index("allow") :])


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise WhenwhereError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    return int(k)


def is_table(value: object) -> bool:
    """Whether this is rows with named columns, rather than ids."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping)
    kinds = (Mapping, os.PathLike, pl.LazyFrame, Events)
    return isinstance(value, kinds) or hasattr(value, "columns")


def id_list(ids: Any) -> list[Any]:
    """Ids from any collection, or from a single id."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(ids, method):
            ids = getattr(ids, method)()
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]


def coded_requests(coding: Coding, history: History, asks: Sequence[Ask]) -> Log:
    users = coding.names.users.codes(ask.user for ask in asks)
    log = Log.of(len(asks), np.empty((len(asks), len(coding.names.contexts)), np.int32), user=users)
    log.context.fill(-1)
    for row, ask in enumerate(asks):
        if isinstance(ask.user, _SEVERAL):
            raise WhenwhereError("recommend takes one user. For several, use recommend_many.")
        if ask.at is not None or ask.tz is not None:
            log.time[row], log.offset[row] = time_of(coding, history, users[row], ask.at, ask.tz)
        if ask.lat is not None or ask.lon is not None:
            log.lat[row], log.lon[row] = place_of(ask.lat, ask.lon)
        if ask.context is not None:
            columns = coding.names.contexts
            for name, value in context_of(coding, ask.context).items():
                log.context[row, list(columns).index(name)] = columns[name].code(value)
    return log


def time_of(coding: Coding, history: History, user: int, at: Any, tz: object) -> tuple[int, int]:
    zone, offset = coding.layout.zone if tz is None else str(tz), 0
    if zone is not None:
        zone_named(zone)
    elif user >= 0:
        events, start, stop = history.by_user
        known = events.offset[start[user] : stop[user]][-100:]
        offset = int(np.append(0, known[known != NO_OFFSET])[-1])
    return moment(at, zone, offset, coding.layout.date_order)


def place_of(lat: Any, lon: Any) -> tuple[float, float]:
    north, east = _coordinate("lat", lat, 90), _coordinate("lon", lon, 180)
    if math.isnan(north) != math.isnan(east):
        raise WhenwhereError("A place needs both lat and lon. Give both, or neither.")
    return north, east


def context_of(coding: Coding, context: Any) -> dict[str, Any]:
    """The values under the log's own column names."""
    if not isinstance(context, Mapping):
        raise WhenwhereError(f"context is a dict such as {{'weather': 'sunny'}}, not {context!r}.")
    columns = {plain(name): name for name in coding.names.contexts}
    for name in context:
        if plain(str(name)) not in columns:
            raise unknown("context column", name, columns.values())
    return {columns[plain(str(name))]: value for name, value in context.items()}


def unwanted(coding: Coding, history: History, ask: Ask) -> Array:
    """The items that `where` and `within_km` rule out."""
    marks = np.zeros(history.n_items, bool)
    if not isinstance(ask.where, Mapping | None):
        raise WhenwhereError(f"where is a dict such as {{'category': 'cafe'}}, not {ask.where!r}.")
    if ask.where:
        marks |= ~coding.labels.matching(ask.where, history.n_items)
    if ask.within_km is not None:
        lat, lon = np.array(place_of(ask.lat, ask.lon))
        places = history.catalogue.item_place
        if (
            np.isnan(lat)
            or np.isnan(places).all()
            or not (isinstance(ask.within_km, Real) and ask.within_km >= 0)
        ):
            raise WhenwhereError(
                "within_km needs a distance of 0 or more, lat and lon, and a table of items with "
                "positions."
            )
        marks |= ~(distance_km(lat, lon, *places.T) <= ask.within_km)
    return marks


def _coordinate(name: str, value: Any, limit: int) -> float:
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError):
        number = math.inf
    if abs(number) > limit:
        raise WhenwhereError(f"{name} must be a number from -{limit} to {limit}, not {value!r}.")
    return number


def visitor_past(coding: Coding, history: History, own: Spans, given: Any) -> Spans:
    """A request's past: the user's own events, if any, and those given with the request."""
    if is_table(given):
        frame = (
            given.to_polars().drop("offset", strict=False)
            if isinstance(given, Events)
            else as_frame(given)
        )
        layout = replace(coding.layout, columns=coding.layout.columns | {"user": "user"})
        log = coding.code(
            read_more(frame.with_columns(user=pl.lit("visitor")), layout), absorb=False
        )
    else:
        items = coding.names.items.codes(id_list(given))
        log = Log.of(len(items), np.full((len(items), len(coding.names.contexts)), -1), item=items)
    log = Log.joined([own.events.take(own.flat()[1]), dated(log.take(log.item >= 0), history)])
    return Spans(log.take(log.order()), np.zeros(1, np.int64), np.array([log.size]))


def dated(log: Log, history: History) -> Log:
    """Events without a time count as being as recent as the latest one, at an unknown hour."""
    return log._replace(
        time=np.where(log.time == NO_TIME, log.time.max(initial=history.latest), log.time)
    )


def coded_batch(coding: Coding, history: History, requests: Any) -> tuple[Log, pl.Series]:
    """The requests in the model's codes, and their users as they were given."""
    if is_table(requests) or (isinstance(requests, str) and os.path.isfile(requests)):
        log, names = read_requests(requests, coding.layout)
    else:
        users = (
            requests
            if isinstance(requests, pl.Series)
            else as_frame({"user": id_list(requests)})["user"]
        )
        codes, ids = read_ids(
            Column(users, Origin([Table("The requests", users.to_frame())])), written=False
        )
        log, names = Log.of(len(codes), user=codes), Names(ids, Vocabulary(), {})
    return coding.names.translate(log, names, absorb=False), names.users.ids(log.user, "user")


def filters_for(
    coding: Coding,
    users: pl.Series | list[Any],
    repeats: bool,
    retired: Array,
    allow: Any,
    deny: Any,
) -> Filters:
    items, blocked = coding.names.items, retired
    if not isinstance(repeats, bool | np.bool_):
        raise WhenwhereError(f"repeats must be True, False or None, not {repeats!r}.")
    if allow is not None:
        blocked = blocked | ~_marked(items, allow)
    if deny is not None and not is_table(deny):
        blocked = blocked | _marked(items, deny)
    filters = Filters.of(len(users), bool(repeats), blocked)
    if deny is None or not is_table(deny):
        return filters
    layout = replace(coding.layout, min_rating=None, context=())
    pairs = read_more(
        deny,
        replace(
            layout, columns=layout.columns | dict.fromkeys(("time", "lat", "lon", "count"), "")
        ),
    )
    # Matched by the users' ids and not by the model's codes, which unknown users lack.
    asker = pairs.names.users.codes(id_list(users))
    bounds = offsets(np.bincount(pairs.log.user, minlength=len(pairs.names.users) + 1))
    denied = items.codes(pairs.names.items.keys)[pairs.log.item[grouped(pairs.log.user)]]
    return filters._replace(denied=denied, start=bounds[:-1][asker], stop=bounds[1:][asker])


def _marked(items: Vocabulary, ids: Any) -> Array:
    if is_table(ids):
        raise WhenwhereError("allow takes item ids, not a table. Pass the table's column of items.")
    marks = np.zeros(len(items) + 1, bool)
    marks[items.codes(id_list(ids))] = True
    return marks[:-1]
