"""A journal in PostgreSQL, which servers on several machines share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from whenwhere.data.io.databases import driver_problem, postgresql_settings
from whenwhere.storage.journal import COLUMNS, Journal, JournalError, JournalLost, Row

_NAMES = {"table": "whenwhere_", "bytes": "BYTEA", "key": "BIGINT PRIMARY KEY"}
_SECRETS = (
    "password",
    "sslpassword",
    "oauth_client_secret",
    "scram_client_key",
    "scram_server_key",
)
# A database that has gone silent must fail a write in seconds, and not hold it for minutes.
_DEFAULTS: dict[str, Any] = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
_BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '20s'; "
    # A frozen server must not keep the others from writing.
    "SET LOCAL idle_in_transaction_session_timeout = '15s'"
)
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_CREATING = 0x77686E7768657265  # an advisory lock, for servers that start together
_given: list[dict[str, Any]] = []  # the settings from URLs in this process, with their passwords


def _public(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _SECRETS}


class PostgresJournal(Journal):
    is_local = False
    _FOR_UPDATE = " FOR UPDATE"

    def __init__(self, settings: dict[str, Any], create: bool = False) -> None:
        super().__init__()
        self._settings, self.address = settings, _public(settings)
        host, port, database = (settings.get(part, "") for part in ("host", "port", "dbname"))
        self.place = f"postgresql://{host}{f':{port}' if port else ''}/{database}"
        self._db: Any = None
        try:
            with self._transaction(write=create):
                if create:
                    self._execute("SELECT pg_advisory_xact_lock(?)", [_CREATING])
                    tables = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND "
                    if not self._execute(tables + "tablename = '{table}about'"):
                        self._create()
                self._about()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def at(url: str, create: bool) -> "PostgresJournal":
        if not url.startswith(("postgresql://", "postgres://")):
            raise JournalError("A shared journal is a URL such as postgresql://user@host/database.")
        journal = PostgresJournal(settings := postgresql_settings(url), create)
        if settings not in _given:
            _given.append(settings)
        return journal

    @staticmethod
    def named_by(address: dict[str, Any], path: Path) -> "PostgresJournal":
        """The password comes from a URL for the same address, or from where libpq looks for it."""
        # An empty URL sets nothing, and still tells of a missing driver.
        offered = postgresql_settings(os.environ.get("WHENWHERE_JOURNAL") or "postgresql://")
        same = (settings for settings in [*_given[::-1], offered] if _public(settings) == address)
        try:
            return PostgresJournal(next(same, address))
        except JournalError as error:
            raise JournalError(
                f"{error} {path} names it as the model's journal. If it needs a password, set "
                "WHENWHERE_JOURNAL to its URL, or set PGPASSWORD."
            ) from None

    def another(self) -> Journal:
        return PostgresJournal(self._settings)

    def close(self) -> None:
        with self._lock:
            if self._db is not None:
                self._db.close()

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[None]:
        import psycopg

        with self._lock:
            try:
                self._begin(_BEGIN_WRITING if write else _BEGIN_READING)
                try:
                    yield
                except BaseException:
                    if not self._db.closed:
                        self._db.rollback()
                    raise
                self._db.commit()
            except psycopg.errors.UndefinedTable:
                raise JournalLost(f"There is no journal in {self.place}.") from None
            except psycopg.Error as error:  # not chained, since it may quote the settings
                problem = driver_problem(error, self._settings).rstrip(".")
                raise JournalError(f"Cannot use the journal {self.place}: {problem}.") from None

    def _begin(self, statement: str) -> None:
        import psycopg

        if self._db is not None and not self._db.closed:
            try:
                self._db.execute(statement)
            except psycopg.OperationalError:  # the database has restarted since it was last used
                self._db.close()
            else:
                return
        self._db = psycopg.connect(**_DEFAULTS | self._settings, autocommit=True)
        # An acknowledged change must be on disk, whatever the database's default.
        if self._db.execute("SHOW synchronous_commit").fetchone() == ("off",):
            self._db.execute("SET synchronous_commit = on")
        self._db.execute(statement)

    def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        cursor = self._db.execute(sql.format_map(_NAMES).replace("?", "%s"), values, binary=True)
        return cursor.fetchall() if cursor.description else []

    def _present(self, table: str, column: str, values: Sequence[Any]) -> set[Any]:
        query = f"SELECT {column} FROM {table} WHERE {column} = ANY(?::bigint[])"
        return {row[0] for row in self._execute(query, [values])} if values else set()

    def _insert(self, rows: Sequence[Row]) -> None:
        statement = f"COPY whenwhere_entries ({COLUMNS}) FROM STDIN (FORMAT BINARY)"
        with self._db.cursor().copy(statement) as copy:
            copy.set_types(["int8", "text", "int8", "int8", "int8", "bytea"])
            for row in rows:
                copy.write_row(row)
