"""From events and a model to a `Recommender`, with the checks and notes that go with a fit."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whenwhere.data.coding import Coding
from whenwhere.data.event_types import GOAL, has_flag, type_flags
from whenwhere.data.events import REPEATS_FROM, Events
from whenwhere.data.io.read import read_more
from whenwhere.data.io.sources import Source
from whenwhere.data.layout import plain
from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.inference.scorer import Requests
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.model import Dataset, Model, Run, check_device
from whenwhere.models import REGISTRY, model_class
from whenwhere.recommender.changing import Recommender
from whenwhere.storage.fitted import Fitted
from whenwhere.training.early_stopping import K, train
from whenwhere.util.forking import refuse_if_forked
from whenwhere.util.notes import say
from whenwhere.util.resources import free_memory
from whenwhere.util.threads import within_cores


def fit_with(
    events: Events,
    model: Model,
    valid: Events | Source,
    run: Run,
    earlier: Recommender | None = None,
) -> Recommender:
    refuse_if_forked()
    _check(events, model, run)
    coding, data = Coding.start(events, model.sees_context, run.goal)
    repeats = _announce_aim(events, data, run.goal)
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
    started = time.perf_counter()
    with within_cores():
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
    return Recommender(Fitted(model.name, settings, coding, scorer, repeats, facts))


def _announce_aim(events: Events, data: Dataset, goal: Sequence[str] | None) -> bool:
    """Say what lists will aim for, and return whether they will hold repeats."""
    types = [str(name) for name in events.names.categories["event"].keys]
    for name in goal or ():
        if types and plain(name) not in map(plain, types):
            raise unknown("type of event", name, types)
    goals = data.log.take(has_flag(data.catalogue.type_flags, data.log.event, GOAL))
    if not goals.size:
        raise WhenwhereError("No event is of a type that lists aim for. Name one with --goal.")
    is_goal = has_flag(type_flags(types, goal), np.arange(len(types)), GOAL)
    aims, others = (", ".join(np.array(types, str)[mask][:20]) for mask in (is_goal, ~is_goal))
    if types:
        advice = " To aim for fewer, name them with --goal." * bool(
            goal is None and is_goal.sum() > 1
        )
        evidence = f" These count only as evidence: {others}." * bool(others)
        say(f"Lists aim for events of type {aims}.{evidence}{advice}")
    elif goal:
        say("This log has no types of event, so every event counts as the goal.")
    repeats = goals.repeat_share() >= REPEATS_FROM
    say(
        "Users come back to items in this log, so lists include items they have had (repeats on)."
        if repeats
        else "Users rarely come back to items in this log, so lists leave out what they have had "
        "(repeats off)."
    )
    return repeats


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
    free = free_memory()
    if model.memory(*sizes) > free:
        usual = (model_class(name)().suited(sum(sizes[1:]), Run(device="cpu")) for name in REGISTRY)
        others = [other.name for other in usual if other.memory(*sizes) < free]
        raise WhenwhereError(
            f"{model.name} with these settings needs about {model.memory(*sizes) / 2**30:,.1f} "
            "GiB for "
            f"this log, and {free / 2**30:.1f} GiB is free. These fit with default settings: "
            f"{', '.join(others) or 'none'}. Or use a smaller dim, or fewer events."
        )
