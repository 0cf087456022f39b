"""Training a ranker's network.

It is in NumPy because importing PyTorch would take longer than a small log's whole training.
"""

from collections.abc import Sequence

import numpy as np

from whenwhere.models.auto.network import Network, activation
from whenwhere.models.auto.ranker import Ranker
from whenwhere.models.auto.training.boosting import softmax_terms
from whenwhere.models.auto.training.examples import Examples
from whenwhere.util.arrays import Array, offsets, ranges
from whenwhere.util.jit import kernel

_WIDTHS = (32, 16)
_BATCH = 128  # requests
_RATE, _DECAY = 0.01, 0.2


def learn_network(
    linear: Ranker, examples: Examples, passes: int, rng: np.random.Generator
) -> Network:
    """What to add to the linear score to lower the softmax loss, by AdamW."""
    inputs = linear.inputs(examples.features)
    base, limits = inputs[:, -1] + examples.correction, np.stack([inputs.min(0), inputs.max(0)])
    sample = inputs[:: len(inputs) // 50_000 + 1]
    centre, scale = sample.mean(axis=0), sample.std(axis=0) + 0.05
    inputs -= centre
    inputs /= scale

    wide, narrow = _WIDTHS
    shapes = (inputs.shape[1] + 1, wide), (wide + 1, narrow), (narrow,)
    weights = [(rng.uniform(-1, 1, shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]
    weights[-1] *= 0.1  # so that it starts as the linear ranker
    moments = [np.zeros((2, weight.size), np.float32) for weight in weights]
    sizes, per_pass = np.diff(examples.bounds), -(-examples.size // _BATCH)
    batches = [
        batch
        for _ in range(passes)
        for batch in np.array_split(rng.permutation(examples.size), per_pass)
    ]
    for step, batch in enumerate(batches, 1):
        rows, done = ranges(examples.bounds[batch], sizes[batch]), step / (len(batches) + 1)
        part = Examples(
            offsets(sizes[batch]), inputs.take(rows, axis=0), examples.wanted[rows], base[rows]
        )
        rate = _RATE * min(done / 0.1, (1 - done) / 0.9)
        for weight, slope, own in zip(weights, gradients(weights, part), moments, strict=True):
            _adam(weight.ravel(), slope.ravel(), own, rate, step)

    first, second, last = weights
    first[:-1] /= scale[:, None]
    first[-1] -= centre @ first[:-1]
    return Network(limits, first, second, last)


def gradients(weights: Sequence[Array], part: Examples) -> list[Array]:
    """Of the softmax loss, where scores are the network's outputs plus `part.correction`."""
    *layers, last = weights
    values, slopes = [part.features], []
    for layer in layers:
        values.append(values[-1] @ layer[:-1])
        slopes.append(_activate(values[-1], layer[-1]))
    error = softmax_terms(part.bounds, values[-1] @ last + part.correction, part.wanted)[1]
    result, error, ones = [error @ values[-1]], np.outer(error, last), np.ones_like(error)
    for depth in reversed(range(len(layers))):
        error *= slopes[depth]
        result.insert(0, np.vstack([values[depth].T @ error, ones @ error]))
        if depth:
            error = error @ layers[depth][:-1].T
    return result


@kernel
def _activate(values: Array, bias: Array) -> Array:
    """Add the bias and activate, in place. Returns the activation's slopes."""
    slopes = np.empty_like(values)
    for row in range(len(values)):
        for unit in range(len(bias)):
            x = values[row, unit] + bias[unit]
            values[row, unit] = activation(x)
            inside = x * np.float32(1 / 3) + np.float32(0.5)
            slopes[row, unit] = inside if abs(x) < np.float32(3) else np.float32(x > 0)
    return slopes


@kernel
def _adam(weights: Array, gradient: Array, moments: Array, rate: float, step: int) -> None:
    size = rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
    for n in range(len(weights)):
        moments[0, n] += 0.1 * (gradient[n] - moments[0, n])
        moments[1, n] += 0.001 * (gradient[n] ** 2 - moments[1, n])
        change = size * moments[0, n] / (np.sqrt(moments[1, n]) + 1e-8)
        weights[n] -= change + rate * _DECAY * weights[n]
