"""Posted events, checked and put in the form that a journal stores."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.io.clock import last_offset, place_in_time, request_time
from whenwhere.data.io.timestamps import read_timestamps
from whenwhere.data.schema import ROLES
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import MISSING, read_keys
from whenwhere.data.vocabulary import Vocabulary, key_of
from whenwhere.errors import WhenwhereError
from whenwhere.inference.requests import context_of, place_of
from whenwhere.storage.holdings import Holdings
from whenwhere.util.hashing import stable_hashes

_FEW = 16  # times that are quicker to read one by one than as a column
_PLAIN = re.compile(r"[\w:@/-]*", re.ASCII)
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


def read_posts(posts: Sequence[Post], holdings: Holdings) -> list[dict[str, Any]]:
    """Each event's known cells, by the names of stored columns. One bad event refuses them all.

    Most posts hold one event, so this avoids arrays, whose fixed cost would exceed all the rest.
    """
    events = []
    for index, post in enumerate(posts):
        with _blaming(index):
            events.append(_cells(post, holdings))
    for role in ROLES.values():
        if role.kind in ("key", "category") and any(post[role.name] is not None for post in posts):
            texts = _tidied(
                [post[role.name] for post in posts], role.name, holdings.coding.layout.missing
            )
            values = (
                stable_hashes(texts).tolist()
                if role.kind == "key"
                else [text.casefold() or None for text in texts]
            )
            for event, value in zip(events, values, strict=True):
                event[role.name] = value
    times, offsets = _times(posts, _usual_offsets(events, holdings), holdings)
    limit = holdings.latest_allowed()
    for index, (event, time, offset) in enumerate(zip(events, times, offsets, strict=True)):
        if time > limit:
            raise _refusal(
                index, f"The time {posts[index]['time']!r} is more than a day in the future."
            )
        event["time"], event["offset"] = time, offset
    return [{name: cell for name, cell in event.items() if cell is not None} for event in events]


def _tidied(cells: Sequence[object], role: str, missing: Sequence[str]) -> list[str]:
    """As a file's cells are read, with "" for none. Most are plain, and need no column for that."""
    texts = ["" if cell is None else key_of(cell) for cell in cells]
    words = {*missing, *MISSING} - {""}
    if _PLAIN.fullmatch("".join(texts)) and not words & {*texts, *map(str.lower, texts)}:
        return texts
    return read_keys(_column(role, texts, range(len(texts))), missing).fill_null("").to_list()


def _column(name: str, texts: Sequence[str], indices: Sequence[int]) -> Column:
    values = pl.Series(name, texts, pl.String)
    table = Table("The events, counting from 0", values.to_frame(), spread_from=np.array(indices))
    return Column(values, Origin([table]))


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


def _usual_offsets(events: Sequence[Mapping[str, Any]], holdings: Holdings) -> list[int]:
    """The last known offset of each event's user, where the log has no zone to decide."""
    layout, users, offsets = holdings.coding.layout, holdings.names.users, []
    if layout.zone is not None:
        return [0] * len(events)
    for start in range(0, len(events), _LOOKUPS):
        with holdings.lock:
            codes = (users.code(event["user"]) for event in events[start : start + _LOOKUPS])
            offsets += [last_offset(holdings.history, code, layout) for code in codes]
    return offsets


def _times(
    posts: Sequence[Post], usual: list[int], holdings: Holdings
) -> tuple[list[int], list[int]]:
    layout = holdings.coding.layout
    times, offsets = np.empty(len(posts), np.int64), np.empty(len(posts), np.int32)
    given = [("" if post["time"] is None else str(post["time"]).strip()) or "now" for post in posts]
    groups: dict[tuple[str | bool, str | None], list[int]] = {}
    for index, text in enumerate(given):  # a column holds numbers or text, and a batch may mix them
        form = "now" if text.lower() == "now" else text.lstrip("-").replace(".", "", 1).isdigit()
        groups.setdefault((form, posts[index]["tz"]), []).append(index)
    for (form, tz), members in groups.items():
        for index in members if form == "now" or len(members) <= _FEW else members[:1]:
            with _blaming(index):
                placed = request_time(given[index], tz, layout, usual[index])
                times[index], offsets[index] = placed
        if form != "now" and len(members) > _FEW:
            column = _column("time", [given[index] for index in members], members)
            stamps = read_timestamps(column, replace(layout, inherited=True))
            zone = tz or layout.zone
            times[members], offsets[members] = place_in_time(
                stamps, zone, None, np.array(usual)[members]
            )
    return times.tolist(), offsets.tolist()
