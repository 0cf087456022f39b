"""Refusing work that would hang in a forked process.

A fork copies a library's pool of threads as data, but not the threads. Work that is then handed to
the pool waits for ever. Polars has such a pool, and so has OpenMP, which training uses.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from whenwhere.errors import WhenwhereError

_parent_had_pool = False
_pool_is_lost = False


def _before_fork() -> None:
    global _parent_had_pool
    _parent_had_pool = "polars" in sys.modules
    with suppress(OSError):  # Linux tells whether its threads have in fact been started
        names = [(task / "comm").read_text() for task in Path("/proc/self/task").iterdir()]
        _parent_had_pool = any(name.startswith(("polars", "async-executor")) for name in names)


def _in_child() -> None:
    global _pool_is_lost
    _pool_is_lost = _pool_is_lost or _parent_had_pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_if_forked() -> None:
    """Call this before work on tables."""
    if _pool_is_lost:
        raise WhenwhereError(
            "This process was forked after its parent had worked on tables, so this call would "
            'hang. Start workers with multiprocessing.get_context("spawn"), or call ww.load in '
            "each worker and not before the fork. A plain recommend does work here."
        )
