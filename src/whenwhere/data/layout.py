"""Which column means what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import polars as pl

from whenwhere.data.log import DAY, NO_OFFSET, NO_TIME, SECOND, Log
from whenwhere.data.schema import ROLES
from whenwhere.data.table import Table
from whenwhere.errors import WhenwhereError, unknown

USUAL_NAMES = {name: role.usual_names for name, role in ROLES.items()}
QUOTES = ('"', "'", "backslash", "none")
TIME_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1, "excel": DAY}
COUNTER_BELOW = 10**8  # seconds since 1970, which reach into 1973


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column name without case, spaces or punctuation: `User_id` and `userId` are alike."""
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Layout:
    """How a log is read. A model keeps its log's layout, and reads updates and requests by it."""

    # By role: a column's name, its position from 1, or "" for none.
    columns: dict[str, str | int] = field(default_factory=dict)
    context: Sequence[str | int] = ()
    zone: str | None = None
    encoding: str = "utf-8"
    date_order: str | None = None
    min_rating: float | None = None
    # A layout taken from an earlier log yields to usual names where its own columns are missing.
    inherited: bool = False
    # How the log's times were read, if they were numbers: "excel" days, "epoch" times, or a
    # "counter", which is an epoch time too small to be meant as a date.
    number_times: str | None = None
    usual_offset: int = 0  # for a user whose own clock is not known
    sep: str | None = None  # None where it is found unaided
    quote: str | None = None  # one of QUOTES
    time_format: str | None = None  # a pattern for strftime, or one of TIME_UNITS
    missing: Sequence[str] = ()  # cells that stand for no id
    queries: dict[str, str] = field(default_factory=dict)  # SQL, for "event", "user" and "item"
    one_user: bool = False  # the log has no column of users

    def __post_init__(self) -> None:
        for role in self.columns.keys() - USUAL_NAMES.keys():
            raise unknown("column role", role, USUAL_NAMES)
        if self.date_order not in (None, "dmy", "mdy"):
            raise unknown("date order", self.date_order, ["dmy", "mdy"])
        if self.sep is not None and (not self.sep or {*self.sep} & {"\n", "\r", '"'}):
            raise WhenwhereError(f"{self.sep!r} cannot be a separator. Try ';', '|' or tab.")
        if self.quote not in (None, *QUOTES):
            raise unknown("quote", self.quote, QUOTES)
        if self.time_format not in (None, *TIME_UNITS) and "%" not in str(self.time_format):
            raise WhenwhereError(
                f"The time format {self.time_format!r} is neither a pattern such as "
                f"'%d.%m.%Y %H:%M' nor one of {', '.join(TIME_UNITS)}."
            )

    def with_times_of(self, log: Log) -> "Layout":
        """This layout with what a log's times show. It also completes that of an older model."""
        layout, timed = self, np.count_nonzero(log.time != NO_TIME)
        small = np.count_nonzero((log.time >= 0) & (log.time < COUNTER_BELOW * SECOND))
        if self.number_times != "excel" and 2 * small > timed:
            layout = replace(layout, number_times="counter")
        known = log.offset != NO_OFFSET
        if self.zone is None and known.any() and np.ptp(log.offset[known]) <= 3600:
            # One zone, with or without daylight saving.
            latest = np.argmax(np.where(known, log.time, NO_TIME))
            layout = replace(layout, usual_offset=int(log.offset[latest]))
        return layout

    def names(self, role: str) -> frozenset[str]:
        """The plain names that a header may use for this role."""
        given = self.columns.get(role)
        if not (isinstance(given, str) and given):
            return USUAL_NAMES[role]
        return USUAL_NAMES[role] | {plain(given), plain(given.rpartition(".")[2])}

    def candidates(self, table: Table, role: str) -> list[str]:
        """The table's columns that could play this role."""
        given = self.columns.get(role)
        if given == "":
            return []
        # Positions inherited from a file without a header say nothing about a table with one.
        stale = self.inherited and isinstance(given, int) and table.has_header
        strict_zone = role == "tz" and isinstance(given, str) and not self.inherited
        if strict_zone and plain(str(given)) not in map(plain, table.frame.columns):
            raise WhenwhereError(
                f"{given!r} is neither a time zone, such as America/New_York or +05:30, nor a "
                f"column of {table.name}. {_listing(table)}"
            )
        found = None if given is None or stale else self.named(table, given)
        if found is not None:
            return [found]
        free = self._without_role(table)
        usual = [name for name in free if plain(name) in USUAL_NAMES[role]]
        if role == "tz" and not usual and "offset" in free and _has_own_offsets(table):
            return ["offset"]
        if role == "event":  # `event_type` comes before `event`, and an object is no type
            usual = [name for name in usual if not _holds_objects(table.frame[name])]
            return sorted(usual, key=lambda name: plain(name) == "event")[:1]
        return usual

    def _without_role(self, table: Table) -> list[str]:
        """The columns that were not named for any role, or as context."""
        given = (*self.columns.values(), *self.context)
        names = {plain(name) for name in given if isinstance(name, str)}
        positions = self.context if self.inherited and table.has_header else given
        return [
            name
            for position, name in enumerate(table.frame.columns, 1)
            if plain(name) not in names and position not in positions
        ]

    def find(self, table: Table, role: str, required: bool = False) -> str | None:
        """The one column that plays this role."""
        found = self.candidates(table, role)
        if len(found) > 1:
            best = max(found, key=lambda name: _detail(table.frame[name], role))
            raise WhenwhereError(
                f"{table.name}: the {role} column could be {' or '.join(map(repr, found))}. Choose "
                f"with --columns {role}={best} (in Python, {role}={best!r})."
            )
        if required and not found:
            alone = " For a log of one person, give --columns user= (in Python, user='')."
            raise WhenwhereError(
                f"{table.name} has no {role} column that can be recognised. {_listing(table)} Name "
                f"it with --columns {role}=NAME (in Python, {role}='NAME'). If the file has no "
                f"header, give positions: --columns user=1,item=2.{alone * (role == 'user')}"
            )
        return found[0] if found else None

    def named(self, table: Table, wanted: str | int) -> str | None:
        """The column with this name or position. Only an inherited layout may miss it."""
        names = table.frame.columns
        if isinstance(wanted, int):
            found = names[wanted - 1 : wanted] if wanted > 0 else []
        else:
            found = [wanted] if wanted in names else [n for n in names if plain(n) == plain(wanted)]
        if not found and not self.inherited:
            counting = " Positions count from 1." if isinstance(wanted, int) else ""
            raise WhenwhereError(
                f"{table.name} has no column {wanted!r}. {_listing(table)}{counting}"
            )
        return found[0] if found else None


def _holds_objects(column: pl.Series) -> bool:
    is_json = column.dtype == pl.String and column.head(100).str.starts_with('{"').any()
    return is_json or column.dtype.is_nested()


def _detail(column: pl.Series, role: str) -> tuple[int, int]:
    """How much a column tells apart. Of two columns of times, the longer text has the hour."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return 0, 0
    sample = column.head(1000).drop_nulls().cast(pl.String)
    return sample.n_unique(), int(sample.str.len_bytes().sum()) * (role == "time")


def _has_own_offsets(table: Table) -> bool:
    """Whether `offset` is as `Events.to_polars` writes it, and not a position in a queue, say."""
    if not {"time", "offset"} <= {*table.frame.columns} or table.frame["offset"].dtype.is_nested():
        return False
    seconds = table.frame["offset"].drop_nulls().cast(pl.Float64, strict=False)
    return bool(((seconds % 900 == 0) & (seconds.abs() <= 18 * 3600)).fill_null(False).all())


def _listing(table: Table) -> str:
    names = [path for name, kind in table.frame.schema.items() for path in _paths(name, kind)]
    names = list(dict.fromkeys(names))
    more = ", ..." if len(names) > 30 else ""
    advice = ""
    if table.written and not table.typed and (len(names) == 1 or not table.has_header):
        advice = " If those are split wrongly, give the separator with --sep (in Python, sep=)."
    return f"Its columns are: {', '.join(repr(name[:60]) for name in names[:30])}{more}.{advice}"


def _paths(name: str, kind: object) -> list[str]:
    if isinstance(kind, pl.Struct):
        return [path for part in kind.fields for path in _paths(f"{name}.{part.name}", part.dtype)]
    return _paths(name, kind.inner) if isinstance(kind, pl.List) else [name]
