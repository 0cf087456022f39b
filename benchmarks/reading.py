"""Reading a generated log in each format, beside Polars, and placing one request in time.

Give the number of rows, which is a million by default.
"""

import logging
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from timeit import timeit

import polars as pl
from sets import show, timed

import whenwhere as ww
from whenwhere.data.io.clock import request_time
from whenwhere.data.layout import Layout
from whenwhere.data.synthetic import ZONE


def formats(rows, folder):
    events = ww.generate(rows, rows // 20, rows // 100).events
    text = events.with_columns(pl.col("time").dt.to_string("%F %T"))
    text.write_csv(folder / "csv")
    stray = text.with_columns(title=pl.lit('"Untitled'))
    stray.write_csv(folder / "tsv with stray quotes", separator="\t", quote_style="never")
    text.select("user", "time", p=pl.struct("item", "lat")).write_ndjson(folder / "nested json")
    with closing(sqlite3.connect(folder / "sqlite")) as database:
        database.execute("CREATE TABLE log (user, item, time, lat, lon)")
        database.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?)", text.iter_rows())
        database.commit()
        csv, query = partial(pl.read_csv, try_parse_dates=True), "SELECT * FROM log"
        readers = {
            "csv": (csv, {}),
            "tsv with stray quotes": (partial(csv, separator="\t", quote_char=None), {}),
            "nested json": (pl.read_ndjson, {"item": "p.item"}),
            "sqlite": (lambda _: pl.read_database(query, database), {"query": query}),
        }
        for name, (reader, options) in readers.items():
            bare = min(timed(reader, folder / name)[1] for _ in range(2))
            ours = min(timed(ww.read, folder / name, tz=ZONE, **options)[1] for _ in range(2))
            show(format=name, rows=rows, polars_s=bare, read_s=ours, times=ours / bare)


def one_request():
    for at in ("2026-09-01 08:30", "2026-09-01T08:30:00Z", 1788251400, "now", "1 Sep 2026"):
        place = partial(request_time, at, None, Layout(zone=ZONE), 0)
        show(at=at, microseconds=timeit(place, number=1000) * 1000)


if __name__ == "__main__":
    logging.getLogger("whenwhere").setLevel("WARNING")
    with tempfile.TemporaryDirectory() as name:
        formats(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(name))
    one_request()
