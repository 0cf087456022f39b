"""A paper's study as a page and tables."""

import re
from pathlib import Path

import polars as pl

from whenwhere.data.io.export import write_table
from whenwhere.experiments.papers.findings import FAILS, HOLDS, UNTESTED, Reproduction
from whenwhere.reporting.charts import panels
from whenwhere.reporting.page import beside, write_page, write_rows


def write_reproduction(found: Reproduction, page: Path) -> None:
    write_page(
        page,
        "reproduction.html",
        title=f"{found.paper.title}, reproduced",
        found=found,
        study=found.study,
        images=[section.plots and panels(section.plots) for section in found.sections],
        seeds=max(map(len, found.runs.values())),
        versions=next(iter(found.runs.values()))[0]["versions"],
        styles={HOLDS: "best", FAILS: "fails"},
        untested=sum(claim.verdict == UNTESTED for claim in found.claims),
        held=sum(claim.verdict == HOLDS for claim in found.claims),
    )
    tables = {"claims": [["Claim", "Verdict", "Closest or worst case"], *map(list, found.claims)]}
    for section in found.sections:
        if section.rows:
            tables[re.sub(r"\W+", "-", section.title.partition(":")[0].lower())] = section.rows
    for name, rows in tables.items():
        write_rows(rows, page, name)
        write_table(pl.DataFrame(rows[1:], rows[0], orient="row"), beside(page, f"{name}.csv"))
