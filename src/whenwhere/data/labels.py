"""The attributes of items as they were given, which `where` matches and `fields` returns."""

import io
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes
from whenwhere.data.cells import fits, in_one_type, parsed, simplified, type_of_text
from whenwhere.data.layout import plain
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.util.arrays import Array, with_room
from whenwhere.util.forking import refuse_if_forked

_FEW = 200  # cells of the types below, which are read faster one at a time than by `gather`
_SIMPLE = (pl.String, pl.Boolean, pl.Int64, pl.Float64, pl.Date)
_MOST_CHUNKS = 8  # Polars reads a column more slowly for each piece that it is in


class Attribute:
    """One attribute of all items.

    A change appends cells and points the items at them, so it costs no pass over the column.
    """

    def __init__(self, title: str, cells: pl.Series, untyped: bool) -> None:
        self.title = title  # its name as the user wrote it
        self.untyped = untyped  # its text may stand for numbers, dates or booleans
        self._restart(cells)

    def _restart(self, cells: pl.Series) -> None:
        """Hold these cells, one for each item."""
        self._cells = pl.concat([cells.clear(1), cells], rechunk=True)
        self._rows = np.arange(1, len(cells) + 1, dtype=np.int32)  # row 0 is null
        self._text_type: pl.DataType | None = None
        self.indexes: dict[str, Any] = {}  # built by filters, which keep them current

    @property
    def version(self) -> int:
        """Grows with each change, for as long as `indexes` is kept."""
        return len(self._cells)

    def changed_since(self, version: int) -> Array:
        return np.flatnonzero(self._rows >= max(version, 1))

    @property
    def dtype(self) -> pl.DataType:
        """The type that its values are returned in."""
        if not self.untyped or self._cells.dtype != pl.String:
            return self._cells.dtype
        if self._text_type is None:
            self._text_type = type_of_text(self._cells.gather(self._rows))
        return self._text_type

    def given(self, items: Array) -> pl.Series:
        known = (items >= 0) & (items < len(self._rows))
        rows = np.zeros(len(items), np.uint32)
        rows[known] = self._rows[items[known]]
        cells = self._cells
        if len(rows) <= _FEW and isinstance(cells.dtype, _SIMPLE):
            return pl.Series(cells.name, [cells[row] for row in rows.tolist()], cells.dtype)
        return cells.gather(rows)

    def typed(self, items: Array) -> pl.Series:
        cells, dtype = self.given(items), self.dtype
        return cells if cells.dtype == dtype else parsed(cells, dtype)

    def set(self, items: Array, new: pl.Series, untyped: bool) -> None:
        if not self._cells.count():
            self.untyped = untyped
        held, new = in_one_type(self._cells, new)
        if held.dtype != self._cells.dtype:
            # Text that arrives for a column of numbers or dates must not turn them into words.
            self.untyped |= bool(self._cells.count())
            self._restart(held.gather(self._rows))
        if new.equals(self.given(items)):
            return
        dtype = self._text_type
        if dtype is not None and (dtype == pl.String or not fits(new, dtype)):
            self._text_type = None
        self._rows = with_room(self._rows, int(items.max()) + 1)
        self._rows[items] = np.arange(len(self._cells), len(self._cells) + len(items))
        self._cells = pl.concat([self._cells, new], rechunk=self._cells.n_chunks() >= _MOST_CHUNKS)
        if len(self._cells) > 2 * len(self._rows) + 1000:
            self._restart(self._cells.gather(self._rows))


class Labels:
    """Every attribute of every item, by the attribute's plain name."""

    _fields = ("parquet", "titles", "untyped")  # what a model file holds

    def __init__(
        self,
        parquet: Array | None = None,
        titles: Sequence[str] = (),
        untyped: Sequence[str] = (),
        codes: Mapping[str, Mapping[str, int]] | None = None,
        table: Array | None = None,
    ) -> None:
        """`codes` and `table` are what model formats 1 and 2 hold instead of the others."""
        self.matches: dict[Hashable, Array] = {}  # recent results of filters, until a change
        self._n_items = 0
        self._stored: Any = parquet, titles, untyped, codes, table

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        """Decoded on first use, since a plain request has no need of them."""
        (parquet, titles, untyped, codes, table), frame = self._stored, pl.DataFrame()
        if codes and table is not None:
            refuse_if_forked()
            frame, titles, untyped = _from_format_2(codes, table), [*codes], [*codes]
        elif parquet is not None and len(titles):
            refuse_if_forked()
            try:
                frame = pl.read_parquet(parquet.tobytes())
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
                raise WhenwhereError("The model's item attributes are damaged.") from error
        self._n_items, self._stored = frame.height, None
        return {
            cells.name: Attribute(title, cells, cells.name in untyped)
            for cells, title in zip(frame, titles, strict=True)
        }

    @property
    def parquet(self) -> Array:
        file = io.BytesIO()
        if self.attributes:
            refuse_if_forked()
            self.given(np.arange(self._n_items)).write_parquet(file, statistics=False)
        return np.frombuffer(file.getvalue(), np.uint8)

    @property
    def titles(self) -> list[str]:
        return [attribute.title for attribute in self.attributes.values()]

    @property
    def untyped(self) -> list[str]:
        return [name for name, attribute in self.attributes.items() if attribute.untyped]

    def find(self, name: object) -> Attribute | None:
        """The attribute of this name, whatever its case and punctuation."""
        for attribute in self.attributes.values():
            if attribute.title == name:
                return attribute
        return self.attributes.get(plain(str(name)))

    def named(self, name: object) -> Attribute:
        attribute = self.find(name)
        if attribute is None:
            raise unknown("item attribute", name, self.titles)
        return attribute

    def given(self, items: Array) -> pl.DataFrame:
        """The cells of these items as they arrived, under plain names. Null where there is none."""
        return pl.DataFrame({name: each.given(items) for name, each in self.attributes.items()})

    def describe(self, items: Array, table: Attributes) -> None:
        """Replace all attributes of these items with the rows of the table."""
        if not len(items):
            return
        self.matches.clear()
        known = self.attributes
        self._n_items = max(self._n_items, int(items.max()) + 1)
        columns = {cells.name: simplified(cells) for cells in table.frame}
        for name, cells in columns.items():
            if name not in known:
                title = table.titles.get(name, name)
                known[name] = Attribute(title, cells.clear(), table.written)
        for name, attribute in known.items():
            if name in columns:
                attribute.set(items, columns[name], table.written)
            else:
                attribute.set(items, pl.Series(dtype=pl.Null).clear(len(items)), False)


def _from_format_2(codes: Mapping[str, Mapping[str, int]], table: Array) -> pl.DataFrame:
    """Those formats kept a row of value codes for each item. Several values are joined by `|`."""
    item, slot = np.nonzero(table >= 0)
    held = pl.DataFrame({"item": item, "code": table[item, slot].astype(np.int64)})
    columns = {}
    for name, values in codes.items():
        words = pl.DataFrame(
            {"code": [*values.values()], "value": [*values]}, {"code": pl.Int64, "value": pl.String}
        )
        joined = held.join(words, on="code", maintain_order="left").group_by("item")
        cells = joined.agg(pl.col("value").str.join("|"))
        empty = pl.Series(dtype=pl.String).clear(len(table))
        columns[name] = empty.scatter(cells["item"], cells["value"])
    return pl.DataFrame(columns)
