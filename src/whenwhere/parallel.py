"""Blocks of work on all cores.

Kernels release the interpreter lock and run on plain threads. Numba's own thread pool would spin
against those of BLAS and PyTorch, and its default one cannot be entered from two threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

# Reassociation lets sums use SIMD. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing all of Numba's compiler, SciPy's BLAS included.

    That would take a third of a short command's time. Compiling still imports what it needs.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _cached(compiled: Any) -> Any:
    compiled._cache = _QuickCache(compiled.py_func)
    return compiled


def _compiler(**options: bool) -> Callable[[Function], Function]:
    shared = {
        "nogil": True,
        "fastmath": _FAST_MATH,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    }
    return cast(Callable[[Function], Function], numba.njit(**shared, **options))


def kernel(function: Function) -> Function:
    """Compile a function of arrays and numbers, once per installation."""
    return _cached(_compiler()(function))


def lean_kernel(function: Function) -> Function:
    """A `kernel` that allocates nothing, so arrays pass between calls without
    reference counting.
    """
    return _cached(_compiler(_nrt=False)(function))


def inner(function: Function) -> Function:
    """A part of lean kernels.

    It cannot be called from Python, which saves most of its compiling.
    """
    return _compiler(_nrt=False, no_cpython_wrapper=True)(function)


def inlined(function: Function) -> Function:
    """An `inner` function that is small and hot. A call would copy every array of its arguments."""
    return _compiler(_nrt=False, no_cpython_wrapper=True, forceinline=True)(function)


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
