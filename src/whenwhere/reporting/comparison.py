"""A comparison's page and tables."""

from pathlib import Path

from whenwhere.data.io.export import write_table
from whenwhere.experiments.dataset_statistics import FEWEST
from whenwhere.experiments.results import Comparison
from whenwhere.reporting.charts import charts
from whenwhere.reporting.page import beside, write_page, write_rows
from whenwhere.reporting.tables import MEMORY, leaderboard_rows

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


def write_comparison(comparison: Comparison, page: Path) -> None:
    protocol, rows = comparison.study["protocol"], leaderboard_rows(comparison)
    # The prefix keeps a model's label from clashing with the other columns' names.
    groups = {
        by: part.pivot("model", index=["group", "requests"], values="ndcg")
        for (by,), part in comparison.breakdown.with_columns(
            model="~" + comparison.breakdown["model"]
        ).group_by("by", maintain_order=True)
    }
    write_page(
        page,
        "report.html",
        title="Model comparison",
        comparison=comparison,
        protocol=protocol,
        data=comparison.study["data"],
        method=f"{_SPLITS[protocol['split']].format(**protocol)}. {_REQUESTS[protocol['per']]}",
        rows=rows,
        has_memory=MEMORY in rows[0],
        groups={by: table.rows() for by, table in groups.items() if table.height > 1},
        charts=charts(comparison),
        first_run=next(iter(comparison.runs.values()))[0],
        fewest=FEWEST,
    )
    write_rows(rows, page, "leaderboard")
    write_table(comparison.leaderboard, beside(page, "leaderboard.csv"))
    write_table(comparison.breakdown, beside(page, "breakdown.csv"))
