"""Intervals and paired tests. Users are the independent units: one user's requests are not."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from whenwhere.util.arrays import Array


def mean_and_error(values: Array, users: Array) -> tuple[float, float, float]:
    """The mean of (seeds, requests) values, its standard error and the degrees of freedom.

    The error has a part from the sample of users and, with several seeds, one from the seeds.
    """
    per_request, user = values.mean(axis=0), np.unique(users, return_inverse=True)[1]
    totals, seeds = np.bincount(user, per_request - per_request.mean()), len(values)
    if len(totals) < 2:
        return float(per_request.mean()), np.inf, 1
    of_users = (totals**2).sum() / len(users) ** 2 * len(totals) / (len(totals) - 1)
    of_seeds = values.mean(axis=1).var(ddof=1) / seeds if seeds > 1 else 0
    variance = of_users + of_seeds
    spread = of_users**2 / (len(totals) - 1) + of_seeds**2 / max(
        seeds - 1, 1
    )  # Welch-Satterthwaite
    return (
        float(per_request.mean()),
        float(np.sqrt(variance)),
        float(variance**2 / spread) if spread else 1,
    )


def interval(values: Array, users: Array) -> tuple[float, float, float]:
    """The mean, and the ends of its 95% interval."""
    mean, error, freedom = mean_and_error(values, users)
    margin = float(stats.t.ppf(0.975, freedom)) * error
    return mean, mean - margin, mean + margin


def paired_p(one: Array, other: Array, users: Array) -> float:
    """Two-sided p for "these two have the same mean", on the same requests."""
    seeds = min(len(one), len(other))
    # A model that has no randomness is run once, and stands against every seed of the other.
    difference = one - other if seeds == 1 else one[:seeds] - other[:seeds]
    mean, error, freedom = mean_and_error(difference, users)
    return float(2 * stats.t.sf(abs(mean) / error, freedom)) if error else float(mean == 0)


def corrected(p_values: Sequence[float]) -> list[float]:
    """Holm's correction of the tests of the best model against each other one.

    The best was chosen on the same data, so every pair of models counts as having been tested.
    """
    pairs, order = len(p_values) * (len(p_values) + 1) // 2, np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(
        np.asarray(p_values)[order] * (pairs - np.arange(len(order)))
    )
    return [min(float(p), 1.0) for p in adjusted]
