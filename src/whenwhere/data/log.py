"""Events as columns of integer codes: the only form that models see."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from whenwhere.data.ordering import time_order
from whenwhere.data.schema import NO_OFFSET as NO_OFFSET
from whenwhere.data.schema import NO_TIME as NO_TIME
from whenwhere.data.schema import STORED
from whenwhere.util.arrays import Array, with_room

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
TYPE_SLOTS = 256  # one for events without a type, then one for each type; the last serves the rest
# Each column's value where nothing is known, in the column's type.
BLANKS = {name: np.dtype(column.dtype).type(column.blank) for name, column in STORED.items()}
_ONE_BLANK = {name: np.array([blank]) for name, blank in BLANKS.items()}


class Log(NamedTuple):
    """One row per event. Requests use the same columns, without an item. See `schema`."""

    user: Array
    item: Array
    weight: Array  # the count as it was given; see `occasions`
    time: Array  # nanoseconds since 1970, UTC
    offset: Array  # seconds that the local clock is ahead of UTC
    lat: Array
    lon: Array
    id: Array  # a hash of the event's own id; 0 where it has none
    event: Array  # the code of its type; -1 where it has none
    context: Array  # (rows, categorical context columns); -1 where not known

    @staticmethod
    def of(rows: int, context: Array | None = None, **columns: Array) -> "Log":
        """A log from the columns that are known."""
        filled = [
            np.ascontiguousarray(columns[name], BLANKS[name].dtype)
            if name in columns
            else _ONE_BLANK[name].repeat(rows)
            for name in Log._fields[:-1]
        ]
        codes = np.empty((rows, 0)) if context is None else context
        return Log._make([*filled, np.ascontiguousarray(codes, np.int32)])

    @staticmethod
    def joined(logs: Sequence["Log"]) -> "Log":
        return Log._make(np.concatenate(columns) for columns in zip(*logs, strict=True))

    @property
    def size(self) -> int:
        return len(self.user)

    @property
    def has_time(self) -> bool:
        return bool((self.time != NO_TIME).any())

    @property
    def has_place(self) -> bool:
        return not np.isnan(self.lat).all()

    @property
    def occasions(self) -> Array:
        """How many uses each row stands for. A row with a time is one, whatever its count."""
        return np.where(self.time == NO_TIME, self.weight, np.float32(1))

    def take(self, rows: Array | slice) -> "Log":
        if isinstance(rows, slice):
            return Log._make(column[rows] for column in self)
        if np.asarray(rows).dtype == bool:
            rows = np.arange(self.size)[rows]  # refuses a mask of another length
        return Log._make(column.take(rows, axis=0) for column in self)

    def known_columns(self) -> dict[str, Array]:
        """The columns of the schema that are not blank throughout."""
        return {
            name: column
            for name, column in zip(self._fields[:-1], self, strict=False)
            if not np.array_equal(column, _ONE_BLANK[name].repeat(self.size), equal_nan=True)
        }

    def without(self, *columns: str) -> "Log":
        """The same events with nothing known in these columns."""
        return self._replace(**{name: np.full(self.size, BLANKS[name]) for name in columns})

    def without_context(self) -> "Log":
        """The same events with no clock, place or context."""
        return self.without("offset", "lat", "lon")._replace(context=self.context[:, :0])

    def order(self, keys: Array | None = None) -> Array:
        """The rows in time order, within each key if keys are given. See `time_order`."""
        return time_order(self, keys)

    def hour_of_week(self) -> Array:
        """Local hours since Monday 00:00; NaN where the clock is not known."""
        local = (
            self.time + self.offset.astype(np.int64) * SECOND + 3 * DAY
        )  # 1970 began on Thursday
        return np.where(self.offset == NO_OFFSET, np.nan, local % (7 * DAY) / HOUR)

    def counts(self, n_users: int, n_items: int) -> "csr_array":
        """The sparse users x items matrix of summed occasions, with sorted rows."""
        from scipy.sparse import csr_array

        return csr_array((self.occasions, (self.user, self.item)), shape=(n_users, n_items))

    def repeat_share(self) -> float:
        """The share of occasions on which a user came back to an item."""
        pairs = np.sort(self.user.astype(np.int64) << 32 | self.item)
        distinct = 1 + np.count_nonzero(np.diff(pairs))
        return 1 - int(distinct) / float(np.maximum(self.occasions, 1).sum(dtype=np.float64))


class Catalogue(NamedTuple):
    """What is known of users and items apart from their events. One row per code."""

    user_tokens: Array  # (users, slots) codes of attribute values; -1 in unused slots
    item_tokens: Array  # (items, slots)
    item_place: Array  # (items, 2) latitude and longitude; NaN where not known
    # (TYPE_SLOTS,) what each type of event means, by its code plus 1. See `event_types`.
    type_flags: Array = np.full(TYPE_SLOTS, 3, np.int8)
    # The rest may be given with no rows, which `with_room` fills.
    item_access: Array = np.empty(0, np.int8)  # see `private_places`
    item_terms: Array = np.empty((0, 0), np.int32)  # (items, slots) of its text; see `item_text`
    item_embedding: Array = np.empty((0, 0), np.float32)  # (items, width) of length 1, or zeros

    @staticmethod
    def bare(n_users: int, n_items: int) -> "Catalogue":
        return Catalogue(
            np.empty((n_users, 0), np.int32),
            np.empty((n_items, 0), np.int32),
            np.full((n_items, 2), np.nan, np.float32),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_tokens), len(self.item_tokens)

    def first(self, n_users: int, n_items: int) -> "Catalogue":
        """Views of the first rows."""
        return Catalogue(
            self.user_tokens[:n_users],
            self.item_tokens[:n_items],
            self.item_place[:n_items],
            self.type_flags,
            self.item_access[:n_items],
            self.item_terms[:n_items],
            self.item_embedding[:n_items],
        )

    def with_room(self, n_users: int, n_items: int) -> "Catalogue":
        """With at least this many rows. Nothing is known of the new ones."""
        return Catalogue(
            with_room(self.user_tokens, n_users, -1),
            with_room(self.item_tokens, n_items, -1),
            with_room(self.item_place, n_items, np.nan),
            self.type_flags,
            with_room(self.item_access, n_items),
            with_room(self.item_terms, n_items, -1),
            with_room(self.item_embedding, n_items),
        )


class Dataset(NamedTuple):
    """All that a model sees."""

    log: Log
    catalogue: Catalogue
