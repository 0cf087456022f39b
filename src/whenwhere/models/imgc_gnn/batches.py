"""Training batches: an event, and other items to tell it from."""

from typing import NamedTuple

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import NO_TIME, Log
from whenwhere.inference.accumulator import FIRST, Accumulator, find
from whenwhere.inference.lookups import NEVER, first_from
from whenwhere.models.imgc_gnn import counts as c
from whenwhere.models.imgc_gnn.graphs import Graphs
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, lean_kernel
from whenwhere.util.threads import in_blocks

_FORMS = (
    0.5,
    0.35,
    0.05,
    0.1,
)  # how often a context is taught whole, without place, without time, as unknown
_COUNTED, _RANDOM = 20, 11


class Batch(NamedTuple):
    user: Array
    context: Array
    activity: Array  # the user's events that the example may see
    items: Array  # (examples, candidates); the first is the event's own
    counts: Array  # (examples, candidates, counts)
    correction: Array  # ln of how many items a candidate stands for; -inf where the place is empty


class Sampler:
    """Rows are those of `history.everything()`, of a history that has had no updates."""

    def __init__(self, history: History, graphs: Graphs, rng: np.random.Generator) -> None:
        self.by_user, self.graphs, self.rng = history.by_user, graphs, rng
        log = self.log = self.by_user.events
        others = graphs.in_context
        self.counts = None if others is None else c.CountIndex(history, graphs.grid, others).counts
        odds = np.sqrt(np.bincount(log.item, minlength=len(graphs.sides[2].tokens)))
        self.chance = odds / odds.sum()

    def batch(self, rows: Array, given: Array | None = None) -> Batch:
        """Each event against its row of the `given` items, or else against some drawn here."""
        log, graphs, rng, size = self.log, self.graphs, self.rng, len(rows)
        user, context = log.user[rows], graphs.context_of[rows, rng.choice(4, size, p=_FORMS)]
        first, last = self.by_user.start[user], self.by_user.stop[user]
        hard = _COUNTED * (self.counts is not None and given is None)
        drawn = (
            rng.choice(len(self.chance), (size, _RANDOM + _COUNTED - hard), p=self.chance)
            if given is None
            else given
        )
        width, start = 1 + hard + drawn.shape[1], 1 + hard
        items, correction = (
            np.zeros((size, width), np.int64),
            np.full((size, width), -np.inf, np.float32),
        )
        items[:, 0], items[:, start:], correction[:, 0] = log.item[rows], drawn, 0
        if given is None:
            correction[:, start:] = np.where(
                drawn == items[:, :1], -np.inf, -np.log(drawn.shape[1] * self.chance[drawn])
            )
        batch = Batch(
            user,
            context,
            last - first,
            items,
            np.zeros((size, width, c.N_COUNTS), np.float32),
            correction,
        )
        if (counts := self.counts) is not None:
            before = np.where(log.time[rows] == NO_TIME, NEVER, log.time[rows])
            spans, luck = np.column_stack([first, last, last, rows, user, before]), rng.random(size)
            in_blocks(
                lambda start, stop: _fill(
                    counts,
                    log,
                    spans,
                    graphs.grid.contexts,
                    luck,
                    hard,
                    c.new_accumulator(),
                    batch,
                    start,
                    stop,
                ),
                size,
                1024,
            )
        return batch


@lean_kernel
def _fill(
    counts: c.Counts,
    log: Log,
    spans: Array,
    contexts: Array,
    luck: Array,
    hard: int,
    accumulator: Accumulator,
    batch: Batch,
    start: int,
    stop: int,
) -> None:
    """Add counts, and up to `hard` candidates from among the items that have counts."""
    for n in range(start, stop):
        span, context, items = spans[n], batch.context[n], batch.items[n]
        if log.time[span[3]] != NO_TIME:
            span[2] = first_from(log.time, span[0], span[1], log.time[span[3]])
        batch.activity[n] = span[2] - span[0]
        c.count(counts, log, span, contexts[context], context, accumulator)
        total = 0.0
        for row in range(FIRST, accumulator.size[0]):
            total += _hardness(accumulator.sums[row]) * (accumulator.keys[row] != items[0])
        for place in range(1 + hard, len(items)):
            if _hardness(accumulator.sums[find(accumulator, items[place])]):
                batch.correction[n, place] = -np.inf  # it belongs to the other draw
        # Systematic sampling: one random start, then even steps through the summed chances.
        position, place = luck[n], 1
        for row in range(FIRST, accumulator.size[0] if total else 0):
            chance = min(hard * _hardness(accumulator.sums[row]) / total, 1.0) * (
                accumulator.keys[row] != items[0]
            )
            position += chance
            if position >= 1 and place <= hard:
                items[place], batch.correction[n, place] = accumulator.keys[row], -np.log(chance)
                position, place = position - 1, place + 1
        for place in range(len(items)):
            row = find(accumulator, items[place])
            for column in range(c.N_COUNTS):
                batch.counts[n, place, column] = accumulator.sums[row, column]


@inlined
def _hardness(sums: Array) -> float:
    own = sums[c.ROWS] / 4 + sums[c.LATELY] + 10 * sums[c.CELL] + sums[c.ALIKE]
    return float(np.sqrt(own + sums[c.NEAR] + sums[c.OTHERS_CELL] + sums[c.OTHERS_CONTEXT] / 10))
