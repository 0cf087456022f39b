"""What a journal's entries say. Each body is JSON, and an event's fields follow the schema."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from whenwhere.data.attributes import Attributes
from whenwhere.data.events import Names
from whenwhere.data.log import BLANKS, Log
from whenwhere.data.schema import CATEGORIES, STORED
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.storage.cells import columns_of, values_of
from whenwhere.storage.rows import POST, as_rows
from whenwhere.storage.tombstones import Tombstone
from whenwhere.util.arrays import Array


class Change(NamedTuple):
    """An entry that is yet to be stored."""

    kind: str  # "event", "item" or "retire"
    body: bytes
    user: str | None = None
    key: str | None = None  # a second change with this key is a retry
    own_id: str | None = None  # as it was posted, which is how released journals know retries


class Entry(NamedTuple):
    position: int
    kind: str  # that of a change, or "forget"
    stamp: int
    body: bytes  # empty if its user was forgotten


def event_change(event: Mapping[str, Any], own_id: str | None) -> Change:
    """`event` has cells by the names of stored columns, with ids as text."""
    cancels, key = event.get("weight", 1) < 0, None
    if event.get("id"):
        key = to_json(
            [event["id"], event["user"], event["item"], event.get("event"), cancels]
        ).decode()
    return Change("event", to_json(event), event["user"], key, None if cancels else own_id)


def coded(keys: Sequence[str | None]) -> tuple[Array, Vocabulary]:
    """A code for each key, in the order of first appearance, and -1 for None."""
    ids = Vocabulary(key for key in dict.fromkeys(keys) if key is not None)
    codes = dict(zip([None, *ids.keys], range(-1, len(ids)), strict=True))
    return np.array([codes[key] for key in keys], np.int32), ids


def rows_of_events(events: Sequence[Mapping[str, Any]]) -> tuple[Array, Names]:
    """Posts as rows. Each has cells by the names of stored columns, with ids as text."""
    columns, vocabularies = {}, {}
    for name, column in STORED.items():
        cells = [event.get(name) for event in events]
        if name in ("user", "item", *CATEGORIES):
            columns[name], vocabularies[name] = coded(cells)
        else:
            blank = BLANKS[name]
            columns[name] = np.array([blank if c is None else c for c in cells], column.dtype)
    given = [event.get("context") or {} for event in events]
    contexts = {
        name: coded([row.get(name) for row in given])
        for name in dict.fromkeys(name for row in given for name in row)
    }
    codes = np.array([codes for codes, _ in contexts.values()]).reshape(len(contexts), len(events))
    users, items = vocabularies.pop("user"), vocabularies.pop("item")
    names = Names(users, items, {name: ids for name, (_, ids) in contexts.items()}, vocabularies)
    return as_rows(Log.of(len(events), codes.T, **columns), POST), names


def events_in(entries: Sequence[Entry]) -> tuple[Array, Names]:
    rows, names = rows_of_events([from_json(entry.body) for entry in entries])
    rows["stamp"] = [entry.stamp for entry in entries]
    return rows, names


def user_in(body: bytes) -> str:
    return str(from_json(body)["user"])


def item_change(item: str, table: Attributes) -> Change:
    """`table` has one row, with all of the item's attributes."""
    cells = {name: values_of(table, name, np.arange(1))[0] for name in columns_of(table)}
    return Change("item", to_json({"item": item, "cells": cells, "titles": dict(table.titles)}))


def retire_change(item: str) -> Change:
    return Change("retire", to_json({"item": item}))


def tombstone_in(entry: Entry) -> Tombstone:
    return Tombstone._make(from_json(entry.body))
