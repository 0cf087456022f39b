"""A fitted model, asked and answered in the user's own ids."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from whenwhere.data.attributes import read_attributes
from whenwhere.data.io.read import read_more
from whenwhere.data.io.sources import Source
from whenwhere.inference import query as asking
from whenwhere.recommender.asking import Asking
from whenwhere.recommender.catch_up import catch_up
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.journal import Journal, journal_path
from whenwhere.util.files import lock_for
from whenwhere.util.notes import say


class Recommender(Asking):
    """What `whenwhere.fit` and `whenwhere.load` return. Threads may share one."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._forgotten: list[str] = []  # to be erased from the journal when the model is saved

    def __reduce__(self) -> tuple[Any, ...]:
        return Recommender, (self.fitted,)

    def __repr__(self) -> str:
        return f"Recommender({self.model}, {len(self.users):,} users, {len(self.items):,} items)"

    def update(self, events: Source = None, *, items: Source = None, users: Source = None) -> int:
        """Take in new events, and add or replace attributes. Returns the number of events added.

        Each is anything that `read` takes. Rows of a file that were applied before are left out.
        If anything cannot be read, nothing changes.
        """
        fitted, coding = self.fitted, self.fitted.coding
        with self.lock:
            new = read_more([] if events is None else events, coding.layout, fitted.files)
            tables = {"user": new.user_attributes, "item": new.item_attributes}
            for role, source, known in (
                ("user", users, self._names.users),
                ("item", items, self._names.items),
            ):
                if source is not None:
                    tables[role] = read_attributes(source, role, coding.layout, known)
            files = dict.fromkeys(file.fingerprint for file in new.files)
            if any(file in fitted.files for file in files):
                say("Rows of files that were applied before are not counted again.")
            log = asking.dated(coding.code(new, absorb=True), self._history)
            listed = coding.enlist(tables)
            self._history.grow(len(self._names.users), len(self._names.items))
            if len(self._retired) < self._history.n_items:
                self._mark_retired()
            coding.describe(self._history.catalogue, listed)
            self._history.observe(log)
            for role, codes, _ in listed:
                fitted.scorer.describe(role, codes)
            fitted.scorer.observe(log)
            fitted.files += [file for file in files if file not in fitted.files]
        return log.size

    def retire(self, items: Any) -> None:
        """Never recommend these items, even ones yet to appear.

        Their events still count as history.
        """
        with self.lock:
            self.fitted.retired = sorted(
                {*self.fitted.retired, *map(self._names.items.key, asking.id_list(items))}
            )
            self._mark_retired()

    def restore(self, items: Any) -> None:
        """Undo `retire`."""
        with self.lock:
            self.fitted.retired = sorted(
                {*self.fitted.retired} - {*map(self._names.items.key, asking.id_list(items))}
            )
            self._mark_retired()

    def forget(self, user: Any) -> bool:
        """Remove a user's id, events, attributes and vector. Returns whether the user was known.

        The next `save` also erases the user from the journal beside the file, if there is one.
        """
        with self.lock:
            self._forgotten.append(self._names.users.key(user))
            return self.erase(user)

    def erase(self, user: Any) -> bool:
        """`forget`, for this model alone."""
        with self.lock:
            code = self._names.users.code(user)
            if code >= 0:
                self.fitted.scorer.forget(code, self._history.forget(code))
                self._names.users.remove(code)
        return code >= 0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, readable by its owner only. A failure leaves any earlier file whole."""
        with lock_for(path), self.lock:
            if self._forgotten and journal_path(path).exists():
                with closing(Journal(journal_path(path))) as journal:
                    while self._forgotten:
                        journal.forget(self._forgotten[-1])
                        self._forgotten.pop()
            self.fitted.save(path)


def load(path: str | os.PathLike[str]) -> Recommender:
    """Open a saved model, with whatever a server has since added to the journal beside it."""
    recommender = Recommender(Fitted.load(path))
    if journal_path(path).exists():
        with closing(Journal(journal_path(path))) as journal:
            applied, _ = catch_up(recommender, journal)
        if applied:
            say(f"Applied {applied:,} newer entries from {journal.path}.")
    return recommender


@contextmanager
def editing(path: str | os.PathLike[str]) -> Iterator[Recommender]:
    """Load a model, and save it back if the block ends well. Other editors wait their turn."""
    with lock_for(path):
        recommender = load(path)
        yield recommender
        recommender.save(path)
