"""Blocks of work on all cores.

Kernels release the interpreter lock and run on plain threads. Numba's own thread pool would spin
against those of BLAS and PyTorch, and its default one cannot be entered from two threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def in_blocks(work: Callable[[int, int], T], total: int, block: int) -> list[T]:
    """`work(start, stop)` for consecutive blocks of `range(total)`, with the results in order."""
    if total <= block:
        return [work(0, total)]
    with _thread_pools().limit(limits=1, user_api="blas"):
        pool = ThreadPoolExecutor(cores())
        try:
            starts = range(0, total, block)
            return list(pool.map(lambda start: work(start, min(start + block, total)), starts))
        finally:
            pool.shutdown(cancel_futures=True)
