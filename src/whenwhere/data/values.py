"""Ids and numbers, as people and spreadsheets write them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from whenwhere.data.table import Column
from whenwhere.data.vocabulary import WHOLE_FLOAT, Vocabulary, keys_of, recode
from whenwhere.util.arrays import Array
from whenwhere.util.forking import refuse_if_forked
from whenwhere.util.notes import say

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"]
_FEW = 2000
_SCIENTIFIC = r"^-?[0-9](?:[.,]([0-9]+))?[eE]\+([0-9]{1,3})$"
_EXACT_BELOW = {pl.Float32: 2**24, pl.Float64: 2**53}


def tidy(text: pl.Series) -> pl.Series:
    """Written text without stray or no-break spaces, its accents composed."""
    spaced = text.str.replace_all("\xa0", " ", literal=True)
    return spaced.str.strip_chars().str.strip_chars("\0").str.normalize("NFC")


def factorise(values: pl.Series) -> tuple[Array, pl.Series]:
    """The distinct values, and each row's index among them (-1 for null)."""
    if len(values) < _FEW:  # as in most updates, where Polars' cost per call would dominate
        listed = values.to_list()
        codes_of = {
            value: n for n, value in enumerate(dict.fromkeys(v for v in listed if v is not None))
        }
        return np.array([codes_of.get(v, -1) for v in listed], np.int32), pl.Series(
            list(codes_of), dtype=values.dtype
        )
    refuse_if_forked()
    if values.dtype == pl.String:
        # A private dictionary: the shared one would keep every id until the process ends.
        coded = values.cast(pl.Categorical(pl.Categories.random()))
        physical, distinct = coded.to_physical(), coded.drop_nulls().unique().sort()
        index = np.zeros(int(distinct.to_physical().to_numpy().max(initial=0)) + 1, np.int32)
        index[distinct.to_physical().to_numpy()] = np.arange(len(distinct))
        codes = recode(physical.cast(pl.Int32).fill_null(-1).to_numpy(), index)
        return codes, distinct.cast(pl.String)
    distinct = values.drop_nulls().unique()
    numbered = values.replace_strict(distinct, np.arange(len(distinct), dtype=np.int32), default=-1)
    return numbered.cast(pl.Int32).to_numpy(), distinct


def read_ids(
    column: Column, written: bool, missing: Sequence[str] = ()
) -> tuple[Array, Vocabulary]:
    """A code for each row (-1 where it is empty or `missing`), and the ids behind the codes.

    Codes follow the ids' order as text, so neither row order nor the ids' type changes a model.
    """
    values = _exact_ids(column)
    codes, distinct = factorise(values)
    keys = _tidy_ids(keys_of(distinct), column, codes) if written else keys_of(distinct)
    if len(keys) < _FEW:
        listed = keys.to_list()
        ids = Vocabulary(sorted(set(listed).difference(["", *missing])), str(values.dtype))
        index = {key: code for code, key in enumerate(ids.keys)}
        return recode(codes, np.array([index.get(key, -1) for key in listed], np.int32)), ids
    absent = keys.is_in(["", *missing])
    merged = keys.filter(~absent).unique().sort()
    if not merged.equals(keys):
        rank = keys.set(absent, None).rank("dense").cast(pl.Int32).fill_null(0).to_numpy()
        codes = recode(codes, rank - 1)
    return codes, Vocabulary(merged.to_list(), str(values.dtype))


def read_keys(column: Column, missing: Sequence[str]) -> pl.Series:
    """Ids that are mostly distinct, as text. A word such as NULL would join unrelated rows."""
    values = _exact_ids(column)
    keys = keys_of(values)
    if values.dtype == pl.String:
        keys = _tidy_ids(keys, column, np.arange(len(keys))).str.replace(WHOLE_FLOAT, "$1")
    return keys.set(is_missing(keys) | keys.is_in(list(missing)), None)


def _exact_ids(column: Column) -> pl.Series:
    """The column as numbers or text. Values that cannot be ids are refused."""
    values = column.values
    if values.dtype.is_nested():
        column.refuse(values.is_not_null(), "is not a single id. Give one row per event.")
        return pl.repeat(None, len(values), dtype=pl.String, eager=True)
    if values.dtype.is_float():
        values = values.fill_nan(None)
        limit = _EXACT_BELOW.get(type(values.dtype), 2**11)  # type: ignore[arg-type]
        problem = "is a floating-point number too large to be an exact id. Load the ids as text."
        column.refuse(values.abs() > limit, problem)
    elif not values.dtype.is_integer():
        try:
            values = keys_of(values)
        except pl.exceptions.PolarsError:
            column.refuse(values.is_not_null(), "is not text or a number, so it cannot be an id.")
    return values


def _tidy_ids(keys: pl.Series, column: Column, codes: Array) -> pl.Series:
    """Written ids in their plain form. Row n of the column has the key `codes[n]`."""
    keys = tidy(keys)
    scientific = keys.str.contains(_SCIENTIFIC).fill_null(False)
    if not scientific.any():
        return keys
    # 1.2000e+02 has all of its digits, as NumPy writes them. 1.23457E+18 has lost some.
    decimals, power = keys.str.extract_groups(_SCIENTIFIC).struct.unnest()
    number = as_numbers(keys)
    exact = decimals.fill_null("").str.len_bytes() >= power.cast(pl.Int64)
    exact = exact & (number == number.round()) & (number.abs() < 1e15)
    problem = "is a long id that a spreadsheet has rounded. Export the column as text."
    column.refuse(np.append((scientific & ~exact).to_numpy(), False)[codes], problem)
    return keys_of(number).zip_with(scientific, keys)


def without_float_tails(ids: pl.Series) -> pl.Series:
    """17850 for 17850.0, if the whole column is written so: it went through floats on export."""
    if ids.dtype != pl.String or not ids.head(1000).str.contains(r"\.0+\s*$").any():
        return ids
    text = ids.str.strip_chars()
    absent = text.str.to_lowercase().is_in(["", "nan"]).fill_null(True)
    if not (text.str.contains(WHOLE_FLOAT) | absent).all():
        return ids
    return text.str.replace(WHOLE_FLOAT, "$1").set(absent, None)


def as_numbers(values: pl.Series) -> pl.Series:
    """Float64, null where a value is not a number. A comma may be the decimal mark."""
    if values.dtype.is_numeric() or values.dtype in (pl.Null, pl.Boolean):
        return values.cast(pl.Float64).fill_nan(None)
    if values.dtype.is_nested():
        return pl.repeat(None, len(values), dtype=pl.Float64, eager=True)
    text = keys_of(values)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        text = text.str.normalize("NFKC").str.strip_chars().str.replace("\u2212", "-")
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.fill_nan(None)


def is_missing(values: pl.Series) -> pl.Series:
    """Empty cells, and the usual words for "no value"."""
    if values.dtype.is_nested():
        return values.is_null()
    return keys_of(values).str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)


def read_numbers(column: Column) -> Array:
    """Float64, NaN where missing. Anything else that is not a finite number is an error."""
    values = column.values
    if not values.dtype.is_float():
        values = as_numbers(values)
        if values.null_count() > column.values.null_count():
            column.refuse(values.is_null() & ~is_missing(column.values), "is not a number.")
    numbers = values.to_numpy().astype(np.float64, copy=False)
    column.refuse(np.isinf(numbers), "is not a finite number.")
    return numbers


def read_counts(column: Column) -> Array:
    """As `read_numbers`, where 1,200 and 1.200 may have a mark between thousands."""
    text = column.values
    if (
        text.dtype == pl.String
        and text.cast(pl.Int64, strict=False).null_count() > text.null_count()
    ):
        text = text.str.replace_all(r"\s", "")
        for mark, other in (",.", ".,"):
            grouped = text.str.contains(rf"^-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{other}]\d+)?$")
            doubtful = text.str.contains(rf"^-?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
            if (grouped & ~doubtful).any():
                text = text.str.replace_all(mark, "", literal=True).zip_with(grouped, text)
                break
            if not (text.str.contains(rf"^-?\d*[{mark}]\d+$") & ~doubtful).any():
                problem = "could be thousands or a fraction. Save counts without a thousands mark."
                column.refuse(doubtful, problem)
    counts = read_numbers(column._replace(values=text))
    column.refuse(counts > 1e15, "is too large for a count.")
    return counts


def read_places(lat: Column, lon: Column) -> tuple[Array, Array]:
    """Latitudes and longitudes, both NaN where either is missing. Devices write 0,0 for none."""
    north, east = read_numbers(lat), read_numbers(lon)
    if (too_far := np.abs(north) > 90).any():
        swapped = np.nanmax(np.abs(east), initial=0) <= 90
        hint = " Latitude and longitude look swapped." if swapped else ""
        lat.refuse(too_far, f"is not a latitude, which runs from -90 to 90.{hint}")
    lon.refuse(np.abs(east) > 180, "is not a longitude, which runs from -180 to 180.")
    missing = np.isnan(north) | np.isnan(east)
    if (zero := (north == 0) & (east == 0)).any():
        say(f"{lat.origin.locate(np.flatnonzero(zero))}: 0,0 is taken as no position.")
        missing |= zero
    if not missing.any():
        return north, east
    return np.where(missing, np.nan, north), np.where(missing, np.nan, east)


def stacked(name: str, parts: Sequence[pl.Series]) -> pl.Series:
    """One column from that of several tables. Where their types differ, it is text."""
    kinds = {part.dtype for part in parts if part.null_count() < len(part)} or {pl.String()}
    if len(kinds) == 1:
        kind = kinds.pop()
        parts = [part if part.dtype == kind else part.cast(kind) for part in parts]
    elif all(kind.is_signed_integer() for kind in kinds):
        parts = [part.cast(pl.Int64) for part in parts]
    elif all(isinstance(kind, pl.List) for kind in kinds):
        parts = [part.cast(pl.List(pl.String)) for part in parts]
    else:
        parts = [keys_of(part) for part in parts]
    return pl.concat(parts).alias(name)
