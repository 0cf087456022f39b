"""The `history` argument: events that count for one request only."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.coding import Coding
from whenwhere.data.events import Events
from whenwhere.data.history import History
from whenwhere.data.io.clock import last_offset
from whenwhere.data.io.frames import as_frame
from whenwhere.data.io.read import read_more
from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.arguments import id_list, is_table
from whenwhere.inference.query import Query
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.util.arrays import Array


def with_given_history(
    coding: Coding, history: History, query: Query, requests: Requests, filters: Filters
) -> tuple[Requests, Filters]:
    """One request and its filters, once `query.history` is taken into account.

    A table's events count as if they had been logged. A plain list is a cart: its items were had
    just now, in that order, and are not offered back unless the query asks for repeats.
    """
    asked, own = requests.asked, requests.past
    if is_table(query.history):
        given = _as_logged(coding, history, int(asked.user[0]), query.history)
    else:
        items = coding.names.items.codes(id_list(query.history))
        given = cart_events(asked, items[items >= 0], history)
        requests = requests._replace(in_cart=given.size)
        if not query.repeats:
            filters = filters.denying(np.zeros(given.size, np.int64), given.item)
    log = Log.joined([own.events.take(own.flat()[1]), given])
    log = log if requests.in_cart else log.take(log.order())
    past = Spans(log, np.zeros(1, np.int64), np.array([log.size]))
    return requests._replace(past=past), filters


def cart_events(asked: Log, items: Array, history: History) -> Log:
    """These items as the latest events of one request's user."""
    now = NO_TIME if history.latest == NO_TIME else max(int(asked.time[0]), history.latest)
    context = np.full((len(items), asked.context.shape[1]), -1)
    user, time = np.full(len(items), asked.user[0]), np.full(len(items), now)
    return Log.of(len(items), context, user=user, item=items, time=time)


def _as_logged(coding: Coding, history: History, user: int, table: Any) -> Log:
    frame = table.to_polars() if isinstance(table, Events) else as_frame(table)
    layout = replace(coding.layout, columns=coding.layout.columns | {"user": "user"})
    offset = last_offset(history, user, coding.layout)
    events = read_more(
        frame.with_columns(user=pl.lit("visitor")),
        layout,
        usual_offsets=lambda users: np.full(len(users), offset, np.int32),
    )
    log = coding.code(events, absorb=False)
    log = log._replace(user=np.full(log.size, user, np.int32))
    return dated(log.take(log.item >= 0), history)


def dated(log: Log, history: History) -> Log:
    """Events without a time count as being as recent as the latest one, at an unknown hour."""
    return log._replace(
        time=np.where(log.time == NO_TIME, log.time.max(initial=history.latest), log.time)
    )
