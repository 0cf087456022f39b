"""Attribute tables of users and items, and the tokens that models see in their place."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.values import as_numbers, is_missing
from whenwhere.data.vocabulary import WHOLE_FLOAT, Vocabulary, keys_of
from whenwhere.util.arrays import Array, position_in_group
from whenwhere.util.forking import refuse_if_forked

MAX_VALUES = 8  # of one multi-valued attribute, per user or item
_BINS = 10


@dataclass(frozen=True)
class Attributes:
    """Row n of `frame` and of `place` describes id n."""

    ids: Vocabulary
    frame: pl.DataFrame
    place: Array  # (rows, 2) latitude and longitude; NaN where not known
    titles: Mapping[str, str] = dataclasses.field(default_factory=dict)  # columns' names as given
    written: bool = False  # the cells have no types of their own, so "2.95" may be a number
    named: tuple[str, ...] = ()  # all the table's attributes, with empty ones and lat and lon

    def take(self, rows: Array) -> "Attributes":
        frame = self.frame[rows] if self.frame.width else self.frame
        return replace(self, ids=self.ids.subset(rows), frame=frame, place=self.place[rows])

    def summary(self, in_log: Vocabulary) -> dict[str, Any]:
        return {
            "rows": len(self.ids),
            "in_log": int((in_log.codes(self.ids.keys) >= 0).sum()),
            "with_place": int((~np.isnan(self.place[:, 0])).sum()),
            "columns": sorted(self.frame.columns),
        }


@dataclass(frozen=True)
class Field:
    """How one attribute becomes tokens."""

    name: str
    values: Sequence[str]  # those that at least two rows share; a unique value relates nothing
    edges: Sequence[float]  # for numbers, the cuts between quantile bins
    width: int  # the most values that one row keeps

    @property
    def n_tokens(self) -> int:
        return len(self.values) + (len(self.edges) + 1 if self.edges else 0)


def choose_fields(table: Attributes | None) -> list[Field]:
    fields = []
    for column in [] if table is None else sorted(table.frame, key=lambda column: column.name):
        pairs = values_in(column)
        counts = pairs["value"].value_counts(name="rows")
        shared = counts.filter(pl.col("rows") > 1)["value"].sort()
        numbers = as_numbers(pairs["value"])
        edges: list[float] = []
        # Numbers may be amounts or codes, so they get both a bin and their exact value.
        if len(counts) > _BINS and numbers.is_finite().fill_null(False).all():
            edges = np.unique(np.quantile(numbers.to_numpy(), np.arange(1, _BINS) / _BINS)).tolist()
        rows = pairs.filter(pl.col("value").is_in(shared.implode()))["row"].to_numpy()
        width = min(int(np.bincount(rows).max(initial=0)), MAX_VALUES)
        if width or edges:
            fields.append(Field(column.name, shared.to_list(), edges, width))
    return fields


def tokenise(frame: pl.DataFrame, rows: int, fields: Sequence[Field]) -> Array:
    """(rows, slots) token codes. Missing attributes and unfamiliar values leave -1."""
    blocks, first = [np.empty((rows, 0), np.int32)], 0
    for field in fields:
        block = np.full((rows, field.width + bool(field.edges)), -1, np.int32)
        if field.name in frame.columns:
            pairs = values_in(frame[field.name])
            row = pairs["row"].to_numpy()
            code = pairs["value"].cast(pl.Enum(field.values), strict=False).to_physical()
            known = code.is_not_null().to_numpy()
            slot = position_in_group(np.bincount(row[known]))
            fits = slot < field.width
            block[row[known][fits], slot[fits]] = (
                first + code.drop_nulls().cast(pl.Int32).to_numpy()[fits]
            )
            if field.edges:
                number = as_numbers(pairs["value"]).to_numpy()
                known = ~np.isnan(number)
                bins = np.searchsorted(field.edges, number[known])
                block[row[known], -1] = first + len(field.values) + bins
        blocks.append(block)
        first += field.n_tokens
    return np.hstack(blocks)


def values_in(column: pl.Series) -> pl.DataFrame:
    """One (row, value) pair per value that is present. Lists, and text with `|`, have several."""
    refuse_if_forked()
    if not column.dtype.is_nested():
        column = keys_of(column).str.split("|")
    elif column.dtype == pl.Array:
        column = column.arr.to_list()
    pairs = pl.DataFrame({"value": column}).with_row_index("row").explode("value")
    if pairs["value"].dtype.is_nested():
        return pairs.clear().with_columns(value=pl.lit(None, pl.String))
    text = keys_of(pairs["value"]).str.strip_chars().str.replace(WHOLE_FLOAT, "$1")
    present = ~is_missing(text) | (text == "NA")  # a region's name as often as a gap
    return pairs.with_columns(value=text).filter(present).unique(maintain_order=True)
