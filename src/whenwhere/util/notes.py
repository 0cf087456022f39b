"""Notes and progress for people, on standard error.

The `whenwhere` logger's level silences both.
"""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Text with control characters spelt out, so that an id cannot drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


class _Stderr(logging.Handler):
    # Looks sys.stderr up each time, because progress bars and notebooks replace it.
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


_logger = logging.getLogger("whenwhere")
_logger.addHandler(_Stderr())
_logger.propagate = False
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.INFO)


def say(text: str) -> None:
    _logger.info("%s", text)


@contextmanager
def quietly() -> Iterator[None]:
    """Leave out the notes and progress of work that is one step of something larger."""
    level = _logger.level
    _logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        _logger.setLevel(level)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """A bar with the time left, on terminals only. Yields a function that takes the share done."""
    if not (sys.stderr.isatty() and _logger.isEnabledFor(logging.INFO)):
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda share: bar.update(task, completed=share)
