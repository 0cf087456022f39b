"""Writing a file so that a full disk or a kill leaves the previous one whole."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from whenwhere.errors import WhenwhereError

_locked_folders = threading.local()


def check_writable(path: Path) -> None:
    """Refuse a destination before the work that would fill it, not after."""
    if path.exists() and not path.is_file():
        raise WhenwhereError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise WhenwhereError(f"Cannot write {path}: its folder is missing or read-only.")


@contextmanager
def lock_for(path: str | os.PathLike[str]) -> Iterator[None]:
    """Held from reading a file to writing it back, so that two changes at once lose neither.

    The lock is on the file's folder, because the file itself gets replaced. Windows has no such
    lock.
    """
    check_writable(target := Path(path).expanduser())
    folder, held = target.resolve().parent, vars(_locked_folders)
    if sys.platform == "win32" or str(folder) in held:
        yield
        return
    import fcntl

    held[str(folder)] = handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(held.pop(str(folder)))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, readable by its owner only, that takes the place of `path`
    once it is complete.
    """
    target = Path(path).expanduser()
    check_writable(target)
    target = target.resolve()
    draft = None
    try:
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name[:100]}.")
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise WhenwhereError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file is unchanged."
        ) from error
    finally:
        if draft is not None:
            Path(draft).unlink(missing_ok=True)
