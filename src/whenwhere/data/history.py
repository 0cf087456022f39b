"""The live state that every model shares: who has had what, and how popular each item is."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from whenwhere.data.contexts import distinct_rows
from whenwhere.data.event_types import GOAL, HAD, NEGATIVE, has_flag
from whenwhere.data.log import NO_TIME, Catalogue, Log
from whenwhere.data.ordering import Rows, take_rows
from whenwhere.data.private_places import LEFT_PRIVATE, Extents, private_items
from whenwhere.data.timelines import Spans, Timelines
from whenwhere.util.arrays import Array, among, distinct, grouped, position_in_group, with_room
from whenwhere.util.jit import kernel


class Uses(NamedTuple):
    """Events with only the columns that an index of items' users needs."""

    user: Array
    item: Array
    time: Array


class History:
    def __init__(self, log: Log, catalogue: Catalogue) -> None:
        self.n_users, self.n_items = catalogue.shape
        self._catalogue = Catalogue._make(
            part.copy() for part in catalogue.with_room(*catalogue.shape)
        )
        self._by_user = Timelines(log.user, log, self.n_users)
        self._by_item: Timelines[Uses] | None = None
        self._popularity = np.bincount(log.item, self._interest(log), self.n_items).astype(float)
        self._people = np.zeros(self.n_items, np.int32)
        self._count_people(np.arange(self.n_users), 1)
        self.latest = int(log.time.max(initial=NO_TIME))
        self._extents: Extents | None = None
        if log.has_place:
            self._extend(self.by_user)

    @property
    def catalogue(self) -> Catalogue:
        """Views of the live tables: writing to them changes the attributes."""
        return self._catalogue.first(self.n_users, self.n_items)

    @property
    def popularity(self) -> Array:
        """How many occasions each item has been used on."""
        return self._popularity[: self.n_items]

    @property
    def people(self) -> Array:
        """How many different users each item has had."""
        return self._people[: self.n_items]

    @cached_property
    def private(self) -> Array | None:
        """Marks the items that only their one user may be offered. None if there are none."""
        items = private_items(self.catalogue, self.people, self.popularity, self._extents)
        marks = np.zeros(self.n_items, bool)
        marks[items] = True
        return marks if len(items) else None

    @cached_property
    def popular_from(self) -> int:
        """The users that an item needs to be called popular.

        That is enough to be among the top tenth of the used items, or among the top ten.
        """
        used = int(np.count_nonzero(self.people))
        at_least = np.cumsum(np.bincount(self.people)[:0:-1])  # items, from the most users down
        cut = len(at_least) - int(np.searchsorted(at_least, max(used // 10, 10)))
        return max(cut, min(used // 30, 3), 1)  # in a large catalogue, one or two is obscure

    @property
    def by_user(self) -> Spans[Log]:
        return self._by_user.spans

    @property
    def by_item(self) -> Spans[Uses]:
        """Built when it is first asked for, since only `similar` and its like need it."""
        if self._by_item is None:
            log = self.everything()
            self._by_item = Timelines(*self._uses(log), self.n_items)
        self._by_item.grow(self.n_items)
        return self._by_item.spans

    @property
    def has_other_types(self) -> bool:
        """Whether any type of event that the model knows is not a goal."""
        return _any_lacks(self._catalogue.type_flags.tobytes(), GOAL)

    def has_flag(self, event: Array, flag: int) -> Array:
        """Which of these codes of event types have a flag from `event_types`."""
        return has_flag(self._catalogue.type_flags, event, flag)

    def everything(self) -> Log:
        return self._by_user.everything()

    def past(self, users: Array) -> Spans[Log]:
        """The events of each of these users. Code -1, an unknown user, has none."""
        events, start, stop = self.by_user
        first = start[users]
        return Spans(events, first, np.where(users < 0, first, stop[users]))

    def had(self, past: Spans[Log]) -> Spans[Log]:
        """Only the events that count as having had their item. With a goal, a view does not."""
        if not self.has_other_types:
            return past
        return past.keep(lambda rows: self.has_flag(past.events.event[rows], HAD))

    def liked(self, past: Spans[Log]) -> Spans[Log]:
        """Without the events that are signs against their item."""
        if not (self._catalogue.type_flags & NEGATIVE).any():
            return past
        return past.keep(lambda rows: ~self.has_flag(past.events.event[rows], NEGATIVE))

    def tokens_of(self, users: Array) -> Array:
        tokens = self._catalogue.user_tokens.take(users, axis=0)
        if tokens.size:
            tokens[users < 0] = -1
        return tokens

    def grow(self, n_users: int, n_items: int) -> None:
        if (n_users, n_items) != (self.n_users, self.n_items):
            self._catalogue = self._catalogue.with_room(n_users, n_items)
            self._popularity = with_room(self._popularity, n_items)
            self._people = with_room(self._people, n_items)
            self._by_user.grow(n_users)
            self.n_users, self.n_items = n_users, n_items
            self._changed()

    def reserve(self) -> None:
        """See `Timelines.reserve`. A server calls it before it answers."""
        self._by_user.reserve()

    def observe(self, log: Log) -> None:
        """Follow an update: these events, and any attributes that were written before."""
        self._changed()
        if self._extents is not None or log.has_place:
            self._extend(Spans(log, np.zeros(1, np.int64), np.array([log.size])))
        users = distinct(log.user)
        self._count_people(users, -1)
        self._by_user.add(log.user, log)
        self._count_people(users, 1)
        np.add.at(self._popularity, log.item, self._interest(log))
        if self._by_item is not None:
            self._by_item.add(*self._uses(log))
        self.latest = int(log.time.max(initial=self.latest))

    def withdraw(self, log: Log) -> Log:
        """Take out one stored event for each of these, and return those that were found.

        Pass the result to `Scorer.withdraw`.
        """
        users, since = distinct(log.user), int(log.time.min(initial=self.latest))
        self._count_people(users, -1)
        gone = self._by_user.remove(users, since, lambda held, rows: one_to_one(held, rows, log))
        self._count_people(users, 1)
        np.subtract.at(self._popularity, gone.item, self._interest(gone))
        self._popularity[gone.item[self._people[gone.item] == 0]] = 0  # whatever rounding left
        if self._by_item is not None:
            items, uses = self._uses(gone)
            self._by_item.remove(
                distinct(items), since, lambda held, rows: one_to_one(held, rows, uses)
            )
        self._changed()
        if gone.has_place:
            self._extents = None
            self._extend(self.by_user)
        if self.latest in gone.time:
            events, start, stop = self.by_user
            self.latest = int(events.time[stop[stop > start] - 1].max(initial=NO_TIME))
        return gone

    def forget(self, user: int) -> Log:
        """Take out a user's attributes and events. Pass the events to `Scorer.forget`."""
        self._catalogue.user_tokens[user] = -1
        events, start, stop = self.by_user
        own = events.take(np.arange(start[user], stop[user]))
        if self.private is not None:
            self._catalogue.item_access[own.item[self.private[own.item]]] |= LEFT_PRIVATE
        return self.withdraw(own)

    def _changed(self) -> None:
        for derived in ("private", "popular_from"):
            vars(self).pop(derived, None)

    def _extend(self, spans: Spans[Log]) -> None:
        self._extents = self._extents or Extents(self.n_items)
        self._extents.extend(spans, self.n_items)

    def _interest(self, log: Log) -> Array:
        """The occasions that each row stands for, and 0 for a sign against its item."""
        if not self.has_other_types:
            return log.occasions
        return log.occasions * ~self.has_flag(log.event, NEGATIVE)

    def _uses(self, log: Log) -> tuple[Array, Uses]:
        kept = self._interest(log) > 0
        return log.item[kept], Uses(log.user[kept], log.item[kept], log.time[kept])

    def _count_people(self, users: Array, sign: int) -> None:
        events, start, stop = self.past(users)
        count_once_per_user(events.item, start, stop, sign, self._people)


@lru_cache(maxsize=64)
def _any_lacks(type_flags: bytes, flag: int) -> bool:
    """Remembered, since every request asks several times."""
    return not all(flags & flag for flags in type_flags)


@kernel
def count_once_per_user(items: Array, start: Array, stop: Array, sign: int, counts: Array) -> None:
    """Add `sign` to the count of each item in each span of `items`, once for a span."""
    seen = np.zeros(len(counts), np.bool_)
    for n in range(len(start)):
        for item in items[start[n] : stop[n]]:
            if not seen[item]:
                counts[item] += sign
                seen[item] = True
        for item in items[start[n] : stop[n]]:
            seen[item] = False


def one_to_one(events: Rows, rows: Array, wanted: Rows) -> Array:
    """Marks one of these rows of `events` for each wanted event that equals it."""
    marks = among(events.user[rows], wanted.user)
    held, size = take_rows(events, rows[marks]), np.count_nonzero(marks)
    names = [
        name for name in ("user", "item", "time", "id", "event", "weight") if hasattr(held, name)
    ]
    columns = [np.append(getattr(held, name), getattr(wanted, name)) for name in names]
    _, kind = distinct_rows(np.column_stack([c.view(f"i{c.itemsize}") for c in columns]))
    order, occurrence = grouped(kind[:size]), np.empty(size, np.int64)
    occurrence[order] = position_in_group(np.bincount(kind[:size]))
    marks[marks] = occurrence < np.bincount(kind[size:], minlength=len(kind))[kind[:size]]
    return marks
