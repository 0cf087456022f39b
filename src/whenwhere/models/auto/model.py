"""`auto`: candidates from many sources, ordered by a ranker learnt from the log itself."""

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
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.scorer import AutoScorer
from whenwhere.models.auto.training.rankers import Effort, learn_rankers
from whenwhere.models.auto.training.stages import held_out_stages, item_directions, replay_stages
from whenwhere.training.early_stopping import refit, train
from whenwhere.util.notes import progress

_TREND_REFRESHES = 100  # times that the trending pool is refreshed over the length of the log


class Auto(Ensemble):
    """Habits, places, trends and similar users, weighed by a ranker that is learnt from the log."""

    name = "auto"
    uses_context = True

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
        return 400 * events + 20_000 * min(self.requests, events) + max(further, default=0)

    def assemble(self, data: Dataset, valid: Log | None, run: Run) -> tuple[Scorer, dict[str, Any]]:
        log, rng = data.log.take(data.log.order()), run.rng()
        data, step = data._replace(log=log), max(log.size // _TREND_REFRESHES, 1)
        further = [configure(name).suited(sum(data.catalogue.shape), run) for name in self.signals]
        for model in further:
            if model.needs_time and not log.has_time:
                raise WhenwhereError(f"The signal {model.name} needs times, and this log has none.")
        # A signal is fitted once, before the first cut. With one, only the log's last part is
        # replayed.
        cuts = _cuts(log, (0.8,) if further else (0.25, 0.55, 0.8))
        history = History(*data)
        if valid is None and cuts:
            models, earlier = further, data._replace(log=log.take(slice(cuts[0])))
            trained = [
                train(model, earlier, log.take(slice(cuts[0], None)), run) for model in models
            ]
            signals = [signal.scorer for signal in trained]
            stages = replay_stages(
                log, EventIndex(history, np.empty((0, 0)), step), cuts, signals, rng
            )
            facts: dict[str, Any] = {"learnt_by": "replay"}
        else:
            held, earlier = _held_out(data, valid, run.seed)
            models = [*_usual_signals(data, run), *further]
            trained = [train(model, earlier, held, run) for model in models]
            signals = [signal.scorer for signal in trained]
            index = EventIndex(
                History(*earlier), item_directions(earlier.log, data.catalogue.shape, rng), step
            )
            varied = log.context.size > 0 or log.has_place or (log.has_time and run.repeats)
            stages = held_out_stages(held, index, signals, varied) if held.size else []
            facts = {"learnt_by": "held-out events"}
        with progress("Learning to rank") as report:
            rankers, quality = learn_rankers(
                stages,
                len(signals),
                log.has_place,
                Effort(self.requests, self.trees, self.passes),
                replace(run, report=report),
            )
        del stages
        if earlier.log.size < log.size:
            signals = [
                refit(model, data, run, signal.facts.get("checkpoint")) or signal.scorer
                for model, signal in zip(models, trained, strict=True)
            ]
        scorer = AutoScorer(rankers, signals, item_directions(log, data.catalogue.shape, rng), step)
        scorer.attach(history)
        return scorer, facts | quality | {"signals": [model.name for model in models]}


def _cuts(log: Log, shares: Sequence[float]) -> list[int]:
    """Rows at about these shares of a time-ordered log, each the first of its instant.

    There are none if too much of the log is simultaneous for its order to teach anything.
    """
    rows = np.searchsorted(log.time, log.time[(np.array(shares) * log.size).astype(np.int64)])
    return np.unique(rows).tolist() if rows[0] > shares[0] * log.size / 2 else []


def _held_out(data: Dataset, valid: Log | None, seed: int) -> tuple[Log, Dataset]:
    """The events to learn from, and the data without them."""
    if valid is not None:
        return valid.take((valid.user >= 0) & (valid.item >= 0)), data
    held = assign(data.log, "random", 0.1, 0, seed) != TRAIN
    return data.log.take(held), data._replace(log=data.log.take(~held))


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
