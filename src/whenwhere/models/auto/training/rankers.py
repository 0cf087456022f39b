"""From stages to a ranker for each kind of request, and how good it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from whenwhere.model import Run
from whenwhere.models.auto.features import Candidates
from whenwhere.models.auto.ranker import Ranker
from whenwhere.models.auto.scorer import DORMANT, Kind, best_rows
from whenwhere.models.auto.training.boosting import boost, learn_linear
from whenwhere.models.auto.training.examples import each_block, gather
from whenwhere.models.auto.training.network import learn_network
from whenwhere.models.auto.training.samples import Sample, draw_samples
from whenwhere.models.auto.training.stages import Stage
from whenwhere.training.early_stopping import K
from whenwhere.util.arrays import Array
from whenwhere.util.notes import say

_FEWEST = 150  # requests, below which a ranker would learn noise
_PLENTY = 20_000
_PILOT = 1200
_HELD_OUT = 0.07
_NETWORK_SHARE = 0.6  # of the correction to the linear score; the trees give the rest

# Counting rules, as weights of features. Much smaller weights break ties.
BASELINES = {
    "popular": {"events": 1.0},
    "trending": {"events_month": 1.0, "events": 1e-3},
    "most used": {"count": 1.0, "events": 1e-3},
    "recently used": {"last_weeks": 1.0, "had": 1.0, "events_month": 1e-3},
    "used at this hour": {"near_hour": 1.0, "last_weeks": 1e-2, "events_month": 1e-4},
    "used in this context": {"like_context": 1.0, "count": 1e-2, "events": 1e-4},
    "similar users' items": {"peers_lately": 1.0, "events_month": 1e-3},
}
# For a log too small to learn from: all of those rules at once.
GOOD_RULE = {
    "last_months": 0.6,
    "last_dozens": 0.4,
    "near_hour": 0.5,
    "here": 1.0,
    "like_context": 0.6,
}
GOOD_RULE |= {
    "crowd_here": 0.5,
    "closeness": 0.6,
    "distance_odds": 0.4,
    "crowd_context": 0.2,
    "peers": 0.5,
    "beside_recent": 0.2,
}
GOOD_RULE |= {"taste": 0.3, "token_items_4": 0.1, "events": 0.3, "events_month": 0.1}


class Effort(NamedTuple):
    """What one ranker is given."""

    requests: int
    trees: int
    passes: int

    def for_kind(self, kind: Kind) -> "Effort":
        """A place narrows the choice, and a visitor or a cart brings little to go by."""
        share = (1 / 2 if kind.place else 1) if kind.wanted in ("any", "new") else 1 / 8
        share = 1 / 3 if kind.wanted == "unused" else share
        trees = self.trees if share == 1 else self.trees // 2
        return self._replace(
            requests=int(self.requests * share) + (share < 1) * 4 * _FEWEST, trees=trees
        )


def learn_rankers(
    stages: Sequence[Stage], dormant: Sequence[Stage], effort: Effort, run: Run
) -> tuple[dict[str, Ranker], dict[str, Any]]:
    """The rankers by kind, and facts about their quality on requests that they never saw.

    `dormant` holds a `dormant_stage`, if the log has one.
    """
    names = stages[0].collector.layout.names
    rng, usual = run.rng(), Kind("any" if run.repeats else "new", False)
    # With a goal, "any" differs from "new" even where nobody has the goal twice.
    with_repeats = run.repeats or any(stage.history.has_other_types for stage in stages)
    has_place = any(
        stage.ground_truth.asked.has_place or not np.isnan(stage.venues).all() for stage in stages
    )
    places = (False, True)[: 1 + has_place]
    kinds = [
        Kind(wanted, place) for wanted in ("new", "any")[: 1 + with_repeats] for place in places
    ]
    kinds += [*(Kind("visitor", place) for place in places), Kind("cart", False)]
    if {"text", "embedding"} & {*stages[0].collector.layout.extras}:
        kinds.append(Kind("unused", False))
    rankers, facts = {}, {}
    for done, kind in enumerate(kinds, 1):
        # Dormant users' requests also see the earlier events of their instant, which text favours.
        source = dormant if dormant and kind.wanted == "unused" else stages
        learnt, held_out = _draw_and_learn(
            source, kind, names, effort.for_kind(kind), run.seed, rng
        )
        if learnt:
            rankers[kind.name] = learnt
        elif kind.wanted in ("any", "new"):
            rankers[kind.name] = Ranker.linear(GOOD_RULE)
        if kind == usual and learnt:
            facts = _compare(learnt, held_out, names)
        elif kind == usual:
            say(
                "This log is too small to learn a ranker from, so auto uses a fixed rule: own "
                "habits, then nearby, then similar users."
            )
            facts = {"learnt_by": "a fixed rule"}
        run.report(done / len(kinds))
    # Each user gives only one such request, and a network would learn a few thousand by heart.
    plenty = min(sum(stage.ground_truth.size for stage in dormant) / _PLENTY, 1)
    brief = effort._replace(passes=round(effort.passes * plenty))
    if learnt := _draw_and_learn(dormant, usual, names, brief, run.seed, rng)[0]:
        rankers[usual.name + DORMANT] = learnt
    for place in places:
        rankers.setdefault(Kind("any", place).name, rankers[Kind("new", place).name])
    return rankers, facts


def _draw_and_learn(
    stages: Sequence[Stage],
    kind: Kind,
    names: list[str],
    effort: Effort,
    seed: int,
    rng: np.random.Generator,
) -> tuple[Ranker | None, list[Sample]]:
    """The ranker for one kind of request, unless those are too few, and some that it never saw."""
    samples = draw_samples(stages, kind, effort.requests, rng)
    held = [rng.random(sample.size) < _HELD_OUT for sample in samples]
    held_out = [sample.take(mask) for sample, mask in zip(samples, held, strict=True)]
    samples = [sample.take(~mask) for sample, mask in zip(samples, held, strict=True)]
    return _learn(samples, held_out, names, effort, seed, rng), held_out


def _learn(
    samples: Sequence[Sample],
    held_out: Sequence[Sample],
    names: list[str],
    effort: Effort,
    seed: int,
    rng: np.random.Generator,
) -> Ranker | None:
    total = sum(sample.size for sample in samples)
    if total < _FEWEST:
        return None
    pilot = gather(
        [sample.take(rng.random(sample.size) < _PILOT / total) for sample in samples],
        None,
        seed,
    )
    guide = None if pilot is None else learn_linear(pilot, names)
    examples, checks = gather(samples, guide, seed), gather(held_out, guide, seed)
    if examples is None or checks is None or examples.size < _FEWEST:
        return None
    linear = learn_linear(examples, names, guide, steps=4)
    if not linear.features:
        return None
    if examples.size <= 4 * _FEWEST:
        return linear
    ranker = boost(linear, names, examples, checks, effort.trees, seed) if effort.trees else linear
    if not effort.passes:
        return ranker
    network = learn_network(linear, examples, effort.passes, rng)
    share = _NETWORK_SHARE if effort.trees else 1
    network = network._replace(last=share * network.last)
    return replace(ranker, leaves=(1 - share) * ranker.leaves, network=network).bind(names)


def _compare(ranker: Ranker, held_out: Sequence[Sample], names: list[str]) -> dict[str, Any]:
    """NDCG of the ranker and of the best counting rule, each ordering the same candidates."""
    # A rule whose main feature never varied in this log would only be another under a wrong name.
    rules = {
        name: weights
        for name, weights in BASELINES.items()
        if name == "popular" or next(iter(weights)) in ranker.features
    }
    rankers = [ranker, *(Ranker.linear(weights).bind(names) for weights in rules.values())]

    def grade(found: Candidates, block: Sample) -> Array:
        items = np.append(found.items, -1)
        lists = (
            items[best_rows(found, each.score(found.features, found.bounds), K)[0]]
            for each in rankers
        )
        return np.column_stack([block.ground_truth.grade(listed, K)["ndcg"] for listed in lists])

    own, *theirs = np.vstack(each_block(held_out, grade)).mean(axis=0).tolist()
    return {
        "valid_ndcg": own,
        "baseline": [*rules][int(np.argmax(theirs))],
        "baseline_ndcg": max(theirs),
    }
