"""Contexts as nodes: their parts, their tokens, and finding a request's among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whenwhere.data.contexts import CELL_ROW, context_parts
from whenwhere.data.log import Log
from whenwhere.util.arrays import Array

# Blocks of cells, as (cells per side, shift). Contexts share more of them the nearer they are.
_BLOCKS = ((2, 0), (2, 1), (4, 0), (16, 0))
_SLOT = 2**50


@dataclass
class Grid:
    degrees: float
    periods: list[int]  # the hours at which they start
    contexts: Array  # (contexts, parts): cell, period and categorical columns; -1 is "not known"
    keys: Array  # token n stands for keys[n], which is a slot and a value

    @staticmethod
    def of(contexts: Array, degrees: float, periods: list[int]) -> "Grid":
        grid = Grid(degrees, periods, contexts, np.empty(0, np.int64))
        nothing = np.full((1, contexts.shape[1]), -1)
        grid.keys = np.unique(grid._keys(np.vstack([contexts, nothing])))
        return grid

    def parts(self, log: Log) -> Array:
        return context_parts(log, self.degrees, self.periods)

    def _keys(self, parts: Array) -> Array:
        cell, period = parts[:, 0], parts[:, 1]
        row, column = np.divmod(cell, CELL_ROW)
        blocks = [
            np.where(cell < 0, -1, (row + shift) // side * CELL_ROW + (column + shift) // side)
            for side, shift in _BLOCKS
        ]
        pairs = [
            np.where(period < 0, -1, (period + shift) % len(self.periods) // 2) for shift in (0, 1)
        ]
        slots = np.column_stack([parts, *blocks, *pairs])
        return np.asarray(slots + 1 + np.arange(slots.shape[1]) * _SLOT)

    def tokens(self, parts: Array) -> Array:
        """(rows, slots). A value never seen gets its slot's token for "not known"."""
        keys = self._keys(parts)
        found = np.searchsorted(self.keys, keys)
        unknown = np.searchsorted(self.keys, keys // _SLOT * _SLOT)
        return np.where(self.keys.take(found, mode="clip") == keys, found, unknown).astype(np.int32)

    @cached_property
    def _codes(self) -> dict[tuple[int, ...], int]:
        return {tuple(parts): code for code, parts in enumerate(self.contexts.tolist())}

    def find(self, parts: Array) -> Array:
        """Each row's context node, or -1."""
        return np.array([self._codes.get(tuple(row), -1) for row in parts.tolist()], np.int32)

    @cached_property
    def period_of_hour(self) -> Array:
        return (np.searchsorted(self.periods, np.arange(24), "right") - 1) % len(self.periods)
