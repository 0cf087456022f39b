"""Refusing input that cannot fit in memory, before it is unpacked or parsed."""

from whenwhere.errors import WhenwhereError
from whenwhere.util.resources import free_memory

MAX_LINE = 2**20  # characters
MAX_EXPANSION = 200  # real logs shrink 5 to 30 times when they are compressed
_SMALL = 2**26  # bytes that are not worth a check
_PER_CELL = 16  # bytes that Polars takes for a cell of text, beside the text
_PER_ROW = 100  # bytes of a coded event and of the columns that are made on the way


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(_SMALL, MAX_EXPANSION * packed):
        raise WhenwhereError(
            f"{name} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. If "
            "it really is a log, unpack it first."
        )


def check_memory(name: str, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Stop unless `size` more bytes, and a table of this shape, fit in memory."""
    needed = size + rows * (_PER_ROW + columns * _PER_CELL)
    if needed < _SMALL:
        return
    if needed > (free := free_memory()):
        raise WhenwhereError(
            f"Reading {name} needs at least {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free. Give fewer rows or columns."
        )
