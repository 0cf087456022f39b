"""A fitted model, asked and changed in the user's own ids."""

import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import polars as pl

from whenwhere.data.attributes import Attributes
from whenwhere.data.io.attribute_tables import read_attributes
from whenwhere.data.io.read import read_more, with_queries
from whenwhere.data.io.sources import Source
from whenwhere.data.layout import Layout
from whenwhere.data.log import NO_TIME, SECOND
from whenwhere.errors import WhenwhereError
from whenwhere.inference.arguments import id_list, is_collection
from whenwhere.recommender.asking import Asking
from whenwhere.storage import saving
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.holdings import Holdings
from whenwhere.storage.journals import opened
from whenwhere.storage.merging import as_read
from whenwhere.storage.sources import without_applied, without_overlap
from whenwhere.util.files import lock_for
from whenwhere.util.notes import say


class Recommender(Asking):
    """What `whenwhere.fit` and `whenwhere.load` return. Threads may share one."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        # Weak, so that a model's memory is freed at once and not at some later collection.
        owner = weakref.proxy(self)
        self.holdings = Holdings(fitted, self.lock, lambda: owner._mark_retired())

    def __reduce__(self) -> tuple[Any, ...]:
        return Recommender, (self.fitted,)

    def __repr__(self) -> str:
        return f"Recommender({self.model}, {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def fitted_at(self) -> float | None:
        """When it was fitted, in seconds since 1970. Older files do not say."""
        return self.fitted.record.started / SECOND or None

    @property
    def latest_time(self) -> float | None:
        """The time of its latest event, in seconds since 1970."""
        return None if self._history.latest == NO_TIME else self._history.latest / SECOND

    def knows(self, user: Any) -> bool:
        """Whether the model holds this user's id."""
        return self._names.users.code(user) >= 0

    def events(self, user: Any = None) -> pl.DataFrame:
        """The events that the model holds, oldest first.

        Args:
            user: Only this user's. A user who is not known has none.

        Returns:
            `user` and `item`, and those of `time` (in UTC), `offset`, `lat`, `lon`, `count`,
            `event` and the context columns that hold anything.
        """
        with self.lock:
            code = None if user is None else self._names.users.code(user)
            frame = self.holdings.events(code).to_polars()
        if self.fitted.coding.timed and "time" not in frame.columns:
            return frame.with_columns(time=pl.lit(None, pl.Datetime("ns", "UTC")))
        return frame.select(c.name for c in frame if c.count() or c.name in ("user", "item"))

    def summary(self) -> dict[str, Any]:
        """What the model holds, as `whenwhere inspect MODEL` shows it."""
        with self.lock:
            held, changes = self.holdings.events(None).summary(), self.fitted.record.changes()
        fitted_at = self.fitted_at and datetime.fromtimestamp(self.fitted_at, UTC)
        return {
            "model": self.model,
            "fitted_at": f"{fitted_at:%Y-%m-%dT%H:%M:%SZ}" if fitted_at else None,
            **{name: held[name] for name in ("events", "users", "items", "first", "last")},
            "events_in_fit": self.fitted.facts.get("events"),
            **changes,
            "repeats": self.repeats,
            "goal": self.fitted.coding.goal and list(self.fitted.coding.goal),
            **{name: held[name] for name in ("columns", "context", "zone")},
            "settings": self.settings,
        }

    def update(
        self,
        events: Source = None,
        *,
        items: Source = None,
        users: Source = None,
        query: str | None = None,
        items_query: str | None = None,
        users_query: str | None = None,
    ) -> int:
        """Take in new events and attributes. Nothing is retrained.

        Args:
            events: Anything that `read` takes, with the columns of the fit. Events that the model
                holds already count once, and a negative count cancels earlier purchases.
            items, users: Tables of attributes. Only the attributes that they name change.
            query, items_query, users_query: SQL for a database, where it is not that of the fit.

        Returns:
            The number of events that are new.

        Raises:
            WhenwhereError: If anything cannot be read, or an event is more than a day in the
                future. Then nothing has changed.
        """
        layout, sources = with_queries(
            self.fitted.coding.layout, events, users, items, query, users_query, items_query
        )
        only_tables = (items_query or users_query) and "event" not in layout.queries
        new = read_more([] if events is None or only_tables else events, layout)
        raw, journals, _ = as_read(new)
        new = without_overlap(raw)
        tables = [(role, getattr(new, f"{role}_attributes"), True) for role in sources]
        for role, source in sources.items():
            tables += [(role, *part) for part in self._read_tables(source, role, layout)]
        for role, table, _ in tables:
            if role == "item" and table is not None:
                self.holdings.check_items(table)
        self.holdings.refuse_far_future(new)
        with self.lock:
            tally = self.holdings.update(without_applied(new, self.fitted.record.files))
            for role, table, may_be_catalogue in tables:
                if table is not None:
                    self.holdings.edit(role, table, may_be_catalogue)
            for name, record in journals.items():
                tally = tally.plus(self.holdings.carry(record.only_posts(), name))
        for note in tally.notes():
            say(note)
        return tally.added

    def _read_tables(
        self, source: Source, role: str, layout: Layout
    ) -> list[tuple[Attributes, bool]]:
        """The tables in a source, and whether each may be the whole catalogue again."""
        parts, as_dicts = [] if source is None else [source], False
        if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
            # A dict names only its own keys, so dicts with other keys are another table.
            groups: dict[object, list[Any]] = {}
            for row in source:
                groups.setdefault(frozenset(row) if isinstance(row, Mapping) else None, []).append(
                    row
                )
            parts, as_dicts = list(groups.values()), True
        known = getattr(self._names, f"{role}s")
        tables = [read_attributes(part, role, layout, known) for part in parts]
        if role == "item" and any(("lat" in t.named) != ("lon" in t.named) for t in tables):
            raise WhenwhereError(
                "An item's position needs both lat and lon. Give both, or neither."
            )
        return [(table, not as_dicts) for table in tables]

    def retire(self, items: Any) -> None:
        """Never recommend these items, even ones yet to appear. Their events still count.

        Args:
            items: An id, or a collection of them.
        """
        self._set_retired(items, True)

    def restore(self, items: Any) -> None:
        """Undo `retire` for an id, or a collection of them."""
        self._set_retired(items, False)

    def _set_retired(self, items: Any, retired: bool) -> None:
        with self.lock:
            keys = [self._names.items.key(item) for item in id_list(items)]
            self.holdings.retire(keys, self.fitted.record.tick(), retired)

    def forget(self, user: Any) -> bool:
        """Remove a user's id, events, attributes and vector, and keep them out of later fits.

        The next `save` also erases the user from the model's journal, if it has one.

        Returns:
            Whether the user was known.
        """
        if is_collection(user):
            raise WhenwhereError("forget takes one user. Call it for each.")
        with self.lock:
            return self.holdings.forget(self._names.users.key(user))

    def save(self, path: str | os.PathLike[str], *, fresh: bool = False) -> None:
        """Write one file, readable by its owner only. A failure leaves any earlier file whole.

        First the model takes in the updates, retirements and forgettings of a model that is there
        already, and of its journal.

        Args:
            fresh: Take in only the forgettings.

        Raises:
            WhenwhereError: If the file is not a model, or is a changed model of other items.
        """
        with lock_for(path), opened(path) as journal:
            saving.save(self.holdings, path, journal, fresh)


def load(path: str | os.PathLike[str]) -> Recommender:
    """Open a saved model, with whatever a server has since added to its journal.

    Raises:
        WhenwhereError: If either is damaged, or the journal is behind the model or is another's.
    """
    with opened(path) as journal:
        holdings, applied = saving.load(path, journal)
    if journal is not None and applied:
        say(f"Applied {applied:,} newer entries from {journal.place}.")
    return Recommender(holdings.fitted)


@contextmanager
def editing(path: str | os.PathLike[str]) -> Iterator[Recommender]:
    """Load a model, and save it back if the block ends well. Other editors wait their turn."""
    with lock_for(path):
        recommender = load(path)
        yield recommender
        recommender.save(path)
