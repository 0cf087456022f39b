"""Random days in the life of a served model, held to a plain account of what happened.

An event is (slot, user, item, quantity). Slots are ten minutes apart, and slot 0 is the present.
The same event may happen twice in a slot, and a post may have its time wrong by seconds.
"""

import asyncio
import os
import shutil
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from servers import Server, eventually
from typer.testing import CliRunner

import whenwhere as ww
from whenwhere.cli import app
from whenwhere.server.app import create_app
from whenwhere.server.guard import Tokens
from whenwhere.server.live import LiveModel

USERS, ITEMS = ["user-a", "user-b", "user-c"], ["x", "y", "z"]
STEP = timedelta(minutes=10)
# So that every log has all items, and someone who is never forgotten.
FIRST = [(-40, "regular", item, 1) for item in ITEMS]
WAYS = st.sampled_from(["python", "command", "http"])
EVENTS = st.tuples(
    st.sampled_from([-30, -20, -12, -11, -10, -3, 20, 21, 30]),
    st.sampled_from(USERS),
    st.sampled_from(ITEMS[:2]),
    st.sampled_from([1, 1, 1, 3, -1, -2]),
)
WINDOWS = st.tuples(st.sampled_from([-40, -40, -20, -11]), st.sampled_from([-11, 0, 40, 40]))


def net(events):
    """What cancellations leave of the purchases, and the cancellations that changed anything."""
    left, applied = [], set()
    for event in sorted(events.elements(), key=lambda event: (event[0], event[3] < 0)):
        if event[3] > 0:
            left.append(list(event))
        owed = -event[3]
        for purchase in reversed(left):
            if owed > 0 and purchase[3] > 0 and tuple(purchase[1:3]) == event[1:3]:
                taken = min(owed, purchase[3])
                purchase[3], owed = purchase[3] - taken, owed - taken
                applied.add(event)
    return sorted(tuple(purchase) for purchase in left if purchase[3] > 0), applied


class Account:
    """What the model should hold. Each source counts how often it has each event."""

    def __init__(self):
        self.log, self.updates, self.posts = Counter(), Counter(), Counter()
        self.forgotten_until, self.retired = {}, set()
        self.logged = {"updates": Counter(), "posts": Counter()}  # what some log has held too
        self.table, self.edits = {}, {}

    def everything(self):
        return self.log | self.updates | self.posts

    def held(self):
        return net(self.everything())[0]

    def allowed(self, events, until=None):
        limit = self.forgotten_until
        return [
            e for e in events if e[1] not in limit or e[0] > (limit[e[1]] if until is None else 0)
        ]

    def without_idle(self, source, events):
        applied = net(self.everything() | source | events)[1]
        return Counter(
            {e: n for e, n in events.items() if e[3] > 0 or e in applied or e in self.everything()}
        )

    def update(self, events):
        events = self.without_idle(self.updates, Counter(self.allowed(events)))
        self.updates |= Counter({e: n for e, n in events.items() if n > self.log[e]})
        self.note_logged()

    def post(self, event):
        if self.allowed([event], until=0):
            self.posts += self.without_idle(self.posts, Counter([event]))
            self.note_logged()

    def note_logged(self):
        for name in self.logged:
            self.logged[name] = (self.logged[name] | self.log) & getattr(self, name)

    def forget(self, user):
        slots = [event[0] for event in self.held() if event[1] == user]
        self.forgotten_until[user] = max(0, self.forgotten_until.get(user, 0), *slots)
        for source in (self.log, self.updates, self.posts):
            for event in [event for event in source if event[1] == user]:
                del source[event]
        self.note_logged()

    def refit(self, events, table, fresh):
        if fresh:
            self.updates, self.posts, self.retired, self.edits = Counter(), Counter(), set(), {}
        for name, logged in self.logged.items():
            passed = Counter({e: n for e, n in logged.items() if e[0] < min(events)[0]})
            setattr(self, name, getattr(self, name) - passed)
            self.logged[name] = (logged - passed) & getattr(self, name)
        self.log = Counter(self.allowed(events))
        applied = net(self.everything())[1]
        self.log = Counter({e: n for e, n in self.log.items() if e[3] > 0 or e in applied})
        self.note_logged()
        self.edits = {i: kind for i, kind in self.edits.items() if table[i] == self.table[i]}
        self.table = dict(table)


class InProcess(httpx.Client):
    """The real application without a process of its own, which would take seconds to start."""

    def __init__(self, model, *flags):
        self.live, self.loop = (
            LiveModel(model, *flags[1:]),
            asyncio.Runner(loop_factory=asyncio.new_event_loop),
        )
        self.app = httpx.ASGITransport(create_app(self.live, Tokens()))
        super().__init__(transport=httpx.MockTransport(self.pass_on), base_url="http://127.0.0.1")

    def pass_on(self, request):
        reply = self.loop.run(self.app.handle_async_request(request))
        return httpx.Response(reply.status_code, content=self.loop.run(reply.aread()))

    def kill(self):
        self.live.close()
        self.loop.close()

    stop = kill

    def settle(self, check):
        self.live.look_around()
        self.live.tend_file()
        check()


class Process(Server):
    def settle(self, check):
        def passes():
            try:
                check()
            except AssertionError:
                return False
            return True

        try:
            eventually(passes, 60)
        finally:
            check()


class DailyLife(RuleBasedStateMachine):
    def __init__(self, server_class, *flags):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.model, self.server_class, self.flags = self.root / "m.ww", server_class, flags
        self.now, self.account = datetime.now(UTC).replace(microsecond=0), Account()
        self.database, self.table = list(FIRST), dict.fromkeys(ITEMS, "first")
        self.server, self.open_copy, self.sent, self.steps = None, None, [], 0

    def teardown(self):
        if self.server:
            self.server.kill()
        shutil.rmtree(self.root)

    def command(self, *arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output

    def in_python(self, change):
        """Through a copy that was loaded some steps ago, if there is one."""
        recommender, self.open_copy = self.open_copy or ww.load(self.model), None
        change(recommender)
        recommender.save(self.model)

    def export(self, window):
        events = [event for event in self.database if window[0] <= event[0] <= window[1]]
        rows = [(self.now + event[0] * STEP, *event[1:]) for event in events]
        frame = pl.DataFrame(rows, ["time", "user", "item", "count"], orient="row")
        self.steps += 1
        path = self.root / f"export-{self.steps}.parquet"
        frame.with_columns(unused=self.steps).write_parquet(path)
        return events, path

    @initialize(events=st.lists(EVENTS, max_size=6))
    def begin(self, events):
        for event in events:
            self.happen(event, False, 0, False)
        self.refit("command", (-40, 40), False)
        self.server = self.server_class(self.model, *self.flags)

    @rule(event=EVENTS, posted=st.booleans(), error=st.integers(-59, 59), has_id=st.booleans())
    def happen(self, event, posted, error, has_id):
        # One quantity for each slot, so that it is plain which rows are the same event.
        event = next((e for e in self.database if e[:3] == event[:3]), event)
        if event[3] < 0 and event in self.database:
            return
        self.database.append(event)
        if posted:
            slot, user, item, count = event
            exact = count < 0 or any(e[1:3] == (user, item) and e[3] < 0 for e in self.database)
            time = self.now + slot * STEP + timedelta(seconds=0 if exact else error)
            post = {"user": user, "item": item, "count": count, "time": time.isoformat()}
            post |= {"id": len(self.database)} if has_id else {}
            stored = self.server.post("/events", json=post).raise_for_status().json()["stored"]
            self.sent += [post] * (has_id and stored)
            self.account.post(event)

    @rule(events=st.lists(EVENTS, min_size=1, max_size=4), error=st.integers(-59, 59))
    def post_several(self, events, error):
        for event in events:
            self.happen(event, True, error, True)

    @precondition(lambda self: self.sent)
    @rule()
    def retry(self):
        assert self.server.post("/events", json=self.sent[-2:]).json()["stored"] == 0

    @rule(way=WAYS, window=WINDOWS)
    def update(self, way, window):
        events, path = self.export(window)
        if not events:
            return
        if way == "python":
            # Which cancellations find a purchase depends on what the copy has seen.
            self.open_copy = None if any(event[3] < 0 for event in events) else self.open_copy
            self.in_python(lambda recommender: recommender.update(path))
        else:
            self.command("update", self.model, path)
        self.account.update(events)

    @rule(way=WAYS, item=st.sampled_from(ITEMS))
    def retire(self, way, item):
        if way == "python":
            self.in_python(lambda recommender: recommender.retire(item))
        elif way == "command":
            self.command("retire", self.model, item)
        else:
            self.server.delete(f"/items/{item}").raise_for_status()
        self.account.retired.add(item)

    @rule(way=WAYS, item=st.sampled_from(ITEMS))
    def change_item(self, way, item):
        self.steps += 1
        row = {"kind": f"edit-{self.steps}"}
        if way == "python":
            self.in_python(lambda recommender: recommender.update(items=[row | {"item": item}]))
        elif way == "command":
            pl.DataFrame([row | {"item": item}]).write_csv(self.root / "edit.csv")
            self.command("update", self.model, "--items", self.root / "edit.csv")
        else:
            self.server.put(f"/items/{item}", json=row).raise_for_status()
            self.account.retired.discard(item)
        self.account.edits[item] = row["kind"]

    @rule(item=st.sampled_from(ITEMS))
    def change_table(self, item):
        self.steps += 1
        self.table[item] = f"table-{self.steps}"

    @rule(way=WAYS, user=st.sampled_from(USERS))
    def forget(self, way, user):
        self.open_copy = None if way == "python" else self.open_copy
        if way == "python":
            self.in_python(lambda recommender: recommender.forget(user))
        elif way == "command":
            self.command("forget", self.model, user)
        else:
            self.server.delete(f"/users/{user}").raise_for_status()
        self.account.forget(user)
        for path in self.model.parent.glob("*m.ww*"):
            assert user.encode() not in path.read_bytes()

    @rule(way=WAYS, window=WINDOWS, fresh=st.sampled_from([False, False, False, True]))
    def refit(self, way, window, fresh):
        events, path = self.export(window)
        if not net(Counter(self.account.allowed(events)))[0] or not net(Counter(events))[0]:
            return
        items = self.root / "items.csv"
        pl.DataFrame({"item": [*self.table], "kind": [*self.table.values()]}).write_csv(items)
        if way == "python" and not any(event[3] < 0 for event in events):
            ww.fit(ww.read(path, items=items), "most-used").save(self.model, fresh=fresh)
        else:
            flags = ["--items", items, "--model", "most-used", *["--fresh"] * fresh]
            self.command("fit", path, "-o", self.model, *flags)
        self.account.refit(events, self.table, fresh)
        self.open_copy, self.sent = None, []

    @rule()
    def load_a_copy(self):
        self.open_copy = ww.load(self.model)

    @rule(how=st.sampled_from(["kill", "copy", "backup"]))
    def restart(self, how):
        self.steps += 1
        elsewhere = self.root / str(self.steps) / "m.ww"
        elsewhere.parent.mkdir()
        if how == "backup" and not self.flags:
            self.command("backup", self.model, elsewhere)
        self.server.stop() if how == "copy" else self.server.kill()
        if how == "copy":
            for path in self.model.parent.glob("m.ww*"):
                shutil.copy(path, elsewhere.parent)
        self.model = elsewhere if elsewhere.exists() else self.model
        self.server = self.server_class(self.model, *self.flags)

    def as_events(self, rows):
        slot = lambda time: round((time - self.now) / STEP)  # noqa: E731
        return sorted((slot(r["time"]), r["user"], r["item"], r.get("count", 1)) for r in rows)

    @invariant()
    def the_files_and_the_server_hold_what_happened(self):
        account, loaded = self.account, ww.load(self.model)
        kinds = account.table | account.edits
        assert self.as_events(loaded.events().to_dicts()) == account.held()
        assert {*loaded.items} == {*ITEMS} - account.retired
        assert {item: loaded.item(item)["attributes"]["kind"] for item in ITEMS} == kinds

        def check_server():
            replies = [self.server.get(f"/users/{user}").json() for user in (*USERS, "regular")]
            rows = [row for reply in replies for row in reply.get("events", [])]
            rows = [row | {"time": datetime.fromisoformat(row["time"])} for row in rows]
            assert self.as_events(rows) == account.held()
            listed = self.server.get("/recommend?user=user-a&fields=kind&repeats=true").json()
            assert {row["item"]: row["kind"] for row in listed["items"]} == {
                item: kind for item, kind in kinds.items() if item not in account.retired
            }

        self.server.settle(check_server)


def run(machine, examples, steps):
    chosen = settings(
        max_examples=examples * int(os.environ.get("WHENWHERE_DAYS", 1)),
        stateful_step_count=steps,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(machine, settings=chosen)


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level("WARNING", "whenwhere")


def test_many_lives_in_one_process():
    run(lambda: DailyLife(InProcess), 12, 30)


def test_a_life_with_a_real_server_that_is_killed():
    run(lambda: DailyLife(Process), 2, 25)


def test_lives_with_a_postgresql_journal(postgres):
    run(lambda: DailyLife(InProcess, "--journal", postgres.new_database()), 3, 25)
