"""What the metrics of live quality cost in throughput, under load from wrk.

One server has them switched on and off in short turns, so that both sides meet the same noise.
"""

import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sets import arguments, served, show, whole

import whenwhere as ww
from whenwhere.cli import main
from whenwhere.server.quality import Quality

SCRIPT = """
requests, n = {}, 0
init = function()
  for line in io.lines("%s") do
    local method, path, body = line:match("(%%S+) (%%S+) (.*)")
    table.insert(requests, wrk.format(method, path, nil, body))
  end
end
request = function() n = n + 1; return requests[n %% #requests + 1] end
done = function(summary)
  print("RESULT", summary.requests, summary.duration, summary.errors.status)
end
"""


def switch(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 1)


def switchable(method, on):
    return lambda *arguments: on[0] and method(*arguments)


def per_second(url, folder, connections):
    command = ["wrk", "-t1", f"-c{connections}", "-d1s", "-s", folder / "load.lua", url]
    printed = subprocess.check_output(command, text=True)
    count, took, errors = map(int, re.search("RESULT(.*)", printed)[1].split())
    assert errors == 0
    return count / took * 1e6


def measure(args, folder):
    events = whole(args.data / "foursquare-nyc")
    ww.fit(events, args.model).save(folder / "model.ww")
    rows = events.to_polars().select("user", "item").sample(20_000, seed=0).to_dicts()
    loads = {
        "lists": (32, [f"GET /recommend?user={row['user']} " for row in rows[:5000]]),
        "events": (
            4,
            [f"POST /events {json.dumps(rows[n : n + 100])}" for n in range(0, len(rows), 100)],
        ),
    }
    (folder / "load.lua").write_text(SCRIPT % (folder / "requests"))
    (folder / "switch").write_bytes(b"\1")
    os.environ["METRICS_SWITCH"], on = str(folder / "switch"), switch(folder / "switch")
    with served(folder / "model.ww", program=[__file__]) as (url, _):
        for name, (connections, requests) in loads.items():
            (folder / "requests").write_text("\n".join(requests))
            per_second(url, folder, connections)  # warms up, and leaves every user with a list
            rates = np.zeros((args.turns, 2))
            for turn in range(args.turns):
                for side in (0, 1) if turn % 2 else (1, 0):
                    on[0] = side
                    rates[turn, side] = per_second(url, folder, connections)
            costs = 1 - rates[:, 1] / rates[:, 0]
            off_per_s, on_per_s = np.median(rates, axis=0)
            show(
                model=args.model,
                load=name,
                off_per_s=off_per_s,
                on_per_s=on_per_s,
                cost=float(np.median(costs)),
                quartiles=np.quantile(costs, [0.25, 0.75]).round(3).tolist(),
            )


if sys.argv[1:2] == ["serve"]:  # this script is also the server that it starts
    for name in ("saw_lists", "saw_events"):
        setattr(
            Quality, name, switchable(getattr(Quality, name), switch(os.environ["METRICS_SWITCH"]))
        )
    main()
else:
    with tempfile.TemporaryDirectory() as temporary:
        measure(arguments(__doc__, model="most-used", turns=10), Path(temporary))
