import json

import numpy as np
import polars as pl
import pytest
from reports import check_readable

import whenwhere as ww
from whenwhere.data.synthetic import ZONE
from whenwhere.experiments.papers import usage_figures
from whenwhere.experiments.papers.findings import Reproduction
from whenwhere.experiments.papers.imgc_gnn import ImgcGnnPaper
from whenwhere.experiments.papers.plan import candidates
from whenwhere.experiments.papers.ta_gccf import TaGccfPaper


@pytest.fixture(scope="module")
def small():
    return ww.generate(2400, 30, 50)


@pytest.fixture(scope="module")
def events(small):
    return ww.read(small.events, tz=ZONE, items=small.items)


def test_ta_gccf_in_one_command_and_again_from_its_results(small, cli, tmp_path):
    small.events.write_csv(tmp_path / "log.csv")
    first = cli("reproduce", "ta-gccf", "log.csv", "--quick", "--set", "loss=bpr")
    folder = tmp_path / "ta-gccf-study"
    table = pl.read_csv(folder / "report-table-2.csv", infer_schema=False)
    assert table["Loss"].to_list() == ["bpr"] * 5 + ["'-", "bpr"]
    assert table.row(-1, named=True)["MovieLens-1M"] == ".2920/.2688"
    assert table["Recall@20"].cast(float).min() > 0
    assert "could not be tested" not in first.stdout
    assert first.stdout.count("no verdict from a quick run") == 10

    next(folder.glob("runs/ngcf*.json")).unlink()
    kept = {path: path.stat().st_mtime_ns for path in folder.glob("runs/*.json")}
    assert len(kept) == 15
    assert (
        cli("reproduce", "ta-gccf", "log.csv", "--quick", "--set", "loss=bpr").stdout
        == first.stdout
    )
    assert {path: path.stat().st_mtime_ns for path in kept} == kept


def test_imgc_gnn_s_report_in_a_browser(small, browser, tmp_path):
    markup = "<script>document.title = 1</script>$_"
    log = small.events.with_columns(item=markup + pl.col("item"))
    found = ww.reproduce("imgc-gnn", ww.read(log, tz=ZONE), quick=True, output=tmp_path)
    assert not found.failures
    assert len(found.runs) == 10 + 3 + 8 + 5 * 9
    assert 0 < found.mean("GGRM", "rmse", "cold apps") < 1
    assert (
        found.mean("most-used", "recall@1")
        < found.mean("most-used", "recall@10")
        == found.mean("most-used", "recall")
    )
    page = browser.new_page()
    page.goto(ww.report(tmp_path).as_uri())
    assert page.title() == "IMGC-GNN, reproduced"
    assert "quick run" in page.text_content("#verdict")
    assert page.locator("#claims tbody tr").count() == 14
    assert all(page.evaluate("[...document.images].map(image => image.naturalWidth > 0)"))
    assert "Fig. 1: all users" in page.locator("h2").all_text_contents()
    check_readable(browser, tmp_path / "report.html")
    assert "busiest" not in (tmp_path / "study.json").read_text()


def test_tuning_goes_by_validation_and_variants_inherit_it(tmp_path):
    events = ww.read(ww.generate(3000, 80, 200).events)
    settings = {"dim": 8, "epochs": 1, "lr": 0.1}
    found = ww.reproduce("ta-gccf", events, seeds=1, trials=2, settings=settings, output=tmp_path)
    tried = [json.loads(path.read_text()) for path in tmp_path.glob("runs/ngcf*.json")]
    assert sorted(run["settings"]["lr"] for run in tried) == [0.1, 0.2]
    assert (
        found.setting("NGCF", "lr")
        == max(tried, key=lambda run: run["fit"]["valid_ndcg"])["settings"]["lr"]
    )
    assert found.setting("-A", "lr") == found.setting("TA-GCCF", "lr")
    with pytest.raises(ww.WhenwhereError, match="Did you mean 'epochs'"):
        ww.reproduce("ta-gccf", events, settings={"epoch": 1})


def test_the_forms_of_the_log(events, small):
    whole, shuffled = TaGccfPaper.prepare(events).values()
    pairs = pl.concat(part.to_polars() for part in (whole.train, whole.valid, whole.test))
    assert pairs.height == small.events.select("user", "item").n_unique()
    assert (whole.train.log.item == shuffled.train.log.item).all()
    assert (whole.train.log.time != shuffled.train.log.time).mean() > 0.9

    forms = ImgcGnnPaper.prepare(events)
    assert len(forms["whole"].valid) / len(forms["whole"].train) == pytest.approx(2 / 7, abs=0.02)
    assert {*np.bincount(forms["5-20 records"].train.log.user)} <= {0, *range(5, 21)}
    cold = forms["cold apps"]
    assert {*cold.train.item_attributes.ids.keys} == {*cold.train.to_polars()["item"]}
    assert {*cold.test.item_attributes.ids.keys} >= {*cold.test.to_polars()["item"]}
    for side, cold in (("user", forms["cold users"]), ("item", forms["cold apps"])):
        seen = {*cold.train.to_polars()[side], *cold.valid.to_polars()[side]}
        assert len(cold.test)
        assert not seen & {*cold.test.to_polars()[side]}


def test_one_person_is_plotted_only_when_asked(events, small):
    assert "Fig. 2: the busiest user" in usage_figures.figures(events, traces=True)
    few = ww.read(small.events.filter(pl.col("user").is_in(["u1", "u2", "u3", "u4"])))
    assert usage_figures.figures(few, traces=False) == {}


def test_a_claim_needs_a_significant_lead_over_every_rival():
    noise = np.random.default_rng(0).normal(0, 0.1, (3, 200))
    values = {
        "a": 0.5 + noise[0],
        "b": 0.499 + noise[1] - noise[1].mean() + noise[0].mean(),
        "c": 0.3 + noise[2],
    }
    found = Reproduction(
        TaGccfPaper,
        {},
        {
            ("whole", k): [{"metrics": {"ndcg": v.mean(), "rmse": v.mean()}, "user_errors": v}]
            for k, v in values.items()
        },
        {("whole", k): [pl.DataFrame({"user": range(200), "ndcg": v})] for k, v in values.items()},
        {},
    )
    cases = [("a", "c"), ("a", "bc"), ("c", "a"), ("a", "cz")]
    verdicts = [found.ahead("", *case).verdict for case in cases]
    assert verdicts == ["holds", "does not hold", "does not hold", "could not be tested"]
    assert found.ahead("", "c", "ab", "rmse").verdict == "holds"
    for key, (table,) in found.requests.items():
        found.requests[key] = [table.with_columns(user=0)]
    assert found.ahead("", "a", "c").verdict == "could not be tested"


def test_a_named_preset_replaces_the_study_s_recipe():
    paper = {"preset": "paper"}
    for entry in TaGccfPaper.entries():
        assert dict(entry.configured(paper)) == dict(ww.configure(entry.model, paper | entry.own))
    assert ImgcGnnPaper.entries()[0].configured(paper).loss == "squared"
    assert candidates(ww.configure("svd-gcn"), 3) == [{}]
