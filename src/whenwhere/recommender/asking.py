"""The part of `Recommender` that makes lists for users."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.io.attribute_tables import described
from whenwhere.data.log import Log
from whenwhere.inference.arguments import checked_k
from whenwhere.inference.filters import blocked_items, filters_for
from whenwhere.inference.given_history import with_given_history
from whenwhere.inference.lists import ranked_lists
from whenwhere.inference.query import Query, documented, names_in, query_within
from whenwhere.inference.reasons import FALLBACK_REASONS, WORDS, Reason
from whenwhere.inference.requests import coded_batch, coded_requests
from whenwhere.inference.scorer import Filters, Ranked, Requests
from whenwhere.recommender.items import AboutItems
from whenwhere.recommender.overview import overview
from whenwhere.recommender.turns import LONG_TURN, SHORT_TURN, Turns
from whenwhere.util.arrays import Array
from whenwhere.util.resources import cores

_SHARED, _SINGLE = attrgetter(*names_in("batch", "items")), attrgetter(*names_in("single"))
_REASONS = pl.Series("reason", [WORDS[reason] for reason in sorted(WORDS)], pl.String)


class Answer(NamedTuple):
    """One list as plain Python values, best first."""

    items: list[Any]
    scores: list[float]
    reasons: list[str]
    known: bool  # whether the model holds the user
    fallback: bool  # whether popular items fill the end of the list
    fields: dict[str, list[Any]]
    private: Sequence[int]  # with fields, the positions in the list of private items


@lru_cache(maxsize=1024)
def _words(reasons: tuple[Reason, ...]) -> pl.Series:
    """Remembered, since a column costs a tenth of a quick request and many lists share theirs."""
    return pl.Series("reason", [WORDS[code] for code in reasons], pl.String)


def _alike(queries: Sequence[Query]) -> list[list[int]]:
    """The positions of the queries, in groups that can be ranked together."""
    groups: dict[object, list[int]] = {}
    for n, query in enumerate(queries):
        alone = len(queries) == 1 or any(value is not None for value in _SINGLE(query))
        # Values that JSON cannot write, such as arrays, are alike only if they are one object.
        key = n if alone else json.dumps(_SHARED(query), default=lambda value: {"": id(value)})
        groups.setdefault(key, []).append(n)
    return list(groups.values())


class Asking(AboutItems):
    def overview(self) -> dict[str, Any]:
        """What a page needs to try the model out.

        Returns:
            `model`, `repeats` and `zone`; a sample of `users`; the `places` of popular items; the
            local time of the `latest` event; whether it `heeds` a request's day, hour and position;
            and some values of the `contexts` that it heeds.
        """
        return overview(self.fitted, self.lock, self.answer)

    @documented("row", "single", "batch", "items")
    def recommend(self, user: Any = None, k: int = 10, **arguments: Any) -> pl.DataFrame:
        """The best k items for a user.

        Args:
            **arguments

        `history` may also be a table of events. `where` may also be a dict, such as
        {"category": ["cafe", "bar"]}.

        Returns:
            A frame of `item`, `score`, `reason` and any `fields`, best first.

        Raises:
            WhenwhereError: An argument has a value that makes no sense for this model.
        """
        query = Query(user=user, k=k, **arguments)
        with self.lock:
            ranked = self._rank_alike([query])[0]
            items = ranked.items[0].tolist()
            size = len(items) - items.count(-1)
            ids = pl.Series("item", self._names.items.values(items[:size]), self._names.items.dtype)
            fields = self._fields(query.fields, ranked.items[0, :size])
        scores, reasons = ranked.scores[0, :size].tolist(), ranked.reasons[0, :size]
        words = _words(tuple(reasons.tolist())) if size <= 100 else _REASONS.gather(reasons)
        others = [pl.Series("score", scores, pl.Float32), words, *fields]
        return ids.to_frame().hstack(others, in_place=True)

    def answer(self, queries: Sequence[Query]) -> list[Answer]:
        """`recommend` for each query, without the cost of frames.

        Queries that differ only in user, time, place and context are ranked together. Other
        threads' requests and changes may come between one query and the next.
        """
        answers: dict[int, Answer] = {}
        longest = max((checked_k(query.k) for query in queries), default=1)
        turns = Turns(SHORT_TURN, first=max(160 // max(longest, 10), 1), most=128)
        for members in _alike(queries):
            for part in turns.slices(len(members)):
                with self.lock:
                    found = self._answer_alike([queries[n] for n in members[part]])
                answers.update(zip(members[part], found, strict=True))
        return [answers[n] for n in range(len(queries))]

    def _answer_alike(self, queries: Sequence[Query]) -> list[Answer]:
        ranked, users = self._rank_alike(queries)
        columns = self._fields(queries[0].fields, ranked.items.ravel())
        values, answers = {column.name: column.to_list() for column in columns}, []
        for n, (user, items, scores, reasons) in enumerate(
            zip(users.tolist(), *(part.tolist() for part in ranked), strict=True)
        ):
            start, size = n * len(items), len(items) - items.count(-1)
            ids = self._names.items.values(items[:size])
            words = [WORDS[code] for code in reasons[:size]]
            fields = {name: cells[start : start + size] for name, cells in values.items()}
            fallback = size > 0 and reasons[size - 1] in FALLBACK_REASONS
            private = self._private(items[:size]) if fields else ()
            answers.append(Answer(ids, scores[:size], words, user >= 0, fallback, fields, private))
        return answers

    def _rank_alike(self, queries: Sequence[Query]) -> tuple[Ranked, Array]:
        """The lists of queries that can be ranked together, and the codes of their users."""
        coding, history, query = self.fitted.coding, self._history, queries[0]
        requests = Requests.of(coded_requests(coding, history, queries), history)
        filters, users = self._filters(query, [each.user for each in queries]), requests.asked.user
        if query.history is not None:
            requests, filters = with_given_history(coding, history, query, requests, filters)
        if query.attributes is not None and coding.uses_context:
            requests = requests._replace(tokens=described(query.attributes, coding.fields["user"]))
        return ranked_lists(self.fitted.scorer, coding.labels, query, requests, filters), users

    def _filters(self, query: Query, users: pl.Series | list[Any]) -> Filters:
        blocked = blocked_items(self.fitted.coding, self._history, query, self._retired)
        return filters_for(self.fitted.coding, query, users, self.repeats, blocked)

    @documented("batch", "items")
    def recommend_many(
        self, requests: Any, k: int = 10, *, device: str = "cpu", **arguments: Any
    ) -> pl.DataFrame:
        """The same lists as `recommend`, for many requests.

        Args:
            requests: User ids, or a table with `user` and optionally `time`, `lat`, `lon` and
                context columns.
            device: "cuda", or "auto" where there is a GPU, scores a model of vectors on it.
            **arguments

        `deny` may also be a table of `user`, `item` pairs.

        Returns:
            A frame of `request`, `user`, `rank`, `item`, `score`, `reason` and any `fields`.
            `request` counts the requests from 0, and `rank` counts from 1.

        Raises:
            WhenwhereError: The requests cannot be read, or an argument makes no sense.
        """
        query = query_within(("batch", "items"), k=checked_k(k), **arguments)
        if device == "cpu":
            return self.recommend_coded(*self.coded(requests), query)
        from whenwhere.nn.scoring import scoring_on  # the one use of PyTorch after a fit

        with self.lock, scoring_on(self.fitted.scorer, device):
            return self.recommend_coded(*self.coded(requests), query)

    def coded(self, requests: Any) -> tuple[Log, pl.Series]:
        """The first half of `recommend_many`: the coded requests, and their users' ids."""
        with self.lock:
            return coded_batch(self.fitted.coding, self._history, requests)

    def recommend_coded(self, asked: Log, users: pl.Series, query: Query) -> pl.DataFrame:
        """The second half of `recommend_many`, which a cluster runs on parts of the requests."""
        with self.lock:
            # So that a mistaken field shows before the long part.
            self._fields(query.fields, np.empty(0, np.int32))
        ranked = self._rank_coded(asked, users, query)
        request, place = np.nonzero(ranked.items >= 0)
        items = ranked.items[request, place]
        with self.lock:
            ids, fields = self._names.items.ids(items), self._fields(query.fields, items)
        columns = {"request": request, "user": users.gather(request), "rank": place + 1}
        columns |= {"item": ids, "score": ranked.scores[request, place]}
        reasons = _REASONS.gather(ranked.reasons[request, place])
        return pl.DataFrame(columns).hstack([reasons, *fields], in_place=True)

    def rank_coded(
        self,
        asked: Log,
        users: pl.Series,
        k: int,
        repeats: bool | None = None,
        allow: Any = None,
        deny: Any = None,
    ) -> Ranked:
        """`recommend_many` in the model's codes, for evaluation."""
        return self._rank_coded(asked, users, Query(k=k, repeats=repeats, allow=allow, deny=deny))

    def _rank_coded(self, asked: Log, users: pl.Series, query: Query) -> Ranked:
        scorer, labels = self.fitted.scorer, self.fitted.coding.labels
        with self.lock:
            filters = self._filters(query, users)
            query = replace(query, k=max(min(checked_k(query.k), self._history.n_items), 1))
        parts, turns = [], Turns(LONG_TURN, first=256 * cores(), most=2**20)
        for rows in turns.slices(max(asked.size, 1)):
            with self.lock:
                if len(filters.blocked) < self._history.n_items:  # another thread added items
                    filters = self._filters(query, users)
                requests = Requests.of(asked.take(rows), self._history)
                parts.append(ranked_lists(scorer, labels, query, requests, filters.take(rows)))
        return Ranked._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))
