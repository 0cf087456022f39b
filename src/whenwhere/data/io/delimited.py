"""Delimited text and sheets: finding the separator and the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

import polars as pl

from whenwhere.data.layout import USUAL_NAMES, plain
from whenwhere.data.table import Table, check_width
from whenwhere.errors import WhenwhereError

# Whether a row of cells names the columns that the reader needs.
HeaderTest = Callable[[Sequence[str]], bool]

_DOUBLE_COLON = "\x1f"  # stands in for "::", since parsers take one character
_SEPARATORS = ("\t", ";", ",", _DOUBLE_COLON, "|", " ")
_SAMPLE_ROWS = 100
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_NUMBER = re.compile(r"-?[\d.]+")


def read_delimited(name: str, text: bytes, is_header: HeaderTest) -> Table:
    """Every cell as text, from UTF-8 with plain line ends."""
    lines = [line.decode() for line in islice(io.BytesIO(text), _SAMPLE_ROWS)]
    separator, rows = _choose_separator(lines, is_header)
    check_width(name, max(map(len, rows)) if separator != " " else 0)
    header, first = _find_header(rows, is_header)
    if header is None and separator == " " and _are_lists(rows):
        return _read_lists(name, text)
    width = len(rows[first] if header is None else header)
    check_width(name, width)
    if separator == _DOUBLE_COLON:
        text = text.replace(b"::", separator.encode())
    # A quote that follows a space is one that Polars would take for part of the text.
    spaced = separator != " " and all(f"{separator} " in line for line in lines[first:][:2])
    frame = None if spaced and b'"' in text else _read_fast(text, separator, first, width)
    if frame is None:
        frame = _read_carefully(name, text, separator, first, width)
    return _named(name, frame, header, first)


def read_sheet(name: str, cells: pl.DataFrame, is_header: HeaderTest) -> Table:
    """A table from a sheet of text cells, which may have a title above its header."""
    rows = [[cell or "" for cell in row] for row in cells.head(_SAMPLE_ROWS).rows()]
    header, first = _find_header(rows, is_header)
    return _named(name, cells[first:], header, first)


def _quoting(separator: str) -> str | None:
    return None if separator == _DOUBLE_COLON else '"'


def _cells(line: str, separator: str) -> list[str]:
    if separator == _DOUBLE_COLON:
        return line.rstrip("\n").split("::")
    try:
        return next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell too large for the csv module, so not a header
        return [line]


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _choose_separator(lines: list[str], is_header: HeaderTest) -> tuple[str, list[list[str]]]:
    splits = {mark: [_cells(line, mark) for line in lines] for mark in _SEPARATORS}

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
    return best, splits[best]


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
    return None, first


def _are_lists(rows: list[list[str]]) -> bool:
    """LightGCN's files: whole numbers only, in rows that differ in length."""
    lengths = {len(row) for row in rows if row}
    return len(lengths) > 1 and all(cell.isdigit() for row in rows for cell in row)


def _read_lists(name: str, text: bytes) -> Table:
    words = pl.Series(text.decode().splitlines()).str.extract_all(r"\S+")
    lists = pl.DataFrame({"user": words.list.first(), "item": words.list.slice(1)})
    return Table(name, lists.filter(words.list.len() > 1).explode("item"), written=True)


def _read_fast(text: bytes, separator: str, first: int, width: int) -> pl.DataFrame | None:
    """The rows as Polars reads them, or None if they are too irregular for it."""
    # Polars takes a quote inside a cell, as in 12" pizza, for the start of a quoted stretch.
    stray = rb'"(?<=[^"\n%b]")[^"\n%b]' % ((re.escape(separator.encode()),) * 2)
    quoted = _quoting(separator) is not None and b'"' in text
    if separator == " " or (quoted and (text.count(b'"') % 2 or re.search(stray, text))):
        return None
    try:
        return pl.read_csv(
            text,
            has_header=False,
            separator=separator,
            quote_char='"' if quoted else None,
            skip_lines=first,
            schema={f"column_{n + 1}": pl.String for n in range(width)},
        )
    except pl.exceptions.PolarsError:
        return None


def _read_carefully(name: str, text: bytes, separator: str, first: int, width: int) -> pl.DataFrame:
    """The slow way, which takes uneven rows and stray quotes, and can name a row that is wrong."""
    lines = islice(io.StringIO(text.decode()), first, None)
    reader = csv.reader(
        lines,
        delimiter=separator,
        quotechar=_quoting(separator),
        skipinitialspace=True,
        strict=True,
    )
    rows: list[list[str | None]] = []
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(f"{len(row)} cells where {width} are expected")
            rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
    except csv.Error as error:
        raise WhenwhereError(
            f"{name}, row {first + len(rows) + 1}: {error}. A value that holds the separator (a "
            "decimal comma, say) needs double quotes around it, and quotes must come in pairs."
        ) from error
    return pl.DataFrame(rows, {f"column_{n + 1}": pl.String for n in range(width)}, orient="row")


def _named(name: str, frame: pl.DataFrame, header: list[str] | None, first: int) -> Table:
    names: list[str] = []
    for position, cell in enumerate(_bare(header or [""] * frame.width), 1):
        title = cell or f"column_{position}"
        while title in names:  # stays plainly equal to its twin, so that choosing it is ambiguous
            title += "_"
        names.append(title)
    frame.columns = names
    if header is not None:
        sequences = [
            n for n, cell in zip(names, header, strict=True) if cell.endswith(":token_seq")
        ]
        frame = frame.with_columns(pl.col(n).str.replace_all(" ", "|") for n in sequences)
    return Table(name, frame, first + 1, written=True, has_header=header is not None)
