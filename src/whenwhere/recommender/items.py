"""The part of `Recommender` that is asked about items, and not for a user's list."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from whenwhere.errors import WhenwhereError
from whenwhere.inference.arguments import checked_k, id_list, is_table
from whenwhere.inference.audience import Audience
from whenwhere.inference.fields import POSITION, field_columns
from whenwhere.inference.filters import blocked_items
from whenwhere.inference.query import documented, query_within
from whenwhere.recommender.overview import item_places
from whenwhere.recommender.state import State
from whenwhere.recommender.turns import SHORT_TURN, Turns
from whenwhere.util.arrays import Array
from whenwhere.util.topk import top_k


class UnknownItem(WhenwhereError):
    """A call names an item that the model does not hold."""


class AboutItems(State):
    @documented("items")
    def similar(self, item: Any, k: int = 10, **arguments: Any) -> pl.DataFrame:
        """The items most like one item.

        Args:
            item: The item to match.
            k: The most items to list. Items that are not known to be alike are left out.
            **arguments

        Returns:
            A frame of `item`, `score` and any `fields`, most alike first.

        Raises:
            WhenwhereError: The item is unknown, or an argument makes no sense.
        """
        query, k = query_within(("items",), **arguments), checked_k(k)
        if is_table(query.deny):
            raise WhenwhereError("Here deny takes item ids, not a table. Pass its column of items.")
        with self.lock:
            code = self._known_item(item)
            blocked = blocked_items(self.fitted.coding, self._history, query, self._retired)
            if query.allow is None and self._history.private is not None:
                blocked = blocked | self._history.private
            likeness = np.zeros((1, self._history.n_items), np.float32)
            known = self.fitted.scorer.similar(code)
            likeness[0, : len(known)] = known
            likeness[0, code] = 0
            items, scores = top_k(likeness, blocked, min(k, self._history.n_items))
            items, scores = items[scores > 0], scores[scores > 0]
            columns = [self._names.items.ids(items, "item"), pl.Series("score", scores)]
            return pl.DataFrame(columns + self._fields(query.fields, items))

    def audience(self, item: Any, k: int = 10, *, repeats: bool | None = None) -> pl.DataFrame:
        """The users most likely to want an item.

        Args:
            item: The item to offer.
            k: The most users to list.
            repeats: Whether users who have had it may appear. Default: follow the log.

        Returns:
            A frame of `user` and `score`, likeliest first. Scores compare across users.

        Raises:
            WhenwhereError: The item is unknown, or an argument makes no sense.
        """
        k, repeats = checked_k(k), self.repeats if repeats is None else repeats
        if not isinstance(repeats, bool | np.bool_):
            raise WhenwhereError(f"Here repeats must be True, False or None, not {repeats!r}.")
        with self.lock:
            audience = Audience(
                self.fitted.scorer, self.fitted.coding.labels, self._known_item(item)
            )
        audience.add(slice(0))  # so that a first call compiles its code without the lock
        for users in Turns(SHORT_TURN, first=256, most=2**16).slices(audience.n_users):
            with self.lock:
                audience.add(users)
        nobody = np.zeros(audience.n_users, bool)
        codes, scores = top_k(audience.scores(repeats)[None], nobody, min(k, audience.n_users))
        with self.lock:
            ids = self._names.users.ids(codes[codes >= 0], "user")
        # A user who was forgotten meanwhile has no id.
        kept = ids.is_not_null()
        return pl.DataFrame([ids.filter(kept), pl.Series("score", scores[codes >= 0]).filter(kept)])

    def _known_item(self, item: Any) -> int:
        code = self._names.items.code(item)
        if code < 0:
            raise UnknownItem(f"The model knows no item {item!r}. Add it with update first.")
        return code

    @property
    def item_attributes(self) -> list[str]:
        """The names that `where` and `fields` take."""
        with self.lock:
            return self.fitted.coding.labels.titles

    def describe(self, items: Any, fields: Any = None) -> pl.DataFrame:
        """The attributes of some items, retired or not.

        Args:
            items: Item ids.
            fields: The attributes to return. Default: all, and `lat` and `lon` if any is known.

        Returns:
            A frame of `item` and the attributes, with one row for each of `items`.

        Raises:
            WhenwhereError: An item or a field is unknown.
        """
        with self.lock:
            codes = np.array([self._known_item(item) for item in id_list(items)], np.int32)
            if fields is None:
                placed = not np.isnan(self._history.catalogue.item_place[codes]).all()
                fields = [*self.item_attributes, *POSITION * placed]
            return pl.DataFrame(
                [self._names.items.ids(codes, "item"), *self._fields(fields, codes)]
            )

    def item(self, item: Any) -> dict[str, Any]:
        """What is held about one item: `item`, whether it is `retired`, and its `attributes`.

        Raises:
            WhenwhereError: The item is unknown.
        """
        with self.lock:
            code = self._known_item(item)
            codes, labels = np.array([code]), self.fitted.coding.labels
            columns = [each.typed(codes).alias(each.title) for each in labels.attributes.values()]
            columns += self._fields(POSITION, codes)
            known, retired = self._names.items.values([code])[0], bool(self._retired[code])
        cells = [(column.name, column.to_list()[0]) for column in columns]
        attributes = {name: value for name, value in cells if value is not None}
        return {"item": known, "retired": retired, "attributes": attributes}

    def places(self, items: Sequence[Any], user: Any = None) -> list[list[float] | None]:
        """Each item's [lat, lon]: as listed, or else where its events are, or else None.

        Of a large log only a sample is looked at, which always holds the events of `user`.
        """
        with self.lock:
            codes = self._names.items.codes(items)
            found = item_places(self._history, codes, self._names.users.code(user))
        return [None if np.isnan(place[0]) else place for place in found.tolist()]

    def _private(self, items: Any) -> list[int]:
        private = self._history.private
        return [] if private is None else np.flatnonzero(private[items]).tolist()

    def private_among(self, items: Any) -> list[int]:
        """The positions in this list of the items that only their one user may be offered."""
        with self.lock:
            return self._private([self._known_item(item) for item in id_list(items)])

    def _fields(self, names: Any, items: Array) -> list[pl.Series]:
        if names is None:
            return []
        return field_columns(self.fitted.coding.labels, self._history, names, items)
