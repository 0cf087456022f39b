"""Writing tables of results."""

import json
from pathlib import Path

import polars as pl

from whenwhere.errors import WhenwhereError
from whenwhere.util.files import check_writable, replacing


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise WhenwhereError(f"Cannot tell how to write {path}. End its name in .csv or .parquet.")
    check_writable(path)


def inert(frame: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula, with the apostrophe that keeps it text."""
    text = pl.col(pl.String)
    formula = text.str.contains(r"^(\s*[=+\-@]|[\t\r])") & ~text.str.contains(r"^-\d+$")
    return frame.with_columns(pl.when(formula).then(text.str.replace("^", "'")).otherwise(text))


def _as_text(column: pl.Series) -> pl.Series:
    """A column that CSV can hold. A list is joined by `|`, as in attribute tables."""
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string("iso")
    if isinstance(column.dtype, pl.List) and not (
        column.dtype.inner.is_nested() or column.dtype.inner in (pl.Duration, pl.Binary)
    ):
        return column.cast(pl.List(pl.String)).list.join("|")
    if column.dtype.is_nested():
        cells = [
            None if cell is None else json.dumps(cell, default=str) for cell in column.to_list()
        ]
        return pl.Series(column.name, cells, pl.String)
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_destination(path)
    with replacing(path) as file:
        try:
            if path.suffix.lower() == ".csv":
                inert(frame.select(map(_as_text, frame))).write_csv(file)
            else:
                frame.write_parquet(file)
        except pl.exceptions.ComputeError as error:  # how the Parquet writer reports a full disk
            raise OSError(str(error)) from error
