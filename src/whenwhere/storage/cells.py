"""Changes to the attributes of users or items, cell by cell, and how they meet a later table.

A change remembers a hash of the cell that the fit's table had. The next fit's table beats the
change only where its own cell differs from that, so a stale table undoes nothing.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes
from whenwhere.data.io.frames import as_frame
from whenwhere.data.values import stacked
from whenwhere.data.vocabulary import Vocabulary, key_of, keys_of
from whenwhere.util.arrays import Array

PLACE = "lat,lon"  # a position is one cell


class Edit(NamedTuple):
    stamp: int
    value: Any  # None clears the cell
    base: int | None  # the hash of the fit's cell: 0 if it was empty, None if it is not known
    from_catalogue: bool  # it came in a table like the fit's, and not as a change of its own


@dataclass
class Cells:
    ids: Array = field(default_factory=lambda: np.empty(0, np.int64))  # hashed, of the fit's table
    hashes: dict[str, Array] = field(default_factory=dict)  # of that table's cells, by column
    knows_table: bool = True  # released models do not
    edits: dict[str, dict[str, Edit]] = field(default_factory=dict)  # by id, then by column
    titles: dict[str, str] = field(default_factory=dict)  # the edited columns' names as given
    written: bool = False  # some edits are text that may stand for numbers

    @staticmethod
    def of(table: Attributes | None) -> "Cells":
        if table is None:
            return Cells()
        order = np.argsort(ids := _hashed(table.ids.keys))
        return Cells(ids[order], {name: cells[order] for name, cells in _hashes(table).items()})

    def saved(self) -> dict[str, Any]:
        return vars(self) | {"edits": json.dumps(self.edits, default=str)}

    @staticmethod
    def restored(content: dict[str, Any]) -> "Cells":
        edits = {
            key: {name: Edit._make(edit) for name, edit in row.items()}
            for key, row in json.loads(content.pop("edits")).items()
        }
        return Cells(**content, edits=edits)

    def _rows(self, keys: Sequence[str | None]) -> Array:
        """The row of each id in the fit's table, or -1."""
        if not len(self.ids):
            return np.full(len(keys), -1)
        wanted = _hashed(keys)
        rows = np.minimum(np.searchsorted(self.ids, wanted), len(self.ids) - 1)
        return np.where(self.ids[rows] == wanted, rows, -1)

    def _set(self, key: str, row: int, name: str, stamp: int, value: Any, whole: bool) -> None:
        edits = self.edits.setdefault(key, {})
        if name in edits:
            if edits[name].stamp <= stamp:
                edits[name] = Edit(stamp, value, edits[name].base, whole)
            return
        base = int(self.hashes[name][row]) if row >= 0 and name in self.hashes else 0
        edits[name] = Edit(stamp, value, base if self.knows_table else None, whole)

    def replace(
        self, key: str, cells: Mapping[str, Any], others: Iterable[str], stamp: int
    ) -> None:
        """Set these cells of one id, and clear its other ones."""
        row = int(self._rows([key])[0])
        for name in dict.fromkeys([*cells, *others, *self.edits.get(key, ()), PLACE]):
            self._set(key, row, name, stamp, cells.get(name), False)

    def update(self, table: Attributes, stamp: int, may_be_catalogue: bool) -> list[str]:
        """Set the cells of the table's columns. Returns the ids that may have changed.

        A table with the fit's columns and most of its ids is the catalogue again, perhaps a stale
        one. Its cells that equal the fit's undo only what another such table did.
        """
        keys, names = [key or "" for key in table.ids.keys], columns_of(table)
        rows = self._rows(keys)
        whole = may_be_catalogue and {*self.hashes} <= {*names}
        whole = whole and 2 * int((rows >= 0).sum()) > len(self.ids) > 1
        hashes = _hashes(table) if whole else {}
        changed = (rows < 0) | (not whole)
        edited = [row for row, key in enumerate(keys) if key in self.edits] if whole else []
        for row in np.flatnonzero(rows < 0).tolist():
            self.edits.setdefault(keys[row], {})  # so that an id without attributes lasts too
        for name in names:
            differs = np.ones(len(keys), bool)
            if whole:
                base = self.hashes[name][rows] * (rows >= 0) if name in self.hashes else 0 * rows
                differs = np.not_equal(hashes.get(name, 0), base)
                for row in edited:
                    edit = self.edits[keys[row]].get(name)
                    differs[row] |= edit is not None and edit.from_catalogue
            todo = np.flatnonzero(differs)
            for row, value in zip(todo.tolist(), values_of(table, name, todo), strict=True):
                self._set(keys[row], rows[row], name, stamp, value, whole)
            changed |= differs
        self.titles = dict(table.titles) | self.titles
        self.written |= table.written
        return [keys[row] for row in np.flatnonzero(changed).tolist()]

    def carry(self, other: "Cells", oldest: Sequence[int], fitted: int) -> list[str]:
        """Take another model's edits that still stand. Returns the ids that changed.

        `oldest` has, for each id that it edited, the stamp before which edits are dropped.
        """
        keys, changed = list(other.edits), []
        for key, row, first in zip(keys, self._rows(keys).tolist(), oldest, strict=True):
            ours, taken = self.edits.get(key, {}), {}
            for name, edit in other.edits[key].items():
                if edit.stamp < first or (name in ours and ours[name].stamp >= edit.stamp):
                    continue
                if row >= 0 and name in self.hashes:
                    cell = int(self.hashes[name][row])
                    if edit.stamp < fitted and edit.base not in (None, cell):
                        continue
                    edit = edit._replace(base=cell)
                taken[name] = edit
            is_bare = row < 0 and first <= 0 and not other.edits[key] and key not in self.edits
            if taken or is_bare:
                self.edits[key] = ours | taken
                changed.append(key)
        self.titles = other.titles | self.titles
        self.written |= other.written and bool(changed)
        return changed

    def forget(self, key: str) -> None:
        self.edits.pop(key, None)
        if (row := int(self._rows([key])[0])) >= 0:
            self.ids = np.delete(self.ids, row)
            self.hashes = {name: np.delete(cells, row) for name, cells in self.hashes.items()}

    def edited(self, table: Attributes, keys: Sequence[str]) -> Attributes:
        """The table with the edits of these ids, and a row for each that it lacked."""
        ids = Vocabulary(table.ids.keys, table.ids.kind)
        by_column: dict[str, dict[int, Any]] = {}
        for key, row in zip(keys, ids.absorb(Vocabulary(keys)).tolist(), strict=True):
            for name, edit in self.edits.get(key, {}).items():
                by_column.setdefault(name, {})[row] = edit.value
        more = len(ids) - len(table.ids)
        place = np.pad(table.place, ((0, more), (0, 0)), constant_values=np.nan)
        for row, value in by_column.pop(PLACE, {}).items():
            place[row] = value or np.nan
        columns = {column.name: column.extend_constant(None, more) for column in table.frame}
        written = table.written or self.written
        for name, cells in by_column.items():
            old, new = columns.get(name, pl.repeat(None, len(ids), eager=True)), [*cells.values()]
            rows = np.arange(len(ids))
            rows[list(cells)] = len(ids) + np.arange(len(cells))
            columns[name] = _joined(name, old, new).gather(rows)
            written |= old.count() > 0 and columns[name].dtype != old.dtype
        frame = pl.DataFrame([column for column in columns.values() if column.count()])
        titles = self.titles | dict(table.titles)
        return replace(table, ids=ids, frame=frame, place=place, titles=titles, written=written)


def bare_table(keys: Sequence[str | None] = ()) -> Attributes:
    """A table of ids without attributes."""
    return Attributes(Vocabulary(keys), pl.DataFrame(), np.full((len(keys), 2), np.nan, np.float32))


def columns_of(table: Attributes) -> list[str]:
    names = [name for name in table.named if name not in ("lat", "lon")]
    return names + [PLACE] * ({"lat", "lon"} <= {*table.named})


def values_of(table: Attributes, name: str, rows: Array) -> list[Any]:
    """Cells as values that JSON can hold."""
    if name == PLACE:
        return [None if np.isnan(place[0]) else place for place in table.place[rows].tolist()]
    if name not in table.frame.columns:
        return [None] * len(rows)
    cells = table.frame[name].gather(rows)
    plain = cells.dtype.is_nested() or cells.dtype.is_integer() or cells.dtype.is_float()
    return (cells if plain or cells.dtype == pl.Boolean else cells.cast(pl.String)).to_list()


def _joined(name: str, old: pl.Series, values: list[Any]) -> pl.Series:
    """A column and then more values. Lists stay lists only among lists."""
    if not any(value is not None for value in values):
        return old.extend_constant(None, len(values)).alias(name)
    only_lists = all(isinstance(value, list | None) for value in values)
    if only_lists and (old.dtype.is_nested() or not old.count()):
        floats = all(isinstance(part, float) for value in values for part in value or ())
        new = (
            pl.Series(values, dtype=pl.List(pl.Float64))
            if floats
            else as_frame({name: values})[name]
        )
        old = (
            (old.arr.to_list() if old.dtype == pl.Array else old)
            if old.count()
            else new.clear(len(old))
        )
        # An embedding stays one where it can, and other lists hold text.
        with suppress(pl.exceptions.InvalidOperationError):
            if getattr(old.dtype, "inner", pl.Null()).is_float():
                return pl.concat([old, new.cast(old.dtype)]).alias(name)
        return pl.concat([part.cast(pl.List(pl.String)) for part in (old, new)]).alias(name)
    texts = ["|".join(map(key_of, value)) if isinstance(value, list) else value for value in values]
    new = as_frame({name: texts})[name]
    if old.dtype.is_numeric() and new.dtype.is_numeric():
        return pl.concat([old.to_frame(name), new.to_frame(name)], how="vertical_relaxed")[name]
    return stacked(name, [_as_text(old) if old.dtype.is_nested() else old, new])


def _as_text(lists: pl.Series) -> pl.Series:
    return lists.cast(pl.List(pl.String)).list.join("|")


def _hashed(texts: Sequence[str | None] | pl.Series) -> Array:
    from whenwhere.util.hashing import stable_hashes  # it needs Numba

    return stable_hashes(pl.Series(texts, dtype=pl.String))


def _hashes(table: Attributes) -> dict[str, Array]:
    """A hash of each cell that is the same in any format of file. Empty cells give 0."""
    hashes = {name: np.zeros(len(table.ids), np.int32) for name in columns_of(table)}
    for column in table.frame:
        if column.dtype.is_nested():
            lists = column.arr.to_list() if column.dtype == pl.Array else column
            inner = getattr(lists.dtype, "inner", pl.Null())
            if inner.is_nested() or lists.dtype != pl.List:
                continue
            # The first numbers of an embedding change whenever the rest do.
            column = _as_text(lists.list.head(8) if inner.is_float() else lists).alias(column.name)
        text = keys_of(column)
        numbers = text.cast(pl.Float64, strict=False)
        text = keys_of(numbers).zip_with((numbers.abs() < 2**53).fill_null(False), text)
        hashes[column.name] = _hashed(text).astype(np.int32)
    if PLACE in hashes:
        lat, lon = np.nan_to_num(table.place).astype(np.float32).view(np.int32).T
        hashes[PLACE] = lat * np.int32(1_000_003) + lon
    return hashes
