"""Reading the tables that describe users and items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes, Field, tokenise
from whenwhere.data.io.frames import as_frame
from whenwhere.data.io.nested import flattened
from whenwhere.data.io.sources import Source, Wanted, read_tables
from whenwhere.data.io.timestamps import LOCAL, read_timestamps
from whenwhere.data.layout import Layout, plain
from whenwhere.data.log import DAY, NO_TIME
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import (
    is_missing,
    read_ids,
    read_places,
    stacked,
    tidy,
    without_float_tails,
)
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.util.arrays import Array
from whenwhere.util.notes import say

# With a full year, unlike a version number such as 1.2.10.
_LOCAL_DATE = (
    r"^(\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}|[A-Za-z]{3,9} \d\d?,? \d{4}|\d{4}/\d\d?/\d\d?)"
    r"(,? \d\d?:.*)?$"
)


def read_attributes(source: Source, role: str, layout: Layout, known: Vocabulary) -> Attributes:
    """The table of users or of items.

    `known` has the log's ids, by which a missing header shows.
    """
    id_names = layout.names(role) | {"id"}
    wanted = Wanted(
        replace(layout, inherited=True, columns={}),
        lambda row: bool(id_names & {*map(plain, row)}),
        role,
        _without_objects,
    )
    tables, _ = read_tables(source, wanted)
    titles = {plain(name) or name: name for t in tables[::-1] for name in t.frame.columns[::-1]}
    tables = [_with_plain_names(table, role, layout, known) for table in tables]
    origin, written = Origin(tables), any(table.written for table in tables)

    def column(name: str) -> Column:
        parts = [
            t.frame.get_column(name, default=pl.repeat(None, t.frame.height, eager=True))
            for t in tables
        ]
        return Column(stacked(name, parts), origin)

    names = list(dict.fromkeys(name for table in tables for name in table.frame.columns))
    labels = column(role)
    codes, ids = read_ids(labels, written, layout.missing)
    _say_what_is_left_out(codes, len(ids), role, tables)
    place = np.full((len(codes), 2), np.nan, np.float32)
    if role == "item" and {"lat", "lon"} <= {*names}:
        place[:] = np.column_stack(read_places(column("lat"), column("lon")))
    values = [column(name).values for name in names if name not in (role, "lat", "lon")]
    untyped = any(table.written and not table.typed for table in tables)
    for index, cells in enumerate(values):
        if written and cells.dtype == pl.String:
            cells = tidy(cells).replace("", None)
            values[index] = _plain_dates(_plain_numbers(cells), layout) if untyped else cells
    # Where an id is listed twice its last row counts, as it would in an update.
    last = np.zeros(len(ids), np.int64)
    last[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    usable = [v.gather(last) for v in values if v.count() and v.dtype not in (pl.Struct, pl.Binary)]
    titles = {v.name: titles.get(v.name, v.name) for v in usable}
    named = tuple(name for name in names if name != role)
    return Attributes(ids, pl.DataFrame(usable), place[last], titles, untyped, named)


def _plain_numbers(cells: pl.Series) -> pl.Series:
    """1200.5 for 1.200,5 and 1 200,5 and 1,200.5, where such a cell shows which mark is which."""
    for group, point in ((",", "."), (".", ","), (" ", ","), (" ", ".")):
        whole = rf"^-?(\d{{1,3}}([{group}]\d{{3}})+|\d+)([{point}]\d+)?$"
        text = cells.str.replace_all("\u202f", " ") if group == " " else cells
        if text.str.contains(rf"^-?\d{{1,3}}([{group}]\d{{3}})+[{point}]\d+$").any():
            numbers = text.str.contains(whole)
            if (numbers | is_missing(text)).all():
                plain_text = text.str.replace_all(group, "", literal=True).str.replace(",", ".")
                return plain_text.zip_with(numbers, cells)
    return cells


def _plain_dates(cells: pl.Series, layout: Layout) -> pl.Series:
    """2024-01-31 for 31/01/2024 and 31 Jan 2024, so that dates do not compare as words."""
    if not cells.drop_nulls().head(20).str.contains(_LOCAL_DATE).any():
        return cells
    dates = cells.set(is_missing(cells), None)
    if not dates.str.contains(_LOCAL_DATE).all():
        return cells
    column = Column(dates, Origin([Table("The attribute table", dates.to_frame(), first_row=2)]))
    try:
        stamps = read_timestamps(column, Layout(date_order=layout.date_order, inherited=True))
    except WhenwhereError as error:
        say(f"The attribute {cells.name!r} stays text, and is not read as dates. {error}")
        return cells
    if (stamps.offset != LOCAL).any():
        return cells
    times = pl.Series(cells.name, stamps.value).replace(NO_TIME, None)
    timed = (times % DAY != 0).any()
    return times.cast(pl.Datetime("ns")).dt.to_string("%F %T%.f" if timed else "%F")


def _without_objects(table: Table) -> Table:
    """The table with a column for each field of an object, such as `hours.Monday`."""
    columns = {name: part for column in table.frame for name, part in flattened(column).items()}
    return replace(table, frame=pl.DataFrame(columns))


def _say_what_is_left_out(codes: Array, distinct: int, role: str, tables: Sequence[Table]) -> None:
    described = np.concatenate([table.filled_rows() for table in tables]) if -1 in codes else True
    if without := int(np.count_nonzero((codes < 0) & described)):
        say(f"Skipped {without:,} row{'s' * (without > 1)} with no id in the table of {role}s.")
    if repeats := int(np.count_nonzero(codes >= 0)) - distinct:
        say(
            f"In the table of {role}s, {repeats:,} of the {len(codes):,} rows "
            f"repeat{'s' * (repeats == 1)} an id, and only each id's last row counts. To keep "
            f"every value, give one row per {role} and one column per attribute."
        )


def _with_plain_names(table: Table, role: str, layout: Layout, known: Vocabulary) -> Table:
    """The table with its id column named `role`, and positions named `lat` and `lon`."""
    names = table.frame.columns
    if not names:
        raise WhenwhereError(f"{table.name} is empty. Leave it out, or give a table of {role}s.")
    named = {key: name for key, name in layout.columns.items() if isinstance(name, str) and name}
    lenient = Layout(dict(named), inherited=True)
    found = lenient.candidates(table, role) or [name for name in names if plain(name) == "id"]
    found = [role] if role in found else found
    found = found or [name for name in names if plain(name) in layout.names(role)]
    if len(found) > 1:  # such as `item_id` beside `product`, its name
        found = [
            name for name in found if (known.codes(table.frame[name].head(1000)) >= 0).any()
        ] or found
    if not table.has_header:
        listed = known.codes(table.frame[names[0]].head(1000)) >= 0
        if listed.any():
            found = names[:1]
    if len(found) != 1:
        raise WhenwhereError(
            f"{table.name} needs exactly one column of {role} ids. Its columns are: "
            f"{', '.join(map(repr, names[:30]))}. Name that column {role!r}, or as in the log."
            + " If the separator was missed, give it with --sep."
            * (len(names) == 1)
        )
    special = {found[0]: role} | {
        name: part for part in ("lat", "lon") if (name := lenient.find(table, part))
    }
    columns: dict[str, pl.Series] = {}
    for name in [*special, *(name for name in names if name not in special)]:
        title = special.get(name) or plain(name) or name
        while title in columns:
            title += "_"
        columns[title] = table.frame[name]
    if table.written:
        columns[role] = without_float_tails(columns[role])
    return replace(table, frame=pl.DataFrame(columns))


def described(values: Mapping[str, Any], fields: Sequence[Field]) -> Array:
    """The tokens of one user described in a request: (1, slots)."""
    names = [field.name for field in fields]
    for name in values:
        if plain(name) not in names:
            raise unknown("user attribute", name, names)
    row = {plain(name): value for name, value in values.items()}
    return tokenise(as_frame([row]), 1, fields)
