"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from whenwhere.data.io.delimited import HeaderTest, read_sheet
from whenwhere.data.io.limits import check_expansion, check_memory
from whenwhere.data.table import Table, check_width
from whenwhere.errors import WhenwhereError
from whenwhere.util.notes import say

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^<>/]*>')
_CELL_BYTES = 32
_PAST_15_DIGITS = r"^(\d{16,}|\d{7,}\.\d{8,})$"  # a sheet keeps no more of a number


def read_workbook(name: str, content: bytes, is_header: HeaderTest) -> Table:
    """The one sheet that has the columns we need, or else the first sheet."""
    import fastexcel

    tables = {}
    try:
        if content.startswith(MAGIC[0]):
            _check_size(name, content)
        book = fastexcel.read_excel(content)
        for sheet in book.sheet_names:
            cells = _cells(partial(book.load_sheet, sheet, header_row=None, skip_rows=0))
            if not cells.is_empty():
                tables[sheet] = read_sheet(name, cells, is_header)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, RuntimeError) as error:
        raise WhenwhereError(
            f"{name} is not a readable workbook. If it is a zip archive, unpack it first."
        ) from error
    fitting = [sheet for sheet, table in tables.items() if is_header(table.frame.columns)]
    if len(fitting) > 1:
        raise WhenwhereError(
            f"{name} has {len(fitting)} sheets that fit. Save each as its own file."
        )
    if not tables:
        return Table(name, pl.DataFrame())
    chosen = (fitting or list(tables))[0]
    if others := [repr(sheet) for sheet in tables if sheet != chosen]:
        say(f"Of {name}, only the sheet {chosen!r} is read, and not {', '.join(others[:10])}.")
    return tables[chosen]


def _check_size(name: str, content: bytes) -> None:
    archive = zipfile.ZipFile(io.BytesIO(content))
    size = sum(part.file_size for part in archive.infolist())
    check_expansion(name, len(content), size)
    check_memory(name, 2 * size)
    # A sheet is loaded as a full rectangle, so one stray cell far away can exhaust the memory.
    for part in archive.infolist():
        if part.filename.startswith("xl/worksheets/"):
            with archive.open(part) as sheet:
                rows, columns = _extent(_DIMENSION.findall(sheet.read(4096)))
            if not 0 < rows * columns < part.file_size:  # formats alone can widen the dimension
                rows, columns = _extent(_FILLED_CELL.findall(archive.read(part)))
            check_width(name, columns)
            check_memory(name, rows * columns * _CELL_BYTES, rows, columns)


def _extent(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """The last row and column among references such as (AB, 12)."""
    letters = max({column for column, _ in cells}, key=lambda text: (len(text), text), default=b"")
    columns = sum((letter - ord("@")) * 26**n for n, letter in enumerate(reversed(letters)))
    return max((int(row) for _, row in cells), default=0), columns


def _cells(load: Callable[..., Any]) -> pl.DataFrame:
    """Every cell as text. A number that the sheet has rounded reads as it shows: 1.23E+18."""
    cells = load(dtypes="string").to_polars()
    long = cells.select(pl.all().str.contains(_PAST_15_DIGITS))
    if not any(column.any() for column in long):
        return cells
    numbers = load(dtypes="boolean").to_polars()  # null for the cells that hold text
    for name in cells.columns:
        text = pl.col(name)
        digits = text.str.replace(".", "", literal=True)
        power = text.str.extract(r"^(\d+)").str.len_bytes() - 1
        shown = pl.format("{}.{}E+{}", digits.str.head(1), digits.str.slice(1), power)
        rounded = long[name] & numbers[name].is_not_null()
        cells = cells.with_columns(pl.when(rounded).then(shown).otherwise(text).alias(name))
    return cells
