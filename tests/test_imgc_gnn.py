import numpy as np
import polars as pl
import pytest
import torch
from conftest import QUICK

import whenwhere as ww
from whenwhere.data.coding import Coding
from whenwhere.data.synthetic import ZONE
from whenwhere.models.imgc_gnn.counts import N_COUNTS
from whenwhere.models.imgc_gnn.graphs import build_graphs
from whenwhere.models.imgc_gnn.model import ImgcGnn
from whenwhere.models.imgc_gnn.network import NodeTower, Prediction

SETTINGS = QUICK["imgc-gnn"]


def ndcg(recommender, test, **options):
    return ww.evaluate(recommender, test, 10, **{"per": "context"} | options).metrics["ndcg"]


def test_the_tower_follows_eq_7_to_10_and_serving_matches_it_for_cold_nodes(parts):
    _, data = Coding.start(parts.train, uses_context=True)
    side = build_graphs(ImgcGnn(interactions=False), data, np.random.default_rng(0)).sides[2]
    tower = NodeTower(side, 6, 2, interactions=False).eval().requires_grad_(False)
    tower.token_embeddings *= 10
    fresh, cold = tower.draw(0)
    final, states = tower(tower.codes(cold), None, fresh, cold)
    for node in np.flatnonzero(side.activity)[:5]:
        own, others = (
            states[0][node],
            [states[0][other] for other in side.neighbours[node] if other >= 0],
        )
        logits = torch.stack(
            [(own * other) @ torch.tanh(tower.low[0](torch.cat([own, other]))) for other in others]
        )
        torch.testing.assert_close(
            states[1][node],
            torch.tanh(tower.high[0](own + logits.softmax(0) @ torch.stack(others))),
        )
    assert cold.any()
    np.testing.assert_allclose(
        tower.frozen(states).embed(side.tokens[cold]), final[cold], atol=1e-5
    )


@pytest.mark.parametrize("hidden", [5, 32])
def test_the_split_head_is_a_plain_mlp(hidden):
    head = Prediction(4, hidden, shortcuts=True, counts=True).requires_grad_(False)
    asking, items, totals, counts = (
        torch.randn(1, 9),
        torch.randn(300, 4),
        torch.rand(300, 2),
        torch.rand(300, N_COUNTS),
    )
    first = head.first(
        torch.cat(
            [asking[:, :8].expand(300, 8), items, counts, asking[:, 8:].expand(300, 1), totals], 1
        )
    )
    plain = head.last(head.second(first[:, :-1].relu()).relu())[:, 0] + first[:, -1]
    product = items @ (asking[0, :4] + asking[0, 4:8])
    torch.testing.assert_close(
        head(asking, items, totals, torch.arange(300)[None], counts[None])[0], plain + product
    )
    served = head.frozen().upper(first.T.contiguous().numpy(), np.zeros(hidden + 1), 300)
    np.testing.assert_allclose(served, plain, atol=1e-5)


def test_lists_follow_time_and_place(fitted, parts):
    recommender = fitted("imgc-gnn")
    assert (
        ndcg(recommender, parts.test)
        > ndcg(recommender, parts.test, place=False)
        > ndcg(fitted("most-used"), parts.test)
    )
    assert 0 < recommender.fitted.scorer.implicit_share <= 0.5
    for moment in (
        {},
        {"at": "now"},
        {"lat": 40.75, "lon": -73.98},
        {"at": "2030-01-01 03:00", "lat": -33.9, "lon": 151.2},
    ):
        assert recommender.recommend("u1", **moment)["score"].is_finite().sum() == 10


def test_categorical_context_without_times(generated):
    log = generated.events.join(
        generated.items.select("item", mood="category"), "item", maintain_order="left"
    ).select("user", "item", "mood")
    recommender = ww.fit(ww.read(log, context="mood"), "imgc-gnn", settings=SETTINGS)
    category = dict(generated.items.select("item", "category").rows())
    for mood in ("bar", "gym"):
        best = recommender.recommend_many(
            recommender.users.to_frame().with_columns(mood=pl.lit(mood)), 1
        )["item"]
        assert np.mean([category[item] == mood for item in best]) > 0.8
    assert recommender.recommend("u1", context={"mood": "never seen"}).height == 10
    with pytest.raises(ww.WhenwhereError, match="Did you mean 'mood'"):
        recommender.recommend("u1", context={"mod": "bar"})


@pytest.mark.parametrize("listed", ["at fit", "by update"])
def test_items_and_users_without_events_get_real_scores(generated, listed):
    items, users = generated.items[::8], generated.users[::8]
    is_cold = (
        pl.col("item").is_in(items["item"].implode()),
        pl.col("user").is_in(users["user"].implode()),
    )
    warm = generated.events.filter(~is_cold[0], ~is_cold[1])
    tables = {"items": generated.items, "users": generated.users}
    if listed == "by update":
        tables = {
            "items": generated.items.filter(~is_cold[0]),
            "users": generated.users.filter(~is_cold[1]),
        }
    recommender = ww.fit(
        ww.read(warm, tz=ZONE, **tables), "imgc-gnn", settings=SETTINGS | {"epochs": 10}
    )
    if listed == "by update":
        recommender.update(items=items, users=users)
    chance = sum(1 / np.log2(rank + 1) for rank in range(1, 11)) / items.height
    assert ndcg(recommender, generated.events.filter(is_cold[0]), allow=items["item"]) > 3 * chance
    newcomers = generated.events.filter(is_cold[1])
    assert ndcg(recommender, newcomers, per="user") > 1.3 * ndcg(
        ww.fit(warm, "popular"), newcomers, per="user"
    )
    description = users.row(0, named=True)
    user = description.pop("user")
    assert (
        recommender.recommend(attributes=description)["item"].to_list()
        == recommender.recommend(user)["item"].to_list()
    )


@pytest.mark.parametrize(
    "change",
    [
        {"relations": "explicit"},
        {"relations": "implicit"},
        {"interactions": False},
        {"counts": False},
    ],
)
def test_ablations_learn_and_differ(parts, fitted, change):
    recommender = ww.fit(parts.train, "imgc-gnn", settings=SETTINGS | change)
    assert (
        ndcg(fitted("imgc-gnn"), parts.test)
        != ndcg(recommender, parts.test)
        > 2 * ndcg(fitted("popular"), parts.test)
    )
    if "relations" in change:
        assert recommender.fitted.scorer.implicit_share == (change["relations"] == "implicit")


def test_the_papers_recipe_lowers_the_error(parts):
    def errors(epochs):
        settings = {
            "preset": "paper",
            "dim": 16,
            "epochs": epochs,
            "patience": 0,
            "lr": 0.003,
            "weight_lr": 0.003,
        }
        return ww.count_errors(ww.fit(parts.train, "imgc-gnn", settings=settings), parts.test)

    early, late = errors(1), errors(12)
    assert late["mae"] < late["rmse"] < early["rmse"]
