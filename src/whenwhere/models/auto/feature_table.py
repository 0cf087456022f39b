"""Every feature that `auto`'s rankers can see. `docs/features.md` is generated from this table.

A ranker sees log(1 + scale * value). A value is never negative, and is 0 where nothing is known.

To add a feature, add a line here and compute it in `features.py`, or in `aggregates.py` if it is in
one of the two groups of sums. A saved ranker names the features that it uses, so their names and
meanings are part of the model format. To change a meaning, add a feature under a new name.
"""

from collections import namedtuple
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Feature(NamedTuple):
    name: str
    scale: float
    meaning: str


SUM_SCALE = 20  # so that a twentieth of an event still shows after log(1 + x)
TOKEN_GROUPS = 5  # attribute slots fall into four groups; the fifth is all attributes together


def _sum(name: str, meaning: str) -> Feature:
    return Feature(name, SUM_SCALE, meaning)


def _by_group(name: str, scale: float, meaning: str) -> list[Feature]:
    slots = [f"Attribute slots {n + 1}, {n + 5}, ..." for n in range(TOKEN_GROUPS - 1)]
    return [
        Feature(f"{name}_{group}", scale, f"{which}: {meaning}")
        for group, which in enumerate([*slots, "All attributes together"])
    ]


OWN_SUMS = [
    _sum("count", "All of them."),
    _sum("last_minutes", "Fading over 10 minutes."),
    _sum("last_hours", "Fading over 12 hours."),
    _sum("last_days", "Fading over 4 days."),
    _sum("last_weeks", "Fading over 25 active days."),
    _sum("last_months", "Fading over 125 active days."),
    _sum("last_events", "Fading over 2 events, even simultaneous ones."),
    _sum("last_few", "Fading over 4 steps."),
    _sum("last_dozens", "Fading over 40 steps."),
    _sum("at_hour", "Within about an hour of this time of day."),
    _sum("near_hour", "Within about 4 hours of this time of day."),
    _sum("hour_and_day_kind", "Near this time of day, on a weekday or weekend as asked."),
    _sum("same_weekday", "Within about 7 hours of this time of the week."),
    _sum("on_the_dot", "Within about half an hour of this time of day."),
    _sum("hour_lately", "Near this time of day, fading over 12 active days."),
    _sum("weekly", "Within about 2 hours of this time of the week."),
    _sum("in_small", "Each divided by the size of its basket."),
    _sum("in_small_lately", "In small baskets, fading over 12 steps."),
    _sum("in_small_at_hour", "In small baskets, near this time of day."),
    _sum("follows", "Straight after the user's last item."),
    _sum("follows_at_hour", "Straight after the user's last item, near this time of day."),
    _sum("after_like_gap", "After a gap about as long as the present one."),
    _sum("with_last", "Within 6 hours of an earlier use of the user's last item."),
    _sum("here", "Within about 300 m of the request."),
    _sum("on_the_spot", "Within about 15 m of the request."),
    _sum("near_here", "Within about 1 km of the request."),
    _sum("here_at_hour", "Within about 400 m of the request, near this time of day."),
    _sum("same_context", "With every context value of the request."),
    _sum("like_context", "With some context values of the request."),
]
CROWD_SUMS = [
    _sum("peers", "Peers who have had the item, by their likeness to the user."),
    _sum("peers_lately", "The same, fading over 40 days."),
    _sum("peers_now", "Peers' events, fading over 6 hours."),
    _sum("beside_recent", "Within 3 events of others' uses of the user's last 5 items."),
    _sum("beside_last", "Within 3 events of others' uses of the user's last item."),
    _sum("after_last", "Straight after others' uses of the user's last item."),
    _sum("same_basket", "For a cart: in others' baskets beside its items."),
    _sum("crowd_here", "Within about 300 m of the request, or else of the user's last place."),
    _sum("crowd_on_the_spot", "Within about 15 m of the same point."),
    _sum("crowd_near", "Within about 1 km of the same point."),
    _sum("crowd_here_at_hour", "Within about 400 m of it, near this time of day."),
    _sum("crowd_context", "With context values of the request."),
]
HABITS = [
    Feature("had", 1, "1 if the user has an event with the item."),
    Feature("share", 200, "The item's share of the user's `count`."),
    Feature("share_lately", 200, "Its share of the user's `last_dozens`."),
    Feature("share_at_hour", 30, "The share of its use that is near this time of day."),
    Feature("share_of_hour", 200, "Its share of the user's `hour_and_day_kind`."),
    Feature("share_of_follows", 50, "Its share of the user's `follows`."),
    Feature("share_of_gap", 200, "Its share of the user's `after_like_gap`."),
    Feature("visits", 1, "The user's events with the item."),
    Feature("hour_visits", 1, "Those within 90 minutes of this time of day."),
    Feature("age", 1, "Hours since the latest, up to 1,000."),
    Feature("steps_ago", 1, "Steps since the latest."),
    Feature("first_age", 1, "Active hours since the first, up to 1,000."),
    Feature("last_gap", 1, "Active hours between the latest two."),
    Feature("usual_gap", 1, "The mean of the active hours between two."),
    Feature("overdue", 10, "Active hours since the latest, over `usual_gap`."),
    Feature("rate_since_first", 50, "Events per step since the first."),
    Feature("steps_overdue", 5, "Steps since the latest, over the usual steps between two."),
]
ITEM = [
    Feature("item_returns", 20, "How often its recent users come back to it."),
    Feature("item_alone", 30, "How much of a basket it usually is."),
    Feature("tokens_returns", 20, "How often users come back to items with its attributes."),
    Feature("events", 1, "Its events."),
    Feature("events_hour", 2, "Those of the log's last 3 hours."),
    Feature("events_day", 2, "Those of the log's last day."),
    Feature("events_week", 2, "Those of the log's last week."),
    Feature("events_month", 2, "Those of the log's last 30 days."),
    Feature("events_in_users_time", 1, "Those within 30 days of the user's latest event."),
    Feature("item_idle", 1, "Hours since its latest event, up to 1,000."),
    Feature("item_age", 1, "Hours since its first event, up to 1,000."),
    Feature("unused", 1, "1 if it has no events."),
    Feature("distinct_share", 10, "Different users per event, in its latest 40 events."),
    Feature("users", 1, "`events` times `distinct_share`."),
    Feature("users_lately", 10, "Different users in its latest 40 events, fading over 40 days."),
    Feature("item_at_hour", 100, "The share of those events within about 2 hours of this time."),
    Feature("item_near_hour", 100, "The share within about 5 hours of this time of day."),
    Feature("item_day_kind", 100, "The share on a weekday or weekend, as asked."),
]
PLACE = [
    Feature("placed", 1, "1 if the item has a position, listed or from its events."),
    Feature("distance", 20, "Kilometres from the request."),
    Feature("closeness", 1000, "1 at the request's position, fading over about 200 m."),
    Feature("within_1km", 30, "The same, fading over about 1 km."),
    Feature(
        "distance_odds", 1e8, "How likely a request is to come from this far. See `distances`."
    ),
    Feature("from_last", 10, "Kilometres from the user's last place."),
    Feature("from_usual", 10, "Kilometres from the nearest of the user's latest 32 places."),
    Feature("among_usual", 20, "How much the user has been within about 700 m of the item."),
    Feature("among_at_hour", 20, "The same, at about this time of day."),
]
TASTE = [
    Feature("taste", 10, "The cosine of its graph vector with that of all the user's items."),
    Feature("taste_sharp", 1, "`taste` / (1.02 - `taste`), which tells close matches apart."),
    Feature("taste_lately", 10, "The cosine with the user's latest dozens of items."),
    Feature("taste_last", 10, "The cosine with the user's latest few items."),
    Feature("tokens_at_hour", 100, "The share of the user's use at this hour with its attributes."),
    Feature("tokens_last_few", 10, "`last_few`, summed over items with the same attributes."),
    Feature("tokens_crowd_hour", 20, "How much more its attributes are used at this hour."),
]
REQUEST = [
    Feature("user_events", 1, "The user's events."),
    Feature("user_variety", 10, "Different items per event."),
    Feature("user_idle", 1, "Hours since the user's latest event, up to 1,000."),
    Feature("user_active", 100, "1 at the user's latest event, fading over a minute."),
    Feature("user_loyalty", 1, "`follows` plus `with_last`, summed over all items."),
    Feature("clock_known", 1, "1 if the request has a time."),
    Feature("hour", 1, "Local hours since 04:00."),
    Feature("weekend", 1, "1 on a Saturday or Sunday."),
    Feature(
        "spot_is_logged", 100, "The highest `crowd_on_the_spot`, up to 1, if a place is given."
    ),
    Feature("moved", 10, "Kilometres between the request and the user's last place."),
]
ATTRIBUTES = [
    *_by_group("token_items", 300, "the share of the user's items that have the same values."),
    *_by_group("token_lately", 300, "the same share, of the user's `last_months`."),
    *_by_group("token_lift", 10, "the user's items with them, over what the crowd would have.")[
        :-1
    ],
]
SECTIONS = {
    "Sums of the user's own events with the item": OWN_SUMS,
    "Sums of other people's events with the item": CROWD_SUMS,
    "The user's habit with the item": HABITS,
    "The item": ITEM,
    "Places": PLACE,
    "Taste": TASTE,
    "The request": REQUEST,
    "Item attributes": ATTRIBUTES,
}
FEATURES = [feature for section in SECTIONS.values() for feature in section]
TYPE_GROUPS = 5
_TYPE_GROUPS = ["The commonest type", "The second", "The third", "Other types", "Negative types"]


def _by_type(name: str, scale: float, meaning: str) -> list[Feature]:
    return [
        Feature(f"{name}_{n}", scale, f"{group}: {meaning}") for n, group in enumerate(_TYPE_GROUPS)
    ]


def _likeness(of: str) -> list[Feature]:
    return [
        Feature(f"{of}_lately", 100, "Squared cosines with the latest 16 items, the nth over n."),
        Feature(f"{of}_overall", 5, "The sum of the cosines with them."),
        Feature(f"{of}_best", 10, "The highest of those cosines."),
        Feature(f"{of}_last", 10, "The cosine with the user's last item."),
    ]


# Groups that are worked out only for logs that have what they need. Each has a file of its own.
EXTRAS = {
    "types": [
        *_by_type("of_type", 5, "the user's events with the item."),
        *_by_type("of_type_lately", SUM_SCALE, "the same, fading over 4 events."),
        *_by_type("item_last_was", 100, "1 if the user's latest event with the item is one."),
        *_by_type("pending", 100, "if that is so and it is no goal, 1 / `events_ago`."),
        *_by_type(
            "pending_lately", 100, "likewise, fading over 20 minutes before the user's latest."
        ),
        *_by_type("user_last_was", 5, "1 if the user's latest event of all is one."),
        Feature("had_as_goal", 1e5, "1 if the user has had the item as the goal."),
        Feature("events_ago", 1, "1 plus the user's events since the latest with the item."),
        Feature("goals_ago", 1, "1 plus those of them that are goals."),
        Feature("user_goals", 1, "The user's goal events, fading over 40 events."),
        Feature("item_goals", 1, "Goals among the item's latest 40 events."),
        Feature("item_goal_share", 30, "Their share of those events."),
    ],
    "text": _likeness("text"),
    "embedding": _likeness("embedding"),
    "profile": [
        Feature(
            "alike_users", 100, "The share of users with each of the user's attributes who had it."
        ),
        Feature("alike_lift", 3, "The logarithms of how much more that is than among all users."),
    ],
}
# For each further model whose lists the ranker sees, under names such as `signal_0_rank`.
SIGNAL = [
    Feature("rank", 250, "1 / (2 + the item's place in the model's list of 250)."),
    Feature("score", 3, "Its score above the list's last, over the fifth's above the last."),
    Feature("spread", 10, "How far the list's scores spread, for their size."),
    Feature("chance", 5000, "Its chance of being next, from the models that estimate one."),
]


def _columns(name: str, features: Iterable[Feature], *others: str) -> Any:
    """A named tuple in which each field holds its own index, as a constant for compiled code."""
    kind: Any = namedtuple(name, [*(f.name for f in features), *others], module=__name__)  # type: ignore[misc]
    globals()[name] = kind  # Numba's cache finds the class by name
    return kind(*range(len(kind._fields)))


F = _columns("FeatureColumns", FEATURES)
# The columns of the accumulators. The sums that are features come first.
OWN = _columns(
    "OwnColumns",
    OWN_SUMS,
    *"visits hour_visits age active_age steps_ago previous_age first_age first_steps".split(),
)
CROWD = _columns("CrowdColumns", CROWD_SUMS, "listed_nearby", "last_peer")
PEER = _columns("PeerColumns", [], "likeness", "seed")
TOKEN = _columns("TokenColumns", [], "items", "lately", "at_hour", "last_few")
TYPE = _columns("TypeColumns", EXTRAS["types"])
PROFILE = _columns("ProfileColumns", EXTRAS["profile"])
SIGNAL_PART = _columns("SignalColumns", SIGNAL)
LIKENESS = _columns("LikenessColumns", [], "lately", "overall", "best", "last")
N_FEATURES, N_OWN_SUMS, N_CROWD_SUMS = len(FEATURES), len(OWN_SUMS), len(CROWD_SUMS)


class FeatureLayout:
    """The columns of one model's table of features: the usual ones, its extras and its signals."""

    def __init__(self, extras: Sequence[str], n_signals: int) -> None:
        groups = {name: EXTRAS[name] for name in extras}
        for name in (f"signal_{n}" for n in range(n_signals)):
            groups[name] = [part._replace(name=f"{name}_{part.name}") for part in SIGNAL]
        features, self.extras, self.columns = list(FEATURES), extras, {}
        for name, group in groups.items():
            self.columns[name] = slice(len(features), len(features) + len(group))
            features += group
        self.names = [feature.name for feature in features]
        self.index = {name: column for column, name in enumerate(self.names)}
        self.scales = np.array([feature.scale for feature in features], np.float32)

    @property
    def from_the_crowd(self) -> list[int]:
        """The columns that are 0 for an item that nobody has had."""
        names = {feature.name for feature in CROWD_SUMS + ITEM} - {"item_alone", "tokens_returns"}
        starts, ends = ("taste", "alike_", "item_goals"), ("_rank", "_score", "_chance")
        return [
            column
            for column, name in enumerate(self.names)
            if name in names or name.startswith(starts) or name.endswith(ends)
        ]


_PAGE = """# The features of auto

This page is generated from `models/auto/feature_table.py`. [auto](auto.md) says how they are used.

A ranker sees log(1 + scale × value). A value is 0 where nothing is known.

| Term | Meaning |
|---|---|
| Fading over T | An event of age t counts 1 / (1 + t / T)². |
| Within about D | An event at distance d counts 1 / (1 + d² / D²)². |
| Step | One time at which the user had anything, such as a basket. |
| Active days or hours | Time in which a gap between the user's events counts as a week at most. |
| Peer | One of the 50 users who share most of the user's items. |

From `at_hour` on, the user's own sums also fade over 125 active days, unless they name a span.
Other people's events [count once per person in 14 days](auto.md#people-rather-than-events).
"""


def as_markdown() -> str:
    """The text of `docs/features.md`."""
    sections = SECTIONS | {f"Extra group: {name}": group for name, group in EXTRAS.items()}
    lines = [_PAGE]
    for title, features in (sections | {"For each signal, as in `signal_0_rank`": SIGNAL}).items():
        lines += [f"## {title}\n", "| Feature | Scale | Meaning |", "|---|--:|---|"]
        lines += [f"| `{name}` | {scale:g} | {meaning} |" for name, scale, meaning in features]
        lines.append("")
    return "\n".join(lines)
