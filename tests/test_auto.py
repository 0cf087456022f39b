import lightgbm
import numpy as np
import polars as pl
import pytest
from conftest import QUICK

import whenwhere as ww
from whenwhere.data.geo import displaced, distance_km
from whenwhere.data.history import History
from whenwhere.data.synthetic import ZONE
from whenwhere.fitted import Coding
from whenwhere.models.auto.examples import Lesson, each_block
from whenwhere.models.auto.learning import with_trees
from whenwhere.models.auto.stages import replay_stages
from whenwhere.scorers.base import Filters, Requests
from whenwhere.scorers.blend.columns import N_OWN_SUMS, F
from whenwhere.scorers.blend.crowd import CrowdIndex
from whenwhere.scorers.blend.features import SUM_SCALE, examine
from whenwhere.scorers.blend.ranker import Ranker
from whenwhere.scorers.lookups import NEVER

CUT, PROBE = 2000, 3000


@pytest.fixture(scope="module")
def data(parts):
    _, data = Coding.start(parts.train, uses_context=True)
    return data._replace(log=data.log.take(data.log.order()))


def replayed(log, catalogue, row):
    """The candidates and features that training sees for one event of the log."""
    index = CrowdIndex(History(log, catalogue), np.empty((0, 0)), 50)
    (stage,) = replay_stages(log, index, [CUT], [], np.random.default_rng(0))
    asked = np.flatnonzero(
        (stage.questions.moments.time == log.time[row])
        & (stage.questions.moments.user == log.user[row])
    )
    (found,) = each_block(
        [Lesson(stage, stage.questions.take(asked), True)], lambda found, _: found
    )
    return found, stage.crowd.vectors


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
    index = CrowdIndex(history, vectors, 50)
    for live in (history, index):
        live.observe(data.log.take(slice(CUT, PROBE)))
    request = Requests.of(data.log.take(np.array([PROBE])), history)
    served = examine(
        index, [], request, Filters.of(1, True, np.zeros(history.n_items, bool)), np.array([NEVER])
    )
    np.testing.assert_array_equal(served.items, trained.items)
    np.testing.assert_array_equal(served.features, trained.features)


def test_features_match_plain_counts(data):
    found, _ = replayed(data.log, data.catalogue, PROBE)
    past, now = data.log.take(slice(PROBE)), data.log.take(np.array([PROBE]))
    raw = np.expm1(found.features.astype(np.float64))
    for item, x in zip(found.items, raw, strict=True):
        own = (past.item == item) & (past.user == now.user)
        hours = (now.time - past.time[own]) / 3.6e12
        assert x[F.count] == pytest.approx(SUM_SCALE * own.sum(), rel=1e-5)
        assert x[F.last_days] == pytest.approx(
            SUM_SCALE * (1 / (1 + hours / 96) ** 2).sum(), rel=1e-3, abs=1e-5
        )
        assert x[F.events] == pytest.approx((past.item == item).sum(), rel=1e-5)
        assert x[F.events_week] == pytest.approx(
            2 * ((past.item == item) & (past.time >= past.time[-1] - 7 * 864 * 10**11)).sum(),
            rel=1e-5,
        )
        assert x[F.distance] / 20 == pytest.approx(
            distance_km(now.lat, now.lon, *data.catalogue.item_place[item])[0], rel=0.01, abs=0.002
        )
        assert own.any() or not x[:N_OWN_SUMS].any()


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


@pytest.mark.parametrize("days", [140, 364 * 10])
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
    recommender.update(
        later.head(1)
    )  # the first event after a long silence must not make the rest worthless
    assert ndcg(recommender, later, place=False) > 0.9 * soon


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
        assert recommender.fitted.facts["signals"] == ["ease", "lightgcn"]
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


def test_reasons_are_true(fitted, parts):
    recommender, log, seen = fitted("auto"), parts.train.to_polars(), set()
    for ask in parts.test.to_polars().head(60).to_dicts():
        for item, _, reason in recommender.recommend(
            ask["user"], at=ask["time"], lat=ask["lat"], lon=ask["lon"]
        ).rows():
            own = log.filter(user=ask["user"], item=item)
            seen.add(reason)
            assert (own.height > 0) == (reason.startswith(("used", "often")))
            if "at this hour" in reason:
                apart = (own["time"] - ask["time"]).dt.total_seconds().to_numpy() % 86400
                assert (np.minimum(apart, 86400 - apart) <= 5400).sum() >= 3
            if reason in ("used here before", "often here at this hour"):
                assert (
                    distance_km(
                        own["lat"].to_numpy(), own["lon"].to_numpy(), ask["lat"], ask["lon"]
                    ).min()
                    < 0.5
                )
    assert len(seen) >= 5
