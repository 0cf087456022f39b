"""The errors of a model that predicts how much an item is used in a context."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from whenwhere.data.log import Log
from whenwhere.inference.scorer import Requests, Scorer
from whenwhere.training.targets import ZEROS, Usage, count_target
from whenwhere.util.arrays import Array, ranges
from whenwhere.util.threads import in_blocks


@runtime_checkable
class CountPredictor(Protocol):
    """A scorer whose scores can stand for counts. If it has a `grid`, contexts follow that."""

    largest_count: float

    def predict(self, requests: Requests, request: Array, items: Array) -> Array: ...


class Errors(NamedTuple):
    """One row per (user, context, item): that item, then the unused ones drawn for it."""

    user: Array
    predicted: Array
    target: Array

    @property
    def squares(self) -> Array:
        return np.asarray(np.square(self.predicted - self.target).mean(axis=1))

    def summary(self) -> dict[str, float]:
        mae = np.abs(self.predicted - self.target).mean()
        return {"mae": float(mae), "rmse": float(np.sqrt(self.squares.mean()))}


def errors_on(
    scorer: Scorer, log: Log, seed: int, most: int | None = None, users: Array | None = None
) -> Errors:
    """For up to `most` (user, context) pairs of a log whose items the scorer knows.

    `users` tells apart the users that it does not know.
    """
    assert isinstance(scorer, CountPredictor)
    rng, users = np.random.default_rng(seed), log.user if users is None else users
    own_grid = getattr(scorer, "grid", None)
    grid = () if own_grid is None else (own_grid.degrees, own_grid.periods)
    usage = Usage.of(log._replace(user=users), scorer.history.n_items, *grid)
    chosen = np.sort(rng.permutation(usage.counts.n_rows)[:most])
    first, sizes = usage.counts.indptr[chosen], np.diff(usage.counts.indptr)[chosen]
    triples, request = ranges(first, sizes), np.repeat(np.arange(len(chosen)), sizes)
    items = np.column_stack([usage.counts.indices[triples], usage.draw_unused(triples, ZEROS, rng)])
    requests = Requests.of(log.take(usage.events[first]), scorer.history)

    def predict(start: int, stop: int) -> Array:
        rows = slice(*np.searchsorted(request, [start, stop]))
        return scorer.predict(requests.take(slice(start, stop)), request[rows] - start, items[rows])

    predicted = np.vstack(in_blocks(predict, len(chosen), scorer.block_size()))
    target = count_target(usage.counts.data[triples, None], scorer.largest_count)
    return Errors(users[usage.events[triples]], predicted, np.pad(target, ((0, 0), (0, ZEROS))))
