"""The journal of a served model: numbered changes in a database, which every server follows.

All logic is here, in SQL that SQLite and PostgreSQL share. A writer locks the one row of `about`
and takes the next positions from it. So positions have no gaps and commit in order, which those
of a sequence do not, and a reader that misses one knows that the journal is damaged.
"""

import json
import secrets
import threading
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from whenwhere.errors import WhenwhereError
from whenwhere.storage.entries import Change, Entry, events_in, tombstone_in, user_in
from whenwhere.storage.tombstones import Tombstone, Tombstones, digest_of, short

FORMAT = 2
SCHEMA = (
    "CREATE TABLE {table}about (format INTEGER NOT NULL, content {bytes} NOT NULL)",
    "CREATE TABLE {table}relatives (content {bytes} NOT NULL)",
    # `owner` is a hash of an event's user, and `key` of what makes a second post of it a retry.
    "CREATE TABLE {table}entries (position {key}, kind TEXT NOT NULL, stamp BIGINT NOT NULL, "
    "owner BIGINT, key BIGINT, body {bytes} NOT NULL)",
    "CREATE INDEX {table}entries_by_owner ON {table}entries (owner) WHERE owner IS NOT NULL",
    "CREATE INDEX {table}entries_by_key ON {table}entries (key) WHERE key IS NOT NULL",
    "CREATE INDEX {table}entries_forgettings ON {table}entries (position) WHERE kind = 'forget'",
)
COLUMNS = "position, kind, stamp, owner, key, body"
Row = tuple[int, str, int, int | None, int | None, bytes]
NOBODY = 2**62  # the owner of an erased entry, which takes as many bytes as any other
_MOST_READ = 200_000
_MOST_LISTED = 10_000  # in one SQL statement


class JournalError(WhenwhereError):
    """The journal cannot be read or written."""


class JournalLost(JournalError):
    """The journal no longer holds all that it acknowledged."""


class About(NamedTuple):
    name: str  # random, and the salt of its hashes
    head: int = 0  # the last position
    clock: int = 0  # the last stamp
    pruned: int = 0  # up to this position, only tombstones are left
    mark: int = 0  # how far the next pruning may go


def sealed(content: bytes, *columns: object) -> bytes:
    """The content after a checksum of it and of the other columns of its row."""
    return zlib.crc32(content, zlib.crc32(repr(columns).encode())).to_bytes(4) + content


def row_of(position: int, kind: str, stamp: int, owner: Any, key: Any, body: bytes) -> Row:
    return position, kind, stamp, owner, key, sealed(body, position, kind, stamp, owner, key)


class Journal(ABC):
    """Threads may share one, and processes each open their own.

    Every method raises JournalError if the database fails or the journal is damaged.
    """

    name: str
    place: str  # where it is, for messages; never with a password
    is_local = True
    _FOR_UPDATE = ""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def another(self) -> "Journal":
        """A second connection, so that reading need not wait for this one's writing."""

    @abstractmethod
    def _transaction(self, write: bool) -> AbstractContextManager[None]:
        """Sees one state throughout. What it writes is on disk when it ends."""

    @abstractmethod
    def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """The SQL has ? for values, and names in braces for what differs between databases."""

    @abstractmethod
    def _insert(self, rows: Sequence[Row]) -> None: ...

    def peek(self) -> int:
        """The last position if that can be told at once, or else 0."""
        return 0

    def _create(self, about: About | None = None) -> None:
        for statement in SCHEMA:
            self._execute(statement)
        self._execute("INSERT INTO {table}about VALUES (?, ?)", (FORMAT, b""))
        self._set(about or About(secrets.token_hex(16)))

    def _damaged(self, what: str) -> JournalError:
        return JournalError(
            f"The journal {self.place} is damaged: {what}. Restore it and its model from a backup, "
            "or move it away to go on without the changes that only it holds."
        )

    def _unsealed(self, content: object, what: str) -> Any:
        if not isinstance(content, bytes) or content != sealed(content[4:]):
            raise self._damaged(f"{what} does not match its checksum")
        return json.loads(content[4:])

    def _about(self, lock: bool = False) -> About:
        rows = self._execute("SELECT format, content FROM {table}about" + self._FOR_UPDATE * lock)
        if len(rows) == 1 and isinstance(rows[0][0], int) and rows[0][0] > FORMAT:
            raise JournalError(f"{self.place} was written by a newer whenwhere. Upgrade whenwhere.")
        about = About(*self._unsealed(rows[0][1] if len(rows) == 1 else None, "its header"))
        if about.name != vars(self).setdefault("name", about.name):
            raise JournalLost(f"The journal {self.place} has been replaced by another.")
        return about

    def _set(self, about: About) -> None:
        self._execute("UPDATE {table}about SET content = ?", (sealed(json.dumps(about).encode()),))

    def about(self) -> About:
        with self._transaction(write=False):
            return self._about()

    @contextmanager
    def _writing(self, link: Sequence[int] = (0, 0)) -> Iterator[About]:
        with self._transaction(write=True):
            self._check_link(about := self._about(lock=True), link)
            yield about

    def _select(self, condition: str, *values: Any) -> list[Row]:
        query = f"SELECT {COLUMNS} FROM {{table}}entries WHERE {condition} ORDER BY position"
        rows = self._execute(query, values)
        for row in rows:
            if not isinstance(row[5], bytes) or row[5] != sealed(row[5][4:], *row[:5]):
                raise self._damaged(f"entry {row[0]} does not match its checksum")
        return rows

    def _entries(self, condition: str, *values: Any) -> list[Entry]:
        rows = self._select(condition, *values)
        return [Entry(*row[:3], row[5][4:] if row[5][4:5] != b"\0" else b"") for row in rows]

    def _check_link(self, about: About, link: Sequence[int]) -> None:
        """`link` is the position and stamp of the last entry that a model has taken in."""
        position, stamp = link
        if position > about.head or (
            position > about.pruned
            and stamp
            and [entry.stamp for entry in self._entries("position = ?", position)] != [stamp]
        ):
            raise JournalLost(
                f"The journal {self.place} is behind its model: it lacks entry {position:,}, which "
                "the model holds. Put back the journal that goes with the model. Or, to go on from "
                "what the model holds, stop its servers and move the journal away."
            )

    def after(self, link: Sequence[int]) -> tuple[About, list[Entry]]:
        """The next entries. Of those that were pruned, only the tombstones come."""
        with self._transaction(write=False):
            self._check_link(about := self._about(), link)
            start = max(link[0], about.pruned)
            stop = min(about.head, start + _MOST_READ)
            entries = []
            if stop > start:
                entries = self._entries("position > ? AND position <= ?", start, stop)
            if [entry.position for entry in entries] != list(range(start + 1, stop + 1)):
                raise self._damaged(f"it lacks entries after {start:,}")
            if link[0] < start:
                entries[:0] = self._entries("position > ? AND position <= ?", link[0], start)
        return about, entries

    def _tombstones(self, after: int = 0) -> list[Tombstone]:
        return list(map(tombstone_in, self._entries("kind = 'forget' AND position > ?", after)))

    def tombstones(self, after: int = 0) -> list[Tombstone]:
        with self._transaction(write=False):
            return self._tombstones(after)

    def hashed(self, text: str) -> str:
        return digest_of(self.name, text)

    def append(self, changes: Sequence[Change], link: Sequence[int], clock: int) -> list[int]:
        """Store all of the changes or none. Returns the position of each, or 0 if it was left out.

        Retries are left out. So are events that a forgetting after `link` keeps out, since the
        writer's model could not know of it. Stamps come after `clock`.
        """
        hashes = [
            [
                None if text is None else short(self.hashed(text))
                for text in (change.user, change.key)
            ]
            for change in changes
        ]
        with self._writing(link) as about:
            stamp, position = max(time.time_ns(), about.clock + 1, clock + 1), about.head
            unwanted = self._unwanted(changes, link[0], stamp)
            taken = self._present(
                "{table}entries", "key", [key for _, key in hashes if key is not None]
            )
            rows, positions = [], []
            for change, (owner, key), left_out in zip(changes, hashes, unwanted, strict=True):
                if left_out or key in taken:
                    positions.append(0)
                    continue
                if key is not None:
                    taken.add(key)
                position, stamp = position + 1, stamp + 1
                rows.append(row_of(position, change.kind, stamp, owner, key, change.body))
                positions.append(position)
            if rows:
                self._insert(rows)
                self._set(about._replace(head=position, clock=stamp))
        return positions

    def _unwanted(self, changes: Sequence[Change], after: int, stamp: int) -> list[bool]:
        unwanted = np.zeros(len(changes), bool)
        if tombstones := Tombstones(self._tombstones(after)):
            events = [n for n, change in enumerate(changes) if change.kind == "event"]
            rows, names = events_in([Entry(0, "event", stamp, changes[n].body) for n in events])
            unwanted[events] = tombstones.keep_out(rows, names.users.keys)
        return unwanted.tolist()

    def _present(self, table: str, column: str, values: Sequence[Any]) -> set[Any]:
        found: set[Any] = set()
        for start in range(0, len(values), _MOST_LISTED):
            part = values[start : start + _MOST_LISTED]
            query = f"SELECT {column} FROM {table} WHERE {column} IN ({','.join('?' * len(part))})"
            found.update(row[0] for row in self._execute(query, part))
        return found

    def bury(self, tombstones: Sequence[Tombstone], now: bool = False) -> int:
        """Erase the events that came before these tombstones, and store them.

        With `now`, they come after everything that is stored. Returns the last position.
        """
        with self._writing() as about:
            if now:
                tombstones = [t._replace(stamp=max(t.stamp, about.clock + 1)) for t in tombstones]
            for position, kind, stamp, _, key, body in self._rows_to_erase(tombstones):
                # The row keeps its size, so SQLite overwrites it and moves no copy of it elsewhere.
                erased = row_of(position, kind, stamp, NOBODY, key, bytes(len(body) - 4))
                query = "UPDATE {table}entries SET owner = ?, body = ? WHERE position = ?"
                self._execute(query, (NOBODY, erased[5], position))
            head, clock = about.head, max(about.clock, *(stone.stamp for stone in tombstones))
            self._insert(
                [
                    row_of(head + n, "forget", clock + n, None, None, json.dumps(stone).encode())
                    for n, stone in enumerate(tombstones, 1)
                ]
            )
            self._set(about._replace(head=head + len(tombstones), clock=clock + len(tombstones)))
        return head + len(tombstones)

    def _rows_to_erase(self, tombstones: Sequence[Tombstone]) -> list[Row]:
        if all(stone.salt == self.name for stone in tombstones):
            condition = "owner = ? AND stamp < ?"
            found = (self._select(condition, short(t.digest), t.stamp) for t in tombstones)
            return [row for rows in found for row in rows]
        # A model that had not met this journal forgot them, so only a search finds their entries.
        rows = self._select("kind = 'event' AND owner <> ?", NOBODY)
        stamps = Tombstones(tombstones).times([user_in(row[5][4:]) for row in rows])[:, 0].tolist()
        return [row for row, stamp in zip(rows, stamps, strict=True) if row[2] < stamp]

    def prune(self, mark: int) -> None:
        """Drop the entries up to the last mark, except tombstones, and set a new mark.

        The caller has saved a model that holds everything up to `mark`. Staying a mark behind lets
        the model before that one be put back, or stay on another machine, and miss nothing.
        """
        with self._writing() as about:
            pruned = max(about.pruned, min(about.mark, mark))
            self._execute(
                "DELETE FROM {table}entries WHERE position <= ? AND kind <> 'forget'", [pruned]
            )
            self._set(about._replace(pruned=pruned, mark=max(mark, about.mark)))
        if pruned > about.pruned:
            self._compact()

    def _compact(self) -> None:  # noqa: B027
        """Give back the room that pruning freed."""

    def relatives(self) -> list[Any]:
        """What is known of the models that it has served. See `relations`."""
        with self._transaction(write=False):
            rows = self._execute("SELECT content FROM {table}relatives")
        return self._unsealed(rows[0][0], "its list of models") if rows else []

    def set_relatives(self, relatives: Sequence[Any]) -> None:
        with self._writing():
            self._execute("DELETE FROM {table}relatives")
            content = sealed(json.dumps(relatives).encode())
            self._execute("INSERT INTO {table}relatives VALUES (?)", [content])

    def check_whole(self) -> None:  # noqa: B027
        """Look for damage that reading entries would not show."""

    def check_writable(self, link: Sequence[int], by_writing: bool) -> None:
        """Raises if a write would fail. A full disk shows only `by_writing`."""
        if not by_writing:
            with self._transaction(write=False):
                return self._check_link(self._about(), link)
        with self._writing(link):
            self._insert([row_of(0, "test", 0, None, None, bytes(2**16))])
            self._execute("DELETE FROM {table}entries WHERE position = 0")
        return None
