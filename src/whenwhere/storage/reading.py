"""`whenwhere.read`: a log with its files merged, its cancellations applied, and any journals."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, cast

from whenwhere.data.events import Events
from whenwhere.data.io.databases import is_url, without_secrets
from whenwhere.data.io.read import read as read_files
from whenwhere.data.io.sources import Source, as_paths
from whenwhere.storage.merging import Merger, remembering
from whenwhere.storage.record import Record
from whenwhere.storage.sources import without_overlap
from whenwhere.util.notes import say

Options = ParamSpec("Options")


def _record_of_journal(place: str, contexts: Iterable[str]) -> Record:
    # These import what models need, and most logs name no journal.
    from whenwhere.storage.header import is_model_file
    from whenwhere.storage.journals import SUFFIX, address_path, journal_at, opened
    from whenwhere.storage.saving import load, record_of
    from whenwhere.storage.sqlite_journal import SqliteJournal

    model = place.removesuffix(SUFFIX)
    if is_url(place):
        with journal_at(place) as shared:
            return record_of(shared, contexts)
    moved = address_path(model).exists()
    with opened(model) if moved else SqliteJournal(Path(place).expanduser()) as journal:
        assert journal is not None
        # The posts that the journal has pruned are in its model.
        return (
            load(model, journal)[0].record if is_model_file(model) else record_of(journal, contexts)
        )


def _merged(events: Events, journals: list[str]) -> Events:
    events = without_overlap(events)
    if not (journals or events.cancellations.size):
        return events
    records = {without_secrets(j): _record_of_journal(j, events.names.contexts) for j in journals}
    merger = Merger(events, goal=None)
    for record in records.values():
        merger.bury(record)
    merger.start()
    for name, record in records.items():
        merger.carry(record.only_posts(), name)
    merged, notes = merger.finish()
    for note in notes:
        say(note)
    return remembering(merged, events, records, notes)


def _merging(
    read_log: Callable[Concatenate[Source, Options], Events],
) -> Callable[Concatenate[Source, Options], Events]:
    @wraps(read_log)
    def read(source: Source, *args: Options.args, **options: Options.kwargs) -> Events:
        paths = as_paths(source) or []
        # A database is the log if there is a query for it, or if it is the only source.
        shared = len(paths) > 1 and options.get("query") is None
        journals = [
            path
            for path in paths
            if path.endswith(".journal")
            or (shared and is_url(path) and path.startswith("postgres"))
        ]
        if journals:
            source = [path for path in paths if path not in journals]
            options["allow_empty"] = True
        return _merged(read_log(source, *args, **options), journals)

    return cast("Callable[Concatenate[Source, Options], Events]", read)


read = _merging(read_files)
