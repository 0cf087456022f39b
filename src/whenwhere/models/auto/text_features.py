"""Candidates and features from items' text and embeddings. They need no events with the item."""

from typing import NamedTuple

import numpy as np

from whenwhere.data.log import Log
from whenwhere.data.timelines import Spans
from whenwhere.graphs.sparse import Sparse
from whenwhere.inference.accumulator import FIRST, Accumulator, entry, find, reset
from whenwhere.inference.lookups import contains
from whenwhere.inference.search.exact import product
from whenwhere.models.auto.feature_table import LIKENESS
from whenwhere.util.arrays import Array, grouped, offsets, ranges, unit_rows
from whenwhere.util.jit import inlined, kernel
from whenwhere.util.topk import best_of, sift_down

SEEDS = 16  # the user's latest different items, which candidates are compared with
_CANDIDATES = 40
_VISITS = 4000  # of allowed items in the terms' lists, for one request


class TextIndex(NamedTuple):
    """Items as TF-IDF vectors of length 1. A term that only one item has relates nothing."""

    by_item: Sparse  # items x terms, each item's rarest term first
    by_term: Sparse

    @staticmethod
    def of(item_terms: Array) -> "TextIndex":
        item, n_items = np.nonzero(item_terms >= 0)[0], len(item_terms)
        _, term, items_with = np.unique(
            item_terms[item_terms >= 0], return_inverse=True, return_counts=True
        )
        weight = np.log((np.count_nonzero(np.bincount(item)) + 1) / items_with[term])
        weight = (weight / np.sqrt(np.bincount(item, weight**2))[item]).astype(np.float32)
        rows = np.flatnonzero(items_with[term] > 1)
        rows = rows[grouped(items_with[term[rows]])]

        def matrix(row: Array, column: Array, shape: tuple[int, int]) -> Sparse:
            order = rows[grouped(row[rows])]
            bounds = offsets(np.bincount(row[rows], minlength=shape[0]))
            return Sparse(bounds, column[order].astype(np.int32), weight[order], shape[1])

        shape = n_items, len(items_with)
        return TextIndex(matrix(item, term, shape), matrix(term, item, shape[::-1]))

    def with_items(self, n_items: int) -> "TextIndex":
        """With an empty row for each item that has appeared since, without any text."""
        if n_items == self.by_item.n_rows:
            return self
        bounds = np.pad(self.by_item.indptr, (0, n_items - self.by_item.n_rows), "edge")
        return self._replace(by_item=self.by_item._replace(indptr=bounds))

    def cosines(self, item: int) -> Array:
        """Of every item with this one."""
        terms = slice(*self.by_item.indptr[item : item + 2])
        start, stop = (self.by_term.indptr[self.by_item.indices[terms] + end] for end in (0, 1))
        rows = ranges(start, stop - start)
        products = np.repeat(self.by_item.data[terms], stop - start) * self.by_term.data[rows]
        return np.bincount(self.by_term.indices[rows], products, self.by_item.n_rows)


class Seeds(NamedTuple):
    """(requests, SEEDS) each, latest first."""

    items: Array  # -1 in spare places
    weights: Array


def seeds_of(past: Spans[Log]) -> Seeds:
    return Seeds(*_latest_different(past.events.item, past.start, past.stop))


@kernel
def _latest_different(items: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    seeds = np.full((len(start), SEEDS), -1, np.int32)
    weights = np.zeros((len(start), SEEDS), np.float32)
    for n in range(len(start)):
        size = 0
        for row in range(stop[n] - 1, max(start[n], stop[n] - 10 * SEEDS) - 1, -1):
            if size < SEEDS and not contains(seeds[n], items[row]):
                seeds[n, size], weights[n, size] = items[row], 1 / (1 + size)
                size += 1
    return seeds, weights


@kernel
def text_candidates(text: TextIndex, seeds: Seeds, blocked: Array, sums: Accumulator) -> Array:
    """The items that share the most of the seeds' rarer terms."""
    by_item, by_term = text
    found = np.full((len(seeds.items), _CANDIDATES), -1, np.int32)
    merits, nothing = np.empty(len(sums.keys), np.float32), np.zeros(len(sums.keys), np.bool_)
    best = np.empty(_CANDIDATES, np.float32)
    for n in range(len(found)):
        reset(sums)
        total = 0.0
        for weight in seeds.weights[n]:
            total += weight
        for place, seed in enumerate(seeds.items[n]):
            weight = seeds.weights[n, place]
            visits = _VISITS * weight / total if seed >= 0 else 0.0
            for own in range(by_item.indptr[seed], by_item.indptr[seed + 1] if seed >= 0 else 0):
                term = by_item.indices[own]
                if by_term.indptr[term + 1] - by_term.indptr[term] > 16 * visits:
                    break
                for other in range(by_term.indptr[term], by_term.indptr[term + 1]):
                    item = by_term.indices[other]
                    if item != seed and not blocked[item]:
                        match = weight * by_item.data[own] * by_term.data[other]
                        sums.sums[entry(sums, item), 0] += match
                        visits -= 1
        size = sums.size[0] - FIRST
        for row in range(size):
            merits[row] = sums.sums[FIRST + row, 0]
        best_of(merits[:size], nothing, best, found[n])
        for place in range(_CANDIDATES):
            found[n, place] = sums.keys[FIRST + found[n, place]] if found[n, place] >= 0 else -1
    return found


@inlined
def _describe(cosines: Array, item: int, seeds: Array, weights: Array, x: Array) -> None:
    x[:] = 0
    for place in range(SEEDS):
        cosine = max(cosines[place], 0) * (seeds[place] != item)
        x[LIKENESS.lately] += weights[place] * cosine * cosine
        x[LIKENESS.overall] += cosine
        x[LIKENESS.best] = max(x[LIKENESS.best], cosine)
        if place == 0:
            x[LIKENESS.last] = cosine


@kernel
def describe_text(
    text: TextIndex, seeds: Seeds, terms: Accumulator, bounds: Array, items: Array, features: Array
) -> None:
    """`terms` is scratch, with a column for each seed."""
    indptr, indices, data, _ = text.by_item
    cosines = np.empty(SEEDS, np.float32)
    for n in range(len(bounds) - 1):
        reset(terms)
        for place, seed in enumerate(seeds.items[n]):
            for own in range(indptr[seed], indptr[seed + 1] if seed >= 0 else 0):
                terms.sums[entry(terms, indices[own]), place] = data[own]
        for row in range(bounds[n], bounds[n + 1]):
            cosines[:] = 0
            for own in range(indptr[items[row]], indptr[items[row] + 1]):
                shared = find(terms, indices[own])
                for place in range(SEEDS if shared else 0):
                    cosines[place] += data[own] * terms.sums[shared, place]
            _describe(cosines, items[row], seeds.items[n], seeds.weights[n], features[row])


def embedding_candidates(embedding: Array, seeds: Seeds, among: Array, blocked: Array) -> Array:
    """Those of the items in `among` that lie nearest to the seeds' weighted mean."""
    profiles = unit_rows((embedding[seeds.items] * seeds.weights[:, :, None]).sum(axis=1))
    return _nearest(embedding, profiles, among, blocked)


@kernel
def _nearest(embedding: Array, profiles: Array, among: Array, blocked: Array) -> Array:
    found = np.full((len(profiles), _CANDIDATES), -1, np.int32)
    best = np.empty(_CANDIDATES, np.float32)
    for n in range(len(profiles)):
        best[:] = 0
        for item in among:
            cosine = 0 if blocked[item] else product(embedding[item], profiles[n])
            if cosine > best[0]:
                sift_down(best, found[n], _CANDIDATES, cosine, item)
    return found


@kernel
def describe_embedding(
    embedding: Array, seeds: Seeds, bounds: Array, items: Array, features: Array
) -> None:
    cosines = np.empty(SEEDS, np.float32)
    for n in range(len(bounds) - 1):
        for row in range(bounds[n], bounds[n + 1]):
            for place, seed in enumerate(seeds.items[n]):
                cosines[place] = product(embedding[seed], embedding[items[row]]) if seed >= 0 else 0
            _describe(cosines, items[row], seeds.items[n], seeds.weights[n], features[row])
