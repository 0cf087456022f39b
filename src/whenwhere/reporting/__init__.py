"""`whenwhere.report`: results as one HTML page, and as tables."""

import os
from pathlib import Path

from whenwhere.experiments.papers import load_reproduction
from whenwhere.experiments.papers.findings import Reproduction
from whenwhere.experiments.records import Records
from whenwhere.experiments.results import Comparison
from whenwhere.reporting.comparison import write_comparison
from whenwhere.reporting.reproduction import write_reproduction


def report(
    results: Comparison | Reproduction | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
) -> Path:
    """Write the page, by default `report.html` in the results' folder, and return its path.

    Its tables go beside it, as .md, .tex and .csv.
    """
    folder = Path()
    if not isinstance(results, Comparison | Reproduction):
        folder = Path(results)
        results = (load_reproduction if "paper" in Records(folder).study() else Comparison.load)(
            folder
        )
    page = Path(output or folder / "report.html").expanduser()
    if isinstance(results, Comparison):
        write_comparison(results, page)
    else:
        write_reproduction(results, page)
    return page
