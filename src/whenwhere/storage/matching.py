"""Finding the events that two sources share, one to one.

Keys are 64-bit hashes of what must be equal. Among ten million events, two unequal ones share a
key about once in 400,000 logs.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from whenwhere.data.log import SECOND, Log
from whenwhere.storage.rows import pair_keys
from whenwhere.util.arrays import Array, among

MINUTE = 60 * SECOND
# The rows of each side that a rule is for, and what must be equal in them.
Rule = tuple[Any, Any, Any]
_ANY: Rule = (True, True, 0)


def mixed(keys: Array, *columns: Any) -> Array:
    """Keys that are equal where `keys` and all the integer columns are."""
    for column in columns:
        keys = (keys ^ keys >> 31) * 0x5851F42D4C957F2D
        keys = (keys ^ keys >> 29) * 0x2545F4914F6CDD1D + column
    return keys


def kinds_of(rows: Array) -> Array:
    """Equal for rows of one user and item that are both events, or both cancellations."""
    return mixed(pair_keys(rows["user"], rows["item"]), rows["weight"] < 0)


def equal_keys(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Positions in each that pair equal keys: the first with the first, and so on."""
    our_order, their_order = np.argsort(ours, kind="stable"), np.argsort(theirs, kind="stable")
    ours, theirs = ours[our_order], theirs[their_order]
    partner = np.searchsorted(theirs, ours) + np.arange(len(ours)) - np.searchsorted(ours, ours)
    found = partner < np.searchsorted(theirs, ours, side="right")
    return our_order[found], their_order[partner[found]]


def differences(ours: Log, theirs: Log) -> tuple[Array, Array]:
    """Which events of each log have no exact copy in the other."""
    only_ours, only_theirs = np.ones(ours.size, bool), np.ones(theirs.size, bool)
    if ours.size and theirs.size:
        first, second = copies(ours, theirs)
        only_ours[first], only_theirs[second] = False, False
    return only_ours, only_theirs


def copies(ours: Log, theirs: Log) -> tuple[Array, Array]:
    """Positions in each log that pair events which are equal in every column."""
    keys = _whole_keys(Log.joined([ours, theirs]))
    return equal_keys(keys[: ours.size], keys[ours.size :])


def _whole_keys(log: Log) -> Array:
    columns = [
        np.fmin(column, np.inf).view(f"i{column.itemsize}") if column.dtype.kind == "f" else column
        for column in (*log[:-1], *log.context.T)
    ]
    return mixed(np.zeros(log.size, np.int64), *columns)


def same_events(
    rows: Array, kinds: Array, ours: Array, theirs: Array, posted: bool = False
) -> tuple[Array, Array]:
    """Pairs of rows, one from each mask, that are the same event.

    They have the same kind and time, and the same id and type where both have them. With `posted`,
    one side is posts: an equal id suffices, and otherwise times may differ by a minute.
    """
    pairs = [np.empty((2, 0), np.int64)]
    if ours.any() and theirs.any():
        ours, theirs = ours & among(kinds, kinds[theirs]), theirs & among(kinds, kinds[ours])
        for (our_rule, their_rule, equal), near in _rules(rows, posted):
            if not (ours.any() and theirs.any()):
                break
            first, second = np.flatnonzero(ours & our_rule), np.flatnonzero(theirs & their_rule)
            if len(first) and len(second):
                keys = mixed(kinds, equal)
                if near:
                    found = _near(
                        keys[first], rows["time"][first], keys[second], rows["time"][second]
                    )
                else:
                    found = equal_keys(keys[first], keys[second])
                first, second = first[found[0]], second[found[1]]
                ours[first], theirs[second] = False, False
                pairs.append(np.array([first, second]))
    first, second = np.hstack(pairs)
    return first, second


def _rules(rows: Array, posted: bool) -> Iterator[tuple[Rule, bool]]:
    """The ways to be the same event, surest first, and whether times need only be near."""
    ids, types, undated = rows["id"], rows["event"], rows["undated"]
    has_id, dated = ids != 0, ~undated
    by_type: list[Rule] = [(True, True, types)]
    if types.min() < 0 <= types.max():
        by_type += [(types < 0, True, 0), (True, types < 0, 0)]
    same_id, same_time = (has_id, has_id, ids), (dated, dated, 0 if posted else rows["time"])
    if has_id.any():
        by_time = [_ANY] if posted else [same_time, (undated, True, 0), (True, undated, 0)]
        for time, kind in product(by_time, by_type + [_ANY] * posted):
            yield _together(same_id, time, kind), False
    for kind, lacking in product(by_type, [(~has_id, True, 0), (has_id, ~has_id, 0)]):
        yield _together(lacking, same_time, kind), posted


def _together(first: Rule, second: Rule, third: Rule) -> Rule:
    equal = mixed(np.zeros(len(first[0]), np.int64), first[2], second[2], third[2])
    return first[0] & second[0] & third[0], first[1] & second[1] & third[1], equal


def _near(ours: Array, our_times: Array, theirs: Array, their_times: Array) -> tuple[Array, Array]:
    from whenwhere.storage.kernels import pair_within  # it needs Numba, and most reading does not

    first, second = np.lexsort((our_times, ours)), np.lexsort((their_times, theirs))
    partner = pair_within(
        ours[first], our_times[first], theirs[second], their_times[second], MINUTE
    )
    return first[partner >= 0], second[partner[partner >= 0]]


def repeated_across(rows: Array, sources: Array) -> Array:
    """Which rows an earlier source holds too. Sources are numbered from 0.

    Sources are merged two by two, as in a tournament, so that a thousand files take ten rounds.
    """
    repeated, kinds = np.zeros(len(rows), bool), kinds_of(rows)
    while sources.any():
        later, sources = sources % 2 == 1, sources // 2
        _, again = same_events(rows, mixed(kinds, sources), ~repeated & ~later, ~repeated & later)
        repeated[again] = True
    return repeated
