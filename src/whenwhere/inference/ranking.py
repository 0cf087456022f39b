"""The one path from requests to lists, for evaluation, batches, single requests and HTTP."""

import numpy as np

from whenwhere.data.history import History
from whenwhere.inference.reasons import BY_POPULARITY, FALLBACK_REASONS, Reason
from whenwhere.inference.scorer import Filters, Ranked, Requests, Scorer, was_used
from whenwhere.inference.scorers.counting import Popularity
from whenwhere.inference.typed_events import as_untyped, denying_had, without_dislikes
from whenwhere.inference.withholding import without_others_places
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks

_POPULARITY_CLAIMS = np.array([BY_POPULARITY, FALLBACK_REASONS], np.int8)
_CART_DEPTH, _FUSION_OFFSET = 40, 10
_HABIT_VOTE = 0.4  # beside 1 for the cart, so that habits alone cannot reach the top ten


def rank(scorer: Scorer, requests: Requests, filters: Filters, k: int) -> Ranked:
    """k allowed items for each request, or all there are: the scorer's, then popular ones."""
    k = min(k, scorer.history.n_items)
    if not requests.size:
        return Ranked._make(np.empty((0, k), kind) for kind in (np.int32, np.float32, np.int8))

    def complete(some: Requests, their_filters: Filters) -> Ranked:
        history = scorer.history
        their_filters = without_dislikes(history, some, their_filters)
        their_filters = without_others_places(history, some, their_filters)
        rank_them = _rank_for_cart if some.in_cart else _rank_and_fill
        return _with_checked_reasons(history, some, rank_them(scorer, some, their_filters, k))

    block = scorer.block_size()
    if requests.size <= block:
        return complete(requests, filters)
    parts = in_blocks(
        lambda start, stop: complete(
            requests.take(slice(start, stop)), filters.take(slice(start, stop))
        ),
        requests.size,
        block,
    )
    return Ranked._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


def _rank_and_fill(scorer: Scorer, requests: Requests, filters: Filters, k: int) -> Ranked:
    if not scorer.reads_types:
        requests, filters = as_untyped(scorer.history, requests, filters)
    ranked = scorer.rank(requests, filters, k)
    short = (ranked.items[:, -1] < 0).nonzero()[0]
    if len(short):
        unfilled = as_untyped(scorer.history, requests.take(short), filters.take(short))
        _top_up(scorer, ranked, short, *unfilled)
    return ranked


def _rank_for_cart(scorer: Scorer, request: Requests, filters: Filters, k: int) -> Ranked:
    """For one request: what goes with the cart, reordered a little by the user's own habits."""
    past, asked = request.past, request.asked.without("user")
    cart = request._replace(asked=asked, past=past._replace(start=past.stop - request.in_cart))
    if past.start[0] == cart.past.start[0]:
        return _rank_and_fill(scorer, cart, filters, k)
    depth = min(k + _CART_DEPTH, scorer.history.n_items)
    by_habit = _rank_and_fill(scorer, request._replace(in_cart=0), filters, depth)
    by_cart = _rank_and_fill(scorer, cart, denying_had(scorer.history, request, filters), depth)
    # Reciprocal rank fusion. Where the cart says nothing and filler stands in, habits lead.
    is_filler = by_cart.reasons[0] == Reason.POPULAR_FILLER
    vote = 1 / (_FUSION_OFFSET + np.arange(depth))
    votes = np.append(np.where(is_filler, _HABIT_VOTE / 2, 1) * vote, _HABIT_VOTE * vote)
    both = Ranked._make(np.append(*pair) for pair in zip(by_cart, by_habit, strict=True))
    items, first, which = np.unique(both.items, return_index=True, return_inverse=True)
    scores = np.bincount(which, votes * (both.items >= 0)).astype(np.float32)
    best = np.argsort(-scores, kind="stable")[np.arange(k).clip(max=len(items) - 1)][None]
    return Ranked(items[best], scores[best], both.reasons[first[best]])


def _with_checked_reasons(history: History, requests: Requests, ranked: Ranked) -> Ranked:
    """Takes back "popular" and "used before" wherever the log does not bear them out."""
    items, reasons = ranked.items, ranked.reasons
    _check_popular(items, reasons, history.people, history.popular_from, _POPULARITY_CLAIMS)
    if history.has_other_types:
        had = history.had(requests.past)
        only_seen = ~was_used(items, had.events.item, had.start, had.stop)
        reasons[only_seen & (reasons == Reason.USED)] = Reason.NOTICED
    return ranked


@kernel
def _check_popular(items: Array, reasons: Array, people: Array, enough: int, claims: Array) -> None:
    for row in range(len(items)):
        for place, item in enumerate(items[row]):
            for choices in claims:
                if item >= 0 and reasons[row, place] == choices[0] and people[item] < enough:
                    reasons[row, place] = choices[1 + (people[item] > 0)]


def _top_up(
    scorer: Scorer, ranked: Ranked, rows: Array, requests: Requests, filters: Filters
) -> None:
    popularity = Popularity()
    popularity.attach(scorer.history)
    extra = popularity.rank(requests, filters, ranked.items.shape[1])
    _append_missing(ranked, rows, extra, scorer.history.n_items, int(Reason.POPULAR_FILLER))


@kernel
def _append_missing(ranked: Ranked, rows: Array, extra: Ranked, n_items: int, reason: int) -> None:
    """Fill the empty places of these rows with the items of `extra` that they lack."""
    listed = np.zeros(n_items, np.bool_)
    for n, row in enumerate(rows):
        items, scores = ranked.items[row], ranked.scores[row]
        filled = 0
        while items[filled] >= 0:
            listed[items[filled]] = True
            filled += 1
        size = filled
        for place, item in enumerate(extra.items[n]):
            if size < len(items) and item >= 0 and not listed[item]:
                # Scores keep falling down the list, whatever the scale of the scorer's own.
                below = min(scores[filled - 1], 1) - (size - filled + 1)
                items[size], scores[size] = item, below if filled else extra.scores[n, place]
                ranked.reasons[row, size] = reason
                size += 1
        for item in items[:filled]:
            listed[item] = False
