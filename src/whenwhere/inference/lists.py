"""`rank`, with the arguments that work around any model: `repeats="only"` and `diversity`."""

import numpy as np

from whenwhere.data.event_types import GOAL
from whenwhere.data.labels import Labels
from whenwhere.inference.arguments import checked_k
from whenwhere.inference.diversity import candidates_for, checked_diversity, diversified
from whenwhere.inference.filters import only_repeats
from whenwhere.inference.query import Query
from whenwhere.inference.ranking import rank
from whenwhere.inference.reasons import BY_POPULARITY, FALLBACK_REASONS, Reason
from whenwhere.inference.scorer import Filters, Ranked, Requests, Scorer
from whenwhere.util.arrays import among


def ranked_lists(
    scorer: Scorer, labels: Labels, query: Query, requests: Requests, filters: Filters
) -> Ranked:
    """The lists of requests that share the query's length, repeats and diversity."""
    k, diversity = checked_k(query.k), checked_diversity(query.diversity)
    ranking = _rank_repeats if only_repeats(query) else rank
    if not diversity:
        return ranking(scorer, requests, filters, k)
    candidates = ranking(scorer, requests, filters, candidates_for(k))
    return diversified(candidates, k, diversity, labels, scorer)


def _rank_repeats(scorer: Scorer, requests: Requests, filters: Filters, k: int) -> Ranked:
    """The items that each request's user has had as the goal, in the model's order.

    What is in the cart need not be bought again.
    """
    shape = (requests.size, min(k, scorer.history.n_items))
    lists = Ranked.because(
        Reason.USED, np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
    )
    events, start, stop = requests.past
    blocked = np.ones(len(filters.blocked), bool)
    for n in range(requests.size):
        rows, cart = slice(start[n], stop[n]), events.item[stop[n] - requests.in_cart : stop[n]]
        had = np.unique(events.item[rows][scorer.history.has_flag(events.event[rows], GOAL)])
        had = had[~filters.blocked[had]]
        had = had[~among(had, cart)] if len(cart) else had
        if len(had):
            blocked[had], one = False, slice(n, n + 1)
            theirs = filters.take(one)._replace(blocked=blocked)
            ranked = rank(scorer, requests.take(one), theirs, min(k, len(had)))
            ranked.reasons[np.isin(ranked.reasons, BY_POPULARITY + FALLBACK_REASONS)] = Reason.USED
            for whole, part in zip(lists, ranked, strict=True):
                whole[n, : part.shape[1]] = part[0]
            blocked[had] = True
    return lists
