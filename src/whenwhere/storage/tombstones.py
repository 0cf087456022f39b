"""What is remembered of forgotten users: a salted hash of the id, and when it happened."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from whenwhere.data.log import NO_TIME
from whenwhere.storage.rows import POST
from whenwhere.util.arrays import Array, among


class Tombstone(NamedTuple):
    salt: str
    digest: str
    stamp: int  # its place among all changes
    at: int  # the time of forgetting
    until: int  # the same, or the time of the user's last event if a wrong clock made that later


def digest_of(salt: str, text: str) -> str:
    return hashlib.blake2b(text.encode(), key=salt.encode(), digest_size=16).hexdigest()


def short(digest: str) -> int:
    """The start of a digest, as a number that fits 64 signed bits."""
    return int(digest[:16], 16) - 2**63


class Tombstones:
    """The latest tombstone of each user.

    Salts differ between models and journals that began apart, and a user is looked up under each.
    """

    def __init__(self, tombstones: Sequence[Sequence[str | int]] = ()) -> None:
        self._by_salt: dict[str, dict[str, Tombstone]] = {}
        for tombstone in tombstones:
            self.add(Tombstone._make(tombstone))

    def __iter__(self) -> Iterator[Tombstone]:
        return iter([stone for stones in self._by_salt.values() for stone in stones.values()])

    def __len__(self) -> int:
        return sum(map(len, self._by_salt.values()))

    def salt(self) -> str:
        return next(iter(self._by_salt), None) or secrets.token_hex(16)

    def lacks(self, tombstone: Tombstone) -> bool:
        earlier = self._by_salt.get(tombstone.salt, {}).get(tombstone.digest)
        return earlier is None or earlier.stamp < tombstone.stamp

    def add(self, tombstone: Tombstone) -> None:
        stones = self._by_salt.setdefault(tombstone.salt, {})
        earlier = stones.get(tombstone.digest, tombstone)
        until = max(earlier.until, tombstone.until)
        stones[tombstone.digest] = max(earlier, tombstone)._replace(until=until)

    def times(self, users: Sequence[str | None]) -> Array:
        """(users, 3): the stamp, `at` and `until` of each one's tombstone, or NO_TIME."""
        times = np.full((len(users), 3), NO_TIME)
        for salt, stones in list(self._by_salt.items()):
            for row, user in enumerate(users):
                if user is not None and (stone := stones.get(digest_of(salt, user))):
                    times[row] = np.maximum(times[row], stone[2:])
        return times

    def keep_out(self, rows: Array, users: Sequence[str | None]) -> Array:
        """Which rows are from before their user was forgotten, or cannot show that they are not."""
        if not self._by_salt:
            return np.zeros(len(rows), bool)
        stamp, at, until = self.times(users)[rows["user"]].T
        time, arrived = rows["time"], rows["stamp"]
        # A post that arrived after a released tombstone, but before it got its date, stays.
        old = np.where(rows["source"] == POST, (time < at) & (at <= arrived), time <= until)
        return np.asarray((stamp != NO_TIME) & (old | rows["undated"] | (arrived < stamp)))


class UserFinder:
    """Finds users by their tombstones. Each id is hashed once under each salt."""

    def __init__(self, users: list[str | None]) -> None:
        self._users = users  # a vocabulary's own list, which only grows
        self._digests: dict[str, Array] = {}

    def digests(self, salt: str) -> Array:
        known = self._digests.get(salt, np.empty(0, np.int64))
        new = [short(digest_of(salt, user or "")) for user in self._users[len(known) :]]
        self._digests[salt] = known = np.append(known, np.array(new, np.int64))
        return known

    def codes(self, tombstones: Sequence[Tombstone]) -> list[int]:
        found: set[int] = set()
        for salt in {stone.salt for stone in tombstones}:
            wanted = np.array([short(stone.digest) for stone in tombstones if stone.salt == salt])
            found.update(np.flatnonzero(among(self.digests(salt), wanted)).tolist())
        return sorted(code for code in found if self._users[code] is not None)
