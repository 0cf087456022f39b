"""The situations that the rankers learn from: requests, their answers, and what was known then."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whenwhere.data.event_types import GOAL, HAD, NEGATIVE
from whenwhere.data.history import History
from whenwhere.data.log import DAY, NO_OFFSET, NO_TIME, Dataset, Log
from whenwhere.data.timelines import Spans
from whenwhere.graphs.bipartite import Edges, normalised, truncated_svd
from whenwhere.inference.lookups import NEVER, first_from
from whenwhere.metrics.ground_truth import GroundTruth
from whenwhere.models.auto.collector import Collector
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.util.arrays import Array, unit_rows
from whenwhere.util.jit import kernel

_WIDTH = 48
_FEWEST_DORMANT = 3000  # users
_ONE_SPOT = 0.01  # degrees of spread within which an item's events are all at one venue


class Stage(NamedTuple):
    collector: Collector
    ground_truth: GroundTruth
    repeated: Array  # which of the wanted items their user had had
    weight: Array  # how much each request is worth learning from
    replayed: bool  # whether each request sees only what came before it
    venues: Array  # see `venue_positions`

    @property
    def history(self) -> History:
        return self.collector.index.history

    def cut_offs(self, asked: Log) -> Array:
        return asked.time if self.replayed else np.full(asked.size, NEVER)

    def past(self, users: Array, before: Array) -> Spans[Log]:
        past = self.history.past(users)
        return past._replace(stop=_cut(past.events.time, past.start, past.stop, before))


@kernel
def _cut(times: Array, start: Array, stop: Array, before: Array) -> Array:
    cuts = np.empty_like(stop)
    for n in range(len(start)):
        cuts[n] = first_from(times, start[n], stop[n], before[n])
    return cuts


def item_directions(log: Log, history: History, rng: np.random.Generator) -> Array:
    """Unit vectors from the graph's spectrum: items near each other have the same kind of users."""
    liked = log.take(~history.has_flag(log.event, NEGATIVE))
    graph = normalised(Edges.of(liked, history.n_users, history.n_items).matrix())
    _, values, vectors = truncated_svd(graph, _WIDTH, rng, passes=5)
    return np.ascontiguousarray(unit_rows(vectors * values**2), np.float32)


def venue_positions(log: Log, listed: Array) -> Array:
    """(items, 2) where people go to use each item; NaN if it is not that kind of item.

    Where no table lists positions, items are venues if different users' events with the same item
    mostly lie at one spot.
    """
    if not log.has_place or not np.isnan(listed).all():
        return listed
    log = log.take(~np.isnan(log.lat))
    places = np.column_stack([log.lat, log.lon])
    venues = listed.copy()
    venues[log.item] = places
    last_user = np.zeros(len(listed), np.int32)
    last_user[log.item] = log.user
    is_there = (np.abs(places - venues[log.item]) < _ONE_SPOT).all(axis=1)
    others = is_there[log.user != last_user[log.item]]
    return venues if len(others) and others.mean() > 0.8 else listed


def replay_stages(
    log: Log, collector: Collector, cuts: Sequence[int], rng: np.random.Generator
) -> list[Stage]:
    """A stage from each cut of a time-ordered log to the next, with vectors from before its cut."""
    stages, history = [], collector.index.history
    venues = venue_positions(log, history.catalogue.item_place)
    is_goal, is_had = (history.has_flag(log.event, flag) for flag in (GOAL, HAD))
    for start, stop in zip(cuts, [*cuts[1:], log.size], strict=True):
        truth = GroundTruth.of(log.take(start + np.flatnonzero(is_goal[start:stop])), "moment")
        index = copy.copy(collector.index)
        index.vectors = item_directions(log.take(slice(start)), history, rng)
        repeated = truth.had_earlier(log.take(np.flatnonzero(is_had[:stop])))
        # Late requests are the most like those to come.
        weight = (np.searchsorted(log.time, truth.asked.time) / log.size) ** 3
        stages.append(Stage(replace(collector, index=index), truth, repeated, weight, True, venues))
    return stages


def held_out_stages(held: Log, collector: Collector, per_context: bool) -> list[Stage]:
    stages, history = [], collector.index.history
    venues = venue_positions(held, history.catalogue.item_place)
    for per in ("user", "context")[: 1 + per_context]:
        truth = GroundTruth.of(held.take(history.has_flag(held.event, GOAL)), per)
        repeated = truth.had_before(history.had(history.by_user))
        weight = np.full(truth.size, 1 / max(truth.size, 1))
        stages.append(Stage(collector, truth, repeated, weight, False, venues))
    return stages


def last_events(log: Log, cut: int, history: History, most: int, rng: np.random.Generator) -> Array:
    """Rows for `dormant_stage`: the last events of users who fell silent before the cut.

    There are none if such users are too few to learn from.
    """
    last = np.full(history.n_users, -1)
    np.maximum.at(last, log.user[:cut], np.arange(cut))
    last = last[np.bincount(log.user[:cut], minlength=history.n_users) > 1]
    last = last[history.has_flag(log.event[last], GOAL) & (log.time[last] < log.time[cut] - DAY)]
    return np.sort(rng.permutation(last)[: most * (len(last) >= _FEWEST_DORMANT)])


def dormant_stage(
    data: Dataset, last: Array, seen: Array, like: Stage, rng: np.random.Generator
) -> Stage:
    """What users had next, long before the end of a log that is known as a whole.

    What trends at the log's end says little there. Each request's past is all of its user's other
    events, so simultaneous events keep their order, which a cut-off in time would lose.

    Args:
        last: The rows of the events to ask about, from `last_events`.
        seen: Marks the events that the requests may read.
        like: A stage whose signals and features this one shares.
    """
    held, rest = data.log.take(last), data._replace(log=data.log.take(seen))
    history, index = History(*rest), like.collector.index
    index = EventIndex(history, item_directions(rest.log, history, rng), index.counting, index.pace)
    truth = GroundTruth.of(held, "moment")
    untimed = rng.random(truth.size) < 0.5
    truth.asked.time[untimed], truth.asked.offset[untimed] = NO_TIME, NO_OFFSET
    repeated = truth.had_before(history.had(history.by_user))
    collector = replace(like.collector, index=index)
    return Stage(collector, truth, repeated, np.ones(truth.size), False, like.venues)
