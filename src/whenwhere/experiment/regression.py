"""MAE and RMSE of a model that predicts how much an item is used in a context."""

import numpy as np

from whenwhere.data.contexts import context_parts, distinct_rows
from whenwhere.data.events import Events
from whenwhere.data.read import read_more
from whenwhere.data.sources import Source
from whenwhere.errors import WhenwhereError
from whenwhere.graphs.sparse import Sparse
from whenwhere.parallel import in_blocks
from whenwhere.recommender import Recommender
from whenwhere.sampling import draw_negatives
from whenwhere.scorers.base import Requests
from whenwhere.scorers.contextual.scorer import Contextual
from whenwhere.targets import ZEROS, count_target


def count_errors(
    recommender: Recommender, test: Events | Source, *, seed: int = 0
) -> dict[str, float]:
    """`mae` and `rmse` over each held-out (user, context, item), and four unused items drawn for
    each.

    The target is log(1 + count), scaled so that the largest count in training is 1.
    """
    scorer, coding = recommender.fitted.scorer, recommender.fitted.coding
    if not isinstance(scorer, Contextual) or recommender.settings["loss"] != "squared":
        raise WhenwhereError(
            "MAE and RMSE need a model that predicts counts: imgc-gnn with loss=squared."
        )
    log = coding.code(read_more(test, coding.layout), absorb=False)
    log = log.take((log.user >= 0) & (log.item >= 0))
    if not log.size:
        raise WhenwhereError("No test event is of a user and an item that the model knows.")
    first, request = distinct_rows(
        np.column_stack([log.user, context_parts(log, scorer.grid.degrees, scorer.grid.periods)])
    )
    used = log._replace(user=request).counts(len(first), scorer.history.n_items)
    rows = np.repeat(np.arange(len(first)), np.diff(used.indptr))
    unused = draw_negatives(Sparse.of(used), np.repeat(rows, ZEROS), np.random.default_rng(seed))
    items = np.column_stack([used.indices, unused.reshape(-1, ZEROS)])
    targets = np.pad(count_target(used.data, scorer.largest_count)[:, None], ((0, 0), (0, ZEROS)))
    with recommender.lock:
        requests = Requests.of(log.take(first), scorer.history)

        def predict(start: int, stop: int) -> np.ndarray:
            pairs = slice(used.indptr[start], used.indptr[stop])
            scores, _ = scorer.scores(requests.take(slice(start, stop)))
            return np.asarray(scores[rows[pairs, None] - start, items[pairs]])

        errors = (np.vstack(in_blocks(predict, len(first), scorer.block_size())) - targets)[
            items >= 0
        ]
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
