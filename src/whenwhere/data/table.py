"""A table as it was found, before any column has a meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array, offsets

MAX_COLUMNS = 2000


@dataclass
class Table:
    name: str
    frame: pl.DataFrame
    first_row: int = 1  # the number that a person sees beside the frame's first row
    written: bool = False  # its text was typed or exported, so stray spaces are not part of it
    has_header: bool = True
    typed: bool = False  # it is written, but tells numbers from text, as JSON does
    spread_from: Array | None = None  # each row's number, where one row has become several

    def __post_init__(self) -> None:
        check_width(self.name, self.frame.width)

    def row_numbers(self) -> Array:
        if self.spread_from is not None:
            return self.spread_from
        return np.arange(self.first_row, self.first_row + self.frame.height)

    def filled_rows(self) -> Array:
        """Which rows have something in any cell."""
        filled = np.zeros(self.frame.height, bool)
        for cells in self.frame:
            text = cells.dtype == pl.String
            present = cells.str.strip_chars() != "" if text else cells.is_not_null()
            filled |= present.fill_null(False).to_numpy()
        return filled

    def after(self, rows: int) -> "Table":
        """Without its first rows."""
        if not rows:
            return self
        return replace(self, frame=self.frame[rows:], spread_from=self.row_numbers()[rows:])


def distinct_names(titles: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, title in enumerate(titles, 1):
        name = title or f"column_{position}"
        while name in names:  # stays plainly equal to its twin, so that choosing it is ambiguous
            name += "_"
        names[name] = None
    return list(names)


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise WhenwhereError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


@dataclass
class Origin:
    """Where each row of several stacked tables came from, for messages."""

    tables: list[Table]
    kept: Array | None = field(default=None)  # the stacked rows that remain, if some were dropped

    def keep(self, mask: Array) -> None:
        self.kept = np.flatnonzero(mask) if self.kept is None else self.kept[mask]

    def locate(self, rows: Array) -> str:
        """Such as "a.csv, rows 2, 5 and 40 more"."""
        stacked = rows if self.kept is None else self.kept[rows]
        starts = offsets(np.array([table.frame.height for table in self.tables]))
        which = int(np.searchsorted(starts, stacked[0], side="right")) - 1
        table = self.tables[which]
        shown = table.row_numbers()[stacked[stacked < starts[which + 1]][:5] - starts[which]]
        more = f" and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
        numbers = ", ".join(map(str, np.unique(shown)))
        return f"{table.name}, row{'s' * (len(rows) > 1)} {numbers}{more}"


class Column(NamedTuple):
    values: pl.Series
    origin: Origin

    def refuse(self, bad: pl.Series | Array, problem: str) -> None:
        """Stop at the rows marked bad, if any, naming file, row, column and value."""
        if bad.any():
            rows = np.flatnonzero(bad.fill_null(False) if isinstance(bad, pl.Series) else bad)
            value = self.values[int(rows[0])]
            shown = "an empty cell" if value is None else repr(str(value)[:80])
            raise WhenwhereError(
                f"{self.origin.locate(rows)}, column {self.values.name!r}: {shown} {problem}"
            )
