"""The live state that every model shares: who has had what, and how popular each item is."""

import numpy as np

from whenwhere.data.log import NO_TIME, Catalogue, Log
from whenwhere.data.timelines import Spans, Timelines
from whenwhere.util.arrays import Array, with_room


class History:
    def __init__(self, log: Log, catalogue: Catalogue) -> None:
        self.n_users, self.n_items = catalogue.shape
        self._catalogue = Catalogue._make(part.copy() for part in catalogue)
        self._by_user = Timelines(log.user, log, self.n_users)
        self._popularity = np.bincount(log.item, log.weight, self.n_items).astype(np.float64)
        self.latest = int(log.time.max(initial=NO_TIME))

    @property
    def catalogue(self) -> Catalogue:
        """Views of the live tables: writing to them changes the attributes."""
        users, items, places = self._catalogue
        return Catalogue(users[: self.n_users], items[: self.n_items], places[: self.n_items])

    @property
    def popularity(self) -> Array:
        return self._popularity[: self.n_items]

    @property
    def by_user(self) -> Spans:
        return self._by_user.spans

    def everything(self) -> Log:
        return self._by_user.everything()

    def past(self, users: Array) -> Spans:
        """The events of each of these users. Code -1, an unknown user, has none."""
        events, start, stop = self.by_user
        first = start[users]
        return Spans(events, first, np.where(users < 0, first, stop[users]))

    def tokens_of(self, users: Array) -> Array:
        tokens = self._catalogue.user_tokens.take(users, axis=0)
        if tokens.size:
            tokens[users < 0] = -1
        return tokens

    def grow(self, n_users: int, n_items: int) -> None:
        users, items, places = self._catalogue
        self._catalogue = Catalogue(
            with_room(users, n_users, -1),
            with_room(items, n_items, -1),
            with_room(places, n_items, np.nan),
        )
        self._popularity = with_room(self._popularity, n_items)
        self._by_user.grow(n_users)
        self.n_users, self.n_items = n_users, n_items

    def observe(self, log: Log) -> None:
        self._by_user.add(log.user, log)
        np.add.at(self._popularity, log.item, log.weight)
        self.latest = int(log.time.max(initial=self.latest))

    def forget(self, user: int) -> None:
        self._by_user.clear(user)
        self._catalogue.user_tokens[user] = -1
        # Counted afresh, since subtraction would leave a trace of the user in rounding errors.
        rest = self.everything()
        self._popularity = np.bincount(rest.item, rest.weight, self.n_items).astype(np.float64)
        self.latest = int(rest.time.max(initial=NO_TIME))
