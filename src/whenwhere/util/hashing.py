"""Hashes of text that are the same in every process and release, so that they can be saved."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from whenwhere.util.arrays import Array, offsets
from whenwhere.util.jit import kernel


def stable_hashes(texts: pl.Series | Sequence[str]) -> Array:
    """The 64-bit FNV-1a hash of each text, as a signed number. Null and empty text give 0."""
    if isinstance(texts, pl.Series):
        texts = texts.fill_null("")
        joined, sizes = texts.str.join("").item().encode(), texts.str.len_bytes().to_numpy()
    else:  # a column's fixed cost is far more than that of hashing a few texts
        parts = [text.encode() for text in texts]
        joined, sizes = b"".join(parts), np.array([len(part) for part in parts], np.int64)
    return _fnv1a(np.frombuffer(bytearray(joined), np.uint8), offsets(sizes)).view(np.int64)


@kernel
def _fnv1a(content: Array, bounds: Array) -> Array:
    hashes = np.zeros(len(bounds) - 1, np.uint64)
    for n in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for byte in content[bounds[n] : bounds[n + 1]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        if bounds[n + 1] > bounds[n]:
            hashes[n] = value
    return hashes
