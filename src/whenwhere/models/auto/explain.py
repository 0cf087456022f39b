"""A reason for each recommended item: the first statement below that its features bear out."""

import math

import numpy as np

from whenwhere.inference.reasons import Reason
from whenwhere.models.auto.feature_table import N_FEATURES, SUM_SCALE, F
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel


@kernel
def explain(features: Array, rows: Array) -> Array:
    reasons = np.empty(len(rows), np.int8)
    for n, row in enumerate(rows):
        reasons[n] = _reason(features[row]).value if row >= 0 else 0
    return reasons


@kernel
def _reason(x: Array) -> Reason:
    def above(column: int, magnitude: float) -> bool:
        return bool(x[column] > math.log1p(magnitude))

    timed = x[F.item_age] > 0
    if x[F.had]:
        at_this_hour = above(F.hour_visits, 2.5)
        if above(F.here, 0.2 * SUM_SCALE):
            return (
                Reason.HERE_THIS_HOUR
                if at_this_hour and above(F.here_at_hour, SUM_SCALE)
                else Reason.HERE
            )
        if x[F.same_context]:
            return Reason.THIS_CONTEXT
        if at_this_hour:
            return Reason.THIS_HOUR
        if above(F.follows, 1.5 * SUM_SCALE):
            return Reason.FOLLOWS
        if above(F.count, 3.5 * SUM_SCALE):
            return Reason.OFTEN
        return Reason.RECENTLY if timed and not above(F.steps_ago, 4) else Reason.USED
    if x[F.closeness] and above(F.crowd_near, SUM_SCALE) and above(F.users, 2.5):
        return Reason.POPULAR_HERE
    if x[F.closeness] and not above(F.distance, 20):
        return Reason.NEARBY
    if x[F.unused]:
        return Reason.SIMILAR_ATTRIBUTES if x[F.token_items_4] else Reason.UNUSED
    if x[F.user_events]:
        listed = len(x) > N_FEATURES and x[N_FEATURES] > 0
        if listed or above(F.peers, 0.5 * SUM_SCALE) or above(F.taste, 4):
            return Reason.SIMILAR_USERS
        if x[F.beside_recent]:
            return Reason.SIMILAR_ITEMS
        if x[F.token_items_4]:
            return Reason.SIMILAR_ATTRIBUTES
        if x[F.among_usual] and not above(F.from_usual, 5):
            return Reason.NEAR_USUAL
        if x[F.peers]:
            return Reason.SIMILAR_USERS
    if above(F.crowd_context, SUM_SCALE):
        return Reason.POPULAR_IN_CONTEXT
    return (
        Reason.TRENDING
        if timed and x[F.user_events] and above(F.events_week, 5)
        else Reason.POPULAR
    )
