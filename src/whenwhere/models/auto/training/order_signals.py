"""Whether `auto` draws on the models of order, `next-item` and `sequence`, and fitting them.

They are costly, in the fit and in every request, and many logs gain little from them. So a brief
trial on the log's last part decides.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from whenwhere.data.history import History
from whenwhere.inference.scorer import Scorer
from whenwhere.model import Dataset, Model, Run
from whenwhere.models import configure
from whenwhere.models.auto.feature_table import FeatureLayout
from whenwhere.models.auto.scorer import Kind
from whenwhere.models.auto.training.boosting import learn_linear, softmax_terms
from whenwhere.models.auto.training.examples import Examples, gather
from whenwhere.models.auto.training.samples import draw_samples
from whenwhere.models.auto.training.stages import Stage
from whenwhere.models.sequence.model import Sequence as SequenceModel
from whenwhere.models.sequence.scorer import SequenceScorer
from whenwhere.training.early_stopping import shown
from whenwhere.util.arrays import Array
from whenwhere.util.notes import progress

_FEWEST_EVENTS = 50_000  # at an effort of 1; a smaller log has too little order to learn from
_TRIAL_REQUESTS = 1500
_TRIAL_POSITIONS = 800_000  # `sequence` trains this long for the trial, at most
# What each must take off the ranker's loss per request, in nats, to be worth its time.
_PRICES = {"next-item": 0.02, "sequence": 0.04}


class OrderSignals:
    """The chosen models, fitted to ever larger parts of a log in time order."""

    def __init__(self, data: Dataset, history: History, effort: float, run: Run) -> None:
        self._data, self._history, self._run = data, history, run
        self._sequence = SequenceModel(effort=effort).for_log(data.log)
        self._positions = self._sequence.positions(data.log)
        self._is_worth_trying = data.log.size * effort >= _FEWEST_EVENTS
        # A long training is done once: half before the last cut, and half on all events.
        self._is_long = self._positions > 2 * _TRIAL_POSITIONS
        self.models: list[Model] = []
        self.gains: dict[str, dict[str, float]] = {}  # of each trial, for the record
        self._fitted: dict[str, Scorer] = {}
        self._seen = np.zeros(data.log.size, bool)  # the events that those were fitted to

    def choose(
        self, last: Stage, dormant: Sequence[Stage], seen: Array, taken: Sequence[str]
    ) -> None:
        """Try the models on these stages, and fit those that pay to the `seen` events for them.

        Models with a name in `taken` are signals already.
        """
        if not self._is_worth_trying:
            return
        brief = self._sequence
        if self._is_long:
            brief = brief.changed(epochs=_TRIAL_POSITIONS / np.count_nonzero(seen))
        tried = [model for model in (configure("next-item"), brief) if model.name not in taken]
        self._fitted, self._seen = {model.name: self._fit(model, seen) for model in tried}, seen
        kinds = ("new", "any")[: 1 + self._run.repeats]
        trials = {wanted: (last, wanted) for wanted in kinds}
        trials |= {"dormant": (dormant[0], kinds[-1])} if dormant else {}
        gains = {name: _gains(*trial, self._fitted, self._run) for name, trial in trials.items()}
        self.gains = {
            trial: {"+".join(names): round(gain, 3) for names, gain in found.items() if names}
            for trial, found in gains.items()
        }

        def profit(names: tuple[str, ...]) -> float:
            return max(found[names] for found in gains.values()) - sum(_PRICES[n] for n in names)

        best = max(gains["new"], key=profit)
        self.models = [self._sequence if name == "sequence" else configure(name) for name in best]
        if self._is_long and "sequence" in best:
            half = self._sequence.changed(epochs=self._positions / 2 / np.count_nonzero(seen))
            self._fitted["sequence"] = self._fit(half, seen)

    def added_to(self, stages: list[Stage], cuts: list[int]) -> list[Stage]:
        """The replayed stages to learn from, with the chosen models as further signals.

        Each stage needs them fitted to the events before its cut, so only the last two stages are
        kept, and in a large log the last.
        """
        if not self.models:
            return stages
        kept = [with_signals(stages[-1], self.scorers)]
        if len(stages) > 1 and not self._is_long:
            seen = np.arange(len(self._seen)) < cuts[-2]
            kept.insert(
                0, with_signals(stages[-2], [self._fit(each, seen) for each in self.models])
            )
        return kept

    @property
    def scorers(self) -> list[Scorer]:
        """Of the chosen models, for the stage that they were tried on."""
        return [self._fitted[model.name] for model in self.models]

    def _fit(self, model: Model, seen: Array) -> Scorer:
        part = shown(model, self._data._replace(log=self._data.log.take(seen)))
        with progress(f"Training {model.name}") as report:
            scorer = next(model.fit(part, replace(self._run, report=report)))
        scorer.attach(self._history)
        return scorer

    def finish(self) -> list[Scorer]:
        """The chosen models' scorers for all events."""
        scorers: list[Scorer] = []
        for model, earlier in zip(self.models, self.scorers, strict=True):
            if self._is_long and isinstance(earlier, SequenceScorer):
                with progress("Training sequence on all events") as report:
                    run = replace(self._run, report=report)
                    scorers.append(
                        self._sequence.resume(earlier, self._data, ~self._seen, run, 0.5)
                    )
            else:
                scorers.append(self._fit(model, np.ones_like(self._seen)))
        return scorers


def with_signals(stage: Stage, further: Sequence[Scorer]) -> Stage:
    collector = stage.collector
    signals = [*collector.signals, *further]
    layout = FeatureLayout(collector.layout.extras, len(signals))
    return stage._replace(collector=replace(collector, signals=signals, layout=layout))


def _gains(
    stage: Stage, wanted: str, tried: dict[str, Scorer], run: Run
) -> dict[tuple[str, ...], float]:
    """What each subset of the signals takes off a linear ranker's loss on one kind of request."""
    first, stage = len(stage.collector.signals), with_signals(stage, list(tried.values()))
    layout = stage.collector.layout
    subsets = [names for size in range(len(tried) + 1) for names in combinations(tried, size)]
    samples = draw_samples([stage], Kind(wanted, False), _TRIAL_REQUESTS, run.rng())
    examples = gather(samples, None, run.seed)
    if examples is None or examples.size < _TRIAL_REQUESTS // 10:
        return dict.fromkeys(subsets, 0.0)
    losses = {}
    for names in subsets:
        features = examples.features.copy()
        for n, name in enumerate(tried, first):
            features[:, layout.columns[f"signal_{n}"]] *= name in names
        losses[names] = _loss(examples._replace(features=features), layout.names)
    return {names: losses[()] - loss for names, loss in losses.items()}


def _loss(examples: Examples, names: list[str]) -> float:
    scores = learn_linear(examples, names).linear_score(examples.features) + examples.correction
    return softmax_terms(examples.bounds, scores, examples.wanted)[0] / float(examples.wanted.sum())
