from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
import torch
from conftest import QUICK

import whenwhere as ww
from whenwhere.data.coding import Coding
from whenwhere.data.geo import displaced
from whenwhere.data.history import History
from whenwhere.data.log import HOUR
from whenwhere.data.synthetic import ZONE
from whenwhere.inference.lookups import NEVER
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.models.auto.clock import Pace
from whenwhere.models.auto.collector import Collector
from whenwhere.models.auto.crowd_events import PERIOD, Counting
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.feature_table import FeatureLayout
from whenwhere.models.auto.network import Network
from whenwhere.models.auto.ranker import Ranker
from whenwhere.models.auto.scorer import Kind
from whenwhere.models.auto.training.boosting import with_trees
from whenwhere.models.auto.training.examples import Examples, each_block
from whenwhere.models.auto.training.network import gradients, learn_network
from whenwhere.models.auto.training.samples import Sample
from whenwhere.models.auto.training.stages import replay_stages

CUT, PROBE = 2000, 3000


@pytest.fixture(scope="module")
def data(parts):
    _, data = Coding.start(parts.train, uses_context=True)
    return data._replace(log=data.log.take(data.log.order()))


def collector_of(history, vectors):
    index = EventIndex(history, vectors, Counting(PERIOD, 20), Pace(HOUR, 5), 50)
    return Collector(index, [], FeatureLayout(["profile"], 0), np.zeros(0))


def replayed(log, catalogue, row):
    """The candidates and features that training sees for one event of the log."""
    collector = collector_of(History(log, catalogue), np.empty((0, 0)))
    (stage,) = replay_stages(log, collector, [CUT], np.random.default_rng(0))
    asked = stage.ground_truth.asked
    truth = stage.ground_truth.take(
        np.flatnonzero((asked.time == log.time[row]) & (asked.user == log.user[row]))
    )
    own = stage.cut_offs(truth.asked), np.empty((1, 0), np.int32), np.ones(1, bool)
    (found,) = each_block([Sample(stage, Kind("any", True), truth, *own)], lambda found, _: found)
    return found, stage.collector.index.vectors


def test_changing_later_events_changes_no_earlier_feature(data):
    log, rng = data.log, np.random.default_rng(0)
    item, user, lat = log.item.copy(), log.user.copy(), log.lat.copy()
    item[PROBE:], user[PROBE + 1 :], lat[PROBE + 1 :] = (
        rng.permutation(item[PROBE:]),
        rng.permutation(user[PROBE + 1 :]),
        40.7,
    )
    changed = log._replace(item=item, user=user, lat=lat).take(slice(4500))
    for row in (CUT, 2500, PROBE):
        before, after = (replayed(version, data.catalogue, row)[0] for version in (log, changed))
        np.testing.assert_array_equal(before.items, after.items)
        np.testing.assert_array_equal(before.features, after.features)
        assert (before.features > 0).any(axis=0).sum() > 70


def test_training_and_serving_see_the_same_features(data):
    trained, vectors = replayed(data.log, data.catalogue, PROBE)
    history = History(data.log.take(slice(CUT)), data.catalogue)
    collector = collector_of(history, vectors)
    for live in (history, collector.index):
        live.observe(data.log.take(slice(CUT, PROBE)))
    request = Requests.of(data.log.take(np.array([PROBE])), history)
    served = collector.collect(
        request, Filters.of(1, True, np.zeros(history.n_items, bool)), np.array([NEVER])
    )
    np.testing.assert_array_equal(served.items, trained.items)
    np.testing.assert_array_equal(served.features, trained.features)


def test_trees_score_as_lightgbm_does():
    rng = np.random.default_rng(0)
    table = rng.random((2000, 3), np.float32)
    linear = Ranker.linear({"a": 1.0, "b": 0.0, "c": -1.0}).bind(["a", "b", "c"])
    inputs = np.column_stack([table, linear.linear_score(table)])
    parameters = {"max_depth": 6, "num_leaves": 20, "verbosity": -1}
    booster = lightgbm.train(
        parameters, lightgbm.Dataset(inputs, np.sin(9 * table[:, 1]) * inputs[:, 3]), 15
    )
    ranker = with_trees(linear, booster.dump_model()["tree_info"]).bind(["a", "b", "c"])
    np.testing.assert_allclose(
        ranker.score(table, np.arange(0, 2001, 50)),
        inputs[:, 3] + booster.predict(inputs),
        atol=1e-5,
    )


def torch_network(inputs, first, second, last):
    for layer in (first, second):
        inputs = torch.nn.functional.hardswish(inputs @ layer[:-1] + layer[-1])
    return inputs @ last


def test_the_network_scores_and_learns_as_pytorch_does():
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(shape, np.float32) for shape in ((8, 6), (7, 3), (3,))]
    theirs = [torch.tensor(weight, requires_grad=True) for weight in weights]
    table, bounds = rng.standard_normal((40, 6), np.float32), np.arange(0, 41, 10)
    linear = Ranker.linear(dict(zip("fedcba", range(6), strict=True))).bind([*"abcdef"])
    inputs = np.column_stack([table[:, ::-1], table @ np.arange(6, dtype=np.float32)[::-1]])

    limits = np.repeat([[-1.5], [2]], 7, axis=1).astype(np.float32)
    ranker = replace(linear, network=Network(limits, *weights)).bind([*"abcdef"])
    added = torch_network(torch.tensor(inputs).clamp(-1.5, 2), *theirs).detach().numpy()
    np.testing.assert_allclose(ranker.score(table, bounds), inputs[:, -1] + added, atol=1e-4)

    wanted, base = rng.random((2, 40), np.float32) ** 4
    scores = torch_network(torch.tensor(inputs), *theirs) + torch.tensor(base)
    (-scores.view(4, 10).log_softmax(1).flatten() @ torch.tensor(wanted)).backward()
    ours = gradients(weights, Examples(bounds, inputs, wanted, base))
    for slope, weight in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(slope, weight.grad, rtol=1e-3, atol=1e-3)


def test_the_network_learns_what_no_linear_score_can():
    rng = np.random.default_rng(0)
    table = rng.random((4000 * 5, 2), np.float32) * 10 + 50
    best = np.abs(table[:, 0] - table[:, 1]).reshape(-1, 5).argmin(axis=1)
    wanted, bounds = np.eye(5, dtype=np.float32)[best].ravel(), np.arange(0, len(table) + 1, 5)
    linear = Ranker.linear({"a": 0.01, "b": 0.0}).bind(["a", "b"])
    examples = Examples(bounds[:3001], table[:15_000], wanted[:15_000], 0 * wanted[:15_000])
    ranker = replace(linear, network=learn_network(linear, examples, 16, rng)).bind(["a", "b"])
    assert (ranker.score(table, bounds).reshape(-1, 5).argmax(axis=1) == best)[3000:].mean() > 0.9


def ndcg(recommender, test, **options):
    return ww.evaluate(recommender, test, 10, **{"per": "moment"} | options).metrics["ndcg"]


@pytest.mark.parametrize(
    "options", [{}, {"place": False}, {"repeats": False}, {"repeats": False, "place": False}]
)
def test_it_beats_the_single_models_on_every_kind_of_request(fitted, parts, options):
    others = [
        ndcg(fitted(name), parts.test, **options) for name in ("most-used", "ease", "lightgcn")
    ]
    assert ndcg(fitted("auto"), parts.test, **options) > max(others)


@pytest.mark.parametrize("days", [112, 364 * 10])
def test_it_still_ranks_long_after_the_log_ends(fitted, parts, days):
    recommender, test = fitted("auto"), parts.test.to_polars().drop("offset")
    later = test.with_columns(
        time=(
            pl.col("time").dt.convert_time_zone(ZONE).dt.replace_time_zone(None)
            + pl.duration(days=days)
        )
    )
    soon = ndcg(recommender, test, place=False)
    assert ndcg(recommender, later, place=False) > 0.95 * soon


def test_raw_venue_positions_are_not_learnt_as_a_law(generated):
    raw = generated.events.drop("lat", "lon").join(
        generated.items.select("item", "lat", "lon"), "item", maintain_order="left"
    )
    recommender = ww.fit(
        ww.read(raw[:5000], tz=ZONE, items=generated.items), settings=QUICK["auto"]
    )
    test = raw[5000:]
    lat, lon = displaced(
        test["lat"].to_numpy(), test["lon"].to_numpy(), np.full(1000, 0.1), np.random.default_rng(0)
    )
    assert ndcg(recommender, test.with_columns(lat=lat, lon=lon)) > 0.9 * ndcg(recommender, test)


def test_without_times_it_learns_from_held_out_events(generated):
    train, valid, test = ww.split(
        ww.read(generated.events.select("user", "item").unique(maintain_order=True))
    )
    for given in (None, valid):
        recommender = ww.fit(train, valid=given)
        assert recommender.fitted.facts["signals"] == ["ease", "lightgcn", "svd-gcn"]
        assert recommender.fitted.scorer.history.popularity.sum() == len(train)
        assert ndcg(recommender, test, per="user") > 2 * ndcg(
            ww.fit(train, "popular"), test, per="user"
        )


def test_a_named_model_becomes_a_signal(parts, tmp_path):
    recommender = ww.fit(parts.train, settings=QUICK["auto"] | {"signals": "ease,mf"})
    assert {"signal_0_rank", "signal_1_score"} <= {
        *recommender.fitted.scorer.rankers["new"].features
    }
    recommender.update(parts.test)
    recommender.save(tmp_path / "model.ww")
    assert ww.load(tmp_path / "model.ww").recommend("u1").equals(recommender.recommend("u1"))


def test_it_says_how_good_it_is_or_that_the_log_is_too_small(parts, capsys):
    ww.fit(parts.train, settings={"requests": 500, "trees": 0})
    assert "The best simple rule, used at this hour, gets" in capsys.readouterr().err
    recommender = ww.fit(parts.train.take(np.arange(120)))
    assert "too small" in capsys.readouterr().err
    assert recommender.recommend("u1").height == 10
