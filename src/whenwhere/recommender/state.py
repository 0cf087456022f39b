"""What all parts of `Recommender` share: the fitted model, its lock, and its plain facts."""

import threading
from typing import Any

import numpy as np
import polars as pl

from whenwhere.storage.fitted import Fitted


class State:
    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._names, self._history = fitted.coding.names, fitted.scorer.history
        self.lock = threading.RLock()  # a request sees all of a change, or none of it
        self._mark_retired()

    def _mark_retired(self) -> None:
        codes = self._names.items.codes(self.fitted.retired)
        self._retired = np.zeros(self._history.n_items, bool)
        self._retired[codes[codes >= 0]] = True

    @property
    def model(self) -> str:
        return self.fitted.model

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.fitted.settings)

    @property
    def repeats(self) -> bool:
        """Whether lists hold items that their user has had, unless a request says otherwise."""
        return self.fitted.repeats

    @property
    def users(self) -> pl.Series:
        with self.lock:
            return self._names.users.ids(np.arange(self._history.n_users), "user").drop_nulls()

    @property
    def items(self) -> pl.Series:
        """The items that can be recommended."""
        with self.lock:
            return self._names.items.ids(np.flatnonzero(~self._retired), "item")

    def user_key(self, user: Any) -> str:
        """The text under which a user is filed, or would be: the same for 42, 42.0 and "42"."""
        return self._names.users.key(user)
