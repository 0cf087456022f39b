"""`whenwhere.compare`: several models, several seeds, one split."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import polars as pl

from whenwhere.data.events import Events
from whenwhere.data.io.sources import Source
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.costs import peak_gib, request_ms
from whenwhere.experiments.dataset_statistics import dataset_statistics
from whenwhere.experiments.evaluation import Evaluation
from whenwhere.experiments.executors import Executor, Failure, Work, executor
from whenwhere.experiments.protocol import Prepared, Protocol
from whenwhere.experiments.records import Records, versions
from whenwhere.experiments.results import Comparison
from whenwhere.model import Model, Run
from whenwhere.models import DEFAULT, configure, is_built_in
from whenwhere.recommender.changing import Recommender
from whenwhere.recommender.fitting import as_events
from whenwhere.util.notes import say

BASELINES = ("popular", "most-used")


def compare(
    events: Events | Source,
    models: Sequence[str | Model] | Mapping[str, str | Model] = (DEFAULT,),
    *,
    seeds: int = 3,
    output: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    device: str = "auto",
    isolate: bool = True,
    **protocol: Any,
) -> Comparison:
    """Fit and measure each model on the same split. `popular` and `most-used` are always among
    them.

    Args:
        models: Names or settings objects, or a dict of them by the label to show.
        seeds: Runs of each model that has any randomness.
        output: A folder for the results. Runs that it already holds are not repeated.
        ray: The address of a Ray cluster to run on.
        isolate: Give each run its own process, which survives and measures its use of memory.
        protocol: Fields of `Protocol`: split, valid, test, core, k, per, repeats, place, requests
            and goal.
    """
    if seeds < 1:
        raise WhenwhereError("seeds must be at least 1.")
    chosen, events = _labelled(models), as_events(events)
    prepared = Protocol(**protocol).prepare(events)
    runs = {
        label: [run_key(model, seed) for seed in range(seeds if model.is_random else 1)]
        for label, model in chosen.items()
    }
    with ExitStack() as stack:
        records = Records(output or stack.enter_context(tempfile.TemporaryDirectory()))
        records.begin(
            "compare", events, prepared.protocol, data=dataset_statistics(events), runs=runs
        )
        execute = stack.enter_context(executor(prepared, ray, isolate))
        classes = {
            (model.name, model_key(model).get("class")): type(model) for model in chosen.values()
        }
        carry_out(records, execute, _run, runs, classes, device, isolate or ray is not None)
        return Comparison.load(records.folder)


def run_key(model: Model, seed: int) -> dict[str, Any]:
    return model_key(model) | {"settings": model.model_dump(mode="json"), "seed": seed}


def model_key(model: Model) -> dict[str, str]:
    """What tells a model's runs from another's. A user's class may have a built-in one's name."""
    own = {} if is_built_in(model) else {"class": type(model).__qualname__}
    return {"model": model.name} | own


def carry_out(
    records: Records,
    execute: Executor,
    work: Work,
    runs: dict[str, list[dict[str, Any]]],
    *more: Any,
) -> None:
    """Do `work` on `(key, *more)` for each run that has not finished, and keep its outcome."""
    due = [
        (label, key)
        for label, keys in runs.items()
        for key in keys
        if "metrics" not in (records.find(key) or {})
    ]
    if done := sum(map(len, runs.values())) - len(due):
        say(f"{done} finished run{'s' * (done > 1)} kept from before.")
    for finished, (n, result) in enumerate(execute(work, [(key, *more) for _, key in due]), 1):
        label, key = due[n]
        if isinstance(result, Failure):
            records.keep(key, {"failure": result.message})
            outcome = f"failed. {result.message}"
        else:
            records.keep(key, *result)
            outcome = f"NDCG {result[0]['metrics']['ndcg']:.4f}"
        say(f"[{finished}/{len(due)}] {label}, seed {key['seed']}: {outcome}")


def _labelled(models: Sequence[str | Model] | Mapping[str, str | Model]) -> dict[str, Model]:
    if isinstance(models, Mapping):
        chosen = {str(label): configure(model) for label, model in models.items()}
    else:
        listed = [configure(model) for model in ([models] if isinstance(models, str) else models)]
        chosen = {model.label(): model for model in listed}
    return chosen | {
        name: configure(name) for name in BASELINES if configure(name) not in chosen.values()
    }


def _run(
    prepared: Prepared, job: tuple[dict[str, Any], dict[Any, type[Model]], str, bool]
) -> tuple[dict[str, Any], pl.DataFrame]:
    key, classes, device, alone = job
    model = classes[key["model"], key.get("class")](**key["settings"])
    recommender = prepared.fit(model, Run(key["seed"], device))
    memory = peak_gib() if alone else None
    result, table = recorded(recommender, prepared.measure(recommender))
    return result | {
        "request_ms": request_ms(recommender, prepared.test),
        "peak_gib": memory,
    }, table


def recorded(
    recommender: Recommender, evaluation: Evaluation
) -> tuple[dict[str, Any], pl.DataFrame]:
    result = {"metrics": dict(evaluation.metrics), "cold_users": evaluation.cold_users}
    result |= {"fit": recommender.fitted.facts, "versions": versions()}
    # Results get passed around, so they number users and do not name them.
    return result, evaluation.requests.with_columns(pl.col("user").rank("dense"))
