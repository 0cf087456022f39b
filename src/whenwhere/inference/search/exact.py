"""The exact best dot products, mostly without computing them.

Items lie in tiles, longest vectors first, rounded to 8 bits. A query skips the tiles whose vectors
are too short to matter, and scans the others in 16-bit integers, with a quarter of the bytes
to read. Only an item that rounding alone could have kept from the best is scored in full. That sum
has a fixed order, so one request and many give the same lists.
"""

import math
from typing import NamedTuple

import numpy as np

from whenwhere.data.log import Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.scorer import Filters
from whenwhere.inference.search.simd import LANES, lowest_bit, scan
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner, kernel
from whenwhere.util.topk import sift_down, sort_heap

_GROUP = 8  # queries that share a pass over the tiles; each has one bit of an item's mark


class Tiles(NamedTuple):
    items: Array  # (tiles, LANES); -1 in spare places
    # (tiles, half the width, LANES). Each holds two columns' codes: 256 high + low + 128.
    codes: Array
    # (tiles, 4): what a code of 1 stands for; the longest vector, rounding error and code vector
    sizes: Array

    @staticmethod
    def of(vectors: Array, items: Array) -> "Tiles":
        """Of these rows of `vectors`."""
        order = items[np.argsort(-np.einsum("nd,nd->n", vectors, vectors)[items])]
        listed = np.pad(order.astype(np.int32), (0, -len(items) % LANES), constant_values=-1)
        n_tiles, width = len(listed) // LANES, (vectors.shape[1] + 1) // 2
        tiles = Tiles(
            listed.reshape(-1, LANES),
            np.zeros((n_tiles, width, LANES), np.int16),
            np.zeros((n_tiles, 4)),
        )
        _encode(vectors, *tiles)
        return tiles


@kernel
def _encode(vectors: Array, items: Array, codes: Array, sizes: Array) -> None:
    rounded = np.zeros(2 * codes.shape[1], np.int16)
    for tile in range(len(items)):
        longest = math.sqrt(product(vectors[items[tile, 0]], vectors[items[tile, 0]])) * 1.0001
        unit = max(longest, 1e-30) / 127
        sizes[tile, 0], sizes[tile, 1] = unit, longest
        for place, item in enumerate(items[tile]):
            if item >= 0:
                error, length = _round(vectors[item], unit, rounded)
                sizes[tile, 2], sizes[tile, 3] = (
                    max(sizes[tile, 2], error),
                    max(sizes[tile, 3], length),
                )
                for pair in range(codes.shape[1]):
                    codes[tile, pair, place] = 256 * rounded[2 * pair + 1] + rounded[2 * pair] + 128


@inlined
def _round(vector: Array, unit: float, codes: Array) -> tuple[float, float]:
    """Fill `codes` with whole units. Returns the lengths of what is lost and of the codes."""
    lost, kept, scale = np.float32(0), np.float32(0), np.float32(1 / unit)
    for column in range(len(vector)):
        value = vector[column] * scale
        whole = np.rint(value)
        codes[column] = np.int16(whole)
        lost, kept = lost + (value - whole) ** 2, kept + whole * whole
    return (math.sqrt(lost) + 0.01) * unit, math.sqrt(kept)


@inner
def product(one: Array, other: Array) -> float:
    total = np.float32(0)
    for column in range(len(one)):
        total += one[column] * other[column]
    return total  # type: ignore[return-value]


def best_products(
    queries: Array,
    vectors: Array,
    tiles: Tiles,
    listed: Array,
    always: Array,
    past: Spans[Log],
    filters: Filters,
    k: int,
) -> tuple[Array, Array, Array]:
    """Each query's best k (items, scores) among the tiles, its row of `listed` and `always`, and
    how many of those listed were allowed. A query of zeros gets none.

    `listed` may have one row for all queries. No item may be in two of those places.
    """
    had = past.events.item, past.start, past.start if filters.repeats else past.stop
    denied = filters.denied, filters.start, filters.stop
    return _search(queries, vectors, *tiles, listed, always, filters.blocked, *had, *denied, k)


@kernel
def _search(
    queries: Array,
    vectors: Array,
    items: Array,
    codes: Array,
    sizes: Array,
    listed: Array,
    always: Array,
    blocked: Array,
    had: Array,
    had_start: Array,
    had_stop: Array,
    denied: Array,
    denied_start: Array,
    denied_stop: Array,
    k: int,
) -> tuple[Array, Array, Array]:
    n_queries = len(queries)
    best, scores = (
        np.full((n_queries, k), -1, np.int32),
        np.full((n_queries, k), -np.inf, np.float32),
    )
    allowed, marks = np.zeros(n_queries, np.int64), np.zeros(len(blocked), np.uint8)
    weights, about = np.zeros((_GROUP, 2 * codes.shape[1] + 1), np.int16), np.zeros((_GROUP, 3))
    # No sum can then pass 16 bits, by Cauchy-Schwarz. Partial sums may wrap round, which is
    # harmless.
    room = math.sqrt(vectors.shape[1]) / 2
    reach = 32700 / (127.1 + room) - room
    for first in range(0, n_queries, _GROUP):
        size = min(_GROUP, n_queries - first)
        for bit in range(size):
            row, query = first + bit, queries[first + bit]
            _mark(marks, had[had_start[row] : had_stop[row]], 1 << bit)
            _mark(marks, denied[denied_start[row] : denied_stop[row]], 1 << bit)
            about[bit, 0] = math.sqrt(product(query, query))
            if about[bit, 0] > 0:
                about[bit, 1] = about[bit, 0] / reach
                about[bit, 2] = _weigh(query, about[bit, 1], weights[bit])
                for some in (always, listed[row % len(listed)]):
                    allowed[row] = 0
                    for item in some:
                        if item >= 0 and not (blocked[item] or marks[item] >> bit & 1):
                            _offer(product(query, vectors[item]), item, scores[row], best[row])
                            allowed[row] += 1
        rows = slice(first, first + size)
        tiles = Tiles(items, codes, sizes)
        _sweep(
            queries[rows], weights, about, vectors, tiles, blocked, marks, scores[rows], best[rows]
        )
        for row in range(first, first + size):
            sort_heap(scores[row], best[row])
            _mark(marks, had[had_start[row] : had_stop[row]], 0)
            _mark(marks, denied[denied_start[row] : denied_stop[row]], 0)
    return best, scores, allowed


@inner
def _mark(marks: Array, items: Array, bit: int) -> None:
    """Set a bit for these items, or with 0, clear them all."""
    for item in items:
        if 0 <= item < len(marks):
            marks[item] = marks[item] | bit if bit else 0


@inlined
def _offer(score: float, item: int, scores: Array, best: Array) -> None:
    if score > scores[0] or (score == scores[0] and item < best[0]):
        sift_down(scores, best, len(scores), score, item)


@inner
def _weigh(query: Array, unit: float, weights: Array) -> float:
    """Round a query into the weights that `scan` takes, and return the length of what is lost.

    With x = 256 high + low + 128, a low + b high = a x + (b - 256 a) high - 128 a.
    """
    weights[-2:] = 0
    lost = _round(query, unit, weights)[0]
    for low in range(0, len(weights) - 1, 2):
        weights[low + 1] -= 256 * weights[low]
        weights[-1] -= 128 * weights[low]
    return lost


@inner
def _sweep(
    queries: Array,
    weights: Array,
    about: Array,
    vectors: Array,
    tiles: Tiles,
    blocked: Array,
    marks: Array,
    scores: Array,
    best: Array,
) -> None:
    """`about` holds each query's length, what a weight of 1 stands for, and its rounding error."""
    for tile in range(len(tiles.items)):
        (unit, longest, error, longest_code), alive = tiles.sizes[tile], False
        for row in range(len(queries)):
            length = about[row, 0]
            if not (length > 0 and scores[row, 0] <= length * longest):
                continue
            alive, step = True, about[row, 1] * unit
            slack = length * error + about[row, 2] * longest_code * unit + step
            bar = np.int16(max((scores[row, 0] - slack) / step, -32768))
            for half, word in enumerate(scan(weights[row], tiles.codes[tile], bar)):
                while word:
                    item = tiles.items[tile, 64 * half + lowest_bit(word)]
                    word &= word - np.uint64(1)
                    if item >= 0 and not (blocked[item] or marks[item] >> row & 1):
                        _offer(product(queries[row], vectors[item]), item, scores[row], best[row])
        if not alive:
            break
