"""Blocks of work on all cores.

Kernels release the interpreter lock and run on plain threads. Numba's own thread pool would spin
against those of BLAS and PyTorch, and its default one cannot be entered from two threads.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from whenwhere.util.resources import cores

T = TypeVar("T")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def within_cores() -> Iterator[None]:
    """Keep BLAS, which counts the host's cores, within those that this process may use."""
    libraries = ThreadpoolController().select(user_api="blas")
    most = min([cores(), *(library.num_threads for library in libraries.lib_controllers)])
    with libraries.limit(limits=most):
        yield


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
