"""Keeping private places out of other people's lists. `data/private_places` says which they are."""

import numpy as np

from whenwhere.data.history import History
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.util.arrays import distinct


def without_others_places(history: History, requests: Requests, filters: Filters) -> Filters:
    """Also rules out each private item, except for the request whose past it is in."""
    private = history.private
    if filters.allows_private or private is None:
        return filters
    past, blocked = requests.past, filters.blocked | private
    if requests.size == 1:
        items = past.events.item[past.start[0] : past.stop[0]]
        blocked.put(items, filters.blocked.take(items))
        return filters._replace(blocked=blocked)
    request, rows = past.flat()
    items = past.events.item[rows]
    is_own = private[items]
    request, items = request[is_own], items[is_own]
    # `blocked` holds for every request, so it cannot take the items that any of them may have.
    blocked[items] = filters.blocked[items]
    filters = filters._replace(blocked=blocked)
    owned = distinct(items)
    foreign = np.ones((requests.size, len(owned)), bool)
    foreign[request, np.searchsorted(owned, items)] = False
    request, column = np.nonzero(foreign)
    return filters.denying(request, owned[column])
