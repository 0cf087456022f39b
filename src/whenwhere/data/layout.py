"""Which column means what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from whenwhere.data.log import NO_OFFSET, NO_TIME, SECOND, Log
from whenwhere.data.schema import ROLES
from whenwhere.data.table import Table
from whenwhere.errors import WhenwhereError, unknown

USUAL_NAMES = {name: role.usual_names for name, role in ROLES.items()}
COUNTER_BELOW = 10**8  # seconds since 1970, which reach into 1973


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

    def __post_init__(self) -> None:
        for role in self.columns.keys() - USUAL_NAMES.keys():
            raise unknown("column role", role, USUAL_NAMES)
        if self.date_order not in (None, "dmy", "mdy"):
            raise unknown("date order", self.date_order, ["dmy", "mdy"])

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
        return USUAL_NAMES[role] | ({plain(given)} if isinstance(given, str) and given else set())

    def candidates(self, table: Table, role: str) -> list[str]:
        """The table's columns that could play this role."""
        given = self.columns.get(role)
        if given == "":
            return []
        # Positions inherited from a file without a header say nothing about a table with one.
        stale = self.inherited and isinstance(given, int) and table.has_header
        found = None if given is None or stale else self.named(table, given)
        if found is not None:
            return [found]
        taken = {plain(str(name)) for name in (*self.columns.values(), *self.context)}
        names = USUAL_NAMES[role] - (set() if self.inherited else taken)
        usual = [name for name in table.frame.columns if plain(name) in names]
        if role == "tz" and not usual and "offset" not in taken and _has_own_offsets(table):
            return ["offset"]
        if role == "event":  # only a column with no other role, and `event_type` before `event`
            usual = [name for name in usual if plain(name) not in taken - {plain(str(given))}]
            return sorted(usual, key=lambda name: plain(name) == "event")[:1]
        return usual

    def find(self, table: Table, role: str, required: bool = False) -> str | None:
        """The one column that plays this role."""
        found = self.candidates(table, role)
        if len(found) > 1:
            raise WhenwhereError(
                f"{table.name}: the {role} column could be {' or '.join(map(repr, found))}. Choose "
                f"with --columns {role}={found[0]} (in Python, {role}={found[0]!r})."
            )
        if required and not found:
            raise WhenwhereError(
                f"{table.name} has no {role} column that can be recognised. {_listing(table)} Name "
                f"it with --columns {role}=NAME (in Python, {role}='NAME'). If the file has no "
                "header, give positions: --columns user=1,item=2."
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


def _has_own_offsets(table: Table) -> bool:
    """Whether `offset` is as `Events.to_polars` writes it, and not a position in a queue, say."""
    if not {"time", "offset"} <= {*table.frame.columns} or table.frame["offset"].dtype.is_nested():
        return False
    seconds = table.frame["offset"].drop_nulls().cast(pl.Float64, strict=False)
    return bool(((seconds % 900 == 0) & (seconds.abs() <= 18 * 3600)).fill_null(False).all())


def _listing(table: Table) -> str:
    names = table.frame.columns
    more = ", ..." if len(names) > 30 else ""
    return f"Its columns are: {', '.join(repr(name[:40]) for name in names[:30])}{more}."
