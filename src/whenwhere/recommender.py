"""A fitted model, asked and answered in the user's own ids."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere import asking
from whenwhere.asking import Ask
from whenwhere.data.attributes import described, read_attributes
from whenwhere.data.journal import Journal, journal_path
from whenwhere.data.log import Log
from whenwhere.data.read import read_more
from whenwhere.data.sources import Source
from whenwhere.errors import WhenwhereError
from whenwhere.files import lock_for
from whenwhere.fitted import Fitted
from whenwhere.following import catch_up
from whenwhere.notes import say
from whenwhere.ranking import rank
from whenwhere.scorers.base import Filters, Ranked, Requests
from whenwhere.scorers.reasons import WORDS
from whenwhere.topk import top_k


class Answer(NamedTuple):
    items: list[Any]
    scores: list[float]
    reasons: list[str]


class Recommender:
    """What `whenwhere.fit` and `whenwhere.load` return. Threads may share one."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._names, self._history = fitted.coding.names, fitted.scorer.history
        self.lock = threading.RLock()  # a request sees all of a change, or none of it
        self._forgotten: list[str] = []  # to be erased from the journal when the model is saved
        self._mark_retired()

    def _mark_retired(self) -> None:
        codes = self._names.items.codes(self.fitted.retired)
        self._retired = np.zeros(self._history.n_items, bool)
        self._retired[codes[codes >= 0]] = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Recommender, (self.fitted,)

    def __repr__(self) -> str:
        return f"Recommender({self.model}, {len(self.users):,} users, {len(self.items):,} items)"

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
        requests = Requests.of(asking.moments_of(coding, self._history, asks), self._history)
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
            moments, users = asking.many_moments(self.fitted.coding, self._history, requests)
            return self.as_table(
                self.rank_coded(moments, users, k, repeats, allow, deny, where), users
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
        moments: Log,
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
            return rank(self.fitted.scorer, Requests.of(moments, self._history), filters, k)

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

    def update(self, events: Source = None, *, items: Source = None, users: Source = None) -> int:
        """Take in new events, and add or replace attributes. Returns the number of events added.

        Each is anything that `read` takes. Rows of a file that were applied before are left out.
        If anything cannot be read, nothing changes.
        """
        fitted, coding = self.fitted, self.fitted.coding
        with self.lock:
            new = read_more([] if events is None else events, coding.layout, fitted.files)
            tables = {"user": new.user_attributes, "item": new.item_attributes}
            for role, source, known in (
                ("user", users, self._names.users),
                ("item", items, self._names.items),
            ):
                if source is not None:
                    tables[role] = read_attributes(source, role, coding.layout, known)
            files = dict.fromkeys(file.fingerprint for file in new.files)
            if any(file in fitted.files for file in files):
                say("Rows of files that were applied before are not counted again.")
            log = asking.dated(coding.code(new, absorb=True), self._history)
            listed = coding.enlist(tables)
            self._history.grow(len(self._names.users), len(self._names.items))
            if len(self._retired) < self._history.n_items:
                self._mark_retired()
            coding.describe(self._history.catalogue, listed)
            self._history.observe(log)
            for role, codes, _ in listed:
                fitted.scorer.describe(role, codes)
            fitted.scorer.observe(log)
            fitted.files += [file for file in files if file not in fitted.files]
        return log.size

    def retire(self, items: Any) -> None:
        """Never recommend these items, even ones yet to appear.

        Their events still count as history.
        """
        with self.lock:
            self.fitted.retired = sorted(
                {*self.fitted.retired, *map(self._names.items.key, asking.id_list(items))}
            )
            self._mark_retired()

    def restore(self, items: Any) -> None:
        """Undo `retire`."""
        with self.lock:
            self.fitted.retired = sorted(
                {*self.fitted.retired} - {*map(self._names.items.key, asking.id_list(items))}
            )
            self._mark_retired()

    def forget(self, user: Any) -> bool:
        """Remove a user's id, events, attributes and vector. Returns whether the user was known.

        The next `save` also erases the user from the journal beside the file, if there is one.
        """
        with self.lock:
            self._forgotten.append(self._names.users.key(user))
            return self.erase(user)

    def erase(self, user: Any) -> bool:
        """`forget`, for this model alone."""
        with self.lock:
            code = self._names.users.code(user)
            if code >= 0:
                self._history.forget(code)
                self.fitted.scorer.forget(code)
                self._names.users.remove(code)
        return code >= 0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, readable by its owner only. A failure leaves any earlier file whole."""
        with lock_for(path), self.lock:
            if self._forgotten and journal_path(path).exists():
                with closing(Journal(journal_path(path))) as journal:
                    while self._forgotten:
                        journal.forget(self._forgotten[-1])
                        self._forgotten.pop()
            self.fitted.save(path)


def load(path: str | os.PathLike[str]) -> Recommender:
    """Open a saved model, with whatever a server has since added to the journal beside it."""
    recommender = Recommender(Fitted.load(path))
    if journal_path(path).exists():
        with closing(Journal(journal_path(path))) as journal:
            applied, _ = catch_up(recommender, journal)
        if applied:
            say(f"Applied {applied:,} newer entries from {journal.path}.")
    return recommender


@contextmanager
def editing(path: str | os.PathLike[str]) -> Iterator[Recommender]:
    """Load a model, and save it back if the block ends well. Other editors wait their turn."""
    with lock_for(path):
        recommender = load(path)
        yield recommender
        recommender.save(path)
