"""What a person should hear about a log that could be read, but perhaps not as they meant."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from whenwhere.data.events import Events
from whenwhere.data.io.nested import field_of, fields_of
from whenwhere.data.io.timestamps import read_timestamps
from whenwhere.data.layout import Layout, plain
from whenwhere.data.log import DAY, NO_TIME
from whenwhere.data.schema import ROLES
from whenwhere.data.table import Column, Origin, Table
from whenwhere.data.values import as_numbers
from whenwhere.data.vocabulary import keys_of
from whenwhere.errors import WhenwhereError

_SAMPLE = 200
_SHOWN = 30
_NOT_TEXT = (pl.Binary, pl.Duration, pl.Object)
_PLACEHOLDERS = {
    spelling
    for word in (
        *"null \\n none nil nan n/a #n/a undefined unknown anonymous guest <na> -".split(),
        *("(null)", "(none)", "(not set)"),
    )
    for spelling in (word, word.upper(), word.title())
} | {"NaN", "NA"}
_YEARS = np.array(["1995", "2050"], "datetime64[ns]").astype(np.int64)  # of a plausible log
_LATITUDE = re.compile(r"(?i)(^|[\W_])lat([\W_]|$)|latitude|(?-i:Lat$)")
_LONGITUDE = re.compile(r"(?i)(^|[\W_])(lon|lng|long)([\W_]|$)|longitude|(?-i:L(on|ng)$)")
_TYPE_NAMES = re.compile("(event|action|activity|behaviou?r|interaction)(type|name)?|type|verb")
_TYPE_VALUES = r"(?i)^(page_?)?(view|click|buy|purchase|pv|like|add_?to_?cart|cart)"


def unused_columns(table: Table, used: Sequence[str]) -> dict[str, pl.Series]:
    """A sample of each column, or field of an object, that has no role."""
    taken, columns = set(map(plain, used)), {}
    for column in table.frame.gather_every(max(table.frame.height // _SAMPLE, 1)):
        inner = column.explode() if isinstance(column.dtype, pl.List) else column
        fields = {f"{column.name}.{n}": field_of(inner, n) for n in fields_of(inner)[:_SAMPLE]}
        for name, values in (fields or {column.name: column}).items():
            if plain(name) not in taken and values is not None:
                columns[name] = values.drop_nulls()
    return columns


def about_columns(events: Events, unused: dict[str, pl.Series]) -> Iterator[str]:
    """Which columns were used and left, and which of those left could fill an empty role."""
    given = events.layout.columns
    used = [f"{role}={given[role]}" for role in ROLES if given.get(role)]
    used += [f"{name} as context" for name in events.names.contexts]
    left = ", ".join([name[:40] for name in unused][:_SHOWN] + ["..."] * (len(unused) > _SHOWN))
    yield f"Columns used: {', '.join(used)}. Not used: {left or 'none'}."
    plain_columns = {
        name: values
        for name, values in unused.items()
        if len(values) and not values.dtype.is_nested() and values.dtype not in _NOT_TEXT
    }
    suggestions = {
        "times": {"time": _first(plain_columns, _holds_times)},
        "positions": dict(zip(("lat", "lon"), _position(plain_columns), strict=True)),
        "types of event": {"event": _first(plain_columns, _holds_types)},
    }
    for what, names in suggestions.items():
        if all(names.values()) and given.keys().isdisjoint(names):
            chosen = {role: _name_or_position(name) for role, name in names.items()}
            flag = shlex.quote(",".join(f"{role}={name}" for role, name in chosen.items()))
            keywords = ", ".join(f"{role}={name!r}" for role, name in chosen.items())
            yield (
                f"It looks as if there are {what} in {' and '.join(map(repr, names.values()))}. To "
                f"use them, give --columns {flag} (in Python, {keywords})."
            )


def _name_or_position(name: str) -> str | int:
    unnamed = re.fullmatch(r"column_(\d+)", name)
    return int(unnamed[1]) if unnamed else name


def _first(columns: dict[str, pl.Series], test: Callable[[str, pl.Series], bool]) -> str:
    return next((name for name, values in columns.items() if test(name, values)), "")


def _holds_times(name: str, values: pl.Series) -> bool:
    try:
        column = Column(values, Origin([Table(name, values.to_frame())]))
        stamps = read_timestamps(column, Layout(date_order="dmy", inherited=True))
    except WhenwhereError:
        return False
    times = stamps.value[stamps.value != NO_TIME]
    if not len(times) or times.min() < _YEARS[0] or times.max() > _YEARS[1]:
        return False
    # Prices and ids are numbers of the same size as some times are.
    if stamps.number_times == "excel":
        return bool(re.search("(?i)da[ty]|time", name))
    return stamps.number_times is None or not plain(name).endswith("id")


def _position(columns: dict[str, pl.Series]) -> list[str]:
    """Two columns of degrees: named so, or else side by side and with several decimals."""
    numbers = {name: as_numbers(values) for name, values in columns.items()}
    degrees = {name: v for name, v in numbers.items() if v.count() and (v.abs() <= 180).all()}
    named = [next(filter(pattern.search, degrees), "") for pattern in (_LATITUDE, _LONGITUDE)]
    if all(named) and named[0] != named[1]:
        return named
    fine = [n for n, v in degrees.items() if (v != v.round(2)).any() and (v.abs() > 5).any()]
    for north, east in pairwise(columns):
        if north in fine and east in fine:
            return [north, east] if (degrees[north].abs() <= 90).all() else [east, north]
    return ["", ""]


def _holds_types(name: str, values: pl.Series) -> bool:
    if values.n_unique() > 20:
        return False
    if _TYPE_NAMES.fullmatch(plain(name.rpartition(".")[2])):
        return True
    return values.dtype == pl.String and 2 * keys_of(values).str.contains(_TYPE_VALUES).sum() > len(
        values
    )


def about_values(events: Events, origin: Origin) -> Iterator[str]:
    """Values that exports write where they have none."""
    log, names = events.log, events.names
    for role, ids, codes in (("user", names.users, log.user), ("item", names.items, log.item)):
        found = sorted(_PLACEHOLDERS.intersection(ids.keys))
        if found and (rows := np.count_nonzero(np.isin(codes, ids.codes(found)))):
            others = "strangers" if role == "user" else "unrelated items"
            yield (
                f"{rows:,} row{'s have' if rows > 1 else ' has'} the {role} "
                f"{' or '.join(found)}, taken as an id. If that means no {role}, it pools {others} "
                f"into one {role}. Skip such rows with --missing {shlex.quote(','.join(found))} "
                f"(in Python, missing={found})."
            )
    if events.layout.number_times != "counter":
        stray = np.flatnonzero((log.time >= -DAY) & (log.time < 365 * DAY))
        if len(stray):
            yield (
                f"{origin.locate(stray)}: the time is in 1970, which is how exports often write a "
                "missing one. Such events are kept, and count as very old."
            )
