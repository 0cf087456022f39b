"""Attribute tables of users and items, and the tokens that models see in their place."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.io.sources import Source, read_tables
from whenwhere.data.layout import Layout, plain
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import (
    as_numbers,
    is_missing,
    read_ids,
    read_places,
    stacked,
    tidy,
    without_float_tails,
)
from whenwhere.data.vocabulary import WHOLE_FLOAT, Vocabulary, keys_of
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.util.arrays import Array, position_in_group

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


def read_attributes(source: Source, role: str, layout: Layout, known: Vocabulary) -> Attributes:
    """The table of users or of items.

    `known` has the log's ids, by which a missing header shows.
    """
    id_names = layout.names(role) | {"id"}
    tables, _ = read_tables(
        source, layout.encoding, lambda row: bool(id_names & {*map(plain, row)})
    )
    titles = {plain(name) or name: name for t in tables[::-1] for name in t.frame.columns[::-1]}
    tables = [_with_plain_names(table, role, layout, known) for table in tables]
    origin, written = Origin(tables), any(table.written for table in tables)

    def column(name: str) -> Column:
        parts = [
            t.frame.get_column(name, default=pl.repeat(None, t.frame.height, eager=True))
            for t in tables
        ]
        return Column(stacked(name, parts), origin)

    names = list(dict.fromkeys(name for table in tables for name in table.frame.columns))
    labels = column(role)
    codes, ids = read_ids(labels, written)
    place = np.full((len(codes), 2), np.nan, np.float32)
    if role == "item" and {"lat", "lon"} <= {*names}:
        place[:] = np.column_stack(read_places(column("lat"), column("lon")))
    values = [column(name).values for name in names if name not in (role, "lat", "lon")]
    values = [tidy(v) if written and v.dtype == pl.String else v for v in values]
    # Where an id is listed twice its last row counts, as it would in an update.
    last = np.zeros(len(ids), np.int64)
    last[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    usable = [v.gather(last) for v in values if v.count() and v.dtype not in (pl.Struct, pl.Binary)]
    titles = {v.name: titles.get(v.name, v.name) for v in usable}
    untyped = any(table.written and not table.typed for table in tables)
    return Attributes(ids, pl.DataFrame(usable), place[last], titles, untyped)


def _with_plain_names(table: Table, role: str, layout: Layout, known: Vocabulary) -> Table:
    """The table with its id column named `role`, and positions named `lat` and `lon`."""
    names = table.frame.columns
    if not names:
        raise WhenwhereError(f"{table.name} is empty. Leave it out, or give a table of {role}s.")
    named = {key: name for key, name in layout.columns.items() if isinstance(name, str) and name}
    lenient = Layout(dict(named), inherited=True)
    found = lenient.candidates(table, role) or [name for name in names if plain(name) == "id"]
    found = [role] if role in found else found
    if len(found) > 1:  # such as `item_id` beside `product`, its name
        found = [
            name for name in found if (known.codes(table.frame[name].head(1000)) >= 0).any()
        ] or found
    if not table.has_header:
        listed = known.codes(table.frame[names[0]].head(1000)) >= 0
        if listed.any():
            found = names[:1]
    if len(found) != 1:
        raise WhenwhereError(
            f"{table.name} needs exactly one column of {role} ids. Its columns are: "
            f"{', '.join(map(repr, names[:30]))}. Name that column {role!r}, or as in the log."
        )
    special = {found[0]: role} | {
        name: part for part in ("lat", "lon") if (name := lenient.find(table, part))
    }
    columns: dict[str, pl.Series] = {}
    for name in [*special, *(name for name in names if name not in special)]:
        title = special.get(name) or plain(name) or name
        while title in columns:
            title += "_"
        columns[title] = table.frame[name]
    if table.written:
        columns[role] = without_float_tails(columns[role])
    return replace(table, frame=pl.DataFrame(columns))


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


def described(values: Mapping[str, Any], fields: Sequence[Field]) -> Array:
    """The tokens of one user described in a request: (1, slots)."""
    names = [field.name for field in fields]
    for name in values:
        if plain(name) not in names:
            raise unknown("user attribute", name, names)
    row = {plain(name): value for name, value in values.items()}
    return tokenise(read_tables([row], "utf-8", bool)[0][0].frame, 1, fields)


def values_in(column: pl.Series) -> pl.DataFrame:
    """One (row, value) pair per value that is present. Lists, and text with `|`, have several."""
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
