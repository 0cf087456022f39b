"""The scorer that most models end as: a vector per user and per item."""

from dataclasses import dataclass, field

import numpy as np

from whenwhere.data.event_types import NEGATIVE
from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.inference.reasons import Reason
from whenwhere.inference.scorer import (
    Filters,
    Ranked,
    Requests,
    Scorer,
    require,
    with_repeats_marked,
)
from whenwhere.inference.scorers.fold_in import learn_mapping, mapped, summarise
from whenwhere.inference.scorers.pair_networks import Link
from whenwhere.inference.search import approximate
from whenwhere.inference.search.approximate import Quantised
from whenwhere.inference.search.exact import product
from whenwhere.inference.search.strategy import Search
from whenwhere.util.arrays import Array, unit_rows, with_room
from whenwhere.util.jit import kernel
from whenwhere.util.processes import openmp_runtimes_clash


def _empty() -> Array:
    return np.empty((0, 0), np.float32)


@dataclass
class Vectors(Scorer):
    """Scores are dot products. Users with new events, new users and new items are folded in."""

    users: Array  # (users, width)
    items: Array  # (items, width)
    user_events: Array  # how many events each had in training
    item_events: Array
    # From `finish`: maps from summaries to vectors, and what the first gave each user in training.
    user_mapping: Array = field(default_factory=_empty)
    item_mapping: Array = field(default_factory=_empty)
    explained: Array = field(default_factory=_empty)
    link: Link | None = None
    largest_count: float = 0  # if scores predict counts, what a score of 1 stands for
    index: Quantised | None = None  # from `finish`, for a very large catalogue

    @staticmethod
    def trained_on(log: Log, users: Array, items: Array) -> "Vectors":
        user_events = np.bincount(log.user, minlength=len(users))
        item_events = np.bincount(log.item, minlength=len(items))
        users, items = (
            np.where(events[:, None] > 0, vectors, 0).astype(np.float32)
            for vectors, events in ((users, user_events), (items, item_events))
        )
        return Vectors(users, items, user_events, item_events)

    def attach(self, history: History) -> None:
        super().attach(history)
        width = self.items.shape[1]
        require(
            self.users.shape == (len(self.user_events), width),
            len(self.items) == len(self.item_events) <= history.n_items,
            self.users.dtype == self.items.dtype == np.float32,
            self.user_mapping.shape == self.item_mapping.shape in ((0, 0), (width + 1, width)),
        )
        if self.link is not None:
            self.link.check(width)
        if self.index is not None:
            self.index.check(*self.items.shape)
        self._weights = np.where(
            self.item_events > 0, np.maximum(self.item_events, 1) ** -0.5, 0
        ).astype(np.float32)
        self._items, self._unscored = self.items, self.item_events == 0
        index = None if openmp_runtimes_clash() else self.index  # the index needs Faiss
        self.search = Search(self.items, self.item_events > 0, index)
        self._columns = self.items.T.copy() if self.link else _empty()
        self._fans: dict[int, Array] = {}  # of each new item: summed user directions, then a count
        if (
            self.item_mapping.size
            and history.popularity[self.untrained(np.arange(history.n_items))].any()
        ):
            self.observe(history.everything())

    def finish(self) -> None:
        self.learn_folding()
        self._build_index()

    def learn_folding(self) -> None:
        summaries = summarise(self.history.by_user, self.items, self._weights)[: len(self.users)]
        self.user_mapping = learn_mapping(summaries, self.users)
        self.explained = (summaries @ self.user_mapping).astype(np.float16)
        fans = self.history.everything().counts(len(self.users), len(self.items)).T @ unit_rows(
            self.users
        )
        summaries = np.column_stack([unit_rows(fans), self.item_events > 0]).astype(np.float32)
        self.item_mapping = learn_mapping(summaries, self.items)

    def _build_index(self) -> None:
        is_large = np.count_nonzero(self.item_events) >= approximate.FROM_ITEMS
        if is_large and self.link is None and not openmp_runtimes_clash():
            users = np.flatnonzero(self.user_events)
            users = users[:: len(users) // 300 + 1]
            past, filters = self.history.past(users), Filters.of(len(users), True, self._unscored)
            best, _ = self.search.exact(self.users[users], past, filters, approximate.K)
            self.index = self.search.index = Quantised.of(self.items, self.users[users], best)

    def untrained(self, items: Array) -> Array:
        return np.asarray(
            (items >= len(self.items)) | (self.item_events.take(items, mode="clip") == 0)
        )

    def item_vectors(self, items: Array) -> Array:
        """Trained or folded in; zeros where neither."""
        return np.where(
            items[:, None] < len(self._items),
            self._items.take(items, axis=0, mode="clip"),
            np.float32(0),
        )

    def observe(self, log: Log) -> None:
        new = log.take(self.untrained(log.item) & (log.user < len(self.users)))
        is_interest = ~self.history.has_flag(new.event, NEGATIVE)
        new = new.take((self.user_events[new.user] > 0) & is_interest)
        if not new.size:
            return
        items, which = np.unique(new.item, return_inverse=True)
        sums = np.zeros((len(items), self.users.shape[1] + 1))
        np.add.at(
            sums,
            which,
            np.column_stack([unit_rows(self.users[new.user]), np.ones(new.size)])
            * new.occasions[:, None],
        )
        for row, item in enumerate(items.tolist()):
            sums[row] = self._fans[item] = self._fans.get(item, 0) + sums[row]
        summaries = np.column_stack([unit_rows(sums[:, :-1]), np.ones(len(items))]).astype(
            np.float32
        )
        if self._items is self.items:
            self._items = self.items.copy()
        self._items = with_room(self._items, int(items[-1]) + 1)
        self._unscored = with_room(self._unscored, len(self._items), True)
        # One or two users say little about an item, so its vector starts short.
        self._items[items] = mapped(summaries, self.item_mapping) * (
            sums[:, -1:] / (sums[:, -1:] + 1)
        )
        self._unscored[items] = False
        self.search.vectors = self._items
        self.search.folded = np.union1d(self.search.folded, items).astype(np.int32)
        if self.link is not None:
            if self._columns.shape[1] < len(self._items):
                self._columns = self._items.T.copy()
            self._columns[:, items] = self._items[items].T

    def withdraw(self, log: Log) -> None:
        if self.untrained(log.item).any():  # their vectors came from these events
            self.attach(self.history)

    def forget(self, user: int, events: Log) -> None:
        if user < len(self.users):
            self.users[user] = self.explained[user] = self.user_events[user] = 0
        self.withdraw(events)

    def queries(self, requests: Requests) -> Array:
        """Each request's vector; zeros where nothing is known to make one from."""
        user, past = requests.asked.user, requests.past
        vectors, trained, changed = _look_up(
            self.users, self.user_events, user, past.start, past.stop
        )
        if len(changed) and self.user_mapping.size:
            events = past.stop - past.start
            folded = mapped(
                summarise(past.take(changed), self.items, self._weights), self.user_mapping
            )
            # What training knew beyond the fold-in fades as new events outnumber the old.
            extra = vectors[changed] - self.explained.take(user[changed], axis=0, mode="clip")
            share = np.minimum(trained[changed] / np.maximum(events[changed], 1), 1)
            vectors[changed] = folded + share[:, None] * extra
        return vectors

    def block_size(self) -> int:
        return 256 if self.link is None else super().block_size()

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        queries = self.queries(requests)
        if self.link is None:
            best, scores = self.search.best(queries, requests.past, filters, k)
        else:
            size = min(len(self._items), self.history.n_items)
            table = np.stack([self.link.scores(query, self._columns)[:size] for query in queries])
            table[:, self._unscored[:size]] = table[~queries.any(axis=1)] = -np.inf
            best, scores = filters.best(table, requests.past, k)
        return with_repeats_marked(
            Ranked.because(Reason.SIMILAR_USERS, best, scores), requests.past, filters
        )

    def predict(self, requests: Requests, request: Array, items: Array) -> Array:
        """The scores of each row of `items`, for that row's `request`."""
        queries = self.queries(requests)[request]
        vectors = self.item_vectors(items.ravel()).reshape(*items.shape, -1)
        if self.link is None:
            return np.asarray(np.einsum("nd,ncd->nc", queries, vectors))
        pairs = zip(queries, vectors, strict=True)
        return np.stack([self.link.scores(query, theirs.T.copy()) for query, theirs in pairs])

    def similar(self, item: int) -> Array:
        if item >= len(self._items) or self._unscored[item]:
            return super().similar(item)
        likeness = cosines(self._items[: self.history.n_items], item)
        return np.where(self._unscored[: len(likeness)], -1, likeness)


@kernel
def cosines(vectors: Array, item: int) -> Array:
    """Of every row with one of them. Rows of zeros get 0."""
    result, length = np.empty(len(vectors), np.float32), product(vectors[item], vectors[item])
    for row in range(len(vectors)):
        lengths = max(np.sqrt(length * product(vectors[row], vectors[row])), 1e-24)
        result[row] = product(vectors[row], vectors[item]) / lengths
    return result


@kernel
def _look_up(
    table: Array, events: Array, users: Array, start: Array, stop: Array
) -> tuple[Array, Array, Array]:
    """Trained vectors or zeros, the events behind each, and the rows whose past
    has changed since.
    """
    vectors, trained = (
        np.zeros((len(users), table.shape[1]), np.float32),
        np.zeros(len(users), np.int64),
    )
    changed, size = np.empty(len(users), np.int64), 0
    for row, user in enumerate(users):
        if 0 <= user < len(table) and events[user]:
            trained[row] = events[user]
            for column in range(table.shape[1]):
                vectors[row, column] = table[user, column]
        changed[size] = row
        size += stop[row] - start[row] != trained[row]
    return vectors, trained, changed[:size]
