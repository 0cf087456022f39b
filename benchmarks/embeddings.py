"""What titles, and embeddings of them, are worth for items that have no events.

    python -P embeddings.py DATA --set next-beauty

Every event of a tenth of the items is withheld, and only those items are ranked, for the users
whose last event is of one. It needs `pip install sentence-transformers`, which downloads the model.
`-P` keeps that library from taking the kernels.py here for a package of that name.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from sentence_transformers import SentenceTransformer

import whenwhere as ww

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--set", default="next-beauty")
parser.add_argument("--effort", type=float, default=0.25)
arguments = parser.parse_args()

log, items = (
    pl.read_parquet(arguments.data / arguments.set / f"{name}.parquet").cast({"item": pl.String})
    for name in ("events", "items")
)
new = log["item"].unique().sort().gather_every(10).to_list()
is_new, is_test = pl.col("item").is_in(new), pl.col("part") == "test"
known, cases = log.filter(~is_new & ~is_test), log.filter(is_new & is_test)

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
embedded = items.with_columns(embedding=encoder.encode(items["title"].fill_null("").to_list()))
for name, table in {"titles": items, "titles and embeddings": embedded}.items():
    events = ww.read(known.select("user", "item", "time"), tz="UTC", items=table)
    recommender = ww.fit(events, settings={"effort": arguments.effort})
    lists = recommender.recommend_many(cases["user"], 10, allow=new)
    ranks = lists.join(cases, ["user", "item"])["rank"].to_numpy()
    print(f"{name}: NDCG@10 {(1 / np.log2(ranks + 1)).sum() / len(cases):.4f}", flush=True)
