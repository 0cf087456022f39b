"""The types of an attribute's cells: reading them from text, and joining those that differ."""

import json

import polars as pl

from whenwhere.data.values import is_missing
from whenwhere.data.vocabulary import keys_of

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = rf"{_DAY}[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_OFFSET = r" ?(Z|[+-]\d\d(:?\d\d)?)"
# Codes such as 007, +4412 or 1E5 are not numbers: they would not come back as they were written.
_PATTERNS: list[tuple[pl.DataType, str]] = [
    (pl.Boolean(), r"(?i)true|false"),
    (pl.Int64(), r"-?(0|[1-9]\d{0,17})"),
    (pl.Float64(), r"-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][+-]\d\d?)?"),
    (pl.Date(), _DAY),
    (pl.Datetime("us"), f"{_DAY}|{_CLOCK}"),
    (pl.Datetime("us", "UTC"), _CLOCK + _OFFSET),
]


def simplified(cells: pl.Series) -> pl.Series:
    """The cells in the nearest of the types that attributes are kept in."""
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if isinstance(cells.dtype, pl.List):
        is_coded = cells.dtype.inner in (pl.Categorical, pl.Enum)
        return cells.cast(pl.List(pl.String)) if is_coded else cells
    if cells.dtype in (pl.Categorical, pl.Enum, pl.Object):
        return keys_of(cells)
    if cells.dtype == pl.Decimal:
        return cells.cast(pl.String).cast(pl.Float64)
    return cells.fill_nan(None) if cells.dtype.is_float() else cells


def type_of_text(text: pl.Series) -> pl.DataType:
    """The narrowest type that every cell can be read as."""
    text = text.drop_nulls()
    if len(text) > 100 and _is_plain_text(text.head(100)):
        return pl.String()  # as for most text, without a pass over all of it
    text = text.filter(~is_missing(text))
    for dtype, _ in _PATTERNS if len(text) else []:
        if fits(text, dtype):
            return dtype
    return pl.String()


def _is_plain_text(text: pl.Series) -> bool:
    return not is_missing(text).all() and type_of_text(text) == pl.String


def fits(text: pl.Series, dtype: pl.DataType) -> bool:
    """Whether every cell that is not missing can be read as this type."""
    pattern = next(pattern for known, pattern in _PATTERNS if known == dtype)
    present = text.filter(~is_missing(text))
    return present.str.contains(f"^({pattern})$").all() and not parsed(present, dtype).has_nulls()


def parsed(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Text read as this type. A cell that is not of that type becomes null."""
    if dtype == pl.Boolean:
        words = {"true": True, "false": False}
        return text.str.to_lowercase().replace_strict(words, default=None, return_dtype=dtype)
    if dtype == pl.Date:
        return text.str.to_date("%Y-%m-%d", strict=False)
    if isinstance(dtype, pl.Datetime):
        text = text.str.replace(f"^({_DAY})$", "$1 00:00").str.replace("T", " ", literal=True)
        text = text.str.replace(r"^(\S+ \d\d:\d\d)($|[^:])", "${1}:00${2}")
        if dtype.time_zone is None:
            return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
        text = text.str.replace(f"{_OFFSET}$", "$1")
        return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", strict=False)
    return text.cast(dtype, strict=False)


def in_one_type(held: pl.Series, new: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Both columns in a type that loses the values of neither. At the last, that is text."""
    if held.dtype == new.dtype:
        return held, new
    if _is_empty(new) or _is_empty(held):
        dtype = held.dtype if _is_empty(new) else new.dtype
        return _emptied(held, dtype), _emptied(new, dtype)
    if pl.List in (held.dtype, new.dtype):
        held, new = _as_lists(held), _as_lists(new)
        if new.dtype == pl.List(pl.String) != held.dtype:
            new = _typed_lists(new)
        if held.dtype == new.dtype:
            return held, new
        inner = _number_type(held.dtype.inner, new.dtype.inner)  # type: ignore[attr-defined]
        if inner is None:
            return _as_text_lists(held), _as_text_lists(new)
        return held.cast(pl.List(inner)), new.cast(pl.List(inner))
    number = _number_type(held.dtype, new.dtype)
    if number is None:
        return _as_text(held), _as_text(new)
    return held.cast(number, strict=False), new.cast(number, strict=False)


def _is_empty(cells: pl.Series) -> bool:
    return cells.null_count() == len(cells)


def _emptied(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    return pl.Series(cells.name, [], dtype).clear(len(cells)) if _is_empty(cells) else cells


def _number_type(held: pl.DataType, new: pl.DataType) -> pl.DataType | None:
    if new == pl.Null or (held.is_float() and new.is_numeric()):
        return held
    if held.is_integer() and new.is_numeric():
        return pl.Int64() if new.is_integer() else pl.Float64()
    return None


def _as_lists(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List:
        return cells
    column = pl.first()
    return cells.to_frame().select(pl.when(column.is_not_null()).then(pl.concat_list(column)))[:, 0]


def _typed_lists(lists: pl.Series) -> pl.Series:
    """Lists of text such as ["38", "40"] in the type that their values stand for."""
    dtype = type_of_text(lists.explode())
    if dtype == pl.Boolean:
        return lists.list.eval(pl.element().str.to_lowercase() == "true")
    if dtype == pl.Date:
        return lists.list.eval(pl.element().str.to_date("%Y-%m-%d", strict=False))
    return lists.cast(pl.List(dtype), strict=False) if dtype.is_numeric() else lists


def _as_text(cells: pl.Series) -> pl.Series:
    return cells.dt.to_string() if cells.dtype == pl.Duration else cells.cast(pl.String)


def _as_text_lists(lists: pl.Series) -> pl.Series:
    if not lists.dtype.inner.is_nested():  # type: ignore[attr-defined]
        return lists.cast(pl.List(pl.String))
    written = [
        None if cell is None else [json.dumps(part, default=str) for part in cell]
        for cell in lists.to_list()
    ]
    return pl.Series(lists.name, written, pl.List(pl.String))
