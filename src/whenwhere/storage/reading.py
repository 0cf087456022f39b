"""A journal's entries as events, and a journal as part of a log."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, cast

import numpy as np

from whenwhere.data.events import Events, Names
from whenwhere.data.io.read import read as read_files
from whenwhere.data.io.sources import Source, as_paths
from whenwhere.data.layout import Layout
from whenwhere.data.log import Log
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.storage.journal import SUFFIX, Entry, Journal
from whenwhere.util.arrays import Array

Options = ParamSpec("Options")


def _coded(keys: Sequence[str | None]) -> tuple[Array, Vocabulary]:
    ids = Vocabulary(key for key in dict.fromkeys(keys) if key is not None)
    return ids.codes(keys), ids


def as_events(entries: Sequence[Entry], layout: Layout) -> Events:
    (user, users), (item, items) = (
        _coded([e.user for e in entries]),
        _coded([e.item for e in entries]),
    )
    details = [entry.details() if entry.detail else {} for entry in entries]
    contexts = {
        name: _coded([row.get(name) for row in details])
        for name in dict.fromkeys(n for row in details for n in row)
    }
    columns = {
        name: np.array(
            [getattr(entry, name) for entry in entries],
            np.int64 if name in ("time", "offset") else np.float32,
        )
        for name in ("weight", "time", "offset", "lat", "lon")
    }
    codes = (
        np.array([codes for codes, _ in contexts.values()]).reshape(len(contexts), len(entries)).T
    )
    log = Log.of(len(entries), codes, user=user, item=item, **columns)
    return Events(
        log, Names(users, items, {name: values for name, (_, values) in contexts.items()}), layout
    )


def with_journal(events: Events, path: Path) -> Events:
    """The log without the users that the journal has forgotten, and with the journal's events."""
    entries: list[tuple[int, Entry]] = []
    with closing(Journal(path)) as journal:
        while more := journal.after(entries[-1][0] if entries else 0):
            entries += more
    tombstones = {entry.detail for _, entry in entries if entry.kind == "forget"}

    def kept(users: Vocabulary) -> Array:
        return np.array(
            [not tombstones or journal.hashed(key or "") not in tombstones for key in users.keys],
            bool,
        )

    stay = kept(events.names.users)[events.log.user]
    log, described = events.log.take(stay), events.user_attributes
    if described is not None:
        described = described.take(np.flatnonzero(kept(described.ids)))
    new = as_events([entry for _, entry in entries if entry.kind == "event"], events.layout)
    added = events.names.translate(new.log, new.names, absorb=True)
    if len(events) and not events.log.has_time:
        added = added.without("time", "offset")
    rows = np.arange(len(events)) if events.rows is None else events.rows
    position = {journal.name: entries[-1][0] if entries else 0}
    return replace(
        events,
        log=Log.joined([log, added]),
        rows=rows[stay],
        user_attributes=described,
        journals=events.journals | position,
    )


def _with_journals(
    read_log: Callable[Concatenate[Source, Options], Events],
) -> Callable[Concatenate[Source, Options], Events]:
    @wraps(read_log)
    def read(source: Source, *args: Options.args, **options: Options.kwargs) -> Events:
        paths = as_paths(source) or []
        journals = [Path(path).expanduser() for path in paths if path.endswith(SUFFIX)]
        if journals:
            source = [path for path in paths if not path.endswith(SUFFIX)]
            options["allow_empty"] = True
        events = read_log(source, *args, **options)
        for journal in journals:
            events = with_journal(events, journal)
        return events

    return cast("Callable[Concatenate[Source, Options], Events]", read)


read = _with_journals(read_files)
