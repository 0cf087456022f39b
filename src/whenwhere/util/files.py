"""Writing a file so that a full disk or a kill leaves the previous one whole."""

import os
import re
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


def remove_drafts(path: str | os.PathLike[str]) -> None:
    """Delete what killed writers of this file left behind. The caller holds `lock_for(path)`."""
    target = Path(path).expanduser().resolve()
    # The random part is never all digits in practice, and a person's dated copy often is.
    draft = re.compile(re.escape(_draft_prefix(target)) + r"(?!\d{8})[a-z0-9_]{8}")
    for name in filter(draft.fullmatch, os.listdir(target.parent)):
        (target.parent / name).unlink(missing_ok=True)


def _draft_prefix(target: Path) -> str:
    return f".{target.name[:100]}."


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, readable by its owner only, that takes the place of `path` once complete."""
    target = Path(path).expanduser()
    check_writable(target)
    target = target.resolve()
    draft = None
    try:
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=_draft_prefix(target))
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
        if sys.platform != "win32":  # or a power cut could bring back the earlier file
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise WhenwhereError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file is unchanged."
        ) from error
    finally:
        if draft is not None:
            Path(draft).unlink(missing_ok=True)
