"""The rows of a table or of files, as one source. Each file is a source of its own."""

from collections.abc import Sequence

import numpy as np

from whenwhere.data.events import Events
from whenwhere.data.files import Fingerprint
from whenwhere.data.io.read import read_more
from whenwhere.storage.matching import kinds_of, mixed, repeated_across
from whenwhere.storage.resolving import how_many
from whenwhere.storage.rows import FIT, as_rows, is_anonymous, pair_keys, signed
from whenwhere.util.arrays import Array, among
from whenwhere.util.notes import say


def rows_of(events: Events, source: int) -> Array:
    """The events and then the cancellations. Each one's stamp is its row in the table or files."""
    rows = as_rows(signed(events.log, events.cancellations), source)
    rows["stamp"] = row_numbers(events)
    if events.files:
        rows["file"] = np.concatenate(events.sources()) + 1
    return rows


def row_numbers(events: Events) -> Array:
    if events.rows is not None and events.cancellation_rows is not None:
        return np.append(events.rows, events.cancellation_rows)
    if events.rows is not None and not events.cancellations.size:
        return events.rows
    return np.arange(len(events) + events.cancellations.size)


def without_overlap(events: Events) -> Events:
    """The events, counting once those that several of the files hold."""
    if len(events.files) < 2:
        return events
    log, files = signed(events.log, events.cancellations), np.concatenate(events.sources())
    keys = mixed(pair_keys(log.user, log.item), log.time)
    ordered = np.sort(keys)
    doubtful = np.flatnonzero(among(keys, ordered[1:][ordered[1:] == ordered[:-1]]))
    repeated = doubtful[repeated_across(as_rows(log.take(doubtful), FIT), files[doubtful])]
    if not len(repeated):
        return events
    say(f"Matched {how_many(len(repeated), 'event')} that several files hold. Each counts once.")
    return _keeping(events, np.isin(np.arange(log.size), repeated, invert=True))


def without_applied(events: Events, applied: Sequence[Fingerprint]) -> Events:
    """Without the rows of files, or first parts of files, that were taken in before.

    An old row stays where a new one repeats it exactly. Matching then sees both, and adds one.
    """
    new = read_more(events, events.layout, applied) if events.files else events
    if new is events:
        return events
    keep = np.isin(row_numbers(events), row_numbers(new))
    log = signed(events.log, events.cancellations)
    near = np.flatnonzero(among(pairs := pair_keys(log.user, log.item), pairs[keep]))
    rows = as_rows(log.take(near), FIT)
    moments = mixed(kinds_of(rows), rows["time"])
    repeated = among(moments, moments[keep[near]]) & ~is_anonymous(rows)
    keep[near[repeated]] = True
    if old := int(np.count_nonzero(~keep)):
        say(f"Matched {how_many(old, 'row')} of files applied before. They are not counted again.")
    return _keeping(events, keep)


def _keeping(events: Events, mask: Array) -> Events:
    return events.keeping(mask[: len(events)], mask[len(events) :])
