"""The situations that the ranker learns from: requests, their answers, and what was known then."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whenwhere.data.geo import displaced
from whenwhere.data.history import History
from whenwhere.data.log import NO_OFFSET, Log
from whenwhere.graphs.bipartite import Edges, normalised, truncated_svd
from whenwhere.inference.lookups import NEVER, first_from
from whenwhere.inference.scorer import Requests, Scorer
from whenwhere.metrics.ground_truth import GroundTruth
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.util.arrays import Array, unit_rows
from whenwhere.util.jit import kernel

_WIDTH = 48
_WITHOUT_CLOCK = 0.1  # the share of requests that are taught as if they gave no time


class Stage(NamedTuple):
    event_index: EventIndex
    signals: Sequence[Scorer]
    ground_truth: GroundTruth
    repeated: Array  # which of the wanted items their user had had
    weight: Array  # how much each request is worth learning from
    replayed: bool  # whether each request sees only what came before it

    def requests(self, asked: Log) -> tuple[Requests, Array]:
        """The requests, and the cut-off of each."""
        requests = Requests.of(asked, self.event_index.history)
        if not self.replayed:
            return requests, np.full(asked.size, NEVER)
        events, start, stop = requests.past
        past = requests.past._replace(stop=_cut(events.time, start, stop, asked.time))
        return requests._replace(past=past), asked.time


@kernel
def _cut(times: Array, start: Array, stop: Array, before: Array) -> Array:
    return np.array([first_from(times, start[n], stop[n], before[n]) for n in range(len(start))])


def item_directions(log: Log, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Unit vectors from the graph's spectrum: items near each other have the same kind of users."""
    _, values, vectors = truncated_svd(
        normalised(Edges.of(log, *shape).matrix()), _WIDTH, rng, passes=5
    )
    return np.ascontiguousarray(unit_rows(vectors * values**2), np.float32)


def replay_stages(
    log: Log,
    index: EventIndex,
    cuts: Sequence[int],
    signals: Sequence[Scorer],
    rng: np.random.Generator,
) -> list[Stage]:
    """A stage from each cut of a time-ordered log to the next, with vectors from before its cut."""
    stages = []
    for start, stop in zip(cuts, [*cuts[1:], log.size], strict=True):
        ground_truth = GroundTruth.of(log.take(slice(start, stop)), "moment")
        view = copy.copy(index)
        view.vectors = item_directions(log.take(slice(start)), index.history.catalogue.shape, rng)
        # Late requests are the most like those to come.
        weight = (np.searchsorted(log.time, ground_truth.asked.time) / log.size) ** 3
        stages.append(
            Stage(
                view,
                signals,
                ground_truth,
                ground_truth.had_earlier(log.take(slice(stop))),
                weight,
                True,
            )
        )
    return stages


def held_out_stages(
    held: Log, index: EventIndex, signals: Sequence[Scorer], per_context: bool
) -> list[Stage]:
    stages = []
    for per in ("user", "context")[: 1 + per_context]:
        ground_truth = GroundTruth.of(held, per)
        repeated = ground_truth.had_before(index.history.by_user)
        stages.append(
            Stage(
                index,
                signals,
                ground_truth,
                repeated,
                np.full(ground_truth.size, 1 / ground_truth.size),
                False,
            )
        )
    return stages


def as_asked(
    ground_truth: GroundTruth, history: History, place: bool, rng: np.random.Generator
) -> Log:
    """The moments of logged events, made to look like real requests.

    A logged position is often the venue's own, or the centre of its cell, while a request comes
    from somewhere near. So every position is moved, some of them starting from the venue.
    """
    asked, size = ground_truth.asked, ground_truth.size
    asked = asked._replace(
        offset=np.where(rng.random(size) < _WITHOUT_CLOCK, np.int32(NO_OFFSET), asked.offset),
        context=np.where(rng.random((size, 1)) < _WITHOUT_CLOCK, np.int32(-1), asked.context),
    )
    if not place:
        return asked.without("lat", "lon")
    venue = history.catalogue.item_place[
        ground_truth.item[np.searchsorted(ground_truth.request, np.arange(size))]
    ]
    # Only where the event was at the item: an app, or a shop that delivers, is used from afar.
    at_venue = (np.abs(venue - np.column_stack([asked.lat, asked.lon])) < 0.01).all(axis=1) & (
        rng.random(size) < 0.4
    )
    km = np.where(
        at_venue, rng.rayleigh(0.1, size), np.exp(rng.uniform(np.log(0.01), np.log(0.25), size))
    )
    lat, lon = displaced(
        np.where(at_venue, venue[:, 0], asked.lat),
        np.where(at_venue, venue[:, 1], asked.lon),
        km,
        rng,
    )
    return asked._replace(lat=lat, lon=lon)
