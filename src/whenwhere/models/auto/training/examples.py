"""Training examples: the candidates of past requests, with the wanted ones marked."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from whenwhere.inference.scorer import Filters
from whenwhere.metrics.ground_truth import GroundTruth
from whenwhere.models.auto.features import Candidates, collect
from whenwhere.models.auto.ranker import Ranker
from whenwhere.models.auto.training.stages import Stage, as_asked
from whenwhere.util.arrays import Array, offsets
from whenwhere.util.threads import in_blocks

T = TypeVar("T")
_BLOCK = 96
_NEGATIVES = 16  # kept per request, about


class Sample(NamedTuple):
    """Some of a stage's requests, as they are asked for one kind of ranker."""

    stage: Stage
    ground_truth: GroundTruth
    repeats: bool

    def part(self, keep: Array) -> "Sample":
        return self._replace(
            ground_truth=self.ground_truth.keep_answers(keep[self.ground_truth.request])
        )


def draw_samples(
    stages: Sequence[Stage], repeats: bool, place: bool, most: int, rng: np.random.Generator
) -> list[Sample]:
    """Up to `most` requests of one kind, drawn by their weight."""
    usable = [
        (stage.repeated <= repeats)
        & ~(place & np.isnan(stage.ground_truth.asked.lat[stage.ground_truth.request]))
        for stage in stages
    ]
    tickets = [
        np.where(
            np.bincount(stage.ground_truth.request[mask], minlength=stage.ground_truth.size) > 0,
            rng.exponential(size=stage.ground_truth.size) / stage.weight,
            np.inf,
        )
        for stage, mask in zip(stages, usable, strict=True)
    ]
    ranked = np.sort(np.concatenate([*tickets, [np.inf]]))
    limit = ranked[min(most, len(ranked) - 1)]
    samples = []
    for stage, mask, ticket in zip(stages, usable, tickets, strict=True):
        ground_truth = stage.ground_truth.keep_answers(
            mask & (ticket < limit)[stage.ground_truth.request]
        )
        if ground_truth.size:
            asked = as_asked(ground_truth, stage.event_index.history, place, rng)
            samples.append(Sample(stage, ground_truth._replace(asked=asked), repeats))
    return samples


def each_block(
    samples: Sequence[Sample], digest: Callable[[Candidates, GroundTruth], T]
) -> list[T]:
    """Examine all requests on all cores, and keep only a digest of each block of them."""
    return [
        result
        for sample in samples
        if sample.ground_truth.size
        for result in _blocks_of(sample, digest)
    ]


def _blocks_of(sample: Sample, digest: Callable[[Candidates, GroundTruth], T]) -> list[T]:
    stage, ground_truth = sample.stage, sample.ground_truth
    requests, before = stage.requests(ground_truth.asked)
    boundary = stage.event_index.clock(before)[1]
    groups = [np.flatnonzero(boundary == value) for value in np.unique(boundary)]
    blocks = [
        block for group in groups for block in np.array_split(group, len(group) // _BLOCK + 1)
    ]
    nothing = np.zeros(stage.event_index.history.n_items, bool)

    def work(index: int, _: int) -> T:
        rows = blocks[index]
        found = collect(
            stage.event_index,
            stage.signals,
            requests.take(rows),
            Filters.of(len(rows), sample.repeats, nothing),
            before[rows],
        )
        return digest(found, ground_truth.take(rows))

    return in_blocks(work, len(blocks), 1)


class Examples(NamedTuple):
    """Rows `bounds[n]:bounds[n + 1]` are one request's."""

    bounds: Array
    features: Array
    wanted: Array  # what finding the row is worth; 0 if it was not wanted
    correction: Array  # ln of how many candidates a sampled row stands for

    @property
    def size(self) -> int:
        return len(self.bounds) - 1


def gather(samples: Sequence[Sample], guide: Ranker | None, seed: int) -> Examples | None:
    """The wanted candidates and a sample of the others, mostly those that `guide` finds likely.

    The correction makes a softmax over the sample learn what one over all candidates would.
    """

    def thin(found: Candidates, ground_truth: GroundTruth) -> tuple[Array, ...]:
        sizes = np.diff(found.bounds)
        request = np.repeat(np.arange(len(sizes)), sizes)
        wanted = np.isin(
            request << 32 | found.items, ground_truth.request << 32 | ground_truth.item
        )
        n_wanted = np.bincount(request, wanted, len(sizes))
        odds = (
            np.ones(len(request))
            if guide is None
            else np.exp(
                0.6 * np.clip(guide.linear_score(found.features), -500, 500, dtype=np.float64)
            )
        )
        share = odds / np.bincount(request, odds, len(sizes))[request]
        budget = (
            _NEGATIVES * np.sqrt(np.maximum(n_wanted, 1))[request] * (2 if guide is None else 1)
        )
        chance = np.minimum(budget * (0.8 * share + 0.2 / sizes[request]), 1)
        rng = np.random.default_rng([seed, len(request), int(ground_truth.item.sum())])
        keep = (wanted | (rng.random(len(request)) < chance)) & (
            (n_wanted > 0) & (n_wanted < sizes)
        )[request]
        # So that a large basket does not drown the other requests.
        worth = np.bincount(ground_truth.request) ** -0.5
        kept = np.bincount(request[keep])
        return (
            kept[kept > 0],
            found.features[keep],
            (wanted * worth[request])[keep].astype(np.float32),
            -np.log(chance[keep]).astype(np.float32),
        )

    parts = each_block(samples, thin)
    if not parts:
        return None
    sizes, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Examples(offsets(sizes), *columns) if len(sizes) else None
