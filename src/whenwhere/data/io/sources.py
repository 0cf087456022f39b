"""From whatever a user points at to tables."""

import glob
import gzip
import hashlib
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from whenwhere.data.io.delimited import HeaderTest, read_delimited, read_sheet
from whenwhere.data.table import Table
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import WhenwhereError

# A path, glob, folder, "-" for standard input, a list of paths, a data frame, or rows as dicts.
Source = Any

MAX_LINE = 2**20
_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".inter", ".jsonl", ".ndjson", ".json", ".parquet"}
_SUFFIXES |= {".xlsx", ".xls", ".ods"}
# Also after a comment or a code fence, so that the message is about that line and not about commas.
_JSON = re.compile(rb'\s*((#|//|```)[^\n]*\n\s*){0,5}(\[\s*)?\{\s*"')
_SHEET_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Fingerprint(NamedTuple):
    """Identifies a file that was read, whatever its name."""

    size: int
    digest: str
    rows: int


def as_paths(source: Source) -> list[str] | None:
    """The paths in a source; None if it is a table."""
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(paths, list | tuple) and all(
        isinstance(path, str | os.PathLike) for path in paths
    ):
        return [os.fspath(path) for path in paths]
    return None


class File(NamedTuple):
    name: str
    fingerprint: Fingerprint

    def rows_applied(self, applied: Sequence[Fingerprint]) -> int:
        """How many of its first rows are those of a file that was applied."""
        if self.fingerprint in applied:
            return self.fingerprint.rows
        if not (applied and os.path.isfile(self.name)):
            return 0
        digest, done = _match(_content(self.name)[: self.fingerprint.size], applied)
        return done if digest == self.fingerprint.digest else 0


def _content(name: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise WhenwhereError(f"Cannot read {name}: {error.strerror}.") from error


def read_tables(
    source: Source, encoding: str, is_header: HeaderTest, applied: Sequence[Fingerprint] = ()
) -> tuple[list[Table], list[File]]:
    """The tables in `source`, less the rows of files that were `applied` and
    may have grown since.
    """
    paths = as_paths(source)
    if paths is None:
        return [Table("the table", as_frame(source))], []
    tables: list[Table] = []
    files: list[File] = []
    for name in dict.fromkeys(name for path in paths for name in _expand(path)):
        content = _content(name)
        table = _parse("standard input" if name == "-" else name, content, encoding, is_header)
        digest, done = _match(content, applied)
        files.append(File(name, Fingerprint(len(content), digest, table.frame.height)))
        table.frame, table.first_row = table.frame[done:], table.first_row + done
        tables.append(table)
    return tables, files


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
    path = Path(pattern).expanduser()
    if pattern == "-" or (os.path.exists(path) and not path.is_dir()):
        return [str(path)]
    if os.path.isdir(path):
        found = [
            str(file)
            for file in path.rglob("*")
            if Path(file.name.lower().removesuffix(".gz")).suffix in _SUFFIXES
            and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
        ]
    else:
        found = glob.glob(str(path), recursive=True)
    files = sorted(filter(os.path.isfile, found))
    if not files:
        problem = "holds no data files" if os.path.isdir(path) else "does not exist"
        raise WhenwhereError(f"{pattern[:300]} {problem}. Check the path.")
    return files


def _parse(name: str, content: bytes, encoding: str, is_header: HeaderTest) -> Table:
    try:
        if content.startswith(b"PAR1"):
            return Table(name, pl.read_parquet(content))
        if content.startswith(_SHEET_MAGIC):
            return _read_workbook(name, content, is_header)
        buffer = io.BytesIO()  # unlike a join, it never holds the text twice
        buffer.writelines(_text_chunks(name, content, encoding))
        text = buffer.getvalue()
        if not text or text.isspace():
            return Table(name, pl.DataFrame())
        if _JSON.match(text):
            return Table(name, _read_json(name, text), written=True, typed=True)
        return read_delimited(name, text, is_header)
    except UnicodeError as error:
        raise WhenwhereError(
            f"{name} is not {encoding} text. Give its encoding with --encoding (in Python, "
            "encoding=), such as cp1252, latin-1 or utf-16."
        ) from error
    except (pl.exceptions.PolarsError, OSError, EOFError, zlib.error) as error:
        raise WhenwhereError(f"{name} is damaged or cut short: {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _text_chunks(name: str, content: bytes, encoding: str) -> Iterator[bytes]:
    """The content as UTF-8 with plain line ends."""
    raw = io.BytesIO(content)
    try:
        stream = io.TextIOWrapper(
            gzip.GzipFile(fileobj=raw) if content[:2] == b"\x1f\x8b" else raw, encoding
        )
    except LookupError as error:
        raise WhenwhereError(f"Unknown encoding {encoding!r}. Try cp1252 or utf-16.") from error
    chunk = stream.read(MAX_LINE).removeprefix("\ufeff")
    if chunk.count("\0", 0, 100) > 4:  # UTF-16 without a mark, or not text at all
        raise UnicodeError
    while chunk:
        rest = "" if chunk.endswith("\n") else stream.readline(MAX_LINE + 1)
        if len(chunk) - chunk.rfind("\n") - 1 + len(rest.removesuffix("\n")) > MAX_LINE:
            raise WhenwhereError(
                f"{name} has a line longer than the limit, {MAX_LINE:,} characters."
            )
        yield chunk.encode()
        yield rest.encode()
        chunk = stream.read(MAX_LINE)


def _read_workbook(name: str, content: bytes, is_header: HeaderTest) -> Table:
    """The first sheet that has the columns we need, or else the first sheet."""
    import fastexcel

    tables = []
    try:
        book = fastexcel.read_excel(content)
        for sheet in book.sheet_names:
            cells = book.load_sheet(
                sheet, header_row=None, skip_rows=0, dtypes="string"
            ).to_polars()
            if not cells.is_empty():
                tables.append(read_sheet(name, cells, is_header))
    except fastexcel.FastExcelError as error:
        raise WhenwhereError(
            f"{name} is not a readable workbook. If it is a zip archive, unpack it first."
        ) from error
    fitting = [table for table in tables if is_header(table.frame.columns)]
    if len(fitting) > 1:
        raise WhenwhereError(
            f"{name} has {len(fitting)} sheets that fit. Save each as its own file."
        )
    return (fitting or tables or [Table(name, pl.DataFrame())])[0]


def _read_json(name: str, text: bytes) -> pl.DataFrame:
    """JSON Lines, or one JSON list of objects."""
    if b"[" not in text and text.count(b"{") <= text.count(b"\n") + 1:
        try:
            frame = pl.read_ndjson(text, infer_schema_length=None)
            # Polars reads long ids beside fractions, and those past 64 bits, as rounded floats.
            floats = (column for column in frame if column.dtype.is_float())
            if not any((column.abs() >= 2**53).any() for column in floats):
                return frame
        except pl.exceptions.PolarsError:
            pass  # the slow way names the line
    rows, line = [], 0
    try:
        if text.lstrip().startswith(b"["):
            rows = json.loads(text)
        else:
            for line, record in enumerate(text.splitlines(), 1):  # noqa: B007
                rows += [json.loads(record)] if record.strip() else []
    except (ValueError, RecursionError) as error:
        where = f"{name}, row {line}" if line else name
        raise WhenwhereError(f"{where} is not valid JSON, or is nested too deeply.") from error
    return as_frame(rows)


def as_frame(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table if isinstance(table, pl.DataFrame) else table.collect()
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        names = dict.fromkeys(name for row in table for name in row)
        table = {name: [row.get(name) for row in table] for name in names}
    try:
        if isinstance(table, Mapping):
            return pl.DataFrame([_as_column(str(name), values) for name, values in table.items()])
        if hasattr(table, "iloc") and hasattr(table, "columns"):
            flat = table.reset_index() if any(table.index.names) else table
            return pl.DataFrame([_from_pandas(str(name), values) for name, values in flat.items()])
        if hasattr(table, "__arrow_c_stream__"):
            return pl.DataFrame(table)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise WhenwhereError(f"The table cannot be read: {_first_line(error)}") from error
    raise WhenwhereError(
        f"Cannot read a {type(table).__name__}. Give a path, a pandas, Polars or Arrow table, or a "
        "list of dicts."
    )


def _from_pandas(name: str, values: Any) -> pl.Series:
    # Objects may be of mixed types, and Arrow refuses those and time zones given as offsets.
    zone = getattr(values.dtype, "tz", None)
    if values.dtype == object or (zone is not None and zone.utcoffset(None)):
        return _as_column(name, values.astype(object).where(values.notna(), None).tolist())
    return pl.Series(name, pl.from_pandas(values))


def _as_column(name: str, values: Any) -> pl.Series:
    """A column from Python values.

    Mixed types become text, and so do times that carry an offset.
    """
    if isinstance(values, list | tuple):
        kinds = {type(value) for value in values} - {type(None)}
        if kinds and kinds <= {list, tuple, set}:
            lists = [None if many is None else list(map(key_of, many)) for many in values]
            return pl.Series(name, lists, pl.List(pl.String))
        if kinds not in ({int}, {float}, {bool}) or (kinds == {int} and _too_long(values)):
            return pl.Series(
                name, [None if v is None or v != v else key_of(v) for v in values], pl.String
            )
    return pl.Series(name, values)


def _too_long(numbers: Sequence[int | None]) -> bool:
    return any(abs(number) >= 2**63 for number in numbers if number)
