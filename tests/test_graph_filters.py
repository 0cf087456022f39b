"""Each filter against its formula on dense matrices."""

import numpy as np
import pytest
from scipy import sparse

import whenwhere as ww
from whenwhere.graphs.item_weights import exact_weights, sparse_weights

HAD = np.random.default_rng(0).random((40, 14)) < 0.35
HAD[:, 0] = True
R = HAD.astype(np.float64)
DEGREE = R.sum(axis=0)
N = R / np.sqrt(R.sum(axis=1))[:, None] / np.sqrt(DEGREE)
V = np.linalg.svd(N)[2][:3].T


def assert_scores(model, settings, wanted):
    recommender = ww.fit(
        dict(zip(("user", "item"), HAD.nonzero(), strict=True)), model, settings=settings
    )
    lists = recommender.recommend_many(range(40), 2, repeats=True)
    np.testing.assert_allclose(lists["score"], wanted[lists["user"], lists["item"]], atol=1e-4)
    np.testing.assert_allclose(lists["score"], -np.sort(-wanted)[:, :2].ravel(), atol=1e-4)


def test_ease():
    inverse = np.linalg.inv(R.T @ R + 5 * np.eye(14))
    assert_scores(
        "ease",
        {"l2": 5, "dropout": 0, "activity": 0, "damping": 0},
        R @ (np.eye(14) - inverse / np.diag(inverse)),
    )


def test_sparse_ease_converges_to_the_exact_one():
    matrix, penalty = sparse.csr_array(HAD.astype(np.float32)), 3 + DEGREE
    np.testing.assert_allclose(
        sparse_weights(matrix, penalty, 14, sweeps=40).toarray(),
        exact_weights(matrix, penalty),
        atol=1e-5,
    )
    assert np.diff(sparse_weights(matrix, penalty, 4).tocsc().indptr).max() == 4


def test_gf_cf():
    assert_scores(
        "gf-cf", {"rank": 3}, R @ (N.T @ N + 0.3 * (V @ V.T) * np.outer(DEGREE**-0.5, DEGREE**0.5))
    )


def test_chebycf():
    nodes = np.cos((np.arange(9) + 0.5) * np.pi / 9)
    plateau = np.polyfit(nodes, 0.5 - 0.5 * np.sign(nodes) * np.abs(nodes) ** 1.5, 8)
    values, vectors = np.linalg.eigh(np.eye(14) - 2 * N.T @ N)
    smooth = vectors * np.polyval(plateau, values) @ vectors.T
    assert_scores(
        "chebycf", {"rank": 3}, R @ ((smooth + 0.2 * V @ V.T) * np.outer(DEGREE**-0.4, DEGREE**0.4))
    )


@pytest.mark.parametrize("model", ["ease", "gf-cf", "chebycf"])
def test_windows_relate_items_that_are_close_in_time(model):
    # Everyone has had all items, in order, so only time can tell them apart.
    user, item = np.divmod(np.arange(20 * 40), 40)
    log = {"user": user, "item": item, "time": 1_700_000_000 + 60 * item}
    lists = ww.fit(log, model, settings={"window": 4}).recommend(history=[20], k=3, repeats=False)
    assert (abs(lists["item"] - 20) <= 3).all()


def test_half_life_favours_what_goes_with_recent_items():
    pairs = [
        (f"{first}{n}", item, "2026-06-01")
        for first in "ab"
        for n in range(5)
        for item in (first, first * 2)
    ]
    for old, recent in ("ab", "ba"):
        rows = [*pairs, ("me", old, "2026-01-01"), ("me", recent, "2026-06-01")]
        log = [dict(zip(("user", "item", "time"), row, strict=True)) for row in rows]
        assert (
            ww.fit(log, "ease", settings={"half_life": 30}).recommend("me", 1)["item"][0]
            == recent * 2
        )
