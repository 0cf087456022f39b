"""Everything that has happened to a model since its log was read.

Each change has a stamp: its time of arrival in nanoseconds, raised where needed to come after
every change that the model knew. Two records merge by union, and the later stamp wins a conflict.
So it does not matter by which way, or in which copy of a model, a change was made.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from whenwhere.data.events import Events, Names
from whenwhere.data.files import File, Fingerprint
from whenwhere.data.io.sources import rows_applied
from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.errors import WhenwhereError
from whenwhere.storage.cells import Cells
from whenwhere.storage.header import Version
from whenwhere.storage.ledger import Ledger
from whenwhere.storage.resolving import Plan, Tally, View, how_many, plan
from whenwhere.storage.rows import (
    FIT,
    ORIGIN,
    POST,
    UPDATE,
    as_log,
    as_rows,
    is_anonymous,
    pair_keys,
    row_type,
    with_log,
)
from whenwhere.storage.tombstones import Tombstone, Tombstones
from whenwhere.util.arrays import Array, distinct
from whenwhere.util.notes import say

RELATED_FROM = 0.1  # the share of the smaller side that two related logs have in common
ROLES_WITH_TABLES = ("user", "item")
_AS_THEY_ARE = (
    "started",
    "clock",
    "span",
    "retirements",
    "files",
    "links",
    "released",
    "private",
    "unplaced",
)


class Carried(NamedTuple):
    """What one record took from another, and what of it the model has yet to follow."""

    rows: Array  # in the other's codes
    edited: dict[str, list[str]]  # ids, by role
    retirements: int


@dataclass
class Record:
    names: Names  # behind the codes in the ledger
    ledger: Ledger
    started: int = 0  # the stamp of the fit's log and tables
    clock: int = 0  # the latest stamp
    span: list[int] = field(default_factory=lambda: [NO_TIME, NO_TIME])  # of the log's times
    tombstones: Tombstones = field(default_factory=Tombstones)
    retirements: dict[str, list[int]] = field(default_factory=dict)  # a stamp, and 0 if restored
    cells: dict[str, Cells] = field(default_factory=lambda: {"user": Cells(), "item": Cells()})
    files: list[Fingerprint] = field(default_factory=list)  # whose events have been taken in
    # By a journal's name, the position and stamp of the last entry that has been taken in.
    links: dict[str, list[int]] = field(default_factory=dict)
    released: dict[str, list[int]] = field(default_factory=dict)  # see `following._adopt_released`
    private: list[str] = field(default_factory=list)  # items that were a forgotten user's own
    unplaced: int = 0  # updates of an untimed released model, which cannot be told from its log
    # The rest is not saved.
    log_files: tuple[File, ...] = ()
    versions: set[Version] = field(default_factory=set)  # of model files that hold nothing more
    since: int = 0  # after a fresh start, other records' changes from before it are dropped
    is_new: bool = False  # fitted, and not yet saved

    @staticmethod
    def empty(names: Names) -> "Record":
        return Record(names, Ledger(np.zeros(0, row_type(len(names.contexts)))))

    @staticmethod
    def of_log(events: Events, names: Names) -> "Record":
        """The record of a fit that is about to start."""
        record = Record.empty(names)
        record.started, record.is_new, record.log_files = record.tick(), True, events.files
        record.files = list(dict.fromkeys(file.fingerprint for file in events.files))
        if len(events):
            record.span = [int(events.log.time.min()), int(events.log.time.max())]
        return record

    def saved(self) -> dict[str, Any]:
        rows = self.ledger.rows
        log = as_log(rows)
        return {name: getattr(self, name) for name in _AS_THEY_ARE} | {
            "events": log.known_columns() | {"context": log.context},
            "origins": {name: rows[name] for name in ORIGIN},
            "tombstones": [list(tombstone) for tombstone in self.tombstones],
            "cells": {role: cells.saved() for role, cells in self.cells.items()},
        }

    @staticmethod
    def restored(content: dict[str, Any], names: Names) -> "Record":
        rows = as_rows(Log.of(len(content["events"]["context"]), **content["events"]), FIT)
        for name in ORIGIN:
            rows[name] = content["origins"][name]
        return Record(
            names,
            Ledger(rows),
            tombstones=Tombstones(content["tombstones"]),
            cells={role: Cells.restored(content["cells"][role]) for role in ROLES_WITH_TABLES},
            **{name: content[name] for name in _AS_THEY_ARE},
        )

    def only_posts(self) -> "Record":
        """Its posts and tombstones, which are what a journal adds to a log."""
        rows = self.ledger.rows
        posts = Ledger(rows[rows["source"] == POST])
        return Record(
            self.names, posts, clock=self.clock, tombstones=self.tombstones, private=self.private
        )

    def only_tombstones(self) -> "Record":
        """What a fresh start keeps. It counts as having seen the rest."""
        kept = {
            name: getattr(self, name)
            for name in ("clock", "tombstones", "links", "versions", "private")
        }
        return replace(Record.empty(self.names), **kept)

    def link(self, journal: str) -> list[int]:
        return self.links.get(journal, [0, 0])

    def tick(self, count: int = 1) -> int:
        """The first of `count` new stamps."""
        first = max(time.time_ns(), self.clock + 1)
        self.clock = first + count - 1
        return first

    def salt(self) -> str:
        """A journal finds a user's entries at once by a hash that is salted with its name."""
        return next(reversed(self.links), None) or self.tombstones.salt()

    def file_number(self, fingerprint: Fingerprint) -> int:
        if fingerprint not in self.files:
            self.files.append(fingerprint)
        return self.files.index(fingerprint) + 1

    def retire(self, item: str, stamp: int, retired: bool) -> bool:
        """Returns whether that changed anything."""
        earlier, was_retired = self.retirements.get(item, (-1, False))
        if stamp > earlier:
            self.retirements[item] = [stamp, int(retired)]
        return stamp > earlier and was_retired != retired

    @property
    def retired(self) -> list[str]:
        return [item for item, (_, retired) in self.retirements.items() if retired]

    def changes(self) -> dict[str, int]:
        """How many of each kind there are."""
        return {
            "events_updated_or_posted": int(np.count_nonzero(self.ledger.rows["source"] != FIT)),
            "changed_items": len(self.cells["item"].edits),
            "changed_users": len(self.cells["user"].edits),
            "retired_items": len(self.retired),
            "forgotten_users": len(self.tombstones),
        }

    def coded(self, rows: Array, theirs: Names) -> tuple[Array, Tally]:
        """The rows in our codes, without those of forgotten users.

        A cancellation of a user or item that is not known is left out, and adds no id.
        """
        out, unmatched = self.tombstones.keep_out(rows, theirs.users.keys), 0
        log = as_log(rows := rows[~out])
        if (negative := log.weight < 0).any():
            self.names.translate(log.take(~negative), theirs, absorb=True)
            known = self.names.translate(log, theirs, absorb=False)
            strange = (known.user < 0) | (known.item < 0)
            rows, log, unmatched = rows[~strange], log.take(~strange), int(strange.sum())
        rows = with_log(rows, self.names.translate(log, theirs, absorb=True))
        return rows, Tally(unmatched=unmatched, forgotten=int(out.sum()))

    def add(
        self, rows: Array, held_of: Callable[[Array], Log], view: View, skip_idle: bool
    ) -> tuple[Plan, Log]:
        """Store coded rows. Returns what they change, and the held events that were considered.

        `held_of` gives the held events with the given keys of a user and an item.
        """
        pairs = distinct(pair_keys(rows["user"], rows["item"]))
        (positions, known), held = self.ledger.find(pairs), held_of(pairs)
        planned = plan(known, held, rows, view, skip_idle)
        self.ledger.mark_logged(positions[planned.logged])
        self.ledger.append(planned.stored)
        return planned, held

    def shares_items(self, items: Vocabulary) -> bool:
        shared = np.count_nonzero(self.names.items.codes(items.keys) >= 0)
        return bool(shared >= RELATED_FROM * min(len(items), len(self.names.items)))

    def check_related(self, items: Vocabulary, name: object) -> None:
        """Refuse to mix a changed model with a log of something else. `items` are the log's."""
        if not self.shares_items(items) and any(self.changes().values()):
            raise WhenwhereError(
                f"{name} has been changed since its fit, and shares under a tenth of its items "
                "with this log, so its changes may not belong here. Choose another name, or drop "
                "its updates and retirements with --fresh (in Python, fresh=True)."
            )

    def carry_tombstones(self, other: "Record") -> list[Tombstone]:
        new = list(filter(self.tombstones.lacks, other.tombstones))
        for tombstone in new:
            self.tombstones.add(tombstone)
        self.clock = max(self.clock, other.clock)
        self.private = sorted({*self.private, *other.private})
        return new

    def carry(self, other: "Record") -> Carried:
        """Take the changes of another record, whose tombstones have been taken already."""
        retirements = sum(
            self.retire(item, stamp, bool(retired))
            for item, (stamp, retired) in other.retirements.items()
            if stamp >= self.since
        )
        edited = {}
        for role, theirs in other.cells.items():
            oldest = np.full(len(theirs.edits), self.since)
            if role == "user":
                oldest = np.maximum(oldest, self.tombstones.times(list(theirs.edits))[:, 0])
            edited[role] = self.cells[role].carry(theirs, oldest.tolist(), self.started)
        for name, link in other.links.items():
            self.links[name] = max(link, self.links.get(name, link))
        self.versions |= other.versions
        if other.unplaced and self.is_new:
            say(
                f"The earlier model has {how_many(other.unplaced, 'event')} that an older release "
                "added without marking them. Those from updates are kept only if this log has them."
            )
        return Carried(self._rows_to_carry(other), edited, retirements)

    def _rows_to_carry(self, other: "Record") -> Array:
        rows = other.ledger.rows
        # An event that a log once held is let go when logs no longer reach back to it.
        passed = rows["logged"] & ~rows["undated"] & (rows["time"] < self.span[0])
        rows = rows[(rows["source"] != FIT) & (rows["stamp"] >= self.since) & ~passed]
        # Nothing but its file tells whether an event without a time or an id is here already.
        by_file = is_anonymous(rows) & (rows["source"] == UPDATE) & (rows["file"] > 0)
        numbers = np.zeros(len(other.files) + 1, np.int32)
        for number in np.unique(rows["file"][by_file]).tolist():
            file = other.files[number - 1]
            if file not in self.files and not any(rows_applied(f, [file]) for f in self.log_files):
                numbers[number] = self.file_number(file)
        rows["file"] = numbers[rows["file"]]
        return np.asarray(rows[~by_file | (rows["file"] > 0)])

    def report(
        self, carried: Carried, added: Array, tally: Tally, buried: int, name: object
    ) -> None:
        """Say what was kept of another model. `added` are its events that were not here."""
        kinds = {
            "event": len(added),
            "cancellation": tally.cancellations,
            "changed item": len(carried.edited["item"]),
            "changed user": len(carried.edited["user"]),
            "retired or restored item": carried.retirements,
            "forgotten user": buried,
        }
        if kept := [how_many(count, noun) for noun, count in kinds.items() if count]:
            say(f"Kept from {name}: {', '.join(kept)}.")
        if self.is_new:
            times = added["time"][~added["undated"]]
            within = int(np.count_nonzero((self.span[0] <= times) & (times <= self.span[1])))
            if tally.matched:
                say(f"Matched {how_many(tally.matched, 'event')} of {name} with the log's.")
            if within:
                say(
                    f"The log lacks {how_many(within, 'kept event')} from within its own span. If "
                    "the log is right, drop them with --fresh (in Python, fresh=True)."
                )
