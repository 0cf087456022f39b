"""The one path from requests to lists, for evaluation, batches, single requests and HTTP."""

import numpy as np

from whenwhere.inference.scorer import Filters, Ranked, Requests, Scorer
from whenwhere.inference.scorers.counting import Popularity
from whenwhere.inference.typed_events import as_untyped, without_dislikes
from whenwhere.util.threads import in_blocks


def rank(scorer: Scorer, requests: Requests, filters: Filters, k: int) -> Ranked:
    """k allowed items for each request, or all there are: the scorer's, then popular ones."""
    k = min(k, scorer.history.n_items)
    if not requests.size:
        return Ranked._make(np.empty((0, k), kind) for kind in (np.int32, np.float32, np.int8))

    def complete(some: Requests, their_filters: Filters) -> Ranked:
        their_filters = without_dislikes(scorer.history, some, their_filters)
        plain = as_untyped(scorer.history, some, their_filters)
        ranked = scorer.rank(*((some, their_filters) if scorer.reads_types else plain), k)
        short = (ranked.items[:, -1] < 0).nonzero()[0]
        if len(short):
            _top_up(scorer, ranked, short, plain[0].take(short), plain[1].take(short))
        return ranked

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


def _top_up(
    scorer: Scorer, ranked: Ranked, rows: np.ndarray, requests: Requests, filters: Filters
) -> None:
    popularity = Popularity()
    popularity.attach(scorer.history)
    own = Ranked._make(array[rows] for array in ranked)
    k = own.items.shape[1]
    extra = popularity.rank(requests, filters, k)
    owner = np.arange(len(rows))[:, None] << 32
    listed = np.isin(owner + extra.items, (owner + own.items)[own.items >= 0])
    filled = (own.items >= 0).sum(axis=1)
    # Scores keep falling down the list, whatever the scale of the scorer's own.
    last = np.take_along_axis(own.scores, np.maximum(filled - 1, 0)[:, None], axis=1)
    below = np.minimum(last, 1) - np.cumsum(~listed, axis=1, dtype=np.float32)
    extra = extra._replace(scores=np.where(filled[:, None] > 0, below, extra.scores))
    usable = np.hstack([own.items >= 0, (extra.items >= 0) & ~listed])
    order = np.argsort(~usable, axis=1, kind="stable")[:, :k]
    for target, mine, theirs in zip(ranked, own, extra, strict=True):
        target[rows] = np.take_along_axis(np.hstack([mine, theirs]), order, axis=1)
    ranked.items[rows] = np.where(np.take_along_axis(usable, order, axis=1), ranked.items[rows], -1)
