"""How alike items are by the users that they share, at a cost that does not grow with the log."""

import numpy as np

from whenwhere.data.history import History, count_once_per_user
from whenwhere.util.arrays import Array, distinct

# Of an item's users' events, about this many are read. Past that, a sample of the users stands in.
_MOST_EVENTS = 200_000


def shared_user_cosine(history: History, item: int) -> Array:
    """For every item, the cosine between its set of users and this item's."""
    uses, start, stop = history.by_item
    users = distinct(uses.user[start[item] : stop[item]])
    past = history.past(users)
    sample = past.take(slice(None, None, 1 + int((past.stop - past.start).sum()) // _MOST_EVENTS))
    shared = np.zeros(history.n_items, np.int32)
    count_once_per_user(sample.events.item, sample.start, sample.stop, 1, shared)
    scale = np.float32(len(users) ** 0.5 / max(len(sample.start), 1))
    cosine = shared.astype(np.float32) / np.sqrt(np.maximum(history.people, 1), dtype=np.float32)
    return np.minimum(cosine * scale, 1)
