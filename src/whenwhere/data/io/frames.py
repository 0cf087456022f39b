"""Tables that are already in memory, as Polars frames."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.io.limits import check_memory
from whenwhere.data.io.text import first_line
from whenwhere.data.table import check_width
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import WhenwhereError

_LISTS = (list, tuple, set, np.ndarray)
_ONE_CLOCK = ({None}, {UTC})


def as_frame(table: Any, name: str = "The table") -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table if isinstance(table, pl.DataFrame) else table.collect()
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        keys = dict.fromkeys(key for row in table for key in row)
        check_width(name, len(keys))
        check_memory(name, rows=len(table), columns=len(keys))
        table = {key: [row.get(key) for row in table] for key in keys}
    try:
        if isinstance(table, Mapping):
            return pl.DataFrame([as_column(str(key), values) for key, values in table.items()])
        if hasattr(table, "iloc") and hasattr(table, "columns"):
            flat = table.reset_index() if any(table.index.names) else table
            return pl.DataFrame([_from_pandas(str(key), values) for key, values in flat.items()])
        if hasattr(table, "__arrow_c_stream__"):
            return pl.DataFrame(table)
    except (pl.exceptions.PolarsError, TypeError, ValueError, RecursionError) as error:
        raise WhenwhereError(f"{name} cannot be read: {first_line(error)}") from error
    raise WhenwhereError(
        f"Cannot read a {type(table).__name__}. Give a path, a pandas, Polars or Arrow table, or a "
        "list of dicts."
    )


def _from_pandas(name: str, values: Any) -> pl.Series:
    # Objects may be of mixed types, and Arrow refuses those and time zones given as offsets.
    zone = getattr(values.dtype, "tz", None)
    if values.dtype == object or (zone is not None and zone.utcoffset(None)):
        return as_column(name, values.astype(object).where(values.notna(), None).tolist())
    return pl.Series(name, pl.from_pandas(values))


def as_column(name: str, values: Any) -> pl.Series:
    """A column from Python values.

    Mixed types become text, and so do times that carry an offset. An object becomes
    its JSON, which is taken apart only if a path asks for it.
    """
    if not isinstance(values, list | tuple):
        return pl.Series(name, values)
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, _LISTS) for kind in kinds):
        return _as_lists(name, values)
    if kinds == {Decimal} and all(value is None or value.is_finite() for value in values):
        number = int if all(value == int(value) for value in filter(None, values)) else float
        return as_column(name, [None if value is None else number(value) for value in values])
    if (
        kinds in ({float}, {bool}, {str}, {date})
        or (kinds == {int} and not _too_long(values))
        or (kinds == {datetime} and {time.tzinfo for time in filter(None, values)} in _ONE_CLOCK)
    ):
        return pl.Series(name, values)
    return pl.Series(name, list(map(_as_text, values)), pl.String)


def _as_lists(name: str, values: Sequence[Any]) -> pl.Series:
    lists = [None if value is None else list(_elements(value)) for value in values]
    kinds = {type(element) for many in lists for element in many or ()}
    if kinds == {float}:
        return pl.Series(name, lists, pl.List(pl.Float64))
    texts = [None if many is None else list(map(_as_text, many)) for many in lists]
    return pl.Series(name, texts, pl.List(pl.String))


def _elements(value: Any) -> Iterator[Any]:
    """The values in a list, and in the lists within it."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    for element in value if isinstance(value, _LISTS) else [value]:
        if isinstance(element, _LISTS):
            yield from _elements(element)
        else:
            yield element


def _as_text(value: Any) -> str | None:
    if isinstance(value, dict):
        return json.dumps(value, default=_for_json)
    return None if value is None or value != value else key_of(value)


def _for_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _too_long(numbers: Sequence[int | None]) -> bool:
    return max(map(abs, filter(None, numbers)), default=0) >= 2**63
