"""The `history` argument: events that count for one request only."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.coding import Coding
from whenwhere.data.events import Events
from whenwhere.data.history import History
from whenwhere.data.io.clock import last_offset
from whenwhere.data.io.read import read_more
from whenwhere.data.io.sources import as_frame
from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.arguments import id_list, is_table
from whenwhere.inference.query import Query
from whenwhere.inference.scorer import Filters, Requests


def with_given_history(
    coding: Coding, history: History, query: Query, requests: Requests, filters: Filters
) -> tuple[Requests, Filters]:
    """One request and its filters, once `query.history` is taken into account."""
    past = _past(coding, history, int(requests.asked.user[0]), requests.past, query.history)
    return requests._replace(past=past), filters


def _past(coding: Coding, history: History, user: int, own: Spans[Log], given: Any) -> Spans[Log]:
    """A request's past: the user's own events, if any, and those given with the request."""
    if is_table(given):
        frame = given.to_polars() if isinstance(given, Events) else as_frame(given)
        layout = replace(coding.layout, columns=coding.layout.columns | {"user": "user"})
        offset = last_offset(history, user, coding.layout)
        events = read_more(
            frame.with_columns(user=pl.lit("visitor")),
            layout,
            usual_offsets=lambda users: np.full(len(users), offset, np.int32),
        )
        log = coding.code(events, absorb=False)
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
