"""Whether a journal belongs with a model that has not followed it yet.

A journal keeps the names of the journals that its models followed before it, and samples of their
events. A sample holds hashes of an item and a time, and nothing of a user.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from whenwhere.data.log import Log
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.storage.journal import Journal, JournalError
from whenwhere.storage.matching import mixed
from whenwhere.storage.record import RELATED_FROM
from whenwhere.util.arrays import Array, among, distinct

_SAMPLE = 256
_LATEST_SAMPLES = 8  # kept beside the first, whose model may be put back
Links = Mapping[str, Sequence[int]]


def _marks(log: Log, items: Vocabulary) -> Array:
    from whenwhere.util.hashing import stable_hashes  # it needs Numba

    hashes = stable_hashes(pl.Series(items.keys, dtype=pl.String))
    return distinct(mixed(hashes[log.item], log.time, 0))


def _followed(links: Links) -> set[str]:
    return {name for name, link in links.items() if link[0]}


def is_related(journal: Journal, links: Links, log: Log, items: Vocabulary) -> bool:
    relatives = journal.relatives()
    if journal.name in links or not relatives or not journal.about().head:
        return True
    if followed := _followed(links):
        return any(name in followed for name in relatives if isinstance(name, str))
    marks = _marks(log, items)
    return any(
        among(np.array(sample), marks).mean() * size >= RELATED_FROM * min(size, len(marks))
        for size, *sample in (part for part in relatives if not isinstance(part, str))
    )


def unrelated(journal: Journal, model: object) -> JournalError:
    return JournalError(
        f"The journal {journal.place} is from a model that is unrelated to {model}. Put back the "
        "journal that goes with it, or move this one away. To take over a model and its journal "
        "with another log, fit over that model."
    )


def relate(journal: Journal, links: Links, log: Log, items: Vocabulary) -> None:
    """Let the journal know this model from now on."""
    relatives, marks = journal.relatives(), _marks(log, items)
    names = {*(part for part in relatives if isinstance(part, str)), *links} - {journal.name}
    samples = [part for part in relatives if not isinstance(part, str)]
    if len(marks) and (sample := [len(marks), *marks[:_SAMPLE].tolist()]) not in samples:
        samples.append(sample)
    new = [*sorted(names), *samples[:1], *samples[1:][-_LATEST_SAMPLES:]]
    if new != relatives:
        journal.set_relatives(new)
