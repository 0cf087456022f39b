"""A generated check-in log with structure to find. No real person or place is in it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from whenwhere.util.arrays import Array, grouped, offsets

ZONE = "America/New_York"
_CENTRE = np.array([40.75, -73.98])
# Each kind of venue has its busiest hour, and is visited near work or near home.
_KINDS = {
    "cafe": (8, True),
    "office": (10, True),
    "lunch": (13, True),
    "shop": (17, False),
    "gym": (19, False),
    "bar": (22, False),
}
_TASTES = ("classic", "modern", "budget", "luxury")


class Generated(NamedTuple):
    events: pl.DataFrame
    users: pl.DataFrame
    items: pl.DataFrame


def generate(
    events: int = 40_000,
    users: int = 500,
    items: int = 900,
    *,
    days: int = 90,
    loyalty: float = 0.5,
    seed: int = 0,
) -> Generated:
    """Users visit venues of the hour's kind, near work by day and near home at night.

    They prefer popular venues and their own taste. With probability `loyalty`, a visit goes to
    their favourite of that kind. Times are on the local clock of `ZONE`.
    """
    rng = np.random.default_rng(seed)
    n_districts = max(2, items // 90)
    districts = _CENTRE + rng.normal(0, 0.01 * np.sqrt(n_districts), (n_districts, 2))
    peak, at_work = (np.array(column) for column in zip(*_KINDS.values(), strict=True))
    shape = (n_districts, len(_KINDS), len(_TASTES))
    shelf = rng.permutation(np.arange(items) % np.prod(shape))
    district, kind, style = np.unravel_index(shelf, shape)
    place = districts[district] + rng.normal(0, 0.003, (items, 2))
    appeal = rng.lognormal(0, 1, items)
    home, work = rng.integers(n_districts, size=(2, users))
    taste = rng.integers(len(_TASTES), size=users)

    activity = rng.lognormal(0, 0.7, users)
    user = rng.choice(users, events, p=activity / activity.sum())
    wanted = rng.integers(len(_KINDS), size=events)
    area = np.where(at_work[wanted], work[user], home[user])
    loyal = rng.random(events) < loyalty
    area = np.where(
        ~loyal & (rng.random(events) < 0.1), rng.integers(n_districts, size=events), area
    )
    liked = np.where(
        loyal | (rng.random(events) < 0.7), taste[user], rng.integers(len(_TASTES), size=events)
    )
    luck = np.where(loyal, rng.random((users, len(_KINDS)))[user, wanted], rng.random(events))
    item = _draw(np.ravel_multi_index((area, wanted, liked), shape), luck, shelf, appeal)

    hours = (
        rng.integers(days, size=events) * 24 + (peak[wanted] + rng.normal(0.5, 0.8, events)) % 24
    )
    position = place[item] + rng.normal(0, 0.0007, (events, 2))
    log = pl.DataFrame(
        {
            "user": _ids("u", user),
            "item": _ids("v", item),
            "time": np.datetime64("2026-06-01", "us") + (hours * 3600).astype("timedelta64[s]"),
            "lat": position[:, 0].round(5),
            "lon": position[:, 1].round(5),
        }
    )
    people = {"user": _ids("u", np.arange(users)), "taste": np.array(_TASTES)[taste]}
    people |= {"home": _ids("district ", home), "age": rng.integers(18, 80, users)}
    venues = {
        "item": _ids("v", np.arange(items)),
        "lat": place[:, 0].round(5),
        "lon": place[:, 1].round(5),
    }
    venues |= {"category": np.array([*_KINDS])[kind], "style": np.array(_TASTES)[style]}
    venues |= {"district": _ids("district ", district)}
    return Generated(
        log.sort("time", maintain_order=True), pl.DataFrame(people), pl.DataFrame(venues)
    )


def _draw(wanted: Array, luck: Array, shelf: Array, appeal: Array) -> Array:
    """An item from each wanted shelf, in proportion to appeal."""
    by_shelf = grouped(shelf)
    bounds = offsets(np.bincount(shelf, minlength=wanted.max() + 1))
    cumulative = np.append(0, np.cumsum(appeal[by_shelf]))
    low, high = cumulative[bounds[wanted]], cumulative[bounds[wanted + 1]]
    chosen = np.searchsorted(cumulative, low + luck * (high - low), side="right") - 1
    return by_shelf[np.minimum(chosen, len(shelf) - 1)]


def _ids(prefix: str, codes: Array) -> pl.Series:
    return prefix + pl.Series(codes).cast(pl.String)
