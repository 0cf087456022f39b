"""Item-to-item weights for what comes next: each event's item regressed on the items before it.

X has a row for each event but a user's first. It holds the user's previous items, each weighted by
how many steps back it lies. Y holds the event's own item. Neither is ever built: X'X and X'Y are
sums over the pairs of events that lie a few steps apart, and are read off the users' timelines.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from whenwhere.data.log import Log
from whenwhere.util.arrays import Array, grouped, offsets
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks
from whenwhere.util.topk import best_of


class Sequences(NamedTuple):
    """Every user's items in order, end to end, and where each item occurs among them."""

    items: Array
    before: Array  # how many events of the same user precede each, up to the window
    after: Array  # and how many follow it
    occurrences: Array  # those of item i are `occurrences[bounds[i]:bounds[i + 1]]`
    bounds: Array

    @staticmethod
    def of(log: Log, n_items: int, window: int) -> "Sequences":
        order = log.order(log.user)
        items, users, place = log.item[order], log.user[order], np.arange(log.size)
        first = offsets(np.bincount(users))
        before, after = (
            np.minimum(steps, window).astype(np.int16)
            for steps in (place - first[users], first[users + 1] - 1 - place)
        )
        bounds = offsets(np.bincount(items, minlength=n_items))
        return Sequences(items, before, after, grouped(items), bounds)

    @property
    def n_items(self) -> int:
        return len(self.bounds) - 1


def exact_transitions(sequences: Sequences, steps: Array, penalty: float) -> Array:
    """B minimising |Y - XB|^2 + penalty |B|^2. `steps[n]` weighs the item n steps back."""
    n_items = sequences.n_items

    def product(pairs: Array) -> Array:
        result = np.zeros((n_items, n_items), np.float32)
        in_blocks(lambda start, stop: _fill(sequences, pairs, result, start, stop), n_items, 256)
        return result

    gram, cross = map(product, _pair_weights(steps))
    gram[np.diag_indices(n_items)] += penalty
    # The transposes are in LAPACK's order, so both are overwritten and neither is copied.
    factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    solution = linalg.cho_solve(factor, cross.T, overwrite_b=True, check_finite=False)
    gram[:] = solution
    return gram


def sparse_transitions(
    sequences: Sequences, steps: Array, penalty: float, neighbours: int, sweeps: int = 3
) -> sparse.csr_array:
    """As `exact_transitions`, with each item regressed only on those that most often precede it.

    X'X keeps only its largest entries. Weights may not be negative, which keeps coordinate descent
    stable on what is left of it. Memory is items x neighbours.
    """
    n_items = sequences.n_items
    block = max(256, n_items // 64)

    def largest(pairs: Array, scale: Array) -> tuple[Array, Array]:
        others = np.empty((n_items, min(neighbours, n_items)), np.int32)
        values = np.zeros(others.shape, np.float32)
        in_blocks(
            lambda start, stop: _keep_largest(sequences, pairs, scale, others, values, start, stop),
            n_items,
            block,
        )
        return others, values

    gram_pairs, cross_pairs = _pair_weights(steps)
    diagonal = _diagonal(sequences, gram_pairs) + np.float32(penalty)
    gram = largest(gram_pairs, diagonal**-0.5)
    sources, weights = largest(cross_pairs, diagonal**-0.5)
    in_blocks(
        lambda start, stop: _descend(
            *gram, diagonal, sweeps, sources[start:stop], weights[start:stop]
        ),
        n_items,
        block,
    )
    found = weights > 0
    layout = (weights[found], sources[found], offsets(found.sum(axis=1)))
    return sparse.csc_array(layout, shape=(n_items, n_items)).tocsr()


def _pair_weights(steps: Array) -> tuple[Array, Array]:
    """What a pair of events adds to X'X and to Y'X.

    Entry [n, window + lag] is for an event that n others follow, and the one `lag` steps later.
    """
    window = len(steps)
    gram, cross = np.zeros((2, window + 1, 2 * window + 1), np.float32)
    cross[:, :window] = steps[::-1]
    for back, weight in enumerate(steps):  # the row of X in which the event lies this far back
        gram[back + 1 :, back + 1 : back + 1 + window] += weight * steps[::-1]
    return gram, cross


@kernel
def _add_row(sequences: Sequences, pairs: Array, item: int, row: Array, met: Array) -> int:
    """Add up an item's row of a product. Lists the columns that it fills, and returns how many."""
    window, n_met = len(pairs) - 1, 0
    for event in sequences.occurrences[sequences.bounds[item] : sequences.bounds[item + 1]]:
        weights = pairs[sequences.after[event]]
        for lag in range(-sequences.before[event], sequences.after[event] + 1):
            if weights[window + lag] > 0:
                met[n_met] = other = sequences.items[event + lag]
                n_met += row[other] == 0
                row[other] += weights[window + lag]
    return n_met


@kernel
def _fill(sequences: Sequences, pairs: Array, result: Array, start: int, stop: int) -> None:
    met = np.empty(len(result) + 1, np.int32)
    for item in range(start, stop):
        _add_row(sequences, pairs, item, result[item], met)


@kernel
def _diagonal(sequences: Sequences, pairs: Array) -> Array:
    items, window = sequences.items, len(pairs) - 1
    result = np.zeros(len(sequences.bounds) - 1, np.float32)
    for event, item in enumerate(items):
        for lag in range(-sequences.before[event], sequences.after[event] + 1):
            if items[event + lag] == item:
                result[item] += pairs[sequences.after[event], window + lag]
    return result


@kernel
def _keep_largest(
    sequences: Sequences,
    pairs: Array,
    scale: Array,
    others: Array,
    values: Array,
    start: int,
    stop: int,
) -> None:
    """Each row's entries that are largest once scaled, largest first. Spare places get -1."""
    n_items = len(scale)
    row, met = np.zeros(n_items, np.float32), np.empty(n_items + 1, np.int32)
    merit, nothing_blocked = np.empty(n_items, np.float32), np.zeros(n_items, np.bool_)
    for item in range(start, stop):
        n_met = _add_row(sequences, pairs, item, row, met)
        for n in range(n_met):
            merit[n] = row[met[n]] * scale[met[n]]
        best_of(merit[:n_met], nothing_blocked, values[item], others[item])
        for n, place in enumerate(others[item]):
            others[item, n] = met[place] if place >= 0 else -1
            values[item, n] = row[met[place]] if place >= 0 else 0
        for other in met[:n_met]:
            row[other] = 0


@kernel
def _descend(
    others: Array, gram: Array, diagonal: Array, sweeps: int, sources: Array, weights: Array
) -> None:
    """Turn each row of `weights` from entries of Y'X into the weights of its `sources`."""
    slope = np.zeros(len(diagonal) + 1, np.float32)  # spare places write to the last
    for row in range(len(sources)):
        chosen, found = sources[row], weights[row]
        for n, source in enumerate(chosen):
            slope[source], found[n] = found[n], 0
        for _ in range(sweeps):
            for n, source in enumerate(chosen):
                if source < 0:
                    break
                step = max(slope[source] / diagonal[source], -found[n])
                if step != 0:
                    found[n] += step
                    left = slope[source] - step * diagonal[source]
                    for m, other in enumerate(others[source]):
                        slope[other] -= step * gram[source, m]
                    slope[source] = left
