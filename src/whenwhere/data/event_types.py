"""What each type of event means for a list: a goal, mere evidence, or a sign against the item."""

from collections.abc import Sequence

import numpy as np

from whenwhere.data.layout import plain
from whenwhere.data.log import TYPE_SLOTS
from whenwhere.util.arrays import Array

NEGATIVE_TYPES = ("dislike", "refund", "remove_from_cart")

# The bits of a type's flags.
GOAL = 1  # lists aim for it
HAD = 2  # with repeats off, it rules its item out
NEGATIVE = 4  # it is no sign of interest
DISLIKE = 8  # it rules its item out, until the user has another event with the item


def goal_types(goal: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """The types in a `goal` argument, which is a name, names with commas between, or a list."""
    names = goal.split(",") if isinstance(goal, str) else [] if goal is None else goal
    return tuple(str(name).strip() for name in names if str(name).strip()) or None


def type_flags(types: Sequence[str | None], goal: Sequence[str] | None) -> Array:
    """`Catalogue.type_flags` for the types with these codes. Events without a type are goals."""
    flags = np.full(TYPE_SLOTS, GOAL | HAD if goal is None else 0, np.int8)
    flags[0] = GOAL | HAD
    negative, wanted = {*map(plain, NEGATIVE_TYPES)}, {*map(plain, goal or ())}
    for slot, name in enumerate((plain(name or "") for name in types[: TYPE_SLOTS - 2]), 1):
        if name in wanted:
            flags[slot] = GOAL | HAD
        elif name in negative:
            flags[slot] = flags[slot] & HAD | NEGATIVE | DISLIKE * (name == "dislike")
    return flags


def has_flag(flags: Array, event: Array, flag: int) -> Array:
    """Which of these type codes have the flag."""
    return np.asarray(flags.take(event + 1, mode="clip") & flag > 0)
