"""Writing tables of results."""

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


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_destination(path)
    with replacing(path) as file:
        try:
            if path.suffix.lower() == ".csv":
                inert(frame).write_csv(file)
            else:
                frame.write_parquet(file)
        except pl.exceptions.ComputeError as error:  # how the Parquet writer reports a full disk
            raise OSError(str(error)) from error
