import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import whenwhere as ww

# Interpreted, ranx answers in a moment; compiling it takes a minute.
RANX = """
import json, sys, ranx
truth, lists = json.load(sys.stdin)
names = ["recall", "ndcg", "precision", "f1", "hit_rate", "mrr"]
scores = ranx.evaluate(ranx.Qrels(truth), ranx.Run(lists), [name + "@20" for name in names])
print(json.dumps({name: float(scores[name + "@20"]) for name in names}))
"""


def test_metrics_agree_with_ranx_and_count_cold_users_and_items(fitted, parts):
    recommender = fitted("ease")
    extra = pl.DataFrame(
        {"user": ["stranger", "other stranger", "u1"], "item": ["v1", "v2", "unseen"]}
    )
    test = pl.concat([parts.test.to_polars().select("user", "item"), extra])
    truth = {
        user: dict.fromkeys(items, 1) for user, items in test.group_by("user").agg("item").rows()
    }
    lists = {
        user: {item: 20.0 - n for n, item in enumerate(recommender.recommend(user, 20)["item"])}
        for user in truth
    }
    peer = subprocess.run(
        [sys.executable, "-c", RANX],
        input=json.dumps([truth, lists]),
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
    )
    result = ww.evaluate(recommender, test)
    coverage = len({item for listed in lists.values() for item in listed}) / 360
    assert result.metrics == pytest.approx(json.loads(peer.stdout) | {"coverage": coverage})
    assert (result.cold_users, result.requests.height) == (2, len(truth))


@pytest.mark.parametrize("repeats", [True, False])
def test_replay_is_recommend_then_update(fitted, parts, repeats):
    test, recommender = parts.test.to_polars().drop("offset").head(60), fitted("auto")
    result = ww.evaluate(recommender, test, 10, per="replay", repeats=repeats)
    had, gains = {*parts.train.to_polars().select("user", "item").rows()}, []
    for row in test.to_dicts():
        items = recommender.recommend(
            row["user"], at=row["time"], lat=row["lat"], lon=row["lon"], repeats=repeats
        )["item"].to_list()
        if repeats or (row["user"], row["item"]) not in had:
            gains.append(1 / np.log2(items.index(row["item"]) + 2) if row["item"] in items else 0)
        had.add((row["user"], row["item"]))
        recommender.update([row])
    assert result.metrics["ndcg"] == pytest.approx(np.mean(gains))


def test_one_request_per_user_and_context():
    log = {"user": [*"aaab"], "item": [*"xyxx"], "sky": ["sun", "sun", "rain", "sun"]}
    events = ww.read(log, context="sky")
    requests = ww.evaluate(
        ww.fit(events, "popular"), events, 1, per="context", repeats=True
    ).requests
    assert sorted(requests.select("user", "recall").rows()) == [("a", 0.5), ("a", 1), ("b", 1)]


def test_a_cut_in_time_never_parts_an_instant():
    events = ww.read(
        {"user": [*"abababababab"], "item": range(12), "time": [1, 2, 3, 4, 5, 6, 7, 7, 7, 8, 9, 9]}
    )
    assert [
        part.to_polars()["item"].to_list() for part in ww.split(events, valid=0.3, test=0.1)
    ] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9], [10, 11]]


def test_leave_last_out_keeps_something_to_train_on():
    events = ww.read({"user": [*"aaaabbc"], "item": range(7), "time": [4, 3, 2, 1, 1, 2, 1]})
    assert [part.to_polars()["item"].to_list() for part in ww.split(events, "last")] == [
        [2, 3, 4, 6],
        [1],
        [0, 5],
    ]


def test_a_random_split_takes_the_same_share_of_each_user(generated):
    events = ww.read(generated.events.select("user", "item"))
    train, valid, test = ww.split(events, valid=0.2, test=0.1)
    assert len(train) + len(valid) + len(test) == len(events)
    sizes = np.bincount(events.log.user)
    assert np.abs(np.bincount(test.log.user, minlength=len(sizes)) - 0.1 * sizes).max() < 1
    assert len(valid) / len(events) == pytest.approx(0.2, abs=0.005)
    with pytest.raises(ww.WhenwhereError, match="needs times"):
        ww.split(events, "time")


def test_k_core_cascades():
    # Item z has one user; without it c has one item; without c, nothing more falls.
    events = ww.read({"user": [*"aabbccc"], "item": [*"xyxyxzz"]})
    assert ww.k_core(events, 2).to_polars().rows() == [
        ("a", "x"),
        ("a", "y"),
        ("b", "x"),
        ("b", "y"),
    ]
    assert len(ww.k_core(events, 2, distinct=False)) == 7
