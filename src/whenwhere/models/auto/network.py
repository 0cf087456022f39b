"""The small neural network that, with the trees, corrects a ranker's linear score."""

from typing import NamedTuple

import numpy as np

from whenwhere.inference.scorer import require
from whenwhere.util.arrays import Array
from whenwhere.util.jit import inlined, inner


class Network(NamedTuple):
    """Two hidden layers, each with its bias as its last row."""

    limits: Array  # (2, inputs) the range seen in training; a network is wild outside it
    first: Array  # (inputs + 1, wide)
    second: Array  # (wide + 1, narrow)
    last: Array  # (narrow,)

    @staticmethod
    def none() -> "Network":
        """One that adds nothing."""
        shapes = (2, 0), (1, 0), (1, 0), (0,)
        return Network._make(np.zeros(shape, np.float32) for shape in shapes)

    def check(self, inputs: int) -> None:
        require(
            all(array.dtype == np.float32 for array in self),
            self.limits.shape == (2, len(self.first) - 1) and self.limits.shape[1] <= inputs,
            self.first.shape[1:] == (len(self.second) - 1,),
            self.second.shape[1:] == self.last.shape and self.last.ndim == 1,
        )


@inlined
def activation(x: np.float32) -> np.float32:
    """Hard swish: nearly as good as SiLU here, and needs no exponential."""
    return x * min(max(x * np.float32(1 / 6) + np.float32(0.5), np.float32(0)), np.float32(1))


@inner
def output(network: Network, inputs: Array, wide: Array, narrow: Array) -> float:
    """For one row of `inputs`, which it clips in place. `wide` and `narrow` are scratch."""
    for n in range(network.limits.shape[1]):
        inputs[n] = min(max(inputs[n], network.limits[0, n]), network.limits[1, n])
    _layer(network.first, inputs, wide)
    _layer(network.second, wide, narrow)
    total = 0.0
    for n in range(len(narrow)):
        total += narrow[n] * network.last[n]
    return total


@inlined
def _layer(weights: Array, inputs: Array, out: Array) -> None:
    bias = len(weights) - 1
    for unit in range(len(out)):
        out[unit] = weights[bias, unit]
    for n in range(0, bias - 3, 4):  # four rows a pass, since `out` goes through memory
        a, b, c, d = inputs[n], inputs[n + 1], inputs[n + 2], inputs[n + 3]
        wa, wb, wc, wd = weights[n], weights[n + 1], weights[n + 2], weights[n + 3]
        for unit in range(len(out)):
            out[unit] += a * wa[unit] + b * wb[unit] + c * wc[unit] + d * wd[unit]
    for n in range(bias - bias % 4, bias):
        for unit in range(len(out)):
            out[unit] += inputs[n] * weights[n, unit]
    for unit in range(len(out)):
        out[unit] = activation(out[unit])
