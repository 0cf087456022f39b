"""Running independent jobs on shared data: here, in processes of their own, or on a Ray cluster."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from whenwhere.errors import WhenwhereError
from whenwhere.models import ADDED
from whenwhere.util.notes import quietly
from whenwhere.util.processes import call_in_process


class Failure(NamedTuple):
    message: str


Work = Callable[[Any, Any], Any]  # (shared data, job) -> result
# Yields (index of the job, result or Failure) as jobs finish.
Executor = Callable[[Work, Sequence[Any]], Iterator[tuple[int, Any]]]


def attempt(work: Work, shared: Any, job: Any) -> Any:
    try:
        with quietly():
            return work(shared, job)
    except Exception as error:  # one job's fault must not sink the others
        return Failure(
            str(error) if isinstance(error, WhenwhereError) else f"{type(error).__name__}: {error}"
        )


@contextmanager
def executor(shared: Any, ray: str | None = None, isolate: bool = False) -> Iterator[Executor]:
    """With `isolate`, each job has a process to itself, so running out of memory ends only that
    job.
    """
    if ray is not None:
        with _cluster(ray) as library:
            yield partial(_on_ray, library, library.put(shared))
    elif isolate:
        yield partial(_in_processes, shared)
    else:
        yield lambda work, jobs: ((n, attempt(work, shared, job)) for n, job in enumerate(jobs))


def _in_processes(shared: Any, work: Work, jobs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    for n, job in enumerate(jobs):
        try:
            yield n, call_in_process(_attempt_elsewhere, dict(ADDED), work, shared, job)
        except WhenwhereError as error:
            yield n, Failure(str(error))


def _attempt_elsewhere(added: dict[str, Any], work: Work, shared: Any, job: Any) -> Any:
    """`attempt`, in a process that does not yet know the models that the user has registered."""
    ADDED.update(added)
    return attempt(work, shared, job)


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    try:
        import ray
    except ImportError as error:
        raise WhenwhereError(
            "Running on a cluster needs Ray. Install whenwhere with its 'ray' extra."
        ) from error
    ours = not ray.is_initialized()
    try:
        if ours:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise WhenwhereError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    try:
        yield ray
    finally:
        if ours:
            ray.shutdown()


def _remote_attempt(added: dict[str, Any], work: Work, shared: Any, job: Any) -> Any:
    # Arrays from Ray's store are read-only.
    return _attempt_elsewhere(added, work, copy.deepcopy(shared), job)


def _on_ray(ray: Any, shared: Any, work: Work, jobs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    # A job uses every core that it finds, so it takes a whole node. A fresh process makes its peak
    # memory its own.
    cores = min(
        node["Resources"]["CPU"]
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    )
    remote = ray.remote(num_cpus=cores, max_retries=3, max_calls=1)(_remote_attempt)
    pending = {remote.remote(dict(ADDED), work, shared, job): n for n, job in enumerate(jobs)}
    while pending:
        (done,), _ = ray.wait(list(pending))
        try:
            result = ray.get(done)
        except ray.exceptions.RayError as error:
            result = Failure(f"Its worker kept dying ({type(error).__name__}).")
        yield pending.pop(done), result
