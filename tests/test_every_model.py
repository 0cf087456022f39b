"""What every registered model must do."""

import numpy as np
import polars as pl
import pytest
from conftest import QUICK, private_places
from polars.testing import assert_frame_equal

import whenwhere as ww
from whenwhere.models import REGISTRY

pytestmark = pytest.mark.parametrize("name", REGISTRY)


@pytest.fixture(scope="module")
def requests(parts):
    """With and without time and place, and one from a stranger."""
    table = parts.test.to_polars().select("user", "time", "lat", "lon").head(40)
    row = pl.int_range(pl.len())
    return table.with_columns(
        pl.when(row % 3 > 0).then(pl.col("lat", "lon")),
        pl.when(row % 4 > 0).then("time"),
        user=pl.when(row == 5).then(pl.lit("stranger")).otherwise("user"),
    )


def test_the_same_seed_gives_the_same_lists(name, saved, parts, requests):
    again = ww.fit(parts.train, name, settings=QUICK.get(name))
    assert_frame_equal(again.recommend_many(requests), saved(name)[1].recommend_many(requests))


def test_saving_changes_nothing(name, saved, fitted, parts, requests, tmp_path):
    recommender = fitted(name)
    assert_frame_equal(
        recommender.recommend_many(requests), saved(name)[1].recommend_many(requests)
    )
    recommender.update(parts.test)
    recommender.update([{"user": "u1", "item": "novel"}, {"user": "newcomer", "item": "v3"}])
    recommender.save(tmp_path / "later.ww")
    assert_frame_equal(
        ww.load(tmp_path / "later.ww").recommend_many(requests),
        recommender.recommend_many(requests),
    )


@pytest.mark.parametrize("repeats", [True, False])
def test_single_and_batch_agree(name, fitted, requests, repeats):
    recommender = fitted(name)
    batch = recommender.recommend_many(requests, 8, repeats=repeats)
    assert batch.columns == ["request", "user", "rank", "item", "score", "reason"]
    for n, row in enumerate(requests.to_dicts()):
        single = recommender.recommend(
            row["user"], 8, at=row["time"], lat=row["lat"], lon=row["lon"], repeats=repeats
        )
        assert single["item"].to_list() == batch.filter(request=n)["item"].to_list()
        assert single["score"].is_sorted(descending=True)


def test_no_requests_give_no_lists(name, fitted, requests):
    recommender = fitted(name)
    assert_frame_equal(
        recommender.recommend_many(requests.clear()), recommender.recommend_many(requests).clear()
    )


def test_filters_hold(name, fitted, parts):
    recommender = fitted(name)
    had = {*parts.train.to_polars().filter(user="u1")["item"]}
    private = private_places(parts.train.to_polars())

    def offered_to(user):
        return {item for item in recommender.items if private.get(item, user) == user}

    first, second, third = recommender.recommend("u1", 3, repeats=False)["item"]
    recommender.retire([first])
    rest = recommender.recommend("u1", 1000, repeats=False, deny=[second, "no such item"])["item"]
    assert sorted(rest) == sorted(offered_to("u1") - had - {first, second})
    allowed = recommender.recommend(
        "u1", 5, repeats=False, allow=[first, third, min(had), "no such item"]
    )
    assert allowed["item"].to_list() == [third]
    pairs = pl.DataFrame({"user": ["u1", "stranger"], "item": [second, third]})
    lists = recommender.recommend_many(["u1", "stranger", "u2"], 1000, repeats=True, deny=pairs)
    missing = [
        offered_to(user) ^ {*lists.filter(user=user)["item"]} for user in ("u1", "stranger", "u2")
    ]
    assert missing == [{second}, {third}, set()]


def test_it_learns_planted_structure(name, fitted, parts):
    def ndcg(recommender):
        return ww.evaluate(recommender, parts.test, 10, per="moment").metrics["ndcg"]

    chance = sum(1 / np.log2(rank + 1) for rank in range(1, 11)) / 360
    assert ndcg(fitted(name)) > (3 * chance if name == "popular" else 2 * ndcg(fitted("popular")))


def test_a_stranger_gets_popular_items(name, fitted, parts):
    lists = fitted(name).recommend("stranger", 5)
    assert all("popular" in reason for reason in lists["reason"])
    counts = parts.train.to_polars()["item"].value_counts()
    assert counts.join(lists, "item")["count"].mean() > 2 * counts["count"].mean()


def test_new_users_and_items_count_at_once(name, fitted, parts):
    recommender = fitted(name)
    own = parts.train.to_polars().filter(user="u1").drop("offset")
    recommender.update(own.with_columns(user=pl.lit("twin")))
    twin = recommender.recommend("twin", 10, repeats=True)["item"]
    if name != "popular":
        assert len({*twin} & {*recommender.recommend("u1", 10, repeats=True)["item"]}) >= 4
        assert twin.to_list() != recommender.recommend("stranger", 10)["item"].to_list()
    recommender.update([{"user": "twin", "item": "novel"}])
    assert "novel" in recommender.recommend("u2", 1000)["item"]
    assert not {*own["item"], "novel"} & {
        *recommender.recommend("twin", 1000, repeats=False)["item"]
    }


def test_a_history_in_the_request_leaves_no_trace(name, fitted, parts):
    recommender, items = fitted(name), parts.train.to_polars().filter(user="u1")["item"]
    before = recommender.recommend("visitor")
    lists = recommender.recommend(history=[*items, "no such item"], repeats=False)
    assert lists.height == 10
    assert not {*items} & {*lists["item"]}
    assert_frame_equal(recommender.recommend("visitor"), before)


def test_batching_of_updates_does_not_matter(name, fitted, parts, requests):
    at_once, in_steps = fitted(name), fitted(name)
    at_once.update(parts.test)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(parts.test)), 7):
        in_steps.update(parts.test.take(rows))
        in_steps.recommend("u1")
    assert_frame_equal(in_steps.recommend_many(requests), at_once.recommend_many(requests))


def test_forgetting(name, fitted, tmp_path):
    recommender = fitted(name)
    assert recommender.forget("u149")
    assert not recommender.forget("u149")
    assert_frame_equal(recommender.recommend("u149"), recommender.recommend("stranger"))
    recommender.save(tmp_path / "model.ww")
    assert b'"u149"' not in (tmp_path / "model.ww").read_bytes()
    assert_frame_equal(ww.load(tmp_path / "model.ww").recommend("u1"), recommender.recommend("u1"))


def test_similar_items_are_from_the_same_district(name, fitted, generated, parts):
    recommender, district = fitted(name), dict(generated.items.select("item", "district").rows())
    same = []
    for item in parts.train.to_polars()["item"].value_counts(sort=True)["item"][:20]:
        found = recommender.similar(item, 5)["item"]
        assert item not in found
        same += [district[other] == district[item] for other in found]
    assert np.mean(same) > 0.5  # a quarter by chance


DEGENERATE = {
    "one event": (["a"], ["x"], [0]),
    "one user": (["a"] * 30, [f"i{n % 7}" for n in range(30)], range(30)),
    "one item": ([f"u{n}" for n in range(30)], ["x"] * 30, range(30)),
    "one instant": ([f"u{n % 6}" for n in range(30)], [f"i{n % 7}" for n in range(30)], [0] * 30),
    "a user with everything": (
        ["a"] * 20 + [f"u{n}" for n in range(20)],
        [f"i{n % 20}" for n in range(40)],
        range(40),
    ),
}


@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_logs_give_lists(name, case):
    users, items, hours = DEGENERATE[case]
    log = {"user": users, "item": items, "time": [1_700_000_000 + 3600 * hour for hour in hours]}
    brief = {"epochs": 1} if "epochs" in QUICK.get(name, {}) else None
    recommender = ww.fit(log, name, settings=brief)
    lists = recommender.recommend(users[0], 50, repeats=True)
    assert sorted(lists["item"]) == sorted({*items})
    assert lists["score"].is_finite().all()
    had = {item for user, item in zip(users, items, strict=True) if user == users[0]}
    assert {*recommender.recommend(users[0], 50, repeats=False)["item"]} == {*items} - had
