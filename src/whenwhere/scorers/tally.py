"""A small hash table from codes to rows of sums, so that a request's cost ignores the catalogue's
size.
"""

from typing import NamedTuple

import numpy as np

from whenwhere.arrays import Array
from whenwhere.parallel import inlined, inner


class Tally(NamedTuple):
    """Rows 2 to `size[0]` are in use, in order of arrival.

    Row 0 stays zero and answers for absent keys. Row 1 takes the sums of keys that find it full.
    """

    slots: Array
    keys: Array
    sums: Array
    size: Array

    @staticmethod
    def of(rows: int, columns: int) -> "Tally":
        slots = np.empty(1 << (2 * rows - 1).bit_length(), np.uint16)
        return Tally(
            slots,
            np.empty(rows, np.int32),
            np.empty((rows, columns), np.float32),
            np.empty(1, np.int64),
        )


FIRST = 2


@inner
def reset(tally: Tally) -> None:
    for slot in range(len(tally.slots)):
        tally.slots[slot] = 0
    for column in range(tally.sums.shape[1]):
        tally.sums[0, column] = tally.sums[1, column] = 0
    tally.size[0] = FIRST


@inlined
def _slot(tally: Tally, key: int) -> int:
    mask = len(tally.slots) - 1
    slot = (key * 2654435761 >> 12) & mask
    while tally.slots[slot] and tally.keys[tally.slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@inlined
def find(tally: Tally, key: int) -> int:
    """The key's row, to read."""
    return int(tally.slots[_slot(tally, key)])


@inlined
def entry(tally: Tally, key: int) -> int:
    """The key's row, to add to."""
    slot = _slot(tally, key)
    row = np.int64(tally.slots[slot])
    if row == 0:
        row = tally.size[0]
        if row == len(tally.keys):
            row = np.int64(1)
        else:
            tally.slots[slot], tally.keys[row], tally.size[0] = row, key, row + 1
            for column in range(tally.sums.shape[1]):
                tally.sums[row, column] = 0
    return int(row)
