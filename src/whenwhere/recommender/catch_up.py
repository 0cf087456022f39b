"""Keeping a model level with the journal beside it, so that each entry counts exactly once."""

from bisect import bisect
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from whenwhere.storage.journal import Entry, Journal
from whenwhere.storage.reading import as_events

if TYPE_CHECKING:
    from whenwhere.recommender.changing import Recommender


def catch_up(recommender: "Recommender", journal: Journal) -> tuple[int, int]:
    """Apply what the model does not yet include. Returns the entries applied and the users
    forgotten.

    A model has two positions in a journal. A fit that read the journal includes its events and its
    forgettings, but not its changes to items, so those are applied from the start.
    """
    fitted, applied, forgotten = recommender.fitted, 0, 0
    with recommender.lock:
        events_at, items_at = fitted.journals.get(journal.name, (0, 0))
        while batch := journal.after(items_at):
            for kind, run in groupby(batch, lambda numbered: numbered[1].kind):
                positions, entries = zip(*run, strict=True)
                due = entries[0 if kind in ("item", "retire") else bisect(positions, events_at) :]
                if due:
                    forgotten += _apply(recommender, journal, kind, due)
                # Noted after each run, so that a failure in the next cannot make this one count
                # twice.
                applied, items_at = applied + len(due), positions[-1]
                fitted.journals[journal.name] = [max(events_at, items_at), items_at]
    return applied, forgotten


def _apply(
    recommender: "Recommender", journal: Journal, kind: str, entries: Sequence[Entry]
) -> int:
    coding = recommender.fitted.coding
    if kind == "event":
        recommender.update(as_events(entries, coding.layout))
    elif kind == "item":
        for entry in entries:
            recommender.update(items=[entry.details() | {"item": entry.item}])
        recommender.restore([entry.item for entry in entries])
    elif kind == "retire":
        recommender.retire([entry.item for entry in entries])
    else:
        tombstones = {entry.detail for entry in entries}
        users = [
            key
            for key in coding.names.users.keys
            if key is not None and journal.hashed(key) in tombstones
        ]
        return sum(map(recommender.erase, users))
    return 0
