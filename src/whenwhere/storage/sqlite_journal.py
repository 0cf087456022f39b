"""A journal in one SQLite file.

It uses a rollback journal and not a write-ahead log. So every commit is in the file itself, which
can be copied, or read in a read-only folder. That also avoids the WAL-reset bug of SQLite before
3.51.3, and old copies of erased rows in the log.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from whenwhere.storage.entries import Change
from whenwhere.storage.journal import FORMAT, About, Journal, JournalError, JournalLost, Row
from whenwhere.storage.released import journal_rows

_NAMES = {"table": "", "bytes": "BLOB", "key": "INTEGER PRIMARY KEY"}
_PATIENCE = 30  # seconds to wait for another connection


def can_write(path: Path) -> bool:
    return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))


def _has_write_ahead_log(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(19)[18:] != b"\1"


class SqliteJournal(Journal):
    def __init__(self, path: Path, create: bool = False) -> None:
        super().__init__()
        self.path, self.place = path.resolve(), str(path)
        with self._guarded():
            if create and not self.path.exists():
                self.path.touch(mode=0o600)  # SQLite gives its side file the same permissions
            self._inode = self.path.stat().st_ino
            # A released journal cannot even be read without writing beside it.
            if not can_write(self.path) and _has_write_ahead_log(self.path):
                self._copy_aside()
            self._db = sqlite3.connect(
                f"{self.path.as_uri()}?mode={'rw' if can_write(self.path) else 'ro'}",
                timeout=_PATIENCE,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _copy_aside(self) -> None:
        self._aside = tempfile.TemporaryDirectory(prefix="whenwhere-")
        for file in (self.path, Path(f"{self.path}-wal")):
            if file.exists():
                shutil.copyfile(file, Path(self._aside.name, file.name))
        self.path = Path(self._aside.name, self.path.name)
        self._inode = self.path.stat().st_ino

    def _prepare(self) -> None:
        with self._guarded():
            # With EXTRA, a commit survives a power cut too. Without spilling, readers wait for a
            # large write only while it commits.
            for setting in ("synchronous = EXTRA", "secure_delete = ON", "cache_spill = OFF"):
                self._db.execute(f"PRAGMA {setting}")
            if self._format() > FORMAT:
                raise JournalError(f"{self.place} is from a newer whenwhere. Upgrade whenwhere.")
            if self._format() < FORMAT:
                self._upgrade()
            self.about()
            tables = self._execute("SELECT 1 FROM sqlite_master WHERE name = 'event_ids'")
            self._has_released_ids = bool(tables)

    def _format(self) -> int:
        return int(self._execute("PRAGMA user_version")[0][0])

    def _upgrade(self) -> None:
        try:
            self._db.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.OperationalError as error:
            raise JournalError(
                f"Cannot upgrade the journal {self.place}: {error}. Stop any older server first."
            ) from error
        with self._transaction(write=True):
            found = self._format()  # another process may have done it meanwhile
            if found == 0:
                self._create()
            elif found == 1:
                self._migrate()
            self._execute(f"PRAGMA user_version = {FORMAT}")
        if found == 1:
            self._compact()

    def _migrate(self) -> None:
        name = self._execute("SELECT name FROM about")[0][0]
        head = self._execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")[0][0]
        self._execute("ALTER TABLE entries RENAME TO released")
        self._execute("DROP TABLE about")
        self._create(About(name, head, head))
        columns = "position, kind, user, item, count, time, offset, lat, lon, detail"
        old = self._db.execute(f"SELECT {columns} FROM released ORDER BY position")
        try:
            self._db.executemany(
                "INSERT INTO entries VALUES (?,?,?,?,?,?)", journal_rows(old, name)
            )
        except (ValueError, TypeError) as error:
            raise self._damaged("an entry cannot be read") from error
        self._execute("DROP TABLE released")

    def another(self) -> Journal:
        return SqliteJournal(self.path)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, UnicodeError) as error:
                if type(error) in (sqlite3.DatabaseError, UnicodeDecodeError):
                    raise self._damaged(str(error)) from error
                raise JournalError(f"Cannot use the journal {self.place}: {error}.") from error

    def _check_there(self) -> None:
        """An open file can be deleted, and writes to it then succeed and are lost."""
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise JournalLost(
                f"The journal {self.place} was deleted or replaced in use. Restart its server."
            )

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[None]:
        with self._guarded():
            if write:  # reading goes on, so that what a deleted journal held can still be saved
                self._check_there()
            with self._db:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
            if write:
                self._check_there()

    def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self._db.execute(sql.format_map(_NAMES), values).fetchall()

    def _insert(self, rows: Sequence[Row]) -> None:
        self._db.executemany("INSERT INTO entries VALUES (?,?,?,?,?,?)", rows)

    def peek(self) -> int:
        if not self._lock.acquire(blocking=False):
            return 0
        try:
            self._db.execute("PRAGMA busy_timeout = 0")
            return int(self._db.execute("SELECT max(position) FROM entries").fetchone()[0] or 0)
        except sqlite3.Error:
            return 0
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {_PATIENCE * 1000}")
            self._lock.release()

    def _unwanted(self, changes: Sequence[Change], after: int, stamp: int) -> list[bool]:
        unwanted = super()._unwanted(changes, after, stamp)
        if not self._has_released_ids:
            return unwanted
        hashes = [change.own_id and self.hashed(change.own_id) for change in changes]
        seen = self._present("event_ids", "hash", list(filter(None, hashes)))
        return [out or digest in seen for out, digest in zip(unwanted, hashes, strict=True)]

    def _compact(self) -> None:
        # Deleting also moves rows between pages, and leaves copies that forgetting would miss.
        with self._guarded():
            self._db.execute("VACUUM")

    def check_whole(self) -> None:
        with self._transaction(write=False):
            if (found := self._execute("PRAGMA integrity_check(1)")[0][0]) != "ok":
                raise self._damaged(" ".join(str(found).split()))

    def check_writable(self, link: Sequence[int], by_writing: bool) -> None:
        with self._guarded():
            self._check_there()
        super().check_writable(link, by_writing)
        if not can_write(self.path):
            raise JournalError(f"The journal {self.place} or its folder has become read-only.")
