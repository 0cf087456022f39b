"""`whenwhere.fit`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from whenwhere.data.event_types import goal_types
from whenwhere.data.events import Events
from whenwhere.data.io.sources import Source
from whenwhere.model import Model, Run
from whenwhere.models import DEFAULT, configure
from whenwhere.recommender.changing import Recommender, load
from whenwhere.recommender.training import fit_with
from whenwhere.storage.reading import read
from whenwhere.storage.refitting import start_of_fit


def as_events(source: Events | Source) -> Events:
    return source if isinstance(source, Events) else read(source)


def fit(
    events: Events | Source,
    model: str | Model = DEFAULT,
    *,
    settings: Mapping[str, Any] | None = None,
    goal: str | Sequence[str] | None = None,
    valid: Events | Source = None,
    seed: int = 0,
    device: str = "auto",
    warm_start: Recommender | str | os.PathLike[str] | None = None,
    over: str | os.PathLike[str] | None = None,
    fresh: bool = False,
) -> Recommender:
    """Fit a model to a log.

    Args:
        events: From `read`, or anything that `read` takes unaided.
        model: A name from `whenwhere models`, or a settings object.
        goal: The type or types of event that lists aim for, such as "buy". Other types are
            evidence. Without it, every type is a goal except dislike, refund and remove_from_cart.
        valid: Events to stop and select on. They are not learnt from. Without them, events are held
            out where needed, and the result still reflects all events.
        device: "auto", "cpu" or "cuda".
        warm_start: An earlier model, or its file. Its updates, retirements and forgotten users are
            kept, and a model of vectors trains briefly from its vectors instead of from the start.
        over: The file that the result will be saved as. Saving keeps the changes of a model that is
            there in any case. Naming it here lets the fit learn from them too, and leave out its
            forgotten users from the start.
        fresh: Drop the updates and retirements of those models. Forgotten users stay forgotten.

    Returns:
        The fitted model. Nothing is written until its `save`.

    Raises:
        WhenwhereError: If the log cannot be read or does not suit the model, or if it shares under
            a tenth of its items with an earlier model that has changes to keep.
    """
    chosen, run = configure(model, settings), Run(seed, device, goal=goal_types(goal))
    earlier = warm_start if isinstance(warm_start, Recommender | None) else load(warm_start)
    name = "the earlier model" if earlier is warm_start else str(warm_start)
    records = {} if earlier is None else {name: earlier.fitted.record}
    events = as_events(events)
    with nullcontext() if earlier is None else earlier.lock:
        start = start_of_fit(events, run.goal, records, over, fresh, validated=valid is not None)
    recommender = fit_with(start.events, chosen, valid, run, earlier)
    recommender.holdings.start_from(start.record)
    for name, record in start.later.items():
        recommender.holdings.carry(record, name)
    _rehearse(recommender)
    return recommender


def _rehearse(recommender: Recommender) -> None:
    """Ask each kind of request once, so that a first real one finds its code compiled."""
    items = recommender.fitted.coding.names.items.keys[:1]
    kinds: list[dict[str, Any]] = [{}, {"history": items}, {"allow": items}]
    for options in kinds:
        for repeats in (True, False):
            recommender.recommend(repeats=repeats, **options)
