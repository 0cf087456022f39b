"""Array types and the few index manipulations that NumPy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets(sizes: Array) -> Array:
    """Where consecutive groups of these sizes start, followed by their total."""
    result = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=result[1:])
    return result


def ranges(start: Array, sizes: Array) -> Array:
    """`range(start[n], start[n] + sizes[n])` for every n, end to end."""
    bounds = offsets(sizes)
    return np.repeat(start - bounds[:-1], sizes) + np.arange(bounds[-1])


def position_in_group(sizes: Array) -> Array:
    """0, 1, 2, ... within each of consecutive groups."""
    return ranges(np.zeros(len(sizes), np.int64), sizes)


def grouped(keys: Array) -> Array:
    """The stable order that sorts non-negative 32-bit keys.

    Packing the row number under the key lets NumPy use its SIMD sort, several times faster than
    its stable argsort.
    """
    packed = keys.astype(np.int64) << 32 | np.arange(len(keys))
    packed.sort()
    return packed & 0xFFFFFFFF


def distinct(values: Array) -> Array:
    """`np.unique`, by sorting.

    NumPy's own hashes, which is several times slower for many values.
    """
    ordered = np.sort(values, axis=None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def among(values: Array, others: Array) -> Array:
    """`np.isin` for integers, by sorting, for the same reason."""
    ordered = np.sort(np.append(others, np.iinfo(np.int64).max))
    return np.asarray(ordered[np.searchsorted(ordered, values)] == values)


def with_room(array: Array, rows: int, fill: float = 0) -> Array:
    """`array` with at least that many rows. It grows by half, so appends cost O(1) on average."""
    if rows <= len(array):
        return array
    # Rows of zeros take no memory, and no time, until they are written.
    larger = np.zeros((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill != 0:
        larger[len(array) :] = fill
    return larger


def unit_rows(vectors: Array) -> Array:
    """Each row at length 1. Rows of zeros stay zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12))
