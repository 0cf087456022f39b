"""The report's charts, as SVG images."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from whenwhere.experiments.papers.findings import Plot
from whenwhere.experiments.results import Comparison
from whenwhere.training.early_stopping import K

_BLUE, _GREY = "#1d5fd1", "#8a96a8"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.hashsalt": "whenwhere",
    "font.size": 9,
    "axes.edgecolor": _GREY,
}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False}


def charts(comparison: Comparison) -> dict[str, str]:
    """Data URLs by name, for the charts that these results allow."""
    data, board = comparison.study["data"], comparison.leaderboard.to_dicts()
    curves = {
        label: runs[0]["fit"]
        for label, runs in comparison.runs.items()
        if runs[0]["fit"].get("curve")
    }
    metric = f"NDCG@{comparison.study['protocol']['k']}"
    wanted: dict[str, tuple[Any, Callable[..., None], float, float]] = {
        "leaderboard": (board, _leaderboard, 9, 0.9 + 0.3 * len(board)),
        "cost": (board, _cost, 9, 3.4),
        "curves": (curves, _curves, 9, 3),
        "places": (data.get("places"), _places, 4.5, 3.8),
        "rhythm": (data.get("rhythm"), _rhythm, 4.5, 3.8),
    }
    return {
        name: _image(partial(draw, content, metric), width, height)
        for name, (content, draw, width, height) in wanted.items()
        if content
    }


def _image(draw: Callable[[Figure], None], width: float, height: float) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables show every script; this font cannot
        figure, out = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()


def panels(plots: list[Plot]) -> str:
    """A data URL of these plots side by side. They share one legend."""

    def draw(figure: Figure) -> None:
        for axes, plot in zip(figure.subplots(1, len(plots), squeeze=False)[0], plots, strict=True):
            largest = max(max(values[-1]) for values in plot.series.values())
            drawn = [
                axes.scatter(
                    x, y, [8 + 200 * n / largest for n in sizes[0]] if sizes else 12, alpha=0.7
                )
                if plot.dots
                else axes.plot(x, y, ".-")[0]
                for x, y, *sizes in plot.series.values()
            ]
            axes.set(xlabel=plot.x, ylabel=plot.y)
        figure.legend(
            drawn, [name[:40] for name in plot.series], loc="outside right upper", frameon=False
        )

    return _image(draw, 9, 3)


def _leaderboard(board: list[dict[str, Any]], metric: str, figure: Figure) -> None:
    axes = figure.subplots()
    for place, row in enumerate(board):
        colour = _BLUE if row["p"] is None or row["p"] >= 0.05 else _GREY
        axes.plot([row["low"], row["high"]], [place, place], color=colour, linewidth=2)
        axes.plot(row["ndcg"], place, "o", color=colour)
    axes.set_yticks(range(len(board)), [row["model"][:40] for row in board])
    axes.set(xlabel=metric, ylim=(len(board) - 0.5, -0.5), xlim=(0, None))


def _cost(board: list[dict[str, Any]], metric: str, figure: Figure) -> None:
    panels = figure.subplots(1, 2, sharey=True)
    for axes, cost, label in zip(
        panels, ("fit_s", "request_ms"), ("Seconds to fit", "Milliseconds per request"), strict=True
    ):
        for place, row in enumerate(board):
            axes.plot(
                max(row[cost], 0.01), row["ndcg"], "osD^"[place // 10 % 4], label=row["model"][:40]
            )
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(
            lambda x, _, axes=axes: (
                f"{x:g}" if np.ptp(np.log10(axes.get_xlim())) < 1.5 and f"{x:e}"[0] in "25" else ""
            )
        )
    panels[0].set(ylabel=metric, ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)


def _curves(curves: dict[str, Any], _: str, figure: Figure) -> None:
    axes = figure.subplots()
    for label, fit in curves.items():
        axes.plot(fit["seconds"], fit["curve"], ".-", label=label[:40])
    axes.set(xlabel="Seconds of training", ylabel=f"Validation NDCG@{K}", xlim=(0, None))
    figure.legend(loc="outside right upper", frameon=False)


def _places(places: dict[str, Any], _: str, figure: Figure) -> None:
    axes, counts = figure.subplots(), np.ma.masked_equal(places["events"], 0)
    aspect = 1 / max(np.cos(np.radians(np.mean(places["extent"][2:]))), 0.1)
    image = axes.imshow(
        counts,
        "viridis_r",
        LogNorm(),
        origin="lower",
        extent=places["extent"],
        aspect=aspect,
        interpolation="none",
    )
    axes.set(xlabel="Longitude", ylabel="Latitude")
    axes.locator_params(nbins=4)
    figure.colorbar(image, label="Events", shrink=0.7, format="{x:g}").minorticks_off()


def _rhythm(rhythm: list[list[int]], _: str, figure: Figure) -> None:
    axes = figure.subplots()
    image = axes.imshow(
        rhythm, "Blues", aspect="auto", extent=(0, 24, 6.5, -0.5), interpolation="none"
    )
    axes.set_yticks(range(7), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    axes.set(xlabel="Local hour", xticks=range(0, 25, 6))
    figure.colorbar(image, label="Events", shrink=0.7)
