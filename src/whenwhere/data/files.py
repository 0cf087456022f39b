"""The files that events came from, so that none is counted twice."""

from typing import NamedTuple


class Fingerprint(NamedTuple):
    """Identifies a file that was read, whatever its name."""

    size: int
    digest: str
    rows: int


class File(NamedTuple):
    name: str
    fingerprint: Fingerprint
