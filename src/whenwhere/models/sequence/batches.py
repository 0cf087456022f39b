"""Training examples for `sequence`, and the sample of items that each is ranked against."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from whenwhere.data.event_types import GOAL, HAD, NEGATIVE, has_flag
from whenwhere.data.geo import displaced
from whenwhere.data.log import BLANKS, Catalogue, Log
from whenwhere.models.sequence.inputs import Inputs
from whenwhere.models.sequence.network import HABIT_EVENTS
from whenwhere.util.arrays import Array, offsets, ranges
from whenwhere.util.jit import kernel

# How often training hides each part of what a request may leave out.
_NO_TIME, _NO_PLACE, _NO_CONTEXT = 0.15, 0.5, 0.3
# A phone is seldom exactly at the venue, even if the log says so.
_USUAL_ERROR_KM = 0.08
_EVIDENCE = 0.3  # the weight of predicting an event that is not a goal
_FLATTENING = 0.75  # items are sampled by their number of events to this power


class Batch(NamedTuple):
    """Sequences of positions, flattened. Each position predicts the event after its own."""

    rows: Array  # of the events
    first: Array  # the row at which each one's user begins
    depth: Array  # (sequences, length); see `network.forward`
    features: Array  # (positions, slots) rows of the embedding table
    weights: Array  # of each position's loss
    rivals: Array  # a sample of items, shared by the batch
    rival_weights: Array  # how many items each stands for


class Examples:
    """A log as runs of positions. Users are packed end to end, so that no work goes on padding."""

    def __init__(self, log: Log, catalogue: Catalogue, inputs: Inputs, rivals: int) -> None:
        """The log must be sorted by user and then time."""
        self.log, self.inputs, self._flags = log, inputs, catalogue.type_flags
        self._bounds = offsets(np.bincount(log.user))
        self._had = has_flag(self._flags, log.event, HAD)
        self._has_place = log.has_place
        every_item = np.arange(catalogue.shape[1])
        self.item_rows = np.column_stack(
            [every_item + inputs.first_item, inputs.attribute_rows(catalogue, every_item)]
        ).astype(np.int32)
        self.counts = np.bincount(log.item, minlength=len(every_item))
        self._rivals = min(rivals, int(np.count_nonzero(self.counts)))
        self._chances = _inclusion_chances(self.counts**_FLATTENING, self._rivals)
        self._order = np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts)]
        self._cumulative = np.cumsum(self._chances[self._order])

    def runs(self) -> tuple[Array, Array]:
        """The first row and the size of each user's run: all their events but the last."""
        return self._bounds[:-1], np.maximum(np.diff(self._bounds) - 1, 0)

    def runs_with(
        self, unseen: Array, lead: int, positions: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Runs for going on with training: the unseen events, and a sample of users' whole runs.

        Each unseen event comes with `lead` events before it. The sample, about half of the
        `positions`, keeps the network from forgetting the rest.
        """
        start, sizes = self.runs()
        new = np.flatnonzero(unseen)
        first = np.maximum(new - lead, self._bounds[self.log.user[new]])
        edges = np.bincount(first, minlength=self.log.size) - unseen
        edges = np.flatnonzero(np.diff(np.cumsum(edges) > 0, prepend=False))
        new_start, new_sizes = edges[::2], edges[1::2] - edges[::2]
        passes = np.clip(positions / 2 / max(new_sizes.sum(), 1), 1, 3).astype(int)
        left = max(positions - passes * new_sizes.sum(), positions / 4)
        copies = (left / max(sizes.sum(), 1) + rng.random(len(sizes))).astype(int)
        return (
            np.append(new_start.repeat(passes), start.repeat(copies)),
            np.append(new_sizes.repeat(passes), sizes.repeat(copies)),
        )

    def batch(self, rows: Array, rng: np.random.Generator) -> Batch:
        """For (sequences, length) rows of events."""
        place = np.arange(rows.shape[1])
        begins = np.diff(rows, axis=1, prepend=-2) != 1
        depth = place - np.maximum.accumulate(place * begins, axis=1)
        rows = rows.ravel()
        first, ahead = self._bounds[self.log.user[rows]], self.log.take(rows + 1)
        ahead.time[rng.random(len(rows)) < _NO_TIME] = BLANKS["time"]
        ahead.context[rng.random(ahead.context.shape) < _NO_CONTEXT] = -1
        if self._has_place:
            errors = rng.exponential(_USUAL_ERROR_KM, len(rows))
            ahead.lat[:], ahead.lon[:] = displaced(ahead.lat, ahead.lon, errors, rng)
            ahead.lat[rng.random(len(rows)) < _NO_PLACE] = np.nan
        features = self.inputs.event_rows(self.log, rows, first, ahead, self._flags)
        is_goal, against = (has_flag(self._flags, ahead.event, flag) for flag in (GOAL, NEGATIVE))
        weights = np.where(is_goal, 1, _EVIDENCE * ~against).astype(np.float32)
        # Evenly spaced draws take no item twice, and spread over popular and rare ones.
        draws = np.searchsorted(self._cumulative, np.arange(self._rivals) + rng.random())
        rivals = self._order.take(draws, mode="clip")
        return Batch(rows, first, depth, features, weights, rivals, 1 / self._chances[rivals])

    def strike(self, table: Array, batch: Batch, repeats: bool) -> None:
        """Zero the entries of a (positions, rivals) table that are no rivals of their position.

        Those are its own target and, without `repeats`, what its user has had: no list will hold
        them, so the network need not learn to keep them down.
        """
        column = np.full(len(self.counts), -1, np.int32)
        column[batch.rivals] = np.arange(len(batch.rivals))
        _strike(table, column, self.log.item, self._had, batch.rows, batch.first, repeats)

    def habit_shares(self, batch: Batch) -> Array:
        """The share of each position's target among its user's latest events."""
        return _habit_shares(self.log.item, batch.rows, batch.first)


def shuffled(
    start: Array, sizes: Array, shape: tuple[int, ...], rng: np.random.Generator
) -> Iterator[Array]:
    """Endless arrays of this shape, whose lines are cut from the runs laid end to end.

    Each pass lays them in a new order, so the cuts fall in new places.
    """
    size, left = int(np.prod(shape)), np.empty(0, np.int64)
    while True:
        order = rng.permutation(len(start))
        rows = np.append(left, ranges(start[order], sizes[order]))
        whole = len(rows) // size * size
        lines, left = rows[:whole].reshape(-1, shape[-1]), rows[whole:]
        for chosen in rng.permutation(len(lines)).reshape(-1, *shape[:-1]):
            yield lines[chosen]


def _inclusion_chances(weights: Array, size: int) -> Array:
    """Chances that add up to `size`, in proportion to the weights as far as none passes 1."""
    falling = np.sort(weights)[::-1]
    scales = (size - np.arange(size)) / np.cumsum(falling[::-1])[::-1][:size]
    return np.minimum(weights * scales.max(), 1)


@kernel
def _strike(
    table: Array, column: Array, items: Array, had: Array, rows: Array, first: Array, repeats: bool
) -> None:
    everything = ~table.dtype.type(0)
    kept = np.full(table.shape[1] + 1, everything)  # a mask; items that are no rivals get the last
    for n, row in enumerate(rows):
        line = table[n]
        if not repeats:
            since = row
            if n == 0 or rows[n - 1] != row - 1:
                kept[:], since = everything, max(first[n], row - 2 * HABIT_EVENTS)
            for event in range(since, row + 1):
                if had[event]:
                    kept[column[items[event]]] = 0
            for rival in range(len(line)):
                line[rival] &= kept[rival]
        if column[items[row + 1]] >= 0:
            line[column[items[row + 1]]] = 0


@kernel
def _habit_shares(items: Array, rows: Array, first: Array) -> Array:
    shares = np.empty(len(rows), np.float32)
    for n, row in enumerate(rows):
        own = items[max(first[n], row + 1 - HABIT_EVENTS) : row + 1]
        target, matches = items[row + 1], 0
        for event in range(len(own)):
            matches += own[event] == target
        shares[n] = matches / len(own)
    return shares
