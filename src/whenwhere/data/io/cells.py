"""Splitting lines of delimited text into cells, so that no quote swallows a row unnoticed."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.io.limits import MAX_LINE, check_memory
from whenwhere.errors import WhenwhereError
from whenwhere.util.notes import say

_STAND_IN = "\x1f"  # for a longer separator, since parsers take one byte
_PYTHON_BYTES = 70  # that a cell takes as a Python string, beside its text


class Dialect(NamedTuple):
    separator: str
    quote: str | None

    @staticmethod
    def of(separator: str, quote: str | None) -> "Dialect":
        """From a layout's `quote`. MovieLens, which separates by ::, never quotes."""
        if quote == "none" or (quote is None and separator == "::"):
            return Dialect(separator, None)
        return Dialect(separator, "'" if quote == "'" else '"')

    @property
    def mark(self) -> str:
        """The separator as parsers see it."""
        return self.separator if len(self.separator.encode()) == 1 else _STAND_IN

    def rows(self, lines: Iterator[str], strict: bool) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        return csv.reader(
            lines,
            delimiter=self.mark,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )


def cells_of(line: str, dialect: Dialect) -> list[str]:
    """One line's cells, as far as that line alone shows them."""
    line = line.strip(" \n").replace(dialect.separator, dialect.mark)
    try:
        return next(dialect.rows(iter([line]), strict=dialect.separator == "\t"), [])
    except csv.Error:
        return line.split(dialect.mark)


def read_cells(
    name: str, text: bytes, dialect: Dialect, first: int, width: int, spaced: bool
) -> pl.DataFrame:
    """The rows from line `first` on, counted from 0, as `width` columns of text."""
    if dialect.mark != dialect.separator:
        text = text.replace(dialect.separator.encode(), dialect.mark.encode())
    lines = _count(text, "\n") + (not text.endswith(b"\n")) - first
    check_memory(name, len(text), lines, width)
    if dialect.quote is not None and dialect.quote.encode() not in text:
        dialect = dialect._replace(quote=None)
    frame = None
    if dialect.separator == "\t" and dialect.quote and not spaced:
        frame = _read_full_lines(text, dialect, first, width)
    if frame is None and not (spaced and dialect.quote):
        frame = _read_fast(text, dialect, first, width)
    # Only the careful way keeps quotes from joining lines that each have all their tabs.
    if frame is None or (dialect.separator == "\t" and frame.height < lines):
        check_memory(name, 3 * len(text) + lines * (width + 1) * _PYTHON_BYTES, lines, width)
        frame = _read_carefully(name, text, dialect, first, width)
    if frame.height < lines:
        _point_out_joined_lines(name, frame, dialect, first)
    if dialect.mark != dialect.separator and dialect.quote:
        separator = dialect.separator.replace("$", "$$")
        frame = frame.select(pl.all().str.replace_all(dialect.mark, separator))
    return frame


def _count(text: bytes, character: str) -> int:
    """`text.count`, several times faster."""
    content = np.frombuffer(text, np.uint8)
    blocks = (content[start : start + 2**18] for start in range(0, len(content), 2**18))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def _schema(width: int) -> dict[str, type[pl.DataType]]:
    return {f"column_{n + 1}": pl.String for n in range(width)}


def _read_fast(text: bytes, dialect: Dialect, first: int, width: int) -> pl.DataFrame | None:
    """The rows as Polars reads them, or None if they are too irregular for it."""
    if dialect.separator == " ":
        return None
    if dialect.quote is not None:
        # Polars takes a quote inside a cell, as in 12" pizza, for the start of a quoted stretch.
        plain = f"[^{dialect.quote}\n{re.escape(dialect.mark)}]"
        stray = f"{dialect.quote}(?<={plain}{dialect.quote}){plain}".encode()
        if _count(text, dialect.quote) % 2 or re.search(stray, text):
            return None
    try:
        return pl.read_csv(
            text,
            has_header=False,
            separator=dialect.mark,
            quote_char=dialect.quote,
            skip_lines=first,
            schema=_schema(width),
        )
    except pl.exceptions.PolarsError:
        return None


def _read_full_lines(text: bytes, dialect: Dialect, first: int, width: int) -> pl.DataFrame | None:
    """Tab-separated lines that are a row each, or None if any has too few tabs or too many."""
    frame = _read_fast(text, dialect._replace(quote=None), first, width)
    if frame is None:
        return None
    start = 0
    for _ in range(first):
        start = text.find(b"\n", start) + 1
    blank = max(len(text[-100:]) - len(text[-100:].rstrip(b"\n")) - 1, 0)  # lines at the end
    if _count(text, "\t") - text.count(b"\t", 0, start) != (frame.height - blank) * (width - 1):
        return None
    quote, cell = str(dialect.quote), pl.all()
    inner = cell.str.extract(_quoted_cell(quote)).str.replace_all(2 * quote, quote, literal=True)
    return frame.select(inner.fill_null(cell))


def _quoted_cell(quote: str) -> str:
    return f"^ *{quote}((?:[^{quote}]|{quote}{quote})*){quote} *$"


def _read_carefully(
    name: str, text: bytes, dialect: Dialect, first: int, width: int
) -> pl.DataFrame:
    """The slow way, which takes uneven rows and stray quotes, and can name a row that is wrong."""
    lines = [f"{line}\n" for line in text.decode().removesuffix("\n").split("\n")[first:]]
    tabbed = dialect.separator == "\t" and dialect.quote
    records = _tabbed_rows(lines, dialect, width) if tabbed else dialect.rows(iter(lines), True)
    rows: list[list[str | None]] = []
    try:
        for row in records:
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(f"{len(row)} cells where {width} are expected")
            rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
    except csv.Error as error:
        advice = f"If {dialect.separator!r} is not the separator, give the right one with --sep."
        if dialect.quote is not None and b'\\"' in text:
            advice = 'If \\" stands for a quote, give --quote backslash (in Python, quote=).'
        elif dialect.quote is not None:
            advice += " If quotes are plain text in this file, give --quote none."
        raise WhenwhereError(
            f"{name}, row {first + len(rows) + 1}: {error}. A value that holds the separator (a "
            "decimal comma, say) needs double quotes around it, and quotes must come in pairs. "
            + advice
        ) from error
    return pl.DataFrame(rows, _schema(width), orient="row")


def _tabbed_rows(lines: list[str], dialect: Dialect, width: int) -> Iterator[list[str]]:
    """Rows in which quotes count where they make a sound row, and are plain text elsewhere."""
    quote, position = str(dialect.quote), 0
    quoted = re.compile(_quoted_cell(quote))

    def one_row(start: int) -> Iterator[str]:
        """The lines from `start`, of which only one may have the full number of tabs."""
        nonlocal position
        full = 0
        for index in range(start, len(lines)):
            full += lines[index].count("\t") == width - 1
            if full > 1:
                return
            position = index + 1
            yield lines[index]

    while position < len(lines):
        start, row = position, None
        cells = lines[start][:-1].split("\t")
        if quote in lines[start]:
            with suppress(csv.Error):
                row = next(dialect.rows(one_row(start), strict=True))
        if row is None or (len(row) != width and (position > start + 1 or len(cells) == width)):
            position = start + 1
            row = [
                found[1].replace(2 * quote, quote) if (found := quoted.match(cell)) else cell
                for cell in cells
            ]
        yield row


def _point_out_joined_lines(name: str, frame: pl.DataFrame, dialect: Dialect, first: int) -> None:
    """A cell may span lines. But if those lines look like rows, two stray quotes may be at work."""
    breaks, marks = (
        pl.all().str.count_matches(part, literal=True) for part in ("\n", dialect.mark)
    )
    like_rows = frame.select(pl.when(marks >= breaks * (frame.width - 1)).then(breaks).otherwise(0))
    joined = like_rows.sum_horizontal().to_numpy()
    if joined.any():
        say(
            f"{name}, row {first + 1 + np.flatnonzero(joined)[0]}: quoted cells, from this one on, "
            f"hold {joined.sum():,} more line{'s' * int(joined.sum() > 1)} that could be rows. If "
            "quotes are plain text in this file, give --quote none (in Python, quote='none')."
        )
