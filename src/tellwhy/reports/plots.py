"""The charts of a report: score against share kept, maps along a signal, and effects by value."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tellwhy.reports.charts import COLOURS, INK, LINE, MARKERS, QUIET, chart, printed, svg
from tellwhy.reports.wording import SCORES, clipped

_AMOUNT = LinearSegmentedColormap.from_list("amount", ["#f5f6f8", "#56b4e9", "#063a60"])
_DIRECTION = LinearSegmentedColormap.from_list("direction", [COLOURS[0], "#f5f6f8", COLOURS[1]])


def score_curve(content: Mapping[str, Any]) -> Markup | None:
    """The evaluated headline score against the share kept. None where that score is undefined."""
    score = SCORES[content["headline"]]
    if not (full := (content["full"] or {}).get(score.key)):
        return None
    figure, axes = chart(4.4, 3.2 + 0.1 * len(content["explanations"]))
    lines = [(axes.axhline(full["value"], color=INK, linewidth=1, linestyle=(0, (5, 3))), "Whole input")]
    axes.axhspan(full["low"], full["high"], color=INK, alpha=0.06, linewidth=0)
    lines.append((_line(axes, content["random_curve"], QUIET, linestyle=":"), "Random"))
    judged = [(name, entry) for name, entry in content["explanations"].items() if entry["evaluated"]]
    for (name, entry), colour, marker in zip(judged, cycle(COLOURS), cycle(MARKERS)):
        lines.append((_line(axes, entry["curve"], colour, marker=marker, markersize=4), name))
        if (at := entry["evaluated"][score.key]) and entry["kept"]:
            reach = [[at["value"] - at["low"]], [at["high"] - at["value"]]]
            look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 9, "markeredgecolor": "white"}
            axes.errorbar(entry["kept"]["value"], at["value"], reach, capsize=3, zorder=3, **look)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if score.style.endswith("%"):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel(f"Share of {content['units']} kept", color=QUIET)
    axes.set_ylabel(f"{score.name}, evaluated", color=QUIET)
    # A legend drops a label that begins with an underscore, hence the space.
    labels = [f" {clipped(name, 20)}" for _, name in lines]
    figure.legend([line for line, _ in lines], labels, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return svg(figure, f"{score.name} against the share of {content['units']} kept")


def _line(axes: Axes, points: Sequence[Mapping[str, Any]], colour: str, **look: Any) -> Line2D:
    known = [point for point in points if point["score"]]
    kept = [point["kept"] for point in known]
    value, low, high = ([point["score"][key] for point in known] for key in ("value", "low", "high"))
    axes.fill_between(kept, low, high, color=colour, alpha=0.09, linewidth=0)
    return axes.plot(kept, value, color=colour, linewidth=1.5, **look)[0]


def heat_strip(cells: np.ndarray, end: float, axis: str, names: Sequence[str], top: float, signed: bool) -> Markup:
    """[lanes, windows] along a time axis that runs to ``end``. Several lanes have ``names``."""
    figure, axes = chart(4.2, 1.2 + 0.16 * len(names))
    axes.grid(False)
    axes.set_yticks(np.arange(len(names)) + 0.5, [printed(clipped(name, 16)) for name in names])
    axes.set_xlabel(axis, color=QUIET)
    colours, bottom = (_DIRECTION, -top) if signed else (_AMOUNT, 0)
    placing: dict[str, Any] = {"extent": (0, end, len(cells), 0), "aspect": "auto", "interpolation": "none"}
    image = axes.imshow(cells, cmap=colours, vmin=bottom, vmax=top, **placing)
    axes.spines[:].set(visible=True, color=LINE)
    bar = figure.colorbar(image, ticks=MaxNLocator(3), format=None if signed else PercentFormatter(1), aspect=12)
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(colors=QUIET, labelsize=9, length=2)
    return svg(figure, "Mean effect at each place" if signed else "Share of rows that keep each place")


def effect_by_value(units: Sequence[Mapping[str, Any]]) -> list[tuple[str, Markup]]:
    """A chart for each of an overview's columns, on one scale. Each shows at most three classes: those most moved."""
    effects = [effect for unit in units for one in unit["by_value"] for effect in one["effect"].values()]
    reach, charts = 1.1 * max((abs(effect["value"]) for effect in effects), default=0) or 1, []
    for unit in units:
        bins = unit["by_value"]
        bins = bins if unit["ordered"] else sorted(bins, key=lambda one: -next(iter(one["effect"].values()))["value"])
        labels = sorted(
            bins[0]["effect"], key=lambda label: -sum(one["rows"] * abs(one["effect"][label]["value"]) for one in bins)
        )
        figure, axes = chart(3.6, 0.5 + 0.19 * len(bins) + 0.25 * (len(labels) > 1))
        axes.axvline(0, color=QUIET, linewidth=0.8)
        for label, colour, marker in zip(labels[:3], COLOURS, MARKERS, strict=False):
            value, low, high = (
                np.array([one["effect"][label][key] for one in bins]) for key in ("value", "low", "high")
            )
            look: dict[str, Any] = {
                "color": colour,
                "marker": marker,
                "markersize": 4,
                "label": f" {clipped(label, 10)}",
            }
            axes.errorbar(value, range(len(bins)), xerr=[value - low, high - value], linestyle="", **look)
        axes.set_yticks(range(len(bins)), [printed(clipped(one["value"], 22)) for one in bins])
        axes.set(xlim=(-reach, reach), ylim=(len(bins) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        if len(labels) > 1:
            figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9, handletextpad=0)
        charts.append((unit["name"], svg(figure, "Mean effect for each value")))
    return charts
