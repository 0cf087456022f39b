"""Ids as users know them, and the integer codes that stand for them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from whenwhere.util.arrays import Array

WHOLE_FLOAT = r"^(-?\d+)\.0+$"
_ID_TYPES = {
    str(kind()): kind()
    for kind in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128),
        *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
        *(pl.Float32, pl.Float64, pl.String),
    )
}


def key_of(value: object) -> str:
    """The text under which an id is filed: the same for 42, 42.0 and "42"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def keys_of(ids: pl.Series) -> pl.Series:
    """`key_of` for a whole column."""
    if ids.dtype.is_float():
        whole = ids.cast(pl.Int128, strict=False)
        return whole.cast(pl.String).zip_with((whole == ids).fill_null(False), ids.cast(pl.String))
    if ids.dtype == pl.Object:
        return pl.Series(
            [None if value is None else key_of(value) for value in ids], dtype=pl.String
        )
    return ids.cast(pl.String)


class Vocabulary:
    """Code n stands for `keys[n]`.

    A removed id leaves None, so that other codes keep their meaning.
    """

    def __init__(self, keys: Iterable[str | None] = (), kind: str = "String") -> None:
        self.keys = list(keys)
        self.kind = kind if kind in _ID_TYPES else "String"

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return dict(zip(self.keys, range(len(self.keys)), strict=True))

    def code(self, value: object) -> int:
        """The code of an id, or -1.

        An id that is not known as written is tried as files clean it.
        """
        if value is None:
            return -1
        key = key_of(value)
        code = self._codes.get(key)
        if code is None:
            cleaned = unicodedata.normalize("NFC", key.replace("\xa0", " ").strip())
            code = self._codes.get(
                cleaned, self._codes.get(re.sub(WHOLE_FLOAT, r"\1", cleaned), -1)
            )
        return code

    def codes(self, values: Iterable[Any]) -> Array:
        values = list(values)
        if len(values) < 16 or {*map(type, values)} != {str}:
            return np.fromiter(map(self.code, values), np.int32)
        codes = self._as_filed(values)  # as most ids are
        missed = np.flatnonzero(codes < 0).tolist()
        codes[missed] = [self.code(values[n]) for n in missed]
        return codes

    def _as_filed(self, keys: Sequence[str | None]) -> Array:
        """The codes of exactly these keys, or -1, without a Python call for each."""
        return np.fromiter(map(self._codes.get, keys, repeat(-1)), np.int32, len(keys))

    def ids(self, codes: Array, name: str = "") -> pl.Series:
        """The ids behind these codes, in the type that they came in. Code -1 gives null."""
        if len(codes) < len(self.keys):
            keys = [self.keys[code] if code >= 0 else None for code in codes.tolist()]
            return self._typed(name, keys)
        return self._typed(name, [*self.keys, None]).gather(codes)

    def _typed(self, name: str, keys: list[str | None]) -> pl.Series:
        text = pl.Series(name, keys, pl.String)
        return text if self.kind == "String" else text.cast(_ID_TYPES[self.kind])

    def subset(self, codes: Array) -> "Vocabulary":
        return Vocabulary([self.keys[code] for code in codes.tolist()], self.kind)

    def absorb(self, other: "Vocabulary") -> Array:
        """Add the ids of `other` that are new. Returns our code for each of its codes.

        Where a new id does not fit the type of the others, the type widens, at the last to text.
        """
        codes = self._as_filed(other.keys)
        new = np.flatnonzero(codes < 0)
        if not len(new):
            return codes
        fresh = other.subset(new).keys
        self.kind = self.kind_with(fresh)
        codes[new] = np.arange(len(self), len(self) + len(new))
        self._codes.update(zip(fresh, codes[new].tolist(), strict=True))
        self.keys += fresh
        return codes

    def kind_with(self, keys: Sequence[str | None]) -> str:
        """The type that ids would have if these were among them."""
        if self.kind == "String":
            return self.kind
        text = pl.Series(keys, dtype=pl.String)
        wider = ["Int64"] if re.fullmatch(r"U?Int(8|16|32)", self.kind) else []
        kinds = (self.kind, *wider, "String")
        return next(
            kind for kind in kinds if keys_of(text.cast(_ID_TYPES[kind], strict=False)).equals(text)
        )

    def key(self, value: object) -> str:
        """The text under which an id is filed here, or would be."""
        code = self.code(value)
        return self.keys[code] or "" if code >= 0 else key_of(value)

    def values(self, codes: list[int]) -> list[Any]:
        """`ids` as a list, without the cost of a column."""
        keys: list[Any] = [self.keys[code] for code in codes]
        return (
            keys
            if self.kind == "String"
            else list(map(float if "Float" in self.kind else int, keys))
        )

    @property
    def dtype(self) -> type[pl.DataType]:
        return type(_ID_TYPES[self.kind])  # a class makes a column faster than an instance does

    def remove(self, code: int) -> None:
        del self._codes[self.keys[code]]
        self.keys[code] = None


def recode(codes: Array, mapping: Array) -> Array:
    """`mapping[codes]`, with -1 left as -1."""
    return np.append(mapping, -1).astype(np.int32)[codes]
