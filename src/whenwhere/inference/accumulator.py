"""A small hash table from codes to rows of sums, so that a request's cost ignores the catalogue's
size.
"""

from typing import NamedTuple

import numpy as np

from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner


class Accumulator(NamedTuple):
    """Rows 2 to `size[0]` are in use, in order of arrival.

    Row 0 stays zero and answers for absent keys. Row 1 takes the sums of keys that find it full.
    """

    slots: Array
    keys: Array
    sums: Array
    size: Array

    @staticmethod
    def of(rows: int, columns: int) -> "Accumulator":
        slots = np.empty(1 << (2 * rows - 1).bit_length(), np.uint16)
        return Accumulator(
            slots,
            np.empty(rows, np.int32),
            np.empty((rows, columns), np.float32),
            np.empty(1, np.int64),
        )


FIRST = 2


@inner
def reset(accumulator: Accumulator) -> None:
    for slot in range(len(accumulator.slots)):
        accumulator.slots[slot] = 0
    for column in range(accumulator.sums.shape[1]):
        accumulator.sums[0, column] = accumulator.sums[1, column] = 0
    accumulator.size[0] = FIRST


@inlined
def _slot(accumulator: Accumulator, key: int) -> int:
    mask = len(accumulator.slots) - 1
    slot = (int(key) * 2654435761 >> 12) & mask
    while accumulator.slots[slot] and accumulator.keys[accumulator.slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@inlined
def find(accumulator: Accumulator, key: int) -> int:
    """The key's row, to read."""
    return int(accumulator.slots[_slot(accumulator, key)])


@inlined
def entry(accumulator: Accumulator, key: int) -> int:
    """The key's row, to add to."""
    slot = _slot(accumulator, key)
    row = np.int64(accumulator.slots[slot])
    if row == 0:
        row = accumulator.size[0]
        if row == len(accumulator.keys):
            row = np.int64(1)
        else:
            accumulator.slots[slot], accumulator.keys[row], accumulator.size[0] = row, key, row + 1
            for column in range(accumulator.sums.shape[1]):
                accumulator.sums[row, column] = 0
    return int(row)
