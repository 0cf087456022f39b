"""Compiling kernels with Numba, and caching their machine code safely."""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Reassociation lets sums use SIMD. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"from whenwhere\.?([\w.]*) import (\([^)]*|.*)")


@cache
def _digest_and_imports(path: Path) -> tuple[bytes, list[Path]]:
    """A source file's digest, and the files of this package that it imports."""
    source, imported = path.read_bytes(), []
    for module, names in _IMPORT.findall(source):
        target = _PACKAGE.joinpath(*module.decode().split("."))
        if target.is_dir():
            modules = [target / f"{name}.py" for name in re.findall(r"\w+", names.decode())]
            imported += [file for file in (target / "__init__.py", *modules) if file.exists()]
        else:
            imported.append(target.with_suffix(".py"))
    return hashlib.sha256(source).digest(), imported


@cache
def _sources_digest(path: Path) -> str:
    """Changes when this file changes, or any that it imports, directly or through others.

    Machine code includes its callees and constants, but Numba watches only the kernel's own file.
    """
    reached, pending = {path}, [path]
    while pending:
        new = {*_digest_and_imports(pending.pop())[1]} - reached
        reached |= new
        pending += new
    digests = (_digest_and_imports(file)[0] for file in sorted(reached))
    return hashlib.sha256(b"".join(digests)).hexdigest()


class _TemporaryFolder(InTreeCacheLocator):  # type: ignore[misc]
    """For when neither the installation nor the home folder can be written to."""

    def ensure_cache_path(self) -> None:
        own = Path(tempfile.gettempdir(), f"whenwhere-kernels-{os.getuid()}")
        own.mkdir(mode=0o700, exist_ok=True)
        status = own.lstat()  # cached code is run, so nobody else may have been able to write it
        if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
            raise PermissionError(own)
        self._cache_path = str(own / self.get_suitable_cache_subpath(self._py_file))
        super().ensure_cache_path()


class _ReadOnlyInstallation(InTreeCacheLocator):  # type: ignore[misc]
    """The last resort. It loads what was compiled before, and each process compiles the rest."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheFolders(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = [
        *CompileResultCacheImpl._locator_classes,
        *[_TemporaryFolder] * hasattr(os, "getuid"),
        _ReadOnlyInstallation,
    ]


class _KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheFolders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # As a version, it is compared before the index is unpickled, which may name classes that
        # have since moved.
        self._cache_file._version += _sources_digest(Path(function.__code__.co_filename))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, which takes a third of a short command's
        # time. Compiling still imports what it needs.
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full or read-only disk only costs compiling again
            super().save_overload(sig, data)


def _cached(compiled: Any) -> Any:
    if numba.config.DISABLE_JIT:  # compiled code lets integers wrap round, and divides by zero
        return np.errstate(all="ignore")(compiled)
    compiled._cache = _KernelCache(compiled.py_func)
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


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel as plain Python, in which arithmetic on numbers also works on whole arrays."""
    return getattr(function, "py_func", function)
