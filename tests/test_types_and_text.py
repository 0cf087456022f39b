"""Types of event, goals, counts, and items that have only a title."""

import json

import numpy as np
import polars as pl
import pytest
from conftest import QUICK

import whenwhere as ww
from whenwhere.data.coding import Coding
from whenwhere.data.item_text import ItemText
from whenwhere.models.baselines.mb_gmn import behaviours_by_type

TYPED = pl.DataFrame(
    [
        ("a", "seen", "view"),
        ("a", "bought", "view"),
        ("a", "bought", "buy"),
        ("a", "hated", "Dislike"),
        ("a", "dropped", "remove_from_cart"),
        ("b", "other", "buy"),
        ("b", "hated", "dislike"),
        ("c", "hated", "dislike"),
        ("c", "seen", None),
    ],
    ["user", "item", "event"],
    orient="row",
).with_columns(time=1_780_000_000 + 60 * pl.int_range(pl.len()))


@pytest.mark.parametrize("name", ["auto", "popular", "most-used", "ease", "mf"])
def test_with_a_goal_only_the_goal_rules_an_item_out(name):
    def offered(goal, user="a", **arguments):
        recommender = ww.fit(
            TYPED, name, goal=goal, settings={"epochs": 1} if name == "mf" else None
        )
        return dict(recommender.recommend(user, **arguments).select("item", "reason").rows())

    assert {*offered("buy", repeats=False)} == {"seen", "dropped", "other"}
    assert {*offered(None, repeats=False)} == {"other"}
    assert "seen" not in offered("buy", "c", repeats=False)  # an event without a type is a goal
    reasons = offered("buy", repeats=True)
    assert "hated" not in reasons
    assert reasons["bought"].startswith("popular" if name == "popular" else "used")
    assert not reasons["seen"].startswith("used")


def test_negative_events_are_no_sign_of_interest(capsys):
    recommender = ww.fit(TYPED, "popular")
    assert "only as evidence: dislike, remove_from_cart" in capsys.readouterr().err
    scores = dict(recommender.recommend("nobody").select("item", "score").rows())
    assert scores == {"seen": 2, "bought": 2, "other": 1, "hated": 0, "dropped": 0}
    recommender.update([{"user": "b", "item": "hated", "event": "view"}])
    assert "hated" in recommender.recommend("b", repeats=True)["item"]


def test_a_goal_that_the_log_lacks_is_an_error():
    with pytest.raises(ww.WhenwhereError, match=r"Unknown type of event 'by'\. Did you mean 'buy'"):
        ww.fit(TYPED, "popular", goal="by")


def test_mb_gmn_gets_a_graph_for_each_type():
    coding, data = Coding.start(ww.read(TYPED.filter(user="a").head(3)), False, ["buy"])
    assert coding.names.items.keys == ["bought", "seen"]
    assert [graph.toarray().tolist() for graph in behaviours_by_type(data)] == [[[1, 1]], [[1, 0]]]


def test_a_timed_row_is_one_occasion_whatever_its_count():
    log = {"user": ["a", "a", "b"], "item": ["jar", "tea", "tea"], "quantity": [500, 1, 1]}
    assert ww.fit(log, "popular").recommend(repeats=True)["item"][0] == "jar"
    events = ww.read(log | {"time": ["2026-01-01", "2026-01-02", "2026-01-03"]})
    assert events.summary()["repeat_share"] == 0
    assert events.to_polars()["count"].to_list() == [500, 1, 1]
    assert ww.fit(events, "popular").recommend(repeats=True)["item"][0] == "tea"
    assert "often" not in "".join(ww.fit(events).recommend("a", repeats=True)["reason"])


@pytest.fixture(scope="module")
def browsing():
    """People view five items, put one of them in the cart on the way, and then buy it."""
    rng, rows = np.random.default_rng(0), []
    for visit in range(900):
        user, items, carted = rng.integers(200), rng.choice(300, 5, replace=False), rng.integers(5)
        steps = [(item, "cart" if n == carted else "view") for n, item in enumerate(items)]
        for n, (item, kind) in enumerate([*steps, (items[carted], "buy")]):
            rows.append((user, item, kind, 1_780_000_000 + 3600 * visit + 30 * n))
    return pl.DataFrame(rows, ["user", "item", "event", "time"], orient="row")


def test_auto_learns_what_each_type_leads_to(browsing):
    train, test = browsing[:4800], browsing[4800:]
    recommender = ww.fit(train, goal="buy", settings=QUICK["auto"])
    measured = ww.evaluate(recommender, test, 10, per="replay")
    assert 90 < measured.requests.height <= test.filter(event="buy").height
    assert measured.metrics["ndcg"] > 0.95


def test_the_command_evaluates_on_the_goal(browsing, cli, tmp_path):
    browsing.write_csv(tmp_path / "log.csv")
    arguments = "evaluate", "log.csv", "--model", "most-used", "--json", "--repeats"
    requests = [
        json.loads(cli(*arguments, *goal).stdout)["requests"] for goal in ([], ["--goal", "buy"])
    ]
    assert requests == [540, 90]


@pytest.mark.parametrize(
    ("one", "alike", "unlike"),
    [
        ("Red Ceramic MUGS, set of 4", "ceramic mug", "wool blanket"),
        ("Кофейная кружка", "кофейный набор", "шерстяной плед"),
        ("抹茶のチョコレート", "宇治抹茶ラテ", "ステンレス水筒"),
        ("กาแฟดำร้อน", "กาแฟเย็น", "ผ้าห่ม"),
    ],
)
def test_titles_share_terms_in_any_language(one, alike, unlike):
    terms = ItemText(["title"]).terms(pl.DataFrame({"title": [one, alike, unlike]}), 3)
    first, second, third = ({*row[row >= 0]} for row in terms)
    assert first & second
    assert not first & third


@pytest.mark.parametrize("described_by", ["title", "embedding"])
def test_a_new_item_is_found_by_its_description_alone(described_by, tmp_path):
    rng, topics = np.random.default_rng(0), ["garden", "baking", "camping", "sewing", "chess"] * 2
    topics = [f"{n}{topic}" for n, topic in enumerate(topics)]
    directions = rng.normal(size=(10, 16))

    def described(item, topic):
        title = f"{topics[topic]} {rng.choice(['large', 'small', 'blue', 'red'])} model {item}"
        vector = (directions[topic] + 0.3 * rng.normal(size=16)).tolist()
        return {"item": item, described_by: title if described_by == "title" else vector}

    user = rng.integers(400, size=5000)
    opened = 100 + np.arange(5000) // 100  # each topic's items come out one by one
    item = 10 * (opened - 100 + rng.integers(30, size=5000)) + user % 10
    log = {"user": user, "item": item, "time": 1_780_000_000 + 900 * np.arange(5000)}
    events = ww.read(
        pl.DataFrame(log).unique(["user", "item"]), items=[described(n, n % 10) for n in range(790)]
    )
    ww.fit(events, settings=QUICK["auto"]).save(tmp_path / "shop.ww")
    recommender = ww.load(tmp_path / "shop.ww")
    recommender.update(items=[described(1000 + topic, topic) for topic in range(10)])

    assert {item % 10 for item in recommender.similar(1003)["item"]} == {3}
    new = recommender.recommend_many(range(400), 1, allow=range(1000, 1010))
    assert (new["item"] % 10 == new["user"] % 10).mean() > 0.9
    offered = recommender.recommend_many(range(400), 60).filter(item=1003)["user"]
    assert len(offered) > 10
    assert (offered % 10 == 3).mean() > 0.9
    if described_by == "embedding":
        with pytest.raises(ww.WhenwhereError, match="lists of 16 numbers"):
            recommender.update(items=[{"item": 2000, "embedding": [0.5] * 9}])
        assert 2000 not in recommender.items
