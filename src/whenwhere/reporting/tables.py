"""The leaderboard as text for people, Markdown and LaTeX. Labels stay text in each."""

import re
from typing import Any

from whenwhere.experiments.results import Comparison

Rows = list[list[str]]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}


def leaderboard_rows(comparison: Comparison) -> Rows:
    """A header, then a row for each model."""
    k = comparison.study["protocol"]["k"]
    header = [
        "Model",
        f"NDCG@{k}",
        "95% interval",
        "p against best",
        "Recall",
        "Hit rate",
        "Coverage",
    ]
    rows = [[*header, "Fit (s)", "Request (ms)", "Memory (GiB)", "Seeds"]]
    for row in comparison.leaderboard.to_dicts():
        p = "best" if row["p"] is None else "< 0.001" if row["p"] < 0.001 else f"{row['p']:.3f}"
        quality = [f"{row['ndcg']:.4f}", f"{row['low']:.4f} to {row['high']:.4f}", p]
        others = [f"{row[name]:.3f}" for name in ("recall", "hit_rate", "coverage")]
        costs = [
            _number(row[name], digits)
            for name, digits in (("fit_s", 1), ("request_ms", 2), ("peak_gib", 1))
        ]
        rows.append([row["model"], *quality, *others, *costs, str(row["seeds"])])
    return rows


def _number(value: Any, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def markdown(rows: Rows) -> str:
    lines = [
        [re.sub(r"[\\`*_\[\]<>|&!$~]", r"\\\g<0>", " ".join(cell.split())) for cell in row]
        for row in rows
    ]
    lines.insert(1, [":--", *["--:"] * (len(rows[0]) - 1)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(rows: Rows) -> str:
    def text(cell: str) -> str:
        return re.sub(
            r"[\\~^<>|\[*&%$#_{}]",
            lambda match: _LATEX.get(match[0], "\\" + match[0]),
            " ".join(cell.split()),
        )

    header, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        r"\hline",
        header,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
