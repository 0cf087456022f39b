"""The report's charts, as SVG images."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from whenwhere.experiments.papers.findings import Plot
from whenwhere.experiments.results import LEVEL, Comparison
from whenwhere.training.early_stopping import K

_BLUE, _GREY = "#1d5fd1", "#8a96a8"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.hashsalt": "whenwhere",
    "svg.fonttype": "none",  # text stays text, so every script shows
    "font.size": 9,
    "axes.edgecolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}
_WIDE, _NARROW, _LINE = 8.4, 3.5, 0.19  # inches: the charts' widths, and a line of text
_LONGEST_LABEL = 50


class Chart(NamedTuple):
    """Data URLs of one chart. A wide one shrunk to a phone's width would be unreadable."""

    wide: str
    narrow: str


def charts(comparison: Comparison) -> dict[str, Chart]:
    """By name, the charts that these results allow."""
    data, board = comparison.study["data"], comparison.leaderboard.to_dicts()
    metric = f"NDCG@{comparison.study['protocol']['k']}"
    curves = {
        label: runs[0]["fit"]
        for label, runs in comparison.runs.items()
        if runs[0]["fit"].get("curve")
    }
    found = {
        "leaderboard": _chart(partial(_leaderboard, board, metric)),
        "cost": _chart(partial(_cost, board, metric)),
    }
    if curves:
        found["curves"] = _chart(partial(_curves, curves))
    for name, draw in (("places", _places), ("rhythm", _rhythm)):
        if data.get(name):
            found[name] = _chart(partial(draw, data[name]), width=_WIDE / 2)
    return found


def panels(plots: list[Plot]) -> Chart:
    """These plots together, with one legend."""

    def draw(figure: Figure) -> None:
        for axes, plot in zip(_panels(figure, len(plots)), plots, strict=True):
            largest = max(max(values[-1]) for values in plot.series.values())
            drawn: list[Artist] = []
            for n, (x, y, *sizes) in enumerate(plot.series.values()):
                if plot.dots:
                    areas = [8 + 200 * size / largest for size in sizes[0]] if sizes else 12
                    drawn.append(axes.scatter(x, y, areas, marker=_marker(n), alpha=0.7))
                else:
                    drawn += axes.plot(x, y, marker=_marker(n), markersize=3)
            axes.set(xlabel=plot.x, ylabel=plot.y)
            axes.locator_params(axis="x", nbins=5, integer=True)
            axes.margins(0.08)
        _legend(figure, drawn, plot.series)

    return _chart(draw)


def _chart(draw: Callable[[Figure], None], width: float = _WIDE) -> Chart:
    return Chart(_image(draw, width), _image(draw, _NARROW))


def _image(draw: Callable[[Figure], None], width: float) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        figure, out = Figure(figsize=(width, 3.2), layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()


def _is_narrow(figure: Figure) -> bool:
    return figure.get_figwidth() <= _NARROW


def _panels(figure: Figure, count: int, **options: Any) -> list[Axes]:
    """Side by side, or one above the other in a narrow figure."""
    if _is_narrow(figure):
        figure.set_figheight(2.3 * count)
    shape = (count, 1) if _is_narrow(figure) else (1, count)
    return list(figure.subplots(*shape, squeeze=False, **options).flat)


def _marker(series: int) -> str:
    """Colours repeat after ten series, so the shape changes then."""
    return "osD^"[series // 10 % 4]


def _label(text: str, width: int) -> str:
    """Wrapped, and cut in the middle if it is long: variants of a model differ at the end."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 + 1 :]}"
    return textwrap.fill(text, width)


def _legend(figure: Figure, drawn: Sequence[Artist], names: Iterable[str]) -> None:
    """Beside the panels, or under them in a narrow figure, which grows to hold it."""
    labels = [_label(name, 30) for name in names]
    columns = 2 if _is_narrow(figure) and max(map(len, labels)) <= 14 else 1
    lines = sum(label.count("\n") + 1 for label in labels)
    height = _LINE * (1 + lines / columns)
    if _is_narrow(figure):
        figure.set_figheight(figure.get_figheight() + height)
        figure.legend(drawn, labels, loc="outside lower left", frameon=False, ncols=columns)
    else:
        figure.set_figheight(max(figure.get_figheight(), height))
        figure.legend(drawn, labels, loc="outside right upper")


def _leaderboard(board: list[dict[str, Any]], metric: str, figure: Figure) -> None:
    labels = [_label(row["model"], 18 if _is_narrow(figure) else 40) for row in board]
    heights = np.array([label.count("\n") + 1.5 for label in labels])  # in lines of text
    middles = heights.cumsum() - heights / 2
    figure.set_figheight(0.7 + _LINE * heights.sum())
    axes = figure.subplots()
    for middle, row in zip(middles, board, strict=True):
        colour = _BLUE if row["p"] is None or row["p"] >= LEVEL else _GREY
        axes.plot([row["low"], row["high"]], [middle, middle], color=colour, linewidth=2)
        axes.plot(row["ndcg"], middle, "o", color=colour)
    axes.set_yticks(middles, labels)
    axes.set(xlabel=metric, ylim=(heights.sum(), 0), xlim=(0, None))


def _cost(board: list[dict[str, Any]], metric: str, figure: Figure) -> None:
    costs = {"fit_s": "Seconds to fit", "request_ms": "Milliseconds per request"}
    for axes, cost in zip(_panels(figure, 2, sharey=True), costs, strict=True):
        for n, row in enumerate(board):
            axes.plot(max(row[cost], 0.01), row["ndcg"], _marker(n))
        axes.set(xscale="log", xlabel=costs[cost], ylabel=metric, ylim=(0, None))
        low, high = axes.get_xlim()
        axes.set_xlim(low / 1.5, high * 1.5)  # so that close costs still have a tick to go by
        # A short range has too few powers of ten, and so is also labelled at 2 and 5.
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 20 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    _legend(figure, list(axes.lines), [row["model"] for row in board])


def _curves(curves: dict[str, Any], figure: Figure) -> None:
    (axes,) = _panels(figure, 1)
    for n, fit in enumerate(curves.values()):
        axes.plot(fit["seconds"], fit["curve"], marker=_marker(n), markersize=3)
    axes.set(xlabel="Seconds of training", ylabel=f"Validation NDCG@{K}", xlim=(0, None))
    _legend(figure, list(axes.lines), curves)


def _places(places: dict[str, Any], figure: Figure) -> None:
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
    axes.locator_params(nbins=3)
    ticks = LogLocator(subs=(1, 2, 5) if counts.max() < 1000 * counts.min() else (1,))
    figure.colorbar(image, label="Events", shrink=0.7, format="{x:g}", ticks=ticks).minorticks_off()


def _rhythm(rhythm: list[list[int]], figure: Figure) -> None:
    axes = figure.subplots()
    image = axes.imshow(
        rhythm, "Blues", aspect="auto", extent=(0, 24, 6.5, -0.5), interpolation="none"
    )
    axes.set_yticks(range(7), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    axes.set(xlabel="Local hour", xticks=range(0, 25, 6))
    figure.colorbar(image, label="Events", shrink=0.7)
