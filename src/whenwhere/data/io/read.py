"""`whenwhere.read`, and reading more of a log in the layout of an earlier one."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whenwhere.data.events import Events, Names
from whenwhere.data.files import File, Fingerprint
from whenwhere.data.geo import distance_km
from whenwhere.data.io.attribute_tables import read_attributes
from whenwhere.data.io.clock import UsualOffsets
from whenwhere.data.io.databases import may_be_saved
from whenwhere.data.io.nested import with_paths
from whenwhere.data.io.remarks import about_columns, about_values, unused_columns
from whenwhere.data.io.rows import Rows, code_events
from whenwhere.data.io.sources import (
    Source,
    Wanted,
    as_paths,
    is_database,
    read_tables,
    rows_applied,
)
from whenwhere.data.layout import Layout, plain
from whenwhere.data.log import Log
from whenwhere.data.schema import ROLES
from whenwhere.data.table import Origin, Table
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.data.zones import find_zone, zone_named
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array
from whenwhere.util.notes import say

Name = str | int | None
_SEPARATOR_NAMES: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
_QUOTE_NAMES: dict[str | None, str] = {"": "none", "\\": "backslash", '\\"': "backslash"}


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
    sep: str | None = None,
    quote: str | None = None,
    time_format: str | None = None,
    missing: Sequence[str] | str = (),
    query: str | None = None,
    users_query: str | None = None,
    items_query: str | None = None,
    allow_empty: bool = False,
) -> Events:
    """Read an event log.

    Args:
        source: A path, glob or folder, "-" for standard input, or a pandas, Polars or Arrow table.
            A list of paths may include a server's journal. With `query`, an SQLite file or a
            PostgreSQL URL.
        user, item, time, lat, lon, count, rating: A column's name, its position from 1, or a path
            such as "properties.product_id". Usual names are found unaided, and "" means that there
            is none. With user="", every event is that of one person, called "me".
        id: The column of events' own ids, such as order numbers. It is never found unaided.
        event: The column of events' types, such as view, cart or buy.
        context: Categorical columns that describe the moment, such as weather or store.
        tz: A time zone, or a column of zones or offsets.
        users, items: Attribute tables. They may list ids that have no events yet.
        min_rating: Keep only the rows rated at least this.
        date_order: "dmy" or "mdy", for dates such as 01/02/2027 where no row proves which.
        encoding: Of the text files.
        sep: The separator of delimited text, such as ";" or "tab", where it is not found unaided.
        quote: The character around cells; "backslash" if a quote within one is escaped by a
            backslash; "none" if quotes are plain text.
        time_format: A pattern such as "%d.%m.%Y %H:%M", or the unit of numbers: "s", "ms", "us",
            "ns" or "excel".
        missing: Cells that stand for no id, such as "NULL". Rows without an id are skipped.
        query: SQL that selects the events.
        users_query, items_query: SQL that selects an attribute table, from the database given as
            `users` or `items`, or else from the log's.
        allow_empty: Whether a source without events is fine, and no error.

    Returns:
        The events. One that several files hold counts once, and a row with a negative count is
        taken off that user's earlier purchases of the item.

    Raises:
        WhenwhereError: If anything cannot be read. It names the file, row and column.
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
    layout = Layout(
        columns,
        wanted,
        zone,
        encoding,
        date_order,
        min_rating,
        inherited=allow_empty and as_paths(source) == [],
        sep=_SEPARATOR_NAMES.get(sep, sep),
        quote=_QUOTE_NAMES.get(quote, quote),
        time_format=time_format,
        missing=[missing] if isinstance(missing, str) else [str(cell) for cell in missing],
    )
    layout, tables = with_queries(layout, source, users, items, query, users_query, items_query)
    events, origin = _read(source, layout, ())
    if not (len(events) or events.cancellations.size or allow_empty):
        causes = "".join(f" Skipped {n:,} with {cause}." for cause, n in events.skipped.items())
        raise WhenwhereError(f"{origin.tables[0].name} holds no events.{causes}")
    for role, table in tables.items():
        if table is not None:
            known = getattr(events.names, f"{role}s")
            attributes = read_attributes(table, role, events.layout, known)
            if not (known.codes(attributes.ids.keys) >= 0).any():
                say(f"No id in the table of {role}s is in the log. Are they written the same way?")
            events = replace(events, **{f"{role}_attributes": attributes})  # type: ignore[arg-type]
    _refuse_swapped_places(events, origin)
    queries = {part: sql for part, sql in layout.queries.items() if may_be_saved(sql)}
    return replace(events, layout=replace(events.layout, queries=queries))


def with_queries(
    layout: Layout,
    source: Source,
    users: Source = None,
    items: Source = None,
    query: str | None = None,
    users_query: str | None = None,
    items_query: str | None = None,
) -> tuple[Layout, dict[str, Source]]:
    """The layout with these queries in place of its own, and the source of each attribute table."""
    queries = {"event": query, "user": users_query, "item": items_query}
    sources = {"event": source, "user": users, "item": items}
    for part, sql in queries.items():
        if sql is None:
            continue
        sources[part] = source if sources[part] is None else sources[part]
        if not any(is_database(os.path.expanduser(p)) for p in as_paths(sources[part]) or ()):
            raise WhenwhereError(
                f"The query for {part}s needs a database: a postgresql:// URL, or an SQLite file "
                "that exists."
            )
    given = {part: sql for part, sql in queries.items() if sql is not None}
    del sources["event"]
    return replace(layout, queries=layout.queries | given), sources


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
        done = np.array([rows_applied(file, applied) for file in source.files], np.int64)
        return source.after(done) if done.any() else source
    return _read(source, replace(layout, inherited=True), applied, usual_offsets)[0]


def read_requests(
    source: Source, layout: Layout, usual_offsets: UsualOffsets | None = None
) -> tuple[Log, Names]:
    """A table of requests: a user, and perhaps a time, place and context, per row."""
    # A request has no item, so that a list of items must not make several of it.
    unasked = {role: "" for role in ROLES if role not in ("user", "time", "tz", "lat", "lon")}
    columns = layout.columns | unasked | {"user": layout.columns.get("user") or "user"}
    layout = replace(layout, inherited=True, min_rating=None, columns=columns)
    tables, _ = read_tables(source, _wanted(layout, ["user"]))
    rows = Rows(tables, layout, ["user"])
    if rows.written:
        rows.keep(~rows.blank())
    user, users = rows.ids("user")
    # The last entry is for rows without a user.
    usual = None if usual_offsets is None else usual_offsets(Vocabulary([*users.keys, None]))[user]
    asked, contexts, _, _ = rows.circumstances(times_required=False, usual_offsets=usual)
    return asked._replace(user=user), Names(users, Vocabulary(), contexts)


def _wanted(layout: Layout, roles: Sequence[str]) -> Wanted:
    alone = layout.one_user or layout.columns.get("user") == ""
    # A path starts at a column, whose cells may hold JSON.
    names = [
        layout.names(role) | {*map(plain, str(layout.columns.get(role)).split(".")[:-1][:1])}
        for role in roles
        if not (role == "user" and alone)
    ]
    return Wanted(
        layout,
        lambda row: all(wanted & {*map(plain, row)} for wanted in names),
        prepare=lambda table: with_paths(table, layout),
    )


def _read(
    source: Source,
    layout: Layout,
    applied: Sequence[Fingerprint],
    usual_offsets: UsualOffsets | None = None,
) -> tuple[Events, Origin]:
    tables, files = read_tables(source, _wanted(layout, ["user", "item"]), applied)
    filled = [table for table in tables if table.frame.width]  # a day without events is no error
    if not filled:
        if not layout.inherited:
            raise WhenwhereError(f"{tables[0].name if tables else 'The source'} is empty.")
        return Events(Log.of(0), Names(Vocabulary(), Vocabulary(), {}), layout), Origin(tables)
    events, rows = code_events(filled, layout, usual_offsets)
    origin = rows.origin
    remarks: list[str] = []
    if not layout.inherited:
        unused = unused_columns(rows.tables[0], rows.used_columns())
        events = replace(events, unused_columns=tuple(unused))
        remarks += about_columns(events, unused)
    for cause, count in events.skipped.items():
        remarks.append(f"Skipped {count:,} row{'s' * (count > 1)} with {cause}.")
    if files or not layout.inherited:  # and not for each request that brings a history
        remarks += about_values(events, origin)
    for remark in remarks:
        say(remark)
    events = replace(events, files=tuple(files), rows=_rows_in_files(origin, tables, files))
    return _with_cancellations(events, origin), origin


def _rows_in_files(origin: Origin, tables: Sequence[Table], files: Sequence[File]) -> Array | None:
    """The rows that were kept, numbered as if those applied before had been read too."""
    heights = [table.frame.height for table in tables]
    left_out = [file.fingerprint.rows - n for file, n in zip(files, heights, strict=False)]
    if not any(left_out):
        return origin.kept
    rows = np.arange(sum(heights)) + np.cumsum(left_out).repeat(heights)
    return rows if origin.kept is None else rows[origin.kept]


def _with_cancellations(events: Events, origin: Origin) -> Events:
    """The events with their negative rows moved from the log to `cancellations`."""
    negative = events.log.weight < 0
    if not negative.any():
        return events
    origin.keep(~negative)
    taken_back = events.keeping(negative)
    return replace(
        events.keeping(~negative),
        cancellations=taken_back.log._replace(weight=-taken_back.log.weight),
        cancellation_rows=taken_back.rows,
    )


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
