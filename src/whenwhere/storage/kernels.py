"""The two steps of merging that depend on the step before, and so need a loop."""

import numpy as np

from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel

_ROUNDING = 1e-6  # of 32-bit quantities, so that 0.1 and 0.2 take back all of 0.3


@kernel
def pair_within(
    ours: Array, our_times: Array, theirs: Array, their_times: Array, gap: int
) -> Array:
    """For each of ours, one of theirs with its key and at most `gap` away, or -1.

    Both are sorted by key and time. Taking the earliest that fits pairs as many as can be.
    """
    partner, other = np.full(len(ours), -1, np.int64), 0
    for row in range(len(ours)):
        while other < len(theirs) and (
            theirs[other] < ours[row]
            or (theirs[other] == ours[row] and their_times[other] < our_times[row] - gap)
        ):
            other += 1
        if other == len(theirs):
            break
        if theirs[other] == ours[row] and their_times[other] <= our_times[row] + gap:
            partner[row] = other
            other += 1
    return partner


@kernel
def net_quantities(keys: Array, quantities: Array) -> Array:
    """What is left of each row once negative ones have reduced those before them, latest first.

    Rows are sorted by key and time, and only rows with equal keys meet.
    """
    left = quantities.astype(np.float64)
    open_rows, depth = np.empty(len(keys), np.int64), 0
    for row in range(len(keys)):
        if row > 0 and keys[row] != keys[row - 1]:
            depth = 0
        if left[row] > 0:
            open_rows[depth] = row
            depth += 1
        while left[row] < 0 and depth > 0:
            latest = open_rows[depth - 1]
            rest = left[latest] + left[row]
            if abs(rest) <= _ROUNDING * quantities[latest] and abs(rest) < 0.5:
                rest = 0.0
            left[latest], left[row] = max(rest, 0.0), min(rest, 0.0)
            if rest <= 0:
                depth -= 1
    return left
