"""What a new fit takes over from the models and journals before it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from whenwhere.data.events import Events
from whenwhere.data.log import NO_TIME
from whenwhere.storage.cells import Cells
from whenwhere.storage.header import check_replaceable, is_model_file
from whenwhere.storage.journals import Location, opened
from whenwhere.storage.merging import Merger, as_read
from whenwhere.storage.record import Record
from whenwhere.storage.relations import is_related, unrelated
from whenwhere.storage.saving import forgettings_at, load, record_of
from whenwhere.util.notes import say


class Start(NamedTuple):
    events: Events  # to learn from
    record: Record  # for `Holdings.start_from`
    later: dict[str, Record]  # for `Holdings.carry`, once the fit is done


def start_of_fit(
    events: Events,
    goal: Sequence[str] | None,
    earlier: Mapping[str, Record],
    over: Location | None,
    fresh: bool,
    validated: bool,
) -> Start:
    """Merge a log with the changes of earlier models, by the names to show for them.

    A fit that is `validated` on given events takes in the changes only afterwards, since they may
    hold those very events.
    """
    raw, journals, said = as_read(events)
    kept = {**journals, **earlier}
    if over is not None and (replaced := _record_at(over, raw, fresh)) is not None:
        same = [name for name, r in kept.items() if replaced.versions & r.versions and not fresh]
        kept = {name: r for name, r in kept.items() if name not in same or name in earlier}
        if not any(name in earlier for name in same):
            kept[str(over)] = replaced
    if fresh:
        kept = {name: record.only_tombstones() for name, record in kept.items()}
    for name, record in kept.items():
        if not fresh and record.versions:  # a journal without its model knows too few items to tell
            record.check_related(raw.names.items, name)
    # A journal that is named as part of the log gives its posts, whatever else is dropped.
    posts = [(name, record.only_posts()) for name, record in journals.items() if fresh or validated]
    merger = Merger(raw, goal)
    for record in kept.values():
        merger.bury(record)
    _remember_tables(merger)
    merger.start()
    for name, record in [*posts, *(() if validated else kept.items())]:
        merger.carry(record, name)
    merged, notes = merger.finish()
    for note in notes:
        if note not in said:
            say(note)
    if fresh:
        merger.record.since = merger.record.started
    return Start(merged, merger.record, kept if validated else {})


def _record_at(path: Location, events: Events, fresh: bool) -> Record | None:
    check_replaceable(path)
    with opened(path) as journal:
        if fresh:
            return forgettings_at(path, journal)
        if is_model_file(path):
            return load(path, journal)[0].record
        if journal is None:
            return None
        if not is_related(journal, {}, events.log, events.names.items):
            raise unrelated(journal, "this log")
        return record_of(journal, events.names.contexts)


def _remember_tables(merger: Merger) -> None:
    users, record = merger.tables["user"], merger.record
    if users is not None and record.tombstones:
        users = users.take(np.flatnonzero(record.tombstones.times(users.ids.keys)[:, 0] == NO_TIME))
    record.cells = {"user": Cells.of(users), "item": Cells.of(merger.tables["item"])}
