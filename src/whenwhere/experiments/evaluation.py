"""`whenwhere.evaluate`: how well a fitted model's lists match held-out events."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.contexts import period_of
from whenwhere.data.event_types import GOAL, HAD, has_flag, type_flags
from whenwhere.data.events import Events
from whenwhere.data.io.read import read_more
from whenwhere.data.io.sources import Source
from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError
from whenwhere.inference.arguments import checked_k
from whenwhere.metrics.ground_truth import GroundTruth
from whenwhere.metrics.ranking import METRICS
from whenwhere.recommender.changing import Recommender
from whenwhere.util.arrays import Array, distinct
from whenwhere.util.notes import progress


@dataclass(frozen=True)
class Evaluation:
    k: int
    metrics: dict[str, float]  # means over requests, and the share of the catalogue in any list
    # One row per request: each metric, and what results are broken down by.
    requests: pl.DataFrame
    seconds: float  # spent ranking

    @property
    def cold_users(self) -> int:
        """Users who had no events when they asked. They count in every metric."""
        return self.requests.filter(pl.col("activity") == 0)["user"].n_unique()

    def summary(self) -> dict[str, Any]:
        counts = {"requests": self.requests.height, "users": self.requests["user"].n_unique()}
        named = {
            name if "@" in name else f"{name}@{self.k}": value
            for name, value in self.metrics.items()
        }
        return named | counts | {"cold_users": self.cold_users}

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:g}" for name, value in self.summary().items())
        return f"Evaluation({figures})"


def evaluate(
    recommender: Recommender,
    test: Events | Source,
    k: int = 20,
    *,
    per: str = "user",
    repeats: bool | None = None,
    place: bool = True,
    allow: Any = None,
    deny: Any = None,
    requests: int | None = None,
    seed: int = 0,
    cutoffs: Sequence[int] = (),
) -> Evaluation:
    """Rank the whole catalogue for held-out events. The recommender is left as it was.

    Only events of the model's goal are expected. In a replay, the other types still update it.

    Args:
        per: What makes one request. "user": all of a user's events, with no time or place given.
            "context": a user's events in one cell, period and context. "moment": a user's events at
            one instant. "replay": moments in order, each after an update with all earlier events.
        repeats: As in `recommend`. When off, items that a user has had are not expected either.
        place: False keeps positions out of the requests.
        allow, deny: As in `recommend_many`.
        requests: Ask only this many, drawn at random by `seed`.
        cutoffs: Shorter lists to measure too, under names such as "recall@5".
    """
    k = checked_k(k)
    if any(checked_k(n) > k for n in cutoffs):
        raise WhenwhereError(f"A cutoff cannot be above k, which is {k}.")
    test = read_more(test, recommender.fitted.coding.layout)
    repeats = recommender.repeats if repeats is None else repeats
    if per in ("moment", "replay") and len(test) and not test.log.has_time:
        raise WhenwhereError(
            f"per={per!r} needs times and these events have none. Use 'user' or 'context'."
        )
    history, types = recommender.fitted.scorer.history, test.names.categories["event"].keys
    flags = type_flags(types, recommender.fitted.coding.goal)
    goals, had = (test.log.take(has_flag(flags, test.log.event, flag)) for flag in (GOAL, HAD))
    ground_truth = GroundTruth.of(goals, "moment" if per == "replay" else per)
    repeated = _in_model_codes(ground_truth, test, recommender).had_before(
        history.had(history.by_user)
    )
    if per == "replay":
        repeated |= ground_truth.had_earlier(had)
    chosen = np.random.default_rng(seed).permutation(ground_truth.size) < (
        requests or ground_truth.size
    )
    expected = chosen[ground_truth.request] & (repeats | ~repeated)
    ground_truth, repeated = ground_truth.keep_answers(expected), repeated[expected]
    if not ground_truth.size:
        hint = " Every test event is a repeat, and repeats are off." if len(test) else ""
        hint = " No test event is of the goal's type." if len(test) and not goals.size else hint
        raise WhenwhereError(f"There is nothing to evaluate on.{hint}")
    if not place:
        ground_truth = ground_truth._replace(asked=ground_truth.asked.without("lat", "lon"))

    trained = history.popularity.copy()
    if per == "replay":
        recommender = copy.deepcopy(recommender)
    ask = _replay if per == "replay" else _ask
    lists, activity, seconds = ask(recommender, test, ground_truth.asked, k, repeats, allow, deny)
    coded = _in_model_codes(ground_truth, test, recommender)
    grades = coded.grade(lists, k)

    def mean_per_request(values: Array) -> Array:
        return np.bincount(ground_truth.request, values) / np.bincount(ground_truth.request)

    table = pl.DataFrame(
        {"user": test.names.users.ids(ground_truth.asked.user)}
        | grades
        | {
            "activity": activity,
            "repeat_share": mean_per_request(repeated),
            "popularity": mean_per_request(np.append(trained, 0).take(coded.item, mode="clip")),
            "period": period_of(ground_truth.asked),
        }
    )
    coverage = len(distinct(lists[lists >= 0])) / max(len(recommender.items), 1)
    means = {name: float(grades[name].mean()) for name in METRICS}
    for n in cutoffs:
        shorter = coded.grade(lists[:, :n], n)
        means |= {f"{name}@{n}": float(shorter[name].mean()) for name in METRICS}
    return Evaluation(k, means | {"coverage": coverage}, table, seconds)


def _in_model_codes(
    ground_truth: GroundTruth, test: Events, recommender: Recommender
) -> GroundTruth:
    """An item that the model lacks gets a code past its catalogue: still wanted, never found."""
    names = recommender.fitted.coding.names
    items = names.items.codes(test.names.items.keys)[ground_truth.item]
    items = np.where(items < 0, len(names.items) + ground_truth.item, items)
    return GroundTruth(
        names.translate(ground_truth.asked, test.names, absorb=False), ground_truth.request, items
    )


def _ask(
    recommender: Recommender, test: Events, asked: Log, k: int, *filters: Any
) -> tuple[Array, Array, float]:
    """Lists in the model's codes, how many events each user had, and the seconds it took."""
    coded = recommender.fitted.coding.names.translate(asked, test.names, absorb=False)
    users, past = (
        test.names.users.ids(asked.user),
        recommender.fitted.scorer.history.past(coded.user),
    )
    started = time.perf_counter()
    lists = recommender.rank_coded(coded, users, k, *filters).items
    return lists, past.stop - past.start, time.perf_counter() - started


def _replay(
    recommender: Recommender, test: Events, asked: Log, k: int, *filters: Any
) -> tuple[Array, Array, float]:
    test = replace(test.take(test.log.order()), user_attributes=None, item_attributes=None)
    lists, activity, seconds = (
        np.full((asked.size, k), -1, np.int32),
        np.zeros(asked.size, np.int64),
        0.0,
    )
    order = asked.order()
    earlier, first = np.unique(np.searchsorted(test.log.time, asked.time[order]), return_index=True)
    shown = 0
    with progress(f"Replaying for {recommender.model}") as report:
        for stop, rows in zip(earlier, np.split(order, first[1:]), strict=True):
            if stop > shown:
                recommender.update(test.take(np.arange(shown, stop)))
            found, activity[rows], took = _ask(recommender, test, asked.take(rows), k, *filters)
            lists[rows, : found.shape[1]], shown, seconds = found, stop, seconds + took
            report(shown / len(test))
    return lists, activity, seconds
