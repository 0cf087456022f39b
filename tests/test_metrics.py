"""Health and the metrics of live quality, against real servers and plain counting."""

import asyncio
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import polars as pl
import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families
from servers import eventually, servers

import whenwhere as ww
from whenwhere.inference.query import Query
from whenwhere.server.last_lists import ROWS, WIDTH, LastLists
from whenwhere.server.quality import Quality

ANY_WORKER = {"Connection": "close"}


@pytest.fixture
def start():
    with servers() as start:
        yield start


def metrics(server):
    families = text_string_to_metric_families(server.get("/metrics").raise_for_status().text)
    return {
        sample.name.removeprefix("whenwhere_").removesuffix("_total"): sample.value
        for family in families
        for sample in family.samples
    }


def hits(server):
    found = metrics(server)
    return found["events_in_list"], found["events_after_list"]


def post(server, user, item, **more):
    server.post("/events", json={"user": user, "item": item, **more}).raise_for_status()


def test_two_workers_count_as_a_plain_loop_does(start, tmp_path):
    rng = random.Random(0)
    log = pl.DataFrame({"user": [n % 6 for n in range(24)], "item": [n % 8 for n in range(24)]})
    ww.fit(log, "most-used").save(tmp_path / "model.ww")
    server = start(tmp_path / "model.ww", "--workers", "2")
    server.headers.update(ANY_WORKER)
    had = {user: {*log.filter(user=user)["item"]} for user in range(6)}
    last, forgotten = {}, set()
    names = ["lists", "unknown_user_lists", "fallback_lists", "events_after_list", "events_in_list"]
    wanted = dict.fromkeys(names, 0)
    for number in range(200):
        user, step = rng.randrange(8 + number // 12), rng.random()
        # A worker that hears of a forgetting late may erase that user's next list too.
        if step < 0.45 and user not in forgotten:
            k = rng.randint(1, 5)
            last[user] = [row["item"] for row in server.lists(user=user, k=k, repeats=True)]
            wanted["lists"] += 1
            wanted["unknown_user_lists"] += user not in had
            wanted["fallback_lists"] += len(had.get(user, ())) < k
        elif step < 0.5:
            server.get(f"/recommend?user={user}", headers={"X-Preview": "1"}).raise_for_status()
        elif step < 0.53:
            server.delete(f"/users/{user}").raise_for_status()
            had.pop(user, None), last.pop(user, None), forgotten.add(user)
        else:
            item = rng.randrange(8)
            for _ in range(rng.randint(1, 2)):  # a retry counts once
                post(server, user, item, id=number)
            had.setdefault(user, set()).add(item)
            wanted["events_after_list"] += user in last
            wanted["events_in_list"] += item in last.get(user, ())
    assert forgotten
    assert min(wanted.values()) > 5
    eventually(lambda: wanted.items() <= metrics(server).items(), seconds=30)


def test_forgetting_erases_one_users_list_and_no_id_shows(start, saved, cli, tmp_path):
    server = start(shutil.copy(saved("most-used")[0], tmp_path / "model.ww"))
    users = ["u101", "u102", "secret-visitor", "u104"]
    # The first is asked for in a spelling that is not the one on file.
    asked = server.post("/recommend", json=[{"user": f" {users[0]}"}, {}] * 60).json()
    first = {users[0]: asked[0]["items"][0]["item"]}
    first |= {user: server.lists(user=user)[0]["item"] for user in users[1:]}
    post(server, users[0], first[users[0]])
    assert hits(server) == (1, 1)
    for user in users[:3:2]:
        server.delete(f"/users/{user}").raise_for_status()
    for user in users:
        post(server, user, first[user])
    assert hits(server) == (3, 3)
    cli("forget", "model.ww", users[1])
    eventually(lambda: server.get(f"/users/{users[1]}").status_code == 404)
    post(server, users[1], first[users[1]])
    assert hits(server) == (3, 3)
    assert (metrics(server)["lists"], metrics(server)["unknown_user_lists"]) == (123, 61)
    text = server.get("/metrics").text + server.log.read_text()
    assert not any(name in text for name in [*users, *first.values()])


def test_a_list_from_one_replica_meets_an_event_at_another(start, saved, postgres, tmp_path):
    url = postgres.new_database()
    one, other = (
        start(shutil.copy(saved("most-used")[0], tmp_path / name), "--journal", url)
        for name in ("one.ww", "other.ww")
    )
    item = one.lists(user="u1")[0]["item"]
    post(other, "u1", "unlisted")
    post(other, "u1", item)
    eventually(lambda: hits(one) == (1, 2))
    assert hits(other) == (0, 0)

    postgres.kill()
    try:
        eventually(lambda: one.get("/health").status_code == 503)
        assert one.get("/health").json()["writes_failing"]
        assert one.get("/health?writes=false").status_code == 200
        assert metrics(one)["writes_failing"] == 1
    finally:
        postgres.start()
    eventually(lambda: one.get("/health").status_code == 200)


def test_the_ages_of_the_model_and_its_latest_event(start, tmp_path):
    then, began = datetime(2024, 5, 1, tzinfo=UTC), time.time()
    log = pl.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "time": then})
    ww.fit(log, "popular").save(tmp_path / "model.ww")
    fitted, server = time.time(), start(tmp_path / "model.ww")
    before, found, after = time.time(), metrics(server), time.time()
    assert before - fitted - 1 <= found["model_age_seconds"] <= after - began + 1
    assert before <= then.timestamp() + found["latest_event_age_seconds"] <= after
    post(server, "a", "y")
    assert 0 <= metrics(server)["latest_event_age_seconds"] <= time.time() - after + 1


def test_a_list_under_way_when_its_user_is_forgotten_is_not_kept():
    registry = CollectorRegistry()
    quality, asked_at = Quality(registry, str, "tomb-{}".format), time.perf_counter()
    quality.saw_forgetting(["tomb-gone"])
    answer = SimpleNamespace(items=["x"], known=True, fallback=False)

    async def serve():  # in one turn of the event loop, so all but the first are counted later
        for user in ("first", "gone", "stays"):
            await quality.saw_lists(([Query(user=user)], [answer], asked_at))

    with ThreadPoolExecutor() as pool:  # the browser's event loop may be running in this thread
        pool.submit(asyncio.run, serve()).result()
    assert registry.get_sample_value("whenwhere_lists_total") == 3
    for position, (user, count) in enumerate([("gone", 0), ("stays", 1), ("first", 2)], 1):
        quality.saw_events([position], [user], ["x"])
        assert registry.get_sample_value("whenwhere_events_in_list_total") == count


def test_the_table_of_lists_is_bounded_and_forgetting_leaves_no_byte(tmp_path):
    path = tmp_path / "lists"
    table, size = LastLists("tomb-{}".format, path), path.stat().st_size
    users = [f"user-{n}" for n in range(2 * ROWS)]
    for user in users:
        table.remember(user, [user, "other"])
    judged, found = table.count(range(1, len(users) + 1), users, users)
    assert ROWS / 2 < judged == found <= ROWS  # nobody is judged by another's list
    assert path.stat().st_size == size < 28e6
    assert b"user-" not in path.read_bytes()

    table.forget(None)
    table.remember("a", [float(n) for n in range(1000)])
    assert table.count([10**6] * 2, "aa", [str(WIDTH - 1), str(WIDTH)]) == (2, 1)
    table.remember("a", [1])
    assert table.count([10**6, 10**6 + 1], "aa", ["1", "2"]) == (1, 0)  # the first is a repeat
    table.forget(["tomb-a"])
    assert not any(path.read_bytes()[8:].strip(b"\0"))
