"""The half of `Recommender` that answers questions and changes nothing."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.attributes import described
from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError
from whenwhere.inference import query as asking
from whenwhere.inference.query import Ask
from whenwhere.inference.ranking import rank
from whenwhere.inference.reasons import WORDS
from whenwhere.inference.scorer import Filters, Ranked, Requests
from whenwhere.storage.fitted import Fitted
from whenwhere.util.topk import top_k


class Answer(NamedTuple):
    items: list[Any]
    scores: list[float]
    reasons: list[str]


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

    def recommend(
        self,
        user: Any = None,
        k: int = 10,
        *,
        at: Any = None,
        tz: object = None,
        lat: float | None = None,
        lon: float | None = None,
        context: Mapping[str, Any] | None = None,
        repeats: bool | None = None,
        allow: Any = None,
        deny: Any = None,
        where: Mapping[str, Any] | None = None,
        within_km: float | None = None,
        history: Any = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> pl.DataFrame:
        """The best k items for a user, best first: `item`, `score`, `reason`.

        Args:
            at: A datetime, text, epoch number or "now". Without an offset it is local to `tz`,
                which defaults to the zone of the fit.
            lat, lon: Where the user is.
            context: Values of the log's context columns, such as {"weather": "rain"}.
            repeats: Whether items that the user has had may appear. The default follows the log.
            allow, deny: Item ids. Only those in `allow` and none in `deny` are recommended.
            where: Item attributes to match, such as {"category": ["cafe", "bar"]}.
            within_km: Only items listed as this near to `lat` and `lon`.
            history: Item ids, or a table of events, that count for this request only.
            attributes: A description of the user, such as {"age": 30}, for this request only.
        """
        ask = Ask(
            user,
            k,
            at,
            tz,
            lat,
            lon,
            context,
            repeats,
            allow,
            deny,
            where,
            within_km,
            history,
            attributes,
        )
        with self.lock:
            (items, scores, reasons), dtype = self._answer_alike([ask])[0], self._names.items.dtype
        others = [pl.Series("score", scores, pl.Float32), pl.Series("reason", reasons, pl.String)]
        return pl.Series("item", items, dtype).to_frame().hstack(others, in_place=True)

    def answer(self, asks: Sequence[Ask]) -> list[Answer]:
        """Plain lists for each of these requests. Those that are alike are ranked together."""
        groups: dict[Any, list[int]] = {}
        for n, ask in enumerate(asks):
            groups.setdefault(
                (asking.checked_k(ask.k), repr(ask.repeats)) if ask.is_plain else n, []
            ).append(n)
        answers: dict[int, Answer] = {}
        with self.lock:
            for members in groups.values():
                answers.update(
                    zip(members, self._answer_alike([asks[n] for n in members]), strict=True)
                )
        return [answers[n] for n in range(len(asks))]

    def _answer_alike(self, asks: Sequence[Ask]) -> list[Answer]:
        answers = []
        for items, scores, reasons in zip(
            *(part.tolist() for part in self._rank_alike(asks)), strict=True
        ):
            size = len(items) - items.count(-1)
            words = [WORDS[reason] for reason in reasons[:size]]
            answers.append(Answer(self._names.items.values(items[:size]), scores[:size], words))
        return answers

    def _rank_alike(self, asks: Sequence[Ask]) -> Ranked:
        coding, ask = self.fitted.coding, asks[0]
        requests = Requests.of(asking.coded_requests(coding, self._history, asks), self._history)
        if ask.history is not None:
            requests = requests._replace(
                past=asking.visitor_past(coding, self._history, requests.past, ask.history)
            )
        if ask.attributes is not None and coding.uses_context:
            requests = requests._replace(tokens=described(ask.attributes, coding.fields["user"]))
        filters = self._filters([each.user for each in asks], ask)
        return rank(self.fitted.scorer, requests, filters, asking.checked_k(ask.k))

    def recommend_many(
        self,
        requests: Any,
        k: int = 10,
        *,
        repeats: bool | None = None,
        allow: Any = None,
        deny: Any = None,
        where: Mapping[str, Any] | None = None,
        device: str = "cpu",
    ) -> pl.DataFrame:
        """The same lists as `recommend`, for many requests: `request`, `user`, `rank`, `item`,
        `score`.

        Args:
            requests: User ids, or a table with `user` and optionally `time`, `lat`, `lon` and
                context columns. `request` counts its rows from 0, and `rank` counts from 1.
            deny: Item ids, or a table of `user`, `item` pairs.
            device: "cuda", or "auto" where there is a GPU, scores a model of vectors on it.
        """
        k = asking.checked_k(k)
        with self.lock, self._scoring_on(device):
            asked, users = asking.coded_batch(self.fitted.coding, self._history, requests)
            return self.as_table(
                self.rank_coded(asked, users, k, repeats, allow, deny, where), users
            )

    def _scoring_on(self, device: str) -> AbstractContextManager[None]:
        if device == "cpu":
            return nullcontext()
        from whenwhere.nn.scoring import scoring_on  # the one use of PyTorch after a fit

        return scoring_on(self.fitted.scorer, device)

    def as_table(self, ranked: Ranked, users: pl.Series) -> pl.DataFrame:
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
        where: Any = None,
    ) -> Ranked:
        """`recommend_many` before ids are restored, for evaluation."""
        with self.lock:
            filters = self._filters(
                users, Ask(repeats=repeats, allow=allow, deny=deny, where=where)
            )
            return rank(self.fitted.scorer, Requests.of(asked, self._history), filters, k)

    def _filters(self, users: Any, ask: Ask) -> Filters:
        coding, blocked = self.fitted.coding, self._retired
        if ask.where is not None or ask.within_km is not None:
            blocked = blocked | asking.unwanted(coding, self._history, ask)
        repeats = self.repeats if ask.repeats is None else ask.repeats
        return asking.filters_for(coding, users, repeats, blocked, ask.allow, ask.deny)

    def similar(self, item: Any, k: int = 10) -> pl.DataFrame:
        """The k items most like this one: `item`, `score`."""
        k = asking.checked_k(k)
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
