"""The two optimisers of `sequence`: one for the embedding table, and one for the network."""

import math

import numpy as np
import torch
from torch import Tensor

from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel

_MEMORY = 0.99  # of squared gradients, per step
_MOMENTUM = 0.9


class RowOptimiser:
    """RMSProp with one scale for each row and decoupled weight decay.

    A step touches only the rows that have gradients, so its cost ignores the catalogue's size.
    What a row has missed is made up when it is next touched.
    """

    def __init__(self, table: Array, rates: Array, decay: float) -> None:
        """`rates` is the learning rate of every step to come."""
        self._table, self._rates, self._step = table, rates, 0
        self._decayed = np.append(0, np.cumsum(rates * decay))
        self._squares = np.zeros(len(table), np.float32)
        self._last_step = np.zeros(len(table), np.int32)
        self._slots = np.full(len(table), -1, np.int32)
        self._rows, self._size = np.empty(len(table), np.int32), 0
        self._sums = np.zeros(table.shape, np.float32)  # only the pages in use take memory

    def add(self, rows: Array, gradients: Array) -> None:
        """Take the gradients of `inputs.summed(table, rows)`."""
        self._size = _add(rows, gradients, self._slots, self._rows, self._sums, self._size)

    def step(self) -> None:
        rows, rate = self._rows[: self._size], self._rates[self._step]
        self._step += 1
        state = self._squares, self._last_step, self._decayed
        _update(self._table, rows, self._sums, *state, self._step, rate)
        self._slots[rows], self._size = -1, 0

    def finish(self) -> None:
        missed = self._decayed[self._step] - self._decayed[self._last_step]
        self._table *= np.exp(-missed).astype(np.float32)[:, None]


@kernel
def _add(rows: Array, gradients: Array, slots: Array, listed: Array, sums: Array, size: int) -> int:
    for n in range(len(rows)):
        gradient = gradients[n]
        for row in rows[n]:
            if row >= 0:
                if slots[row] < 0:
                    slots[row], listed[size] = size, row
                    size += 1
                total = sums[slots[row]]
                for column in range(len(total)):
                    total[column] += gradient[column]
    return size


@kernel
def _update(
    table: Array,
    rows: Array,
    sums: Array,
    squares: Array,
    last_step: Array,
    decayed: Array,
    step: int,
    rate: float,
) -> None:
    gathered = 1 - _MEMORY**step
    for slot, row in enumerate(rows):
        vector, gradient, square = table[row], sums[slot], np.float32(0)
        for column in range(len(vector)):
            square += gradient[column] * gradient[column]
        squares[row] *= _MEMORY ** (step - last_step[row])
        squares[row] += (1 - _MEMORY) * square / len(vector)
        kept = np.float32(math.exp(decayed[last_step[row]] - decayed[step]))
        stride = np.float32(rate / (math.sqrt(squares[row] / gathered) + 1e-12))
        last_step[row] = step
        for column in range(len(vector)):
            vector[column] = kept * vector[column] - stride * gradient[column]
            gradient[column] = 0


class NetworkOptimiser:
    """Muon for stacks of matrices, and Adam for the rest.

    Muon steps along the nearest orthogonal matrix to the momentum, so that every direction learns
    at the same pace.
    """

    def __init__(
        self, weights: dict[str, Tensor], matrices: set[str], decay: float, dtype: torch.dtype
    ) -> None:
        self._weights, self._matrices, self._decay, self._dtype = weights, matrices, decay, dtype
        self._means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self._squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self._step = 0

    def step(self, gradients: dict[str, Tensor], rate: float) -> None:
        self._step += 1
        for name, weight in self._weights.items():
            gradient = gradients[name]
            mean = self._means[name].lerp_(gradient, 1 - _MOMENTUM)
            if name in self._matrices:
                direction = _orthogonal(gradient.lerp(mean, _MOMENTUM).to(self._dtype))
                # This scale gives a step about the size of Adam's.
                weight.mul_(1 - rate * self._decay)
                weight.sub_(direction, alpha=0.2 * weight.shape[-1] ** 0.5 * rate)
            else:
                squares = self._squares[name].lerp_(gradient.square(), 1 - _MEMORY)
                scale = (1 - _MEMORY**self._step) ** 0.5 / (1 - _MOMENTUM**self._step)
                weight.addcdiv_(mean, squares.sqrt() + 1e-12, value=-rate * scale)


def _orthogonal(stack: Tensor) -> Tensor:
    """Each matrix with its singular values brought near 1, by Newton-Schulz iteration."""
    x = stack.flatten(0, -3)
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.view_as(stack)
