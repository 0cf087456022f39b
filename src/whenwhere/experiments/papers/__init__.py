"""`whenwhere.reproduce`: every experiment of one paper, on any log."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from whenwhere.data.events import Events
from whenwhere.data.io.sources import Source
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.experiments.comparison import carry_out, run_key
from whenwhere.experiments.dataset_statistics import dataset_statistics
from whenwhere.experiments.executors import executor
from whenwhere.experiments.papers.findings import Paper, Reproduction
from whenwhere.experiments.papers.imgc_gnn import ImgcGnnPaper
from whenwhere.experiments.papers.plan import WHOLE, candidates, run_entry
from whenwhere.experiments.papers.ta_gccf import TaGccfPaper
from whenwhere.experiments.records import Records
from whenwhere.model import Model
from whenwhere.models import model_class
from whenwhere.recommender.fitting import as_events

PAPERS: dict[str, type[Paper]] = {"ta-gccf": TaGccfPaper, "imgc-gnn": ImgcGnnPaper}
_QUICK = {"dim": 8, "hidden": 8, "epochs": 2, "check_every": 1, "pretraining": 1}


def reproduce(
    paper: str,
    events: Events | Source,
    *,
    seeds: int = 5,
    trials: int = 3,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    traces: bool = False,
    output: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    device: str = "auto",
) -> Reproduction:
    """Run a paper's experiments, and judge its claims by them.

    Args:
        paper: "ta-gccf" or "imgc-gnn".
        seeds: Runs of each model that has any randomness.
        trials: Learning rates that each model tries on validation events. Its variants, and its
            runs on thinned logs, take the best.
        settings: Changes for every model that has the setting, such as {"loss": "bpr"}.
        quick: One seed, one trial and tiny models. It shows that the study runs, and no more.
        traces: Also plot where and when the busiest user went.
        output: A folder for the results. Runs that it already holds are not repeated.
    """
    if paper not in PAPERS:
        raise unknown("paper", paper, PAPERS)
    if seeds < 1 or not 1 <= trials <= 7:
        raise WhenwhereError("seeds must be at least 1, and trials from 1 to 7.")
    seeds, trials = (1, 1) if quick else (seeds, trials)
    events, source = as_events(events), PAPERS[paper]
    entries, prepared = source.entries(), source.prepare(events)
    known = {name for entry in entries for name in model_class(entry.model).model_fields}
    if strange := {*(settings or {})} - known:
        raise unknown("setting", min(strange), known)
    common = (_QUICK if quick else {}) | dict(settings or {})
    models = {entry.key: entry.configured(common) for entry in entries}

    def key(data: str, model: Model, seed: int) -> dict[str, Any]:
        return run_key(model, seed) | {"data": data}

    with ExitStack() as stack:
        records = Records(output or stack.enter_context(tempfile.TemporaryDirectory()))
        details = {"paper": paper, "trials": trials, "quick": quick, "settings": common}
        details |= {"data": dataset_statistics(events), "figures": source.figures(events, traces)}
        kind, protocol = f"reproduce {paper}", prepared[WHOLE].protocol
        records.begin(kind, events, protocol, **details, runs={})
        execute = stack.enter_context(executor(prepared, ray))

        tried = {
            entry.label: candidates(models[entry.key], trials)
            for entry in entries
            if entry.like is None
        }
        trial_keys = {
            label: [key(WHOLE, models[WHOLE, label].changed(**change), 0) for change in changes]
            for label, changes in tried.items()
        }
        carry_out(records, execute, run_entry, trial_keys, device)
        best = {}
        for label, keys in trial_keys.items():
            merits = [(records.find(each) or {}).get("merit", -1e9) for each in keys]
            best[label] = tried[label][merits.index(max(merits))]

        runs: dict[str, dict[str, list[dict[str, Any]]]] = {data: {} for data in prepared}
        for entry in entries:
            model = models[entry.key].changed(**best[entry.like or entry.label])
            runs[entry.data][entry.label] = [
                key(entry.data, model, seed) for seed in range(seeds if model.is_random else 1)
            ]
        records.begin(kind, events, protocol, **details, runs=runs)
        labelled = {
            label + f" ({data})" * (data != WHOLE): keys
            for data, theirs in runs.items()
            for label, keys in theirs.items()
        }
        carry_out(records, execute, run_entry, labelled, device)
        return load_reproduction(records.folder)


def load_reproduction(folder: str | os.PathLike[str]) -> Reproduction:
    records = Records(folder)
    paper = records.study().get("paper")
    if paper not in PAPERS:
        raise WhenwhereError(f"{folder} does not hold the results of reproduce.")
    return Reproduction.of(records, PAPERS[paper])
