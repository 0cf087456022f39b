"""`whenwhere.fit`."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import psutil

from whenwhere.data.coding import Coding
from whenwhere.data.events import Events
from whenwhere.data.io.read import read_more
from whenwhere.data.io.sources import Source
from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError
from whenwhere.inference.scorer import Requests
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.model import Dataset, Model, Run, check_device
from whenwhere.models import DEFAULT, REGISTRY, configure, model_class
from whenwhere.recommender.changing import Recommender, load
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.reading import read
from whenwhere.training.early_stopping import K, train
from whenwhere.util.notes import say


def as_events(source: Events | Source) -> Events:
    return source if isinstance(source, Events) else read(source)


def fit(
    events: Events | Source,
    model: str | Model = DEFAULT,
    *,
    settings: Mapping[str, Any] | None = None,
    valid: Events | Source = None,
    seed: int = 0,
    device: str = "auto",
    warm_start: Recommender | str | os.PathLike[str] | None = None,
) -> Recommender:
    """Fit a model to a log.

    Args:
        events: From `read`, or anything that `read` takes unaided.
        model: A name from `whenwhere models`, or a settings object.
        valid: Events to stop and select on. They are not learnt from. Without them, events are held
            out where needed, and the result still reflects all events.
        device: "auto", "cpu" or "cuda".
        warm_start: An earlier model, or its file. Its retired items stay retired, and a model of
            vectors trains briefly from its vectors instead of from the start.
    """
    chosen = configure(model, settings)
    earlier = warm_start if isinstance(warm_start, Recommender | None) else load(warm_start)
    recommender = fit_with(as_events(events), chosen, valid, Run(seed, device), earlier)
    _rehearse(recommender)
    return recommender


def _rehearse(recommender: Recommender) -> None:
    """Ask each kind of request once, so that a first real one finds its code compiled."""
    items = recommender.fitted.coding.names.items.keys[:1]
    kinds: list[dict[str, Any]] = [{}, {"history": items}, {"allow": items}]
    for options in kinds:
        for repeats in (True, False):
            recommender.recommend(repeats=repeats, **options)


def fit_with(
    events: Events,
    model: Model,
    valid: Events | Source,
    run: Run,
    earlier: Recommender | None = None,
) -> Recommender:
    _check(events, model, run)
    coding, data = Coding.start(events, model.sees_context)
    given, model = model, model.suited(sum(data.catalogue.shape), run)
    if changes := [f"{name}={value}" for name, value in model if value != getattr(given, name)]:
        say(f"This log is large, so these defaults differ from the usual: {', '.join(changes)}.")
    _check_memory(model, data)
    if earlier is not None:
        model, run = _warmed(model, run, coding, earlier, "epochs" in given.model_fields_set)
    held_out = None if valid is None else coding.code(read_more(valid, events.layout), absorb=False)
    if events.assumes_utc:
        say(
            "Assuming that local time is UTC. If it is not, give the zone with --tz (in "
            "Python, tz=)."
        )
    repeats = events.repeats
    say(
        "Users come back to items in this log, so lists include items they have had (repeats on)."
        if repeats
        else (
            "Users rarely come back to items in this log, so lists leave out what they have had "
            "(repeats off)."
        )
    )
    started = time.perf_counter()
    scorer, facts = train(model, data, held_out, replace(run, repeats=repeats))
    facts |= {
        "seed": run.seed,
        "events": len(events),
        "fit_seconds": round(time.perf_counter() - started, 3),
    }
    held = f" Held-out NDCG@{K}: {facts['valid_ndcg']:.4f}." if "valid_ndcg" in facts else ""
    if "baseline" in facts:
        held += f" The best simple rule, {facts['baseline']}, gets {facts['baseline_ndcg']:.4f}."
    say(f"Fitted {model.name} to {len(events):,} events in {facts['fit_seconds']:.1f} s.{held}")
    settings = model.model_dump(mode="json")
    retired = [] if earlier is None else list(earlier.fitted.retired)
    journals = {name: [position, 0] for name, position in events.journals.items()}
    return Recommender(
        Fitted(
            model.name,
            settings,
            coding,
            scorer,
            repeats,
            facts,
            [file.fingerprint for file in events.files],
            retired,
            journals,
        )
    )


def _warmed(
    model: Model, run: Run, coding: Coding, earlier: Recommender, keep_epochs: bool
) -> tuple[Model, Run]:
    """The model and run that go on from an earlier model's vectors."""
    scorer, names = earlier.fitted.scorer, earlier.fitted.coding.names
    settings = model.model_dump()
    if not (
        isinstance(scorer, Vectors)
        and earlier.model == model.name
        and scorer.items.shape[1] == settings.get("dim")
    ):
        say(
            f"The earlier model has no vectors that this {model.name} can start from, so it is "
            "fitted afresh."
        )
        return model, run
    users, items = (
        names.users.codes(coding.names.users.keys),
        names.items.codes(coding.names.items.keys),
    )
    with earlier.lock:
        known = scorer.queries(Requests.of(Log.of(len(users), user=users), scorer.history))
        warm = np.vstack([known, scorer.item_vectors(items) * (items >= 0)[:, None]])
    # The earlier model has seen the events that would be held out, so they cannot say when to stop.
    brief = {} if keep_epochs else {"epochs": max(settings["epochs"] // 10, 1)}
    return model.changed(**brief), replace(run, warm=warm)


def _check(events: Events, model: Model, run: Run) -> None:
    check_device(run.device)
    if not hasattr(run.seed, "__index__") or not 0 <= run.seed < 2**32:
        raise WhenwhereError(
            f"The seed must be a whole number from 0 to 2**32 - 1, not {run.seed!r}."
        )
    if not len(events):
        raise WhenwhereError("There are no events to fit to.")
    if model.needs_time and not events.log.has_time:
        others = [name for name in REGISTRY if not model_class(name).needs_time]
        raise WhenwhereError(
            f"{model.name} needs the time of each event, and this log has none. Name the "
            "column with "
            f"--columns time=NAME (in Python, time=), or use one of: {', '.join(others)}."
        )


def _check_memory(model: Model, data: Dataset) -> None:
    sizes = (data.log.size, *data.catalogue.shape)
    free = psutil.virtual_memory().available
    if model.memory(*sizes) > free:
        usual = (model_class(name)().suited(sum(sizes[1:]), Run(device="cpu")) for name in REGISTRY)
        others = [other.name for other in usual if other.memory(*sizes) < free]
        raise WhenwhereError(
            f"{model.name} with these settings needs about {model.memory(*sizes) / 2**30:,.1f} "
            "GiB for "
            f"this log, and {free / 2**30:.1f} GiB is free. These fit with default settings: "
            f"{', '.join(others) or 'none'}. Or use a smaller dim, or fewer events."
        )
