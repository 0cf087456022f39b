"""The transformer's forward pass. Training runs it on PyTorch's tensors, and serving on NumPy's.

With q the query of a position, the chance that item i comes next is in proportion to

    exp(q . vector_i + prior_i) + sum of exp(pointer_s) over positions s that hold i
                                + exp(habit) * i's share of the user's latest events.

The last two terms are for logs whose users come back to items. Training keeps the total near 1, so
that scores are close to probabilities without a pass over the catalogue.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from whenwhere.util.arrays import Array

HABIT_EVENTS = 1000  # how many of a user's latest events make up their habits
LAG_BINS = 16
TAPS = 2  # earlier positions that are mixed into each one before attention
_HIDDEN = -1e4  # added to a logit, it leaves no weight


class Operations(NamedTuple):
    """What the two array libraries spell differently."""

    array: Callable[[Array], Any]  # from NumPy's float32
    norm: Callable[[Any], Any]  # layer normalisation, without weights
    softmax: Callable[[Any], Any]  # over the last axis
    silu: Callable[[Any], Any]
    shift: Callable[[Any], Any]  # each position gets the one before it; the first gets any
    dropout: Callable[[Any], Any]


class Outputs(NamedTuple):
    queries: Any  # (sequences, positions, dim)
    pointers: Any  # (sequences, positions, length), or None
    habits: Any  # (sequences, positions, 1), or None


def weight_shapes(dim: int, layers: int, heads: int, repeats: bool) -> dict[str, tuple[int, ...]]:
    shapes = {
        "attention": (layers, 4, dim, dim),
        "feed": (layers, 3, dim, 2 * dim),
        "taps": (layers, TAPS, dim),
        "lags": (layers, heads, LAG_BINS),
        "gain": (dim,),
    }
    copying = {"pointer": (2, dim, dim), "pointer_lags": (1, LAG_BINS), "habit": (dim, 1)}
    return shapes | copying if repeats else shapes


def forward(
    ops: Operations, weights: Mapping[str, Any], x: Any, depth: Array, only_last: bool = False
) -> Outputs:
    """From summed embeddings x (sequences, length, dim) to what each position predicts.

    A sequence may hold several users, or padding. `depth` (sequences, length) says how many
    positions before each one are of the same user, and it sees only those. With `only_last`, the
    top layer is computed for the last position alone.
    """
    count, length, dim = x.shape
    layers, heads, _ = weights["lags"].shape
    lag, bins = _lags(length)
    hidden = ops.array((lag > depth[:, None, :, None]) * np.float32(_HIDDEN))
    follows = ops.array((depth[:, :, None] > 0).astype(np.float32))
    lag_bins, wanted = ops.array(bins), slice(None)

    def by_head(values: Any) -> Any:
        return values.reshape(count, -1, heads, dim // heads).swapaxes(1, 2)

    def lag_bias(table: Any) -> Any:
        return (table @ lag_bins).reshape(-1, length, length)[:, wanted] + hidden[:, :, wanted]

    x = ops.dropout(x * dim**0.5)
    parts = (weights[name] for name in ("attention", "feed", "taps", "lags"))
    for layer, (attention, feed, taps, lags) in enumerate(zip(*parts, strict=True)):
        if only_last and layer == layers - 1:
            wanted = slice(-1, None)
        state = earlier = mixed = ops.norm(x)
        for tap in taps:
            earlier = ops.shift(earlier) * follows
            mixed = mixed + earlier * tap
        query, key, value, out = attention
        asking = by_head(mixed[:, wanted] @ (query * (dim // heads) ** -0.5))
        shares = ops.softmax(asking @ by_head(mixed @ key).swapaxes(2, 3) + lag_bias(lags))
        attended = (shares @ by_head(mixed @ value)).swapaxes(1, 2).reshape(count, -1, dim)
        x = x[:, wanted] + ops.dropout(attended @ out)
        gate, up, down = feed
        normed = ops.norm(x)
        x = x + ops.dropout((ops.silu(normed @ gate) * (normed @ up)) @ down.T)
    x = ops.norm(x)
    if "pointer" not in weights:
        return Outputs(x * weights["gain"], None, None)
    query, key = weights["pointer"]
    pointers = x @ (query * dim**-0.5) @ (state @ key).swapaxes(1, 2)
    pointers = pointers + lag_bias(weights["pointer_lags"])[:, 0]
    return Outputs(x * weights["gain"], pointers, x @ weights["habit"])


@cache
def _lags(length: int) -> tuple[Array, Array]:
    """How far back each position lies from each other, and that distance's bin as one-hot columns.

    A later position counts as further back than any depth.
    """
    lag = np.subtract.outer(np.arange(length), np.arange(length))
    bins = np.minimum(2 * np.log2(np.abs(lag) + 1), LAG_BINS - 1).astype(int).ravel()
    return np.where(lag < 0, length, lag), np.eye(LAG_BINS, dtype=np.float32)[:, bins].copy()


def _norm(x: Array) -> Array:
    x = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
    return x / np.sqrt((x * x).sum(axis=-1, keepdims=True) / x.shape[-1] + 1e-5)


def _softmax(x: Array) -> Array:
    x = np.exp(x - x.max(axis=-1, keepdims=True))
    return x / x.sum(axis=-1, keepdims=True)


# NumPy multiplies a stack of matrices one at a time, so a request gets one result in any batch.
NUMPY = Operations(
    array=lambda x: x,
    norm=_norm,
    softmax=_softmax,
    silu=lambda x: (half := x / 2) + half * np.tanh(half),
    shift=lambda x: np.concatenate([x[:, :1], x[:, :-1]], axis=1),
    dropout=lambda x: x,
)
