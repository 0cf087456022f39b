"""Who asks, when, where and in what context, in the model's codes."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.coding import Coding
from whenwhere.data.events import Names
from whenwhere.data.history import History
from whenwhere.data.io.clock import last_offset, last_offsets, request_time
from whenwhere.data.io.frames import as_frame
from whenwhere.data.io.read import read_requests
from whenwhere.data.layout import plain
from whenwhere.data.log import Log
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import read_ids
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.inference.arguments import id_list, is_collection, is_table
from whenwhere.inference.query import Query


def coded_requests(coding: Coding, history: History, queries: Sequence[Query]) -> Log:
    """One row for each query."""
    users = coding.names.users.codes(query.user for query in queries)
    contexts = np.empty((len(queries), len(coding.names.contexts)), np.int32)
    contexts.fill(-1)
    log = Log.of(len(queries), contexts, user=users)
    for row, query in enumerate(queries):
        if users[row] < 0 and is_collection(query.user):
            raise WhenwhereError("recommend takes one user. For several, use recommend_many.")
        if query.at is not None or query.tz is not None:
            log.time[row], log.offset[row] = time_of(
                coding, history, users[row], query.at, query.tz
            )
        if query.lat is not None or query.lon is not None:
            log.lat[row], log.lon[row] = place_of(query.lat, query.lon)
        if query.context is not None:
            columns = coding.names.contexts
            for name, value in context_of(coding, query.context).items():
                log.context[row, list(columns).index(name)] = columns[name].code(value)
    return log


def coded_batch(coding: Coding, history: History, requests: Any) -> tuple[Log, pl.Series]:
    """The requests in the model's codes, and their users as they were given."""
    if is_table(requests) or (isinstance(requests, str) and os.path.isfile(requests)):
        usual = last_offsets(history, coding.names.users, coding.layout)
        log, names = read_requests(requests, coding.layout, usual)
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


def time_of(coding: Coding, history: History, user: int, at: Any, tz: object) -> tuple[int, int]:
    """The instant and the local offset of a request by the user with this code."""
    return request_time(at, tz, coding.layout, last_offset(history, user, coding.layout))


def place_of(lat: Any, lon: Any) -> tuple[float, float]:
    north, east = _coordinate("lat", lat, 90), _coordinate("lon", lon, 180)
    if math.isnan(north) != math.isnan(east):
        raise WhenwhereError("A place needs both lat and lon. Give both, or neither.")
    # Devices report 0, 0 when they have no position, and logs are read likewise.
    return (north, east) if north or east else (math.nan, math.nan)


def _coordinate(name: str, value: Any, limit: int) -> float:
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError):
        number = math.inf
    if abs(number) > limit:
        raise WhenwhereError(f"{name} must be a number from -{limit} to {limit}, not {value!r}.")
    return number


def context_of(coding: Coding, context: Any) -> dict[str, Any]:
    """The values under the log's own column names."""
    if not isinstance(context, Mapping):
        raise WhenwhereError(f"context is a dict such as {{'weather': 'sunny'}}, not {context!r}.")
    columns = {plain(name): name for name in coding.names.contexts}
    for name in context:
        if plain(str(name)) not in columns:
            raise unknown("context column", name, columns.values())
    return {columns[plain(str(name))]: value for name, value in context.items()}
