"""Delimited text and sheets: finding the separator and the header."""

import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

import polars as pl

from whenwhere.data.io.cells import Dialect, cells_of, read_cells
from whenwhere.data.layout import USUAL_NAMES, Layout, plain
from whenwhere.data.table import Table, check_width, distinct_names
from whenwhere.util.notes import say

# Whether a row of cells names the columns that the reader needs.
HeaderTest = Callable[[Sequence[str]], bool]

_SEPARATORS = ("\t", ";", ",", "::", "|", " ")
_SAMPLE_ROWS = 100
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_NUMBER = re.compile(r"-?[\d.]+")


def read_delimited(name: str, text: bytes, is_header: HeaderTest, layout: Layout) -> Table:
    """Every cell as text, from UTF-8 with plain line ends."""
    if layout.quote == "backslash":  # into the usual form, where a quote is doubled
        text = re.sub(rb'\\([\\"])', lambda found: b'""' if found[1] == b'"' else b"\\", text)
    lines = [line.decode() for line in islice(io.BytesIO(text), _SAMPLE_ROWS)]
    dialect, rows = _choose_dialect(lines, is_header, layout)
    check_width(name, max(map(len, rows)) if dialect.separator != " " else 0)
    header, first = _find_header(rows, is_header)
    third = any(isinstance(column, int) and column > 2 for column in layout.columns.values())
    if header is None and dialect.separator == " " and not third and _are_lists(rows):
        return _read_lists(name, text)
    width = len(rows[first] if header is None else header)
    check_width(name, width)
    # A quote that follows a space is one that Polars would take for part of the text.
    spaced = all(f"{dialect.separator} " in line for line in lines[first:][:2])
    return _named(name, read_cells(name, text, dialect, first, width, spaced), rows, header, first)


def read_sheet(name: str, cells: pl.DataFrame, is_header: HeaderTest) -> Table:
    """A table from a sheet of text cells, which may have a title above its header."""
    rows = [[cell or "" for cell in row] for row in cells.head(_SAMPLE_ROWS).rows()]
    header, first = _find_header(rows, is_header)
    return _named(name, cells[first:], rows, header, first)


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _choose_dialect(
    lines: list[str], is_header: HeaderTest, layout: Layout
) -> tuple[Dialect, list[list[str]]]:
    """The dialect, and the lines split by it."""

    def split(separator: str) -> list[list[str]]:
        return [cells_of(line, Dialect.of(separator, layout.quote)) for line in lines]

    # An update or an attribute table need not have the separator that was given for the log.
    if layout.sep is not None and (not layout.inherited or _usual_width(split(layout.sep))[0] > 1):
        return Dialect.of(layout.sep, layout.quote), split(layout.sep)
    splits = {mark: split(mark) for mark in _SEPARATORS}

    def merit(separator: str) -> tuple[bool, bool, bool, int]:
        rows = splits[separator]
        width, agreeing = _usual_width(rows)
        # Any prose splits at spaces, into words that may even look like a header.
        doubtful = separator == " " and any(
            _usual_width(splits[mark])[0] > 1 for mark in _SEPARATORS[:-1]
        )
        return (
            bool(_headers(rows, is_header)) and not doubtful,
            width > 1,
            separator != " ",
            agreeing,
        )

    best = max(_SEPARATORS, key=merit)
    return Dialect.of(best, layout.quote), splits[best]


def _headers(rows: list[list[str]], is_header: HeaderTest) -> list[int]:
    """The rows that may be the header. A row of data may hold a word such as Game too."""
    width, found, full = _usual_width(rows)[0], [], 0
    for index, row in enumerate(rows):
        # Above a header there may be a row of group names, or pairs such as "Exported, today".
        if full > (1 if width > 2 else 10):
            break
        cells = _bare(row)
        if is_header(cells) and not _NUMBER.fullmatch(cells[0]):
            found.append(index)
        full += sum(map(bool, cells)) >= max(width, 1)
    return found


def _bare(row: Sequence[str]) -> list[str]:
    return [_RECBOLE_TYPE.sub("", cell.strip()) for cell in row]


def _find_header(rows: list[list[str]], is_header: HeaderTest) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the index of the first row of data."""
    width = _usual_width(rows)[0]
    headers = _headers(rows, is_header)
    if headers:
        index = next((index for index in headers if len(rows[index]) >= width), headers[0])
        return rows[index], index + 1
    # Rows of one cell above wider ones are titles.
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    first = next((index for index, cells in enumerate(filled) if cells >= min(2, max(filled))), 0)
    names = USUAL_NAMES["user"] | USUAL_NAMES["item"]
    if _headers(rows[first : first + 1], lambda row: any(plain(cell) in names for cell in row)):
        return rows[first], first + 1
    below = [row for row in rows[first + 1 :] if len(row) == len(rows[first])]
    for index, cell in enumerate(rows[first] if below else []):
        numbers = all(_NUMBER.fullmatch(row[index].strip()) for row in below)
        if numbers and cell.strip()[:1].isalpha() and not any(map(_NUMBER.fullmatch, rows[first])):
            return rows[first], first + 1
    # Without a header, a row of the full width is an event with gaps, and must be counted.
    wide = (index for index in range(first) if filled[index] and len(rows[index]) >= width)
    return None, next(wide, first)


def _are_lists(rows: list[list[str]]) -> bool:
    """LightGCN's files: whole numbers only, in rows that differ in length."""
    lengths = {len(row) for row in rows if row}
    return len(lengths) > 1 and all(cell.isdigit() for row in rows for cell in row)


def _read_lists(name: str, text: bytes) -> Table:
    words = pl.Series(text.decode().splitlines()).str.extract_all(r"\S+")
    lists = pl.DataFrame({"user": words.list.first(), "item": words.list.slice(1)})
    return Table(name, lists, written=True)


def _named(
    name: str, frame: pl.DataFrame, rows: list[list[str]], header: list[str] | None, first: int
) -> Table:
    if above := sum(any(map(str.strip, row)) for row in rows[: first - (header is not None)]):
        say(f"{name}: {above:,} line{'s' * (above > 1)} above the table taken as its title.")
    frame.columns = names = distinct_names(_bare(header or [""] * frame.width))
    if header is not None:
        sequences = [
            n for n, cell in zip(names, header, strict=True) if cell.endswith(":token_seq")
        ]
        frame = frame.with_columns(pl.col(n).str.replace_all(" ", "|") for n in sequences)
    return Table(name, frame, first + 1, written=True, has_header=header is not None)
