"""The file of a served model: noticing that it was replaced, and rewriting it from the journal."""

import os
from collections.abc import Sequence
from pathlib import Path

from whenwhere.storage import saving
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.following import catch_up
from whenwhere.storage.header import header_of
from whenwhere.storage.holdings import Holdings
from whenwhere.storage.journal import Journal, JournalError
from whenwhere.storage.journals import address_path, journal_at, journal_of, journal_path
from whenwhere.storage.relations import unrelated
from whenwhere.storage.sqlite_journal import SqliteJournal, can_write
from whenwhere.util.files import lock_for, remove_drafts

SAVE_EVERY = 200_000  # entries, after which they move from an SQLite journal into the model file
_ANY_USER = 2**31  # the count of users in a file that has not been looked at


def journal_to_serve(path: Path, url: str | None) -> Journal | None:
    """It is made if there is none and there can be one."""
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


class ServedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.must_purge = False  # it may hold someone who has been forgotten
        self._seen: tuple[int, ...] = ()
        self._version, self._users, self._mark = "", _ANY_USER, 0

    @property
    def is_writable(self) -> bool:
        return can_write(self.path)

    def _state(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def load(self) -> Fitted:
        """Until `now_serving`, the file is not taken for the one that is served."""
        self._seen, self._version = self._state(), ""
        return Fitted.load(self.path)

    def now_serving(self, version: str, users: int) -> None:
        self._version, self._users = version, users

    def was_replaced(self) -> bool:
        """By anything but a server's rewrite, which adds only what every server has already."""
        if (state := self._state()) == self._seen:
            return False
        header = header_of(self.path)
        if not self._version or header.get("follows") != self._version:
            return True
        self._seen, self._version, self._users = state, header["crc32"], _ANY_USER
        return False

    def may_hold(self, user: int) -> bool:
        """Whether the user with this code in the served model may be in the file."""
        return 0 <= user < self._users or header_of(self.path).get("crc32") != self._version

    def is_far_behind(self, position: int) -> bool:
        return position - self._mark >= SAVE_EVERY

    def rewrite(self, journal: Journal, private: Sequence[str], whole: bool = False) -> None:
        """Erase forgotten users from the file. If `whole`, put all of the journal into it.

        The journal does not say which places were a forgotten user's own, so `private` does.
        It works on a copy that it loads for the purpose, so no request waits.
        """
        with lock_for(self.path):
            remove_drafts(self.path)
            if whole:  # another worker may have done it
                about = journal.about()
                self._mark = about.mark
                whole = self.is_far_behind(about.head)
            if whole or self.must_purge:
                self.must_purge = False
                try:
                    self._rewrite(journal, private, whole)
                except BaseException:
                    self.must_purge = True
                    raise

    def _rewrite(self, journal: Journal, private: Sequence[str], whole: bool) -> None:
        holdings = Holdings(Fitted.load(self.path))
        record, withheld = holdings.record, holdings.withhold(private)
        if whole or (released := bool(record.released)):
            if not saving.belongs(holdings, journal):
                raise unrelated(journal, self.path)
            catch_up(holdings, journal)
        elif not (holdings.bury(journal.tombstones(record.link(journal.name)[0])) or withheld):
            return
        (before,) = record.versions
        after = holdings.fitted.save(self.path, follows=before)
        if before == self._version:
            self._version, self._seen = after, self._state()
            self._users = _ANY_USER if whole or released else self._users
        if whole:
            journal.prune(record.link(journal.name)[0])
