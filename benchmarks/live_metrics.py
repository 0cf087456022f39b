"""What the metrics of live quality cost in throughput, under load from wrk.

One server has them switched on and off in short turns, so that both sides meet the same noise.
The default model is the cheapest, beside which the metrics weigh most.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sets import arguments, served, show, whole

import whenwhere as ww
from whenwhere.cli import main
from whenwhere.server.quality import Quality

TURN_SECONDS = 0.04
ON, DONE = 0, 1  # in memory shared with the server: the switch, and its count of lists or events
SCRIPT = """
requests, n = {}, 0
init = function()
  for line in io.lines("%s") do
    local method, path, body = line:match("(%%S+) (%%S+) (.*)")
    table.insert(requests, wrk.format(method, path, nil, body))
  end
end
request = function() n = n + 1; return requests[n %% #requests + 1] end
"""


def shared_memory(mode):
    return memoryview(np.memmap(os.environ["METRICS_SWITCH"], np.int64, mode, shape=2))


def make_switchable(shared):
    saw_lists, saw_events = Quality.saw_lists, Quality.saw_events

    async def lists(self, served):
        shared[DONE] += len(served[0])
        if shared[ON]:
            await saw_lists(self, served)

    def events(self, positions, *ids):
        shared[DONE] += len(positions)
        if shared[ON]:
            saw_events(self, positions, *ids)

    Quality.saw_lists, Quality.saw_events = lists, events


def rates(shared, seconds):
    """(pairs of turns, 2) lists or events a second, with the metrics off and on."""
    rng, found = np.random.default_rng(0), np.zeros((int(seconds / TURN_SECONDS / 2), 2))
    for pair in found:
        for side in rng.permutation(2).tolist():
            shared[ON], before, began = side, shared[DONE], time.perf_counter()
            time.sleep(TURN_SECONDS)
            pair[side] = (shared[DONE] - before) / (time.perf_counter() - began)
    return found


def measure(args, folder):
    events = whole(args.data / "foursquare-nyc")
    ww.fit(events, args.model).save(folder / "model.ww")
    rows = events.to_polars().select("user", "item").sample(5000, seed=0).to_dicts()
    loads = {
        "lists": [f"GET /recommend?user={row['user']} " for row in rows],
        "events": [f"POST /events {json.dumps(row)}" for row in rows],
    }
    (folder / "load.lua").write_text(SCRIPT % (folder / "requests"))
    os.environ["METRICS_SWITCH"] = str(folder / "switch")
    shared = shared_memory("w+")
    with served(folder / "model.ww", program=[__file__]) as (url, _):
        for name, requests in loads.items():
            (folder / "requests").write_text("\n".join(requests))
            command = ["wrk", "-t1", "-c32", f"-d{args.seconds + 3}s", "-s", folder / "load.lua"]
            with subprocess.Popen([*command, url], stdout=subprocess.PIPE, text=True) as wrk:
                shared[ON] = 1
                time.sleep(2)  # warms up, and leaves every user with a list
                off, on = rates(shared, args.seconds).T
                assert "Non-2xx" not in wrk.communicate()[0]
            show(
                model=args.model,
                load=name,
                off_per_s=off.mean(),
                on_per_s=on.mean(),
                cost=1 - on.mean() / off.mean(),
                standard_error=(off - on).std() / len(off) ** 0.5 / off.mean(),
            )


if sys.argv[1:2] == ["serve"]:  # this script is also the server that it starts
    make_switchable(shared_memory("r+"))
    main()
else:
    with tempfile.TemporaryDirectory() as temporary:
        measure(arguments(__doc__, model="popular", seconds=20), Path(temporary))
