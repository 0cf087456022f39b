"""Keeping a model level with its journal."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Protocol

from pydantic_core import from_json

from whenwhere.storage.entries import Entry, events_in, tombstone_in, user_in
from whenwhere.storage.holdings import Holdings
from whenwhere.storage.journal import Journal
from whenwhere.storage.rows import as_log, with_log
from whenwhere.storage.tombstones import Tombstones
from whenwhere.util.notes import say

# Entries that are applied at a time. Fewer would not be quicker: an event from the past has a fixed
# cost of milliseconds in some models.
TURN = 200


class Follower(Protocol):
    """Hears of the entries that a served model takes in, in order."""

    def saw_events(
        self, positions: Sequence[int], users: Sequence[str], items: Sequence[str]
    ) -> None: ...

    def saw_forgetting(self, tombstones: Sequence[str] | None) -> None:
        """They are hashes from `Journal.hashed`. None means that anyone may have been forgotten."""


class Progress(NamedTuple):
    entries: int
    erased: list[int]  # the codes of users


def catch_up(
    holdings: Holdings,
    journal: Journal,
    followers: Sequence[Follower] = (),
    give_way: Callable[[float], None] | None = None,
) -> Progress:
    """Take in the entries that the model lacks. One thread at a time may call this for a model.

    Entries are decoded outside the model's lock, so requests wait only while they are applied.
    With `give_way`, a long run goes in parts. It is called between them, with the seconds taken.
    """
    record, applied, erased = holdings.record, 0, []
    if journal.name in record.released:
        _adopt_released(holdings, journal)
    while True:
        about, entries = journal.after(link := record.link(journal.name))
        if link[0] < about.pruned:
            say(
                f"This model is from before the last two fits or saves by its server, and lacks up "
                f"to {about.pruned - link[0]:,} changes that {journal.place} no longer holds. They "
                "are in the newer model: load this one and save it over that one to keep them."
            )
        for kind, run in groupby(entries, lambda entry: entry.kind):
            for part in _turns(list(run), give_way) if give_way else [list(run)]:
                erased += _apply(holdings, journal.name, kind, part, followers)
        applied += len(entries)
        record.links[journal.name] = max(record.link(journal.name), [about.pruned, 0])
        if record.link(journal.name)[0] >= about.head:
            return Progress(applied, erased)


def _turns(run: list[Entry], give_way: Callable[[float], None]) -> Iterator[list[Entry]]:
    """No part ends within a user's consecutive events, such as a basket, unless they are many."""

    def user_at(place: int) -> str | None:
        return user_in(run[place].body) if run[place].kind == "event" and run[place].body else None

    start = 0
    while start < len(run):
        stop, began = start + TURN, time.perf_counter()
        while (
            stop < min(len(run), start + 2 * TURN)
            and user_at(stop) == user_at(stop - 1) is not None
        ):
            stop += 1
        yield run[start:stop]
        if (start := stop) < len(run):
            give_way(time.perf_counter() - began)


def _apply(
    holdings: Holdings, name: str, kind: str, run: list[Entry], followers: Sequence[Follower]
) -> list[int]:
    record, last, erased = holdings.record, run[-1], []
    entries = [entry for entry in run if entry.body]
    if kind == "event":
        rows, names = events_in(entries)
    elif kind == "forget":
        codes = holdings.finder.codes(tombstones := list(map(tombstone_in, entries)))
    with holdings.lock:
        if kind == "event":
            holdings.add(rows, names)
        elif kind == "forget":
            erased = holdings.bury(tombstones, codes)
        else:
            holdings.show_edits("item", _change_items(holdings, entries))
        # Noted after each run, so that a failure in the next does not bring this one again.
        record.links[name], record.clock = (
            [last.position, last.stamp],
            max(record.clock, last.stamp),
        )
    for follower in followers:
        if kind == "forget":
            own = all(stone.salt == name for stone in tombstones)
            follower.saw_forgetting([stone.digest for stone in tombstones] if own else None)
        elif kind == "event" and len(used := (rows["weight"] > 0).nonzero()[0]):
            follower.saw_events(
                [entries[n].position for n in used.tolist()],
                names.users.values(rows["user"][used].tolist()),
                names.items.values(rows["item"][used].tolist()),
            )
    return erased


def _change_items(holdings: Holdings, entries: Sequence[Entry]) -> list[str]:
    """Returns the items whose attributes changed."""
    changed: dict[str, None] = {}
    for entry in entries:
        body = from_json(entry.body)
        if entry.kind == "retire":
            holdings.retire([body["item"]], entry.stamp, True)
        else:
            holdings.put(body["item"], body["cells"], body["titles"], entry.stamp)
            changed[body["item"]] = None
    return list(changed)


def _adopt_released(holdings: Holdings, journal: Journal) -> None:
    """Put into the record the entries that a released model holds already.

    Such a model has one position for events and forgettings and another for items, because a fit
    that read the journal took in only the former.
    """
    record = holdings.record
    events_at, items_at = record.released[journal.name]
    about, link = journal.after([max(events_at, items_at), 0])[0], record.link(journal.name)
    while link[0] < events_at:
        entries = [entry for entry in journal.after(link)[1] if entry.position <= events_at]
        posts = [entry for entry in entries if entry.kind == "event" and entry.body]
        rows, names = events_in(posts)
        rows = with_log(rows, holdings.names.translate(as_log(rows), names, absorb=False))
        record.ledger.append(rows[(rows["user"] >= 0) & (rows["item"] >= 0)])
        for entry in entries:
            if entry.kind == "forget":
                record.tombstones.add(tombstone_in(entry))
            elif entry.kind != "event" and entry.position > items_at:
                holdings.show_edits("item", _change_items(holdings, [entry]))
            elif entry.kind == "item":
                body = from_json(entry.body)
                others = holdings.item_columns()
                record.cells["item"].replace(body["item"], body["cells"], others, entry.stamp)
        link = [max(entries[-1].position if entries else 0, min(about.pruned, events_at)), 0]
    record.links[journal.name] = link
    del record.released[journal.name]


def share_tombstones(holdings: Holdings, journal: Journal) -> None:
    """Erase from the journal the users whom only the model has forgotten."""
    if holdings.record.tombstones:
        known = Tombstones(journal.tombstones())
        if new := list(filter(known.lacks, holdings.record.tombstones)):
            journal.bury(new)
