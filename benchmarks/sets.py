"""The public data sets, from a folder laid out as docs/benchmarks.md describes."""

import argparse
import json
import time
from pathlib import Path

import whenwhere as ww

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


def timed(call, *args, **kwargs):
    started = time.perf_counter()
    return call(*args, **kwargs), time.perf_counter() - started


def show(**figures):
    rounded = {
        name: float(f"{value:.4g}") if isinstance(value, float) else value
        for name, value in figures.items()
    }
    print(json.dumps(rounded), flush=True)
