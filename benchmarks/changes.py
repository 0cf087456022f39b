"""What changes cost, and what they cost other requests, on a generated log.

updates: a small `update`, at two sizes of log.
stalls:  the latency of requests during the largest batches, a forgetting and a reload.
forget:  forgetting a user when the journal has a million entries.
journal: events a second over HTTP with SQLite, and with the PostgreSQL database in --journal.
"""

import argparse
import http.client
import json
import logging
import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from sets import generated, median_ms, served, show, timed

import whenwhere as ww
from whenwhere.storage.entries import Change
from whenwhere.storage.journals import journal_path
from whenwhere.storage.sqlite_journal import SqliteJournal

START = 1_788_100_000  # just after a generated log ends


def connect(url):
    return closing(http.client.HTTPConnection(url.removeprefix("http://")))


def call(connection, method, path, body=None):
    connection.request(method, path, body)
    reply = connection.getresponse()
    content = reply.read()
    assert reply.status == 200, content
    return content


def model_file(folder, events):
    """Fitted once, and kept in the folder."""
    path = folder / f"{args.model}-{events}.ww"
    if not path.exists():
        ww.fit(
            generated(events, events // 50, events // 100), args.model, settings=args.settings
        ).save(path)
    return path


def updates(folder):
    for events in (args.events // 10, args.events):
        recommender, rng = ww.load(model_file(folder, events)), np.random.default_rng(0)
        frames = [
            pl.DataFrame(
                {
                    "user": [f"u{user}" for user in rng.integers(events // 50, size=3)],
                    "item": [f"v{item}" for item in rng.integers(events // 100, size=3)],
                    "time": pl.from_epoch(pl.Series([START + 60 * n] * 3)),
                }
            )
            for n in range(3000)
        ]
        times = [median_ms(recommender.update, frames[n : n + 1000]) for n in (0, 1000, 2000)]
        show(events=events, first_thousand_ms=times[0], third_thousand_ms=times[2])


def ask_steadily(url, seconds):
    """(when, how long) of requests that are due every 10 ms.

    Each is timed from when it was due, so a stall counts against all that it holds up.
    """
    taken, start = [], time.monotonic()
    with connect(url) as connection:
        for n in range(int(seconds * 100)):
            due = start + n / 100
            time.sleep(max(due - time.monotonic(), 0))
            call(connection, "GET", f"/recommend?user=u{100 + n % 500}")
            taken.append((due, time.monotonic() - due))
    return np.array(taken)


def stalls(folder, work):
    path = Path(shutil.copy(model_file(folder, args.events), work / "stalls.ww"))
    users, items = args.events // 50, args.events // 100
    months = [
        {"user": f"u{n * 7 % users}", "item": f"v{n % items}", "id": n}
        | {"time": f"Aug {1 + n % 28}, 2026 {1 + n % 12}:{n % 60:02d} PM"}
        for n in range(10_000)
    ]
    asks = json.dumps([{"user": f"u{n % users}", "k": 20} for n in range(10_000)])
    events = json.dumps(months)

    def reload(connection):
        os.replace(work / "next.ww", path)
        while not json.loads(call(connection, "GET", "/health"))["reloads"]:
            time.sleep(0.05)

    shutil.copy(path, work / "next.ww")
    actions = {
        "idle": lambda connection: time.sleep(2),
        "10,000 events": lambda connection: call(connection, "POST", "/events", events),
        "10,000 requests": lambda connection: call(connection, "POST", "/recommend", asks),
        "forget": lambda connection: call(connection, "DELETE", "/users/u1"),
        "reload": reload,
    }
    with served(path) as (url, _), ProcessPoolExecutor(1, get_context("fork")) as pool:
        pool.submit(ask_steadily, url, 0.5).result()
        asking, spans = pool.submit(ask_steadily, url, args.seconds), {}
        for name, action in actions.items():
            time.sleep(0.5)
            with connect(url) as connection:
                spans[name] = time.monotonic(), timed(action, connection)[1]
        due, taken = asking.result().T
    assert due[-1] > sum(spans["reload"]), "give more --seconds"
    during = {
        name: taken[(start <= due) & (due <= start + seconds)] * 1000
        for name, (start, seconds) in spans.items()
    }
    p99 = {name: float(np.percentile(times, 99)) for name, times in during.items()}
    for name, times in during.items():
        figures = {"seconds": spans[name][1], "requests": len(times), "p99_ms": p99[name]}
        show(during=name, **figures, times_idle=p99[name] / p99["idle"])


def forget(folder, work):
    """The journal is filled directly, since a million posts would take minutes."""
    source = folder / "million.ww"
    if not source.exists():
        shutil.copy(model_file(folder, args.events // 10), source)
        with SqliteJournal(journal_path(source), create=True) as journal:
            for start in range(0, 10**6, 50_000):
                events = (
                    {
                        "user": f"p{n % 20_000}",
                        "item": f"v{n % 997}",
                        "time": START * 10**9 + n * 10**8,
                    }
                    for n in range(start, start + 50_000)
                )
                changes = [Change("event", json.dumps(e).encode(), e["user"]) for e in events]
                journal.append(changes, [0, 0], 0)
    shutil.copy(journal_path(source), journal_path(path := work / "million.ww"))
    with served(shutil.copy(source, path)) as (url, _), connect(url) as connection:
        while path.stat().st_size == source.stat().st_size:  # the server saves the entries into it
            time.sleep(0.1)
        call(connection, "POST", "/events", json.dumps({"user": "recent", "item": "v1"}))
        time.sleep(1)
        for user in ("recent", "p1"):
            show(user=user, forget_seconds=timed(call, connection, "DELETE", f"/users/{user}")[1])


def post_for(url, batch, client, stop):
    sent = 0
    with connect(url) as connection:
        while not stop.is_set():
            events = [
                {"user": f"u{n % 1000}", "item": f"v{n % 997}", "id": f"{batch}-{client}-{n}"}
                for n in range(sent, sent + batch)
            ]
            sent += json.loads(call(connection, "POST", "/events", json.dumps(events)))["stored"]
    return sent


def lag(first, second, user):
    """From one server's acknowledgement until another has the event."""
    with connect(first) as writer, connect(second) as reader:
        call(writer, "POST", "/events", json.dumps({"user": user, "item": "v1"}))
        start = time.monotonic()
        while b"used before" not in call(reader, "GET", f"/recommend?user={user}&repeats=true"):
            time.sleep(0.002)
    return time.monotonic() - start


def journal(folder, work):
    rates, seconds = {}, 3
    for name, address in {"sqlite": "", "postgresql": args.journal}.items():
        os.environ["WHENWHERE_JOURNAL"] = address
        path = shutil.copy(model_file(folder, args.events // 10), work / f"{name}.ww")
        with served(path) as (url, _), ThreadPoolExecutor(8) as pool:
            for clients, batch in ((1, 1), (8, 1), (4, 100)):
                stop, start = threading.Event(), time.monotonic()
                posting = [
                    pool.submit(post_for, url, batch, f"{clients}-{n}", stop)
                    for n in range(clients)
                ]
                time.sleep(seconds)
                stop.set()
                total = sum(future.result() for future in posting)
                rates.setdefault((clients, batch), {})[name] = total / (time.monotonic() - start)
    for (clients, batch), rate in rates.items():
        show(clients=clients, batch=batch, **rate, share=rate["postgresql"] / rate["sqlite"])
    with served(path) as (first, _), served(path) as (second, _):
        lags = [lag(first, second, f"late-{n}") for n in range(20)]
    show(longest_lag_between_servers_ms=1000 * max(lags))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("part", choices=["updates", "stalls", "forget", "journal"])
parser.add_argument("folder", type=Path, help="where fitted models are kept between runs")
parser.add_argument("--model", default="most-used")
parser.add_argument("--settings", type=json.loads, help="of the model, as JSON")
parser.add_argument("--events", type=int, default=1_000_000)
parser.add_argument("--seconds", type=float, default=15, help="of asking, for stalls")
parser.add_argument("--journal", metavar="URL", help="an empty PostgreSQL database")
args = parser.parse_args()
logging.getLogger("whenwhere").setLevel("WARNING")
args.folder.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
    if args.part == "updates":
        updates(args.folder)
    else:
        {"stalls": stalls, "forget": forget, "journal": journal}[args.part](
            args.folder, Path(scratch)
        )
