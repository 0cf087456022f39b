"""Hashes of text that are the same in every process and release, so that they can be saved."""

import numpy as np
import polars as pl

from whenwhere.util.arrays import Array, offsets
from whenwhere.util.jit import kernel


def stable_hashes(texts: pl.Series) -> Array:
    """The 64-bit FNV-1a hash of each text, as a signed number. Null and empty text give 0."""
    texts = texts.fill_null("")
    content = np.frombuffer(bytearray(texts.str.join("").item().encode()), np.uint8)
    return _fnv1a(content, offsets(texts.str.len_bytes().to_numpy())).view(np.int64)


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
