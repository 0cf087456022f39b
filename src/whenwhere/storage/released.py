"""Reading model formats 1 and 2, and journal format 1, which had no record of changes."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pydantic_core import to_json

from whenwhere.data.events import Names
from whenwhere.data.io.attribute_tables import read_attributes
from whenwhere.data.layout import Layout
from whenwhere.data.log import Log
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.storage.entries import item_change, retire_change
from whenwhere.storage.journal import NOBODY, Row, row_of
from whenwhere.storage.record import Record
from whenwhere.storage.rows import UPDATE, as_rows
from whenwhere.storage.tombstones import Tombstone, digest_of, short


def released_record(content: dict[str, Any], log: Log, names: Names) -> Record:
    """The record of a released model, from the fields that it takes out of `content`."""
    record = Record.empty(names)
    record.files, record.released = content.pop("files", []), content.pop("journals", {})
    record.retirements = {item: [0, 1] for item in content.pop("retired", [])}
    for cells in record.cells.values():
        cells.knows_table = False
    # The file tells how many events came after the fit, but not which. They are mostly the latest.
    added = log.size - content.get("facts", {}).get("events", log.size)
    if added > 0 and log.has_time:
        rows = as_rows(log.take(np.argsort(log.time, kind="stable")[-added:]), UPDATE)
        rows["stamp"] = 1 + np.arange(added)
        record.ledger.append(rows)
    else:
        record.unplaced = max(added, 0)
    return record


def journal_rows(entries: Iterable[tuple[Any, ...]], name: str) -> Iterator[Row]:
    """A released journal's entries as today's. Their positions serve as their stamps."""
    now, last = time.time_ns(), 0
    for position, kind, user, item, *cells, detail in entries:
        for erased in range(last + 1, position):
            yield row_of(erased, "event", erased, NOBODY, None, b"\0")
        owner, last = None, position
        if kind == "event":
            event = dict(zip(("weight", "time", "offset", "lat", "lon"), cells, strict=True))
            context = json.loads(detail or "{}")
            body = to_json({"user": user, "item": item, **event, "context": context})
            owner = short(digest_of(name, user))
        elif kind == "item":
            row = json.loads(detail or "{}") | {"item": item}
            body = item_change(item, read_attributes([row], "item", Layout(), Vocabulary())).body
        elif kind == "retire":
            body = retire_change(item).body
        else:
            body = json.dumps(Tombstone(name, detail, position, now, now)).encode()
        yield row_of(position, kind, position, owner, None, body)
