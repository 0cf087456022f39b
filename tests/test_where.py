"""`where` and `fields`, against plain Python over the same table."""

import json
import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import whenwhere as ww
from whenwhere.data.attributes import Attributes
from whenwhere.data.labels import Labels
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.inference.where import failing

ITEMS = {
    "item": ["a", "b", "c", "d"],
    "Title": ["Mug | blue", "Salt, pepper", "Tote", None],
    "price": [2.95, 5.0, 12.5, None],
    "stock": [0, 10, 9, None],
    "in_stock": [False, True, True, None],
    "added": [date(2026, 1, 4), date(2026, 2, 1), date(2025, 12, 31), None],
    "sold_at": [datetime(2026, 1, 4, 8, 30), datetime(2026, 1, 4), datetime(2026, 1, 5), None],
    "code": ["007", "7", "1E5", None],
}
LISTS = {"tags": [["red", "sale"], ["red"], [], None], "sizes": [[38, 40], [44], [], None]}
TESTS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def fit(items, **options):
    log = {"user": ["u"] * 4, "item": ["a", "b", "c", "d"]}
    return ww.fit(ww.read(log, items=items, **options), "popular")


def passing(recommender, where):
    return "".join(sorted(recommender.recommend(k=100, where=where)["item"]))


@pytest.fixture(scope="module", params=["frame", "csv"])
def shop(request, tmp_path_factory):
    """The same items, typed or as text, after a save and a load."""
    folder, table = tmp_path_factory.mktemp("where"), pl.DataFrame(ITEMS | LISTS)
    if request.param == "csv":
        joined = pl.col(*LISTS).cast(pl.List(pl.String)).list.join("|")
        table.with_columns(joined).write_csv(table := folder / "items.csv")
    fit(table).save(folder / "m.ww")
    return ww.load(folder / "m.ww")


def test_six_operators_on_every_type(shop):
    for name, cells in (ITEMS | LISTS).items():
        if name in ("item", "code"):
            continue
        values = [cell if isinstance(cell, list) else [cell] * (cell is not None) for cell in cells]
        for bound in {value for some in values for value in some}:
            for sign, test in TESTS.items():
                if name == "tags" and sign != "=" and shop.item("b")["attributes"][name] == "red":
                    continue  # text such as red|sale is put in alphabetical order whole
                wanted = {
                    i
                    for i, some in zip("abcd", values, strict=True)
                    if any(test(v, bound) for v in some)
                }
                assert {*passing(shop, f"{name}{sign}{bound}")} == wanted, (name, sign, bound)
                if sign == "=":
                    assert {*passing(shop, {name: bound})} == wanted
                    assert {*passing(shop, f"{name} != {bound}")} == {*"abcd"} - wanted


def test_conditions_combine(shop):
    for where, wanted in [
        ("in_stock!=false", "bcd"),
        (["price<=5", "price>2.95"], "b"),
        (["stock=0", "Stock=9"], "ac"),
        (["stock!=0", "stock!=9"], "bd"),
        (["stock=0", "stock=9", "instock=yes"], "c"),
        ({"stock": list(range(1, 20))}, "bc"),
        ({"stock": []}, ""),
        ([], "abcd"),
        ("title=pepper", "b"),
        ("title=blue", "a"),
        ("code=007", "a"),
        ("sold_at=2026-01-04", "ab"),
        ("sold_at>2026-01-04", "c"),
        ("added>=2026-01-04T23:00", "ab"),
        ("added<now", "abc"),
        ({"added": np.array(["2026-01-04"], "datetime64[ns]")}, "a"),
    ]:
        assert passing(shop, where) == wanted, where


def test_mistakes_are_errors(shop):
    for where, message in [
        ("prize<5", "Did you mean 'price'"),
        ("price=<5", "Unknown operator '=<'"),
        ("price==5", "Unknown operator"),
        ("price~=5", "Unknown operator"),
        ("price 5", "conditions such as"),
        (5, "conditions such as"),
        ("price<=", "has no value"),
        ("price<=cheap", "holds numbers"),
        ("price=nan", "holds numbers"),
        ("stock=true", "holds numbers"),
        ("in_stock=maybe", "holds true or false"),
        ("in_stock<3", "holds true or false"),
        ("added>soon", "holds dates"),
        ("added>5", "holds dates"),
        ("title<5", "holds text"),
        (["price<5"] * 51, "may hold 50 conditions"),
        ({"price<=": 5}, "holds an operator"),
        ({"price": {"max": 5}}, "holds numbers"),
        ({"title": None}, "holds text"),
    ]:
        with pytest.raises(ww.WhenwhereError, match=message):
            shop.recommend(where=where)


def test_fields_come_back_as_given_and_typed(shop):
    names = list(ITEMS)[1:]
    wanted = pl.DataFrame(ITEMS)
    assert shop.recommend(fields=names).drop("score", "reason").equals(wanted)
    assert shop.recommend_many(["new"], fields=",".join(names)).select(*ITEMS).equals(wanted)
    assert shop.describe(["a", "b", "c", "d"], names).schema == wanted.schema
    assert shop.item("d") == {"item": "d", "retired": False, "attributes": {}}
    assert shop.item("a")["attributes"].items() >= wanted.drop("item").row(0, named=True).items()
    with pytest.raises(ww.WhenwhereError, match="Unknown item attribute 'colour'"):
        shop.recommend(fields=["colour"])


def test_fields_never_replace_a_list_s_own_columns():
    recommender = fit([{"item": "a", "score": 4.5, "lat": 40.7, "lon": -74}])
    row = recommender.recommend(fields=["score", "lat"]).row(0, named=True)
    assert row == {"item": "a", "score": 1, "reason": "popular", "item_score": 4.5, "lat": 40.7}


def test_values_that_need_care():
    table = pl.DataFrame(
        {
            "item": ["a", "b", "c", "d"],
            "single": pl.Series([2.95, 3, float("nan"), 1], dtype=pl.Float32),
            "exact": [Decimal("2.95"), Decimal("3.00"), None, None],
            "barcode": [2**60, 2**60 + 1, 1, None],
            "flag": [0, 1, 1, None],
            "written": ["2,95", "1,200", "on request", "10"],
            "categories": ["Bars, Pizza, Nightlife", "Pizza, Bakeries", "Pizza", "Pizza place"],
            "starts": [datetime(2026, 1, 4, hour, tzinfo=UTC) for hour in (1, 6, 12, 23)],
            "json_time": ["2026-01-04T10:00+09:00", "2026-01-04T06:00:00Z", None, None],
        }
    )
    recommender = fit(table, tz="America/New_York")
    for where, wanted in [
        ("single<=2.95", "ad"),
        ("single=2.95", "a"),
        ("exact=2.95", "a"),
        (f"barcode={2**60}", "a"),
        ("flag!=false", "bcd"),
        ("written<=10", "ad"),
        ("written>1000", "b"),
        ("categories=Pizza", "abc"),
        ("categories=Pizza, Bakeries", "b"),
        ("starts=2026-01-03", "a"),
        ("starts>=2026-01-04T07:00", "cd"),
        ("starts<2026-01-04T06:00Z", "a"),
        ("json_time<2026-01-04", "a"),
    ]:
        assert passing(recommender, where) == wanted, where


def test_a_word_among_prices_changes_no_comparison_and_can_be_undone():
    recommender = fit(ITEMS)
    recommender.update(items=[{"item": "b", "price": "on request"}])
    assert passing(recommender, "price<=12.5") == "ac"
    assert recommender.describe(["a", "b"])["price"].to_list() == ["2.95", "on request"]
    recommender.update(items=[{"item": "b", "price": "7"}])
    assert recommender.describe(["a", "b"])["price"].to_list() == [2.95, 7]


def test_an_update_keeps_a_list_s_type():
    recommender = fit(pl.DataFrame(ITEMS | LISTS))
    recommender.update(items=[{"item": "b", "sizes": [46, 48]}, {"item": "c", "sizes": "36"}])
    assert recommender.describe(["a", "b", "c"])["sizes"].to_list() == [[38, 40], [46, 48], [36]]


CELLS = st.one_of(
    st.none(),
    st.integers(0, 3),
    st.sampled_from([0.5, "1", "x", "x|y", ["y"], [2], ["x", "z"]]),
    st.sampled_from([date(2026, 1, 4), [date(2026, 1, 5)], "2026-01-06"]),
)


@given(st.lists(st.tuples(st.sampled_from("abcde"), CELLS), min_size=1, max_size=6))
def test_filters_follow_changes_of_any_type(changes):
    labels, held = Labels(), {}
    for item, cell in [("a", 1), *changes]:
        table = Attributes(Vocabulary([item]), pl.DataFrame({"v": [cell]}), np.zeros((1, 2)))
        labels.describe(np.array(["abcde".index(item)]), table)
        held[item] = [*map(str, cell)] if isinstance(cell, list) else str(cell).split("|")
        for value in {part for parts in held.values() for part in parts} - {"None"}:
            found = np.flatnonzero(~failing(labels, f"v={value}", None, 5))
            assert {"abcde"[n] for n in found} == {i for i in held if value in held[i]}


def test_many_changes_take_no_more_room():
    recommender = fit(ITEMS)
    attribute = recommender.fitted.coding.labels.named("stock")
    ids = [f"n{n}" for n in range(500)]
    for stock in range(100, 110):
        recommender.update(items={"item": ids, "stock": [stock] * 500})
        assert recommender.recommend(k=1000, where=f"stock={stock}").height == 500
    assert attribute.version < 3000
    assert passing(recommender, "stock<100") == "abc"


def test_a_filter_on_now_is_never_remembered():
    soon = datetime.now(UTC) + timedelta(days=1)
    recommender = fit([{"item": "a", "ends": soon}])
    assert passing(recommender, "ends>now") == "a"
    assert not recommender.fitted.coding.labels.matches


@pytest.mark.parametrize("name", ["format-1/ease.ww", "format-2/indexed.ww"])
def test_released_models_keep_their_attributes(name, tmp_path):
    path = Path(__file__).parent / "saved" / name
    arrays = load_file(path)
    content = json.loads(arrays["json"].tobytes())["dict"]
    old = content["coding"]["dict"]["labels"]["dict"]
    cafe = old["codes"]["dict"]["category"]["dict"]["cafe"]
    wanted = np.flatnonzero((arrays[old["table"]["array"]] == cafe).any(axis=1))
    wanted = {content["items"]["list"][0][n] for n in wanted}
    ww.load(path).save(tmp_path / "again.ww")
    for recommender in (ww.load(path), ww.load(tmp_path / "again.ww")):
        found = recommender.recommend(k=1000, where="category=cafe", fields="category")
        assert {*found["item"]} == wanted & {*recommender.items} != set()
        assert {*found["category"]} == {"cafe"}
