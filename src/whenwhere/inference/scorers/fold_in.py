"""Fold-in: a vector for someone from the vectors of what they have had, without training."""

import numpy as np

from whenwhere.data.log import Log
from whenwhere.data.timelines import Spans
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel


def summarise(past: Spans[Log], vectors: Array, weights: Array) -> Array:
    """(requests, width + 1): the direction of the weighted sum of each past's items, then a 1.

    Items without a weight are left out, and a past with no others gives zeros.
    """
    return _summarise(past.events.item, past.start, past.stop, vectors, weights)


@kernel
def _summarise(items: Array, start: Array, stop: Array, vectors: Array, weights: Array) -> Array:
    width = vectors.shape[1]
    summaries = np.zeros((len(start), width + 1), np.float32)
    for row in range(len(start)):
        summary, previous = summaries[row], -1
        for item in np.sort(items[start[row] : stop[row]]):
            if item != previous and item < len(weights):
                for column in range(width):
                    summary[column] += weights[item] * vectors[item, column]
            previous = item
        length = np.sqrt((summary * summary).sum())
        if length > 0:
            summary /= length
            summary[width] = 1
    return summaries


def learn_mapping(summaries: Array, vectors: Array) -> Array:
    """The linear map that best turns summaries into trained vectors, by ridge regression."""
    gram = (summaries.T @ summaries).astype(np.float64)
    gram += np.eye(len(gram)) * (1e-4 * np.trace(gram) / len(gram) + 1e-3)
    return np.linalg.solve(gram, summaries.T @ vectors).astype(np.float32)


@kernel
def mapped(rows: Array, mapping: Array) -> Array:
    """`rows @ mapping`, rounded alike for any number of rows."""
    assert rows.shape[1] == len(mapping)
    result = np.zeros((len(rows), mapping.shape[1]), np.float32)
    for row in range(len(rows)):
        total = result[row]
        for inner in range(len(mapping)):
            weight, line = rows[row, inner], mapping[inner]
            for column in range(len(total)):
                total[column] += weight * line[column]
    return result
