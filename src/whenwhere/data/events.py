"""An event log that has been read: coded events, the ids behind the codes, and attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes
from whenwhere.data.io.sources import File, Fingerprint
from whenwhere.data.layout import Layout
from whenwhere.data.log import NO_TIME, Log
from whenwhere.data.schema import CATEGORIES
from whenwhere.data.vocabulary import Vocabulary, recode
from whenwhere.util.arrays import Array, offsets, ranges

# Above this share of returns to an item, users are taken to want items that they have had.
REPEATS_FROM = 0.1


@dataclass
class Names:
    """The ids and context values that the codes of a log stand for."""

    users: Vocabulary
    items: Vocabulary
    contexts: dict[str, Vocabulary]
    # The values of each role of the kind "category", such as the types of event.
    categories: dict[str, Vocabulary] = field(
        default_factory=lambda: {name: Vocabulary() for name in CATEGORIES}
    )

    def translate(self, log: Log, theirs: "Names", absorb: bool) -> Log:
        """A log in their codes, put in ours. Ids that we lack are absorbed, or else become -1."""

        def ours(mine: Vocabulary, other: Vocabulary, codes: Array) -> Array:
            if len(mine):  # new ids get codes as they arrive, however the events are batched
                used, first = np.unique(codes[codes >= 0], return_index=True)
                used = used[np.argsort(first)]
            else:
                used = np.flatnonzero(np.bincount(codes + 1)[1:])
            mapping = np.full(len(other), -1, np.int32)
            mapping[used] = (
                mine.absorb(other.subset(used)) if absorb else mine.codes(other.subset(used).keys)
            )
            return recode(codes, mapping)

        context = np.full((log.size, len(self.contexts)), -1, np.int32)
        for column, (name, values) in enumerate(self.contexts.items()):
            if name in theirs.contexts:
                codes = log.context[:, list(theirs.contexts).index(name)]
                context[:, column] = ours(values, theirs.contexts[name], codes)
        categories = {
            name: ours(values, theirs.categories[name], getattr(log, name))
            for name, values in self.categories.items()
            if len(theirs.categories[name])
        }
        return log._replace(
            **categories,
            user=ours(self.users, theirs.users, log.user),
            item=ours(self.items, theirs.items, log.item),
            context=context,
        )


@dataclass(frozen=True, repr=False)
class Events:
    """What `whenwhere.read` returns."""

    log: Log
    names: Names
    layout: Layout
    user_attributes: Attributes | None = None
    item_attributes: Attributes | None = None
    skipped: dict[str, int] = field(default_factory=dict)  # rows left out, by cause
    files: tuple[File, ...] = ()
    rows: Array | None = None  # each event's among the rows of those files; None if all were kept
    journals: dict[str, int] = field(default_factory=dict)  # by name, the last entry included
    assumes_utc: bool = False

    def __len__(self) -> int:
        return self.log.size

    def __repr__(self) -> str:
        return "Events({events:,} events, {users:,} users, {items:,} items)".format(
            **self.summary()
        )

    def take(self, rows: Array) -> "Events":
        """Some of the events, by row number or mask. Attributes stay whole."""
        return replace(self, log=self.log.take(rows), skipped={}, files=(), rows=None, journals={})

    def unapplied(self, applied: Sequence[Fingerprint]) -> "Events":
        """Without the events from files, or first parts of files, that were applied before."""
        done = np.array([file.rows_applied(applied) for file in self.files], np.int64)
        if not done.any():
            return self
        starts = offsets(np.array([file.fingerprint.rows for file in self.files]))
        rows = np.arange(starts[-1]) if self.rows is None else self.rows
        old = np.flatnonzero(np.isin(rows, ranges(starts[:-1], done)))
        return replace(self, log=self.log.take(np.delete(np.arange(len(self)), old)))

    @property
    def repeats(self) -> bool:
        """Whether users of this log come back to items."""
        return self.log.repeat_share() >= REPEATS_FROM

    def to_polars(self) -> pl.DataFrame:
        """The events under their own ids. `time` is in UTC; `offset` is in seconds east of it."""
        log, names = self.log, self.names
        columns = [names.users.ids(log.user, "user"), names.items.ids(log.item, "item")]
        if log.has_time:
            time = pl.Series("time", log.time).cast(pl.Datetime("ns", "UTC"))
            columns += [time, pl.Series("offset", log.offset)]
        if log.has_place:
            columns += [pl.Series(n, getattr(log, n), nan_to_null=True) for n in ("lat", "lon")]
        if (log.weight != 1).any():
            columns.append(pl.Series("count", log.weight))
        for name, values in names.categories.items():
            if (getattr(log, name) >= 0).any():
                columns.append(values.ids(getattr(log, name), name))
        taken = {column.name for column in columns}
        for index, (name, values) in enumerate(names.contexts.items()):
            columns.append(values.ids(log.context[:, index], name + "_" * (name in taken)))
        return pl.DataFrame(columns)

    def summary(self) -> dict[str, Any]:
        """How the log was understood."""
        log = self.log
        users, items = (int(np.count_nonzero(np.bincount(codes))) for codes in (log.user, log.item))
        timed = log.time[log.time != NO_TIME]
        pairs = log.counts(len(self.names.users), len(self.names.items)).nnz
        attributes = {"users": self.user_attributes, "items": self.item_attributes}
        return {
            "events": log.size,
            "users": users,
            "items": items,
            "first": _iso(timed.min()) if len(timed) else None,
            "last": _iso(timed.max()) if len(timed) else None,
            "skipped": sum(self.skipped.values()),
            "skipped_because": self.skipped,
            "columns": {role: name for role, name in self.layout.columns.items() if name},
            "context": list(self.names.contexts),
            "zone": self._describe_zone() if len(timed) else None,
            "with_place": int(np.count_nonzero(~np.isnan(log.lat))),
            "repeat_share": round(log.repeat_share(), 4) if log.size else 0.0,
            "density": float(f"{pairs / max(users * items, 1):.4g}"),
            "attributes": {
                side: table.summary(getattr(self.names, side))
                for side, table in attributes.items()
                if table is not None
            },
        }

    def _describe_zone(self) -> str:
        if self.layout.columns.get("tz"):
            return "per row"
        return "UTC (assumed)" if self.assumes_utc else self.layout.zone or "as in each timestamp"


def _iso(nanoseconds: np.integer) -> str:
    text = str(np.datetime64(int(nanoseconds), "ns"))
    return text.rstrip("0").removesuffix(".") + "Z"
