"""Features for a log with types of event: what the user has done with an item, type by type."""

import numpy as np

from whenwhere.data.event_types import GOAL, NEGATIVE
from whenwhere.data.log import HOUR, TYPE_SLOTS, Dataset, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.accumulator import Accumulator, entry, find, reset
from whenwhere.inference.lookups import fade, flags_of, visible
from whenwhere.models.auto.aggregates import OWN_EVENTS
from whenwhere.models.auto.crowd_events import CrowdEvents
from whenwhere.models.auto.feature_table import TYPE, TYPE_GROUPS
from whenwhere.util.arrays import Array
from whenwhere.util.jit import lean_kernel

_ITEM_EVENTS = 40


def type_groups(data: Dataset) -> Array:
    """The group of each slot of `type_flags`: the commonest types, the others, the negative."""
    is_negative = data.catalogue.type_flags & NEGATIVE > 0
    uses = np.bincount(np.minimum(data.log.event + 1, TYPE_SLOTS - 1), minlength=TYPE_SLOTS)
    groups = np.where(is_negative, TYPE_GROUPS - 1, TYPE_GROUPS - 2).astype(np.int8)
    commonest = np.argsort(-uses * ~is_negative, kind="stable")[: TYPE_GROUPS - 2]
    commonest = commonest[(uses * ~is_negative)[commonest] > 0]
    groups[commonest] = np.arange(len(commonest))
    return groups


@lean_kernel
def describe_types(
    past: Spans[Log],
    by_item: Spans[CrowdEvents],
    before: Array,
    flags: Array,
    groups: Array,
    sums: Accumulator,
    bounds: Array,
    items: Array,
    features: Array,
) -> None:
    events = past.events
    for n in range(len(before)):
        reset(sums)
        first, last, goals, all_goals, latest = past.start[n], past.stop[n], 0, 0.0, -1
        for row in range(last - 1, max(first, last - OWN_EVENTS) - 1, -1):
            kind, x = flags_of(flags, events.event[row]), sums.sums[entry(sums, events.item[row])]
            group = TYPE_GROUPS - 1 if kind & NEGATIVE else flags_of(groups, events.event[row])
            latest, back = group if latest < 0 else latest, last - 1 - row
            if x[TYPE.events_ago] == 0:
                x[TYPE.events_ago], x[TYPE.goals_ago] = back + 1, goals + 1
                x[TYPE.item_last_was_0 + group] = 1
                if not kind & GOAL:
                    hours = (events.time[last - 1] - events.time[row]) / HOUR
                    x[TYPE.pending_0 + group] = 1 / (back + 1)
                    x[TYPE.pending_lately_0 + group] = fade(3 * hours)
            x[TYPE.of_type_0 + group] += 1
            x[TYPE.of_type_lately_0 + group] += fade(back / 4)
            if kind & GOAL:
                x[TYPE.had_as_goal] = 1
                goals, all_goals = goals + 1, all_goals + fade(back / 40)
        for row in range(bounds[n], bounds[n + 1]):
            x, own = features[row], sums.sums[find(sums, items[row])]
            for column in range(len(TYPE)):
                x[column] = own[column]
            x[TYPE.user_goals] = all_goals
            if latest >= 0:
                x[TYPE.user_last_was_0 + latest] = 1
            start, stop = visible(by_item, items[row], before[n])
            start = max(start, stop - _ITEM_EVENTS)
            for use in range(start, stop):
                x[TYPE.item_goals] += flags_of(flags, by_item.events.event[use]) & GOAL
            x[TYPE.item_goal_share] = (x[TYPE.item_goals] + 0.2) / (stop - start + 2)
