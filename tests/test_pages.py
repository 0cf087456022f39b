"""The page at /, in a real browser against real servers."""

import itertools
import math
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from reports import DESK, PHONE
from servers import servers

import whenwhere as ww
from whenwhere.data.synthetic import ZONE

TOKEN, READ_TOKEN = "the full sécret token", "the secret token for lists"
MARKUP = "<img src=x onerror=document.title=1>"
BIG = 2**62 + 1  # JavaScript's numbers cannot hold these ids
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def start():
    with servers() as start:
        yield start


@pytest.fixture(scope="module")
def city(start, generated, tmp_path_factory):
    """`auto`, with a context column, and positions only in the events."""
    model = tmp_path_factory.mktemp("city") / "model.ww"
    weather = pl.when(pl.col("item").hash() % 2 == 0).then(pl.lit("rain")).otherwise(pl.lit("sun"))
    events = ww.read(
        generated.events.with_columns(weather=weather),
        tz=ZONE,
        context=["weather"],
        items=generated.items.select("item", "category"),
    )
    ww.fit(events, "auto", settings={"requests": 1500, "trees": 20}).save(model)
    return start(model)


@pytest.fixture(scope="module")
def shop(start, tmp_path_factory):
    """`most-used` behind tokens, with long numbers as ids and 6,000 items.

    User 0 has only the ten least popular items, which all lie on one spot.
    """
    model, number = tmp_path_factory.mktemp("shop") / "model.ww", np.arange(6000)
    items = pl.DataFrame(
        {
            "item": BIG + number,
            "Title": [f"Thing {n} {MARKUP}" for n in number],
            "price": number % 7,
            "lat": np.where(number < 10, 35.7, 35.6 + number % 77 / 500),
            "lon": np.where(number < 10, 139.7, 139.6 + number % 101 / 500),
        }
    )
    item = np.concatenate([number, number[10:]])
    log = pl.DataFrame({"user": BIG + np.where(item < 10, 0, 1 + item % 50), "item": BIG + item})
    first = datetime(2026, 3, 1, 20, tzinfo=UTC)
    log = log.with_columns(time=pl.Series([first + timedelta(minutes=n) for n in range(len(item))]))
    ww.fit(ww.read(log, tz="Asia/Tokyo", items=items), "most-used").save(model)
    return start(model, "--token", TOKEN, "--read-token", READ_TOKEN)


@pytest.fixture
def visit(browser):
    """Opens a server's page, from a zone that is neither the model's nor UTC."""
    context, faults = browser.new_context(timezone_id="Pacific/Honolulu"), []

    def visit(server, address="", viewport=DESK):
        page = context.new_page()
        page.set_viewport_size(viewport)
        page.on("pageerror", lambda error: faults.append(error))
        own = str(server.base_url)
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(f"{own}/{address}")
        return page

    yield visit
    context.close()
    assert faults == []


def shown(page, which="list"):
    page.wait_for_selector("#results[aria-busy=false]")
    return page.locator(f"#{which} li").evaluate_all("rows => rows.map(row => row.dataset.item)")


def listed(server, **query):
    return [row["item"] for row in server.lists(**query)]


def address(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def sign_in(page, token):
    page.fill("#token", token)
    page.press("#token", "Enter")


def markers(page):
    """The centre of each numbered marker on the screen."""
    boxes = [circle.bounding_box() for circle in page.locator(".marker circle").all()]
    return [(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes]


def test_every_control_reaches_the_model_and_lives_in_the_address(city, visit, generated):
    page = visit(city, "?user=u1")
    latest = generated.events["time"].max()  # on the city's clock
    query = {"user": "u1", "at": f"{latest:%Y-%m-%dT%H}:30"}
    assert shown(page) == listed(city, **query)
    assert f"{latest:%H}:30, local time in {ZONE}" in page.text_content("#asked")
    assert page.locator("#list .reason").all_text_contents() == [
        row["reason"] for row in city.lists(**query)
    ]

    lists = [shown(page)]
    for act, change in [
        (lambda: page.fill("#hour", "8"), {"at": f"{latest:%F}T08:30"}),
        (lambda: page.fill("#day", "2026-10-03"), {"at": "2026-10-03T08:30"}),
        (lambda: page.get_by_label("weather").select_option("sun"), {"context": "weather=sun"}),
        (lambda: page.select_option("#repeats", "false"), {"repeats": False}),
        (lambda: page.fill("#user", "u2"), {"user": "u2"}),
    ]:
        with page.expect_response("**/recommend") as reply:
            act()
        query |= change
        # Scores too, since a change may leave the order as it was.
        assert reply.value.json()["items"] == city.lists(**query)
        assert shown(page) == listed(city, **query)
        lists.append(shown(page))
    assert len({*map(tuple, lists)}) >= 4
    page.reload()
    assert shown(page) == lists[-1]
    page.go_back()
    expect(page.locator("#user")).to_have_value("u1")
    assert shown(page) == lists[-2]
    page.go_forward()

    page.fill("#lat", "40.76")
    expect(page.locator("#problem")).to_contain_text("leave both empty")
    page.fill("#lon", "-73.97")
    assert shown(page) == listed(city, **query, lat=40.76, lon=-73.97) != lists[-1]
    page.click("#clear")
    page.fill("#day", "")
    page.fill("#hour", "19")
    assert shown(page) == listed(city, **query | {"at": f"{latest:%F}T19:30"})

    before = city.get("/metrics").text  # the page's own lists are shown to no user
    page.fill("#hour", "20")
    shown(page)
    counted = re.compile(r"^whenwhere_lists_total .*", re.MULTILINE)
    assert counted.findall(city.get("/metrics").text) == counted.findall(before) != []


def test_the_plot_with_positions_only_in_events(city, visit, generated):
    page = visit(city, "?user=u1")
    best = generated.events.filter(item=shown(page)[0])
    x, y = markers(page)[0]
    page.mouse.click(x, y)
    shown(page)
    picked = [float(address(page)[name]) for name in ("lat", "lon")]
    assert picked == pytest.approx([best["lat"].median(), best["lon"].median()], abs=3e-4)
    assert page.input_value("#lat") == address(page)["lat"]

    def pick(*keys):
        for key in (*keys, "Enter"):
            page.press("#map", key)
        shown(page)
        return float(page.input_value("#lat"))

    centre, north = pick(), pick("ArrowUp")
    assert pick("+", "ArrowUp") - north == pytest.approx((north - centre) / 2, abs=2e-5)
    # After the zoom, a step of 40 pixels is this many metres. The scale must agree.
    metres = (north - centre) / 2 * 111_195
    number, unit = page.text_content("#scale").split()
    bar = page.locator(".scale").evaluate("path => path.getBBox().width")
    assert float(number) * {"m": 1, "km": 1000}[unit] / bar == pytest.approx(metres / 40, rel=0.03)


def test_an_unknown_user_is_announced(city, visit):
    page = visit(city, "?user=" + MARKUP)
    assert len(shown(page)) == 10
    assert f"does not know the user “{MARKUP}”" in page.text_content("#status")
    assert shown(page, "events") == []
    page.fill("#user", "u1")
    assert len(shown(page, "events")) == 10
    assert page.text_content("#status") == ""


def test_a_slow_or_failed_request_never_leaves_an_old_list(city, visit):
    page, held = visit(city, "?user=u1&day=2026-09-01&hour=9"), []
    assert shown(page)
    page.route("**/recommend", lambda route: held.append(route), times=1)
    with page.expect_request("**/recommend"):
        page.fill("#user", "u2")
        assert page.locator("#results li, .marker").count() == 0
    assert page.text_content("#status") == "Loading…"
    page.fill("#user", "u3")
    wanted = listed(city, user="u3", at="2026-09-01T09:30")
    assert shown(page) == wanted
    with page.expect_response("**/overview/items") as late:
        held[0].continue_()
    late.value.finished()
    assert shown(page) == wanted

    page.context.set_offline(True)
    page.fill("#hour", "10")
    assert shown(page) == []
    assert page.text_content("#problem span") == "The server cannot be reached."
    page.context.set_offline(False)
    page.click("#retry")
    assert shown(page) == listed(city, user="u3", at="2026-09-01T10:30")
    assert page.is_hidden("#problem")


def test_the_token_is_asked_for_in_plain_words_and_stays_out_of_the_address(shop, visit):
    page = visit(shop, f"?user={BIG + 3}&repeats=true")
    for token, words in [
        ("a wrong token", "This server needs a token"),
        (READ_TOKEN, "not accepted"),
        (TOKEN, "can only ask for lists"),
    ]:
        expect(page.locator("#why-token")).to_contain_text(words)
        assert "Bearer" not in page.inner_text("body")
        sign_in(page, token)
    first = shown(page)
    page.select_option("#repeats", "false")
    assert address(page) == {"user": str(BIG + 3), "repeats": "false"}
    page.reload()
    assert shown(page) != first
    page.click("#sign-out")
    expect(page.locator("#why-token")).to_contain_text("needs a token")


@pytest.mark.parametrize("viewport", [PHONE, DESK], ids=["phone", "desk"])
def test_names_events_and_markers_with_numeric_ids_and_many_items(shop, visit, viewport):
    page = visit(shop, f"?user={BIG}&repeats=true", viewport)
    sign_in(page, TOKEN)
    items = [int(item) - BIG for item in shown(page)]
    assert sorted(items) == [*range(10)]
    assert page.locator("#list b").all_text_contents() == [f"Thing {n} {MARKUP}" for n in items]
    assert page.locator("#list .attributes").all_text_contents() == [
        f"id: {BIG + n} · price: {n % 7}" for n in items
    ]
    assert shown(page, "events") == [str(BIG + n) for n in range(9, -1, -1)]
    assert page.locator("#events .when").first.text_content() == "Mon 2 Mar 2026, 05:09 UTC+09:00"
    assert page.title() == "whenwhere"
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]

    assert len(spots := markers(page)) == 10
    assert min(itertools.starmap(math.dist, itertools.combinations(spots, 2))) >= 22
    # This model ignores the time and the position, so nothing offers to set them.
    assert page.locator("#form :is(input, select):visible").count() == 2
    assert "does not use the time or position" in page.text_content("#asked")
    page.click("#map")
    assert "lat" not in address(page)


def test_a_log_of_bare_pairs(start, visit, tmp_path):
    ww.fit([{"user": "a/b?c", "item": 1.5}, {"user": "d", "item": 2.0}], "popular").save(
        tmp_path / "model.ww"
    )
    page = visit(start(tmp_path / "model.ww"))
    assert (shown(page), shown(page, "events")) == (["2"], ["1.5"])
    assert page.is_hidden("#plot")
    page.fill("#user", "")
    assert shown(page) == ["1.5", "2"]
    assert page.text_content("#status") == "This is the list for a new visitor."
