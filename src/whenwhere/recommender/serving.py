"""A model that a server holds: level with its journal, and replaced when its file is."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from whenwhere.data.io.attribute_tables import read_attributes
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import WhenwhereError
from whenwhere.recommender.changing import Recommender
from whenwhere.storage import saving
from whenwhere.storage.commits import Acknowledged, GroupCommit
from whenwhere.storage.entries import (
    Change,
    event_change,
    item_change,
    retire_change,
    rows_of_events,
)
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.following import TURN, Follower, catch_up, share_tombstones
from whenwhere.storage.header import header_of
from whenwhere.storage.holdings import Holdings
from whenwhere.storage.journal import Journal, JournalError, JournalLost
from whenwhere.storage.journals import journal_path
from whenwhere.storage.kernels import net_quantities, pair_within
from whenwhere.storage.posts import Post, item_key, read_posts
from whenwhere.storage.relations import unrelated
from whenwhere.storage.resolving import Tally
from whenwhere.storage.served_file import ServedFile, journal_to_serve
from whenwhere.storage.sqlite_journal import can_write
from whenwhere.util.hashing import stable_hashes
from whenwhere.util.notes import say

_PROBE_SECONDS, _RETRY_SECONDS, _QUIET_SECONDS = 0.5, 5, 0.5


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
        self._writer = journal_to_serve(self.path, url)
        # A second connection, so that following never waits for this worker's writes.
        self._reader = self._writer and self._writer.another()
        is_local = self._writer is None or self._writer.is_local
        self.read_only = is_local and not can_write(journal_path(self.path))
        self._acknowledged = Acknowledged(shared)
        self._file, self._commits = ServedFile(self.path), GroupCommit()
        self._following = threading.RLock()
        self._write_failed = self._rescued = False
        self._probed_at = self._retry_at = self._asked_at = 0.0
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
        stable_hashes(["id"])
        self.latest.holdings.settle()

    def _loaded(self, running: Recommender | None) -> Recommender:
        recommender, journal = Recommender(self._file.load()), self._writer
        holdings = recommender.holdings
        version, users = next(iter(holdings.record.versions)), len(holdings.names.users)
        if journal is not None:
            with journal.another() as own:
                self._bring_level(holdings, own, running)
        for user in [None, *recommender.users[:1]]:
            recommender.recommend(user)  # these load the compiled code
            recommender.recommend(user, at="now", lat=1, lon=1)
        holdings.record.ledger.index()
        holdings.history.reserve()
        self._file.now_serving(version, users)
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
            if self._file.is_writable:
                saving.save(holdings, self.path, journal)
        elif not self.read_only:
            share_tombstones(holdings, journal)
        self._file.must_purge |= bool(catch_up(holdings, journal).erased)
        if running is not None:
            self._file.must_purge |= holdings.withhold(running.holdings.record.private)
        holdings.finder.digests(journal.name)
        if self._file.must_purge and self._file.is_writable:
            self._file.rewrite(journal, record.private)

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
        self._asked_at = time.monotonic()
        if self._reader is not None and not self.write_problem:
            if self._acknowledged.get() > self.position():
                self._follow(wait=True)
            elif (
                not self._commits.lock.locked()
                and 0 < self._reader.peek() - self.position() <= TURN
            ):
                self._follow(wait=False)
        return self.latest

    def _follow(self, wait: bool) -> bool:
        """Returns whether the journal could be read."""
        if self._reader is None or not self._following.acquire(blocking=wait):
            return True
        try:
            erased = catch_up(
                self.latest.holdings, self._reader, self.followers, self._give_way
            ).erased
        except JournalError as error:
            self._fail(error)
            return False
        except Exception as error:  # the model as it is must go on answering
            self._fail(JournalError(f"An entry cannot be applied: {type(error).__name__}."))
            return False
        finally:
            self._following.release()
        if erased and not self._reader.is_local:  # another machine cannot reach this one's file
            self._file.must_purge = True
        return True

    def _give_way(self, seconds: float) -> None:
        """While requests come, they get two thirds of the time, unless they wait for this batch."""
        busy = time.monotonic() < self._asked_at + seconds + _QUIET_SECONDS
        if busy and self._acknowledged.get() <= self.position():
            time.sleep(2 * seconds)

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
            saving.save(self.latest.holdings, self.path, None)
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
        """Returns how many were new."""
        return len(changes) - self._commits.store(changes, self._commit).count(0)

    def _commit(self, changes: Sequence[Change]) -> list[int]:
        with self._writing() as journal:
            positions = journal.append(changes, self._link(), self.latest.holdings.record.clock)
        # The first try of a retry may be in another worker, and not yet acknowledged there.
        self._acknowledge(max(positions, default=0), at_once=not all(positions))
        return positions

    @contextmanager
    def _writing(self) -> Iterator[Journal]:
        journal = self._journal()
        try:
            yield journal
        except JournalError as error:
            self._write_failed = True
            self._fail(error)
            raise

    def _acknowledge(self, position: int, at_once: bool) -> None:
        """A few entries are left for the next request to apply, together with any that follow."""
        self.write_problem, self._write_failed = "", False
        if at_once or position > self.position() + TURN:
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
        with self._writing():
            position = journal.bury([tombstone], now=True)
        self._acknowledge(position, at_once=True)
        in_file = self._file.may_hold(code)
        self._file.must_purge |= in_file or holdings.record.private != private
        if not self._file.is_writable:
            return not in_file
        try:
            self._file.rewrite(journal, holdings.record.private)
        except WhenwhereError as error:
            raise JournalError(
                f"The user is forgotten, but may remain in the model file. {error}"
            ) from error
        return True

    def look_around(self) -> None:
        """Follow the journal, and see whether it can be written. Call it many times a second."""
        if self._writer is None:
            return
        try:
            readable = self._follow(wait=False)
            if readable and time.monotonic() > self._probed_at + _PROBE_SECONDS:
                self._probed_at = time.monotonic()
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
            if self._file.was_replaced() or (again and self.problem):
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
        due = self._writer.is_local and self._file.is_far_behind(self.position())
        if (due or self._file.must_purge) and self._file.is_writable:
            try:
                with self._writer.another() as own:
                    self._file.rewrite(own, self.latest.holdings.record.private, whole=due)
            except WhenwhereError as error:
                say(f"Will try again to rewrite {self.path}. {error}")
                self._retry_at = time.monotonic() + 12 * _RETRY_SECONDS

    def _reload(self) -> None:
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
