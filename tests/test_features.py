"""`auto`'s features against a plain reference, and its index against one built afresh."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_features import PlainClock, counted, events_of, plain_features, tf_idf

import whenwhere as ww
from whenwhere.data.coding import Coding
from whenwhere.data.history import History
from whenwhere.data.log import DAY, HOUR, NO_OFFSET, NO_TIME, Catalogue, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference import lookups
from whenwhere.inference.lookups import NEVER
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.inference.scorers.counting import Popularity
from whenwhere.models.auto.clock import Pace
from whenwhere.models.auto.collector import Collector
from whenwhere.models.auto.crowd_events import PERIOD, Counting
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.feature_table import EXTRAS, FeatureLayout, as_markdown
from whenwhere.models.auto.type_features import type_groups
from whenwhere.util.arrays import unit_rows
from whenwhere.util.jit import kernel


@pytest.fixture(scope="module")
def world():
    """A generated log with everything that a feature can rest on, and ten days missing."""
    rng, users, items, size = np.random.default_rng(0), 24, 30, 640
    seconds = np.sort(rng.integers(50 * 86_400, size=size // 2))
    seconds += (seconds > 30 * 86_400) * 10 * 86_400
    trip = np.sort(rng.integers(len(seconds), size=size))
    item = rng.integers(items - 1, size=size)  # the last is never used
    place = (
        np.array([40.75, -73.98])
        + rng.normal(0, 0.004, (items, 2)) * np.where(np.arange(items) % 6, 1, 12)[:, None]
    )
    types = ["view", "cart", "buy", "share", "dislike"]
    log = {
        "user": rng.integers(users, size=len(seconds))[trip],
        "item": item,
        "time": 1_780_000_000 + seconds[trip] + rng.integers(2, size=size) * 900,
        "lat": place[item, 0] + rng.normal(0, 0.001, size),
        "lon": place[item, 1] + rng.normal(0, 0.001, size),
        "event": rng.choice(types, size, p=[0.4, 0.25, 0.2, 0.1, 0.05]),
        "weather": rng.choice(["sun", "rain"], size),
        "device": rng.choice(["web", "app", "till"], size),
    }
    words = "red blue green large small soap tea mug lamp rug".split()
    table = {"item": np.arange(items), "lat": place[:, 0], "lon": place[:, 1]}
    table |= {name: rng.choice(["p", "q"], items) for name in "abcd"}
    table["title"] = [
        " ".join([*rng.choice(words, 3, replace=False), f"n{n}"]) for n in range(items)
    ]
    table["embedding"] = rng.normal(size=(items, 8))
    people = {"user": np.arange(users), "group": np.arange(users) % 2}
    events = ww.read(
        pl.DataFrame(log),
        tz="UTC",
        context=["weather", "device"],
        items=pl.DataFrame(table),
        users=people,
    )
    coding, data = Coding.start(events, True, ["buy"])
    history, vectors = History(*data), unit_rows(rng.normal(size=(items, 4))).astype(np.float32)
    index, codes = EventIndex(history, vectors), coding.names.categories["event"]
    return SimpleNamespace(
        log=data.log.take(data.log.order()),
        history=history,
        collector=Collector(index, [], FeatureLayout([*EXTRAS], 0), type_groups(data)),
        catalogue=data.catalogue,
        vectors=vectors,
        pace=index.pace,
        step=index.step,
        groups=type_groups(data),
        goals={codes.code("buy")},
        negative={codes.code("dislike")},
        tf_idf=tf_idf([table["title"][int(key)] for key in coding.names.items.keys]),
    )


def test_every_feature_matches_plain_python(world):
    layout, seen, everything = world.collector.layout, set(), events_of(world.log)
    for n, row in enumerate(range(200, 640, 11)):
        asked = world.log.take(np.array([row]))
        asked = asked.without(*("lat", "lon") * (n % 3 == 1), *("offset",) * (n % 5 == 2))
        before = asked.time.copy()
        earlier = [e for e in everything if e.time < before[0]]
        past = world.log.take((world.log.user == asked.user[0]) & (world.log.time < before[0]))
        if n % 10 == 4:
            asked, past = asked.without("user"), past.take(slice(0))
        spans = Spans(past, np.zeros(1, np.int64), np.array([past.size]))
        requests = Requests(asked, spans, world.history.tokens_of(asked.user), int(n % 7 == 0))
        found = world.collector.collect(requests, Filters.of(1, True, np.zeros(30, bool)), before)
        assert sorted(found.items) == [*range(30)]
        plain = plain_features(
            world, earlier, events_of(past), events_of(asked)[0], found.items.tolist(), n % 7 == 0
        )
        for features, values in zip(found.features, plain, strict=True):
            wanted = np.log1p(layout.scales * [float(values.get(name, 0)) for name in layout.names])
            wrong = np.flatnonzero(~np.isclose(features, wanted, rtol=2e-3, atol=4e-3))
            assert not [(row, layout.names[c], features[c], wanted[c]) for c in wrong]
            seen |= {name for name in layout.names if values.get(name)}
    # So no feature passed by being 0 on both sides, except that the goal, third, is never pending.
    assert {*layout.names} - seen == {"pending_2", "pending_lately_2"}


@pytest.mark.parametrize("gives_chances", [False, True])
def test_a_signal_gives_its_rank_score_spread_and_chance(world, gives_chances):
    signal = Popularity()
    signal.gives_chances = gives_chances
    signal.attach(world.history)
    layout = FeatureLayout([], 1)
    collector = Collector(world.collector.index, [signal], layout, world.groups)
    requests = Requests.of(world.log.take(np.array([0])), world.history)
    found = collector.collect(requests, Filters.of(1, True, np.zeros(30, bool)), np.array([NEVER]))
    counts = world.history.popularity.tolist()
    ranked = sorted(range(30), key=lambda item: -counts[item])
    spread = counts[ranked[4]] - counts[ranked[-1]]
    for item, features in zip(found.items, np.expm1(found.features) / layout.scales, strict=True):
        wanted = [
            1 / (ranked.index(item) + 3),
            counts[item] / spread,
            spread / (max(counts) + spread),
            counts[item] * gives_chances,
        ]
        assert features[layout.columns["signal_0"]] == pytest.approx(wanted, rel=1e-3, abs=1e-6)


def test_the_docs_list_the_features_as_they_are():
    page = (Path(__file__).parent.parent / "docs/features.md").read_text()
    assert page == as_markdown(), "Run scripts/write-features-page."
    assert {*FeatureLayout([*EXTRAS], 0).names} <= {*re.findall(r"^\| `(\w+)`", page, re.M)}


EVENT = st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 60))
CHANGE = st.one_of(st.lists(EVENT, min_size=1, max_size=8), st.integers(0, 3), st.floats(0, 1))


@given(st.lists(CHANGE, max_size=8), st.booleans(), st.sampled_from([0, 2]))
def test_the_index_is_the_same_however_events_came_and_went(changes, timed, witnesses):
    """A list is added, a whole number is a user to forget, and a fraction picks one to withdraw."""
    history, pace = History(Log.of(0), Catalogue.bare(4, 3)), Pace(HOUR, witnesses)
    index = EventIndex(history, np.empty((0, 0)), Counting(PERIOD, 2), pace, 1)
    for change in changes:
        held = history.everything()
        if isinstance(change, list):
            user, item, days = np.array(change).T
            log = Log.of(len(user), user=user, item=item, time=days * DAY * 3 // 5)
            log = log if timed else log.without("time")
            history.observe(log)
            index.observe(log)
        elif isinstance(change, int):
            index.withdraw(history.forget(change))
        elif held.size:
            index.withdraw(history.withdraw(held.take(np.array([int(change * (held.size - 1))]))))
    held = history.everything()
    events = events_of(held.take(held.order()))
    filed = index.by_item.keep(lambda rows: rows >= 0).events
    assert sorted(zip(filed.item, filed.time, filed.user, strict=True)) == sorted(
        (e.item, e.time, e.user) for e in counted(events, {-1}, 2 if timed else np.inf)
    )
    assert history.popularity.tolist() == [sum(e.item == n for e in events) for n in range(3)]
    assert history.people.tolist() == [
        len({e.user for e in events if e.item == n}) for n in range(3)
    ]
    if timed and events:
        clock = PlainClock(events, *pace)
        assert index.clock.latest(np.array([NEVER])) == [clock.latest]
        pauses = zip(index.clock.pauses.start, index.clock.pauses.end, strict=True)
        assert [*pauses] == [(start, min(end, NEVER)) for start, end in clock.pauses]


@kernel
def compiled_twins(log, degrees):
    values = np.empty((len(log.user), 2))
    cells = np.empty((len(log.user), 2), np.int64)
    for row in range(len(values)):
        values[row] = lookups.hour_of(log, row), lookups.occasions_of(log, row)
        cell = lookups.cell_at(log.lat[row], log.lon[row], degrees)
        cells[row] = cell, lookups.bucket(cell)
    return values, cells


@given(
    st.integers(-9 * 10**18, 9 * 10**18) | st.just(NO_TIME),
    st.integers(-50_400, 50_400) | st.just(NO_OFFSET),
    st.tuples(st.floats(-90, 90), st.floats(-180, 180)) | st.just((np.nan, np.nan)),
    st.sampled_from([0.005, 0.1]),
)
def test_compiled_twins_agree_with_numpy(time, offset, place, degrees):
    from whenwhere.data.contexts import cell_of

    offset = NO_OFFSET if time == NO_TIME else offset
    log = Log.of(1, time=[time], offset=[offset], lat=place[:1], lon=place[1:], weight=[3])
    values, cells = compiled_twins(log, degrees)
    np.testing.assert_allclose(values[0], [log.hour_of_week()[0], log.occasions[0]], rtol=1e-12)
    cell = cell_of(log.lat, log.lon, degrees)
    assert cells[0].tolist() == [cell[0], lookups.buckets_of(cell)[0]]
