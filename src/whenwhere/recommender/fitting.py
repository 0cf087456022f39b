"""`whenwhere.fit`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from whenwhere.data.event_types import goal_types
from whenwhere.data.events import Events
from whenwhere.data.io.sources import Source
from whenwhere.model import Model, Run
from whenwhere.models import DEFAULT, configure
from whenwhere.recommender.changing import Recommender, load
from whenwhere.recommender.training import fit_with
from whenwhere.storage.reading import read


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
        warm_start: An earlier model, or its file. Its retired items stay retired, and a model of
            vectors trains briefly from its vectors instead of from the start.
    """
    chosen = configure(model, settings)
    earlier = warm_start if isinstance(warm_start, Recommender | None) else load(warm_start)
    recommender = fit_with(
        as_events(events), chosen, valid, Run(seed, device, goal=goal_types(goal)), earlier
    )
    _rehearse(recommender)
    return recommender


def _rehearse(recommender: Recommender) -> None:
    """Ask each kind of request once, so that a first real one finds its code compiled."""
    items = recommender.fitted.coding.names.items.keys[:1]
    kinds: list[dict[str, Any]] = [{}, {"history": items}, {"allow": items}]
    for options in kinds:
        for repeats in (True, False):
            recommender.recommend(repeats=repeats, **options)
