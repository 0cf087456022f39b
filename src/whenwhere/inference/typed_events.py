"""What types of event mean for every model's lists, whether or not the model reads them."""

import numpy as np

from whenwhere.data.event_types import DISLIKE
from whenwhere.data.history import History
from whenwhere.inference.scorer import Filters, Requests


def without_dislikes(history: History, requests: Requests, filters: Filters) -> Filters:
    """Also rules out each item whose latest event by the asking user is a dislike."""
    if not history.has_other_types or not (history.catalogue.type_flags & DISLIKE).any():
        return filters
    events, (request, rows) = requests.past.events, requests.past.flat()
    request, rows = request[::-1], rows[::-1]
    _, latest = np.unique(request << 32 | events.item[rows], return_index=True)
    disliked = latest[history.has_flag(events.event[rows[latest]], DISLIKE)]
    return filters.denying(request[disliked], events.item[rows[disliked]])


def as_untyped(history: History, requests: Requests, filters: Filters) -> tuple[Requests, Filters]:
    """The same requests for a scorer that takes every event as having had, and liked, its item."""
    if not history.has_other_types:
        return requests, filters
    return requests._replace(past=history.liked(requests.past)), denying_had(
        history, requests, filters
    )


def denying_had(history: History, requests: Requests, filters: Filters) -> Filters:
    """The same filters, with what `repeats=False` rules out listed for each request."""
    if filters.repeats:
        return filters
    had = history.had(requests.past)
    request, rows = had.flat()
    return filters.denying(request, had.events.item[rows])._replace(repeats=True)
