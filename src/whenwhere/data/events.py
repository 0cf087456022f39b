"""An event log that has been read: coded events, the ids behind the codes, and attributes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes
from whenwhere.data.files import File
from whenwhere.data.layout import Layout
from whenwhere.data.log import NO_OFFSET, NO_TIME, Log
from whenwhere.data.schema import CATEGORIES, PLAIN_NUMBERS
from whenwhere.data.vocabulary import Vocabulary, recode
from whenwhere.util.arrays import Array, offsets
from whenwhere.util.forking import refuse_if_forked

# Above this share of repeat visits to an item, users are taken to want items that they have had.
REPEATS_FROM = 0.1
_MOST_VALUES = 50  # of a category, in a summary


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
    assumes_utc: bool = False
    # Rows with a negative count that are yet to be applied. `weight` is the quantity taken back.
    cancellations: Log = field(default_factory=lambda: Log.of(0))
    cancellation_rows: Array | None = None  # as `rows`; None if they came from no file
    unused_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.cancellations.size:  # so that it has the log's context columns
            object.__setattr__(self, "cancellations", self.log.take(np.empty(0, np.int64)))
            object.__setattr__(self, "cancellation_rows", None)

    def __len__(self) -> int:
        return self.log.size

    def __repr__(self) -> str:
        return "Events({events:,} events, {users:,} users, {items:,} items)".format(
            **self.summary()
        )

    def take(self, rows: Array) -> "Events":
        """Some of the events, by row number or mask, as a source of their own.

        Attributes stay whole. Cancellations are left behind, so that no two parts apply one twice.
        """
        part = replace(self, log=self.log.take(rows), cancellations=Log.of(0))
        return replace(part, skipped={}, files=(), rows=None)

    def keeping(self, events: Array, cancellations: Array | None = None) -> "Events":
        """Only these events and cancellations, by row number or mask. They keep their files."""
        kept = replace(self, log=self.log.take(events), rows=self._rows()[events])
        if cancellations is None:
            return kept
        rows = self.cancellation_rows
        return replace(
            kept,
            cancellations=self.cancellations.take(cancellations),
            cancellation_rows=None if rows is None else rows[cancellations],
        )

    def sources(self) -> tuple[Array, Array]:
        """The position in `files` of each event's file, and of each cancellation's.

        A table in memory is one source, numbered 0.
        """
        starts = self._file_starts()[1:-1]
        events, cancellations = (
            np.searchsorted(starts, rows, side="right").astype(np.int32)
            for rows in (self._rows(), self._cancellation_rows())
        )
        return events, cancellations

    def after(self, done: Array) -> "Events":
        """Without the first `done[n]` rows of each file n."""
        first_new = self._file_starts()[:-1] + done
        events, cancellations = self.sources()
        return self.keeping(
            self._rows() >= first_new[events], self._cancellation_rows() >= first_new[cancellations]
        )

    def _file_starts(self) -> Array:
        return offsets(np.array([file.fingerprint.rows for file in self.files], np.int64))

    def _rows(self) -> Array:
        """Events that were added after reading count as coming after the last file's rows."""
        rows = np.arange(len(self)) if self.rows is None else self.rows
        return np.pad(rows, (0, len(self) - len(rows)), constant_values=self._file_starts()[-1])

    def _cancellation_rows(self) -> Array:
        rows = self.cancellation_rows
        return np.full(self.cancellations.size, self._file_starts()[-1]) if rows is None else rows

    @property
    def repeats(self) -> bool:
        """Whether users of this log come back to items."""
        return self.log.repeat_share() >= REPEATS_FROM

    def to_polars(self) -> pl.DataFrame:
        """The events under their own ids. `time` is in UTC; `offset` is in seconds east of it."""
        refuse_if_forked()
        log, names = self.log, self.names
        columns = [names.users.ids(log.user, "user"), names.items.ids(log.item, "item")]
        if log.has_time:
            time = pl.Series("time", log.time).replace(NO_TIME, None)
            offset = pl.Series("offset", log.offset).replace(NO_OFFSET, None)
            columns += [time.cast(pl.Datetime("ns", "UTC")), offset]
        if log.has_place:
            columns += [pl.Series(n, getattr(log, n), nan_to_null=True) for n in ("lat", "lon")]
        if (log.weight != 1).any():
            columns.append(pl.Series("count", log.weight))
        for name in PLAIN_NUMBERS:
            if name in log.known_columns():
                columns.append(pl.Series(name, getattr(log, name), nan_to_null=True))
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
            "unused_columns": list(self.unused_columns),
            **{f"{name}_types": self._count_values(name) for name in CATEGORIES},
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

    def _count_values(self, category: str) -> dict[str, int]:
        """The events with each value, commonest first."""
        values = self.names.categories[category].keys
        counts = np.bincount(getattr(self.log, category) + 1, minlength=len(values) + 1)[1:]
        commonest = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        return {str(values[code]): int(counts[code]) for code in commonest if counts[code]}

    def _describe_zone(self) -> str:
        if self.layout.columns.get("tz"):
            return "per row"
        return "UTC (assumed)" if self.assumes_utc else self.layout.zone or "as in each timestamp"


def _iso(nanoseconds: np.integer) -> str:
    text = str(np.datetime64(int(nanoseconds), "ns"))
    return text.rstrip("0").removesuffix(".") + "Z"
