"""Names for the columns of the tallies and of the feature table. Each field holds its own index."""

from collections import namedtuple
from typing import Any


def _numbered(name: str, fields: str) -> Any:
    kind: Any = namedtuple(name, fields, module=__name__)  # type: ignore[misc]
    globals()[name] = kind  # Numba's cache finds the class by name
    return kind(*range(len(kind._fields)))


# What a user's own events say about an item. The first of these are features as they stand.
_OWN_SUMS = """
    count last_hours last_days last_weeks last_months last_few last_dozens
    at_hour near_hour hour_and_day_kind same_weekday on_the_dot hour_lately weekly
    in_small in_small_lately in_small_at_hour
    follows follows_at_hour after_like_gap with_last
    here near_here here_at_hour same_context like_context
"""
OWN = _numbered(
    "Own",
    _OWN_SUMS + "visits hour_visits age active_age steps_ago previous_age first_age first_steps",
)
N_OWN_SUMS = len(_OWN_SUMS.split())

# What other people's events say about an item. Again the first are features.
_CROWD_SUMS = """
    peers peers_lately peers_now beside_recent beside_last after_last
    crowd_here crowd_near crowd_here_at_hour crowd_context
"""
CROWD = _numbered("Crowd", _CROWD_SUMS + "shelved last_peer")
N_CROWD_SUMS = len(_CROWD_SUMS.split())

PEER = _numbered("Peer", "likeness seed")
TOKEN = _numbered("Token", "items lately at_hour last_few")
GROUPS = 5  # four groups of attribute slots, then all of an item's attributes together

# A ranker names the features that it uses, so new ones may go anywhere. A feature's meaning is part
# of the saved format: to change it, add one under a new name.
F = _numbered(
    "Feature",
    _OWN_SUMS
    + _CROWD_SUMS
    + """
    had share share_lately share_at_hour share_of_hour share_of_follows share_of_gap
    visits hour_visits age steps_ago first_age last_gap usual_gap overdue rate_since_first
    steps_overdue item_returns item_alone tokens_returns events events_hour events_day events_week
    events_month events_in_users_time item_idle item_age unused distinct_share users users_lately
    item_at_hour item_near_hour item_day_kind placed distance closeness from_last from_usual
    among_usual among_at_hour taste taste_sharp taste_lately taste_last tokens_at_hour
    tokens_last_few tokens_crowd_hour user_events user_variety user_idle user_loyalty clock_known
    hour weekend moved
    """
    + " ".join(
        f"{kind}_{group}"
        for kind in ("token_items", "token_lately", "token_lift")
        for group in range(GROUPS)
    ),
)
N_FEATURES = len(F)


def feature_names(n_signals: int) -> list[str]:
    extra = [f"signal_{n}_{part}" for n in range(n_signals) for part in ("rank", "score", "spread")]
    return [*F._fields, *extra]
