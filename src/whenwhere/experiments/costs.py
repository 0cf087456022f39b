"""What a fitted model costs to run."""

import re
import time
from pathlib import Path

import numpy as np

from whenwhere.data.events import Events
from whenwhere.recommender.changing import Recommender


def request_ms(recommender: Recommender, events: Events) -> float:
    """The median time of one `recommend`, asked at the moments of some of these events."""
    times = []
    for row in (
        events.take(np.linspace(0, len(events) - 1, 41).astype(np.int64)).to_polars().to_dicts()
    ):
        started = time.perf_counter()
        recommender.recommend(
            row["user"], at=row.get("time"), lat=row.get("lat"), lon=row.get("lon")
        )
        times.append(time.perf_counter() - started)
    return float(np.median(times)) * 1000


def peak_gib() -> float | None:
    """The most memory that this process has held, where Linux reports it.

    `getrusage` would count the parent's memory too.
    """
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 2**20 if found else None
