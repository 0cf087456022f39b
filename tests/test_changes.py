"""Updates, cancellations, attributes, forgetting and refits, on worked examples."""

import gzip
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

import whenwhere as ww
from whenwhere.data.log import SECOND, Log
from whenwhere.recommender.serving import ServedModel
from whenwhere.server.changing import Event
from whenwhere.storage.matching import kinds_of, same_events
from whenwhere.storage.rows import UPDATE, as_rows

TABLE = [{"item": "x", "kind": "bar", "size": 1}, {"item": "y", "kind": "gym", "size": 2}]
TABLE += [{"item": "z", "kind": "bar", "size": 3}]


def on(day, user="ann", item="x", **more):
    return {"user": user, "item": item, "time": f"2026-03-{day:02d} 12:00:00"} | more


LOG = [on(1), on(2, "bob", "y"), on(3, "cat", "z")]


def days(recommender, user=None):
    return [time.day for time in recommender.events(user)["time"]]


def post(served, *events):
    counts = served.post([vars(Event(**event)) for event in events])
    served.current()
    return counts


def refit(path, log=LOG, items=TABLE, model="most-used", **options):
    events = ww.read(log, items=items, id="id" if "id" in log[0] else None)
    ww.fit(events, model, over=path, **options).save(path)
    return ww.load(path)


@pytest.fixture
def path(tmp_path):
    refit(tmp_path / "m.ww")
    return tmp_path / "m.ww"


@pytest.fixture
def served(path):
    yield (model := ServedModel(path))
    model.close()


@given(st.lists(st.integers(0, 400), max_size=8), st.lists(st.integers(0, 400), max_size=8))
def test_as_many_posts_are_matched_as_can_be(exported, posted):
    times = np.array(exported + posted, np.int64) * SECOND
    rows = as_rows(Log.of(len(times), time=times), UPDATE)
    is_post = np.arange(len(times)) >= len(exported)
    first, second = same_events(rows, kinds_of(rows), ~is_post, is_post, posted=True)
    near = np.abs(np.subtract.outer(exported, posted)) <= 60
    assert (
        len({*first}) == len({*second}) == (maximum_bipartite_matching(csr_array(near)) >= 0).sum()
    )
    assert (np.abs(times[first] - times[second]) <= 60 * SECOND).all()


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet"])
def test_overlapping_and_grown_exports_count_once(path, suffix, capsys):
    def export(*numbers):
        frame, file = pl.DataFrame([on(day) for day in numbers]), path.with_suffix(suffix)
        if suffix == ".parquet":
            frame.write_parquet(file)
        else:
            text = frame.write_csv().encode()
            file.write_bytes(gzip.compress(text) if suffix == ".csv.gz" else text)
        return file

    recommender = ww.load(path)
    added = [recommender.update(export(*some)) for some in ([4, 5, 6], [5, 6, 7], [5, 6, 7, 7, 8])]
    assert (added, days(recommender, "ann")) == ([3, 1, 2], [1, 4, 5, 6, 7, 7, 8])
    assert "Matched 2 events already held" in capsys.readouterr().err


def test_each_file_is_a_source(tmp_path):
    for name, numbers in {"a": [1, 2, 2], "b": [2, 3], "c": [1, 2, 2, 2, 4]}.items():
        pl.DataFrame([on(day) for day in numbers]).write_csv(tmp_path / f"{name}.csv")
    assert days(ww.fit(tmp_path / "*.csv", "popular")) == [1, 2, 2, 2, 3, 4]
    assert ww.fit([on(1)], "popular").update(tmp_path / "*.csv") == 5


@pytest.mark.parametrize(
    ("held", "new", "added"),
    [
        ({"id": "a"}, {"id": "a"}, 0),
        ({"id": "a"}, {"id": "b"}, 1),
        ({"id": "a"}, {}, 0),
        ({"id": "a"}, {"id": "a", "item": "y"}, 1),
        ({"id": "a"}, {"id": "a", "time": "2026-03-01 12:00:01"}, 1),
        ({"id": "a"}, {"id": "a", "time": None}, 0),
        ({"id": "a", "event": "buy"}, {"event": "BUY"}, 0),
        ({"id": "a", "event": "buy"}, {"id": "a", "event": "view"}, 1),
        ({"id": "a", "event": "buy"}, {}, 0),
        ({"id": "a"}, {"time": None}, 1),
    ],
)
def test_what_makes_two_exported_events_the_same(held, new, added):
    assert ww.fit(ww.read([on(1) | held], id="id"), "popular").update([on(1) | new]) == added


@pytest.mark.parametrize("first", ["post", "update", "fit"])
@pytest.mark.parametrize(
    ("posted", "held"),
    [
        ({"id": 7, "time": "2026-03-09 18:00"}, 1),
        ({"id": " 7.0", "time": "2026-03-09 18:00"}, 1),
        ({"id": "NULL", "event": "BUY"}, 1),
        ({"id": 8}, 2),
        ({"time": "2026-03-09 12:01:00"}, 1),
        ({"time": "2026-03-09 12:01:01"}, 2),
        ({"event": "view"}, 2),
        ({"id": "7", "event": "view"}, 1),
    ],
)
def test_what_makes_a_post_an_exported_event(tmp_path, posted, held, first):
    path, row = tmp_path / "m.ww", on(9, "dan", id=7, event="buy")
    log = [event | {"id": n, "event": "buy"} for n, event in enumerate(LOG)]
    refit(path, [*log, row] if first == "fit" else log)
    served = ServedModel(path)
    if first == "update":
        served.latest.update([row])
    reply = post(served, on(9, "dan") | posted)
    assert reply.get("matched", 0) == (first != "post" and held == 1)
    served.latest.update([row])
    assert (
        served.latest.events("dan").height == refit(path, [*log, row]).events("dan").height == held
    )
    served.close()


def test_a_matched_post_is_used_up_and_fills_in_the_export(served, path):
    post(served, on(9, lat=40.5, lon=-73.5))
    refit(path, [*LOG, on(9)], model="ease")
    served.tend_file()
    assert post(served, on(9)) == {"stored": 1, "duplicates": 0}
    assert served.latest.events("ann")["lat"].to_list() == [None, 40.5, None]


def test_a_basket_stays_and_a_retry_does_not(served, path):
    basket = [on(9, item=item, id="order") for item in "xyz"]
    assert post(served, *basket, basket[0]) == {"stored": 3, "duplicates": 1}
    for _ in range(3):  # the journal is pruned of them by now
        refit(path)
    served.tend_file()
    assert post(served, *basket) == {"stored": 0, "duplicates": 3}


def test_exported_posts_do_not_turn_repeats_on(tmp_path):
    log = [on(day, f"u{day}", item) for day in range(1, 21) for item in "xy"]
    refit(tmp_path / "m.ww", log[:30])
    post(served := ServedModel(tmp_path / "m.ww"), *log[30:])
    served.close()
    recommender = refit(tmp_path / "m.ww", log)
    assert (recommender.events().height, recommender.repeats) == (40, False)


def test_untimed_updates_are_known_by_their_files(tmp_path):
    base, more, path = tmp_path / "base.csv", tmp_path / "more.csv", tmp_path / "m.ww"
    base.write_text("user,item\nb,y\na,x\n")
    more.write_text("user,item\na,x\n")
    recommender = ww.fit(base, "popular")
    assert recommender.update(more) == recommender.update([{"user": "b", "item": "y"}]) == 1
    recommender.save(path)
    more.write_text("user,item\na,x\nc,x\n")
    for logs, held in (([base], 4), ([base], 4), ([base, more], 5), ([base, more], 5)):
        ww.fit(logs, "popular").save(path)
        assert ww.load(path).events().height == held


def test_times_in_an_update():
    recommender = ww.fit(
        {"user": [1, 1, 1], "item": [1, 2, 3], "time": [1, 9000, 20000]}, "popular"
    )
    recommender.update({"user": [1], "item": [4], "time": [20001]})
    assert recommender.events()["time"].dt.epoch("s").to_list() == [1, 9000, 20000, 20001]
    with pytest.raises(ww.WhenwhereError, match="more than a day in the future"):
        recommender.update([on(1, "new"), {"user": "new", "item": 1, "time": "2200-01-01"}])
    assert not recommender.knows("new")


ORDERS = [on(1, count=5), on(2, count=2), on(3, count=-3), on(4, count=1), on(5, "bob", count=-1)]


@pytest.mark.parametrize("way", ["read", "update", "post"])
@pytest.mark.parametrize("timed", [True, False])
def test_cancellations_take_back_the_latest_purchases_once(way, timed, tmp_path, capsys):
    orders = ORDERS if timed else [{**row, "time": None, "id": n} for n, row in enumerate(ORDERS)]
    first = orders if way == "read" else orders[:2]
    recommender = refit(tmp_path / "m.ww", first)
    if way == "post":
        served = ServedModel(tmp_path / "m.ww")
        assert post(served, *orders[2:]) == {"stored": 2, "duplicates": 0, "unmatched": 1}
        served.close()
        recommender = ww.load(tmp_path / "m.ww")
    for again in (orders, orders, orders[:2]):
        recommender.update(again)
        assert recommender.events()["count"].to_list() == [4, 1]
    assert "Skipped 1 cancellation with no earlier purchase" in capsys.readouterr().err
    assert not recommender.knows("bob")
    recommender.save(tmp_path / "m.ww")
    for log in (first, orders, first):
        assert refit(tmp_path / "m.ww", log).events()["count"].to_list() == [4, 1]


def test_read_applies_cancellations():
    assert ww.read(ORDERS).to_polars()["count"].to_list() == [4, 1]
    fractions = [on(1, count=0.3), on(2, count=-0.1), on(3, count=-0.2), on(4, item="y", count=1)]
    assert ww.read(fractions).to_polars()["item"].to_list() == ["y"]
    large = [on(1, count=74215), on(2, count=-74214)]
    assert ww.read(large).to_polars().height == 1


@pytest.mark.parametrize("goal", [None, "buy"])
@pytest.mark.parametrize(("kind", "left"), [("refund", [2, 3]), (None, [2, 3]), ("cart", [1, 3])])
def test_a_cancellation_leaves_views(goal, kind, left):
    log = [on(1, event="buy"), on(2, event="cart"), on(3, event="view"), on(1, "bob", event="buy")]
    cancellation = on(4, event=kind, count=-1)
    assert days(ww.fit([*log, cancellation], "popular", goal=goal), "ann") == left
    recommender = ww.fit(log, "popular", goal=goal)
    recommender.update([cancellation])
    assert days(recommender, "ann") == left


def test_a_cancelled_purchase_leaves_the_list():
    recommender = ww.fit([on(1), on(2, item="y"), on(3, item="y", count=74215)], "most-used")
    recommender.update([on(4, item="y", count=-74216)])
    assert recommender.recommend("ann", repeats=True).rows()[0] == ("x", 1, "used before")
    assert recommender.recommend("ann", repeats=False)["item"].to_list() == ["y"]


def test_a_refit_keeps_every_change_and_says_so(path, cli):
    pl.DataFrame(LOG).write_csv(path.with_name("log.csv"))
    pl.DataFrame([on(2, "dan"), on(9, "dan")]).write_csv(path.with_name("new.csv"))
    cli("update", path, "new.csv")
    recommender = ww.load(path)
    recommender.retire("y")
    recommender.forget("cat")
    recommender.save(path)
    said = cli("fit", "log.csv", "--model", "popular", "-o", "m.ww").stderr
    assert "Kept from m.ww: 2 events, 1 retired or restored item, 1 forgotten user." in said
    assert "The log lacks 1 kept event from within its own span" in said
    shown = json.loads(cli("inspect", path, "--json").stdout)
    assert [shown[name] for name in ("events", "users", "items", "retired_items")] == [4, 3, 2, 1]
    renamed = ww.fit(LOG, "popular", warm_start=path)
    assert (days(renamed), renamed.items.to_list()) == ([1, 2, 2, 9], ["x"])
    cli("fit", "log.csv", "--model", "popular", "-o", "m.ww", "--fresh")
    assert (days(ww.load(path)), ww.load(path).items.to_list()) == ([1, 2], ["x", "y"])


def test_kept_events_are_not_learnt_when_they_may_be_the_held_out_ones(path):
    recommender = ww.load(path)
    recommender.update([on(9)])
    refitted = ww.fit(LOG, "popular", warm_start=recommender, valid=[on(9)])
    assert (refitted.summary()["events_in_fit"], days(refitted)) == (3, [1, 2, 3, 9])


def test_a_kept_event_goes_only_when_logs_have_held_it_and_moved_on(served, path):
    post(served, on(4), on(5))
    assert days(refit(path, [*LOG, on(4)])) == days(refit(path)) == [1, 2, 3, 4, 5]
    assert days(refit(path, [on(8), on(9)])) == [5, 8, 9]


def test_a_log_of_something_else_is_refused(path):
    other = [on(1, item=f"other-{n}") for n in range(20)]
    ww.fit(other, "popular").save(path)  # nothing has changed, so nothing is at stake
    recommender = ww.load(path)
    recommender.retire("other-1")
    recommender.save(path)
    for attempt in (lambda: refit(path), lambda: ww.fit(LOG, "popular").save(path)):
        with pytest.raises(ww.WhenwhereError, match="--fresh"):
            attempt()
    assert days(refit(path, fresh=True)) == [1, 2, 3]


def test_a_damaged_model_is_replaced_only_on_purpose(served, path):
    served.forget("bob")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ww.WhenwhereError, match=r"damaged.*--fresh"):
        refit(path)
    assert days(refit(path, fresh=True)) == [1, 3]


def test_saving_undoes_nothing_that_happened_since_loading(path):
    mine, theirs = ww.load(path), ww.load(path)
    mine.retire("x")
    mine.update([on(7), on(8, "bob")])
    theirs.forget("bob")
    theirs.update([on(7), on(9), {"user": "cat", "item": "x"}])
    theirs.restore("x")
    theirs.save(path)
    for _ in range(2):
        mine.save(path)
        theirs.save(path)
    assert days(ww.load(path)) == days(mine) == [1, 3, 7, 9, 9]
    assert "x" in ww.load(path).items


def test_forgetting_keeps_out_the_past_and_lets_a_user_come_back(path):
    soon, later = ((datetime.now(UTC) + timedelta(hours=n)).isoformat() for n in (1, 2))
    recommender = ww.load(path)
    recommender.update([on(1, time=soon)])  # by a wrong clock
    recommender.forget("ann")
    past = [on(1), on(1, time=soon), on(1, time=None)]
    assert recommender.update(past, users=[{"user": "ann", "age": 30}]) == 0
    recommender.save(path)
    assert b"ann" not in path.read_bytes()
    log = [*LOG, on(1, time=soon), on(1, item="y", time=later)]
    assert refit(path, log).events("ann")["item"].to_list() == ["y"]
    ww.fit(log, "popular").save(path)
    assert ww.load(path).events("ann")["item"].to_list() == ["y"]


def test_forgetting_deletes_the_draft_of_a_killed_save(path):
    killed = "import os, sys, whenwhere; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    subprocess.run(
        [sys.executable, "-c", f"{killed} whenwhere.load(sys.argv[1]).save(sys.argv[1])", path]
    )
    assert [b"ann" in draft.read_bytes() for draft in path.parent.glob(".m.ww.*")] == [True]
    shutil.copy(path, path.with_name(".m.ww.20270104"))
    recommender = ww.load(path)
    recommender.forget("ann")
    recommender.save(path)
    assert sorted(file.name for file in path.parent.iterdir()) == [".m.ww.20270104", "m.ww"]


@pytest.mark.parametrize("way", ["python", "server"])
def test_a_forgotten_users_own_place_stays_private(tmp_path, way):
    path, visits = tmp_path / "m.ww", [on(day, "dan", "home") for day in (4, 5, 6)]
    places = [{"item": item, "lat": 40.5, "lon": -73.5} for item in ("x", "y", "z", "home")]
    if way == "python":
        recommender = refit(path, LOG + visits, places)
        recommender.forget("dan")
        recommender.save(path)
    else:
        refit(path, LOG, places)
        post(served := ServedModel(path), *visits)
        served.forget("dan")
        served.close()
    assert {*ww.load(path).recommend("stranger")["item"]} == {*"xyz"}
    for log, table in ((LOG + visits, places), (LOG, places[:3]), (LOG, places)):
        recommender = refit(path, log, table, fresh=True)
        recommender.update(items=places[3:])
        assert {*recommender.recommend("stranger")["item"]} == {*"xyz"}


def test_an_update_changes_only_the_attributes_that_it_names(path):
    recommender = ww.load(path)
    recommender.update(items=[{"item": "x", "lat": 1, "lon": 2}])
    recommender.update(items=[{"item": "x", "size": 9}, {"item": "y", "kind": None}, {"item": "w"}])
    wanted = [{"kind": "bar", "size": 9, "lat": 1, "lon": 2}, {"size": 2}, {}]
    recommender.save(path)
    for model in (recommender, refit(path)):
        assert [model.item(item)["attributes"] for item in "xyw"] == wanted
    with pytest.raises(ww.WhenwhereError, match="both lat and lon"):
        recommender.update(items=[{"item": "x", "lat": 5}])


def test_a_partial_update_leaves_the_other_tokens(fitted):
    partly, wholly = fitted("imgc-gnn"), fitted("imgc-gnn")
    made = ww.generate(6000, 150, 360)
    for role, table in (("user", made.users), ("item", made.items)):
        row, name = (
            table.row(0, named=True),
            table.drop(role, "lat", "lon", strict=False).columns[0],
        )
        other = next(value for value in table[name] if value != row[name])
        partly.update(**{f"{role}s": [{role: row[role], name: other}]})
        wholly.update(**{f"{role}s": [row | {name: other}]})
        ours, theirs, before = (
            getattr(model.holdings.history.catalogue, f"{role}_tokens")
            for model in (partly, wholly, fitted("imgc-gnn"))
        )
        assert ours.tolist() == theirs.tolist() != before.tolist()


def test_a_table_beats_a_put_only_where_it_has_changed(served, path):
    def held(model):
        return model.item("x")["attributes"]

    served.put_item("x", {"kind": "zoo"})
    served.retire("y")
    assert (
        held(refit(path)) == held(refit(path, items=None)) == held(refit(path)) == {"kind": "zoo"}
    )
    assert held(refit(path, items=[TABLE[0] | {"size": 5}, *TABLE[1:]])) == {
        "kind": "zoo",
        "size": 5,
    }
    for _ in range(2):
        recommender = refit(path, items=[TABLE[0] | {"kind": "pub"}, *TABLE[1:]])
        assert held(recommender) == {"kind": "pub", "size": 1}
    assert "y" not in recommender.items


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["", "2", "a|b", "2026-01-01"]),
)
ATTRIBUTES = st.dictionaries(
    st.sampled_from(["kind", "size", "Tags", "?"]), CELLS | st.lists(CELLS, max_size=2)
)


@settings(max_examples=10)
@example(puts=[("w", {"kind": []})])
@given(st.lists(st.tuples(st.sampled_from("xyw"), ATTRIBUTES), min_size=1, max_size=4))
def test_any_put_that_is_accepted_can_be_applied_and_refitted(tmp_path_factory, puts):
    refit(
        path := tmp_path_factory.mktemp("puts") / "m.ww",
        items=[row | {"tags": ["p", "q"]} for row in TABLE],
    )
    served = ServedModel(path)
    for item, attributes in puts:
        served.put_item(item, attributes)
        served.current()
    served.close()
    assert not served.write_problem
    vectors = pl.DataFrame(TABLE).with_columns(tags=pl.concat_list(0.5, 1.5))
    for model in (served.latest, ww.load(path), *(refit(path, items=t) for t in (vectors, None))):
        for item, attributes in dict(puts).items():
            assert (attributes.get("kind") == "a|b") <= ("kind" in model.item(item)["attributes"])
            assert (attributes.get("size") is None) <= (
                "size" not in model.item(item)["attributes"]
            )


def test_the_whole_table_in_an_update_undoes_only_its_own_kind(path):
    recommender, table = ww.load(path), pl.DataFrame(TABLE)
    recommender.update(items=[{"item": "x", "kind": "zoo"}])
    recommender.update(items=table.with_columns(size=7))
    assert recommender.item("x")["attributes"] == {"kind": "zoo", "size": 7}
    recommender.update(items=table)
    assert recommender.item("x")["attributes"] == {"kind": "zoo", "size": 1}


def test_a_released_model_and_the_journal_of_its_killed_server(tmp_path):
    for file in (Path(__file__).parent / "saved" / "format-1").glob("busy.ww*"):
        shutil.copy(file, tmp_path)
    path = tmp_path / "busy.ww"
    log = [
        on(day, user, item)
        for day, (user, item) in enumerate(
            ((u, i) for u in ("ann", "bob", "cat") for i in "xyz"), 1
        )
    ]
    posts = [("ann", "x"), ("cat", "z"), ("bob", "x"), ("dan", "y"), ("ann", "w")]

    def check(recommender):
        assert recommender.events().select("user", "item").rows() == [
            *((row["user"], row["item"]) for row in log if row["user"] != "bob"),
            *posts,
        ]
        assert sorted(recommender.items) == ["w", "x", "y"]
        assert recommender.item("y")["attributes"] == {"kind": "pool"}

    check(ww.load(path))
    served = ServedModel(path)
    assert post(served, on(9, id="p1"), on(9, "bob", id="p2"))["stored"] == 0
    exported = [
        on(1, "ann", "x", time="2026-04-01 12:00:20"),
        on(1, "bob", "y", time="2026-04-02 12:00"),
    ]
    for rows in (log, log + exported, log):
        check(refit(path, rows))
    served.close()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["busy.ww", "busy.ww.journal"]
