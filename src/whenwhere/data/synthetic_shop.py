"""A generated shop with structure to find. No real person or product is in it."""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from whenwhere.util.arrays import Array, grouped, offsets, position_in_group

_START = datetime(2026, 1, 5)
# Each category has its products, a usual price, and whether they run out and are bought again.
_CATEGORIES = {
    "Bags": (("jumbo bag", "lunch bag", "tote"), 4, False),
    "Baking": (("cake cases", "cake toppers", "baking paper"), 2, True),
    "Bath": (("soap", "bath salts", "hand cream"), 5, True),
    "Candles": (("candle", "tea lights", "matches"), 3, True),
    "Garden": (("watering can", "plant pot", "bird feeder"), 9, False),
    "Home": (("cushion", "wall clock", "doormat"), 14, False),
    "Kitchen": (("mug", "teapot", "storage jar"), 6, False),
    "Party": (("napkins", "paper cups", "bunting"), 2, True),
    "Stationery": (("notebook", "gift wrap", "pencils"), 3, True),
    "Toys": (("jigsaw", "skipping rope", "spinning top"), 7, False),
}
_PATTERNS = ("floral", "striped", "spotted", "woodland", "nautical", "plain")
_COLOURS = ("Red", "Blue", "Green", "Pink", "Ivory", "Grey")
_DESIGNS = len(_COLOURS) * len(_PATTERNS) * 3


class GeneratedShop(NamedTuple):
    events: pl.DataFrame  # id, user, item, time, event_type, quantity, basket
    items: pl.DataFrame  # item, title, category, price, in_stock, added, tags


def generate_shop(
    baskets: int = 3000, users: int = 300, items: int = 400, *, days: int = 180, seed: int = 0
) -> GeneratedShop:
    """A shop's log of views, carts, purchases and cancellations, and its table of products.

    Each customer favours two categories and one pattern, and comes back for things that run out.
    Some viewed products go into the cart, and most of those are bought. A few purchases are
    cancelled the next day, in whole or in part, by a row with a negative quantity.

    Args:
        baskets: Visits to the shop. Each has about nine events.
        days: The length of the log. Times are in UTC.
    """
    rng = np.random.default_rng(seed)
    category = np.arange(items) % len(_CATEGORIES)
    # Each design is a colour, a pattern and a product. None repeats before all have been used.
    designs = rng.permuted(np.tile(np.arange(_DESIGNS), (len(_CATEGORIES), 1)), axis=1)
    design = designs[category, np.arange(items) // len(_CATEGORIES) % _DESIGNS]
    colour, pattern, noun = np.unravel_index(design, (len(_COLOURS), len(_PATTERNS), 3))
    activity = rng.lognormal(0, 0.8, users)
    shopper = rng.choice(users, baskets, p=activity / activity.sum())
    sizes = 2 + rng.poisson(3, baskets)
    basket = np.repeat(np.arange(baskets), sizes)
    user = shopper[basket]
    viewed = _views(rng, basket, user, users, category, pattern)
    opened = np.sort(rng.integers(days * 86_400, size=baskets))[basket]
    seen = opened + 60 * position_in_group(sizes)
    carted = rng.random(len(user)) < 0.45
    bought = carted & (rng.random(len(user)) < 0.8)
    cancelled = bought & (rng.random(len(user)) < 0.03) & (opened < (days - 1) * 86_400)
    quantity = rng.geometric(0.5, len(user))
    steps: list[tuple[str, Array, Array, Array | int]] = [
        ("view", np.ones(len(user), bool), seen, 1),
        ("cart", carted, seen + 30, 1),
        ("buy", bought, opened + 1800, quantity),
        ("buy", cancelled, opened + 86_400, -rng.integers(1, quantity + 1)),
    ]
    visits = pl.DataFrame({"user": user, "item": viewed, "basket": basket})
    events = pl.concat(
        visits.with_columns(second=second, event_type=pl.lit(name), quantity=amount)
        .cast({"quantity": pl.Int64})
        .filter(pl.Series(happened) & pl.struct("basket", "item").is_first_distinct())
        for name, happened, second, amount in steps
    ).sort("second", maintain_order=True)
    events = events.select(
        id=pl.format("e{}", pl.int_range(pl.len())),
        user=pl.format("c{}", "user"),
        item=pl.format("p{}", "item"),
        time=(pl.lit(_START) + pl.duration(seconds="second")).dt.replace_time_zone("UTC"),
        event_type="event_type",
        quantity="quantity",
        basket=pl.format("b{}", "basket"),
    )
    return GeneratedShop(events, _products(rng, category, colour, pattern, noun))


def _views(
    rng: np.random.Generator,
    basket: Array,
    user: Array,
    users: int,
    category: Array,
    pattern: Array,
) -> Array:
    """The item of each view, from its basket and its user."""
    n_categories, size = min(len(_CATEGORIES), len(category)), len(user)
    favourites = rng.integers(n_categories, size=(users, 2))
    is_favourite = rng.random(size) < 0.7
    side = rng.integers(2, size=size)
    aisle = np.where(is_favourite, favourites[user, side], rng.integers(n_categories, size=size))
    # Half of the views stay in the category that the visit began with.
    led_by = np.where(rng.random(size) < 0.5, np.searchsorted(basket, basket), np.arange(size))
    is_favourite, side, aisle = is_favourite[led_by], side[led_by], aisle[led_by]
    shelves, bounds = grouped(category), offsets(np.bincount(category))

    def pick(aisles: Array) -> Array:
        """One item of each category. Those early on its shelf are the popular ones."""
        place = rng.random(aisles.shape) ** 2 * np.diff(bounds)[aisles]
        return shelves[bounds[aisles] + place.astype(int)]

    # Of three items, the first in the customer's pattern, or else the first of all.
    options = pick(np.tile(aisle[:, None], 3))
    liked = pattern[options] == rng.integers(len(_PATTERNS), size=users)[user, None]
    chosen = options[np.arange(size), liked.argmax(axis=1)]
    runs_out = np.array([again for _, _, again in _CATEGORIES.values()])[aisle]
    is_habit = is_favourite & runs_out & (rng.random(size) < 0.5)
    return np.where(is_habit, pick(favourites)[user, side], chosen)


def _products(
    rng: np.random.Generator, category: Array, colour: Array, pattern: Array, noun: Array
) -> pl.DataFrame:
    size, about = len(category), list(_CATEGORIES.values())
    nouns = pl.Series([name for names, _, _ in about for name in names])
    usual = np.array([price for _, price, _ in about])[category]
    parts = pl.DataFrame(
        {
            "colour": pl.Series(_COLOURS).gather(colour),
            "pattern": pl.Series(_PATTERNS).gather(pattern),
            "noun": nouns.gather(3 * category + noun),
        }
    )
    first = _START.date() - timedelta(days=730)
    return parts.select(
        item=pl.format("p{}", pl.int_range(size)),
        title=pl.format("{} {} {}", "colour", "pattern", "noun"),
        category=pl.Series(list(_CATEGORIES)).gather(category),
        price=pl.Series(np.ceil(usual * rng.lognormal(0, 0.4, size)) - 0.05).round(2),
        in_stock=pl.Series(rng.random(size) < 0.9),
        added=pl.lit(first) + pl.duration(days=pl.lit(rng.integers(730, size=size))),
        tags=pl.format("{}|{}", pl.col("colour").str.to_lowercase(), "pattern"),
    )
