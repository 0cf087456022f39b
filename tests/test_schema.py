"""The event schema: the roles `id` and `event`, and what a new role takes."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import whenwhere as ww

LOG = {"user": ["a", "a", "b"], "item": ["x", "y", "x"]}
TYPES = ["View", " buy", None]


def types(events):
    return events.to_polars().get_column("event", default=pl.Series([])).to_list()


def test_types_are_found_unaided_and_shown():
    events = ww.read(LOG | {"event": ["e1", "e2", "e3"], "Event Type": TYPES})
    assert types(events) == ["view", "buy", None]
    assert events.summary()["event_types"] == {"buy": 1, "view": 1}
    assert types(ww.read(events.to_polars())) == ["view", "buy", None]
    assert types(ww.read(LOG | {"event": ["1", "NULL", "2.0"]})) == ["1", None, "2.0"]
    assert types(ww.read(LOG | {"event": [1.0, None, 2.0]})) == ["1", None, "2"]
    assert types(ww.read(LOG | {"event": [{"at": 1}] * 3})) == []


@pytest.mark.parametrize(
    "role",
    [
        {"context": "event"},
        {"context": [3]},
        {"item": "Event"},
        {"item": 3},
        {"id": "event"},
        {"event": ""},
    ],
)
def test_a_column_with_another_role_is_not_the_type(role):
    log = LOG | {"event": ["e1", "e2", "e3"]}
    events = ww.read(log, **role)
    assert events.log.event.tolist() == [-1, -1, -1]
    recommender = ww.fit(events, "most-used")
    recommender.update(log | {"user": ["c", "d", "e"]})
    assert (recommender.fitted.scorer.history.everything().event == -1).all()


def test_an_events_id_is_never_found_unaided_and_has_no_type():
    assert not ww.read(LOG | {"id": [1, 2, 3], "event_id": [1, 2, 3]}).log.id.any()
    columns = ([42, 7, None], [42.0, 7.0, float("nan")], ["42", "7", "NULL"], [" 42.0", 7, ""])
    first, *others = (ww.read(LOG | {"n": ids}, id="n").log.id.tolist() for ids in columns)
    assert others == [first] * 3
    assert first[2] == 0
    assert len({*first}) == 3
    with pytest.raises(ww.WhenwhereError, match="too large to be an exact id"):
        ww.read(LOG | {"n": [2.0**60] * 3}, id="n")


def test_a_new_column_takes_a_role_a_field_and_a_keyword(tmp_path, cli):
    package = shutil.copytree(Path(ww.__file__).parent, tmp_path / "changed" / "whenwhere")
    roles = """
        Role("device", "category", "", "", _names("device"), Stored("device", "int32", -1)),
        Role("price", "number", "", 1, _names(""), Stored("price", "float32", float("nan"))),
    """
    edits = {
        "data/schema.py": ("    for role in (\n", roles),
        "data/log.py": ("\n    lon: Array\n", "    device: Array\n    price: Array\n"),
        "data/io/read.py": (
            "    lon: Name = None,\n",
            "    device: Name = None, price: Name = None,\n",
        ),
    }
    for name, (place, addition) in edits.items():
        (package / name).write_text(
            (package / name).read_text().replace(place, place + addition, 1)
        )
    (tmp_path / "log.csv").write_text('user,item,device,paid\na,x,Phone,"1,5"\nb,x,phone,\n')
    changed = {"PYTHONPATH": str(package.parent)}
    shown = cli("inspect", "log.csv", "--columns", "price=paid", "--json", env=changed).stdout
    assert json.loads(shown)["device_types"] == {"phone": 2}
    (tmp_path / "log.csv").write_text("user,item,paid\na,x,free\n")
    refusal = cli("inspect", "log.csv", "--columns", "price=paid", status=2, env=changed).stderr
    assert "'free' is not a number" in refusal
