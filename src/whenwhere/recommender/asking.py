"""The half of `Recommender` that answers requests and changes nothing."""

import json
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.attributes import described
from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError
from whenwhere.inference.arguments import checked_k
from whenwhere.inference.filters import blocked_items, filters_for
from whenwhere.inference.given_history import with_given_history
from whenwhere.inference.query import Query, documented, names_in, query_within
from whenwhere.inference.ranking import rank
from whenwhere.inference.reasons import WORDS
from whenwhere.inference.requests import coded_batch, coded_requests
from whenwhere.inference.scorer import Filters, Ranked, Requests
from whenwhere.storage.fitted import Fitted
from whenwhere.util.topk import top_k

_SHARED, _SINGLE = attrgetter(*names_in("batch", "items")), attrgetter(*names_in("single"))


class Answer(NamedTuple):
    """One list as plain Python values, best first."""

    items: list[Any]
    scores: list[float]
    reasons: list[str]
    known: bool  # whether the model holds the user


def _alike(queries: Sequence[Query]) -> list[list[int]]:
    """The positions of the queries, in groups that can be ranked together."""
    groups: dict[object, list[int]] = {}
    for n, query in enumerate(queries):
        alone = len(queries) == 1 or any(value is not None for value in _SINGLE(query))
        # Values that JSON cannot write, such as arrays, are alike only if they are one object.
        key = n if alone else json.dumps(_SHARED(query), default=lambda value: {"": id(value)})
        groups.setdefault(key, []).append(n)
    return list(groups.values())


class Asking:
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

    @documented("row", "single", "batch", "items")
    def recommend(self, user: Any = None, k: int = 10, **arguments: Any) -> pl.DataFrame:
        """The best k items for a user.

        Args:
            **arguments

        `history` may also be a table of events.

        Returns:
            A frame of `item`, `score` and `reason`, best first.

        Raises:
            WhenwhereError: An argument has a value that makes no sense for this model.
        """
        query = Query(user=user, k=k, **arguments)
        with self.lock:
            answer, dtype = self._answer_alike([query])[0], self._names.items.dtype
        others = [
            pl.Series("score", answer.scores, pl.Float32),
            pl.Series("reason", answer.reasons, pl.String),
        ]
        return pl.Series("item", answer.items, dtype).to_frame().hstack(others, in_place=True)

    def answer(self, queries: Sequence[Query]) -> list[Answer]:
        """`recommend` for each query, without the cost of frames.

        Queries that differ only in user, time, place and context are ranked together.
        """
        answers: dict[int, Answer] = {}
        for members in _alike(queries):
            with self.lock:
                found = self._answer_alike([queries[n] for n in members])
            answers.update(zip(members, found, strict=True))
        return [answers[n] for n in range(len(queries))]

    def _answer_alike(self, queries: Sequence[Query]) -> list[Answer]:
        coding, history, query = self.fitted.coding, self._history, queries[0]
        requests = Requests.of(coded_requests(coding, history, queries), history)
        filters = self._filters(query, [each.user for each in queries])
        if query.history is not None:
            requests, filters = with_given_history(coding, history, query, requests, filters)
        if query.attributes is not None and coding.uses_context:
            requests = requests._replace(tokens=described(query.attributes, coding.fields["user"]))
        ranked = rank(self.fitted.scorer, requests, filters, checked_k(query.k))
        answers = []
        for user, items, scores, reasons in zip(
            requests.asked.user.tolist(), *(part.tolist() for part in ranked), strict=True
        ):
            size = len(items) - items.count(-1)
            ids, words = self._names.items.values(items[:size]), [WORDS[n] for n in reasons[:size]]
            answers.append(Answer(ids, scores[:size], words, user >= 0))
        return answers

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
            A frame of `request`, `user`, `rank`, `item` and `score`. `request` counts the requests
            from 0, and `rank` counts from 1.

        Raises:
            WhenwhereError: The requests cannot be read, or an argument makes no sense.
        """
        query = query_within(("batch", "items"), k=checked_k(k), **arguments)
        with self.lock, self._scoring_on(device):
            return self.recommend_coded(*self.coded(requests), query)

    def _scoring_on(self, device: str) -> AbstractContextManager[None]:
        if device == "cpu":
            return nullcontext()
        from whenwhere.nn.scoring import scoring_on  # the one use of PyTorch after a fit

        return scoring_on(self.fitted.scorer, device)

    def coded(self, requests: Any) -> tuple[Log, pl.Series]:
        """The first half of `recommend_many`: the coded requests, and their users' ids."""
        with self.lock:
            return coded_batch(self.fitted.coding, self._history, requests)

    def recommend_coded(self, asked: Log, users: pl.Series, query: Query) -> pl.DataFrame:
        """The second half of `recommend_many`, which a cluster runs on parts of the requests."""
        with self.lock:
            ranked = self._rank_coded(asked, users, query)
            request, place = np.nonzero(ranked.items >= 0)
            columns = {"request": request, "user": users.gather(request), "rank": place + 1}
            items = self._names.items.ids(ranked.items[request, place])
        return pl.DataFrame(columns | {"item": items, "score": ranked.scores[request, place]})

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
        with self.lock:
            requests, filters = Requests.of(asked, self._history), self._filters(query, users)
            return rank(self.fitted.scorer, requests, filters, checked_k(query.k))

    def similar(self, item: Any, k: int = 10) -> pl.DataFrame:
        """The k items most like this one: `item`, `score`."""
        k = checked_k(k)
        with self.lock:
            code = self._names.items.code(item)
            if code < 0:
                raise WhenwhereError(f"The model knows no item {item!r}. Add it with update first.")
            likeness = np.full((1, self._history.n_items), -1, np.float32)
            known = self.fitted.scorer.similar(code)
            likeness[0, : len(known)] = known
            likeness[0, code] = -np.inf
            items, scores = top_k(likeness, self._retired, min(k, self._history.n_items))
            ids = self._names.items.ids(items[items >= 0], "item")
        return pl.DataFrame([ids, pl.Series("score", scores[items >= 0])])
