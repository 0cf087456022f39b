"""Checking the plain values that callers pass: lengths, collections of ids, and tables."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.events import Events
from whenwhere.errors import WhenwhereError

MAX_K = 100_000


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise WhenwhereError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    return int(k)


def is_table(value: object) -> bool:
    """Whether this is rows with named columns, rather than ids."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping)
    kinds = (Mapping, os.PathLike, pl.LazyFrame, Events)
    return isinstance(value, kinds) or hasattr(value, "columns")


def is_collection(value: object) -> bool:
    """Whether this holds several values, as a list, set, array, Series or generator does."""
    if isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0:
        return False
    return isinstance(value, Iterable)


def id_list(ids: Any) -> list[Any]:
    """Plain Python values from any collection, or from a single value."""
    if isinstance(ids, np.ndarray | np.generic) and ids.dtype.kind == "M":
        ids = ids.astype("datetime64[us]")  # nanoseconds would become bare integers
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(ids, method):
            ids = getattr(ids, method)()
    return list(ids) if is_collection(ids) else [ids]
