"""Candidates and features from a user's attributes: what people described alike have had."""

from typing import NamedTuple

import numpy as np

from whenwhere.inference.accumulator import FIRST, Accumulator, entry, find, reset
from whenwhere.inference.reasons import POPULAR_THERE
from whenwhere.models.auto.feature_table import PROFILE
from whenwhere.util.arrays import Array, distinct, offsets, position_in_group
from whenwhere.util.jit import inner, kernel
from whenwhere.util.topk import best_of

_PAIRS = 50_000  # of a user and an item, the latest
_ITEMS = 200  # kept for each attribute value
_CANDIDATES = 40


class Profiles(NamedTuple):
    """Rows `bounds[t]:bounds[t + 1]` are the items most had by the users with token t."""

    bounds: Array
    items: Array
    share: Array  # of those users, who had the item
    lift: Array  # ln of how many more they are than among all users; never below 0

    @staticmethod
    def of(user: Array, item: Array, user_tokens: Array) -> "Profiles":
        pairs = distinct(user[-_PAIRS:].astype(np.int64) << 32 | item[-_PAIRS:])
        user, item, everyone = pairs >> 32, pairs & 0xFFFFFFFF, distinct(pairs >> 32)
        row, slot = np.nonzero(user_tokens[user] >= 0)
        keys = np.sort(user_tokens[user[row], slot].astype(np.int64) << 32 | item[row])
        first = np.flatnonzero(np.diff(keys, prepend=-1))
        token, had, users = (
            keys[first] >> 32,
            keys[first] & 0xFFFFFFFF,
            np.diff(first, append=len(keys)),
        )
        described = np.bincount(user_tokens[everyone].ravel() + 1)[token + 1]
        expected = np.bincount(item)[had] * described / max(len(everyone), 1)
        # A value that few people share would show what those few have had.
        rows = np.flatnonzero((users > 1) & (described >= POPULAR_THERE))
        rows = rows[np.lexsort((expected[rows] - users[rows], token[rows]))]
        rows = rows[position_in_group(np.bincount(token[rows])) < _ITEMS]
        share, lift = users / described, np.log((users + 2) / (expected + 2)).clip(0)
        values = (column[rows].astype(np.float32) for column in (share, lift))
        return Profiles(offsets(np.bincount(token[rows])), had[rows].astype(np.int32), *values)


@inner
def _add_up(profiles: Profiles, tokens: Array, sums: Accumulator) -> None:
    reset(sums)
    for token in tokens:
        if 0 <= token < len(profiles.bounds) - 1:
            for row in range(profiles.bounds[token], profiles.bounds[token + 1]):
                x = sums.sums[entry(sums, profiles.items[row])]
                x[PROFILE.alike_users] += profiles.share[row]
                x[PROFILE.alike_lift] += profiles.lift[row]


@kernel
def profile_candidates(profiles: Profiles, tokens: Array, sums: Accumulator) -> Array:
    found, best = np.empty((len(tokens), _CANDIDATES), np.int32), np.empty(_CANDIDATES, np.float32)
    merits, nothing = np.empty(len(sums.keys), np.float32), np.zeros(len(sums.keys), np.bool_)
    for n in range(len(tokens)):
        _add_up(profiles, tokens[n], sums)
        size = sums.size[0] - FIRST
        for row in range(size):
            x = sums.sums[FIRST + row]
            merits[row] = x[PROFILE.alike_users] * x[PROFILE.alike_lift]
        best_of(merits[:size], nothing, best, found[n])
        for place in range(_CANDIDATES):
            found[n, place] = sums.keys[FIRST + found[n, place]] if found[n, place] >= 0 else -1
    return found


@kernel
def describe_profile(
    profiles: Profiles,
    tokens: Array,
    sums: Accumulator,
    bounds: Array,
    items: Array,
    features: Array,
) -> None:
    for n in range(len(tokens)):
        _add_up(profiles, tokens[n], sums)
        for row in range(bounds[n], bounds[n + 1]):
            for column in range(len(PROFILE)):
                features[row, column] = sums.sums[find(sums, items[row]), column]
