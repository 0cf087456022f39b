"""Shared logs and models. Every log here is generated."""

import functools
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest

import whenwhere as ww
from whenwhere.data.synthetic import ZONE

hypothesis.settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")

_BRIEF = {"epochs": 20, "dim": 32}
QUICK = {
    "auto": {"requests": 1500, "trees": 20},
    "imgc-gnn": {"epochs": 4, "dim": 16, "batch": 512, "patience": 0},
    "sequence": {"epochs": 6, "dim": 32, "length": 32},
    "ta-gccf": _BRIEF,
    "lightgcn": _BRIEF,
    "mf": _BRIEF,
}
QUICK |= dict.fromkeys(["svdpp", "ngcf", "gc-mc", "ggrm", "dgcf", "sgl"], _BRIEF | {"patience": 0})
QUICK |= dict.fromkeys(["neumf", "mmcf", "mb-gmn"], _BRIEF | {"patience": 0, "epochs": 12})


def private_places(log):
    """The owner of each item that has three or more events, all by one user."""
    visitors = {}
    for user, item in log.select("user", "item").rows():
        visitors.setdefault(item, []).append(user)
    return {item: users[0] for item, users in visitors.items() if users[2:] and len({*users}) == 1}


@pytest.fixture(autouse=True)
def notes_on_stderr(monkeypatch):
    """As in a program that has not configured logging, which pytest has."""
    monkeypatch.setattr(logging.getLogger("whenwhere"), "hasHandlers", lambda: False)


@pytest.fixture(scope="session")
def generated():
    return ww.generate(6000, 150, 360)


@pytest.fixture(scope="session")
def parts(generated):
    events = ww.read(generated.events, tz=ZONE, items=generated.items, users=generated.users)
    return ww.split(events, valid=0, test=0.15)


@pytest.fixture(scope="session")
def saved(parts, tmp_path_factory):
    """The file of a model fitted to the training part, and the recommender that wrote it."""

    @functools.cache
    def fit(name):
        path = tmp_path_factory.mktemp("models") / f"{name}.ww"
        recommender = ww.fit(parts.train, name, settings=QUICK.get(name))
        recommender.save(path)
        return path, recommender

    return fit


@pytest.fixture
def fitted(saved):
    """A fresh copy of such a model, to ask or change."""
    return lambda name: ww.load(saved(name)[0])


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, status=0, stdin=None, env=None):
        command = [sys.executable, "-m", "whenwhere", *map(str, arguments)]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            text=True,
            env=os.environ | (env or {}),
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright is open, no other event loop can run here."""
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-quic", "--no-first-run"]
        )


class Postgres:
    """A real PostgreSQL server on loopback, which a test may kill and start again."""

    password = "a-test-password"

    def __init__(self, programs, folder):
        self.programs, self.data, self.databases = programs, folder / "data", 0
        # PostgreSQL refuses to run as root.
        self.account = "postgres" if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(self.password)
        if self.account:
            shutil.chown(folder, self.account)
        password = f"--pwfile={folder / 'password'}"
        self._run("initdb", "--username=tester", password, "--auth=scram-sha-256", "--no-sync")
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [self.programs / program, "-D", self.data, *arguments]
        subprocess.run(
            command, user=self.account, cwd=self.data.parent, check=check, capture_output=True
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.data.parent}"
        self._run("pg_ctl", "start", "--wait", "--log", self.data / "log", "-o", options)

    def kill(self):
        """Stop without a checkpoint, as a crash would."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=False)

    def url(self, database="postgres"):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        self.databases += 1
        name = f"test{self.databases}"
        create = [self.programs / "psql", self.url(), "-c", f"CREATE DATABASE {name}"]
        subprocess.run(create, check=True, capture_output=True)
        return self.url(name)


@pytest.fixture(scope="session")
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if found[0] is None:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found[0]).resolve().parent, Path(folder))
        yield server
        server.kill()
