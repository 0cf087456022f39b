"""A model's journal: an SQLite file beside it, or the PostgreSQL database of its servers."""

import json
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from whenwhere.storage.journal import Journal, JournalError
from whenwhere.storage.sqlite_journal import SqliteJournal

SUFFIX = ".journal"
Location = str | os.PathLike[str]


def journal_path(model: Location) -> Path:
    return Path(os.fspath(model) + SUFFIX).expanduser()


def address_path(model: Location) -> Path:
    """The file with the address of the model's PostgreSQL journal. It holds no password."""
    return Path(os.fspath(model) + SUFFIX + "-address").expanduser()


def journal_at(url: str, create: bool = False) -> Journal:
    from whenwhere.storage.postgres_journal import PostgresJournal  # it needs psycopg

    return PostgresJournal.at(url, create)


def journal_of(model: Location) -> Journal | None:
    if (path := address_path(model)).exists():
        from whenwhere.storage.postgres_journal import PostgresJournal

        try:
            address = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise JournalError(f"Cannot read {path}. Delete it, and give --journal.") from error
        return PostgresJournal.named_by(address, path)
    return SqliteJournal(journal_path(model)) if journal_path(model).exists() else None


def opened(model: Location) -> AbstractContextManager[Journal | None]:
    return journal_of(model) or nullcontext()
