"""Running a model's `fit`, with early stopping on held-out events."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from whenwhere.data.event_types import GOAL, NEGATIVE, has_flag
from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.data.splits import TRAIN, assign
from whenwhere.inference.ranking import rank
from whenwhere.inference.scorer import Filters, Requests, Scorer
from whenwhere.metrics.ground_truth import GroundTruth
from whenwhere.model import Dataset, Ensemble, Model, Run
from whenwhere.training.count_errors import errors_on
from whenwhere.util.notes import progress, say

K = 20
_MOST_REQUESTS = 3000
_FEWEST_REQUESTS = 30
_LARGE = 3_000_000  # events, of which a hundredth is enough to validate on


class Trained(NamedTuple):
    scorer: Scorer  # attached to a history of all the training events
    facts: dict[str, Any]


def train(model: Model, data: Dataset, valid: Log | None, run: Run) -> Trained:
    """The model's best scorer.

    With `valid`, that is its best checkpoint on those events. Without, some events are held out to
    find the best checkpoint, and the model is then trained that far on all of them. In a large log
    so few are held out that they are folded in instead.
    """
    if isinstance(model, Ensemble):
        return Trained(*model.assemble(data, valid, run))
    if model.stops_after() and valid is not None:
        selected = select(model, data, valid, run)
        if selected is not None:
            return selected
        say("Too few validation events are of known users and items, so training runs to its end.")
    elif model.stops_after() and run.warm is None:
        is_large = data.log.size > _LARGE
        held = hold_out(data.log, run.seed, 0.01 if is_large else 0.1)
        selected = select(model, data._replace(log=data.log.take(~held)), data.log.take(held), run)
        if selected is not None:
            refitted = (
                None
                if is_large or selected.facts["interrupted"]
                else refit(model, data, run, selected.facts["checkpoint"])
            )
            if refitted is None:
                selected.scorer.history.observe(data.log.take(held))
                selected.scorer.observe(data.log.take(held))
            return Trained(refitted or selected.scorer, selected.facts)
    return Trained(_run_through(model, data, run), {})


def shown(model: Model, data: Dataset) -> Dataset:
    """Without signs against items, unless the model tells types of event apart."""
    is_negative = has_flag(data.catalogue.type_flags, data.log.event, NEGATIVE)
    if model.reads_types or not is_negative.any():
        return data
    return data._replace(log=data.log.take(~is_negative))


def hold_out(log: Log, seed: int, share: float = 0.1) -> np.ndarray:
    """A mask of events to validate on: the latest, unless too few are of returning users."""
    held = assign(log, None, share, 0, seed) != TRAIN
    returning = np.intersect1d(log.user[held], log.user[~held]) if log.has_time else None
    if returning is not None and len(returning) < min(
        300, np.count_nonzero(np.bincount(log.user)) / 2
    ):
        held = assign(log, "random", share, 0, seed) != TRAIN
    return np.asarray(held)


def answerable(valid: Log, history: History, per_context: bool, run: Run) -> GroundTruth:
    """A sample of the held-out requests on which models can differ."""
    past = history.past(valid.user)
    known = valid.take(
        (past.stop > past.start) & (valid.item >= 0) & history.has_flag(valid.event, GOAL)
    )
    if per_context:  # such a model must also answer requests that give no place
        hidden = run.rng().random(known.size) < 0.5
        known = Log.joined([known.take(~hidden), known.take(hidden).without("lat", "lon")])
    ground_truth = GroundTruth.of(known, "context" if per_context else "user")
    if not run.repeats:
        ground_truth = ground_truth.keep_answers(
            ~ground_truth.had_before(history.had(history.by_user))
        )
    return ground_truth.sample(_MOST_REQUESTS, run.rng())


def quality(scorer: Scorer, ground_truth: GroundTruth, repeats: bool) -> float:
    """Mean NDCG@K."""
    history = scorer.history
    filters = Filters.of(ground_truth.size, repeats, np.zeros(history.n_items, bool))
    lists = rank(scorer, Requests.of(ground_truth.asked, history), filters, K).items
    return float(ground_truth.grade(lists, K)["ndcg"].mean())


def select(model: Model, data: Dataset, valid: Log, run: Run) -> Trained | None:
    """The best checkpoint on `valid`, or None if too little of it can be asked about."""
    history = History(*data)
    ground_truth = answerable(valid, history, model.uses_context, run)
    if ground_truth.size < _FEWEST_REQUESTS:
        return None
    if model.predicts_counts:  # its NDCG is only for show, since RMSE chooses the checkpoint
        ground_truth = ground_truth.sample(300, run.rng())
    best, best_at, best_merit, interrupted, started = None, 0, 0.0, False, time.perf_counter()
    curve: list[float] = []
    seconds: list[float] = []
    errors: list[dict[str, float]] = []
    try:
        with progress(f"Training {model.name}") as report:
            for scorer in model.fit(shown(model, data), replace(run, report=report)):
                scorer.attach(history)
                curve.append(quality(scorer, ground_truth, run.repeats))
                seconds.append(round(time.perf_counter() - started, 3))
                merit = curve[-1]
                if model.predicts_counts:
                    errors.append(_count_errors(scorer, data.log, valid, run.seed))
                    merit = -errors[-1]["valid_rmse"]
                if best is None or merit > best_merit:
                    best, best_at, best_merit = scorer, len(curve), merit
                run.watch(curve[-1])
                if len(curve) - best_at >= model.stops_after():
                    break
    except KeyboardInterrupt:
        if best is None:
            raise
        interrupted = True
        say("Interrupted: keeping the best model so far.")
    assert best is not None
    best.finish()
    facts = {"curve": curve, "seconds": seconds, "checkpoint": best_at, "interrupted": interrupted}
    facts |= {"errors": errors} if errors else {}
    return Trained(best, facts | {"valid_ndcg": curve[best_at - 1]})


def _count_errors(scorer: Scorer, train: Log, valid: Log, seed: int) -> dict[str, float]:
    parts = {"train": (train, 300), "valid": (valid.take(valid.item >= 0), 1000)}
    return {
        f"{part}_{name}": value
        for part, (log, most) in parts.items()
        for name, value in errors_on(scorer, log, seed, most).summary().items()
    }


def refit(model: Model, data: Dataset, run: Run, checkpoints: int | None) -> Scorer | None:
    """Train up to a checkpoint that was chosen before, or else to the end. None if interrupted."""
    if checkpoints is None:
        return _run_through(model, data, run)
    try:
        with progress(f"Training {model.name} on all events") as report:
            scorers = model.fit(shown(model, data), run)
            for done in range(checkpoints):
                last = next(scorers)
                report((done + 1) / checkpoints)
    except KeyboardInterrupt:
        say("Interrupted: keeping the best model so far, with the held-out events folded in.")
        return None
    return _finished(last, data)


def _run_through(model: Model, data: Dataset, run: Run) -> Scorer:
    last = None
    try:
        with progress(f"Training {model.name}") as report:
            for last in model.fit(shown(model, data), replace(run, report=report)):  # noqa: B007
                pass
    except KeyboardInterrupt:
        if last is None:
            raise
        say("Interrupted: keeping the latest model.")
    assert last is not None
    return _finished(last, data)


def _finished(scorer: Scorer, data: Dataset) -> Scorer:
    scorer.attach(History(*data))
    scorer.finish()
    return scorer
