"""Giving events and requests their UTC instant and local offset, by one rule.

The offset comes from the zone that was given, else from the timestamp itself, else it is UTC's.
"""

from datetime import UTC, date, datetime, timedelta, timezone
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.io.timestamps import INSTANT, LOCAL, Timestamps, read_timestamps
from whenwhere.data.log import NO_OFFSET, NO_TIME, SECOND
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import as_numbers, factorise
from whenwhere.data.vocabulary import keys_of
from whenwhere.data.zones import find_zone, offsets_in, zone_named
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array, grouped, offsets

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def place_in_time(
    stamps: Timestamps, zone: str | None, zones: Column | None
) -> tuple[Array, Array]:
    """(UTC nanoseconds, offset in seconds) of each row. `zones` has a zone or offset per row."""
    timed = stamps.value != NO_TIME
    local = (stamps.offset == LOCAL) & timed
    offset = np.where(stamps.offset > INSTANT, stamps.offset, np.int32(0))
    fallback = zone or stamps.zone
    groups = [(fallback, np.flatnonzero(timed))] if zones is None else _by_zone(zones, fallback)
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


def moment(at: Any, zone: str | None, usual_offset: int, date_order: str | None) -> tuple[int, int]:
    """`place_in_time` for one request.

    `usual_offset` is the user's last known one, for when neither a zone nor `at` gives any.
    """
    if at is None or at != at or (isinstance(at, str) and not at.strip()):
        return NO_TIME, NO_OFFSET
    when, has_offset = _as_datetime(at, date_order)
    try:
        if zone is not None:
            place = zone_named(zone)
            when = when.replace(tzinfo=place) if when.tzinfo is None else when.astimezone(place)
        ahead = when.utcoffset()
        offset = (
            int(ahead.total_seconds())
            if ahead is not None and (zone or has_offset)
            else usual_offset
        )
        if ahead is None:
            when = when.replace(tzinfo=UTC) - timedelta(seconds=offset)
        if not 1685 <= when.year <= 2254:
            raise OverflowError
    except OverflowError:
        raise WhenwhereError(f"The time {at!r} is outside the years 1685 to 2254.") from None
    return (when - _EPOCH) // timedelta(microseconds=1) * 1000, offset


def _as_datetime(at: Any, date_order: str | None) -> tuple[datetime, bool]:
    """The time, and whether it carries an offset of its own."""
    if isinstance(at, datetime):
        return at, at.tzinfo is not None
    text = at.isoformat() if isinstance(at, date) else str(at).strip()
    if text.lower() == "now":
        return datetime.now(UTC), False
    if text[4:5] == "-":
        try:
            return _as_datetime(datetime.fromisoformat(text), None)
        except ValueError:
            pass  # the reader of logs knows more forms, and explains its refusals
    values = pl.Series("at", [text])
    column = Column(values, Origin([Table("The request", values.to_frame())]))
    stamps = read_timestamps(column, date_order, order_is_hint=True)
    if stamps.value[0] == NO_TIME:
        column.refuse(np.array([True]), "is not a time.")
    when, offset = (
        _EPOCH + timedelta(microseconds=int(stamps.value[0]) // 1000),
        int(stamps.offset[0]),
    )
    if offset in (LOCAL, INSTANT):
        return when.replace(tzinfo=None) if offset == LOCAL else when, False
    return when.astimezone(timezone(timedelta(seconds=offset))), True
