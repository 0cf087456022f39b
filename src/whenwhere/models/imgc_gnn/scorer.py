"""Scoring the catalogue for a user in a context."""

from dataclasses import dataclass

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.graphs.sparse import Sparse
from whenwhere.inference.accumulator import FIRST
from whenwhere.inference.lookups import NEVER
from whenwhere.inference.own_reasons import with_own_reasons
from whenwhere.inference.reasons import POPULAR_THERE, Reason
from whenwhere.inference.scorer import (
    Filters,
    Ranked,
    Requests,
    Scorer,
    require,
)
from whenwhere.inference.scorers.fold_in import mapped
from whenwhere.inference.scorers.vectors import Vectors, cosines
from whenwhere.models.imgc_gnn import counts as c
from whenwhere.models.imgc_gnn.grid import Grid
from whenwhere.models.imgc_gnn.head import Head
from whenwhere.models.imgc_gnn.tower import Tower
from whenwhere.util.arrays import Array, with_room


@dataclass
class ImgcGnnScorer(Scorer):
    warm: Vectors  # users and items with events; it folds new events in
    contexts: Array  # (contexts, d)
    towers: dict[str, Tower]  # for a user, context or item that has no vector there
    grid: Grid
    head: Head
    item_users: Array
    in_context: Sparse | None  # users per context and item; None if counts are off
    largest_count: float  # of one (user, context, item): what a prediction of 1 stands for
    implicit_share: float

    def attach(self, history: History) -> None:
        super().attach(history)
        self.warm.attach(history)
        others, self._index = self.in_context, None
        require(self.grid.contexts.shape[1] == 2 + history.by_user.events.context.shape[1])
        if others is not None:
            require(
                others.is_sound(),
                others.n_rows == len(self.grid.contexts),
                others.n_columns <= history.n_items,
            )
            self._index = c.CountIndex(history, self.grid, others)
        self._items = np.empty((0, self.contexts.shape[1]), np.float32)
        self._parts = np.empty((len(self.head.bias), 0), np.float32)
        self._popular = np.empty(0, np.float32)
        self._ready = 0
        self._refresh(np.empty(0, np.int64))

    def finish(self) -> None:
        self.warm.learn_folding()

    def observe(self, log: Log) -> None:
        self.warm.observe(log)
        if self._index is not None:
            self._index.observe(log)
        self._refresh(log.item)

    def describe(self, role: str, codes: Array) -> None:
        if role == "item":
            if self._index is not None:
                self._index.describe()
            self._refresh(codes)

    def withdraw(self, log: Log) -> None:
        self.warm.withdraw(log)
        if self._index is not None:
            self._index.withdraw(log)
        self._refresh(log.item)

    def forget(self, user: int, events: Log) -> None:
        self.warm.forget(user, events.take(slice(0)))
        self.towers["user"].forget(user)
        self.withdraw(events)

    def _refresh(self, changed: Array) -> None:
        """Bring the vectors and first-layer parts of these items, and of any
        new ones, up to date.
        """
        n_items = self.history.n_items
        items = np.union1d(changed, np.arange(self._ready, n_items)).astype(np.int64)
        if n_items > len(self._items):
            self._items = with_room(self._items, n_items)
            self._popular = with_room(self._popular, n_items)
            self._parts = np.pad(
                self._parts, ((0, 0), (0, len(self._items) - self._parts.shape[1]))
            )
        vectors, new = self.warm.item_vectors(items), self.warm.untrained(items)
        if new.any():
            # Attributes say most about a new item until it has a few events.
            events = self.history.popularity[items[new], None] * vectors[new].any(
                axis=1, keepdims=True
            )
            described = self.towers["item"].embed(self.history.catalogue.item_tokens[items[new]])
            vectors[new] += (described - vectors[new]) * (3 / (3 + events))
        # A new item's users are not counted, so they are guessed from its events.
        users = np.where(
            new, np.sqrt(self.history.popularity[items]), self.item_users.take(items, mode="clip")
        )
        totals = c.squash_totals(np.column_stack([self.history.popularity[items], users]))
        self._popular[items] = (totals * self.head.for_strangers).sum(axis=1)
        self._items[items], self._ready = vectors, n_items
        self._parts[:, items] = mapped(
            np.hstack([vectors, totals]), np.vstack([self.head.item, self.head.totals[1:]])
        ).T

    def block_size(self) -> int:
        return 32

    def _vectors(self, requests: Requests, parts: Array, contexts: Array) -> tuple[Array, Array]:
        users, in_context = self.warm.queries(requests), self.contexts[contexts]
        for row in np.flatnonzero(~users.any(axis=1)):
            users[row] = self.towers["user"].embed(requests.tokens[row : row + 1])[0]
        for row in np.flatnonzero(contexts < 0):
            in_context[row] = self.towers["context"].embed(self.grid.tokens(parts[row : row + 1]))[
                0
            ]
        return users, in_context

    def scores(self, requests: Requests) -> tuple[Array, Array]:
        """(requests, items) scores, and the reason for each."""
        head, past, n_items = self.head, requests.past, self.history.n_items
        parts = self.grid.parts(requests.asked)
        contexts = self.grid.find(parts)
        users, in_context = self._vectors(requests, parts, contexts)
        activity = c.squash_totals(past.stop - past.start)[:, None]
        inputs = np.hstack([users, in_context, activity])
        asking = mapped(inputs, np.vstack([head.user, head.context, head.totals[:1]])) + head.bias
        scores = np.empty((requests.size, n_items), np.float32)
        described = (requests.tokens >= 0).any(axis=1)
        usual = np.select(
            [past.stop > past.start, described],
            [Reason.SIMILAR_USERS, Reason.DESCRIBED_USERS],
            Reason.POPULAR,
        )
        reasons = np.repeat(usual.astype(np.int8)[:, None], n_items, axis=1)
        accumulator, counts = c.new_accumulator(), self._index.counts if self._index else None
        for row in range(requests.size):
            scores[row] = head.upper(self._parts, asking[row], n_items)
            if counts is not None:
                span = np.array(
                    [
                        past.start[row],
                        past.stop[row],
                        past.stop[row],
                        -1,
                        requests.asked.user[row],
                        NEVER,
                    ]
                )
                c.count(counts, past.events, span, parts[row], contexts[row], accumulator)
                items, sums = (
                    accumulator.keys[FIRST : accumulator.size[0]],
                    accumulator.sums[FIRST : accumulator.size[0], : c.N_COUNTS],
                )
                counted = self._parts.take(items, axis=1) + head.counts.T @ c.squash(sums).T
                scores[row, items] = head.upper(counted, asking[row], len(items))
                reasons[row, items] = _reasons(sums, usual[row])
            if past.stop[row] == past.start[row]:
                scores[row] += self._popular[:n_items]
            if head.product:
                scores[row] += self._items[:n_items] @ (
                    (users[row] + in_context[row]) * np.float32(head.product)
                )
        return scores, reasons

    def predict(self, requests: Requests, request: Array, items: Array) -> Array:
        """The scores of each row of `items`, for that row's `request`."""
        return np.asarray(self.scores(requests)[0][request[:, None], items])

    def rank(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        # With no events, attributes or place to go on, the network does no better than popularity.
        known = (requests.past.stop > requests.past.start) | (requests.tokens >= 0).any(axis=1)
        known |= ~np.isnan(requests.asked.lat)
        if known.all():
            return self._rank_known(requests, filters, k)
        shape, rows = (requests.size, k), np.flatnonzero(known)
        ranked = Ranked.because(
            Reason.POPULAR, np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        )
        if len(rows):
            for whole, part in zip(
                ranked, self._rank_known(requests.take(rows), filters.take(rows), k), strict=True
            ):
                whole[rows] = part
        return ranked

    def _rank_known(self, requests: Requests, filters: Filters, k: int) -> Ranked:
        scores, reasons = self.scores(requests)
        items, best = filters.best(scores, requests.past, k)
        reasons = np.take_along_axis(reasons, items, axis=1)
        unused = self.history.popularity[items] == 0
        reasons[unused & (reasons == Reason.POPULAR)] = Reason.UNUSED
        reasons[unused & (reasons != Reason.UNUSED)] = Reason.BY_ATTRIBUTES
        return with_own_reasons(self.history, requests, Ranked(items, best, reasons))

    def similar(self, item: int) -> Array:
        return cosines(self._items[: self.history.n_items], item)


def _reasons(sums: Array, usual: int) -> Array:
    """What others' counts say of each item. `with_own_reasons` then adds the user's own."""
    statements = {
        Reason.POPULAR_IN_CONTEXT: sums[:, c.OTHERS_CONTEXT] >= POPULAR_THERE,
        Reason.NEARBY: sums[:, c.OTHERS_CELL] + sums[:, c.NEAR] > 0,
    }
    return np.select([*statements.values()], [*statements], usual)
