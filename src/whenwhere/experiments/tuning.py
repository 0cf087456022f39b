"""`whenwhere.tune`: searching the ranges that are declared with each setting."""

import os
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from whenwhere.data.events import Events
from whenwhere.data.io.sources import Source
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.comparison import model_key
from whenwhere.experiments.executors import Failure, executor
from whenwhere.experiments.protocol import Prepared, Protocol
from whenwhere.experiments.records import Records, versions, write_json
from whenwhere.model import Model, Run
from whenwhere.models import DEFAULT, configure
from whenwhere.recommender.fitting import as_events
from whenwhere.util.notes import say

# Trials are proposed this many at a time, so that one machine and a cluster try the same ones.
_ROUND = 4


@dataclass(frozen=True)
class Tuned:
    """`whenwhere.fit(events, tuned.model, settings=tuned.settings)` uses it."""

    model: str
    settings: dict[str, Any]
    ndcg: float  # on validation events
    untuned_ndcg: float | None
    trials: int


def tune(
    events: Events | Source,
    model: str | Model = DEFAULT,
    *,
    settings: Mapping[str, Any] | None = None,
    trials: int = 40,
    seconds: float = 600,
    output: str | os.PathLike[str] | None = None,
    seed: int = 0,
    ray: str | None = None,
    device: str = "auto",
    **protocol: Any,
) -> Tuned:
    """Find the settings with the best NDCG on validation events. The test events are never read.

    Args:
        settings: Held fixed. All others that declare a range are searched.
        trials, seconds: The search ends at whichever comes first. The untuned model always
            finishes.
        output: A folder for the trials and `best.json`. Trials that it holds are not repeated.
        protocol: As for `compare`.
    """
    base, events, wanted = configure(model, settings), as_events(events), Protocol(**protocol)
    space = search_space(base)
    if not space:
        raise WhenwhereError(f"{base.name} has no settings left to tune.")
    if not (wanted.valid > 0 and trials > 0):
        raise WhenwhereError(
            "Tuning needs at least one trial, and a share of validation events above 0."
        )
    outer = wanted.prepare(events)
    if outer.valid is None:
        prepared = replace(
            outer.protocol, core=0, valid=0, test=wanted.valid / (1 - wanted.test)
        ).prepare(outer.train)
    else:
        prepared = Prepared(outer.protocol, outer.train, None, outer.valid)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=2 * _ROUND),
    )
    deadline, fixed = time.time() + seconds, base.model_dump(mode="json", exclude_unset=True)
    outcomes: list[dict[str, Any]] = []
    with ExitStack() as stack:
        records = Records(output or stack.enter_context(tempfile.TemporaryDirectory()))
        records.begin("tune", events, outer.protocol, versions=versions())
        execute = stack.enter_context(executor(prepared, ray))
        while len(outcomes) < trials and (not outcomes or time.time() < deadline):
            asked = (
                [study.ask(space) for _ in range(min(_ROUND, trials - len(outcomes)))]
                if outcomes
                else []
            )
            keys = [
                model_key(base) | {"settings": fixed | more, "seed": seed}
                for more in [trial.params for trial in asked] or [{}]
            ]
            due = [key for key in keys if records.find(key) is None]
            jobs = [
                (type(base), key, device, _medians(outcomes), deadline if outcomes else np.inf)
                for key in due
            ]
            for n, result in execute(_trial, jobs):
                if result is not None:
                    records.keep(
                        due[n],
                        {"failure": result.message} if isinstance(result, Failure) else result,
                    )
            found = [records.find(key) for key in keys]
            for trial, outcome in zip(asked, found, strict=False):
                _tell(study, trial, outcome or {})
            for outcome in filter(None, found):
                outcomes.append(outcome)
                verdict = (
                    f"NDCG {outcome['ndcg']:.4f}"
                    if "ndcg" in outcome
                    else outcome.get("failure", "pruned")
                )
                say(f"Trial {len(outcomes)}: {verdict}")
        best = max(outcomes, key=lambda outcome: outcome.get("ndcg", -1))
        if "ndcg" not in best:
            raise WhenwhereError(f"No trial finished. {outcomes[0]['failure']}")
        tuned = Tuned(
            base.name, best["settings"], best["ndcg"], outcomes[0].get("ndcg"), len(outcomes)
        )
        write_json(records.folder / "best.json", vars(tuned))
    return tuned


def search_space(model: Model) -> dict[str, BaseDistribution]:
    space: dict[str, BaseDistribution] = {}
    for name, declared in model.searchable().items():
        if "choices" in declared:
            space[name] = CategoricalDistribution(declared["choices"])
        else:
            low, high = declared["range"]
            kind = IntDistribution if isinstance(low, int) else FloatDistribution
            space[name] = kind(low, high, log=low > 0 and high / low >= 8)
    return space


def _tell(study: optuna.Study, trial: optuna.Trial, outcome: dict[str, Any]) -> None:
    for step, score in enumerate(outcome.get("curve", [])):
        trial.report(score, step)
    if "ndcg" in outcome:
        study.tell(trial, outcome["ndcg"])
    else:
        study.tell(
            trial,
            state=optuna.trial.TrialState.PRUNED
            if "curve" in outcome
            else optuna.trial.TrialState.FAIL,
        )


def _medians(outcomes: list[dict[str, Any]]) -> list[float]:
    """At each checkpoint, the median of the finished trials' best scores so far."""
    curves = [
        np.maximum.accumulate(outcome["curve"])
        for outcome in outcomes
        if "ndcg" in outcome and outcome["curve"]
    ]
    if len(curves) < 3:
        return []
    return [
        float(np.median([curve[:length][-1] for curve in curves]))
        for length in range(1, max(map(len, curves)) + 1)
    ]


def _trial(
    prepared: Prepared, job: tuple[type[Model], dict[str, Any], str, list[float], float]
) -> dict[str, Any] | None:
    """The trial's outcome; None if time ran out."""
    kind, key, device, medians, deadline = job
    model = kind(**key["settings"])
    curve: list[float] = []

    def watch(score: float | None) -> None:
        if time.time() > deadline:
            raise TimeoutError
        curve.extend([] if score is None or not model.stops_after() else [score])
        if len(curve) > 1 and medians and max(curve) < medians[: len(curve)][-1]:
            raise optuna.TrialPruned

    try:
        watch(None)
        recommender = prepared.fit(model, Run(key["seed"], device, watch=watch))
    except optuna.TrialPruned:
        return {"curve": curve}
    except TimeoutError:
        return None
    return {"ndcg": prepared.measure(recommender).metrics["ndcg"], "curve": curve}
