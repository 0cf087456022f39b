"""`whenwhere.count_errors`."""

from whenwhere.data.events import Events
from whenwhere.data.io.read import read_more
from whenwhere.data.io.sources import Source
from whenwhere.errors import WhenwhereError
from whenwhere.recommender.changing import Recommender
from whenwhere.training.count_errors import Errors, errors_on


def count_errors(
    recommender: Recommender, test: Events | Source, *, seed: int = 0
) -> dict[str, float]:
    """`mae` and `rmse` over each held-out (user, context, item), and four unused items drawn for
    each.

    The target is log(1 + count), scaled so that the largest count in training is 1. Items that the
    model does not know are left out.
    """
    return errors_of(recommender, test, seed).summary()


def errors_of(
    recommender: Recommender, test: Events | Source, seed: int, most: int | None = None
) -> Errors:
    if recommender.settings.get("loss") != "squared":
        raise WhenwhereError("MAE and RMSE need a model that predicts counts: set loss=squared.")
    with recommender.lock:
        coding = recommender.fitted.coding
        events = read_more(test, coding.layout)
        log = coding.code(events, absorb=False)
        known = log.item >= 0
        if not known.any():
            raise WhenwhereError("No test event is of an item that the model knows.")
        scorer = recommender.fitted.scorer
        return errors_on(scorer, log.take(known), seed, most, events.log.user[known])
