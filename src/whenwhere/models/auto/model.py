"""`auto`: candidates from many sources, ordered by a ranker learnt from the log itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import field_validator

from whenwhere.data.history import History
from whenwhere.data.log import Log
from whenwhere.data.splits import TRAIN, assign
from whenwhere.errors import WhenwhereError
from whenwhere.inference.scorer import Scorer
from whenwhere.model import Dataset, Ensemble, Model, Run, setting
from whenwhere.models import configure
from whenwhere.models.auto.collector import Collector
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.feature_table import FeatureLayout
from whenwhere.models.auto.scorer import AutoScorer
from whenwhere.models.auto.training.order_signals import OrderSignals, with_signals
from whenwhere.models.auto.training.rankers import Effort, learn_rankers
from whenwhere.models.auto.training.stages import (
    Stage,
    dormant_stage,
    held_out_stages,
    item_directions,
    last_events,
    replay_stages,
)
from whenwhere.models.auto.type_features import type_groups
from whenwhere.training.early_stopping import K, answerable, quality, refit, train
from whenwhere.util.notes import progress, say

_HELD_OUT = 0.1  # of the events, to learn from where they cannot be replayed


class Auto(Ensemble):
    """Habits, places, trends and similar users, weighed by a ranker that is learnt from the log."""

    name = "auto"
    uses_context = True

    effort: float = setting(
        1.0,
        "Trades time for quality: multiplies `requests` and the training of `sequence`.",
        gt=0,
        le=100,
    )
    signals: tuple[str, ...] = setting((), "Other models whose lists the ranker also sees.")
    requests: int = setting(
        36_000, "Past requests that a ranker learns from, at most.", search=(5000, 60_000), ge=1
    )
    trees: int = setting(200, "Boosted trees per ranker, at most.", search=(50, 400), ge=0)
    passes: int = setting(
        16, "Passes of each ranker's network over its requests.", search=(4, 32), ge=0, le=1000
    )

    @field_validator("signals", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> Any:
        return (
            [name.strip() for name in names.split(",") if name.strip()]
            if isinstance(names, str)
            else names
        )

    @field_validator("signals")
    @classmethod
    def _are_models(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if any(isinstance(configure(name), Ensemble) for name in names):
            raise ValueError("auto cannot be its own signal")
        return names

    def memory(self, events: int, users: int, items: int) -> int:
        further = (configure(name).memory(events, users, items) for name in self.signals)
        requests = min(int(self.effort * self.requests), events)
        return 550 * events + 20_000 * requests + max(further, default=0)

    def assemble(self, data: Dataset, valid: Log | None, run: Run) -> tuple[Scorer, dict[str, Any]]:
        log, rng = data.log.take(data.log.order()), run.rng()
        data = data._replace(log=log)
        further = [configure(name).suited(sum(data.catalogue.shape), run) for name in self.signals]
        for model in further:
            if model.needs_time and not log.has_time:
                raise WhenwhereError(f"The signal {model.name} needs times, and this log has none.")
        # A signal is fitted once, before the first cut, so then only the last part is replayed.
        cuts = _cuts(log, (0.8,) if further else (0.25, 0.55, 0.8))
        history, groups = History(*data), type_groups(data)
        replays = bool(cuts) and (valid is None or _comes_after(valid, history))
        if replays:
            is_held, models = np.arange(log.size) >= cuts[0], further
        else:
            is_held = assign(log, "random", _HELD_OUT, 0, run.seed) != TRAIN
            models = [*_usual_signals(data, run), *further]
        earlier, held = data._replace(log=log.take(~is_held)), log.take(is_held)
        trained = [train(model, earlier, held, run) for model in models]
        signals = [signal.scorer for signal in trained]
        layout = FeatureLayout(_extras(data), len(signals))
        if replays:
            index = EventIndex(history, np.empty((0, 0)))
            stages = replay_stages(log, Collector(index, signals, layout, groups), cuts, rng)
        else:
            vectors = item_directions(earlier.log, history, rng)
            index = EventIndex(History(*earlier), vectors)
            varied = log.context.size > 0 or log.has_place or (log.has_time and run.repeats)
            stages = held_out_stages(held, Collector(index, signals, layout, groups), varied)

        effort = Effort(math.ceil(self.effort * self.requests), self.trees, self.passes)
        ordered = OrderSignals(data, history, self.effort, run)
        dormant: list[Stage] = []
        if replays:
            # Signals that were named have seen every event before the cut, so none can be held out.
            last = last_events(log, cuts[-1], history, 0 if further else effort.requests // 2, rng)
            seen = np.arange(log.size) < cuts[-1]
            seen[last] = False
            if len(last):
                dormant = [dormant_stage(data, last, seen, stages[-1], rng)]
            ordered.choose(stages[-1], dormant, seen, self.signals)
            stages = ordered.added_to(stages, cuts)
            dormant = [with_signals(stage, ordered.scorers) for stage in dormant]
        with progress("Learning to rank") as report:
            rankers, facts = learn_rankers(stages, dormant, effort, replace(run, report=report))
        kept = index.step, index.counting, index.pace
        del stages, dormant, index
        if earlier.log.size < log.size:
            signals = [
                refit(model, data, run, signal.facts.get("checkpoint")) or signal.scorer
                for model, signal in zip(models, trained, strict=True)
            ]
        signals, models = [*signals, *ordered.finish()], [*models, *ordered.models]
        facts |= {"signal_gains": ordered.gains} if ordered.gains else {}
        vectors = item_directions(log, history, rng)
        scorer = AutoScorer(rankers, signals, vectors, *kept, layout.extras, groups)
        scorer.attach(history)
        if valid is not None and (truth := answerable(valid, history, replays, run)).size:
            say(f"NDCG@{K} on the validation events: {quality(scorer, truth, run.repeats):.4f}.")
        learnt_by = {"learnt_by": "replay" if replays else "held-out events"}
        return scorer, learnt_by | facts | {"signals": [model.name for model in models]}


def _extras(data: Dataset) -> list[str]:
    """The optional groups of features that this log has the makings of."""
    catalogue = data.catalogue
    has = {
        "types": (data.log.event >= 0).any(),
        "text": (catalogue.item_terms >= 0).any(),
        "embedding": catalogue.item_embedding.any(),
        "profile": (catalogue.user_tokens >= 0).any(),
    }
    return [name for name, present in has.items() if present]


def _comes_after(valid: Log, history: History) -> bool:
    """Whether validation events mostly follow their users' others, and are not a random sample."""
    events, start, stop = history.past(valid.user)
    known = stop > start
    return 2 * np.count_nonzero(valid.time[known] < events.time[stop[known] - 1]) <= known.sum()


def _cuts(log: Log, shares: Sequence[float]) -> list[int]:
    """Rows at about these shares of a time-ordered log, each the first of its instant.

    There are none if too much of the log is simultaneous for its order to teach anything.
    """
    rows = np.searchsorted(log.time, log.time[(np.array(shares) * log.size).astype(np.int64)])
    return np.unique(rows).tolist() if rows[0] > shares[0] * log.size / 2 else []


def _usual_signals(data: Dataset, run: Run) -> list[Model]:
    """Without an order to replay, recent events say little, and models of the whole graph say
    more.
    """
    usual = dict(configure("lightgcn").suited(sum(data.catalogue.shape), run))
    most = {"dim": 128, "negatives": 1024, "epochs": 40}
    brief = {name: min(usual[name] or limit, limit) for name, limit in most.items()}
    lightgcn = configure("lightgcn", brief | {"check_every": 40, "patience": 0})
    ease = configure("ease", {"exact_up_to": 6000})  # there may be four, each with its own matrix
    windows = [ease.changed(window=size) for size in (6, 20, 70) if data.log.has_time]
    return [ease, lightgcn, configure("svd-gcn"), *windows]
