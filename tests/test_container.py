"""The Dockerfile's requirements. These tests build no image."""

import os
import re
import shutil
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from servers import servers

ROOT = Path(__file__).parent.parent
# Python runs this as it starts. A module that is None in `sys.modules` cannot be imported.
WITHOUT = "import sys\nsys.modules.update(dict.fromkeys({} - sys.modules.keys()))\n"


def plain(name):
    return re.sub(r"[-_.]", "-", name.lower())


def pins(file):
    lines = [line for line in (ROOT / file).read_text().splitlines() if not line.startswith("#")]
    return {plain(name): version for name, version in (line.split("==") for line in lines)}


def test_the_requirements_are_pinned_to_the_tested_versions_and_leave_out_training():
    serving, tested = pins("requirements-serving.txt"), pins("constraints.txt")
    shared = serving.keys() & tested.keys()
    assert len(shared) > 10
    assert {name: serving[name] for name in shared} == {name: tested[name] for name in shared}
    assert not serving.keys() & {"torch", "lightgbm", "matplotlib", "optuna"}


def test_the_build_is_given_all_that_it_copies():
    copied = re.findall(r"^COPY (.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sorted(" ".join(copied).split()) == sorted(admitted)
    assert all((ROOT / name).exists() for name in admitted)


@pytest.mark.parametrize("model", ["auto", "indexed"])
def test_the_requirements_are_enough_to_serve(model, request, tmp_path):
    wanted = pins("requirements-serving.txt").keys() | {"whenwhere"}
    absent = {
        module
        for module, packages in packages_distributions().items()
        if not wanted & {*map(plain, packages)}
    }
    assert "torch" in absent
    (tmp_path / "sitecustomize.py").write_text(WITHOUT.format(absent))
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    if model == "auto":
        source, flags = request.getfixturevalue("saved")("auto")[0], []
    else:  # Faiss and PostgreSQL are imported only on demand
        source = ROOT / "tests/saved/format-2/indexed.ww"
        flags = ["--journal", request.getfixturevalue("postgres").new_database()]
    with servers() as start:
        model = shutil.copy(source, tmp_path / "model.ww")
        server = start(model, *flags, env={"PYTHONPATH": path})
        item = server.lists(user="u1", at="now")[0]["item"]
        event = {"user": "u1", "item": item, "time": "3 March 2026 08:00", "tz": "Asia/Tokyo"}
        server.post("/events", json=event).raise_for_status()
        server.put("/items/new", json={"category": "cafe"}).raise_for_status()
        for route in (
            *("/users/u1", f"/similar?item={item}", f"/audience?item={item}", "/items/new"),
            *("/recommend?user=u1&diversity=0.5&where=category=cafe", "/overview", "/metrics"),
            *("/openapi.json", "/static/swagger/swagger-ui.css"),
        ):
            server.get(route).raise_for_status()
        server.delete("/users/u1").raise_for_status()
