"""The result of an SQL query, from an SQLite file or from PostgreSQL. Nothing is ever written."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from whenwhere.data.io.frames import as_column
from whenwhere.data.io.limits import check_memory
from whenwhere.data.io.text import first_line
from whenwhere.data.table import Table, check_width, distinct_names
from whenwhere.data.values import stacked
from whenwhere.errors import WhenwhereError

SQLITE_MAGIC = b"SQLite format 3\0"
_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
_BATCH = 100_000
_CONNECT_SECONDS = 10


def is_url(source: str) -> bool:
    return _URL.fullmatch(source) is not None


def without_secrets(source: str) -> str:
    """A source as it may be shown: a URL has no user, password or parameters."""
    if (url := _URL.fullmatch(source)) is None:
        return re.sub(r"(?is)(password\s*=|:[^/\\]*(?=@)).*", "...", source)
    place = re.sub(r"(?is)[?&]\w*password=.*", "", url[2]).rpartition("@")[2]
    return f"{url[1]}://{re.split('[?#]', place)[0]}"


def may_be_saved(query: str) -> bool:
    """A query that reaches into another database can hold a password itself."""
    return not re.search(r"(?i)password|://[^/\s]*@", query)


def read_database(source: str, query: str | None, flag: str) -> Table:
    """`flag` is the option that gives the query, for messages."""
    name = without_secrets(source)
    url = _URL.fullmatch(source)
    scheme = "sqlite" if url is None else url[1].partition("+")[0].lower()
    if scheme not in ("sqlite", "postgres", "postgresql"):
        raise WhenwhereError(
            f"Cannot read {name}. Give a file, an SQLite database or a postgresql:// URL."
        )
    if not query:
        raise WhenwhereError(
            f"{name} is a database. Say what to read with {flag} 'SELECT ...' (in Python, "
            f"{flag.strip('-').replace('-', '_')}=)."
        )
    if url is None or scheme == "sqlite":
        opened = _sqlite(source if url is None else url[2].removeprefix("/"), query)
    else:
        opened = _postgresql(name, f"postgresql://{url[2]}", query)
    with opened as cursor:
        return Table(name, _fetched(name, cursor), written=True, typed=True)


def _fetched(name: str, cursor: Any) -> pl.DataFrame:
    if cursor.description is None:
        raise WhenwhereError(f"The query of {name} gives no table. It must be a SELECT.")
    titles = distinct_names([column[0] for column in cursor.description])
    check_width(name, len(titles))
    parts = [[pl.Series(title, [], pl.String)] for title in titles]
    total = 0
    while rows := cursor.fetchmany(_BATCH):
        total += len(rows)
        check_memory(name, rows=total, columns=len(titles))
        for column, title, values in zip(parts, titles, zip(*rows, strict=True), strict=True):
            column.append(as_column(title, values))
    return pl.DataFrame([stacked(column[0].name, column) for column in parts])


@contextmanager
def _sqlite(path: str, query: str) -> Iterator[Any]:
    location = Path(path).expanduser().resolve()
    try:
        with closing(sqlite3.connect(f"{location.as_uri()}?mode=ro", uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # attaching can create a file
            yield connection.execute(query)
    except sqlite3.Error as error:
        raise WhenwhereError(f"Cannot query {without_secrets(path)}: {error}.") from error


@contextmanager
def _postgresql(name: str, url: str, query: str) -> Iterator[Any]:
    try:
        import psycopg
    except ImportError as error:
        raise WhenwhereError("PostgreSQL needs psycopg: pip install 'psycopg[binary]'.") from error

    # The driver's errors can quote a malformed URL, so none of them is chained.
    malformed = WhenwhereError(
        f"The URL of {name} is malformed. In a password, write @ as %40, / as %2F and % as %25."
    )
    login = url.removeprefix("postgresql://").partition("?")[0] if "password=" in url else url[13:]
    if re.search("[@/?]", login.rpartition("@")[0]):
        raise malformed
    try:
        settings: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        raise malformed from None
    settings.setdefault("connect_timeout", _CONNECT_SECONDS)
    try:
        with psycopg.connect(**settings) as connection:
            connection.read_only = True
            # PostgreSQL keeps no offsets. The server's zone must not pass for the users'.
            connection.execute("SET TIME ZONE 'UTC'")
            connection.execute("SET DateStyle = ISO")
            # Times are read from their text, far faster than through Python's objects.
            for kind in ("timestamp", "timestamptz", "date", "time", "uuid"):
                connection.adapters.register_loader(kind, psycopg.types.string.TextLoader)
            with connection.cursor("events") as cursor:  # named, so that rows come in batches
                yield cursor.execute(query.encode())
    except psycopg.Error as error:
        problem = first_line(error)
        if password := settings.get("password"):
            problem = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "...", problem)
        raise WhenwhereError(f"Cannot query {name}: {problem}") from None
