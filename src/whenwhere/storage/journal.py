"""The journal beside a served model: every change, in order, in SQLite."""

import hashlib
import json
import os
import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from whenwhere.errors import WhenwhereError

SUFFIX = ".journal"
FORMAT = 1
_SCHEMA = (
    "CREATE TABLE about (name TEXT NOT NULL)",
    # A user's own entries are deleted when they are forgotten. `detail` is JSON, except that an
    # entry of the kind 'forget' holds the hash of the user's id.
    "CREATE TABLE entries (position INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, "
    "user TEXT,"
    " item TEXT, count REAL, time INTEGER, offset INTEGER, lat REAL, lon REAL, detail TEXT)",
    "CREATE INDEX by_user ON entries (user)",
    "CREATE TABLE event_ids (hash TEXT PRIMARY KEY) WITHOUT ROWID",
)
_COLUMNS = "kind, user, item, count, time, offset, lat, lon, detail"


class JournalError(WhenwhereError):
    """The journal cannot be read or written. Nothing was stored."""


class Entry(NamedTuple):
    kind: str  # "event", "item", "retire" or "forget"
    user: str | None = None
    item: str | None = None
    weight: float | None = None
    time: int | None = None
    offset: int | None = None
    lat: float | None = None
    lon: float | None = None
    detail: str | None = None

    def details(self) -> dict[str, Any]:
        return dict(json.loads(self.detail or "{}"))


def journal_path(model: str | os.PathLike[str]) -> Path:
    return Path(os.fspath(model) + SUFFIX).expanduser()


class Journal:
    """Threads may share one, and processes may each open their own."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path, self._lock = path, threading.RLock()
        with self._guarded():
            if create and not path.exists():
                path.touch(mode=0o600)  # SQLite gives its side files the same permissions
            self._db = sqlite3.connect(
                f"{path.resolve().as_uri()}?mode=rw",
                timeout=60,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA secure_delete = ON")
            if (
                self._version() == 0
                and not self._db.execute("SELECT 1 FROM sqlite_master").fetchone()
            ):
                self._create()
            if self._version() > FORMAT:
                raise JournalError(f"{path} was written by a newer whenwhere. Upgrade whenwhere.")
            self.name: str = self._db.execute("SELECT name FROM about").fetchone()[0]

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _create(self) -> None:
        self._db.execute("PRAGMA journal_mode = WAL")
        with self._writing():
            if self._version() == 0:
                for statement in _SCHEMA:
                    self._db.execute(statement)
                self._db.execute("INSERT INTO about VALUES (?)", (secrets.token_hex(16),))
                self._db.execute(f"PRAGMA user_version = {FORMAT}")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                raise JournalError(f"Cannot use the journal {self.path}: {error}.") from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._guarded(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def close(self) -> None:
        self._db.close()

    def hashed(self, text: str) -> str:
        return hashlib.blake2b(text.encode(), key=self.name.encode(), digest_size=16).hexdigest()

    def append(self, entries: Sequence[Entry], ids: Iterable[str | None] = ()) -> int:
        """Store all of the entries or none, except those whose id was stored before.

        Returns how many.
        """
        stored, ids = 0, iter(ids)
        with self._writing():
            for entry in entries:
                own = next(ids, None)
                if (
                    own is None
                    or self._db.execute(
                        "INSERT OR IGNORE INTO event_ids VALUES (?)", (self.hashed(own),)
                    ).rowcount
                ):
                    self._db.execute(
                        f"INSERT INTO entries ({_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?)", entry
                    )
                    stored += 1
        return stored

    def forget(self, user: str) -> None:
        """Erase a user's entries, and leave a tombstone."""
        with self._writing():
            self._db.execute("DELETE FROM entries WHERE user = ?", (user,))
            self._db.execute(
                "INSERT INTO entries (kind, detail) VALUES ('forget', ?)", (self.hashed(user),)
            )
        with self._guarded():
            # Old copies of rows linger in rebalanced pages and in the write-ahead log.
            self._db.execute("VACUUM")
            if self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError(
                    "a reader kept the erased entries from being overwritten; try again"
                )

    def after(self, position: int, most: int = 200_000) -> list[tuple[int, Entry]]:
        with self._guarded():
            query = (
                f"SELECT position, {_COLUMNS} FROM entries WHERE position > ? ORDER BY "
                "position LIMIT ?"
            )
            return [(row[0], Entry(*row[1:])) for row in self._db.execute(query, (position, most))]
