"""Every change to a fitted model. Python, the command line and the journal all come here."""

import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes
from whenwhere.data.events import Events, Names
from whenwhere.data.log import DAY, NO_TIME, Log
from whenwhere.data.private_places import LEFT_PRIVATE
from whenwhere.data.vocabulary import Vocabulary, recode
from whenwhere.errors import WhenwhereError
from whenwhere.storage.cells import bare_table
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.ledger import Ledger
from whenwhere.storage.matching import MINUTE, copies
from whenwhere.storage.record import Record
from whenwhere.storage.resolving import Tally, View, all_rows, plan, resolve
from whenwhere.storage.rows import FIT, POST, UPDATE, as_log, pair_keys, with_log
from whenwhere.storage.sources import rows_of
from whenwhere.storage.tombstones import Tombstone, UserFinder, digest_of
from whenwhere.util.arrays import Array, among, distinct
from whenwhere.util.notes import say

_PAIRS_AT_ONCE = 1000


def _is_in(ordered: list[str], key: str | None) -> bool:
    place = bisect_left(ordered, key or "")
    return ordered[place : place + 1] == [key]


class Holdings:
    """Keeps a model's ids, history and scorer level with its record.

    Callers hold `lock` around each change. `on_items` is called when items are added or retired.
    """

    def __init__(
        self,
        fitted: Fitted,
        lock: AbstractContextManager[Any] | None = None,
        on_items: Callable[[], None] = lambda: None,
    ) -> None:
        self.fitted, self.lock, self._on_items = fitted, lock or threading.RLock(), on_items
        self.coding, self.names = fitted.coding, fitted.coding.names
        self.history = fitted.scorer.history
        self.finder = UserFinder(self.names.users.keys)
        self._view = View(self.coding.stored, self.names.categories["event"], self.coding.goal)
        self._types_described = 0
        self._last_exported = int(self.record.ledger.rows["time"].max(initial=self.history.latest))

    @property
    def record(self) -> Record:
        return self.fitted.record

    def latest_allowed(self) -> int:
        """An event in the far future would make every real event look old."""
        return max(time.time_ns(), self.history.latest) + DAY

    def update(self, events: Events) -> Tally:
        """Take in an export."""
        rows = rows_of(events, UPDATE)
        if events.cancellations.size:
            rows = rows[np.argsort(rows["stamp"], kind="stable")]
        rows["stamp"] = self.record.tick(len(rows) + 1) + np.arange(len(rows))
        if events.files:
            numbers = [self.record.file_number(file.fingerprint) for file in events.files]
            rows["file"] = np.array(numbers)[rows["file"] - 1]
        if (undated := rows["undated"]).any():
            # They count as being as recent as the latest event, at an unknown hour.
            latest = rows["time"].max(initial=self.history.latest)
            rows["time"][undated] = latest if self.coding.timed else rows["stamp"][undated]
        return self.add(rows, events.names, skip_idle=True)[0]

    def add(self, rows: Array, theirs: Names, skip_idle: bool = False) -> tuple[Tally, Array]:
        """Take in rows that are in other codes. Also returns those that are new events."""
        rows, tally = self.record.coded(rows, theirs)
        if not len(rows):
            return tally, rows
        self._grow()
        if len(self._view.types) != self._types_described:
            self._types_described = len(self._view.types)
            self.coding.describe(self.history.catalogue, [])
        if rows["source"].min() < POST:
            self._last_exported = int(rows["time"].max(initial=self._last_exported))
        planned, held = self.record.add(rows, self._held_of, self._view, skip_idle)
        self.history.observe(planned.observed)
        self.fitted.scorer.observe(planned.observed)
        if planned.withdrawn.any():
            self.fitted.scorer.withdraw(self.history.withdraw(held.take(planned.withdrawn)))
        return tally.plus(planned.tally), planned.added

    def is_plainly_new(self, post: Mapping[str, Any]) -> bool:
        """Whether a post needs no `preview`. It takes no lock, since `add` has the last word."""
        if post.get("weight", 1) < 0 or post["time"] <= self._last_exported + MINUTE:
            return False
        if self.record.tombstones and self.record.tombstones.times([post["user"]])[0, 0] != NO_TIME:
            return False
        (events, start, stop), user = self.history.by_user, self.names.users.code(post["user"])
        known = post.get("id") and 0 <= user < min(len(start), len(stop))
        return not (known and post["id"] in events.id[start[user] : stop[user]])

    def preview(self, rows: Array, theirs: Names) -> tuple[Array, Tally]:
        """Which posts are worth storing, and why the others are not. It takes the lock briefly."""
        keep = ~self.record.tombstones.keep_out(rows, theirs.users.keys)
        tally, log = Tally(forgotten=int(np.count_nonzero(~keep))), as_log(rows[keep])
        if not log.size:
            return keep, tally
        # Ids that are not known get codes past the known ones, for this look only.
        user, item = (
            np.where(known >= 0, known, 2**30 + np.arange(len(known)))[codes].astype(np.int32)
            for known, codes in (
                (self.names.users.codes(theirs.users.keys), log.user),
                (self.names.items.codes(theirs.items.keys), log.item),
            )
        )
        pairs = distinct(pair_keys(user, item))
        types, knowns, helds = Vocabulary(), [], []
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            if start:
                time.sleep(0.0002)  # or the lock would go straight back to this thread
            with self.lock:
                some, types = (
                    pairs[start : start + _PAIRS_AT_ONCE],
                    Vocabulary(self._view.types.keys),
                )
                knowns.append(self.record.ledger.find(some)[1])
                helds.append(self._held_of(some[some >> 32 < self.history.n_users]))
        known, held = np.concatenate(knowns), Log.joined(helds)
        event = recode(log.event, types.absorb(theirs.categories["event"]))
        context = np.full((log.size, len(self.names.contexts)), -1, np.int32)
        new = with_log(rows[keep], log._replace(user=user, item=item, event=event, context=context))
        planned = plan(known, held, new, self._view._replace(types=types), skip_idle=True)
        keep[keep] = planned.accepted
        retries = int(np.count_nonzero(~planned.accepted)) - planned.tally.unmatched
        matched = max(planned.tally.matched - retries, 0)
        return keep, tally.plus(planned.tally._replace(matched=matched))

    def held_by(self, users: Array) -> Log:
        spans = self.history.by_user
        return spans.events.take(spans.take(users).flat()[1])

    def events(self, user: int | None) -> Events:
        """All held events or one user's, oldest first, with all that is held of them."""
        if user is None:
            log, rows = self.history.everything(), self.record.ledger.rows
        else:
            log = self.held_by(np.array([user] if user >= 0 else [], np.int64))
            rows = self.record.ledger.find_user(user)[1]
        if len(rows) and not (self.coding.uses_context and self.coding.timed):
            resolved = resolve(rows, self._view)
            rows = resolved.rows[resolved.held]
            rows["time"][rows["undated"] & (not self.coding.timed)] = NO_TIME
            whole = as_log(rows)
            ours, theirs = copies(log, self.coding.stored(whole))
            for column, fuller in zip(log, whole, strict=True):
                column[ours] = fuller[theirs]
        return Events(log.take(np.argsort(log.time, kind="stable")), self.names, self.coding.layout)

    def _held_of(self, pairs: Array) -> Log:
        spans = self.history.by_user
        rows, events = spans.take(distinct(pairs >> 32)).flat()[1], spans.events
        return events.take(rows[among(pair_keys(events.user[rows], events.item[rows]), pairs)])

    def _grow(self) -> None:
        new_items = self.names.items.keys[self.history.n_items :]
        self.history.grow(len(self.names.users), len(self.names.items))
        if new_items:
            self._on_items()
            self._mark_private([key for key in new_items if _is_in(self.record.private, key)])

    def _mark_private(self, items: Sequence[str | None]) -> None:
        codes = self.names.items.codes(items)
        self.history.catalogue.item_access[codes[codes >= 0]] |= LEFT_PRIVATE

    def withhold(self, items: Iterable[str] = ()) -> bool:
        """Keep forgotten users' own places out of others' lists. Returns whether any is new."""
        known = self.record.private
        self.record.private = sorted({*known, *items})
        if self.record.private:
            self._mark_private(self.record.private)
            self.settle()
        return len(self.record.private) > len(known)

    def settle(self) -> None:
        """Let the history and the scorer see new ids and attributes."""
        self.history.observe(nothing := self.held_by(np.empty(0, np.int64)))
        self.fitted.scorer.observe(nothing)

    def edit(self, role: str, table: Attributes, may_be_catalogue: bool) -> None:
        """Change the attributes that the table names."""
        if role == "user" and self.record.tombstones:
            forgotten = self.record.tombstones.times(table.ids.keys)[:, 0] != NO_TIME
            absent = forgotten & (self.names.users.codes(table.ids.keys) < 0)
            table = table.take(np.flatnonzero(~absent))
        keys = self.record.cells[role].update(table, self.record.tick(), may_be_catalogue)
        self.show_edits(role, keys)

    def put(
        self, item: str, cells: Mapping[str, Any], titles: Mapping[str, str], stamp: int
    ) -> None:
        """Replace all attributes of an item, and restore it. `show_edits` must follow."""
        edits = self.record.cells["item"]
        edits.replace(item, cells, self.item_columns(), stamp)
        edits.titles = dict(titles) | edits.titles
        self.retire([item], stamp, False)

    def item_columns(self) -> list[str]:
        return [*self.coding.labels.attributes, *self.record.cells["item"].hashes]

    def show_edits(self, role: str, keys: Sequence[str]) -> None:
        """Write the record's edits of these ids into the model."""
        if not keys:
            return
        table, cells = bare_table(keys), self.record.cells[role]
        codes = getattr(self.names, f"{role}s").absorb(table.ids)
        self._grow()
        catalogue = self.history.catalogue
        if role == "item":
            given = self.coding.labels.given(codes)
            table = replace(table, frame=given, place=catalogue.item_place[codes])
        table, before = cells.edited(table, keys), catalogue.user_tokens[codes * (role == "user")]
        if role == "item":
            table = self._without_unfit_embeddings(table)
        self.coding.describe(catalogue, [(role, codes, table)])
        if role == "user":  # users' cells are held only as tokens, so the unedited ones go back
            for name, slots in self.coding.slots(role).items():
                same = np.array([name not in cells.edits.get(key, ()) for key in keys])
                catalogue.user_tokens[codes[same], slots] = before[same, slots]
        self.fitted.scorer.describe(role, codes)
        self.settle()

    def check_items(self, table: Attributes) -> None:
        """Raises WhenwhereError if the model could not take these attributes."""
        self.coding.text.embeddings(table.frame, len(table.ids))

    def _without_unfit_embeddings(self, table: Attributes) -> Attributes:
        """A change was checked against the model of its day, and a refit may have other vectors."""

        def fits(part: Attributes) -> bool:
            try:
                self.check_items(part)
            except WhenwhereError:
                return False
            return True

        if fits(table):
            return table
        good = pl.Series([fits(table.take(np.array([row]))) for row in range(len(table.ids))])
        kept = pl.when(good).then(pl.col(str(self.coding.text.embedding)))
        return replace(table, frame=table.frame.with_columns(kept))

    def retire(self, items: Iterable[str], stamp: int, retired: bool) -> None:
        if sum(self.record.retire(item, stamp, retired) for item in items):
            self._on_items()

    def tombstone_for(self, user: str, salt: str, stamp: int) -> Tombstone:
        now, code = time.time_ns(), self.names.users.code(user)
        held = self.held_by(np.array([code] if code >= 0 else [], np.int64))
        return Tombstone(salt, digest_of(salt, user), stamp, now, int(held.time.max(initial=now)))

    def forget(self, user: str) -> bool:
        """Returns whether the user was known."""
        code = self.names.users.code(user)
        tombstone = self.tombstone_for(user, self.record.salt(), self.record.tick())
        self.bury([tombstone], [code] if code >= 0 else [])
        return code >= 0

    def bury(
        self, tombstones: Sequence[Tombstone], codes: Sequence[int] | None = None
    ) -> list[int]:
        """Erase what these tombstones keep out. Returns the codes of the users who lost something.

        `codes` are their users, where the caller has found them.
        """
        for tombstone in tombstones:
            self.record.tombstones.add(tombstone)
            self.record.clock = max(self.record.clock, tombstone.stamp)
        return list(filter(self._erase, self.finder.codes(tombstones) if codes is None else codes))

    def _erase(self, code: int) -> bool:
        record, key = self.record, self.names.users.keys[code]
        if key is None:
            return False
        positions, known = record.ledger.find_user(code)
        rows = all_rows(known, self.held_by(np.array([code])), self._view)
        rows["user"] = 0
        arrivals = rows.copy()
        arrivals["stamp"][rows["source"] == FIT] = record.started
        later = rows[~record.tombstones.keep_out(arrivals, [key])]
        if len(later) == len(rows) > 0:
            return False  # the user has come back, and only that is held
        record.ledger.erase(positions)
        record.cells["user"].forget(key)
        self.fitted.scorer.forget(code, gone := self.history.forget(code))
        left = gone.item[self.history.catalogue.item_access[gone.item] & LEFT_PRIVATE > 0]
        own_places = filter(None, self.names.items.subset(distinct(left)).keys)
        record.private = sorted({*record.private, *own_places})
        self.names.users.remove(code)
        if len(later):
            later["stamp"] = np.where(later["source"] == FIT, record.started, later["stamp"])
            self.add(later, replace(self.names, users=Vocabulary([key])))
        return True

    def carry(self, other: Record, name: object) -> Tally:
        """Take in the changes of another model, and say so."""
        tombstones = self.record.carry_tombstones(other)
        erased = self.bury(tombstones)
        if erased and self.record.is_new:
            say("The fit learnt from forgotten users. They are erased, except from shared weights.")
        carried = self.record.carry(other)
        rows = carried.rows
        if self.coding.timed:
            latest = rows["time"].max(initial=self.history.latest, where=~rows["undated"])
            np.minimum(rows["time"], latest, out=rows["time"])
        tally, added = self.add(rows, other.names)
        for role, keys in carried.edited.items():
            self.show_edits(role, keys)
        self._on_items()
        self.withhold()
        self.record.report(carried, added, tally, len(tombstones), name)
        return Tally(tally.added)

    def start_from(self, record: Record) -> None:
        """Give a new fit the record that was made for its log."""
        rows = record.ledger.rows
        log = self.names.translate(as_log(rows), record.names, absorb=True)
        own = rows["source"] == FIT  # of these, the ledger keeps no more than the model does
        rows = with_log(rows, log)
        rows[own] = with_log(rows[own], self.coding.stored(log.take(own)))
        self.fitted.record = replace(record, names=self.names, ledger=Ledger(rows))
        if (len(self.names.users), len(self.names.items)) != self.history.catalogue.shape:
            self._grow()
            self.settle()
        self._on_items()
        self.withhold()

    def refuse_far_future(self, events: Events) -> None:
        for log in (events.log, events.cancellations):
            if self.coding.timed and len(late := np.flatnonzero(log.time > self.latest_allowed())):
                first = np.datetime64(int(log.time[late[0]]), "ns").astype("datetime64[s]")
                raise WhenwhereError(
                    f"The time {first}Z is more than a day in the future, as are {len(late) - 1:,} "
                    "others. A wrong clock would make all real events look old. Nothing was added."
                )
