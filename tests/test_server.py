"""Against real server processes on loopback."""

import itertools
import os
import random
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import psutil
import pytest
from servers import eventually, servers

import whenwhere as ww
from whenwhere.data.schema import ROLES
from whenwhere.data.synthetic import ZONE

ASK = {"user": "u1", "at": "2026-09-01T08:30", "lat": 40.75, "lon": -73.98}
KILLS = int(os.environ.get("WHENWHERE_KILLS", 3))


@pytest.fixture
def serve(saved, tmp_path):
    with servers() as start:
        yield lambda name, *flags: start(shutil.copy(saved(name)[0], tmp_path / "model.ww"), *flags)


def as_events(events):
    return [
        row | {"time": row["time"].isoformat()}
        for row in events.to_polars().drop("offset").to_dicts()
    ]


def test_http_python_and_the_command_line_agree_before_and_after_events(serve, fitted, parts, cli):
    server, recommender = serve("auto"), fitted("auto")
    assert server.lists(**ASK) == recommender.recommend(**ASK).to_dicts()
    assert server.post("/events", json=as_events(parts.test)).json() == {
        "stored": len(parts.test),
        "duplicates": 0,
    }
    recommender.update(parts.test)
    wanted = recommender.recommend(**ASK).to_dicts()
    assert server.lists(**ASK) == wanted == ww.load(server.model).recommend(**ASK).to_dicts()
    printed = cli(
        "recommend", server.model, *(f"--{name}={value}" for name, value in ASK.items()), "--json"
    ).stdout
    assert httpx.Response(200, text=printed).json() == wanted

    asks = [
        ASK,
        {"k": 3},
        ASK | {"deny": [wanted[0]["item"]], "repeats": False},
        {"history": ["v1", "v2"], "at": "now"},
    ]
    asks += [
        ASK | {"where": {"category": ["bar", "gym"]}, "within_km": 3},
        {"user": "u2", "allow": ["v1", "v2"]},
    ]
    wanted = [recommender.recommend(**ask).to_dicts() for ask in asks]
    items = lambda lists: [[row["item"] for row in rows] for rows in lists]  # noqa: E731
    assert items(
        answer["items"] for answer in server.post("/recommend", json=asks).json()
    ) == items(wanted)
    asks[4]["where"] = ["category=bar", "category=gym"]
    with ThreadPoolExecutor(8) as pool:
        assert items(pool.map(lambda ask: server.lists(**ask), asks * 10)) == items(wanted * 10)
    assert (
        server.get("/similar", params={"item": "v1", "k": 3}).json()["items"]
        == recommender.similar("v1", 3).to_dicts()
    )


def test_no_acknowledged_event_is_lost_or_doubled_by_kill_9(serve, fitted, parts):
    server, rng, numbers = serve("auto"), random.Random(0), itertools.count()
    source, sent, doubtful = as_events(parts.test), [], []

    def write(_):
        while True:
            batch = [source[n % len(source)] | {"id": n} for n in (next(numbers) for _ in range(3))]
            sent.extend(batch)
            try:
                server.post("/events", json=batch).raise_for_status()
            except httpx.TransportError:
                return doubtful.append(batch)

    for _ in range(KILLS):
        with ThreadPoolExecutor(3) as pool:
            writing = pool.map(write, range(3))
            time.sleep(rng.uniform(0.05, 0.4))
            server.kill()
            list(writing)
        server.start()
        while doubtful:  # a client retries what was not acknowledged, and only that
            assert server.post("/events", json=doubtful.pop()).json()["stored"] in (0, 3)
    uninterrupted = fitted("auto")
    uninterrupted.update(sent)
    assert (
        ww.load(server.model).fitted.scorer.history.popularity.tolist()
        == uninterrupted.fitted.scorer.history.popularity.tolist()
    )
    for user in ("u1", "u2", "u3"):
        assert (
            server.lists(**ASK | {"user": user})
            == uninterrupted.recommend(**ASK | {"user": user}).to_dicts()
        )


def test_every_worker_sees_each_batch_whole_and_once(serve):
    server = serve("most-used", "--workers", "2")

    def counts():
        rows = server.get("/recommend?user=pair&k=2", headers={"Connection": "close"}).json()[
            "items"
        ]
        return [row["score"] for row in rows if row["reason"] == "used before"]

    with ThreadPoolExecutor(4) as pool:
        for n in range(1, 20):
            batch = [{"user": "pair", "item": item, "id": f"{item}{n}"} for item in ("v1", "v2")]
            readers = [pool.submit(counts) for _ in range(2)]
            assert (
                sum(
                    pool.map(
                        lambda body: server.post("/events", json=body).json()["stored"], [batch] * 2
                    )
                )
                == 2
            )
            assert counts() == [n, n]
            assert all(len({*reader.result()}) <= 1 for reader in readers)
    assert (
        'whenwhere_request_seconds_count{route="/events",status="200"} 38.0'
        in server.get("/metrics").text
    )


def test_reloading_refitting_and_forgetting(serve, parts, cli, tmp_path):
    server = serve("most-used")
    log = parts.train.to_polars().drop("offset")
    log.write_csv(tmp_path / "log.csv")
    events = [{"user": user, "item": "novel", "id": user} for user in ("u149", "stays")]
    server.post("/events", json=events).raise_for_status()
    server.put("/items/a/b", json={"category": "zoo", "lat": 1, "lon": 2}).raise_for_status()
    server.delete("/items/v1").raise_for_status()
    backup = server.model.read_bytes()
    server.delete("/users/u149").raise_for_status()

    def check(erased=True):
        assert server.lists(user="u149") == server.lists(user="stranger")
        assert server.lists(user="stays")[0] == {
            "item": "novel",
            "score": 1,
            "reason": "used before",
        }
        assert [row["item"] for row in server.lists(where="category=zoo")] == ["a/b"]
        assert server.lists(allow="v1") == []
        assert erased != any(b"u149" in path.read_bytes() for path in tmp_path.glob("model.*"))

    def replaced(change, settled):
        reloads = server.get("/health").json()["reloads"]
        change()
        eventually(
            lambda: server.lists(user="stays") and settled(server.get("/health").json(), reloads)
        )

    check()
    assert server.post("/events", json=events).json()["stored"] == 0
    replaced(
        lambda: server.model.write_bytes(backup[:-50]), lambda health, _: health["reload_failing"]
    )
    check(erased=False)
    replaced(
        lambda: server.model.write_bytes(backup), lambda health, _: not health["reload_failing"]
    )
    check()
    refit = [
        "fit",
        "log.csv",
        "model.ww.journal",
        "--tz",
        ZONE,
        "--model",
        "most-used",
        "-o",
        "model.ww",
    ]
    replaced(lambda: cli(*refit), lambda health, reloads: health["reloads"] > reloads)
    check()
    assert (
        ww.load(server.model).fitted.facts["events"]
        == log.height - log.filter(user="u149").height + 1
    )
    cli("forget", "model.ww", "stays")
    assert server.lists(user="stays") == server.lists(user="stranger")
    assert not any(b"stays" in path.read_bytes() for path in tmp_path.glob("model.*"))


def test_bad_requests_are_refused_and_store_nothing(serve):
    server, good = serve("most-used"), {"user": "secret-user", "item": "v1"}
    for bad, message in [
        ({"user": "a"}, "entry 1 (counting from 0), item"),
        (good | {"lat": 140, "lon": 0}, "Event 1 (counting from 0): lat"),
        (good | {"time": "soon"}, "not a time"),
        (good | {"time": "2200-01-01"}, "in the future"),
        (good | {"count": 0}, "count"),
        (good | {"user": " "}, "user"),
        (good | {"tmie": 1}, "tmie"),
    ]:
        response = server.post("/events", json=[good, bad])
        assert response.status_code == 422
        assert message in response.json()["error"]
    assert server.lists(user="secret-user", lat=12.345, lon=1) == server.lists(user="stranger")
    for query in ("k=100000", "k=x", "lat=1", "lat=nan&lon=1", "at=soon", "usr=a", "context=rain"):
        assert server.get(f"/recommend?{query}").status_code == 422
    assert server.put("/items/x", json={"lat": "north", "lon": 1}).status_code == 422
    assert server.post("/events", content=b"[" * 100_000).status_code == 422
    server.delete("/users/secret-user")
    assert not any(
        text in server.log.read_text() + server.get("/metrics").text
        for text in ("secret-user", "12.345&")
    )
    assert server.model.with_name("model.ww.journal").stat().st_mode & 0o777 == 0o600


def test_a_post_takes_every_column_of_the_schema(serve):
    server = serve("most-used")
    event = {role.name: role.example for role in ROLES.values() if role.stored} | {"user": "new"}
    event |= {"time": "2026-09-01T08:30:00-04:00", "count": 2}
    assert server.post("/events", json=event).json() == {"stored": 1, "duplicates": 0}
    shown = server.get("/users/new").json()
    wanted = {name: value for name, value in event.items() if name not in ("tz", "id")}
    assert shown == {"user": "new", "total": 1, "events": [pytest.approx(wanted)]}
    assert server.get("/users/stranger").status_code == 404

    forms = [f"Aug {day}, 2026 8:30 AM" for day in range(1, 31)] + [
        1788000000 + n for n in range(20)
    ]
    batch = [{"user": "many", "item": "v1", "time": form} for form in forms]
    assert (
        "row 7"
        in server.post("/events", json=[*batch[:7], batch[0] | {"time": "Aug 32"}, *batch]).text
    )
    server.post("/events", json=batch).raise_for_status()
    for event in batch:
        server.post("/events", json=event | {"user": "one by one"}).raise_for_status()
    together, alone = (
        [row["time"] for row in server.get(f"/users/{user}").json()["events"]]
        for user in ("many", "one by one")
    )
    assert together == alone
    assert together[0] == "2026-08-01T08:30:00-04:00"
    assert [row["time"] for row in server.get("/users/many?limit=2").json()["events"]] == alone[-2:]


def test_a_clean_stop_despite_a_stalled_upload_leaves_files_to_copy(serve, tmp_path):
    server = serve("popular")
    server.post("/events", json=[{"user": "new", "item": "v1"}] * 500).raise_for_status()
    with socket.create_connection(("127.0.0.1", server.base_url.port)) as stalled:
        stalled.sendall(b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n[")
        server.get("/health")
        server.stop()
    (tmp_path / "copy").mkdir()
    for name in ("model.ww", "model.ww.journal"):
        shutil.copy(tmp_path / name, tmp_path / "copy")
    assert ww.load(tmp_path / "copy" / "model.ww").events("new").height == 500


def test_workers_fail_together_and_end_with_their_parent(serve):
    server = serve("popular", "--workers", "2")
    server.post("/events", json={"user": "new", "item": "v1"}).raise_for_status()
    server.model.with_name("model.ww.journal").unlink()
    assert server.post("/events", json={"user": "new", "item": "v2"}).status_code == 503
    assert server.get("/health").status_code == 503
    assert server.lists(user="new")
    eventually(lambda: ww.load(server.model).events("new").height == 1)
    children = psutil.Process(server.process.pid).children()
    server.process.kill()

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(ended, children)))


def test_three_servers_and_their_database_are_killed_under_writes(saved, postgres, tmp_path):
    url, rng, numbers = postgres.new_database(), random.Random(0), itertools.count()
    sent, stop, refused = [], threading.Event(), set()

    def write(writer):
        """As a client should: a batch goes to one server after another until one accepts it."""
        while not stop.is_set():
            batch = [
                {
                    "user": f"writer-{n % 5}",
                    "item": f"v{n % 50}",
                    "time": 1788000000 + 100 * n,
                    "id": n,
                }
                for n in (next(numbers) for _ in range(3))
            ]
            for server in itertools.islice(itertools.cycle(three), writer, None):
                try:
                    status = server.post("/events", json=batch).status_code
                except httpx.TransportError:
                    continue
                if status == 200:
                    break
                refused.add(status)
                time.sleep(0.05)
            sent.extend(batch)

    def more_are_sent():
        count = len(sent)
        eventually(lambda: len(sent) > count + rng.randrange(30, 90))

    with servers() as start, ThreadPoolExecutor(3) as pool:
        paths = [shutil.copy(saved("most-used")[0], tmp_path / f"{n}.ww") for n in range(3)]
        three = list(pool.map(lambda path: start(path, "--journal", url), paths))
        writing = [pool.submit(write, writer) for writer in range(3)]
        try:
            for server in three[: max(KILLS - 1, 1)]:
                more_are_sent()
                server.kill()
                more_are_sent()
                server.start()
                postgres.kill()
                try:
                    eventually(lambda: all(s.get("/health").status_code == 503 for s in three))
                    assert all(server.lists(user="u1") for server in three)
                    assert three[2].delete("/items/v1").status_code == 503
                finally:
                    postgres.start()
            more_are_sent()
        finally:
            stop.set()
        assert [future.result() for future in writing] == [None] * 3
        assert refused == {503}
        three[0].delete("/users/u149").raise_for_status()
        eventually(lambda: all(s.get("/users/u149").status_code == 404 for s in three))
        eventually(lambda: not any(b"u149" in path.read_bytes() for path in paths))
        wanted = ww.load(saved("most-used")[0])
        wanted.update(sent)
        wanted.forget("u149")
        for user in [f"writer-{n}" for n in range(5)]:
            times = sorted(event["time"] for event in sent if event["user"] == user)
            for server in three:
                held = server.get(f"/users/{user}").json()["events"]
                assert [datetime.fromisoformat(row["time"]).timestamp() for row in held] == times
                assert server.lists(user=user) == wanted.recommend(user).to_dicts()
    assert not any(postgres.password.encode() in file.read_bytes() for file in tmp_path.iterdir())
