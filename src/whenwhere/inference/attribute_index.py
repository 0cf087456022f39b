"""An attribute's values as arrays of numbers, so that a filter is a few quick comparisons."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import polars as pl

from whenwhere.data.cells import parsed
from whenwhere.data.labels import Attribute
from whenwhere.data.values import as_numbers, factorise, is_missing
from whenwhere.data.vocabulary import WHOLE_FLOAT, Vocabulary, keys_of
from whenwhere.util.arrays import Array, offsets, ranges
from whenwhere.util.forking import refuse_if_forked

# How values are read: as text, as numbers, as times on a local clock, or as instants in UTC.
Reading = Literal["text", "number", "local", "instant"]
# The ways to write a boolean. Text that is one of these matches the others of its meaning.
BOOLEANS = {"true": "true", "yes": "true", "false": "false", "no": "false"}

_FEW = 8  # keys, up to which a comparison for each is faster than a search
_THOUSANDS = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"


class AttributeIndex:
    """The keys of each item: numbers, microseconds, or codes of text. An item may have several."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.version = reading, 0
        self.words = Vocabulary()  # the text behind the codes
        self._first = np.empty(0, np.float32)  # (items,) one key each; NaN for an item with none
        self._other_items, self._other_keys = np.empty(0, np.int64), np.empty(0, np.float32)
        self.size = 0  # items that have a key

    @staticmethod
    def of(attribute: Attribute, reading: Reading) -> "AttributeIndex":
        """The attribute's index, brought up to date."""
        index = attribute.indexes.get(reading) or AttributeIndex(reading)
        if index.version < attribute.version:
            items = attribute.changed_since(index.version)
            index._replace(items, attribute.given(items))
            index.version, attribute.indexes[reading] = attribute.version, index
        return index

    def where(self, test: Callable[[Array], Array], n_items: int) -> Array:
        """Marks the items that have a key which passes the test."""
        marks = test(self._first[:n_items])
        if len(marks) < n_items:
            marks = np.append(marks, np.zeros(n_items - len(marks), bool))
        if len(self._other_items):
            marks[self._other_items[test(self._other_keys)]] = True
        return marks

    def among(self, wanted: list[float], n_items: int) -> Array:
        """Marks the items that have one of these keys."""

        def test(keys: Array) -> Array:
            if len(wanted) > _FEW:
                return np.isin(keys, np.array(wanted, keys.dtype))
            marks = np.zeros(len(keys), bool)
            for key in wanted:
                marks |= keys == key
            return marks

        return self.where(test, n_items)

    def keys_of(self, item: int) -> list[float]:
        return [*self._first[item : item + 1], *self._other_keys[self._other_items == item]]

    def _replace(self, items: Array, cells: pl.Series) -> None:
        rows, keys = self._keys_by_row(cells)
        owners = items[rows]
        grown = max(int(items.max(initial=-1)) + 1 - len(self._first), 0)
        if grown or keys.dtype.itemsize > self._first.dtype.itemsize:
            self._first = np.append(self._first, np.full(grown, np.nan, keys.dtype))
        is_first = np.diff(owners, prepend=-1) != 0
        self._first[items] = np.nan
        self._first[owners[is_first]] = keys[is_first]
        kept = ~np.isin(self._other_items, items, kind="table")
        self._other_items = np.append(self._other_items[kept], owners[~is_first])
        self._other_keys = np.append(self._other_keys[kept], keys[~is_first])
        self.size = len(self._first) - int(np.isnan(self._first).sum())

    def _keys_by_row(self, cells: pl.Series) -> tuple[Array, Array]:
        if cells.dtype != pl.String:
            pairs = _pairs(cells, self.reading)
            return pairs["row"].to_numpy(), self._keys(pairs["value"])
        # Many items share each text, and it is split and read only once.
        codes, distinct = factorise(cells)
        pairs = _pairs(distinct, self.reading)
        sizes = np.bincount(pairs["row"].to_numpy(), minlength=len(distinct) + 1)  # the last: null
        taken = ranges(offsets(sizes)[:-1][codes], sizes[codes])
        return np.repeat(np.arange(len(codes)), sizes[codes]), self._keys(pairs["value"])[taken]

    def _keys(self, values: pl.Series) -> Array:
        if self.reading != "text":
            # 32-bit values stay so. Widened, a price of 2.95 would no longer equal 2.95.
            return (values if values.dtype == pl.Float32 else values.cast(pl.Float64)).to_numpy()
        codes, distinct = factorise(values)
        known = self.words.absorb(Vocabulary(distinct.to_list()))
        return known[codes].astype(np.float32 if len(self.words) < 2**24 else np.float64)


def _pairs(cells: pl.Series, reading: Reading) -> pl.DataFrame:
    """A `row` and a `value` for each value in the cells, by row."""
    refuse_if_forked()
    pairs, value = pl.DataFrame({"value": cells}).with_row_index("row"), pl.col("value")
    if cells.dtype == pl.List:
        pairs = pairs.explode("value")
    pairs, dtype = pairs.drop_nulls(), pairs["value"].dtype
    if dtype.is_nested() or dtype == pl.Duration:
        return pairs.clear().with_columns(value=pl.lit(None, pl.String))
    if reading == "text":
        pairs = _with_parts(pairs.with_columns(value=keys_of(pairs["value"])), "|", ",")
        text = pairs["value"].str.replace(WHOLE_FLOAT, "$1")
        words = text.str.to_lowercase().replace_strict(BOOLEANS, default=text)
        # NA is a region's name as often as a gap.
        return pairs.with_columns(value=words).filter(~is_missing(text) | (text == "NA"))
    if dtype == pl.String:
        pairs = _with_parts(pairs, "|")
        whole = pairs.with_columns(value=_read(pairs["value"], reading))
        # 2,95 is one number, and 38, 40, 42 are three.
        parts = _with_parts(pairs.filter(whole["value"].is_null() & value.str.contains(",")), ",")
        parts = parts.with_columns(value=_read(parts["value"], reading))
        pairs = pl.concat([whole, parts]).drop_nulls().sort("row")
    if reading == "number":
        return pairs
    return pairs.with_columns(value.dt.epoch("us"))


def _with_parts(pairs: pl.DataFrame, *marks: str) -> pl.DataFrame:
    """Each text whole, and its parts between the first mark, and theirs between the next."""
    value, frames = pl.col("value"), [pairs]
    for mark in marks:
        several = pairs.filter(value.str.contains(mark, literal=True))
        frames.append(several.with_columns(value.str.split(mark)).explode("value"))
        pairs = pl.concat([pairs.filter(~value.str.contains(mark, literal=True)), frames[-1]])
    return pl.concat(frames).with_columns(value.str.strip_chars()).sort("row")


def _read(text: pl.Series, reading: Reading) -> pl.Series:
    if reading != "number":
        return parsed(text, pl.Datetime("us", "UTC" if reading == "instant" else None))
    grouped = text.str.contains(_THOUSANDS)
    numbers = as_numbers(text.str.replace_all(",", "", literal=True).zip_with(grouped, text))
    return numbers.fill_null(parsed(text, pl.Boolean()).cast(pl.Float64))
