"""`whenwhere.report`: a comparison as one HTML page, and as tables."""

import os
from pathlib import Path

import jinja2

from whenwhere.data.export import write_table
from whenwhere.experiment.portrait import FEWEST
from whenwhere.experiment.results import Comparison
from whenwhere.files import replacing
from whenwhere.reporting.charts import charts
from whenwhere.reporting.tables import latex, leaderboard_rows, markdown

_SPLITS = {
    "time": "The latest {test:.0%} of events were the test",
    "random": "A random {test:.0%} of each user's events were the test",
    "last": "Each user's last moment was the test",
}
_REQUESTS = {
    "user": "Each user asked once, with no time or place.",
    "context": "Each user asked once in each of their contexts.",
    "moment": "A request was made at each test moment, with no updates between.",
    "replay": "Requests were made in time order, each after an update with all earlier events.",
}


def report(
    results: Comparison | str | os.PathLike[str], output: str | os.PathLike[str] | None = None
) -> Path:
    """Write the page, by default `report.html` in the results' folder, and return its path.

    Beside it go the leaderboard as .md, .tex and .csv, and the breakdowns as CSV.
    """
    comparison = results if isinstance(results, Comparison) else Comparison.load(results)
    page = Path(
        output or Path("" if isinstance(results, Comparison) else results) / "report.html"
    ).expanduser()
    protocol, rows = comparison.study["protocol"], leaderboard_rows(comparison)
    groups = {
        by: part.pivot("model", index=["group", "requests"], values="ndcg")
        for (by,), part in comparison.breakdown.with_columns(
            model="~" + comparison.breakdown["model"]
        ).group_by("by", maintain_order=True)
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = templates.get_template("report.html").render(
        comparison=comparison,
        protocol=protocol,
        data=comparison.study["data"],
        method=f"{_SPLITS[protocol['split']].format(**protocol)}. {_REQUESTS[protocol['per']]}",
        rows=rows,
        groups={by: table.rows() for by, table in groups.items() if table.height > 1},
        charts=charts(comparison),
        first_run=next(iter(comparison.runs.values()))[0],
        fewest=FEWEST,
    )
    beside = {
        ending: page.with_name(f"{page.stem}-{ending}")
        for ending in ("leaderboard.md", "leaderboard.tex", "leaderboard.csv", "breakdown.csv")
    }
    for path, text in (
        (page, html),
        (beside["leaderboard.md"], markdown(rows)),
        (beside["leaderboard.tex"], latex(rows)),
    ):
        with replacing(path) as file:
            file.write(text.encode())
    write_table(comparison.leaderboard, beside["leaderboard.csv"])
    write_table(comparison.breakdown, beside["breakdown.csv"])
    return page
