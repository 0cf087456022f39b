"""From whatever a user points at to tables."""

import glob
import hashlib
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from whenwhere.data.files import File, Fingerprint
from whenwhere.data.io import workbooks
from whenwhere.data.io.databases import SQLITE_MAGIC, is_url, read_database, without_secrets
from whenwhere.data.io.delimited import HeaderTest, read_delimited
from whenwhere.data.io.frames import as_frame
from whenwhere.data.io.json_text import is_json, read_json
from whenwhere.data.io.limits import check_memory
from whenwhere.data.io.text import check_lines, first_line, plain_text
from whenwhere.data.layout import Layout
from whenwhere.data.table import Table
from whenwhere.errors import WhenwhereError
from whenwhere.util.forking import refuse_if_forked
from whenwhere.util.notes import say

# A path, glob, folder, "-" for standard input, a database's URL, a list of those, a data frame, or
# rows as dicts.
Source = Any

_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".inter", ".jsonl", ".ndjson", ".json", ".parquet"}
_SUFFIXES |= {".xlsx", ".xls", ".ods"}


class Wanted(NamedTuple):
    """What a reader looks for in a source."""

    layout: Layout
    is_header: HeaderTest
    role: str | None = None  # "user" or "item" for an attribute table
    prepare: Callable[[Table], Table] = lambda table: table  # before its rows are counted


def as_paths(source: Source) -> list[str] | None:
    """The paths in a source; None if it is a table."""
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(paths, list | tuple) and all(
        isinstance(path, str | os.PathLike) for path in paths
    ):
        return [os.fspath(path) for path in paths]
    return None


def read_tables(
    source: Source, wanted: Wanted, applied: Sequence[Fingerprint] = ()
) -> tuple[list[Table], list[File]]:
    """The tables in `source`, less the rows of files that were `applied` and may have grown."""
    refuse_if_forked()
    paths = as_paths(source)
    if paths is None:
        return [wanted.prepare(Table("the table", as_frame(source)))], []
    tables: list[Table] = []
    files: list[File] = []
    for name in dict.fromkeys(name for path in paths for name in _expand(path)):
        if is_database(name):
            query = wanted.layout.queries.get(wanted.role or "event")
            table = read_database(name, query, wanted.role)
            content = table.frame.write_ndjson().encode()  # known again by its rows, as a file is
        else:
            content = _content(name)
            table = _parse("standard input" if name == "-" else name, content, wanted)
        digest, done = _match(content, applied) if wanted.role is None else ("", 0)
        size, table = len(content), wanted.prepare(table)
        files.append(File(table.name, Fingerprint(size, digest, table.frame.height)))
        tables.append(table.after(done))
    return tables, files


def is_database(name: str) -> bool:
    if is_url(name):
        return True
    if not (os.path.isfile(name) and os.access(name, os.R_OK)):  # a pipe can be read only once
        return False
    with open(name, "rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def rows_applied(file: File, applied: Sequence[Fingerprint]) -> int:
    """How many of a file's first rows are those of a file that was applied."""
    if file.fingerprint in applied:
        return file.fingerprint.rows
    if not (applied and os.path.isfile(file.name)) or is_database(file.name):
        return 0
    digest, done = _match(_content(file.name)[: file.fingerprint.size], applied)
    return done if digest == file.fingerprint.digest else 0


def _content(name: str) -> bytes:
    try:
        if name == "-":
            return sys.stdin.buffer.read()
        check_memory(name, 2 * os.path.getsize(name))
        return Path(name).read_bytes()
    except OSError as error:
        raise WhenwhereError(f"Cannot read {name}: {error.strerror}.") from error


def _match(content: bytes, applied: Sequence[Fingerprint]) -> tuple[str, int]:
    """The content's digest, and the rows in the longest applied file that it starts with."""
    hasher, view, position, done = hashlib.sha256(), memoryview(content), 0, 0
    for earlier in sorted(known for known in applied if known.size <= len(content)):
        hasher.update(view[position : earlier.size])
        position = earlier.size
        # A file that goes on in the middle of a line is another file, not a longer one.
        whole = position == len(content) or {*content[position - 1 : position + 1]} & {*b"\r\n"}
        if whole and hasher.hexdigest() == earlier.digest:
            done = earlier.rows
    hasher.update(view[position:])
    return hasher.hexdigest(), done


def _expand(pattern: str) -> list[str]:
    if is_url(pattern):
        return [pattern]
    path = Path(pattern).expanduser()
    if pattern == "-" or (os.path.exists(path) and not path.is_dir()):
        return [str(path)]
    found = _data_files(path) if os.path.isdir(path) else glob.glob(str(path), recursive=True)
    files = sorted(filter(os.path.isfile, found))
    if not files:
        problem = "holds no data files" if os.path.isdir(path) else "does not exist"
        raise WhenwhereError(f"{without_secrets(pattern)[:300]} {problem}. Check the path.")
    return files


def _data_files(folder: Path) -> Iterator[str]:
    others = []
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        if any(part.startswith((".", "_", "~$")) for part in file.relative_to(folder).parts):
            continue
        if Path(file.name.lower().removesuffix(".gz")).suffix in _SUFFIXES:
            yield str(file)
        else:
            others.append(file.name)
    if others:
        say(
            f"Left out {len(others):,} of the files in {folder}, such as {others[0]}, for their "
            "extensions. Name a file to have it read."
        )


def _parse(name: str, content: bytes, wanted: Wanted) -> Table:
    encoding = wanted.layout.encoding
    try:
        if content.startswith(b"PAR1"):
            parquet = pl.scan_parquet(content)
            rows = parquet.select(pl.len()).collect().item()  # from the footer alone
            kinds = parquet.collect_schema().dtypes()
            numbers = sum(kind.is_numeric() or kind == pl.Boolean for kind in kinds)
            check_memory(name, rows * numbers * 4, rows, len(kinds) - numbers)
            return Table(name, parquet.collect())
        if content.startswith(workbooks.MAGIC):
            return workbooks.read_workbook(name, content, wanted.is_header)
        text = plain_text(name, content, encoding)
        if not text or text.isspace():
            return Table(name, pl.DataFrame())
        if is_json(text):
            return read_json(name, text)
        check_lines(name, text)
        return read_delimited(name, text, wanted.is_header, wanted.layout)
    except UnicodeError as error:
        raise WhenwhereError(
            f"{name} is not {encoding} text. Give its encoding with --encoding (in Python, "
            "encoding=), such as cp1252, latin-1 or utf-16."
        ) from error
    except (pl.exceptions.PolarsError, OSError, EOFError, zlib.error) as error:
        raise WhenwhereError(f"{name} is damaged or cut short: {first_line(error)}") from error
