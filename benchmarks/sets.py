"""What the benchmarks share. The data folder is laid out as docs/benchmarks.md describes."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil

import whenwhere as ww
from whenwhere.data.coding import Coding
from whenwhere.data.synthetic import ZONE

FRAPPE_CONTEXT = ["daytime", "weekday", "isweekend", "homework", "weather", "country", "city"]


def arguments(about, **more):
    """The data folder, then an option for each keyword, whose value is its default."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    for name, default in more.items():
        kind = type(default) if default is not None else str
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, default=default)
    return parser.parse_args()


def find(folder, stem):
    return next(iter(sorted(folder.glob(f"{stem}.*"))), None)


def whole(folder, context=True):
    """A set that comes as one log."""
    zone = json.loads((folder / "set.json").read_text()).get("tz")
    columns = FRAPPE_CONTEXT if context and find(folder, "frappe") else None
    tables = {name: find(folder, name) for name in ("items", "users")}
    return ww.read(
        find(folder, "events") or find(folder, "frappe"), tz=zone, context=columns, **tables
    )


def parts(folder):
    """A set that comes split: train, valid (or None) and test."""
    return [(path := find(folder, part)) and ww.read(path) for part in ("train", "valid", "test")]


def coded(folder):
    """A split set as a model sees it, and as arrays of (user, item) codes for the peers."""
    train, valid, test = parts(folder)
    coding, data = Coding.start(train, uses_context=False)
    logs = {"train": [data.log], "test": [coding.code(test, absorb=False)]}
    logs["masked"] = [data.log, *([coding.code(valid, absorb=False)] if valid else [])]
    split = {name: np.hstack([[log.user, log.item] for log in some]) for name, some in logs.items()}
    split = {name: pairs[:, (pairs >= 0).all(axis=0)] for name, pairs in split.items()}
    return data, split | {"shape": np.array(data.catalogue.shape)}


def ask_peer(python, split, job, *values):
    """The result of a function of peers.py."""
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "split.npz"), **split)
        command = [python, Path(__file__).with_name("peers.py"), json.dumps([folder, job, *values])]
        return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def generated(*size, **options):
    made = ww.generate(*size, **options)
    return ww.read(made.events, tz=ZONE, items=made.items, users=made.users)


@contextmanager
def served(path, program=("-m", "whenwhere")):
    """A real server on loopback: its address and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *program, "serve", path, "--port", str(port)]
    server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)
        httpx.get(
            f"http://127.0.0.1:{port}/health", trust_env=False, timeout=120
        ).raise_for_status()
        yield f"http://127.0.0.1:{port}", psutil.Process(server.pid)
    finally:
        server.terminate()
        server.wait()


def median_ms(call, values):
    return 1000 * float(np.median([timed(call, value)[1] for value in values]))


def timed(call, *args, **kwargs):
    started = time.perf_counter()
    return call(*args, **kwargs), time.perf_counter() - started


def show(**figures):
    rounded = {
        name: float(f"{value:.4g}") if isinstance(value, float) else value
        for name, value in figures.items()
    }
    print(json.dumps(rounded), flush=True)
