"""A model that a server holds: level with its journal, and replaced when its file is."""

import mmap
import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.io.attribute_tables import read_attributes
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import WhenwhereError
from whenwhere.recommender.changing import Recommender
from whenwhere.recommender.turns import Turns
from whenwhere.storage import saving
from whenwhere.storage.entries import (
    Change,
    event_change,
    item_change,
    retire_change,
    rows_of_events,
)
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.following import Follower, catch_up, share_tombstones
from whenwhere.storage.header import header_of
from whenwhere.storage.holdings import Holdings
from whenwhere.storage.journal import Journal, JournalError, JournalLost
from whenwhere.storage.journals import address_path, journal_at, journal_of, journal_path
from whenwhere.storage.kernels import net_quantities, pair_within
from whenwhere.storage.posts import Post, item_key, read_posts
from whenwhere.storage.relations import unrelated
from whenwhere.storage.resolving import Tally
from whenwhere.storage.sqlite_journal import SqliteJournal, can_write
from whenwhere.util.files import lock_for, remove_drafts
from whenwhere.util.hashing import stable_hashes
from whenwhere.util.notes import say

SAVE_EVERY = 200_000  # entries, after which they move from an SQLite journal into the model file
_PROBE_SECONDS, _RETRY_SECONDS = 0.5, 5
_TURN_SECONDS = 0.004  # that a large batch holds the model at a time
_FEW = 200  # entries, which are always applied at once
_ANY_USER = 2**31  # the count of users in a file that has not been looked at


class Acknowledged:
    """The last position that any worker has acknowledged, in memory that they share.

    Each request compares it with its own model's, which takes no query.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path, self._lock = folder and folder / "acknowledged", threading.Lock()
        if self._path is None:
            self._memory = mmap.mmap(-1, 8)
            return
        with self._path.open("a+b") as file:
            file.truncate(8)
            self._memory = mmap.mmap(file.fileno(), 8)

    def get(self) -> int:
        return int.from_bytes(self._memory[:8])

    def reach(self, position: int) -> None:
        with self._lock if self._path is None else lock_for(self._path):
            self._memory[:8] = max(position, self.get()).to_bytes(8)


def _open_journal(path: Path, url: str | None) -> Journal | None:
    if url:
        if can_write(address_path(path)):
            saving.use_shared_journal(path, url)
        elif journal_path(path).exists():
            raise JournalError(
                f"The changes in {journal_path(path)} cannot be moved into a read-only model. "
                "Serve the file that `whenwhere backup` writes instead."
            )
        return journal_at(url, create=True)
    if not address_path(path).exists() and can_write(journal_path(path)):
        return SqliteJournal(journal_path(path), create=True)
    return journal_of(path)


class ServedModel:
    """Changes return once they are on disk, and every later request of any worker sees them.

    Args:
        url: Of a PostgreSQL journal.
        shared: A folder that the workers of one server share.
    """

    def __init__(self, path: Path, url: str | None = None, shared: Path | None = None) -> None:
        self.path, self.reloads = path.expanduser(), 0
        self.problem = ""  # why the model file could not be reloaded
        self.write_problem = ""  # why writes fail
        self.followers: list[Follower] = []
        if not header_of(self.path):
            Fitted.load(self.path)  # says what is wrong, before a journal is made for it
        self._writer = _open_journal(self.path, url)
        # A second connection, so that following never waits for this worker's writes.
        self._reader = self._writer and self._writer.another()
        is_local = self._writer is None or self._writer.is_local
        self.read_only = is_local and not can_write(journal_path(self.path))
        self._acknowledged = Acknowledged(shared)
        self._following, self._writing = threading.RLock(), threading.Lock()
        self._queue: list[tuple[Sequence[Change], Future[list[int]]]] = []
        self._must_purge, self._write_failed, self._rescued, self._probed = False, False, False, 0.0
        self._version, self._mark, self._retry_at = "", 0, 0.0
        self.latest: Recommender = self._loaded(None)  # as last brought level, for what cannot wait
        self._warm_up()

    def close(self) -> None:
        for journal in (self._writer, self._reader):
            if journal is not None:
                journal.close()

    def _warm_up(self) -> None:
        """Load the compiled code that changes need, so that the first of them stalls nobody."""
        one = np.zeros(1, np.int64)
        pair_within(one, one, one, one, 0)
        net_quantities(one, np.ones(1, np.float32))
        stable_hashes(pl.Series(["id"]))
        self.latest.holdings.settle()

    def _file_state(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _loaded(self, running: Recommender | None) -> Recommender:
        self._seen = self._file_state()
        recommender, journal = Recommender(Fitted.load(self.path)), self._writer
        holdings = recommender.holdings
        version, users = next(iter(holdings.record.versions)), len(holdings.names.users)
        if journal is not None:
            with journal.another() as own:
                self._bring_level(holdings, own, running)
        for user in [None, *recommender.users[:1]]:
            recommender.recommend(user)  # these load the compiled code
            recommender.recommend(user, at="now", lat=1, lon=1)
        holdings.record.ledger.index()
        self._version, self._users_in_file = version, users
        return recommender

    def _bring_level(
        self, holdings: Holdings, journal: Journal, running: Recommender | None
    ) -> None:
        record = holdings.record
        if running is None:
            journal.check_whole()
        if journal.name not in record.links:
            # Someone who replaces the file of a running server means it, if the items are alike.
            meant = running is not None and running.holdings.record.shares_items(
                holdings.names.items
            )
            if not (meant or saving.belongs(holdings, journal)):
                raise unrelated(journal, self.path)
            if not self.read_only:
                saving.introduce(holdings, journal)
        if running is not None and record.link(journal.name)[0] < journal.about().pruned:
            with self._following, running.lock:  # only it still has what the journal has pruned
                holdings.carry(running.holdings.record, "the model that was being served")
            if can_write(self.path):
                saving.save(holdings, self.path, journal)
        elif not self.read_only:
            share_tombstones(holdings, journal)
        self._must_purge |= bool(catch_up(holdings, journal).erased)
        if running is not None:
            self._must_purge |= holdings.withhold(running.holdings.record.private)
        holdings.finder.digests(journal.name)
        if self._must_purge and can_write(self.path):
            self._rewrite_file(journal, whole=False, private=record.private)

    def position(self) -> int:
        return self._link()[0]

    def _link(self) -> list[int]:
        return self.latest.holdings.record.link(self._reader.name if self._reader else "")

    def hashed(self, user: str) -> str:
        """What `Follower.saw_forgetting` is given for this user."""
        return self._reader.hashed(user) if self._reader else user

    def current(self) -> Recommender:
        """The model with every change that this server has acknowledged, and any it sees at once.

        It goes on answering while the journal cannot be read.
        """
        if self._reader is not None and not self.write_problem:
            if self._acknowledged.get() > self.position():
                self._follow(wait=True)
            elif not self._writing.locked() and 0 < self._reader.peek() - self.position() <= _FEW:
                self._follow(wait=False)
        return self.latest

    def _follow(self, wait: bool) -> bool:
        """Returns whether the journal could be read."""
        if self._reader is None or not self._following.acquire(blocking=wait):
            return True
        try:
            turns = Turns(_TURN_SECONDS, first=_FEW, most=2000)
            erased = catch_up(
                self.latest.holdings, self._reader, self.followers, turns.slices
            ).erased
        except JournalError as error:
            self._fail(error)
            return False
        finally:
            self._following.release()
        if erased and not self._reader.is_local:  # another machine cannot reach this one's file
            self._must_purge = True
        return True

    def _fail(self, error: JournalError) -> None:
        if str(error) != self.write_problem:
            say(f"Refusing writes, and still answering. {error}")
        self.write_problem = str(error)
        if isinstance(error, JournalLost) and not self._rescued:
            self._rescued = True
            threading.Thread(target=self._rescue).start()

    def _rescue(self) -> None:
        """What the journal has lost is now only in memory, so it goes into the model file."""
        self._follow(wait=True)
        try:
            self._version = saving.save(self.latest.holdings, self.path, None)
            say(f"Saved all changes so far in {self.path}.")
        except WhenwhereError as error:
            say(f"Could not save the changes that the journal has lost. {error}")

    def _journal(self) -> Journal:
        if self._writer is None or self.read_only:
            raise JournalError(
                f"{self.path} is in a read-only place, so this server takes no changes."
            )
        return self._writer

    def _store(self, changes: Sequence[Change]) -> int:
        """Returns how many were new. Changes that arrive during a commit share the next one."""
        journal, stored = self._journal(), Future[list[int]]()
        self._queue.append((changes, stored))
        with self._writing:
            if not stored.done():
                self._commit(journal, [self._queue.pop(0) for _ in range(len(self._queue))])
        return len(changes) - stored.result().count(0)

    def _commit(
        self, journal: Journal, waiting: list[tuple[Sequence[Change], Future[list[int]]]]
    ) -> None:
        try:
            changes = [change for batch, _ in waiting for change in batch]
            positions = journal.append(changes, self._link(), self.latest.holdings.record.clock)
            # The first try of a retry may be in another worker, and not yet acknowledged there.
            self._acknowledge(max(positions, default=0), at_once=not all(positions))
        except Exception as error:
            if isinstance(error, JournalError):
                self._write_failed = True
                self._fail(error)
            for _, future in waiting:
                future.set_exception(error)
            return
        for batch, future in waiting:
            future.set_result(positions[: len(batch)])
            del positions[: len(batch)]

    def _acknowledge(self, position: int, at_once: bool) -> None:
        """A few entries are left for the next request to apply, together with any that follow."""
        self.write_problem, self._write_failed = "", False
        if at_once or position > self.position() + _FEW:
            self._follow(wait=True)
        self._acknowledged.reach(max(position, self.position()))

    def post(self, posts: Sequence[Post]) -> dict[str, int]:
        """Store events, all or none. Returns how many were stored, and what became of the rest."""
        self._journal()
        holdings, tally = self.latest.holdings, Tally()
        events, wanted = read_posts(posts, holdings), list(range(len(posts)))
        if not all(map(holdings.is_plainly_new, events)):
            rows, names = rows_of_events(events)
            if (rows["weight"] < 0).any():
                self._follow(wait=True)  # the purchase may be in the journal only
            first = max(time.time_ns(), holdings.record.clock + 1)
            rows["stamp"] = first + np.arange(len(rows))
            keep, tally = self.latest.holdings.preview(rows, names)
            wanted = np.flatnonzero(keep).tolist()
        ids = [None if post["id"] is None else key_of(post["id"]) for post in posts]
        stored = self._store([event_change(events[n], ids[n]) for n in wanted])
        counts = {"matched": min(tally.matched, stored), "unmatched": tally.unmatched}
        counts["forgotten"] = tally.forgotten
        duplicates = len(posts) - stored - tally.unmatched - tally.forgotten
        return {"stored": stored, "duplicates": duplicates} | {k: n for k, n in counts.items() if n}

    def put_item(self, item: str, attributes: Mapping[str, Any]) -> None:
        coding = self.latest.holdings.coding
        key = item_key(coding.names.items, item)
        table = read_attributes(
            [{**attributes, "item": key}], "item", coding.layout, coding.names.items
        )
        self.latest.holdings.check_items(table)
        self._store([item_change(key, table)])

    def retire(self, item: str) -> None:
        self._store([retire_change(self.latest.holdings.names.items.key(item))])

    def forget(self, user: str) -> bool:
        """Returns whether the user is gone from the model file too, which may be read-only."""
        journal = self._journal()
        self._follow(wait=True)
        holdings = self.latest.holdings
        with holdings.lock:
            key, code = holdings.names.users.key(user), holdings.names.users.code(user)
            private = holdings.record.private
            tombstone = holdings.tombstone_for(key, journal.name, holdings.record.tick())
        try:
            self._acknowledge(journal.bury([tombstone], now=True), at_once=True)
        except JournalError as error:
            self._write_failed = True
            self._fail(error)
            raise
        in_file = (
            0 <= code < self._users_in_file or header_of(self.path).get("crc32") != self._version
        )
        self._must_purge |= in_file or holdings.record.private != private
        if not can_write(self.path):
            return not in_file
        try:
            self._rewrite_file(journal, whole=False, private=holdings.record.private)
        except WhenwhereError as error:
            raise JournalError(
                f"The user is forgotten, but may remain in the model file. {error}"
            ) from error
        return True

    def _rewrite_file(self, journal: Journal, whole: bool, private: Sequence[str]) -> None:
        """Erase forgotten users from the file. If `whole`, put all of the journal into it.

        The journal does not say which places were a forgotten user's own, so `private` does.
        It works on a copy that it loads for the purpose, so no request waits.
        """
        with lock_for(self.path):
            remove_drafts(self.path)
            if whole and (about := journal.about()).head - about.mark < SAVE_EVERY:
                return  # another worker has done it
            if not (whole or self._must_purge):
                return
            self._must_purge = False
            try:
                holdings = Holdings(Fitted.load(self.path))
                before = next(iter(holdings.record.versions))
                withheld = holdings.withhold(private)
                if whole or holdings.record.released:
                    if not saving.belongs(holdings, journal):
                        raise unrelated(journal, self.path)
                    catch_up(holdings, journal)
                else:
                    tombstones = journal.tombstones(holdings.record.link(journal.name)[0])
                    if not (holdings.bury(tombstones) or withheld):
                        return
                after = holdings.fitted.save(self.path, follows=before)
            except BaseException:
                self._must_purge = True
                raise
            if before == self._version:
                self._version, self._seen = after, self._file_state()
                self._users_in_file = _ANY_USER if whole else self._users_in_file
            if whole:
                journal.prune(holdings.record.link(journal.name)[0])

    def look_around(self) -> None:
        """Follow the journal, and see whether it can be written. Call it many times a second."""
        if self._writer is None:
            return
        try:
            readable = self._follow(wait=False)
            if readable and time.monotonic() > self._probed + _PROBE_SECONDS:
                self._probed = time.monotonic()
                if not self.read_only:
                    self._writer.check_writable(self._link(), by_writing=self._write_failed)
                self.write_problem, self._write_failed = "", False
        except JournalError as error:
            self._fail(error)

    def tend_file(self) -> None:
        """Reload the file if it was replaced, and rewrite it when that is due."""
        if self.write_problem:
            return
        again = bool(self._retry_at) and time.monotonic() > self._retry_at
        try:
            if self._file_state() != self._seen or (again and self.problem):
                self._retry_at = 0
                self._reload()
            elif not self.problem and (again or not self._retry_at):
                self._retry_at = 0
                self._rewrite_if_due()
        except Exception as error:  # whatever is wrong with the new file, the old model serves on
            problem = str(error) if isinstance(error, WhenwhereError) else type(error).__name__
            if problem != self.problem:
                say(f"Still serving the earlier model. {problem}")
            self.problem = problem
            if isinstance(error, JournalError):  # the file may be fine
                self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _rewrite_if_due(self) -> None:
        if self._writer is None or self.read_only:
            return
        due = self._writer.is_local and self.position() - self._mark >= SAVE_EVERY
        if (due or self._must_purge) and can_write(self.path):
            try:
                with self._writer.another() as own:
                    self._rewrite_file(own, due, self.latest.holdings.record.private)
                    self._mark = own.about().mark
            except WhenwhereError as error:
                say(f"Will try again to rewrite {self.path}. {error}")
                self._retry_at = time.monotonic() + 12 * _RETRY_SECONDS

    def _reload(self) -> None:
        state, header = self._file_state(), header_of(self.path)
        if header.get("follows") == self._version and not self.problem:
            # A server has put only the journal's entries into it, and this model has those.
            self._seen, self._version, self._users_in_file = state, header["crc32"], _ANY_USER
            return
        new = self._loaded(self.latest)
        with self._following:
            if self._reader is not None:
                self._follow(wait=True)
                catch_up(new.holdings, self._reader)
            old, self.latest, self.problem = self.latest.holdings.record, new, ""
        self.reloads += 1
        if any(map(old.tombstones.lacks, new.holdings.record.tombstones)):
            for follower in self.followers:
                follower.saw_forgetting(None)
        say(f"Reloaded {self.path}.")
