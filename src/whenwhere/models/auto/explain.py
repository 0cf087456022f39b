"""Reasons that rest on other people's events or on the item. Each is checked against the log."""

import math

import numpy as np

from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.log import DAY, NO_TIME, Log
from whenwhere.inference.lookups import contains, km_squared
from whenwhere.inference.reasons import POPULAR_THERE, Reason
from whenwhere.models.auto.crowd_events import CrowdEvents
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.feature_table import FeatureLayout
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel

_NEAR_KM, _NEAR_USUAL_KM = 1.0, 0.5
_ALIKE_TEXT = 0.3  # cosine
_LATELY = 7 * DAY
_ITEM_EVENTS = 200  # the latest that are looked at


def explain(
    index: EventIndex, layout: FeatureLayout, asked: Log, items: Array, features: Array
) -> Array:
    """For (requests, k) items and their features, the first statement below that holds."""
    history, values = index.history, np.expm1(features) / layout.scales

    def value(name: str) -> Array:
        return values[..., layout.index[name]] if name in layout.index else np.zeros(items.shape)

    now = np.where(asked.time == NO_TIME, history.latest, asked.time)
    here, in_context, lately = _people(*index.by_item, asked, now, items) >= POPULAR_THERE
    people, is_popular = history.people[items], history.people[items] >= history.popular_from
    is_near = (value("closeness") > 0) & (value("distance") < _NEAR_KM)
    is_listed = ~np.isnan(history.catalogue.item_place[items, 0])
    statements = {
        Reason.POPULAR_HERE: here | (is_near & is_listed & (people >= POPULAR_THERE)),
        Reason.NEARBY: is_near & is_listed,
        Reason.SIMILAR_ITEMS: (value("same_basket") > 0) | (value("beside_last") >= 1),
        Reason.SIMILAR_USERS: value("peers") >= 0.5,
        Reason.SIMILAR_TEXT: np.maximum(value("text_best"), value("embedding_best") - 0.3)
        > _ALIKE_TEXT,
        Reason.SIMILAR_ATTRIBUTES: value("token_items_4") > 0,
        Reason.UNUSED: people == 0,
        Reason.NEAR_USUAL: is_listed
        & (value("among_usual") > 0)
        & (value("from_usual") < _NEAR_USUAL_KM),
        Reason.DESCRIBED_USERS: value("alike_lift") > 0.5,
        Reason.POPULAR_IN_CONTEXT: in_context,
        Reason.TRENDING: lately & is_popular & (value("user_events") > 0),
        Reason.POPULAR: is_popular,
    }
    weaker = np.where(value("peers") > 0, Reason.SIMILAR_USERS, Reason.AVAILABLE)
    holds = np.stack([*statements.values()])
    first = np.array([*statements], np.int8)[holds.argmax(axis=0)]
    return np.where(holds.any(axis=0), first, weaker).astype(np.int8)


@kernel
def _people(
    events: CrowdEvents, start: Array, stop: Array, asked: Log, now: Array, items: Array
) -> Array:
    """(3, requests, k) different users, up to POPULAR_THERE: near here, in context and lately."""
    counts = np.zeros((3, *items.shape), np.int64)
    users = np.empty((3, POPULAR_THERE), np.int32)
    for n in range(len(items)):
        lat, lon = float(asked.lat[n]), float(asked.lon[n])
        east = KM_PER_DEGREE * math.cos(math.radians(lat))
        for place, item in enumerate(items[n]):
            users[:] = -1
            for row in range(stop[item] - 1, max(start[item], stop[item] - _ITEM_EVENTS) - 1, -1):
                is_old = events.time[row] == NO_TIME or events.time[row] < now[n] - _LATELY
                if (
                    (math.isnan(lat) or counts[0, n, place] == POPULAR_THERE)
                    and (not asked.context.shape[1] or counts[1, n, place] == POPULAR_THERE)
                    and (is_old or counts[2, n, place] == POPULAR_THERE)
                ):
                    break  # earlier events could change nothing
                given = same = 0
                for column, value in enumerate(asked.context[n]):
                    given += value >= 0
                    same += value >= 0 and value == events.context[row, column]
                is_here = km_squared(lat, lon, events.lat[row], events.lon[row], east) < _NEAR_KM**2
                is_late = not is_old and events.time[row] < now[n] + _LATELY
                for kind, holds in enumerate((is_here, given > 0 and same == given, is_late)):
                    size = counts[kind, n, place]
                    if (
                        holds
                        and size < POPULAR_THERE
                        and not contains(users[kind], events.user[row])
                    ):
                        users[kind, size], counts[kind, n, place] = events.user[row], size + 1
    return counts
