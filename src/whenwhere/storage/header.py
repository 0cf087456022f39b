"""Telling a model file by its first bytes, without loading it or any array library."""

import os
import re
from pathlib import Path

from whenwhere.errors import WhenwhereError
from whenwhere.util.files import check_writable

Version = str  # a file's checksum, which tells it from any other
_HEADER_FIELD = re.compile(rb'"(whenwhere|crc32|follows)":"(\d*)"')


def header_of(path: str | os.PathLike[str]) -> dict[str, str]:
    """A model file's format, checksum and predecessor, unchecked. Any other file gives nothing."""
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(1024)
    except OSError:
        return {}
    return {name.decode(): value.decode() for name, value in _HEADER_FIELD.findall(start)}


def is_model_file(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.expanduser(path)) and "whenwhere" in header_of(path)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """A model may replace a model, but a slip of the hand must not replace a log."""
    location = Path(path).expanduser()
    check_writable(location)
    if os.access(location, os.R_OK) and location.stat().st_size and not is_model_file(location):
        raise WhenwhereError(
            f"{path} exists and is not a whenwhere model. Choose another name, or delete it."
        )
