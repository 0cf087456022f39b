"""A log merged with its own cancellations, and with the changes of earlier models, for a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from whenwhere.data.events import Events, Names
from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.private_places import PRIVATE_FROM
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.storage.cells import bare_table
from whenwhere.storage.record import Record
from whenwhere.storage.resolving import Tally, View, resolve
from whenwhere.storage.rows import FIT, as_rows, pair_keys, signed
from whenwhere.storage.sources import row_numbers
from whenwhere.util.arrays import Array, among, distinct


@dataclass(frozen=True, repr=False)
class MergedEvents(Events):
    """Events that merging changed. A fit or an update starts again from what was read."""

    raw: Events | None = None
    journals_read: Mapping[str, Record] = field(default_factory=dict)  # by the name to show
    said: Sequence[str] = ()  # notes that need not be repeated
    result: Log | None = None  # `log`, unless these are only some of the events

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"cancellations": as_read(self)[0].cancellations.size}


def as_read(events: Events) -> tuple[Events, dict[str, Record], Sequence[str]]:
    """The events before merging, the journals that were read with them, and the notes so far."""
    if isinstance(events, MergedEvents) and events.raw is not None and events.result is events.log:
        return events.raw, dict(events.journals_read), events.said
    return events, {}, ()


def copied(names: Names) -> Names:
    def copy(ids: Vocabulary) -> Vocabulary:
        return Vocabulary(ids.keys, ids.kind)

    contexts, categories = (
        {name: copy(values) for name, values in part.items()}
        for part in (names.contexts, names.categories)
    )
    return Names(copy(names.users), copy(names.items), contexts, categories)


class Merger:
    """Builds the events that a fit learns from, and the record that its model starts with.

    Call `bury` with every earlier record, then `start`, then `carry`, and then `finish`.
    """

    def __init__(self, events: Events, goal: Sequence[str] | None) -> None:
        self.raw, self.log, self.tally = events, events.log, Tally()
        self.record = Record.of_log(events, copied(events.names))
        self.tables = {"user": events.user_attributes, "item": events.item_attributes}
        self._timed = events.log.has_time or not len(events)
        self._view = View(self._stored, self.record.names.categories["event"], goal)
        self._buried: dict[int, int] = {}

    def _stored(self, log: Log) -> Log:
        return log if self._timed else log.without("time", "offset")

    def bury(self, other: Record) -> None:
        self._buried[id(other)] = len(self.record.carry_tombstones(other))
        self.record.started = self.record.tick()

    def start(self) -> None:
        """Leave out forgotten users, and apply the log's own cancellations."""
        events, record = self.raw, self.record
        if not (record.tombstones or events.cancellations.size):
            return
        log = signed(events.log, events.cancellations)
        pairs, weight = pair_keys(log.user, log.item), log.weight.copy()
        forgotten = record.tombstones.times(record.names.users.keys)[:, 0] != NO_TIME
        rows = as_rows(log.take(suspect := np.flatnonzero(forgotten[log.user])), FIT)
        rows["stamp"] = record.started
        weight[out := suspect[record.tombstones.keep_out(rows, record.names.users.keys)]] = 0
        self.tally = Tally(forgotten=len(out))
        self._note_private(log.take(out), log.item[weight != 0])
        if (weight < 0).any():
            contested = np.flatnonzero(among(pairs, pairs[weight < 0]) & (weight != 0))
            rows = as_rows(log.take(contested), FIT)
            rows["stamp"] = row_numbers(events)[contested]
            record.ledger.append(rows)
            weight[contested] = resolve(rows, self._view).rows["weight"]
        self.log = log._replace(weight=weight).take(weight > 0)

    def _note_private(self, dropped: Log, used: Array) -> None:
        """The places that only a forgotten user went to stay private, though a table lists them."""
        items, table = self.record.names.items, self.tables["item"]
        people = np.bincount(distinct(pair_keys(dropped.item, dropped.user)) >> 32)
        lone = np.flatnonzero((people == 1) & (np.bincount(dropped.item) >= PRIVATE_FROM))
        lone = lone[~among(lone, used)]
        placed = among(lone, dropped.item[~np.isnan(dropped.lat)])
        if table is not None:
            placed |= ~np.isnan(np.append(table.place[:, 0], np.nan))[
                table.ids.codes(items.subset(lone).keys)
            ]
        own = filter(None, items.subset(lone[placed]).keys)
        self.record.private = sorted({*self.record.private, *own})

    def carry(self, other: Record, name: object) -> None:
        carried = self.record.carry(other)
        rows, tally = self.record.coded(carried.rows, other.names)
        added = rows[:0]
        if len(rows):
            if self._timed:
                undated, latest = rows["undated"], self.log.time.max(initial=rows["time"].min())
                latest = rows["time"].max(initial=latest, where=~undated)
                rows["time"][undated] = np.minimum(rows["time"][undated], latest)
            planned, _ = self.record.add(rows, self._held_of, self._view, skip_idle=False)
            gone = self._considered[planned.withdrawn]
            rest = self.log.take(np.delete(np.arange(self.log.size), gone))
            self.log, added, tally = (
                Log.joined([rest, planned.observed]),
                planned.added,
                planned.tally,
            )
        self.record.report(carried, added, tally, self._buried.get(id(other), 0), name)

    def _held_of(self, pairs: Array) -> Log:
        self._considered = np.flatnonzero(among(pair_keys(self.log.user, self.log.item), pairs))
        return self.log.take(self._considered)

    def finish(self) -> tuple[Events, list[str]]:
        """The merged events, and what to say of the log's own rows."""
        events, record = self.raw, self.record
        if events.cancellations.size:
            self._drop_unmatched()
        for role, cells in record.cells.items():
            if cells.edits:
                self.tables[role] = cells.edited(self.tables[role] or bare_table(), [*cells.edits])
        if (users := self.tables["user"]) is not None and record.tombstones:
            self.tables["user"] = users.take(np.flatnonzero(~self.absent(users.ids)))
        changes: dict[str, Any] = {f"{r}_attributes": table for r, table in self.tables.items()}
        if self.log is not events.log:
            changes |= {"log": self.log, "names": record.names, "cancellations": Log.of(0)}
            changes |= {"rows": None, "files": ()}
        if self.tally.unmatched:
            changes["skipped"] = events.skipped | {
                "no earlier purchase to cancel": self.tally.unmatched
            }
        return replace(events, **changes), self.tally.notes()

    def absent(self, users: Vocabulary) -> Array:
        """Which of these users were forgotten, and have not come back."""
        present = np.zeros(len(self.record.names.users) + 1, bool)
        present[self.log.user] = True
        forgotten = self.record.tombstones.times(users.keys)[:, 0] != NO_TIME
        return np.asarray(forgotten & ~present[self.record.names.users.codes(users.keys)])

    def _drop_unmatched(self) -> None:
        rows = self.record.ledger.rows  # none has been erased, so these are their positions too
        own = (rows["source"] == FIT) & (rows["weight"] < 0)
        unmatched = own & (resolve(rows, self._view).rows["weight"] == rows["weight"])
        self.record.ledger.erase(np.flatnonzero(unmatched))
        skipped = int(unmatched.sum())
        self.tally = self.tally._replace(cancellations=int(own.sum()) - skipped, unmatched=skipped)


def remembering(
    merged: Events, raw: Events, journals: dict[str, Record], said: list[str]
) -> Events:
    parts = {part.name: getattr(merged, part.name) for part in fields(Events)}
    return MergedEvents(**parts, raw=raw, journals_read=journals, said=said, result=merged.log)
