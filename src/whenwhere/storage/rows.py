"""Events with their origin, as one structured array, so that they are cheap to pick and join."""

from functools import cache

import numpy as np

from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.schema import STORED
from whenwhere.util.arrays import Array

# The sources of events. NONE marks the empty place that a forgotten user's row leaves.
NONE, FIT, UPDATE, POST = range(4)
ORIGIN = {
    "source": "uint8",
    "stamp": "int64",  # when it arrived; with the user and item, this identifies the row
    "undated": "bool",  # it came without a time, and `time` only gives it a place in the order
    "logged": "bool",  # the log of some fit has held the same event
    "file": "int32",  # its position in the record's files, plus 1; 0 if it came from none
}


@cache
def row_type(contexts: int) -> np.dtype:
    columns = [(name, column.dtype) for name, column in STORED.items()]
    return np.dtype([*columns, ("context", "int32", (contexts,)), *ORIGIN.items()])


def as_rows(log: Log, source: int) -> Array:
    """A negative weight marks a cancellation."""
    rows = np.zeros(log.size, row_type(log.context.shape[1]))
    for name, column in zip(log._fields, log, strict=True):
        rows[name] = column
    rows["source"], rows["undated"] = source, log.time == NO_TIME
    return rows


def as_log(rows: Array) -> Log:
    return Log._make(rows[name].copy() for name in Log._fields)


def with_log(rows: Array, log: Log) -> Array:
    """The same origins for these columns, which may have other contexts."""
    result = as_rows(log, NONE)
    for name in ORIGIN:
        result[name] = rows[name]
    return result


def signed(events: Log, cancellations: Log) -> Log:
    """The events and then the cancellations, with negative weights."""
    if not cancellations.size:
        return events
    return Log.joined([events, cancellations._replace(weight=-cancellations.weight)])


def pair_keys(user: Array, item: Array) -> Array:
    return user.astype(np.int64) << 32 | item


def is_anonymous(rows: Array) -> Array:
    """Which rows have neither a time nor an id, and so match no other."""
    return np.asarray(rows["undated"] & (rows["id"] == 0))
