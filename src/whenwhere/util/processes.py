"""Calling a function in a new process."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from whenwhere.errors import WhenwhereError

T = TypeVar("T")


def call_in_process(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, in a process that has imported nothing else.

    Classes from a script or a notebook are sent whole, since the process cannot import them.

    Raises:
        WhenwhereError: If the process fails or is killed.
    """
    import cloudpickle

    # Not multiprocessing, which would run the caller's script again in the new process.
    command = [sys.executable, "-P", "-c", f"from {__name__} import _child; _child()"]
    call = pickle.dumps(sys.path) + cloudpickle.dumps((function, arguments))
    child = subprocess.run(command, input=call, stdout=subprocess.PIPE, check=False)
    if child.returncode == -9:
        raise WhenwhereError("Its process was killed, most likely for lack of memory.")
    if child.returncode:
        raise WhenwhereError(f"Its process ended with status {child.returncode}.")
    return pickle.loads(child.stdout)


def _child() -> None:
    results, sys.stdout = sys.stdout.buffer, sys.stderr
    sys.path[:] = pickle.load(sys.stdin.buffer)
    function, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(function(*arguments), results)


def openmp_runtimes_clash() -> bool:
    """Whether PyTorch, LightGBM and Faiss must each stay in a process without the other two.

    On macOS each brings its own copy of OpenMP, and two copies in one process can crash it.
    """
    return sys.platform == "darwin"
