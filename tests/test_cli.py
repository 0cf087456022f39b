import json

import polars as pl
import pytest

import whenwhere as ww
from whenwhere.data.synthetic import ZONE
from whenwhere.models import REGISTRY


@pytest.fixture
def files(generated, tmp_path):
    generated.events[:5000].rename({"user": "who"}).write_csv(tmp_path / "log.csv")
    generated.events[5000:].rename({"user": "who"}).write_csv(tmp_path / "today.csv")
    generated.items.write_csv(tmp_path / "items.csv")
    return tmp_path


def test_from_a_log_to_lists(cli, files):
    reading = ["log.csv", "--columns", "user=who", "--tz", ZONE, "--items", "items.csv"]
    summary = json.loads(cli("inspect", *reading, "--json").stdout)
    assert (summary["events"], summary["skipped"], summary["zone"], summary["first"][:10]) == (
        5000,
        0,
        ZONE,
        "2026-06-01",
    )
    assert (
        cli(
            "fit",
            *reading,
            "-o",
            "m.ww",
            "--model",
            "ta-gccf",
            "--set",
            "epochs=3",
            "--set",
            "steps=2",
        ).stdout
        == ""
    )
    assert "Added 1,000 events" in cli("update", "m.ww", "today.csv").stderr
    assert "Added 0 events" in cli("update", "m.ww", "today.csv").stderr
    cli("retire", "m.ww", "v1")
    cli("forget", "m.ww", "u2")
    recommender = ww.load(files / "m.ww")
    assert (
        "v1" in recommender.items,
        "u2" in recommender.users,
        recommender.settings["steps"],
    ) == (False, False, 2)
    cli("recommend", "m.ww", "--all", "-k", 3, "--at", "now", "-o", "all.parquet")
    assert pl.read_parquet(files / "all.parquet").equals(
        recommender.recommend_many(recommender.users, 3)
    )
    cli("recommend", "m.ww", "--requests", "today.csv", "-k", 1, "-o", "some.csv")
    assert pl.read_csv(files / "some.csv")["request"].to_list() == list(range(1000))
    assert (
        json.loads(cli("similar", "m.ww", "--item", "v3", "--json").stdout)
        == recommender.similar("v3").to_dicts()
    )


@pytest.mark.parametrize("name", ["auto", "imgc-gnn", "ta-gccf", "ease"])
def test_recommend_matches_python_and_imports_no_training_library(cli, saved, name):
    path, recommender = saved(name)
    flags = [
        "--user",
        "u1",
        "-k",
        4,
        "--at",
        "2026-09-01 08:30",
        "--lat",
        40.75,
        "--lon",
        -73.98,
        "--no-repeats",
        "--deny",
        "v5",
        "--where",
        "category=cafe",
    ]
    cli("recommend", path, *flags)  # compiling imports SciPy, and other tests may upset the cache
    done = cli("recommend", path, *flags, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    wanted = recommender.recommend(
        "u1",
        4,
        at="2026-09-01 08:30",
        lat=40.75,
        lon=-73.98,
        repeats=False,
        deny="v5",
        where={"category": "cafe"},
    )
    assert json.loads(done.stdout) == wanted.to_dicts()
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "lightgbm", "ray", "scipy.linalg"}


def test_help_is_light_and_models_are_listed(cli):
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "recommend" in done.stdout
    assert not {"torch", "numpy"} & {
        line.split("|")[-1].strip() for line in done.stderr.splitlines()
    }
    assert [line.split()[0] for line in cli("models").stdout.splitlines()] == list(REGISTRY)
    assert "Ridge penalty" in cli("models", "ease").stdout


def test_evaluate_from_standard_input(cli, generated):
    text = generated.events.select("user", "item").write_csv(include_header=False)
    result = json.loads(
        cli(
            "evaluate",
            "-",
            "--columns",
            "user,item",
            "--model",
            "ease",
            "-k",
            5,
            "--json",
            stdin=text,
        ).stdout
    )
    assert (result["split"], result["per"], result["cold_users"]) == ("random", "user", 0)
    assert result["ndcg@5"] > 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["log.csv"], "no user column"),
        (["empty.csv"], "is empty"),
        (["log.csv", "--model", "eas"], "Did you mean 'ease'"),
        (["log.csv", "--model", "ease", "--set", "dampen=1"], "Did you mean 'damping'"),
        (["log.csv", "--columns", "usr=who"], "Did you mean 'user'"),
        (["log.csv", "--columns", "user=who", "-o", "log.csv"], "is not a whenwhere model"),
        (["log.csv", "--columns", "user=who", "-o", "no/folder.ww"], "folder is missing"),
    ],
)
def test_a_mistake_gives_one_message_and_overwrites_nothing(cli, files, saved, arguments, message):
    (files / "empty.csv").touch()
    (files / "m.ww").write_bytes(saved("popular")[0].read_bytes())
    before = {path: path.read_bytes() for path in files.iterdir()}
    done = cli("fit", "-o", "m.ww", *arguments, status=2)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_ids_stay_text_in_terminals_and_spreadsheets(cli, tmp_path):
    items = ["=1+1", "@SUM(A1)", "-5", "\x1b[31mred", "[bold]x"]
    ww.fit({"user": ["+u"] * 5, "item": items}, "popular").save(tmp_path / "m.ww")
    shown = cli("recommend", "m.ww", "--user", "other").stdout
    assert "\x1b" not in shown
    assert r"\x1b[31mred" in shown
    assert "[bold]x" in shown
    cli("recommend", "m.ww", "--all", "--repeats", "-o", "out.csv")
    written = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert ({*written["user"]}, {*written["item"]}) == (
        {"'+u"},
        {"'=1+1", "'@SUM(A1)", "-5", "\x1b[31mred", "[bold]x"},
    )


@pytest.mark.parametrize("name", ["auto", "lightgcn", "imgc-gnn"])
def test_a_first_request_needs_no_code_that_the_fit_did_not_compile(name, cli, generated, tmp_path):
    def kernels(*arguments):
        shown = cli(*arguments, env={"NUMBA_DEBUG_CACHE": "1"}).stdout
        return {line.split()[-1] for line in shown.splitlines() if line.startswith("[cache] data")}

    generated.events[:1500].write_csv(tmp_path / "log.csv")
    brief = "trees=5" if name == "auto" else "epochs=1"
    fitted = kernels("fit", "log.csv", "--model", name, "--set", brief, "-o", "m.ww")
    for flags in (["--at", "now", "--lat", 40.7, "--lon", -74], ["--no-repeats", "--allow", "v5"]):
        asked = kernels("recommend", "m.ww", "--user", "u1", *flags)
        assert asked
        assert asked <= fitted
