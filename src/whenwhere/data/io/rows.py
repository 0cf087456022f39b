"""Turning the cells of tables into coded events or requests."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.events import Events, Names
from whenwhere.data.io.clock import UsualOffsets, place_in_time
from whenwhere.data.io.nested import fields_of
from whenwhere.data.io.timestamps import read_timestamps
from whenwhere.data.layout import USUAL_NAMES, Layout, plain
from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.schema import PLAIN_NUMBERS, ROLES
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import (
    MISSING,
    read_counts,
    read_ids,
    read_keys,
    read_numbers,
    read_places,
    stacked,
    without_float_tails,
)
from whenwhere.data.vocabulary import Vocabulary, keys_of, recode
from whenwhere.data.zones import find_zone
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array

ONLY_USER = "me"  # the id of the person whose log has no column of users
_MANY_ROWS = 500_000
_TIME_OF_DAY = r"^\s*\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?\s*$"


class Rows:
    """The rows of several tables end to end, with each table's columns found by the layout."""

    def __init__(self, tables: Sequence[Table], layout: Layout, required: Sequence[str]) -> None:
        zoned = layout.zone is not None and "tz" not in layout.columns and not layout.inherited
        if zoned and any(layout.candidates(table, "tz") for table in tables):
            layout = replace(layout, columns=layout.columns | {"tz": ""})  # the given zone wins
        if layout.columns.get("user") == "" and not layout.inherited:
            # Later tables may name their users, unless this one's column was passed over.
            others = {role: name for role, name in layout.columns.items() if role != "user"}
            unaided = replace(layout, columns=others, one_user=True)
            passed_over = any(unaided.candidates(table, "user") for table in tables)
            layout = replace(layout, one_user=True) if passed_over else unaided
        required = [role for role in required if role != "user" or not layout.one_user]
        self.layout = layout
        self.tables = [_join_date_and_time(table, layout) for table in tables]
        self.origin = Origin(self.tables)
        self.written = any(table.written for table in tables)
        roles = [role for role in USUAL_NAMES if role != "rating" or layout.min_rating is not None]
        self.found = {
            role: [layout.find(table, role, role in required) for table in self.tables]
            for role in roles
        }
        self.size = sum(table.frame.height for table in tables)

    def column(self, names: Sequence[str | None], are_ids: bool = False) -> Column | None:
        """The column that has these names, table by table; None if no table has it."""
        title = next(filter(None, names), None)
        if title is None:
            return None
        parts = []
        for table, name in zip(self.tables, names, strict=True):
            part = (
                pl.repeat(None, table.frame.height, eager=True)
                if name is None
                else table.frame[name]
            )
            parts.append(without_float_tails(part) if are_ids and table.written else part)
        values = stacked(title, parts)
        kept = self.origin.kept
        return Column(values if kept is None else values.gather(kept), self.origin)

    def role(self, role: str) -> Column | None:
        are_ids = ROLES[role].kind in ("id", "key", "category")
        column = self.column(self.found.get(role, ()), are_ids)
        if column is not None and role != "event" and (fields := fields_of(column.values)):
            paths = [f"{column.values.name}.{name}" for name in fields[:30]]
            usual = (name for name in fields if plain(name) in USUAL_NAMES[role])
            best = f"{column.values.name}.{next(usual, fields[0])}"
            raise WhenwhereError(
                f"{self.tables[0].name}: the column {column.values.name!r} holds objects, with the "
                f"fields {', '.join(paths)}. Name one, as in --columns {role}={best}."
            )
        return column

    def ids(self, role: str) -> tuple[Array, Vocabulary]:
        column = self.role(role)
        if column is None:  # the log of one person
            return np.zeros(self.size, np.int32), Vocabulary([ONLY_USER])
        codes, ids = read_ids(column, self.written, self.layout.missing)
        if role == "user" and None in self.found[role]:  # some of its files name the person
            heights = [table.frame.height for table in self.tables]
            unnamed = np.repeat([name is None for name in self.found[role]], heights)
            codes[unnamed] = ids.absorb(Vocabulary([ONLY_USER]))[0]
        return codes, ids

    def plain_columns(self, names: Names) -> dict[str, Array]:
        """The log's columns whose kind alone says how to read them. Categories go into `names`."""
        columns = {}
        for role in ROLES.values():
            if role.kind not in ("category", "key") and role.name not in PLAIN_NUMBERS:
                continue
            if role.stored is None or (column := self.role(role.name)) is None:
                continue
            if role.kind == "number":
                values = np.nan_to_num(read_numbers(column), nan=role.stored.blank)
            elif role.kind == "key":
                from whenwhere.util.hashing import stable_hashes  # it needs Numba

                values = stable_hashes(read_keys(column, self.layout.missing))
            else:
                values, names.categories[role.name] = _categories(column, self.layout.missing)
            columns[role.stored.name] = values.astype(role.stored.dtype, copy=False)
        return columns

    def each(self, *jobs: Callable[[], Any]) -> list[Any]:
        """The results of jobs on separate columns, which for many rows run side by side."""
        if self.size < _MANY_ROWS:
            return [job() for job in jobs]
        from whenwhere.util.threads import in_blocks

        return in_blocks(lambda index, _: jobs[index](), len(jobs), 1)

    def used_columns(self) -> list[str]:
        """The first table's columns that have a role or are context."""
        context = [self.layout.named(self.tables[0], name) for name in self.layout.context]
        return list(filter(None, [*(found[0] for found in self.found.values()), *context]))

    def keep(self, mask: Array) -> None:
        if not mask.all():
            self.origin.keep(mask)
            self.size = int(np.count_nonzero(mask))

    def blank(self) -> Array:
        """Which rows have nothing in any cell."""
        return ~np.concatenate([table.filled_rows() for table in self.tables])

    def circumstances(
        self, times_required: bool, usual_offsets: Array | None = None
    ) -> tuple[Log, dict[str, Vocabulary], Layout, bool]:
        """Each row's time, place and context; the layout as it turned out; if UTC is a guess."""
        (times, layout, guessed), places = self.each(
            lambda: self._times(times_required, usual_offsets), self._places
        )
        codes, contexts = [np.empty((self.size, 0), np.int32)], {}
        for wanted in layout.context:
            names = [layout.named(table, wanted) for table in self.tables]
            if (column := self.column(names, are_ids=True)) is not None:
                coded, contexts[str(wanted)] = read_ids(column, self.written, layout.missing)
                codes.append(coded[:, None])
        return Log.of(self.size, np.hstack(codes), **times, **places), contexts, layout, guessed

    def _times(
        self, required: bool, usual_offsets: Array | None
    ) -> tuple[dict[str, Array], Layout, bool]:
        layout, times = self.layout, self.role("time")
        if times is None:
            return {}, layout, False
        if layout.inherited and times.values.dtype == pl.String:
            now = datetime.now(UTC).isoformat()
            times = times._replace(values=times.values.str.replace(r"(?i)^\s*now\s*$", now))
        stamps = read_timestamps(times, layout)
        timed = stamps.value != NO_TIME
        if required and timed.any():
            times.refuse(
                ~timed,
                "is not a time. Give every event a time, or ignore the column with "
                "--columns time=.",
            )
        zones = self.role("tz")
        time, offset = place_in_time(stamps, layout.zone, zones, usual_offsets)
        layout, guessed = replace(layout, date_order=stamps.date_order or layout.date_order), False
        if not layout.inherited:
            zone = layout.zone
            if zone is None and zones is None:
                if stamps.zone is not None and find_zone(stamps.zone) is not None:
                    zone = stamps.zone
                elif not offset[timed].any():
                    zone = "UTC"
                guessed = zone == "UTC" and bool(timed.any())
            layout = replace(layout, zone=zone, number_times=stamps.number_times)
        return {"time": time, "offset": offset}, layout, guessed

    def _places(self) -> dict[str, Array]:
        lat, lon = self.role("lat"), self.role("lon")
        if lat is not None and lon is not None:
            return dict(zip(("lat", "lon"), read_places(lat, lon), strict=True))
        if (only := lat or lon) is not None:
            has, lacks = ("lat", "lon") if lat else ("lon", "lat")
            raise WhenwhereError(
                f"{self.tables[0].name} has the {has} column {only.values.name!r} but no {lacks} "
                f"column. Name it with --columns {lacks}=NAME, or do without places: "
                f"--columns {has}=."
            )
        return {}


def _categories(column: Column, missing: Sequence[str]) -> tuple[Array, Vocabulary]:
    """Codes and values in lower case, where a word such as NULL is no value."""
    codes, values = read_ids(column, written=True, missing=missing)
    lowered = [str(key).casefold() for key in values.keys]
    merged = Vocabulary(sorted(set(lowered).difference(MISSING)))
    return recode(codes, merged.codes(lowered)), merged


def _join_date_and_time(table: Table, layout: Layout) -> Table:
    """The table with a date column and a time-of-day column made one."""
    names = layout.candidates(table, "time")
    if len(names) == 1 and plain(names[0]) == "date":
        names += [name for name in table.frame.columns if plain(name) == "time"]
    if len(names) != 2:
        return table
    for day, hour in (names, names[::-1]):
        hours = table.frame[hour]
        if hours.dtype in (pl.String, pl.Time):
            # A sheet keeps a time of day on its day zero, and a date at midnight.
            hours = hours.cast(pl.String).str.replace(r"^1899-12-3[01] ", "")
            if hours.head(20).str.contains(_TIME_OF_DAY).any():
                days = keys_of(table.frame[day]).str.strip_chars().str.strip_suffix(" 00:00:00")
                joined = (days + " " + hours.str.strip_chars()).alias(day)
                return replace(table, frame=table.frame.drop(hour).with_columns(joined))
    return table


def code_events(
    tables: Sequence[Table], layout: Layout, usual_offsets: UsualOffsets | None = None
) -> tuple[Events, Rows]:
    """The tables' events, in which a cancellation still has a negative weight."""
    needed = ["user", "item"] + ["rating"] * (
        layout.min_rating is not None and not layout.inherited
    )
    rows = Rows(tables, layout, needed)
    layout = rows.layout
    (user, users), (item, items) = rows.each(lambda: rows.ids("user"), lambda: rows.ids("item"))
    headers = np.zeros(rows.size, bool)
    for user_name, item_name in {*zip(rows.found["user"], rows.found["item"], strict=True)}:
        # Files joined end to end repeat their header.
        if rows.written and item_name in items.keys and (not user_name or user_name in users.keys):
            named = item == items.keys.index(item_name)
            headers |= named & (user == users.keys.index(user_name)) if user_name else named
    neither = ((user < 0) | layout.one_user) & (item < 0)
    filler = headers | (neither & rows.blank() if neither.any() else neither)
    causes = {"no user": (user < 0) & ~filler, "no item": (item < 0) & (user >= 0) & ~filler}
    skipped = {cause: int(mask.sum()) for cause, mask in causes.items()}
    rows.keep((user >= 0) & (item >= 0) & ~headers)
    if (ratings := rows.role("rating")) is not None and layout.min_rating is not None:
        rating = read_numbers(ratings)
        skipped["no rating"] = int(np.isnan(rating).sum())
        skipped[f"rating below {layout.min_rating:g}"] = int((rating < layout.min_rating).sum())
        rows.keep(rating >= layout.min_rating)
    weight = np.ones(rows.size, np.float32)
    if (counts := rows.role("count")) is not None:
        weight = np.nan_to_num(read_counts(counts), nan=1).astype(np.float32)
        skipped["a count of zero"] = int((weight == 0).sum())
        rows.keep(weight != 0)
        weight = weight[weight != 0]
    if (kept := rows.origin.kept) is not None:
        (user, users), (item, items) = compact(user[kept], users), compact(item[kept], items)
    usual = None if usual_offsets is None else usual_offsets(users)[user]
    log, contexts, layout, guessed = rows.circumstances(not layout.inherited, usual)
    if not layout.inherited:
        layout = layout.with_times_of(log)
    names = Names(users, items, contexts)
    log = log._replace(**rows.plain_columns(names))
    first = rows.tables[0]
    columns = dict(layout.columns) | {
        role: found[0] if first.has_header else first.frame.columns.index(found[0]) + 1
        for role, found in rows.found.items()
        if found[0] is not None
    }
    events = Events(
        log._replace(user=user, item=item, weight=weight),
        names,
        replace(layout, columns=columns),
        skipped={cause: count for cause, count in skipped.items() if count},
        assumes_utc=guessed,
    )
    return events, rows


def compact(codes: Array, ids: Vocabulary) -> tuple[Array, Vocabulary]:
    """The same ids without the codes that no row uses."""
    used = np.bincount(codes, minlength=len(ids)) > 0
    return recode(codes, np.cumsum(used) - 1), ids.subset(np.flatnonzero(used))
