"""Explanations as a matplotlib figure: a panel for each row and target."""

import io
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.text import Text

from tellwhy.core import PathLike, atomic, warn
from tellwhy.reports import checks, waterfall_figure
from tellwhy.reports.cases import YELLOW, Case, View
from tellwhy.reports.charts import COLOURS, INK, QUIET, drawable, plain_text, printed, styled
from tellwhy.reports.wording import asks_about_another_class, clipped, number, share

_MOST_BARS = 15
_HEADING = 0.6


class Drawing(Figure):
    """A figure that pyplot does not know of, and that a notebook shows all the same."""

    def _repr_png_(self) -> bytes:
        self.savefig(data := io.BytesIO(), format="png")
        return data.getvalue()


def figure_of(panels: Sequence[tuple[str | None, Case]], view: View, across: int, caveat: str | None) -> Figure:
    """Each case has its target's name, where there are several."""
    sizes = [_size(case, view) for _, case in panels]
    inches = [size or (5.4, 0.7 + 0.26 * len(_bars(case))) for size, (_, case) in zip(sizes, panels, strict=True)]
    across = min(across, len(panels))
    heights = [_HEADING + max(height for _, height in inches[at : at + across]) for at in range(0, len(panels), across)]
    figure = Drawing((across * max(width for width, _ in inches), sum(heights) + 0.2), layout="constrained")
    places = figure.subfigures(len(heights), across, squeeze=False, height_ratios=heights).flat
    for panel, size, (target, case) in zip(places, sizes, panels, strict=False):
        panel.suptitle(heading_of(target, case), x=0.01, ha="left", size=10, color=INK)
        if case.attributed:
            waterfall_figure.draw(panel, case)
        elif size:
            view.draw(panel, case)
        else:
            _draw_bars(panel, case, view)
    whose = "your model's" if panels[0][1].explanation.claim == "decision" else "a fitted tellwhy model's"
    whose = "a surrogate model's, not your model's" if caveat else whose
    figure.supxlabel(f"The predictions are {whose}.", size=8, color=QUIET)
    for text in figure.findobj(Text):
        drawable(text)
    return figure


def _size(case: Case, view: View) -> tuple[float, float] | None:
    if case.attributed:
        return waterfall_figure.size_of(case)
    return None if case.explanation.of_concepts else view.panel_size(case)


def heading_of(target: str | None, case: Case) -> str:
    parts = [f"{target}: " * bool(target) + case.prediction() + f" ({case.confidence()})" * bool(case.confidence())]
    parts += [] if case.truth is None else [f"label {case.truth}"]
    lines = [clipped(case.title, 60), clipped(", ".join(parts), 70)]
    record = case.record
    if "versus" in record or asks_about_another_class(record):
        lines.append(
            clipped(
                f"The evidence for {record['effects_on']}" + f" over {record.get('versus')}" * ("versus" in record), 70
            )
        )
    if "claims" in record:
        lines.insert(1, clipped(" ".join(record["prompt"].replace("{context}", "…").split()), 70))
        sourced = sum(bool(claim["holds"] and claim["evidence"]) for claim in record["claims"])
        lines.append(f"Sentences of the answer with a confirmed source: {sourced} of {record['trials']}")
    elif "holds" in record and not case.attributed:
        holds, trials = share(record["holds"]), record["trials"]
        lines.append(f"{checks.verdict_on(case)}: holds in {holds} of {trials:,} check{'s' * (trials != 1)}")
        lines += ["But it holds with nothing kept, too"] * bool(case.entries and record.get("holds_empty"))
    return "\n".join(lines)


def _bars(case: Case) -> list[dict]:
    return [*case.entries[:_MOST_BARS], *case.against]


def _name(case: Case, entry: dict, view: View) -> str:
    parts = [entry["unit"]] if case.explanation.of_concepts else view.entry_in_words(case, entry)
    return ": ".join(clipped(str(part), 24) for part in parts if part != "") + " (against)" * (
        entry not in case.entries
    )


def _draw_bars(panel: SubFigure, case: Case, view: View) -> None:
    axes, entries = styled(panel.subplots()), _bars(case)
    effects = [entry.get("effect", 1) for entry in entries]
    colours = [COLOURS[int(effect > 0)] if case.signed else YELLOW for effect in effects]
    bars = axes.barh(range(len(entries)), effects, 0.6, color=colours)
    axes.set_yticks(range(len(entries)), [printed(_name(case, entry, view)) for entry in entries])
    axes.set_ylim(max(len(entries), 1) - 0.5, -0.5)
    axes.tick_params(axis="y", colors=INK, length=0)
    axes.grid(False, axis="y")
    label = "The evidence. This method gives no effects" if entries else "Nothing was kept"
    if case.signed and entries:
        axes.bar_label(bars, [number(effect, case.effect_style) for effect in effects], padding=3, size=8)
        axes.axvline(0, color=QUIET, linewidth=0.8)
        room = 0.35 * np.ptp([0, *effects]) or 1
        axes.set_xlim(min(0, *effects) - room * (min(effects) < 0), max(0, *effects) + room * (max(effects) >= 0))
        axes.locator_params("x", nbins=4)
        label = f"Effect {clipped(case.direction(1), 30)}, in {case.effect_unit}"
    else:
        axes.set_xticks([])
    more = len(case.entries) - _MOST_BARS
    axes.set_xlabel(label + f"; {more:,} more are not drawn" * (more > 0), color=QUIET, size=9)


def figure_of_links(left: Sequence[str], right: Sequence[str], links: Iterable[tuple[int, int]]) -> Figure:
    lines = max(len(left), len(right), 1)
    figure = Drawing((5.4, 0.3 + 0.24 * lines), layout="constrained")
    axes = figure.subplots()
    for words, place, side in (left, -0.03, "right"), (right, 1.03, "left"):
        for line, word in enumerate(words):
            drawable(axes.text(place, line, clipped(word, 24), ha=side, va="center", size=10, color=INK))
    for link in links:
        axes.plot([0, 1], link, color=COLOURS[link[0] % 3], linewidth=1.2)
    axes.set(xlim=(-1, 2), ylim=(lines - 0.5, -0.5))
    axes.set_axis_off()
    return figure


def save_figure(figure: Figure, path: PathLike) -> None:
    kind = Path(path).suffix.lower()[1:]
    metadata: Any = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {"Software": "tellwhy"}}[kind]
    # It is drawn in memory, because matplotlib's PDF writer hides a full disk behind an error of its own.
    with plain_text(figure), warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("always", "Glyph .* missing")
        figure.savefig(drawn := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
    with atomic(path) as temporary:
        temporary.write_bytes(drawn.getvalue())
    if kind != "svg" and any("Glyph" in str(one.message) for one in raised):
        warn(f"The figure's font lacks some characters, which {path} shows as boxes. An .svg or a page shows them.")
