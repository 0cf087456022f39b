"""Timing training, to a Recall@20 or by the step.

It does not need whenwhere, so peers can use it.
"""

import contextlib
import time

import numpy as np
from scipy import sparse


def recall(users, items, masked, wanted):
    found = []
    asked = np.flatnonzero(np.diff(wanted.indptr))
    for rows in np.array_split(asked, len(asked) // 512 + 1):
        scores = users[rows] @ items.T
        scores[masked[rows].nonzero()] = -np.inf
        best = np.argpartition(-scores, 20, axis=1)[:, :20]
        truth = wanted[rows]
        found.append(np.take_along_axis(truth.toarray(), best, 1).sum(1) / np.diff(truth.indptr))
    return float(np.concatenate(found).mean())


def matrix(pairs, shape):
    return sparse.csr_matrix((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=tuple(shape))


def race(epochs, split, target, limit):
    """Runs `epochs`, which yields (user vectors, item vectors). Measuring recall is not timed."""
    masked, wanted = (matrix(split[name], split["shape"]) for name in ("masked", "test"))
    seconds, best, done = 0.0, 0.0, 0
    while best < target and seconds < limit:
        started = time.perf_counter()
        vectors = next(epochs, None)
        seconds += time.perf_counter() - started
        if vectors is None:
            break
        best, done = max(best, recall(*vectors, masked, wanted)), done + 1
    return {"reached": best >= target, "seconds": seconds, "epochs": done, "recall": best}


def step_seconds(train, steps=5):
    """The median time between an optimiser's steps while `train()` runs, after two to warm up."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    stamps = []

    def stamp(*_):
        stamps.append(time.perf_counter())
        if len(stamps) == steps + 2:
            raise TimeoutError

    with register_optimizer_step_post_hook(stamp), contextlib.suppress(TimeoutError):
        train()
    return float(np.median(np.diff(stamps[1:])))
