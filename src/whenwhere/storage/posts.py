"""Posted events, checked and put in the form that a journal stores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.events import Names
from whenwhere.data.io.clock import last_offset, place_in_time, request_time
from whenwhere.data.io.timestamps import read_timestamps
from whenwhere.data.schema import ROLES
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import tidy
from whenwhere.data.vocabulary import Vocabulary, key_of
from whenwhere.errors import WhenwhereError
from whenwhere.inference.requests import context_of, place_of
from whenwhere.storage.entries import rows_of_events
from whenwhere.storage.holdings import Holdings
from whenwhere.util.arrays import Array
from whenwhere.util.hashing import stable_hashes

_FEW = 16  # times that are quicker to read one by one than as a column
_LOOKUPS = 200  # of users' clocks under the lock at a time
_NUMBERS = {r.name: r.stored.name for r in ROLES.values() if r.kind == "number" and r.stored}
Post = Mapping[str, Any]  # cells by the names of the schema's roles, and `context`


def _refusal(index: int, problem: object) -> WhenwhereError:
    return WhenwhereError(f"Event {index} (counting from 0): {problem} No event was stored.")


@contextmanager
def _blaming(index: int) -> Iterator[None]:
    try:
        yield
    except WhenwhereError as error:
        raise _refusal(index, error) from error


def item_key(items: Vocabulary, item: object) -> str:
    numbers = items.kind != "String"
    if numbers and items.code(item) < 0 and items.kind_with([key_of(item)]) == "String":
        raise WhenwhereError(f"This model's item ids are numbers, and {item!r} is not one.")
    return items.key(item)


def read_posts(posts: Sequence[Post], holdings: Holdings) -> tuple[Array, Names]:
    """Refuses the whole batch at its first bad event. It holds the model's lock only briefly."""
    events = []
    for index, post in enumerate(posts):
        with _blaming(index):
            events.append(_cells(post, holdings))
    for role in ROLES.values():
        if role.kind in ("key", "category") and any(post[role.name] is not None for post in posts):
            cells = [None if post[role.name] is None else key_of(post[role.name]) for post in posts]
            text = tidy(pl.Series(cells, dtype=pl.String))
            values = (
                stable_hashes(text).tolist()
                if role.kind == "key"
                else [cell.casefold() if cell else None for cell in text.to_list()]
            )
            for event, value in zip(events, values, strict=True):
                event[role.name] = value
    rows, names = rows_of_events(events)
    users = holdings.names.users.codes(names.users.keys)
    rows["time"], rows["offset"] = _times(
        posts, _usual_offsets(holdings, users)[rows["user"]], holdings
    )
    rows["undated"] = False
    for index in holdings.too_late(rows["time"])[:1]:
        raise _refusal(
            index, f"The time {posts[index]['time']!r} is more than a day in the future."
        )
    return rows, names


def _cells(post: Post, holdings: Holdings) -> dict[str, Any]:
    names = holdings.names
    event = {stored: post[name] for name, stored in _NUMBERS.items()}
    event |= {"user": names.users.key(post["user"]), "item": item_key(names.items, post["item"])}
    placed = post["lat"] is not None or post["lon"] is not None
    if placed and place_of(post["lat"], post["lon"]) == (0, 0):  # what devices report without a fix
        event["lat"] = event["lon"] = None
    if post["context"]:
        event["context"] = {
            name: names.contexts[name].key(value)
            for name, value in context_of(holdings.coding, post["context"]).items()
            if value not in (None, "")
        }
    return event


def _usual_offsets(holdings: Holdings, users: Array) -> Array:
    layout = holdings.coding.layout
    offsets = np.full(len(users), layout.usual_offset, np.int32)
    known = np.flatnonzero(users >= 0).tolist() if layout.zone is None else []
    for start in range(0, len(known), _LOOKUPS):
        with holdings.lock:
            for row in known[start : start + _LOOKUPS]:
                offsets[row] = last_offset(holdings.history, users[row], layout)
    return offsets


def _times(posts: Sequence[Post], usual: Array, holdings: Holdings) -> tuple[Array, Array]:
    layout = replace(holdings.coding.layout, inherited=True)
    times, offsets = np.empty(len(posts), np.int64), np.empty(len(posts), np.int32)
    given = [("" if post["time"] is None else str(post["time"]).strip()) or "now" for post in posts]
    groups: dict[tuple[str | bool, str | None], list[int]] = {}
    for index, text in enumerate(given):  # a column holds numbers or text, and a batch may mix them
        form = "now" if text.lower() == "now" else text.lstrip("-").replace(".", "", 1).isdigit()
        groups.setdefault((form, posts[index]["tz"]), []).append(index)
    for (form, tz), members in groups.items():
        for index in members if form == "now" or len(members) <= _FEW else members[:1]:
            with _blaming(index):
                placed = request_time(given[index], tz, layout, int(usual[index]))
                times[index], offsets[index] = placed
        if form != "now" and len(members) > _FEW:
            values = pl.Series("time", [given[index] for index in members])
            table = Table(
                "The events, counting from 0", values.to_frame(), spread_from=np.array(members)
            )
            stamps = read_timestamps(Column(values, Origin([table])), layout)
            zone = tz or layout.zone
            times[members], offsets[members] = place_in_time(stamps, zone, None, usual[members])
    return times, offsets
