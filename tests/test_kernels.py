"""Compiled and vectorised building blocks against plain Python."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from whenwhere.data.log import Log
from whenwhere.data.timelines import Timelines
from whenwhere.graphs.bipartite import truncated_svd
from whenwhere.graphs.sparse import Sparse
from whenwhere.training.negatives import draw_negatives
from whenwhere.util.arrays import among, distinct
from whenwhere.util.topk import top_k


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), max_size=200), st.integers(1, 30))
def test_top_k_is_a_stable_sort(entries, k):
    scores = np.array([[score for score, _ in entries]], np.float32)
    items, _ = top_k(scores, np.array([blocked for _, blocked in entries], bool), k)
    wanted = sorted(
        (n for n, (_, blocked) in enumerate(entries) if not blocked), key=lambda n: -entries[n][0]
    )[:k]
    assert items[0].tolist() == wanted + [-1] * (k - len(wanted))


@given(st.lists(st.integers(-3, 9)), st.lists(st.integers(-3, 9)))
def test_distinct_and_among_are_set_operations(values, others):
    assert distinct(np.array(values, np.int64)).tolist() == sorted({*values})
    found = among(np.array(values, np.int64), np.array(others, np.int64))
    assert found.tolist() == [value in others for value in values]


def test_a_mask_must_be_as_long_as_its_log():
    log = Log.of(3, user=[5, 6, 7])
    assert log.take(np.array([True, False, True])).user.tolist() == [5, 7]
    with pytest.raises(IndexError):
        log.take(np.array([True, False]))


def test_negatives_are_uniform_over_what_is_missing():
    had = Sparse.of(
        sparse.csr_array(
            np.array([[1, 0, 1, 0, 0, 1], [1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0], [0] * 6])
        )
    )
    drawn = draw_negatives(had, np.repeat(np.arange(4), 6000), np.random.default_rng(0)).reshape(
        4, -1
    )
    np.testing.assert_allclose(
        np.bincount(drawn[0], minlength=6) / 2000, [0, 1, 0, 1, 1, 0], rtol=0.08
    )
    assert [{*row} for row in drawn[1:]] == [{-1}, {5}, {*range(6)}]


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 4)] * 4), max_size=12), min_size=1, max_size=6))
def test_timelines_stay_sorted_whatever_arrives(batches):
    def columns(batch):
        key, time, user, item = np.array(batch, np.int64).reshape(-1, 4).T
        return key, Log.of(len(batch), time=time, user=user, item=item)

    timelines = Timelines(*columns(batches[0]), 5)
    for batch in batches[1:]:
        timelines.add(*columns(batch))
    log, keys = timelines.everything(), timelines.spans.flat()[0]
    assert list(zip(keys, log.time, log.user, log.item, strict=True)) == sorted(
        (row for batch in batches for row in batch), key=lambda row: row[:3]
    )


def test_sparse_products_and_singular_values_match_numpy():
    matrix = sparse.random_array((60, 40), density=0.3, dtype=np.float32, rng=0).tocsr() / 8
    for width in (1, 13):
        dense = np.random.default_rng(0).random((40, width), np.float32)
        np.testing.assert_allclose(Sparse.of(matrix).times(dense), matrix @ dense, rtol=1e-5)
    left, values, right = truncated_svd(matrix, 5, np.random.default_rng(0))
    np.testing.assert_allclose(values, np.linalg.svd(matrix.toarray())[1][:5], rtol=1e-3)
    np.testing.assert_allclose(matrix @ right, left * values, atol=1e-4)
