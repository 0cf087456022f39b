"""Throughput, latency and memory of a real server on loopback, under load from wrk."""

import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

from sets import arguments, parts, served, show, whole

import whenwhere as ww

SCRIPT = """
paths, n = {%s}, 0
request = function() n = n + 1; return wrk.format("GET", paths[n %% #paths + 1]) end
done = function(summary, latency)
  print(string.format("RESULT %%d %%d %%d %%d %%d", summary.requests, summary.duration,
    summary.errors.status, latency:percentile(50), latency:percentile(99)))
end
"""


def load(url, paths, connections, seconds, folder):
    (folder / "load.lua").write_text(SCRIPT % json.dumps(paths)[1:-1])
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", folder / "load.lua", url]
    count, took, errors, p50, p99 = map(
        int, re.search("RESULT (.*)", subprocess.check_output(command, text=True))[1].split()
    )
    assert errors == 0
    return {
        "requests": count,
        "per_s": count / took * 1e6,
        "p50_ms": p50 / 1000,
        "p99_ms": p99 / 1000,
    }


args = arguments(__doc__, models="lightgcn,auto", requests=100_000)
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    if "lightgcn" in args.models:
        vectors = ww.fit(
            parts(args.data / "gowalla")[0], "lightgcn", settings={"epochs": 3, "patience": 0}
        )
        vectors.save(folder / "vectors.ww")
        with served(folder / "vectors.ww") as (url, _):
            empty = load(url, ["/health"], 64, 4, folder)
            paths = [f"/recommend?user={user}" for user in vectors.users.sample(5000, seed=0)]
            busy = load(url, paths, 64, 4, folder)
            show(
                model="lightgcn",
                empty_per_s=empty["per_s"],
                per_s=busy["per_s"],
                share=busy["per_s"] / empty["per_s"],
            )
            show(model="lightgcn", connections=1, **load(url, paths, 1, 2, folder))
    if "auto" in args.models:
        train, _, test = ww.split(whole(args.data / "foursquare-nyc"), valid=0, test=0.2)
        rows = (
            test.to_polars().sample(5000, seed=0).select("user", "lat", "lon", at="time").to_dicts()
        )
        paths = [f"/recommend?{urlencode(row)}" for row in rows]
        ww.fit(train).save(folder / "auto.ww")
        with served(folder / "auto.ww") as (url, process):
            show(model="auto", connections=1, **load(url, paths, 1, 4, folder))
            total, deadline = 0, time.monotonic() + 300
            while total < args.requests and time.monotonic() < deadline:
                result = load(url, paths, 32, 10, folder)
                total += result.pop("requests")
                show(
                    model="auto",
                    connections=32,
                    so_far=total,
                    **result,
                    mib=process.memory_info().rss / 2**20,
                )
