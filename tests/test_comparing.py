import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from reports import PHONE, chart_texts, check_readable
from scipy import stats

import whenwhere as ww
from whenwhere.data.synthetic import ZONE
from whenwhere.experiments import executors
from whenwhere.experiments.dataset_statistics import dataset_statistics
from whenwhere.experiments.results import Comparison
from whenwhere.experiments.significance import corrected, interval, paired_p
from whenwhere.reporting.tables import leaderboard_rows

MF = ww.configure("mf", {"epochs": 6, "dim": 8, "patience": 0})


@pytest.fixture(scope="module")
def events(generated):
    return ww.read(generated.events, tz=ZONE)


def test_with_one_request_per_user_the_tests_are_students():
    one, other = np.random.default_rng(0).random((2, 1, 30))
    assert paired_p(one, other, np.arange(30)) == pytest.approx(
        stats.ttest_rel(one[0], other[0]).pvalue
    )
    assert interval(one, np.arange(30))[1:] == pytest.approx(
        tuple(stats.ttest_1samp(one[0], 0).confidence_interval())
    )
    # Asking each user the same thing ten times adds no knowledge.
    assert interval(np.repeat(one, 10, axis=1), np.repeat(np.arange(30), 10)) == pytest.approx(
        interval(one, np.arange(30))
    )
    assert corrected([0.02, 0.01]) == pytest.approx([0.04, 0.03])


def test_two_seeds_are_rarely_called_different_and_a_planted_gain_is_found(parts):
    runs = [
        ww.evaluate(ww.fit(parts.train, MF, seed=seed), parts.test, per="moment").requests
        for seed in range(40)
    ]
    users, scores = runs[0]["user"].to_numpy(), [run["ndcg"].to_numpy()[None] for run in runs]
    called = [paired_p(scores[a], scores[b], users) < 0.05 for a in range(40) for b in range(a)]
    assert np.mean(called) < 0.08
    lucky = np.random.default_rng(0).random(scores[0].shape) < 0.08
    assert paired_p(np.where(lucky, 1, scores[0]), scores[1], users) < 0.05


def test_compare_reports_failures_and_resumes(events, tmp_path):
    models = {"mf": MF, "broken": MF.changed(lr=1e9)}
    options = {"seeds": 2, "output": tmp_path, "isolate": False, "requests": 100}
    first = ww.compare(events, models, **options)
    assert dict(first.leaderboard.select("model", "seeds").rows()) == {
        "most-used": 1,
        "mf": 2,
        "popular": 1,
    }
    assert "diverged" in first.failures["broken"]
    assert first.study["protocol"]["per"] == "replay"
    assert first.leaderboard["p"][-1] < 0.001
    groups = (
        first.breakdown.filter(model="mf")
        .group_by("by")
        .agg(pl.col("requests").sum(), (pl.col("ndcg") * pl.col("requests")).sum())
    )
    assert groups["requests"].to_list() == [100] * 5
    np.testing.assert_allclose(
        groups["ndcg"] / 100, first.leaderboard.filter(model="mf")["ndcg"][0]
    )

    next((tmp_path / "runs").glob("popular*.json")).unlink()
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").glob("m*.parquet")}
    assert (
        ww.compare(events, models, **options).leaderboard["ndcg"].equals(first.leaderboard["ndcg"])
    )
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    with pytest.raises(ww.WhenwhereError, match="other data or another protocol"):
        ww.compare(events.take(np.arange(5000)), models, **options)


def test_a_killed_run_does_not_sink_the_rest():
    with executors.executor(
        "__import__('os').kill(__import__('os').getpid(), signal) or 'alive'", isolate=True
    ) as execute:
        results = dict(execute(eval, [{"signal": 9}, {"signal": 0}]))
    assert results == {
        0: executors.Failure("Its process was killed, most likely for lack of memory."),
        1: "alive",
    }


def test_tuning_never_sees_the_test_events_and_feeds_fit(events, generated, cli, tmp_path):
    options = {"settings": {"epochs": 30, "dim": 8, "check_every": 3}, "trials": 13, "per": "user"}
    tuned = ww.tune(events, "mf", output=tmp_path / "tuning", **options)
    log = generated.events
    scrambled = pl.concat([log[:5400], log[5400:].with_columns(pl.col("item").shuffle(0))])
    assert ww.tune(ww.read(scrambled, tz=ZONE), "mf", **options) == tuned
    assert tuned.ndcg > tuned.untuned_ndcg
    trials = [json.loads(path.read_text()) for path in (tmp_path / "tuning" / "runs").iterdir()]
    assert 0 < sum("ndcg" not in trial for trial in trials) < 13  # some were pruned
    assert ww.tune(events, "mf", seconds=0, **options).trials == 1
    log.write_csv(tmp_path / "log.csv")
    cli("fit", "log.csv", "--settings", "tuning/best.json", "-o", "m.ww")
    assert tuned.settings.items() <= ww.load(tmp_path / "m.ww").settings.items()


def test_the_portrait_shows_no_single_persons_trace(generated):
    crowd = generated.events.filter(pl.col("time").dt.hour() != 3)
    loner = pl.DataFrame(
        {
            "user": ["loner"] * 40,
            "item": "v1",
            "time": [np.datetime64("2026-06-01T03:10", "us").item()] * 40,
        }
    )
    seen = dataset_statistics(ww.read(pl.concat([crowd, loner], how="diagonal")))
    assert seen["rhythm"][0][3] == 0 < seen["rhythm"][0][8]
    assert "places" not in dataset_statistics(
        ww.read(crowd.filter(pl.col("user").is_in(["u1", "u2", "u3", "u4"])))
    )


def test_the_report_in_a_browser_keeps_text_as_text(generated, browser, tmp_path):
    markup, formula = "<script>document.title = 1</script> $x_$ | \\", "=1+1"
    events = ww.read(generated.events.with_columns(pl.lit("a").alias(markup)), context=[markup])
    comparison = ww.compare(
        events, {markup: MF, formula: "ease"}, seeds=1, isolate=False, per="moment"
    )
    path, page, fetched = ww.report(comparison, tmp_path / "page.html"), browser.new_page(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(path.as_uri())
    assert page.title() == "Model comparison"
    assert page.text_content("#verdict") == comparison.verdict
    assert (
        page.locator("#leaderboard tbody td:first-child").all_text_contents()
        == comparison.leaderboard["model"].to_list()
    )
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
    assert "'=1+1" in pl.read_csv(tmp_path / "page-leaderboard.csv")["model"]
    assert (
        r"\<script\>document.title = 1\</script\> \$x\_\$ \| \\ |"
        in (tmp_path / "page-leaderboard.md").read_text()
    )
    assert (
        r"\$x\_\$ \textbar{} \textbackslash{} &" in (tmp_path / "page-leaderboard.tex").read_text()
    )


def test_the_report_on_a_phone_with_long_labels_and_a_failed_model(events, browser, tmp_path):
    long = "ease(" + "a_long_setting=1," * 5
    models = {f"{long}first)": "ease", f"{long}second)": MF, "broken": MF.changed(lr=1e9)}
    comparison = ww.compare(events, models, seeds=1, isolate=False, per="moment")
    path = ww.report(comparison, tmp_path / "page.html")
    check_readable(browser, path)
    page = browser.new_page(viewport=PHONE)
    page.goto(path.as_uri())
    assert "broken did not finish" in page.text_content("#verdict")
    assert "Memory" not in page.text_content("#leaderboard")
    assert "not measured" in page.text_content("#memory")
    drawn = "".join(text for text, _ in chart_texts(page))
    assert drawn.count("…") == drawn.count("first)") + drawn.count("second)") >= 4


def test_the_verdict_names_what_did_not_finish_and_the_winners_cost():
    def runs(seconds, milliseconds):
        fit = {"fit_seconds": seconds}
        figures = dict.fromkeys(["recall", "hit_rate", "coverage"], 0.5)
        return [{"metrics": figures, "fit": fit, "request_ms": milliseconds, "peak_gib": 1.25}]

    def requests(ndcg):
        return [pl.DataFrame({"user": range(40), "ndcg": ndcg})]

    whole = Comparison(
        {"protocol": {"k": 10}},
        {"slow": runs(1234.5, 2.345), "quick": runs(0.001, 0.06)},
        {"slow": requests([0.7, 0.9] * 20), "quick": requests([0.2, 0.2] * 20)},
        {},
    )
    cost = (
        "slow takes 1,234 s to fit and 2.3 ms per request, "
        "against under 0.01 s and 0.06 ms for quick."
    )
    assert whole.verdict == (
        "slow is the best, with an NDCG@10 of 0.800 against 0.200 for quick, and its lead over "
        f"every other model is significant. {cost}"
    )
    assert replace(whole, failures={"huge": "Killed.", "quick": "Killed."}).verdict == (
        "slow is the best of the models that finished, with an NDCG@10 of 0.800 against 0.200 for "
        "quick, and its lead over the rest of them is significant. huge did not finish, and could "
        f"not be compared. Some seeds of quick did not finish. {cost}"
    )
    assert dict(zip(*leaderboard_rows(whole)[:2], strict=True))["Memory (GiB)"] == "1.2"


def test_the_demo(cli, tmp_path):
    shown = cli("demo").stdout
    assert shown.splitlines()[1].startswith("auto")
    assert "cafe" in shown
    assert "bar" in shown
    assert cli("report", "whenwhere-demo").stdout.strip() == "whenwhere-demo/report.html"
