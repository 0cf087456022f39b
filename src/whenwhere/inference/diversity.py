"""The `diversity` argument: a varied list, chosen from a longer one.

Items are chosen one at a time, much as in maximal marginal relevance. The next has the least

    (1 - diversity) * RANK_COST * log(rank) + diversity * sqrt(sum of likeness^2)

The sum is over the items already chosen, so a fifth bag costs more than a second. Ranks stand in
for scores, whose scale differs from model to model.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.labels import Labels
from whenwhere.errors import WhenwhereError
from whenwhere.inference.kinds import kind_attributes
from whenwhere.inference.scorer import Ranked, Scorer
from whenwhere.util.arrays import Array

RANK_COST = 0.8  # chosen on validation events, with benchmarks/diversity.py
_CANDIDATES_PER_PLACE = 10
_MOST_SPARE = 1000  # candidates beyond the list's own length
_MOST_ASKED = 50  # the leading candidates whose similar items are looked up, each at a cost
_MOST_TERMS = 12  # of one attribute
_KIND_SHARE = 0.75  # of likeness. The words of titles and other text make up the rest.


def checked_diversity(diversity: Any) -> float:
    if diversity is None:
        return 0
    if isinstance(diversity, bool) or not isinstance(diversity, Real) or not 0 <= diversity <= 1:  # type: ignore[operator]
        raise WhenwhereError(f"diversity must be a number from 0 to 1, not {diversity!r}.")
    return float(diversity)


def candidates_for(k: int) -> int:
    """How long a list to choose k items from."""
    return min(k * _CANDIDATES_PER_PLACE, k + _MOST_SPARE)


def diversified(ranked: Ranked, k: int, diversity: float, labels: Labels, scorer: Scorer) -> Ranked:
    """k items of each list, which keep their order, scores and reasons."""
    distinct, rows = np.unique(ranked.items, return_inverse=True)
    terms, weights, described = _terms(labels, distinct)
    scratch = np.zeros(terms.max(initial=0) + 1, np.float32)
    places = np.tile(np.arange(min(k, ranked.items.shape[1])), (len(ranked.items), 1))
    for n, items in enumerate(ranked.items):
        size = int((items >= 0).sum())
        if size > k:
            own = rows[n, :size]
            likeness: Callable[[int], Array]
            if 2 * described[own].sum() >= size:
                likeness = partial(_by_terms, terms[own], weights[own], scratch)
            else:
                likeness = partial(_by_model, scorer, items[:size])
            places[n] = _choose(size, k, diversity, likeness)
    return Ranked._make(np.take_along_axis(part, places, axis=1) for part in ranked)


def _choose(size: int, k: int, diversity: float, likeness: Callable[[int], Array]) -> list[int]:
    # At a diversity of 1 the rank still breaks ties.
    cost = max(1 - diversity, 1e-3) * RANK_COST * np.log1p(np.arange(size))
    squares, chosen = np.zeros(size), [0]
    while len(chosen) < k:
        cost[chosen[-1]] = np.inf
        squares += likeness(chosen[-1]) ** 2
        chosen.append(int((cost + diversity * np.sqrt(squares)).argmin()))
    return sorted(chosen)


def _by_terms(terms: Array, weights: Array, scratch: Array, one: int) -> Array:
    """The dot product of each candidate's weighted terms with those of one of them."""
    scratch[terms[one]] = weights[one]
    products = np.einsum("ij,ij->i", scratch[terms], weights)
    scratch[terms[one]] = 0
    return products


def _by_model(scorer: Scorer, items: Array, one: int) -> Array:
    """For items without attributes: what `similar` says, with the closest candidate at 1."""
    if one >= _MOST_ASKED:
        return np.zeros(len(items))
    known = scorer.similar(int(items[one]))
    likeness = np.where(items < len(known), known.take(items, mode="clip"), 0).clip(0)
    likeness[one] = 0
    return likeness / max(likeness.max(), 1e-12)


def _terms(labels: Labels, items: Array) -> tuple[Array, Array, Array]:
    """(items, slots) codes of each item's kinds and words, their weights, and which have any.

    The dot product of two items is a weighted sum of their attributes' cosines. Code 0 is spare.
    """
    kinds = kind_attributes(labels)
    texts = [
        name
        for name, attribute in labels.attributes.items()
        if name not in kinds and attribute.dtype in (pl.String, pl.List(pl.String))
    ]
    share = _KIND_SHARE if kinds and texts else float(bool(kinds))
    codes: dict[tuple[str, str], int] = {}
    terms: list[Array] = [np.zeros((len(items), 0), np.int64)]
    weights: list[Array] = [np.zeros((len(items), 0), np.float32)]
    described = np.zeros(len(items), bool)
    for name in kinds + texts:
        # Sharing two levels of kind, such as department and category, counts twice.
        weight = share * min(2 / len(kinds), 1) if name in kinds else (1 - share) / len(texts)
        cells = labels.attributes[name].given(items).to_list()
        written = ["|".join(map(str, cell)) if isinstance(cell, list) else cell for cell in cells]
        # Items that lack a value are alike in that. Otherwise they would always count as variety.
        found = [_split(cell, name in kinds) or ("",) for cell in written]
        described |= np.array([each != ("",) for each in found], bool)
        sizes = np.array([len(each) for each in found])[:, None]
        used = np.arange(sizes.max(initial=0)) < sizes
        terms.append(np.zeros(used.shape, np.int64))
        terms[-1][used] = [
            codes.setdefault((name, term), len(codes) + 1) for each in found for term in each
        ]
        weights.append((used * np.sqrt(weight / sizes)).astype(np.float32))
    return np.hstack(terms), np.hstack(weights), described


@lru_cache(maxsize=2**16)
def _split(cell: object, is_kind: bool) -> tuple[str, ...]:
    """The parts of a kind, or the words of other text. Chinese and Japanese go by character."""
    text = "" if cell is None else str(cell)[:500].casefold()
    pattern = r"[^|,]+" if is_kind else r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"
    parts = (part.strip() for part in re.findall(pattern, text))
    return tuple(dict.fromkeys(part for part in parts if part))[:_MOST_TERMS]
