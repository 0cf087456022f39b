"""Giving events and requests their UTC instant and local offset, by one rule.

The offset comes from the zone that was given, else from the timestamp itself. Where that has none,
or is in UTC, an event's offset is 0 and a request's is the last one known for its user.

`place_in_time` applies the rule to columns. `request_time` applies it to one value, without the
millisecond that making columns costs. A property test holds the two equal.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.history import History
from whenwhere.data.io.timestamps import INSTANT, LOCAL, Timestamps, read_timestamps
from whenwhere.data.layout import Layout
from whenwhere.data.log import NO_OFFSET, NO_TIME, SECOND
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import as_numbers, factorise
from whenwhere.data.vocabulary import Vocabulary, keys_of
from whenwhere.data.zones import find_zone, offset_in, offsets_in, zone_named
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array, grouped, offsets

# Gives the last known offset of each of these users.
UsualOffsets = Callable[[Vocabulary], Array]

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_EPOCH_TEXT = re.compile(r"[1-8]\d{9}(\d{3})?(\.\d+)?", re.ASCII)  # seconds or milliseconds
_ISO_TEXT = re.compile(r"\d{4}-(?!.*\.\d{7}).*")
_LOOK_BACK = 100  # events, for one whose offset is known


def last_offset(history: History, user: int, layout: Layout) -> int:
    """The offset of a user's latest event that has one, or else the log's usual offset."""
    if user >= 0 and layout.zone is None:
        events, start, stop = history.by_user
        for row in range(stop[user] - 1, max(start[user], stop[user] - _LOOK_BACK) - 1, -1):
            if events.offset[row] != NO_OFFSET:
                return int(events.offset[row])
    return layout.usual_offset


def last_offsets(history: History, known: Vocabulary, layout: Layout) -> UsualOffsets:
    """`last_offset` for the users of a table. `known` has the ids behind the history's codes."""

    def look_up(users: Vocabulary) -> Array:
        if layout.zone is not None:
            return np.zeros(len(users), np.int32)  # the zone decides
        codes = known.codes(users.keys).tolist()
        return np.array([last_offset(history, code, layout) for code in codes], np.int32)

    return look_up


def place_in_time(
    stamps: Timestamps, zone: str | None, zones: Column | None, usual_offsets: Array | None = None
) -> tuple[Array, Array]:
    """(UTC nanoseconds, offset in seconds) of each row. `zones` has a zone or offset per row."""
    timed = stamps.value != NO_TIME
    local = (stamps.offset == LOCAL) & timed
    offset = np.where(stamps.offset > INSTANT, stamps.offset, np.int32(0))
    if stamps.zone is not None and zone is None:
        offset[timed] = offsets_in(stamps.zone, stamps.value[timed], local=False)
    if usual_offsets is not None:
        offset = np.where(offset == 0, usual_offsets, offset)
    groups: list[tuple[str | None, Array]] = []
    if zones is not None:
        groups = _by_zone(zones, zone)
    elif zone is not None and (local.all() or (timed & ~local).all()):  # as in most logs
        offset = offsets_in(zone, stamps.value, local=bool(local.all()))
    elif zone is not None:
        groups = [(zone, np.flatnonzero(timed))]
    for name, rows in groups:
        if name is not None:
            for on_local_clock in (True, False):
                part = rows[timed[rows] & (local[rows] == on_local_clock)]
                if len(part):
                    offset[part] = offsets_in(name, stamps.value[part], on_local_clock)
    time = np.where(local, stamps.value - offset.astype(np.int64) * SECOND, stamps.value)
    return time, np.where(timed, offset, np.int32(NO_OFFSET))


def _by_zone(zones: Column, fallback: str | None) -> list[tuple[str | None, Array]]:
    """Each zone in the column with its rows."""
    codes, distinct = factorise(keys_of(zones.values).str.strip_chars().replace("", None))
    names, numbers = distinct.to_list(), as_numbers(distinct)
    # Bare numbers are hours, minutes or seconds, whichever their size allows. +0530 is not one.
    if not numbers.has_nulls() and not distinct.str.contains(r"^[+-]\d{4}$").all():
        largest = np.abs(numbers.to_numpy()).max(initial=0)
        minutes = np.rint(
            numbers.to_numpy() * (60 if largest <= 14 else 1 if largest <= 840 else 1 / 60)
        )
        names = [
            f"{'-' if m < 0 else '+'}{abs(m) // 60:02.0f}:{abs(m) % 60:02.0f}" for m in minutes
        ]
    strange = np.array([find_zone(name) is None for name in names] + [False])
    zones.refuse(
        strange[codes], "is not a time zone such as Europe/Paris or an offset such as +01:00."
    )
    bounds = offsets(np.bincount(codes + 1, minlength=len(names) + 1))
    return list(zip([fallback, *names], np.split(grouped(codes + 1), bounds[1:-1]), strict=True))


def request_time(at: Any, tz: object, layout: Layout, usual_offset: int) -> tuple[int, int]:
    """`place_in_time` for one request. Without `tz`, the log's zone applies, if it has one."""
    zone = layout.zone if tz is None else str(tz)
    if zone is not None:
        zone_named(zone)
    if at is None or at != at or (isinstance(at, str) and not at.strip()):
        return NO_TIME, NO_OFFSET
    value, written = _timestamp(at, layout)
    if zone is not None:
        offset = offset_in(zone, value, local=written == LOCAL)
    else:
        offset = usual_offset if written in (LOCAL, INSTANT, 0) else written
    return value - offset * SECOND if written == LOCAL else value, offset


def _timestamp(at: Any, layout: Layout) -> tuple[int, int]:
    """The value and offset that `read_timestamps` gives. Only rare forms need to go through it."""
    if isinstance(at, datetime):
        if not 1685 <= at.year <= 2254:
            raise WhenwhereError(f"The time {at.isoformat()} is outside the years 1685 to 2254.")
        clock = (at.replace(tzinfo=None) - _EPOCH) // _MICROSECOND * 1000
        clock += getattr(at, "nanosecond", 0)  # pandas keeps them
        if (ahead := at.utcoffset()) is None:
            return clock, LOCAL
        return clock - ahead // _MICROSECOND * 1000, int(ahead.total_seconds())
    text = at.isoformat() if isinstance(at, date) else str(at).strip()
    if text.lower() == "now":
        return _timestamp(datetime.now(UTC), layout)
    whole, _, fraction = text.partition(".")
    if _EPOCH_TEXT.fullmatch(text) and layout.time_format is None:
        unit = SECOND if len(whole) == 10 else 10**6
        return int(whole) * unit + int(fraction.ljust(9, "0")[:9]) * unit // SECOND, INSTANT
    # `datetime` stops at microseconds, and would misread the one format that looks like ISO.
    if _ISO_TEXT.fullmatch(text) and not str(layout.time_format).startswith("%Y-%d"):
        try:
            return _timestamp(datetime.fromisoformat(text), layout)
        except ValueError:
            pass  # the reader of logs explains its refusals
    values = pl.Series("at", [text])
    column = Column(values, Origin([Table("The request", values.to_frame())]))
    stamps = read_timestamps(column, replace(layout, inherited=True))
    column.refuse(stamps.value == NO_TIME, "is not a time.")
    return int(stamps.value[0]), int(stamps.offset[0])
