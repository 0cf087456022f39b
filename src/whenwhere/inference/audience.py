"""The users most likely to want an item.

A model's own scores order one user's list and mean nothing across users. So each user gets an
estimate of how often they will choose the item, which does compare:

    score = own + DISCOVERY * curiosity * share * sqrt(lift of similar items * lift of its kind)

`own` counts the user's events with this item, and `curiosity` how often they choose something for
the first time. `share` is the item's share of all events. A lift says how many times more than
others the user favours those items. Throughout, old events count for less.

The constants were chosen on validation events, with benchmarks/audience.py.
"""

import numpy as np

from whenwhere.data.event_types import DISLIKE, GOAL, HAD, NEGATIVE
from whenwhere.data.history import History
from whenwhere.data.labels import Labels
from whenwhere.data.log import DAY, NO_TIME
from whenwhere.inference.kinds import sharing_a_kind
from whenwhere.inference.scorer import Scorer
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel

HALF_WEIGHT_DAYS = 60  # an event counts for 1 / (1 + its age / this)
OTHER_TYPES = 0.3  # the weight of a view, say, where the goal is to buy
SHARPNESS = 4  # likeness is raised to this power, so that only close items count
DISCOVERY = 5
# Events added to both sides of a lift, so that one from few events stays near 1.
ALIKE_PRIOR, KIND_PRIOR = 0.1, 1
_LEAST_CURIOSITY = 0.03  # of any event, so that a user who has only looked still gets a score

# The columns of a user's sums.
_ACTIVITY, _FIRST_TIMES, _OWN, _ALIKE, _SAME_KIND, _HAS_HAD, _DISLIKES = range(7)


class Audience:
    """Sums up users' events a slice at a time, so that a caller can let go of its lock between."""

    def __init__(self, scorer: Scorer, labels: Labels, item: int) -> None:
        self._history: History = scorer.history
        self._item, self._now = item, scorer.history.latest
        private = scorer.history.private
        self._is_private = private is not None and bool(private[item])
        likeness = scorer.similar(item).clip(0)
        self._related = np.zeros((self._history.n_items, 2), np.float32)
        self._related[: len(likeness), 0] = likeness
        self._related[:, 1] = sharing_a_kind(labels, item, self._history.n_items)
        self._related[item] = 0
        alike = self._related[:, 0]
        alike[:] = (alike / max(alike.max(), 1e-12)) ** SHARPNESS
        self._sums = np.zeros((self._history.n_users, 7))

    @property
    def n_users(self) -> int:
        return len(self._sums)

    def add(self, users: slice) -> None:
        events, start, stop = self._history.by_user
        _sum_events(
            (events.item, events.time, events.weight, events.event),
            start[users],
            stop[users],
            self._history.catalogue.type_flags,
            (self._item, self._now, HALF_WEIGHT_DAYS * DAY),
            OTHER_TYPES,
            self._related,
            self._sums[users],
        )

    def scores(self, repeats: bool) -> Array:
        """A score for each user; -inf for one who has no events, or must not be offered it."""
        activity, first_times, own, alike, same_kind, has_had, dislikes = self._sums.T
        wanted = (activity > 0) & (dislikes == 0) & (repeats | (has_had == 0))
        if self._is_private:  # such as someone's home
            wanted &= own > 0
        total = activity.sum() or 1

        def lift(related: Array, prior: float) -> Array:
            return (related + prior) / (activity * (related.sum() / total) + prior)

        # An item that nobody has had yet is taken to be as popular as one with a single event.
        share = (own.sum() or 1) / total
        curiosity = first_times + _LEAST_CURIOSITY * activity
        taste = np.sqrt(lift(alike, ALIKE_PRIOR) * lift(same_kind, KIND_PRIOR))
        scores = own + DISCOVERY * curiosity * share * taste
        return np.where(wanted, scores, -np.inf).astype(np.float32)


@kernel
def _sum_events(
    events: tuple[Array, Array, Array, Array],
    start: Array,
    stop: Array,
    type_flags: Array,
    about: tuple[int, int, int],
    other_types: float,
    related: Array,
    sums: Array,
) -> None:
    items, times, counts, types = events
    wanted, now, half_weight = about
    last_chooser = np.full(len(related), -1, np.int32)
    for user in range(len(start)):
        for row in range(start[user], stop[user]):
            item, flags = items[row], type_flags[min(types[row] + 1, len(type_flags) - 1)]
            if item == wanted:
                sums[user, _HAS_HAD] += flags & HAD
                sums[user, _DISLIKES] = flags & DISLIKE  # the latest event with it decides
            if flags & NEGATIVE or item >= len(related):
                continue
            weight = 1.0 if flags & GOAL else other_types
            if times[row] == NO_TIME:
                weight *= counts[row]
            else:
                weight /= 1 + max(float(now) - times[row], 0) / half_weight
            if flags & GOAL and last_chooser[item] != user:
                last_chooser[item] = user
                sums[user, _FIRST_TIMES] += 1 if times[row] == NO_TIME else weight
            sums[user, _ACTIVITY] += weight
            sums[user, _OWN] += weight * (item == wanted)
            sums[user, _ALIKE] += weight * related[item, 0]
            sums[user, _SAME_KIND] += weight * related[item, 1]
