"""Running wherever it is installed: caches, limits, forks, logging, and users' own models."""

import logging
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from conftest import QUICK

import whenwhere as ww
from whenwhere import models
from whenwhere.data.history import History
from whenwhere.util import resources

PACKAGE = Path(ww.__file__).parent


def run(code, *arguments, cwd=None, **env):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in env.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def installed(tmp_path):
    """A copy of the package with nothing compiled."""
    return shutil.copytree(
        PACKAGE, tmp_path / "site/whenwhere", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_a_kernel_is_compiled_again_when_a_constant_or_callee_elsewhere_changes(installed):
    (installed / "constants.py").write_text("STEP = 1\n")
    (installed / "callee.py").write_text(
        "from whenwhere.constants import STEP\nfrom whenwhere.util.jit import inner\n"
        "@inner\ndef step(x):\n    return x + STEP\n"
    )
    (installed / "caller.py").write_text(
        "from whenwhere import callee\nfrom whenwhere.util.jit import kernel\n"
        "@kernel\ndef twice(x):\n    return callee.step(callee.step(x))\n"
    )

    def answer():
        code = "from whenwhere.caller import twice; print(twice(0), len(twice.stats.cache_hits))"
        return run(code, PYTHONPATH=installed.parent, PYTHONDONTWRITEBYTECODE=1).stdout.split()

    assert [answer(), answer()] == [["2", "0"], ["2", "1"]]
    (installed / "constants.py").write_text("STEP = 5\n")
    assert answer() == ["10", "0"]


@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_it_runs_where_nothing_can_be_cached(installed, tmp_path, has_temporary_folder):
    # A file where each cache folder would go stops even root.
    for folder in [installed, *(path for path in installed.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    kernels = tmp_path / f"whenwhere-kernels-{os.getuid()}"
    if not has_temporary_folder:
        kernels.mkdir()
        kernels.chmod(0o777)  # others could plant code in it
    code = """
        import numpy as np
        from whenwhere.util.topk import top_k
        print(top_k(np.array([[1, 3, 2]], np.float32), np.zeros(3, bool), 2)[0])
    """
    home = {"HOME": tmp_path / "home", "XDG_CACHE_HOME": tmp_path / "home"}
    assert run(code, PYTHONPATH=installed.parent, TMPDIR=tmp_path, **home).stdout == "[[1 2]]\n"
    assert any(kernels.rglob("*.nbi")) == has_temporary_folder


def test_without_the_compiler_lists_are_the_same(saved, generated, tmp_path):
    names = ["auto", "ease", "lightgcn", "imgc-gnn", "chebycf", "next-item", "sequence"]
    request = {"user": "u1", "k": 5, "at": "2026-08-20 08:30", "lat": 40.75, "lon": -73.98}
    generated.events.head(120).with_row_index("order").with_columns(sky=pl.lit("grey")).write_csv(
        tmp_path / "log.csv"
    )
    code = f"""
        import sys, whenwhere as ww
        for path in sys.argv[1:]:
            print(ww.load(path).recommend(**{request})["item"].to_list())
        for name in {names}:
            brief = {{"epochs": 1, "dim": 8}} if "dim" in dict(ww.configure(name)) else None
            rec = ww.fit(ww.read("log.csv", id="order", context="sky"), name, settings=brief)
            rec.update([{{"user": "u1", "item": "v1"}}]), rec.similar("v1"), rec.forget("u1")
    """
    done = run(code, *(saved(name)[0] for name in names), cwd=tmp_path, NUMBA_DISABLE_JIT=1)
    wanted = [str(saved(name)[1].recommend(**request)["item"].to_list()) for name in names]
    assert done.stdout.splitlines() == wanted


GIB = 2**30
LIMITS = {
    "0::/pod/app": {
        "pod/cpu.max": "50000 100000",
        "pod/memory.max": 2 * GIB,
        "pod/memory.current": GIB,
        "pod/memory.stat": f"anon 5\ninactive_file {GIB // 4}\nactive_file {GIB // 4}",
        "pod/app/cpu.max": "max 100000",
        "pod/app/memory.max": "max",
        "pod/app/memory.current": GIB,
    },
    "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1": {
        "cpu,cpuacct/cpu.cfs_quota_us": 100_000,
        "cpu,cpuacct/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": 2 * GIB,
        "memory/memory.usage_in_bytes": GIB,
        "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {GIB // 2}",
    },
}


@pytest.mark.parametrize("membership", LIMITS, ids=["cgroup-v2", "cgroup-v1"])
def test_a_containers_limits_are_read(membership, tmp_path, monkeypatch, parts):
    for name, content in (LIMITS[membership] | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert resources.cores() == 1
    assert resources.free_memory() == min(1.5 * GIB, psutil.virtual_memory().available)
    monkeypatch.setattr(type(ww.configure("popular")), "memory", lambda *_: 2 * GIB)
    with pytest.raises(ww.WhenwhereError, match=r"1\.5 GiB is free"):
        ww.fit(parts.train, "popular")
    (tmp_path / "membership").write_text("")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert resources.cores() == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_works_or_fails_at_once(saved, tmp_path):
    code = """
        import os, signal, sys, polars as pl, whenwhere as ww
        made = ww.generate(3000, 50, 100)
        items, table = made.items.with_row_index("size"), made.events.head(2500)
        rec = ww.fit(ww.read(made.events, items=items), "ease")
        table.write_csv("log.csv")
        auto = ww.load(sys.argv[1])
        calls = {
            "plain": lambda: auto.recommend("u1", at="2026-08-20 08:30", lat=40.7, lon=-74),
            "month": lambda: rec.recommend("u1", at="4 Jan 2027 8:30 AM"),
            "filter": lambda: rec.recommend("u1", where="style=modern", fields="size", diversity=1),
            "cart": lambda: auto.recommend("u1", history=["v1"], attributes={"age": 30}),
            "price": lambda: rec.recommend("u1", where=["size>3", "district!=district 1"]),
            "item": lambda: (rec.item("v1"), rec.describe(["v1"]), rec.item_attributes),
            "history": lambda: rec.recommend("u1", history=table),
            "ids": lambda: rec.recommend_many(["u1", "u2"] * 2000),
            "table": lambda: rec.recommend_many(table),
            "similar": lambda: (rec.similar("v1"), rec.audience("v1"), rec.users, rec.items),
            "update": lambda: rec.update(table),
            "file": lambda: rec.update("log.csv"),
            "items": lambda: rec.update(items=made.items),
            "events": lambda: rec.events(),
            "forget": lambda: (rec.retire(["v1"]), rec.forget("u1")),
            "save": lambda: rec.save("child.ww"),
            "load": lambda: ww.load(sys.argv[1]).recommend("u1"),
            "fit": lambda: ww.fit(events, "ease"),
            "evaluate": lambda: ww.evaluate(rec, events),
        }
        events = ww.read(table)
        for name in ("plain", "month", "filter", "cart", "ids", "similar", "evaluate"):
            calls[name]()  # so that no child has to compile
        for name, call in calls.items():
            if (child := os.fork()) == 0:
                signal.alarm(120)
                try:
                    call()
                except ww.WhenwhereError as error:
                    os._exit(1 if "spawn" in str(error) else 2)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            print(name, {0: "works", 1: "refused"}.get(status, status), flush=True)
    """
    outcomes = dict(map(str.split, run(code, saved("auto")[0], cwd=tmp_path).stdout.splitlines()))
    assert {*outcomes.values()} == {"works", "refused"}, outcomes
    assert (outcomes["plain"], outcomes["update"]) == ("works", "refused")
    assert outcomes["load"] == "works"


def test_a_reader_never_sees_half_an_update(monkeypatch):
    recommender, seen = ww.fit({"user": ["a", "b"], "item": ["x", "z"]}, "popular"), []
    recommender.recommend("c")
    reader = threading.Thread(target=lambda: seen.extend(recommender.recommend("c")["score"]))
    observe = History.observe

    def in_halves(history, log):
        observe(history, log.take(slice(1)))
        reader.start()
        reader.join(0.5)  # it would finish here if nothing held it back
        observe(history, log.take(slice(1, None)))

    monkeypatch.setattr(History, "observe", in_halves)
    recommender.update({"user": ["d", "d"], "item": ["x", "z"]})
    reader.join()
    assert seen == [2, 2]


@pytest.mark.parametrize(
    ("setup", "printed"),
    [
        ("", "A note.\n"),
        ("logging.getLogger('whenwhere').setLevel('WARNING')", ""),
        ("logging.basicConfig(level='INFO')", "INFO:whenwhere:A note.\n"),
        ("logging.basicConfig(level='INFO', filename='notes')", ""),
    ],
)
def test_notes_go_to_standard_error_only_until_logging_is_configured(setup, printed, tmp_path):
    code = f"import logging\n{setup}\nfrom whenwhere.util.notes import say\nsay('A note.')"
    assert run(code, cwd=tmp_path).stderr == printed
    logger = logging.getLogger("whenwhere")
    assert logger.propagate
    assert not logger.handlers


def test_on_macos_no_process_holds_two_openmp_runtimes(parts, tmp_path):
    """The same path, forced on this system."""
    parts.train.to_polars().head(3000).select("user", "item").write_csv(tmp_path / "log.csv")
    code = f"""
        import sys, whenwhere as ww
        from whenwhere.util import processes
        processes.openmp_runtimes_clash = lambda: True
        from whenwhere.inference.search import approximate
        approximate.FROM_ITEMS = 1
        ww.fit("log.csv", "mf", settings={{"epochs": 1}}).recommend("u1")
        made = ww.generate(2500, 60, 100)
        rec = ww.fit(made.events.drop("lat", "lon"), settings={QUICK["auto"]})
        print(len(rec.fitted.scorer.rankers["any"].leaves) > 0)
        print(*(name in sys.modules for name in ("torch", "lightgbm", "faiss")))
    """
    assert run(code, cwd=tmp_path).stdout.split() == ["True", "True", "False", "False"]


PLUGIN = '''
import whenwhere as ww
from whenwhere.model import setting

Ease = type(ww.configure("ease"))


class Starved(Ease):
    """Learns from only the first events."""

    keep: int = setting(1, "Events to learn from.", search=(1, 4000))

    def fit(self, data, run):
        return super().fit(data._replace(log=data.log.take(slice(self.keep))), run)


@ww.register_model
class Named(Starved):
    """The same, under a name of its own."""

    name = "starved"
'''


@pytest.mark.parametrize("isolate", [False, True])
def test_a_subclass_and_a_registered_model_are_compared_as_themselves(parts, isolate):
    own = {"__name__": "a_notebook"}
    exec(PLUGIN, own)
    try:
        chosen = ["ease", own["Starved"](), "starved"]
        board = ww.compare(parts.train, chosen, isolate=isolate, per="user").leaderboard
        ndcg = dict(board.select("model", "ndcg").rows())
        assert ndcg["Starved"] == ndcg["starved"] < ndcg["ease"] / 2
        if not isolate:
            tuned = ww.tune(parts.train, own["Starved"](), trials=5, per="user")
            assert tuned.ndcg > tuned.untuned_ndcg
        with pytest.raises(ww.WhenwhereError, match="a name of its own"):
            ww.register_model(own["Starved"])
    finally:
        models.ADDED.clear()


def test_a_registered_model_works_on_the_command_line(cli, generated, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    generated.events.write_csv(tmp_path / "log.csv")
    cli(
        "--plugin",
        "mine.py",
        "fit",
        "log.csv",
        "--model",
        "starved",
        "--set",
        "keep=9",
        "-o",
        "m.ww",
    )
    assert ww.load(tmp_path / "m.ww").settings["keep"] == 9
    assert "keep" in cli("models", "starved", env={"WHENWHERE_PLUGIN": "mine.py"}).stdout


def test_similar_is_the_cosine_of_two_items_users_and_follows_changes(fitted, parts):
    recommender, log = (
        fitted("popular"),
        pl.concat(p.to_polars() for p in (parts.train, parts.test)),
    )
    recommender.similar("v1")
    recommender.update(parts.test)
    recommender.forget("u1")
    users = {
        item: {*users}
        for item, users in log.filter(pl.col("user") != "u1").group_by("item").agg("user").rows()
    }
    item = max(sorted(users), key=lambda item: len(users[item]))
    for other, score in recommender.similar(item, 30).rows():
        cosine = len(users[item] & users[other]) / np.sqrt(len(users[item]) * len(users[other]))
        assert score == pytest.approx(cosine, rel=1e-5)
