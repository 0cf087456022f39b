"""The leaderboard as text for people, Markdown and LaTeX. Labels stay text in each."""

import re

from whenwhere.experiments.results import Comparison

Rows = list[list[str]]
MEMORY = "Memory (GiB)"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}


def leaderboard_rows(comparison: Comparison) -> Rows:
    """A header, then a row for each model. Memory has a column only if it was measured."""
    board = comparison.leaderboard
    columns = {
        "Model": "{model}",
        f"NDCG@{comparison.study['protocol']['k']}": "{ndcg:.4f}",
        "95% interval": "{low:.4f} to {high:.4f}",
        "p against best": "{p}",
        "Recall": "{recall:.3f}",
        "Hit rate": "{hit_rate:.3f}",
        "Coverage": "{coverage:.3f}",
        "Fit (s)": "{fit_s:.1f}",
        "Request (ms)": "{request_ms:.2f}",
        MEMORY: "{peak_gib}",
        "Seeds": "{seeds}",
    }
    if board["peak_gib"].is_null().all():
        del columns[MEMORY]
    rows = [list(columns)]
    for row in board.to_dicts():
        p, memory = row["p"], row["peak_gib"]
        row["p"] = "best" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"
        row["peak_gib"] = "-" if memory is None else f"{memory:.1f}"
        rows.append([cell.format(**row) for cell in columns.values()])
    return rows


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
