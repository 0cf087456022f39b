"""Past events turned into the requests that people really make, for each kind of ranker.

A ranker is only right about requests like those that it learnt from. So besides the plain replay
of an event, it is shown requests from afar, without a time, from visitors, with a cart, and from
users whose latest events have not arrived yet.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whenwhere.data.geo import displaced
from whenwhere.data.log import DAY, NO_OFFSET, NO_TIME, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.reasons import POPULAR_THERE
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.metrics.ground_truth import GroundTruth
from whenwhere.models.auto.collector import ALL_ALLOWED
from whenwhere.models.auto.distances import draw_distances
from whenwhere.models.auto.scorer import Kind
from whenwhere.models.auto.training.stages import Stage
from whenwhere.util.arrays import Array, among, offsets

# Shares of the requests.
_WITHOUT_CLOCK = 0.1
_BEHIND = 0.1  # the user's latest few events are missing
_DESCRIBED = 0.5  # of visitors, who bring attributes
_FROM_THE_VENUE = 0.7  # the others are made where the event was logged
_EXACTLY = 0.6  # of those others, which give the logged position itself

_AT_THE_ITEM = 0.01  # degrees within which an event was at its item
_LARGEST_CART = 6


class Sample(NamedTuple):
    """Some of a stage's requests, as they are asked of one kind of ranker."""

    stage: Stage
    kind: Kind
    ground_truth: GroundTruth
    before: Array  # each request sees only the events earlier than this
    cart: Array  # (requests, _LARGEST_CART) items, then -1; no columns unless the kind is "cart"
    is_described: Array  # whether the user's attributes are known

    @property
    def size(self) -> int:
        return self.ground_truth.size

    def take(self, requests: Array) -> "Sample":
        """By number or by mask."""
        rows = np.arange(self.size)[requests]
        own = self.before[rows], self.cart[rows], self.is_described[rows]
        return Sample(self.stage, self.kind, self.ground_truth.take(rows), *own)

    def filters(self) -> Filters:
        """For "unused", a few hundred items stand for the new arrivals: the answers and others."""
        n_items, answers = self.stage.history.n_items, self.ground_truth.item
        blocked = np.full(n_items, self.kind.wanted == "unused")
        if self.kind.wanted == "unused":
            others = np.random.default_rng(int(answers.sum())).integers(n_items, size=ALL_ALLOWED)
            blocked[np.append(answers, others)[:ALL_ALLOWED]] = False
        return Filters.of(self.size, self.kind.wanted == "any", blocked)

    def requests(self) -> Requests:
        asked, history = self.ground_truth.asked, self.stage.history
        tokens = np.where(self.is_described[:, None], history.tokens_of(asked.user), np.int32(-1))
        if self.kind.wanted not in ("visitor", "cart"):
            return Requests(asked, self.stage.past(asked.user, self.before), tokens)
        request = np.nonzero(self.cart >= 0)[0]
        now = asked.time if self.stage.replayed else np.full(asked.size, history.latest)
        context = np.full((len(request), asked.context.shape[1]), -1)
        cart = Log.of(len(request), context, item=self.cart[self.cart >= 0], time=now[request])
        bounds = offsets(np.bincount(request, minlength=self.size))
        past = Spans(cart, bounds[:-1], bounds[1:])
        return Requests(asked.without("user"), past, tokens, self.cart.shape[1])


def draw_samples(
    stages: Sequence[Stage], kind: Kind, most: int, rng: np.random.Generator
) -> list[Sample]:
    """Up to `most` requests of one kind, drawn by their weight."""
    usable = [_usable_answers(stage, kind) for stage in stages]
    tickets = []
    for stage, mask in zip(stages, usable, strict=True):
        truth, weight = stage.ground_truth, stage.weight
        if kind.wanted == "visitor":  # so that the busiest users do not stand for everyone
            weight = weight / np.sqrt(np.bincount(truth.asked.user)[truth.asked.user])
        has_answer = np.bincount(truth.request[mask], minlength=truth.size) > 0
        tickets.append(np.where(has_answer, rng.exponential(size=truth.size) / weight, np.inf))
    ranked = np.sort(np.concatenate([*tickets, [np.inf]]))
    limit = ranked[min(most, len(ranked) - 1)]
    samples = []
    for stage, mask, ticket in zip(stages, usable, tickets, strict=True):
        truth = stage.ground_truth.keep_answers(mask & (ticket < limit)[stage.ground_truth.request])
        if truth.size:
            samples.append(_sample(stage, kind, truth, rng))
    return samples


def _usable_answers(stage: Stage, kind: Kind) -> Array:
    truth = stage.ground_truth
    usable = np.ones(len(truth.item), bool) if kind.wanted == "any" else ~stage.repeated
    if kind.wanted in ("visitor", "cart"):  # a stranger goes where others go, not to their haunts
        usable |= stage.history.people[truth.item] >= POPULAR_THERE
    if kind.place:
        has_place = ~np.isnan(truth.asked.lat[truth.request])
        usable &= has_place | ~np.isnan(stage.venues[truth.item, 0])
    return usable


def _sample(stage: Stage, kind: Kind, truth: GroundTruth, rng: np.random.Generator) -> Sample:
    size, asked = truth.size, truth.asked
    before, cart = stage.cut_offs(asked), np.empty((size, 0), np.int32)
    past = stage.past(asked.user, before)
    if kind.wanted == "cart":
        truth, cart = _with_carts(truth, past, rng)
        kept = np.unique(truth.request)
        truth, before, cart = truth.take(kept), before[kept], cart[kept]
        size, asked = truth.size, truth.asked
    elif stage.replayed and kind.wanted != "visitor":
        # Otherwise, on a regular log, what came last would pass for the hour that is asked about.
        row = past.stop - rng.geometric(0.5, size)
        is_behind = (rng.random(size) < _BEHIND) & (row > past.start)
        before = np.where(is_behind, past.events.time[row.clip(0)], before)
    if stage.replayed and kind.wanted in ("visitor", "cart"):
        # The user's own visit so far must not pass for the crowd's sudden interest.
        first_today = stage.past(asked.user, asked.time - DAY).stop
        before = np.minimum(before, past.events.time[first_today])
    asked = asked._replace(
        offset=np.where(rng.random(size) < _WITHOUT_CLOCK, np.int32(NO_OFFSET), asked.offset),
        context=np.where(rng.random((size, 1)) < _WITHOUT_CLOCK, np.int32(-1), asked.context),
    )
    if kind.place:
        venue = stage.venues[truth.item[np.searchsorted(truth.request, np.arange(size))]]
        asked = _from_some_way_off(asked, venue, rng)
    else:
        asked = asked.without("lat", "lon")
    is_described = rng.random(size) < (_DESCRIBED if kind.wanted in ("visitor", "cart") else 1)
    return Sample(stage, kind, truth._replace(asked=asked), before, cart, is_described)


def _with_carts(
    truth: GroundTruth, past: Spans[Log], rng: np.random.Generator
) -> tuple[GroundTruth, Array]:
    """Part of each basket becomes its cart. A lone item's cart is the items just before it."""
    baskets = np.bincount(truth.request)
    is_basket = (baskets > 1) & (truth.asked.time != NO_TIME)
    sizes = np.minimum(rng.geometric(0.45, truth.size), _LARGEST_CART)
    sizes = np.minimum(sizes, np.where(is_basket, baskets - 1, past.stop - past.start))
    shuffled = truth.item[np.lexsort((rng.random(len(truth.item)), truth.request))]
    slot = np.arange(_LARGEST_CART)
    from_basket = shuffled.take(offsets(baskets)[:-1, None] + slot, mode="clip")
    from_past = past.events.item.take((past.stop - sizes)[:, None] + slot, mode="clip")
    cart = np.where(slot < sizes[:, None], np.where(is_basket[:, None], from_basket, from_past), -1)
    in_cart = np.arange(truth.size)[:, None] << 32 | cart
    wanted = (
        ~among(truth.request << 32 | truth.item, in_cart[cart >= 0]) & (sizes > 0)[truth.request]
    )
    return truth._replace(request=truth.request[wanted], item=truth.item[wanted]), cart


def _from_some_way_off(asked: Log, venue: Array, rng: np.random.Generator) -> Log:
    """A logged position is often the venue's own, but a request comes from somewhere around it.

    Where the event was not at its item, as with an app or a delivery, the user was already where
    they would have asked from, and is moved only a little.
    """
    size, logged = asked.size, np.column_stack([asked.lat, asked.lon])
    at_venue = (np.abs(venue - logged) < _AT_THE_ITEM).all(axis=1)
    from_venue = np.isnan(asked.lat) | (at_venue & (rng.random(size) < _FROM_THE_VENUE))
    far = draw_distances(size, rng)
    km = np.where(from_venue, far, np.exp(rng.uniform(np.log(0.01), np.log(0.25), size)))
    km[~from_venue & (rng.random(size) < _EXACTLY)] = 0
    origin = np.where(from_venue[:, None], venue, logged)
    lat, lon = displaced(origin[:, 0], origin[:, 1], km, rng)
    return asked._replace(lat=lat, lon=lon)
