"""Notes and progress for people.

Notes are INFO records of the `whenwhere` logger. While no handler is configured they are printed
on standard error. Setting that logger's level to WARNING silences both notes and progress.
"""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Text with control characters spelt out, so that an id cannot drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


_logger = logging.getLogger("whenwhere")
_is_quiet = ContextVar("quiet", default=False)


def _prints() -> bool:
    """Whether notes go straight to standard error, which they do until logging is configured."""
    return not (_is_quiet.get() or _logger.hasHandlers() or _logger.level > logging.INFO)


def say(text: str) -> None:
    if _prints():
        print(printable(text), file=sys.stderr)
    elif not _is_quiet.get():
        _logger.info("%s", printable(text))


@contextmanager
def quietly() -> Iterator[None]:
    """Leave out the notes and progress of work that is one step of something larger."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """A bar with the time left, on terminals only. Yields a function that takes the share done."""
    if not (sys.stderr.isatty() and _prints()):
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda share: bar.update(task, completed=share)
