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


def read_database(source: str, query: str | None, role: str | None) -> Table:
    """Events, or with a `role` the attributes of users or items."""
    keyword = "query" if role is None else f"{role}s_query"
    name = without_secrets(source)
    url = _URL.fullmatch(source)
    scheme = "sqlite" if url is None else url[1].partition("+")[0].lower()
    if scheme not in ("sqlite", "postgres", "postgresql"):
        raise WhenwhereError(
            f"Cannot read {name}. Give a file, an SQLite database or a postgresql:// URL."
        )
    if not query:
        raise WhenwhereError(
            f"{name} is a database. Say what to read with --{keyword.replace('_', '-')} "
            f"'SELECT ...' (in Python, {keyword}=)."
        )
    if url is None or scheme == "sqlite":
        opened = _sqlite(source if url is None else url[2].removeprefix("/"), query)
    else:
        # Many times are read far faster from their text than through Python's objects.
        opened = _postgresql(source, query, times_as_text=role is None)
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


def postgresql_settings(url: str) -> dict[str, Any]:
    """The arguments of `psycopg.connect` for a URL. No error from here quotes the password."""
    try:
        import psycopg
    except ImportError as error:
        raise WhenwhereError("PostgreSQL needs psycopg: pip install 'psycopg[binary]'.") from error

    malformed = WhenwhereError(
        f"The URL of {without_secrets(url)} is malformed. In a password, write @ as %40, / as %2F "
        "and % as %25."
    )
    rest = url.partition("://")[2]
    login = re.sub(r"(?s)\?.*password=.*", "", rest).rpartition("@")[0]
    if re.search("[@/?]", login):  # the driver would take part of the password for the host
        raise malformed
    try:
        return psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
    except (psycopg.Error, ValueError):
        raise malformed from None  # the driver's error can quote the URL


def driver_problem(error: BaseException, settings: dict[str, Any]) -> str:
    """What the driver said, without the password."""
    problem = str(error).partition("\n")[0]
    if password := settings.get("password"):
        problem = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "...", problem)
    return problem[:300]


@contextmanager
def _postgresql(url: str, query: str, times_as_text: bool) -> Iterator[Any]:
    settings = postgresql_settings(url)
    settings.setdefault("connect_timeout", _CONNECT_SECONDS)
    import psycopg

    try:
        with psycopg.connect(**settings) as connection:
            connection.read_only = True
            # PostgreSQL keeps no offsets. The server's zone must not pass for the users'.
            connection.execute("SET LOCAL TIME ZONE 'UTC'")
            connection.execute("SET LOCAL DateStyle = ISO")
            for kind in ("timestamp", "timestamptz") if times_as_text else ():
                connection.adapters.register_loader(kind, psycopg.types.string.TextLoader)
            with connection.cursor("events") as cursor:  # named, so that rows come in batches
                yield cursor.execute(query.encode())
    except psycopg.Error as error:
        problem = driver_problem(error, settings)
        raise WhenwhereError(f"Cannot query {without_secrets(url)}: {problem}") from None
