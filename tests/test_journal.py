"""The journal, in SQLite and in PostgreSQL, beneath a served model."""

import gc
import os
import random
import resource
import shutil
import signal
import sqlite3
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from servers import eventually
from test_changes import LOG, days, on, post, refit

import whenwhere as ww
from whenwhere.recommender import serving
from whenwhere.server.changing import Event
from whenwhere.storage import served_file
from whenwhere.storage.entries import Change
from whenwhere.storage.journal import JournalError
from whenwhere.storage.journals import journal_of, journal_path


@pytest.fixture
def path(tmp_path):
    refit(tmp_path / "m.ww")
    return tmp_path / "m.ww"


@pytest.fixture
def url(request):
    shared = getattr(request, "param", "sqlite") == "postgresql"
    return request.getfixturevalue("postgres").new_database() if shared else None


@pytest.fixture
def serve(path, url):
    started = []

    def start():
        started.append(serving.ServedModel(path, url))
        return started[-1]

    yield start
    for model in started:
        model.close()


in_both = pytest.mark.parametrize("url", ["sqlite", "postgresql"], indirect=True)


def sql(path, url, statement):
    if url:
        with psycopg.connect(url) as database:
            cursor = database.execute(statement.replace("entries", "whenwhere_entries"))
            return cursor.fetchall() if cursor.description else None
    with closing(sqlite3.connect(journal_path(path))) as database, database:
        return database.execute(statement).fetchall()


@in_both
def test_a_reader_misses_nothing_that_many_writers_commit(serve, path):
    serve()

    def write(writer):
        with journal_of(path) as journal:
            for n in range(20):
                keys = [f"{writer}-{n}", f"shared-{n}"]
                journal.append([Change("retire", key.encode(), key=key) for key in keys], [0, 0], 0)

    seen = []
    with ThreadPoolExecutor(4) as pool, journal_of(path) as reader:
        writing = [pool.submit(write, writer) for writer in range(4)]
        while True:
            done = all(future.done() for future in writing)
            seen += reader.after([seen[-1].position, seen[-1].stamp] if seen else [0, 0])[1]
            if done:
                break
    assert [future.result() for future in writing] == [None] * 4
    assert len(seen) == len({entry.body for entry in seen}) == 100
    assert [entry.stamp for entry in seen] == sorted({entry.stamp for entry in seen})


@in_both
def test_a_server_that_has_not_heard_of_a_forgetting_stores_no_old_event(serve, path, url):
    first, second = serve(), serve()
    post(first, on(8, "secret-user"))
    second.forget("secret-user")
    assert post(first, on(9, "secret-user"), on(9))["stored"] == 1
    assert not any(b"secret" in body for (body,) in sql(path, url, "SELECT body FROM entries"))


@in_both
def test_a_model_that_forgot_elsewhere_erases_the_user_from_the_journal(serve, path, url):
    elsewhere = ww.load(path)
    post(served := serve(), on(8, "secret-user"), on(9))
    elsewhere.forget("secret-user")
    elsewhere.save(path)
    served.look_around()
    assert days(served.latest) == [1, 2, 3, 9]
    assert not any(b"secret" in body for (body,) in sql(path, url, "SELECT body FROM entries"))


@in_both
@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM entries WHERE position = 2",
        "DELETE FROM entries WHERE position = 3",
        "UPDATE entries SET kind = 'retire'",
    ],
)
def test_a_missing_or_changed_entry_is_an_error(serve, path, url, statement):
    post(serve(), on(7), on(8), on(9))
    sql(path, url, statement)
    with pytest.raises(JournalError, match="damaged"):
        ww.load(path)


@in_both
def test_pruning_bounds_the_journal_and_loses_nothing(serve, path, url, capsys):
    served, oldest = serve(), path.read_bytes()
    served.forget("bob")
    for day in range(10, 15):
        post(served, *[on(day)] * 10)
        replaced = path.read_bytes()
        assert refit(path).events().height == 2 + 10 * (day - 9)
        assert sql(path, url, "SELECT count(*) FROM entries") == [(11,)]
        served.tend_file()
    assert len(ww.read([path.with_name("m.ww.journal")])) == 50
    path.write_bytes(replaced)
    assert ww.load(path).events().height == 52
    path.write_bytes(oldest)
    assert days(ww.load(path)) == [1, 3, *[14] * 10]
    assert "lacks up to 41 changes" in capsys.readouterr().err
    served.tend_file()
    assert served.latest.events().height == ww.load(path).events().height == 52


def test_a_server_prunes_by_itself_when_nobody_refits(serve, path, monkeypatch):
    monkeypatch.setattr(served_file, "SAVE_EVERY", 20)
    served, other = serve(), serve()
    for day in range(10, 20):
        post(served, *[on(day)] * 10)
        served.tend_file()
        other.look_around()
        other.tend_file()
        assert sql(path, None, "SELECT count(*) FROM entries")[0][0] <= 30
    assert ww.load(path).events().height == other.latest.events().height == 103
    assert served.reloads == other.reloads == 0


def test_a_reload_frees_the_earlier_model(serve, path):
    served = serve()
    earlier = weakref.ref(served.latest.holdings.history)
    refit(path)
    gc.disable()
    try:
        served.tend_file()
        assert (served.reloads, earlier()) == (1, None)
    finally:
        gc.enable()


def test_a_large_batch_goes_in_parts_that_keep_baskets_whole(serve):
    class Watcher(list):
        def saw_events(self, positions, users, items):
            self.append(users)

    served = serve()
    served.followers.append(parts := Watcher())
    baskets = [on(9, f"u{n // 7}", f"i{n % 7}") for n in range(1400)]
    post(served, *baskets)
    assert len(parts) > 1
    assert all(len(part) % 7 == 0 for part in parts)
    held = served.latest.events().tail(1400)
    assert held.select("user", "item").rows() == [(row["user"], row["item"]) for row in baskets]


def test_no_flipped_bit_changes_what_loads(serve, path):
    served = serve()
    post(served, *(on(day, f"u{day}", id=day) for day in range(4, 30)))
    served.put_item("x", {"kind": "zoo"})
    served.forget("u5")
    served.close()

    def state():
        loaded = ww.load(path)
        return loaded.events().rows(), loaded.item("x"), loaded.summary()["forgotten_users"]

    wanted, whole, refused = state(), journal_path(path).read_bytes(), 0
    for place in random.Random(0).sample([n for n, byte in enumerate(whole) if byte], 200):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        journal_path(path).write_bytes(flipped)
        try:
            assert state() == wanted
        except JournalError:
            refused += 1
    assert refused > 150


def test_no_copy_of_a_forgotten_row_lingers_in_the_file(serve, path):
    served, rng = serve(), random.Random(0)
    users = [f"user-{n:03d}-{'x' * rng.randrange(300)}" for n in range(60)]
    for turn in range(4):
        for _ in range(10):
            post(
                served,
                *(on(9, rng.choice(users), id=rng.random()) for _ in range(rng.randrange(1, 90))),
            )
        if turn % 2:
            refit(path)
        for user in [users.pop(rng.randrange(len(users))) for _ in range(8)]:
            served.forget(user)
            assert not any(user[:9].encode() in file.read_bytes() for file in path.parent.iterdir())


def test_a_journal_that_is_behind_its_model_is_an_error(serve, path):
    post(served := serve(), on(7))
    early, model = journal_path(path).read_bytes(), path.read_bytes()
    post(served, on(8))
    served.close()
    ww.load(path).save(path)
    journal_path(path).write_bytes(early)
    for attempt in (serve, lambda: ww.load(path), lambda: refit(path)):
        with pytest.raises(JournalError, match="behind its model"):
            attempt()
    newer = path.read_bytes()
    path.write_bytes(model)
    post(serve(), on(9), on(10))  # the journal is long enough now, and has gone another way
    path.write_bytes(newer)
    with pytest.raises(JournalError, match="behind its model"):
        ww.load(path)
    journal_path(path).unlink()
    post(serve(), on(11))
    assert days(ww.load(path)) == [1, 2, 3, 7, 8, 11]


@in_both
def test_only_a_related_model_may_take_over_a_journal(serve, path, tmp_path):
    post(served := serve(), on(9))
    for log, related in (([*LOG, on(4)], True), ([on(day) for day in (5, 6)], False)):
        ww.fit(log, "popular").save(tmp_path / "new.ww")
        os.replace(tmp_path / "new.ww", path)
        if related:
            assert days(ww.load(path)) == [1, 2, 3, 4, 9]
    with pytest.raises(JournalError, match="unrelated"):
        ww.load(path)
    served.tend_file()  # under a running server, the same items are enough
    assert days(served.latest) == days(ww.load(path)) == [5, 6, 9]
    ww.fit([on(5, item="other")], "popular").save(tmp_path / "new.ww")
    os.replace(tmp_path / "new.ww", path)
    served.tend_file()
    assert "unrelated" in served.problem
    assert days(served.latest) == [5, 6, 9]


@pytest.mark.parametrize("how", ["delete", "overwrite"])
def test_what_a_vanished_journal_held_is_saved(serve, path, how):
    served = serve()
    empty = journal_path(path).read_bytes()
    served.post([vars(Event(**on(8)))])
    if how == "overwrite":  # a deleted file can still be read, and this one cannot
        served.current()
    journal_path(path).unlink() if how == "delete" else journal_path(path).write_bytes(empty)
    with pytest.raises(JournalError):
        post(served, on(9))
    assert served.write_problem
    journal_path(path).unlink(missing_ok=True)
    eventually(lambda: days(ww.load(path)) == [1, 2, 3, 8], 60)
    assert days(served.current()) == [1, 2, 3, 8]


def test_a_full_disk_refuses_writes_until_there_is_room(serve, path):
    served, limits = serve(), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (journal_path(path).stat().st_size, limits[1]))
    try:
        with pytest.raises(JournalError):
            post(served, *[on(9)] * 500)
        served.look_around()
        assert served.write_problem
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    eventually(lambda: served.look_around() or not served.write_problem)
    assert days(served.current()) == days(ww.load(path)) == [1, 2, 3]


@pytest.mark.parametrize("journal", ["none", "current", "released"])
def test_a_read_only_folder(serve, path, journal, monkeypatch):
    if journal == "current":
        post(served := serve(), on(9))
        served.close()
    if journal == "released":
        for file in (Path(__file__).parent / "saved" / "format-1").glob("busy.ww*"):
            shutil.copy(file, path.with_name(file.name.replace("busy", "m")))
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    # Permissions do not bind root, whom the tests may run as.
    access = os.access
    monkeypatch.setattr(
        os,
        "access",
        lambda at, mode: (
            access(at, mode) and not (mode == os.W_OK and Path(at).is_relative_to(path.parent))
        ),
    )
    served = serve()
    served.look_around()
    served.tend_file()
    assert (served.read_only, served.write_problem) == (True, "")
    assert served.current().events().height == {"none": 3, "current": 4, "released": 11}[journal]
    for change in (lambda: post(served, on(9)), lambda: served.forget("ann")):
        with pytest.raises(JournalError, match="read-only"):
            change()
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_moving_to_postgresql_keeps_everything_but_the_password(serve, path, postgres, cli):
    post(served := serve(), on(8, id=1))
    served.forget("bob")
    served.close()
    url = postgres.new_database()
    served = serving.ServedModel(path, url)
    assert post(served, on(8, id=1), on(9))["stored"] == 1
    served.close()
    assert sorted(file.name for file in path.parent.iterdir()) == ["m.ww", "m.ww.journal-address"]
    said = cli("inspect", path, status=2).stderr
    assert "PGPASSWORD" in said
    assert '"events": 4' in cli("inspect", path, "--json", env={"WHENWHERE_JOURNAL": url}).stdout
    for bad in (
        url.replace("@", "-wrong@"),
        url.replace("@", "/@"),
        url.replace("postgresql", "mysql"),
    ):
        with pytest.raises(ww.WhenwhereError) as refusal:
            serving.ServedModel(path, bad)
        said += str(refusal.getrepr(chain=True, style="native"))
    assert len(ww.read([path.with_name("m.ww.journal"), url])) == 2
    written = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert postgres.password.encode() not in written + said.encode()
