"""Training examples: the candidates of past requests, with the wanted ones marked."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from whenwhere.models.auto.feature_table import F
from whenwhere.models.auto.features import Candidates
from whenwhere.models.auto.ranker import Ranker
from whenwhere.models.auto.training.samples import Sample
from whenwhere.util.arrays import Array, offsets
from whenwhere.util.threads import in_blocks

T = TypeVar("T")
_BLOCK = 96
_AS_NEW = 0.03  # the share of candidates
_NEGATIVES = 16  # kept per request, about


def each_block(samples: Sequence[Sample], digest: Callable[[Candidates, Sample], T]) -> list[T]:
    """Collect all requests' candidates on all cores, and keep only a digest of each block."""
    blocks = []
    for sample in samples:
        boundary = sample.stage.collector.index.boundary(sample.before)
        for group in (np.flatnonzero(boundary == value) for value in np.unique(boundary)):
            blocks += [(sample, rows) for rows in np.array_split(group, len(group) // _BLOCK + 1)]

    def work(n: int, _: int) -> T:
        block = blocks[n][0].take(blocks[n][1])
        users = block.ground_truth.asked.user
        found = block.stage.collector.collect(
            block.requests(), block.filters(), block.before, users
        )
        return digest(found, block)

    return in_blocks(work, len(blocks), 1) if blocks else []


def _pass_some_off_as_new(found: Candidates, block: Sample, rng: np.random.Generator) -> None:
    """Erase what the crowd says of a few candidates, so that rankers learn about new items.

    Only where an item's text or its distance can speak for it.
    """
    layout = block.stage.collector.layout
    if not (block.kind.place or {"text", "embedding"} & {*layout.extras}):
        return
    share = 1 if block.kind.wanted == "unused" else _AS_NEW
    rows = np.flatnonzero(rng.random(len(found.items)) < share)
    rows = rows[found.features[rows, F.had] == 0]
    if not len(rows):
        return
    found.features[np.ix_(rows, layout.from_the_crowd)] = 0
    found.features[rows, F.unused] = np.log(2)
    found.features[rows, F.item_alone] = np.median(found.features[:, F.item_alone])
    found.features[rows, F.item_returns] = found.features[rows, F.tokens_returns]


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

    def thin(found: Candidates, block: Sample) -> tuple[Array, ...]:
        sizes, ground_truth = np.diff(found.bounds), block.ground_truth
        rng = np.random.default_rng([seed, len(found.items), int(ground_truth.item.sum())])
        _pass_some_off_as_new(found, block, rng)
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
