"""The cores and memory that this process may use, which in a container are not the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control group and of those above it, in both versions."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (_GROUPS / controllers / group for group in (own, *own.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """The numbers in those of the files that exist. None at all where a limit reads "max"."""
    with suppress(OSError, ValueError):
        paths = (group / name for name in files)
        return [int(word) for path in paths if path.exists() for word in path.read_text().split()]
    return []


def cores() -> int:
    """How many threads to run: within the affinity, the CPU quota and `OMP_NUM_THREADS`."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    for group in _control_groups("cpu"):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0] > 0:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def free_memory() -> int:
    """The bytes that can still be allocated, on the machine and within any container's limit."""
    import psutil

    free = [int(psutil.virtual_memory().available)]
    for group in _control_groups("memory"):
        limit = _numbers(group, "memory.max", "memory.limit_in_bytes")
        used = _numbers(group, "memory.current", "memory.usage_in_bytes")
        if limit and used:
            # Usage includes cached files, which the kernel drops when memory is needed.
            counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            cached = sum(
                int(counts.get(f"total_{name}", counts.get(name, 0)))
                for name in ("inactive_file", "active_file")
            )
            free.append(max(limit[0] - used[0] + cached, 0))
    return min(free)
