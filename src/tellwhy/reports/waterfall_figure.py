"""A row's waterfall in a matplotlib figure, with its rule beneath."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import FuncFormatter

from tellwhy.reports import checks
from tellwhy.reports.cases import YELLOW, Case
from tellwhy.reports.charts import COLOURS, INK, QUIET, printed, styled
from tellwhy.reports.waterfall import Step, Waterfall, base_in_words, end_in_words, threshold_in_words
from tellwhy.reports.wording import clipped, joined, number

_WIDTH, _LINE, _TEXT_LINE = 6.4, 0.27, 0.15
"""In inches."""
_CHARACTERS = 104
_MOST_CONDITIONS = 8


def size_of(case: Case) -> tuple[float, float]:
    return _WIDTH, 0.7 + _LINE * (len(Waterfall.of(case).steps) + 2) + _TEXT_LINE * len(_rule(case))


def _rule(case: Case) -> list[str]:
    conditions = [f"{clipped(name, 40)} is {clipped(limits, 60)}" for name, limits in checks.conditions_of(case)]
    if len(conditions) > _MOST_CONDITIONS:
        conditions[_MOST_CONDITIONS - 1 :] = [f"{len(conditions) - _MOST_CONDITIONS + 1} more conditions are met"]
    parts = [f"{checks.verdict_on(case)}. {checks.check_of(case)}"]
    if conditions:
        rule = f"Rule: if {joined(conditions)}, {clipped(checks.conclusion_of(case), 80)}."
        parts.insert(0, f"{rule} {checks.rule_check_of(case)} {checks.coverage_of(case)}")
    return [line for part in parts for line in textwrap.wrap(part, _CHARACTERS)]


def _name(step: Step) -> str:
    return step.name if step.value is None else f"{clipped(step.name, 24)} = {clipped(step.value, 16)}"


def draw(panel: SubFigure, case: Case) -> None:
    axes, fall = styled(panel.subplots()), Waterfall.of(case)
    steps, last = fall.steps, len(fall.steps) + 1
    effects, starts = [step.effect for step in steps], [step.start for step in steps]
    bars = axes.barh(range(1, last), effects, 0.62, starts, color=[COLOURS[int(effect > 0)] for effect in effects])
    labels = [number(effect, case.effect_style) for effect in effects]
    for label in axes.bar_label(bars, labels, padding=3, size=8, color=INK):
        label.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 0.5, "alpha": 0.85})
    axes.vlines([*starts, fall.end], range(last), range(1, last + 1), color=QUIET, linewidth=0.7, zorder=0.8)
    room = 0.22 * (fall.high - fall.low) or 1
    axes.set(xlim=(fall.low - room, fall.high + room), ylim=(last + 0.6, -0.6))
    for line, place, words in (0, fall.base, base_in_words(case)), (last, fall.end, end_in_words(case)):
        text = number(place, case.scale.style) + f" ({clipped(words, 36)})" * bool(words)
        _mark(axes, line, place, text, on_left=place > (fall.low + fall.high) / 2)
    axes.set_yticks(range(last + 1), list(map(printed, ["Base", *map(_name, steps), "Prediction"])))
    base, *names, prediction = axes.get_yticklabels()
    for name, step in zip(names, steps, strict=True):
        name.set_bbox({"facecolor": YELLOW, "alpha": 0.45, "linewidth": 0, "pad": 1.5} if step.kept else None)
    for name in base, prediction:
        name.set_fontweight("bold")
    axes.tick_params(axis="y", colors=INK, length=0)
    axes.grid(False)
    axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(round(value, 12), ",.10g")))
    key = f"Effects {clipped(case.direction(1), 30)}" if not case.regression else "Effects"
    key += f", in {case.effect_unit}." + " Yellow is the evidence." * bool(case.entries)
    if fall.threshold is not None:
        axes.axvline(fall.threshold, color=INK, linewidth=0.8, linestyle=(0, (4, 3)), zorder=0.7)
        key += f"\nThe dashed line is the threshold, {threshold_in_words(case)}."
    axes.set_xlabel(key, color=QUIET, size=8)
    panel.supxlabel("\n".join(_rule(case)), x=0.01, ha="left", multialignment="left", size=8, color=INK)


def _mark(axes: Axes, line: int, place: float, text: str, on_left: bool) -> None:
    axes.plot(place, line, "D", color=INK, markersize=5)
    note = axes.annotate(text, (place, line), (-7 if on_left else 7, 0), textcoords="offset points", size=8, color=INK)
    note.set(ha="right" if on_left else "left", va="center", fontweight="bold", in_layout=False)
    note.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 0.5})
