import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import whenwhere as ww

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def files(generated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generated.events[:1500].write_csv("checkins.csv")
    generated.events[1500:1600].write_csv("today.csv")
    generated.items.write_csv("venues.csv")
    rows = generated.events[:1600].select("user", "item", pl.col("time").cast(str), "lat", "lon")
    with closing(sqlite3.connect("app.db")) as database, database:
        database.execute("CREATE TABLE checkins (id, user, item, time, lat, lon)")
        database.executemany(
            "INSERT INTO checkins VALUES (?,?,?,?,?,?)", rows.with_row_index().rows()
        )


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S))


def run_shell(page):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    script = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n"
    script += blocks(page, "sh").replace("8000", port)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.usefixtures("files")
def test_the_guide_runs_as_written(generated):
    done = run_shell(ROOT / "docs/guide.md")
    assert '{"items":[{"item":"v' in done.stdout
    assert "Applied 1 newer" in done.stderr
    assert "Forgot 1 of" in done.stderr
    assert (
        "Kept from city.ww: 1 event, 1 retired or restored item, 1 forgotten user." in done.stderr
    )
    held, exported = ww.load("city.ww").events(), generated.events[:1600]
    assert held.height == exported.filter(pl.col("user") != "u3").height + 1


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
@pytest.mark.usefixtures("files")
def test_python_examples_run(page):
    exec(blocks(page, "python"), {})
    if page.name == "shop.md":  # its commands go on from the model that its Python saved
        printed = run_shell(page).stdout
        assert '"stored":1' in printed
        assert '"title":"Green floral bunting"' in printed
        assert "reason,title,price" in Path("newsletter.csv").read_text().splitlines()[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                heading.lower().replace(" ", "-").replace("'", "") for heading in headings
            ]
