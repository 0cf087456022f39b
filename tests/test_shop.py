"""What a shop asks for, on a generated shop: in Python, on the command line and over HTTP."""

import json
import threading

import numpy as np
import polars as pl
import pytest
from servers import servers

import whenwhere as ww
from whenwhere.data.synthetic_shop import generate_shop
from whenwhere.inference.query import Query

EVERY_KIND_OF_MODEL = ["popular", "most-used", "ease", "lightgcn", "imgc-gnn", "auto"]


@pytest.fixture(scope="module")
def made():
    return generate_shop(1500, 150, 200)


@pytest.fixture(scope="module")
def model(made, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    made.items.write_csv(folder / "items.csv")
    events = ww.read(made.events.filter(pl.col("quantity") > 0), items=folder / "items.csv")
    ww.fit(events, "ease", goal="buy").save(folder / "shop.ww")
    return folder / "shop.ww"


@pytest.fixture(scope="module")
def shop(model):
    return ww.load(model)


def test_the_generated_shop_is_consistent(made):
    events = made.events
    assert events.equals(generate_shop(1500, 150, 200).events)
    assert events["id"].is_unique().all()
    buys = events.filter(event_type="buy")
    assert (buys["quantity"] < 0).any()
    assert buys.group_by("basket", "item").agg(pl.col("quantity").sum())["quantity"].min() == 0
    carts = events.filter(event_type="cart")
    assert buys.join(carts, on=["basket", "item"], how="anti").is_empty()


def test_buy_again_holds_exactly_what_was_bought(shop, made):
    bought = made.events.filter(event_type="buy").select("user", "item").unique()
    lists = shop.recommend_many([*shop.users, "stranger"], 200, repeats="only")
    assert {*lists.select("user", "item").rows()} == {*bought.rows()}
    user, denied = bought.sort("user", "item").row(0)
    cheap = bought.filter(user=user).join(made.items.filter(pl.col("price") < 6), on="item")
    found = shop.recommend(user, 200, repeats="only", deny=[denied], where="price<6")
    assert {*found["item"]} == {*cheap["item"]} - {denied}
    found = shop.recommend(user, 200, repeats="only", history=[denied])
    assert {*found["item"]} == {*bought.filter(user=user)["item"]} - {denied}


@pytest.mark.parametrize("name", EVERY_KIND_OF_MODEL)
def test_every_model_has_buy_again_variety_and_an_audience(fitted, parts, name):
    recommender, log = fitted(name), parts.train.to_polars()
    users = recommender.users.head(20)
    again = recommender.recommend_many(users, 500, repeats="only")
    assert {*again.select("user", "item").rows()} == {
        *log.filter(pl.col("user").is_in(users.implode())).select("user", "item").rows()
    }
    assert "popular" not in again["reason"]

    def lists(**arguments):
        return recommender.recommend_many(users, 4, fields="category", **arguments)

    def kinds(lists):
        return lists.group_by("user").n_unique()["category"].mean()

    assert lists(diversity=0).equals(lists())
    assert kinds(lists(diversity=1)) == 4 >= kinds(lists(diversity=0.5)) >= kinds(lists())
    one = recommender.recommend(users[3], 4, fields="category", diversity=0.5)
    batch = lists(diversity=0.5).filter(user=users[3])
    assert one.drop("score").equals(batch.select("item", "reason", "category"))
    assert one["score"].is_sorted(descending=True)
    regular, item = log.group_by("user", "item").len().sort("len", "item").row(-1)[:2]
    assert recommender.audience(item, 1)["user"].to_list() == [regular]


@pytest.mark.parametrize("titled", [True, False])
def test_one_jumbo_bag_does_not_give_ten(titled):
    bags, others = [f"bag{n}" for n in range(6)], ["mug", "clock", "soap"]
    rows = [(f"u{n}", bag) for n in range(5) for bag in bags]
    rows += [(f"{item}{n}", item) for item in others for n in range(3)]
    titles = [f"Jumbo bag {n}" for n in range(6)] + others
    table = {"item": bags + others, "title": titles} if titled else None
    log = pl.DataFrame(rows, ["user", "item"], orient="row")
    recommender = ww.fit(ww.read(log, items=table), "popular")
    assert recommender.recommend(k=4)["item"].to_list() == bags[:4]
    assert recommender.recommend(k=4, diversity=1)["item"].to_list() == ["bag0", *sorted(others)]
    assert 0 < len({*recommender.recommend(k=4, diversity=0.5)["item"]} & {*others}) < 3
    assert recommender.recommend(k=4, diversity=1, allow=bags[:2]).height == 2


def test_audience_by_a_worked_example():
    rows = [
        ("lately", "tea", "buy", "2026-06-30"),
        ("long ago", "tea", "buy", "2026-03-02"),  # 120 days earlier, so it counts for a third
        ("looked", "tea", "view", "2026-06-30"),
        ("other", "soap", "buy", "2026-06-30"),
        ("averse", "tea", "dislike", "2026-06-30"),
    ]
    log = pl.DataFrame(rows, ["user", "item", "event", "time"], orient="row")
    recommender = ww.fit(log, "popular", goal="buy")
    activity, own = np.array([1, 1 / 3, 0.3, 1]), np.array([1, 1 / 3, 0.3, 0])
    curiosity = np.array([1, 1 / 3, 0, 1]) + 0.03 * activity
    wanted = own + 5 * curiosity * own.sum() / activity.sum()
    found = dict(recommender.audience("tea", repeats=True).rows())
    assert found == pytest.approx(dict(zip([row[0] for row in rows], wanted, strict=False)))
    assert {*recommender.audience("tea", repeats=False)["user"]} == {"looked", "other"}
    recommender.forget("other")
    assert recommender.audience("tea", repeats=False)["user"].to_list() == ["looked"]


def test_a_new_product_s_audience_buys_its_category(model, made):
    recommender = ww.load(model)
    recommender.update(items=[{"item": "new", "category": "Toys"}])
    toys = made.events.join(made.items, on="item").group_by("user")
    share = dict(toys.agg((pl.col("category") == "Toys").mean()).rows())
    chosen = [share[user] for user in recommender.audience("new", 10)["user"]]
    assert np.mean(chosen) > 2 * np.mean([*share.values()])


def test_similar_filters_and_never_pads(shop, made):
    everything = shop.similar("p0", 200)
    allowed = made.items.filter(pl.col("price") <= 5, "in_stock", pl.col("item") != "p10")["item"]
    found = shop.similar("p0", 5, where=["price<=5", "in_stock!=false"], deny="p10")
    assert found.equals(everything.filter(pl.col("item").is_in(allowed.implode())).head(5))
    assert shop.similar("p0", allow=[]).is_empty()
    apart = ww.fit({"user": [1, 1, 2], "item": ["x", "y", "z"]}, "popular")
    assert apart.similar("x")["item"].to_list() == ["y"]


@pytest.mark.parametrize("batch", ["answer", "recommend_many"])
def test_others_are_served_during_a_batch(model, batch, monkeypatch):
    monkeypatch.setattr("whenwhere.recommender.asking.LONG_TURN", 0.002)
    recommender, lists, sizes = ww.load(model), [], []
    users, scorer = [recommender.users[0]] * 10_000, recommender.fitted.scorer
    rank, started = scorer.rank, threading.Event()
    scorer.rank = lambda asked, *rest: (
        sizes.append(asked.size) or started.set() or rank(asked, *rest)
    )
    requests = [Query(user=user) for user in users] if batch == "answer" else users
    thread = threading.Thread(target=lambda: lists.append(getattr(recommender, batch)(requests)))
    thread.start()
    started.wait()
    with recommender.lock:
        recommender.update([{"user": "other", "item": "added meanwhile", "time": "2026-07-01"}])
        ranked = sum(sizes)
    thread.join()
    assert 0 < ranked < len(users)
    assert len(lists[0]) == len(users) * (1 if batch == "answer" else 10)


def as_json(frame):
    return json.loads(json.dumps(frame.to_dicts(), default=str))


WHERE, FIELDS = ["price<=8.95", "in_stock!=false"], ["title", "price", "in_stock", "added"]


def test_the_command_line_agrees_with_python(shop, model, cli, tmp_path):
    def printed(*words):
        return json.loads(cli(words[0], model, *words[1:], "--json").stdout)

    flags = [*(f"--where={each}" for each in WHERE), "--fields", ",".join(FIELDS)]
    shared = {"where": WHERE, "fields": FIELDS}
    again = shop.recommend("c1", 3, repeats="only", diversity=0.5, **shared)
    assert again.height
    words = ["--user", "c1", "-k", 3, "--repeats", "only", "--diversity", 0.5, *flags]
    assert printed("recommend", *words) == as_json(again)
    assert printed("recommend") == as_json(shop.recommend())
    assert printed("recommend", "--allow", "") == []
    assert printed("similar", "--item", "p0", *flags) == as_json(shop.similar("p0", **shared))
    assert printed("audience", "--item", "p0") == as_json(shop.audience("p0"))
    cli("recommend", model, "--all", "--repeats=only", *flags, "-o", "all.parquet")
    wanted = shop.recommend_many(shop.users, repeats="only", **shared)
    assert pl.read_parquet(tmp_path / "all.parquet").equals(wanted)
    assert "holds numbers" in cli("recommend", model, "--where", "price<low", status=2).stderr


def test_http_agrees_with_python(model, tmp_path):
    shop, visit = ww.load(model), {"user": "c9", "item": "home", "event_type": "buy"}
    shop.update(
        [visit | {"time": f"2026-06-0{day}"} for day in (1, 2, 3)],
        items=[{"item": "home", "title": "My flat", "lat": 51.5, "lon": -0.1}],
    )
    assert shop.audience("home", repeats=True)["user"].to_list() == ["c9"]
    shop.save(tmp_path / "served.ww")
    tokens = {"WHENWHERE_TOKEN": "f" * 20, "WHENWHERE_READ_TOKEN": "r" * 20}
    with servers() as start:
        server = start(tmp_path / "served.ww", env=tokens)
        server.headers["Authorization"] = f"Bearer {tokens['WHENWHERE_TOKEN']}"
        shared = {"where": WHERE, "fields": FIELDS}
        asked = [
            {"user": user, "repeats": repeats, "diversity": 0.5, "k": 4, **shared}
            for repeats in ("only", False)
            for user in ("c1", "stranger", "c2")
        ]
        wanted = [as_json(shop.recommend(**each)) for each in asked]
        assert [server.lists(**each) for each in asked] == wanted
        assert [each["items"] for each in server.post("/recommend", json=asked).json()] == wanted
        similar = server.get("/similar", params={"item": "p0", "deny": "p10", **shared}).json()
        assert similar["items"] == as_json(shop.similar("p0", deny="p10", **shared))
        audience = server.get("/audience?item=p0&k=3&repeats=false").json()
        assert audience["users"] == as_json(shop.audience("p0", 3, repeats=False))
        for empty in (
            server.get("/recommend?allow="),
            server.get("/similar?item=p0&allow="),
            server.post("/recommend", json={"allow": []}),
        ):
            assert empty.json() == {"items": []}
        for query in ("where=price=<5", "where=price<low", "fields=x", "diversity=2", "repeats=x"):
            assert server.get(f"/recommend?{query}").status_code == 422

        attributes = {"title": "Tea | chai, loose", "price": 2.5, "in_stock": True}
        server.put("/items/tea/1", json=attributes).raise_for_status()
        held = {"item": "tea/1", "retired": False, "attributes": attributes}
        assert server.get("/items/tea/1").json() == held
        assert [row["item"] for row in server.lists(where="price=2.5")] == ["tea/1"]
        assert server.get("/items/nothing").status_code == 404

        home = {"allow": "home", "fields": "title,lat"}
        assert server.lists(**home)[0].items() >= {"title": "My flat", "lat": 51.5}.items()

        server.headers["Authorization"] = f"Bearer {tokens['WHENWHERE_READ_TOKEN']}"
        own = shop.recommend("c9", repeats="only", deny="home")["item"][0]
        similar = server.get("/similar", params=home | {"item": own}).json()["items"]
        for (row,) in (server.lists(**home), similar):
            assert (row["item"], row["title"], row["lat"]) == ("home", None, None)
        assert [*server.lists(user="c1", fields="title")[0]] == ["item", "score", "title"]
        assert server.get("/recommend?user=c1&repeats=only").status_code == 403
        assert server.post("/recommend", json=[{}, {"repeats": "only"}]).status_code == 403
        assert server.get("/audience?item=p0").status_code == 403
