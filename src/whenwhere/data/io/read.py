"""`whenwhere.read`, and reading more of a log in the layout of an earlier one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whenwhere.data.attributes import read_attributes
from whenwhere.data.events import Events, Names
from whenwhere.data.geo import distance_km
from whenwhere.data.io.clock import UsualOffsets
from whenwhere.data.io.delimited import HeaderTest
from whenwhere.data.io.rows import Rows, code_events
from whenwhere.data.io.sources import Fingerprint, Source, as_paths, read_tables
from whenwhere.data.layout import Layout, plain
from whenwhere.data.log import Log
from whenwhere.data.schema import ROLES
from whenwhere.data.table import Origin
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.data.zones import find_zone, zone_named
from whenwhere.errors import WhenwhereError
from whenwhere.util.notes import say

Name = str | int | None


def read(
    source: Source,
    *,
    user: Name = None,
    item: Name = None,
    time: Name = None,
    lat: Name = None,
    lon: Name = None,
    count: Name = None,
    rating: Name = None,
    id: Name = None,
    event: Name = None,
    context: Sequence[str | int] | str | None = None,
    tz: object = None,
    users: Source = None,
    items: Source = None,
    min_rating: float | None = None,
    date_order: str | None = None,
    encoding: str = "utf-8",
    allow_empty: bool = False,
) -> Events:
    """Read an event log.

    Args:
        source: A path, glob or folder, "-" for standard input, or a pandas, Polars or Arrow table.
            A list of paths may include a server's journal.
        user, item, time, lat, lon, count, rating: A column's name, or its position from 1. Usual
            names are found unaided, and "" means that there is none. Only user and item must exist.
        id: The column of events' own ids, such as order numbers. It is never found unaided.
        event: The column of events' types, such as view, cart or buy.
        context: Categorical columns that describe the moment, such as weather or store.
        tz: A time zone, or a column of zones or offsets.
        users, items: Attribute tables. They may list ids that have no events yet.
        min_rating: Keep only the rows rated at least this.
        date_order: "dmy" or "mdy", for dates such as 01/02/2027 where no row proves which.
        encoding: Of the text files.
        allow_empty: Whether a source without events is fine, and no error.
    """
    given = locals()
    columns = {role: given[role] for role in ROLES if role != "tz" and given[role] is not None}
    zone = None
    if isinstance(tz, int) or (
        tz is not None and "/" not in str(tz) and find_zone(str(tz)) is None
    ):
        columns["tz"] = tz if isinstance(tz, int) else str(tz)
    elif tz is not None:
        zone_named(zone := str(tz))
    wanted = [context] if isinstance(context, str) else list(dict.fromkeys(context or ()))
    layout = Layout(columns, wanted, zone, encoding, date_order, min_rating)
    events, origin = _read(
        source, replace(layout, inherited=allow_empty and as_paths(source) == []), ()
    )
    if not (len(events) or events.cancellations.size or allow_empty):
        causes = "".join(f" Skipped {n:,} with {cause}." for cause, n in events.skipped.items())
        raise WhenwhereError(f"{origin.tables[0].name} holds no events.{causes}")
    for role, table in (("user", users), ("item", items)):
        if table is not None:
            known = getattr(events.names, f"{role}s")
            attributes = read_attributes(table, role, events.layout, known)
            if not (known.codes(attributes.ids.keys) >= 0).any():
                say(f"No id in the table of {role}s is in the log. Are they written the same way?")
            events = replace(events, **{f"{role}_attributes": attributes})  # type: ignore[arg-type]
    _refuse_swapped_places(events, origin)
    return events


def read_more(
    source: Source,
    layout: Layout,
    applied: Sequence[Fingerprint] = (),
    usual_offsets: UsualOffsets | None = None,
) -> Events:
    """Further events for a log that was read with `layout`. There may be none.

    With `usual_offsets`, times are placed as those of requests are.
    """
    if isinstance(source, Events):
        return source.unapplied(applied)
    return _read(source, replace(layout, inherited=True), applied, usual_offsets)[0]


def read_requests(
    source: Source, layout: Layout, usual_offsets: UsualOffsets | None = None
) -> tuple[Log, Names]:
    """A table of requests: a user, and perhaps a time, place and context, per row."""
    layout = replace(layout, inherited=True, min_rating=None)
    tables, _ = read_tables(source, layout.encoding, _header_test(layout, ["user"]))
    rows = Rows(tables, layout, ["user"])
    if rows.written:
        rows.keep(~rows.blank())
    user, users = rows.ids("user")
    # The last entry is for rows without a user.
    usual = None if usual_offsets is None else usual_offsets(Vocabulary([*users.keys, None]))[user]
    asked, contexts, _, _ = rows.circumstances(times_required=False, usual_offsets=usual)
    return asked._replace(user=user), Names(users, Vocabulary(), contexts)


def _header_test(layout: Layout, roles: Sequence[str]) -> HeaderTest:
    names = [layout.names(role) for role in roles]
    return lambda row: all(wanted & {*map(plain, row)} for wanted in names)


def _read(
    source: Source,
    layout: Layout,
    applied: Sequence[Fingerprint],
    usual_offsets: UsualOffsets | None = None,
) -> tuple[Events, Origin]:
    tables, files = read_tables(
        source, layout.encoding, _header_test(layout, ["user", "item"]), applied
    )
    filled = [table for table in tables if table.frame.width]  # a day without events is no error
    if not filled:
        if not layout.inherited:
            raise WhenwhereError(f"{tables[0].name if tables else 'The source'} is empty.")
        return Events(Log.of(0), Names(Vocabulary(), Vocabulary(), {}), layout), Origin(tables)
    events, origin = code_events(filled, layout, usual_offsets)
    for cause, count in events.skipped.items():
        say(f"Skipped {count:,} row{'s' * (count > 1)} with {cause}.")
    rows = origin.kept
    left_out = [
        file.fingerprint.rows - t.frame.height for file, t in zip(files, tables, strict=False)
    ]
    if any(left_out):  # rows are numbered as in the whole files
        shift = np.cumsum(left_out).repeat([table.frame.height for table in tables])
        rows = (np.arange(len(shift)) + shift)[slice(None) if rows is None else rows]
    events = replace(events, files=tuple(files), rows=rows)
    negative = events.log.weight < 0
    if negative.any():
        taken_back = events.keeping(negative)
        cancellations = taken_back.log._replace(weight=-taken_back.log.weight)
        events = replace(
            events.keeping(~negative),
            cancellations=cancellations,
            cancellation_rows=taken_back.rows,
        )
        origin.keep(~negative)
    return events, origin


def _refuse_swapped_places(events: Events, origin: Origin) -> None:
    """Both numbers can be in range and still swapped; then the items' own positions show it."""
    items, log = events.item_attributes, events.log
    if items is None or not log.has_place or np.isnan(items.place).all():
        return
    places = np.vstack([items.place, [np.nan, np.nan]]).astype(np.float32)
    lat, lon = places[items.ids.codes(events.names.items.keys)[log.item]].T
    far = np.flatnonzero(distance_km(log.lat, log.lon, lat, lon) > 500)
    swapped = far[distance_km(log.lon[far], log.lat[far], lat[far], lon[far]) < 20]
    if len(swapped):
        raise WhenwhereError(
            f"{origin.locate(swapped)}: latitude and longitude look swapped, here or in the "
            "table of "
            "items. The events are far from their items as written, and beside them if swapped."
        )
