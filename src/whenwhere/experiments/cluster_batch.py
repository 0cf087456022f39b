"""`recommend_many` over a Ray cluster."""

from typing import Any

import polars as pl

from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.executors import Failure, executor
from whenwhere.inference.query import Query, query_within
from whenwhere.recommender.changing import Recommender

_FEWEST, _MOST_PARTS = 200, 16


def recommend_on_cluster(
    recommender: Recommender, requests: Any, k: int, address: str, **arguments: Any
) -> pl.DataFrame:
    """`recommend_many` in parts, spread over the cluster at this address."""
    query = query_within(("batch", "items"), k=k, **arguments)
    asked, users = recommender.coded(requests)
    size = max(_FEWEST, -(-asked.size // _MOST_PARTS))
    starts = range(0, max(asked.size, 1), size)
    jobs = [
        (asked.take(slice(start, start + size)), users[start : start + size], query)
        for start in starts
    ]
    with executor(recommender, address) as execute:
        parts = dict(execute(_lists, jobs))
    for part in parts.values():
        if isinstance(part, Failure):
            raise WhenwhereError(part.message)
    return pl.concat(
        parts[n].with_columns(pl.col("request") + start) for n, start in enumerate(starts)
    )


def _lists(recommender: Recommender, job: tuple[Log, pl.Series, Query]) -> pl.DataFrame:
    return recommender.recommend_coded(*job)
