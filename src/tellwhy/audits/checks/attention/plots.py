"""The charts of the report's section on attention."""

from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from tellwhy.audits.checks.attention.algorithms import MOST_JSD
from tellwhy.reports.charts import COLOURS, QUIET, chart, svg

_SIZE = (3.6, 2.8)
_MOST_POINTS = 500


def plots(figures: dict[str, Any], columns: dict[str, np.ndarray]) -> dict[str, Markup]:
    drawn = {"ranking": _ranking(columns)}
    if figures["swappable"]:
        drawn |= {"permutation": _permutation(columns, figures), "adversary": _adversary(columns, figures)}
    return drawn | ({"sweep": _sweep(figures)} if figures["retrained"] else {})


def _ranking(columns: dict[str, np.ndarray]) -> Markup:
    figure, axes = chart(*_SIZE)
    for key, label, colour, style in [
        ("tau_loo", "attention, deletion", COLOURS[0], "-"),
        ("tau_gradient", "attention, gradient", COLOURS[1], "--"),
        ("tau_gradient_loo", "gradient, deletion", QUIET, ":"),
    ]:
        counts, edges = np.histogram(columns[key].clip(-1, 1), 20, (-1, 1))
        axes.stairs(counts, edges, label=label, color=colour, linestyle=style, linewidth=1.5)
    axes.set(xlabel="Kendall τ", ylabel="Texts")
    axes.legend(loc="upper left", fontsize=9, frameon=False)
    return svg(figure, "Histograms of the rank correlations")


def _permutation(columns: dict[str, np.ndarray], figures: dict[str, Any]) -> Markup:
    figure, axes = chart(*_SIZE)
    some = np.linspace(0, figures["rows"] - 1, min(figures["rows"], _MOST_POINTS)).astype(int)
    points = columns["max_attention"][some], columns["permuted_tvd"][some]
    axes.plot(*points, "o", markersize=3, markeredgewidth=0, alpha=0.45, color=COLOURS[0])
    if figures["spread"]:
        line = figures["spread"]["value"] * figures["thresholds"]["permuted_share"]
        axes.axhline(line, color=QUIET, linestyle="--", linewidth=1)
    axes.set(xlabel="Largest attention weight", ylabel="Median TVD when shuffled", xlim=(0, 1.02))
    axes.set_ylim(bottom=0)
    return svg(figure, "The change from shuffling, against the largest weight")


def _adversary(columns: dict[str, np.ndarray], figures: dict[str, Any]) -> Markup:
    figure, axes = chart(*_SIZE)
    counts, edges = np.histogram(columns["adversarial_jsd"].clip(0, MOST_JSD), 20, (0, MOST_JSD))
    axes.stairs(counts, edges, fill=True, color=COLOURS[0])
    axes.axvline(figures["thresholds"]["jsd"], color=QUIET, linestyle="--", linewidth=1)
    axes.set(xlabel="JSD of the other attention", ylabel="Texts")
    return svg(figure, "Histogram of how far the attention can move")


def _sweep(figures: dict[str, Any]) -> Markup:
    """Wiegreffe and Pinter's plot of TVD against JSD."""
    figure, axes = chart(4.4, 3.8)
    retrained = figures["retrained"]
    trained = _points(axes, retrained["adversaries"], "trained adversaries", "o-", COLOURS[1])
    for number, (model, point) in enumerate(trained):
        offset = 6, (-11, -2, 7)[number % 3]  # Neighbouring weights often end at one point.
        axes.annotate(f"λ = {model['lambda']:g}", point, offset, textcoords="offset points", fontsize=9, color=QUIET)
    _points(axes, retrained["seeds"], "other seeds", "^", COLOURS[0])
    _points(axes, [retrained["uniform"]], "uniform attention", "s", COLOURS[2])
    searched = {"jsd": figures["adversarial_jsd"], "tvd": figures["adversarial_tvd"]}
    _points(axes, [searched], "search, text by text", "X", COLOURS[6])
    axes.set(xlabel="Mean JSD from the model's attention", ylabel="Mean TVD from its predictions", xlim=(0, 0.78))
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    figure.legend(loc="outside lower center", ncols=2, fontsize=9, frameon=False)
    return svg(figure, "The change in prediction against the change in attention, for each retrained model")


def _points(
    axes: Axes, models: list[dict[str, Any]], label: str, style: str, colour: str
) -> list[tuple[dict[str, Any], tuple[float, float]]]:
    drawn = [(one, (one["jsd"]["value"], one["tvd"]["value"])) for one in models if one["jsd"] and one["tvd"]]
    if drawn:
        across, up = zip(*(point for _, point in drawn), strict=True)
        axes.plot(across, up, style, color=colour, label=label, linewidth=1, clip_on=False)
    return drawn
