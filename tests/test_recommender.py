import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest

import whenwhere as ww
from whenwhere.data.geo import distance_km
from whenwhere.inference.query import ARGUMENTS

LOG = "user,item\na,x\na,x\na,y\nb,y\nb,y\nb,z\nc,y\n"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def test_counting_models(log):
    assert ww.fit(log, "popular").recommend("a").rows() == [
        ("y", 4, "popular"),
        ("x", 2, "popular"),
        ("z", 1, "popular"),
    ]
    assert ww.fit(log, "most-used").recommend("a").rows() == [
        ("x", 2, "used before"),
        ("y", 1, "used before"),
        ("z", 0, "popular"),
    ]


def test_repeats_follow_the_log(log, capsys):
    assert ww.fit(log, "popular").repeats
    assert "repeats on" in capsys.readouterr().err
    recommender = ww.fit(pl.read_csv(log).unique(), "popular")
    assert "repeats off" in capsys.readouterr().err
    assert recommender.recommend("a")["item"].to_list() == ["z"]


def test_ids_come_back_in_their_type(tmp_path):
    ww.fit(
        pl.DataFrame({"user": [42, 7], "item": [1, 2]}, {"user": pl.Int16, "item": pl.UInt8}),
        "most-used",
    ).save(tmp_path / "m.ww")
    recommender = ww.load(tmp_path / "m.ww")
    assert recommender.recommend("42", 1, repeats=True)["item"].equals(
        pl.Series([1], dtype=pl.UInt8), check_dtypes=True
    )
    assert recommender.recommend_many(pl.Series([42], dtype=pl.Int16)).schema["user"] == pl.Int16
    recommender.update([{"user": "42", "item": "300"}])
    assert recommender.items.to_list() == [1, 2, 300]
    assert recommender.recommend_many([]).height == 0


def test_a_file_is_counted_once_even_if_renamed_or_grown(log, tmp_path):
    recommender = ww.fit(log, "popular")
    assert recommender.update(log) == 0
    log.write_text(LOG + "d,z\n")
    assert recommender.update(log) == 1
    recommender.save(tmp_path / "m.ww")
    (tmp_path / "next.csv").write_text("user,item\nd,z")
    log.rename(tmp_path / "renamed.csv")
    recommender = ww.load(tmp_path / "m.ww")
    assert recommender.update(tmp_path / "*.csv") == 1
    (tmp_path / "next.csv").write_text("user,item\nd,zz\n")
    assert recommender.update(tmp_path / "next.csv") == 1


def test_events_that_were_read_first_are_counted_once_too(log, tmp_path):
    recommender = ww.fit(log, "popular")
    assert recommender.update(ww.read(log)) == 0
    log.write_text(LOG + "d,z\n")
    assert [recommender.update(ww.read(log)) for _ in range(2)] == [1, 0]


def test_a_bad_update_changes_nothing(fitted):
    recommender = fitted("popular")
    before = recommender.recommend("u1")
    with pytest.raises(ww.WhenwhereError, match="row 2"):
        recommender.update(
            {"user": ["new", "new"], "item": ["v1", "v1"], "time": ["2027-01-01", "soon"]}
        )
    with pytest.raises(ww.WhenwhereError, match="does not exist"):
        recommender.update({"user": ["new"], "item": ["v1"]}, items="missing.csv")
    assert recommender.recommend("u1").equals(before)
    assert "new" not in recommender.users


def test_retiring_holds_for_items_yet_to_appear(log):
    recommender = ww.fit(log, "popular")
    recommender.retire(["y", "future"])
    recommender.update([{"user": "a", "item": "future"}])
    assert recommender.recommend("a")["item"].to_list() == ["x", "z"]
    recommender.restore("y")
    assert recommender.recommend("a")["item"][0] == "y"


def test_filters_on_attributes_and_distance(fitted, generated):
    recommender, items = fitted("lightgcn"), generated.items
    lat, lon = items.select("lat", "lon").row(0)
    near = items.filter(
        distance_km(lat, lon, items["lat"].to_numpy(), items["lon"].to_numpy()) <= 0.4
    )
    # Naming every item in `allow` keeps the private ones in.
    found = recommender.recommend(
        "u1",
        500,
        lat=lat,
        lon=lon,
        within_km=0.4,
        where={"Category": ["bar", "gym"]},
        allow=items["item"],
    )
    assert (
        sorted(found["item"])
        == sorted(near.filter(pl.col("category").is_in(["bar", "gym"]))["item"])
        != []
    )
    recommender.update(
        items=[{"item": "v0", "category": "zoo|park"}, {"item": "novel", "category": "park"}]
    )
    assert {*recommender.recommend_many(["u1"], where={"category": "park"})["item"]} == {
        "v0",
        "novel",
    }


def test_distance_holds_at_the_poles_and_across_the_date_line(log):
    lat, lon = np.random.default_rng(0).uniform(-1, 1, (2, 3000)) * [[90], [180]]
    ids = np.array([f"i{n}" for n in range(len(lat))])
    recommender = ww.fit(ww.read(log, items={"item": ids, "lat": lat, "lon": lon}), "popular")
    for north, east, km in [(88, 10, 700), (-70, 179, 900), (1, -179.5, 1500), (40, 0, 12_000)]:
        found = recommender.recommend(k=3000, lat=north, lon=east, within_km=km)
        assert {*found["item"]} == {*ids[distance_km(north, east, lat, lon) <= km]} != set()


@pytest.mark.parametrize(
    "collect",
    [np.array, pl.Series, pd.Series, pd.Index, frozenset, iter, lambda v: {}.fromkeys(v).keys()],
)
def test_any_collection_serves_as_a_list(log, collect):
    items = {"item": ["x", "y", "z"], "kind": ["a", "b", "c"], "size": [1, 2, 3]}
    recommender = ww.fit(ww.read(log, items=items), "popular")

    def listed(**arguments):
        return recommender.recommend(repeats=False, **arguments)["item"].to_list()

    assert listed(where={"kind": collect(["a", "c"])}) == ["x", "z"]
    assert listed(where={"size": collect([1, 3])}) == ["x", "z"]
    assert listed(allow=collect(["x", "z"])) == ["x", "z"]
    assert listed(deny=collect(["x", "z"])) == listed(history=collect(["x", "z"])) == ["y"]
    with pytest.raises(ww.WhenwhereError, match="takes one user"):
        recommender.recommend(collect(["a", "b"]))


def test_help_shows_every_argument(log):
    recommender = ww.fit(log, "popular")
    shown = inspect.signature(recommender.recommend).parameters
    assert list(shown) == list(ARGUMENTS)
    assert [name for name in shown if shown[name].kind != shown[name].KEYWORD_ONLY] == ["user", "k"]
    assert all(f"{name}: " in recommender.recommend.__doc__ for name in ARGUMENTS)
    with pytest.raises(TypeError, match="'at'"):
        recommender.recommend_many(["a"], at="now")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 10**9}, "k must be"),
        ({"k": "5"}, "k must be"),
        ({"lat": 40.0}, "both lat and lon"),
        ({"lat": 140, "lon": 0}, "lat must be"),
        ({"at": "soon"}, "not a time"),
        ({"at": "0001-01-01"}, "outside the years"),
        ({"tz": "Mars"}, "Unknown time zone"),
        ({"context": {"weather": "rain"}}, "Unknown context column"),
        ({"where": {"colour": "red"}}, "Unknown item attribute"),
        ({"within_km": 1}, "within_km needs"),
        ({"repeats": "no"}, "repeats must be"),
        ({"diversity": 1.5}, "diversity must be"),
        ({"diversity": "0.5"}, "diversity must be"),
        ({"fields": [1]}, "fields is a list of names"),
    ],
)
def test_mistakes_in_a_request(fitted, arguments, message):
    with pytest.raises(ww.WhenwhereError, match=message):
        fitted("popular").recommend("u1", **arguments)
