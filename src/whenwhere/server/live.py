"""A served model with the threads that watch it, and the ranking of waiting requests together."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from whenwhere.inference.query import Query
from whenwhere.recommender.asking import Answer
from whenwhere.recommender.serving import ServedModel

_JOURNAL_SECONDS, _FILE_SECONDS = 0.1, 0.25


def _repeat(task: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    while not stop.wait(seconds):
        task()


class LiveModel(ServedModel):
    def __init__(self, path: Path, url: str | None = None, shared: Path | None = None) -> None:
        super().__init__(path, url, shared)
        self._waiting: list[tuple[Query, asyncio.Future[Answer]]] = []
        self._ranking: asyncio.Task[None] | None = None

    def watch(self, stop: threading.Event) -> None:
        """Two threads, so that the journal is followed during a long reload too."""
        for task, seconds in (
            (self.look_around, _JOURNAL_SECONDS),
            (self.tend_file, _FILE_SECONDS),
        ):
            threading.Thread(target=_repeat, args=(task, seconds, stop), daemon=True).start()

    async def answer(self, query: Query) -> Answer:
        """Requests that arrive while others are being ranked go together, which is far cheaper."""
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((query, future))
        if self._ranking is None:
            self._ranking = asyncio.create_task(self._rank_waiting())
        return await future

    async def _rank_waiting(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                results = await asyncio.to_thread(self._answer_each, [query for query, _ in batch])
                for (_, future), result in zip(batch, results, strict=True):
                    if future.done():  # its client has gone
                        continue
                    if isinstance(result, Exception):
                        future.set_exception(result)
                    else:
                        future.set_result(result)
        finally:
            self._ranking = None

    def _answer_each(self, queries: list[Query]) -> Sequence[Answer | Exception]:
        try:
            return self.current().answer(queries)
        except Exception as error:  # one request's fault must not fail those beside it
            return (
                [error]
                if len(queries) == 1
                else [self._answer_each([query])[0] for query in queries]
            )
