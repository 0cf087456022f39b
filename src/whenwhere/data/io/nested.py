"""Columns inside columns: paths such as `properties.product_id`, and a row for each list element.

An object is a struct, or its JSON in a cell of text.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.io.frames import as_column
from whenwhere.data.io.limits import check_memory
from whenwhere.data.layout import Layout, plain
from whenwhere.data.table import Table
from whenwhere.errors import WhenwhereError

_SAMPLE = 1000  # cells of text in which an object's fields are looked for
_JSON_LIST = re.compile(r'\[\s*["{]')
_MAX_FIELDS = 200  # of an object that becomes attributes
_MAX_DEPTH = 4


def with_paths(table: Table, layout: Layout) -> Table:
    """The table with a column for each path in the layout, and a row for each item of a list."""
    wanted = [name for name in (*layout.columns.values(), *layout.context) if isinstance(name, str)]
    paths = [name for name in dict.fromkeys(wanted) if "." in name]
    spread: list[str] = []  # the lists that have become rows
    for path in paths:
        table = _follow(table, path, spread)
    for name in replace(layout, inherited=True).candidates(table, "item")[:1]:
        table = _spread(table, name, spread)
    return table


def _follow(table: Table, path: str, spread: list[str]) -> Table:
    """Add the column that the path names, and those on the way to it, as far as they exist."""
    steps, parent = path.split("."), None
    if plain(path) in map(plain, table.frame.columns):
        return table
    for depth in range(1, len(steps) + 1):
        name = ".".join(steps[:depth])
        found = _match(name, table.frame.columns)
        if found is None and parent is not None:
            table = _spread(table, parent, spread)
            if (inner := field_of(table.frame[parent], steps[depth - 1])) is None:
                break
            table, found = replace(table, frame=table.frame.with_columns(inner.alias(name))), name
        parent = found
    return table


def _match(wanted: str, names: list[str]) -> str | None:
    return (
        wanted if wanted in names else next((n for n in names if plain(n) == plain(wanted)), None)
    )


def _spread(table: Table, name: str, spread: list[str]) -> Table:
    """A row for each element of the lists in a column. An empty list leaves a row with a gap."""
    lists = _as_lists(table.frame[name])
    if lists is None:
        return table
    sizes = lists.list.len().fill_null(0).clip(1).to_numpy().astype(np.int64)
    for other in spread:
        # Two lists side by side would give every pairing of their elements.
        if not plain(name).startswith(plain(other)):
            raise WhenwhereError(
                f"{table.name}: {other!r} and {name!r} are both lists, and only one list can give "
                "events. Leave the other out of --columns and --context."
            )
    spread.append(name)
    check_memory(table.name, rows=int(sizes.sum()), columns=table.frame.width)
    rows = np.arange(len(sizes)).repeat(sizes)
    elements = lists.explode(empty_as_null=True, keep_nulls=True)
    frame = table.frame.drop(name)[rows] if table.frame.width > 1 else pl.DataFrame()
    frame = frame.with_columns(elements).select(table.frame.columns)
    return replace(table, frame=frame, spread_from=table.row_numbers()[rows])


def _as_lists(column: pl.Series) -> pl.Series | None:
    if isinstance(column.dtype, pl.Array):
        return column.arr.to_list()
    if column.dtype == pl.String and any(map(_JSON_LIST.match, _sample(column))):
        column = as_column(column.name, [_parsed(cell, list) or _alone(cell) for cell in column])
    return column if isinstance(column.dtype, pl.List) else None


def _sample(text: pl.Series) -> list[str]:
    return (text.drop_nulls() if text.has_nulls() else text).head(_SAMPLE).to_list()


def _alone(cell: str | None) -> str | None:
    return None if cell == "[]" else cell


def _parsed(cell: str | None, kind: type) -> Any:
    """The list or dict that a cell holds as JSON, if it does."""
    try:
        value = json.loads(cell) if cell and cell[0] in "[{" else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, kind) else None


def fields_of(column: pl.Series) -> list[str]:
    """The names in a column of objects, or of lists of them."""
    if isinstance(column.dtype, pl.List):
        return fields_of(column.head(_SAMPLE).explode())
    if isinstance(column.dtype, pl.Struct):
        return column.struct.fields
    if column.dtype != pl.String:
        return []
    objects = [_parsed(cell, dict) or {} for cell in _sample(column) if cell.startswith("{")]
    return list(dict.fromkeys(key for found in objects for key in found))


def field_of(column: pl.Series, wanted: str) -> pl.Series | None:
    """One field of a column of objects; None if no row has it."""
    if isinstance(column.dtype, pl.Struct):
        name = _match(wanted, column.struct.fields)
        return None if name is None else column.struct.field(name)
    if column.dtype != pl.String:
        return None
    name = _match(wanted, fields_of(column)) or wanted
    values = as_column(name, [(_parsed(cell, dict) or {}).get(name) for cell in column])
    return values if values.count() else None


def flattened(column: pl.Series, depth: int = 0) -> Mapping[str, pl.Series]:
    """An attribute as columns without objects, under their paths. A list of lists is one list."""
    while isinstance(column.dtype, pl.List) and isinstance(column.dtype.inner, pl.List):
        column = column.list.eval(pl.element().explode())
    fields = [] if isinstance(column.dtype, pl.List) else fields_of(column)
    if not fields:
        return {column.name: column}
    columns: dict[str, pl.Series] = {}
    for name in fields if len(fields) <= _MAX_FIELDS and depth < _MAX_DEPTH else []:
        if (inner := field_of(column, name)) is not None:
            columns |= flattened(inner.alias(f"{column.name}.{name}"), depth + 1)
    return columns
