"""A served model: level with its journal, and replaced when its file is."""

import asyncio
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from whenwhere.errors import WhenwhereError
from whenwhere.inference.query import Ask
from whenwhere.recommender.asking import Answer
from whenwhere.recommender.catch_up import catch_up
from whenwhere.recommender.changing import Recommender
from whenwhere.storage.fitted import Fitted
from whenwhere.storage.journal import Entry, Journal, JournalError, journal_path
from whenwhere.util.files import lock_for
from whenwhere.util.notes import say

_POLL_SECONDS = 0.25


class LiveModel:
    def __init__(self, path: Path) -> None:
        self.path, self.problem, self.reloads = path.expanduser(), "", 0
        self._stamp = self._file_stamp()
        first = Recommender(Fitted.load(self.path))
        # Two connections, so that a request never waits for a write to reach the disk.
        self._writer = Journal(journal_path(self.path), create=True)
        self._reader = Journal(journal_path(self.path))
        self._recommender = self._prepared(first)
        self._waiting: list[tuple[Ask, asyncio.Future[Answer]]] = []
        self._ranking: asyncio.Task[None] | None = None

    def _file_stamp(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _prepared(self, recommender: Recommender) -> Recommender:
        if catch_up(recommender, self._writer)[1]:
            self._purge_file()  # it held someone who has been forgotten
        recommender.answer(
            [Ask(user) for user in [None, *recommender.users[:1]]]
        )  # loads the compiled code
        return recommender

    def _purge_file(self) -> None:
        with lock_for(self.path):
            stored = Recommender(Fitted.load(self.path))
            if catch_up(stored, self._writer)[1]:
                stored.save(self.path)

    def current(self) -> Recommender:
        """The model with every entry that any worker has acknowledged."""
        recommender = self._recommender
        catch_up(recommender, self._reader)
        return recommender

    @property
    def latest(self) -> Recommender:
        """The model as last brought level, for facts that need not wait."""
        return self._recommender

    def position(self) -> int:
        return self.current().fitted.journals.get(self._reader.name, [0])[0]

    def record(self, entries: Sequence[Entry], ids: Sequence[str | None] = ()) -> int:
        """Returns once the entries are on disk, with how many were new."""
        return self._writer.append(entries, ids)

    def forget(self, user: str) -> None:
        self._writer.forget(self.current().fitted.coding.names.users.key(user))
        self.current()
        try:
            self._purge_file()
        except WhenwhereError as error:
            raise JournalError(
                f"The user is forgotten, but may remain in the model file. {error}"
            ) from error

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            try:
                self.current()
                if (stamp := self._file_stamp()) != self._stamp:
                    self._stamp = stamp
                    self._recommender, self.problem = (
                        self._prepared(Recommender(Fitted.load(self.path))),
                        "",
                    )
                    self.reloads += 1
                    say(f"Reloaded {self.path}.")
            except (
                Exception
            ) as error:  # whatever is wrong with the new file, the old model serves on
                problem = str(error) if isinstance(error, WhenwhereError) else type(error).__name__
                if problem != self.problem:
                    say(f"Still serving the earlier model. {problem}")
                self.problem = problem

    async def answer(self, ask: Ask) -> Answer:
        """Requests that arrive while others are being ranked are ranked together, which is far
        cheaper.
        """
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((ask, future))
        if self._ranking is None:
            self._ranking = asyncio.create_task(self._rank_waiting())
        return await future

    async def _rank_waiting(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                results = await asyncio.to_thread(self._answer_each, [ask for ask, _ in batch])
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_exception(result) if isinstance(
                            result, Exception
                        ) else future.set_result(result)
        finally:
            self._ranking = None

    def _answer_each(self, asks: list[Ask]) -> Sequence[Answer | Exception]:
        try:
            return self.current().answer(asks)
        except Exception as error:  # one request's fault must not fail those beside it
            return [error] if len(asks) == 1 else [self._answer_each([ask])[0] for ask in asks]
