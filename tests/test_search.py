"""The search for the best dot products, against sorting all of them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import whenwhere as ww
from whenwhere.data.history import History
from whenwhere.data.log import Catalogue, Log
from whenwhere.inference.ranking import rank
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.inference.search import approximate
from whenwhere.nn.scoring import accelerated


def scorer_of(users, items, rng):
    """Every item has an event, and every user some."""
    size = max(len(items), len(users))
    log = Log.of(size, user=rng.permutation(size) % len(users), item=np.arange(size) % len(items))
    scorer = Vectors.trained_on(log, users, items)
    scorer.attach(History(log, Catalogue.bare(len(users), len(items))))
    return scorer, log


def lists_and_truth(scorer, log, blocked, k):
    size = len(scorer.users)
    table = scorer.users.astype(np.float64) @ scorer.items.T
    table[log.user, log.item] = table[:, blocked] = -np.inf
    requests = Requests.of(Log.of(size, user=np.arange(size)), scorer.history)
    return rank(scorer, requests, Filters.of(size, False, blocked), k).items, table


@given(
    width=st.sampled_from([1, 2, 7, 64, 515]),
    items=st.integers(1, 700),
    k=st.integers(1, 40),
    shape=st.sampled_from(["even", "skewed", "alike", "whole", "axes", "opposed"]),
    scale=st.sampled_from([1e-12, 1, 1e9]),
    blocked=st.sampled_from([0.2, 0.2, 0.96]),
)
def test_the_exact_search_is_exact(width, items, k, shape, scale, blocked):
    rng = np.random.default_rng(items)
    users, vectors = rng.normal(size=(11, width)), rng.normal(size=(items, width))
    users, vectors = {
        "even": (users, vectors),
        "skewed": (users, vectors * rng.lognormal(0, 3, (items, 1))),
        "alike": (users / 100 + 1, vectors / 100 + 1),  # the largest sums, and all within rounding
        "whole": (np.sign(users), np.sign(vectors)),  # many exact ties
        "axes": (users, np.eye(width)[rng.integers(width, size=items)] * vectors),
        "opposed": (-np.abs(users), np.abs(vectors)),
    }[shape]
    scorer, log = scorer_of(users, vectors * scale, rng)
    lists, table = lists_and_truth(scorer, log, rng.random(items) < blocked, k)
    wanted = np.argsort(-table, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(table, wanted, 1)
    found = np.where(lists < 0, -np.inf, np.take_along_axis(table, lists, 1))
    np.testing.assert_allclose(found, best, rtol=1e-4, atol=1e-6 * scale)
    if shape == "whole" and scale == 1:
        assert (lists == np.where(best > -np.inf, wanted, -1)).all()


@pytest.mark.parametrize("width", [32, 33])
def test_the_index_finds_nearly_all_under_any_filter(width, monkeypatch):
    monkeypatch.setattr(approximate, "FROM_ITEMS", 1000)
    rng = np.random.default_rng(0)
    scorer, log = scorer_of(rng.normal(size=(400, width)), rng.normal(size=(20_000, width)), rng)
    scorer.finish()
    assert scorer.index.depth * 20 < 2000
    against_the_first = scorer.items @ scorer.users[0] > 0
    for blocked in (
        np.zeros(20_000, bool),
        rng.random(20_000) < 0.7,
        rng.random(20_000) < 0.998,
        against_the_first,
    ):
        lists, table = lists_and_truth(scorer, log, blocked, 20)
        found = np.take_along_axis(table, lists, 1)
        assert np.isfinite(found).all()
        among_best = found >= np.sort(table, axis=1)[:, -20, None]
        assert among_best.mean() >= 0.98
        assert among_best[0].mean() >= 0.9


def test_a_model_with_an_index_saves_and_takes_new_items(parts, tmp_path, monkeypatch):
    exact = ww.fit(parts.train, "svd-gcn")
    monkeypatch.setattr(approximate, "FROM_ITEMS", 100)
    ww.fit(parts.train, "svd-gcn").save(tmp_path / "m.ww")
    indexed = ww.load(tmp_path / "m.ww")
    assert indexed.fitted.scorer.index is not None
    for recommender in (exact, indexed):
        recommender.update([{"user": f"u{n}", "item": "novel"} for n in range(3)])
    assert_frame_equal(*(each.recommend_many(exact.users, 400) for each in (exact, indexed)))


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        ),
    ],
)
def test_shortlisting_with_pytorch_gives_the_same_lists(fitted, device):
    recommender = fitted("lightgcn")
    recommender.update([{"user": "u1", "item": "novel"}])
    options = {"repeats": False, "deny": recommender.items[::3]}
    usual = recommender.recommend_many([*recommender.users, "stranger"], **options)
    with accelerated(recommender.fitted.scorer.search, torch.device(device)):
        assert_frame_equal(
            recommender.recommend_many([*recommender.users, "stranger"], **options), usual
        )
    with pytest.raises(ww.WhenwhereError, match="Unknown device"):
        recommender.recommend_many(["u1"], device="gpu")
