import json
import pickle
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import whenwhere as ww
from whenwhere.inference.scorer import Scorer
from whenwhere.storage import model_file

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.ww")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_files_of_every_released_format_open_whole(path, tmp_path):
    for file in path.parent.glob(
        path.name + "*"
    ):  # a copy, since opening a journal writes beside it
        (tmp_path / file.name).write_bytes(file.read_bytes())
    recommender, wanted = (
        ww.load(tmp_path / path.name),
        json.loads(path.with_suffix(".json").read_text()),
    )
    lists = recommender.recommend(**wanted["request"])
    if path.stem == "journalled":  # its post of 99 is held, and is one occasion now
        assert recommender.events("u1").filter(item="novel")["count"].to_list() == [99]
        wanted = {name: wanted[name][1:] for name in ("items", "scores")}
        lists = lists.head(len(wanted["items"]))
    assert lists["item"].to_list() == wanted["items"]
    np.testing.assert_allclose(lists["score"], wanted["scores"], rtol=1e-3, atol=1e-4)
    assert recommender.update([{"user": "newcomer", "item": "v1"}]) == 1


def test_saved_results_open():
    assert ww.Comparison.load(SAVED / "format-1" / "comparison").leaderboard["model"].to_list() == [
        "most-used",
        "popular",
    ]


def test_every_scorer_can_be_saved(saved):
    for name in ("auto", "imgc-gnn", "ease"):
        saved(name)
    classes = {home.partition(":")[2] for home in model_file.SAVED.values()}
    assert {kind.__name__ for kind in Scorer.__subclasses__()} <= classes


def test_a_file_is_private_alone_and_without_needless_positions(fitted, tmp_path):
    fitted("lightgcn").save(tmp_path / "model.ww")
    assert [path.name for path in tmp_path.iterdir()] == ["model.ww"]
    assert (tmp_path / "model.ww").stat().st_mode & 0o777 == 0o600
    assert not ww.load(tmp_path / "model.ww").fitted.scorer.history.everything().has_place


def test_damaged_files(saved, tmp_path):
    whole = saved("lightgcn")[0].read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for content in (
        b"",
        b"user,item\n",
        whole[:-1],
        whole[:200],
        flipped,
        pickle.dumps(print),
        safetensors.numpy.save({"x": np.ones(1)}),
    ):
        (tmp_path / "bad.ww").write_bytes(content)
        with pytest.raises(ww.WhenwhereError, match="damaged, or is not a whenwhere model"):
            ww.load(tmp_path / "bad.ww")
    (tmp_path / "bad.ww").write_bytes(whole.replace(b'"whenwhere":"3"', b'"whenwhere":"9"'))
    with pytest.raises(ww.WhenwhereError, match=r"format 9.*Upgrade"):
        ww.load(tmp_path / "bad.ww")
    with pytest.raises(ww.WhenwhereError, match="No such file"):
        ww.load(tmp_path / "missing.ww")


@pytest.mark.parametrize(
    ("name", "tamper"),
    [
        ("popular", lambda content: content["events"]["item"].fill(10**6)),
        (
            "lightgcn",
            lambda content: setattr(
                content["scorer"], "items", content["scorer"].items[:, :3].copy()
            ),
        ),
        ("gf-cf", lambda content: content["scorer"].graph.indices.fill(10**6)),
        ("auto", lambda content: content["scorer"].rankers["any"].splits.fill(10**6)),
        (
            "auto",
            lambda content: setattr(
                ranker := content["scorer"].rankers["any"],
                "network",
                ranker.network._replace(first=ranker.network.first[:, :3].copy()),
            ),
        ),
    ],
)
def test_a_crafted_file_cannot_steer_compiled_code_out_of_bounds(saved, tmp_path, name, tamper):
    content, _ = model_file.read_model_file(saved(name)[0])
    tamper(content)
    model_file.write_model_file(tmp_path / "crafted.ww", content)
    with pytest.raises(ww.WhenwhereError, match="damaged"):
        ww.load(tmp_path / "crafted.ww")


def test_a_file_cannot_name_classes_of_its_own(tmp_path):
    model_file.write_model_file(tmp_path / "m.ww", {})
    arrays = {
        "json": np.frombuffer(
            json.dumps({"class": "Popen", "dict": {"args": ["true"]}}).encode(), np.uint8
        )
    }
    safetensors.numpy.save_file(
        arrays, tmp_path / "m.ww", {"whenwhere": "1", "crc32": str(model_file._checksum(arrays))}
    )
    with pytest.raises(ww.WhenwhereError, match="damaged"):
        ww.load(tmp_path / "m.ww")


def test_a_write_that_runs_out_of_room_leaves_the_old_file(fitted, tmp_path):
    small, large = ww.fit({"user": [1], "item": [2]}, "popular"), fitted("lightgcn")
    small.save(tmp_path / "model.ww")
    before, limits = (tmp_path / "model.ww").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(ww.WhenwhereError, match="Any earlier file is unchanged"):
            large.save(tmp_path / "model.ww")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
