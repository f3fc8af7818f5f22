"""A PNG of image explanations, one line for each method, as in Figures 1 and 2 of Jethani et al. (2021)."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from tellwhy.core import Explanation, PathLike, atomic
from tellwhy.modalities.image.view import DIMMING, TINY, WASH, YELLOW, outline, scaled_down
from tellwhy.reports.cases import Case
from tellwhy.reports.charts import INK, QUIET, plain_text
from tellwhy.reports.wording import clipped

_SIDE, _GAP, _WORDS, _LINE, _MARGIN = 1.0, 0.07, 2.35, 0.3, 0.18
"""Inches: a picture's side, the gap between two, the names' width, a line of small text, and the border."""


def evidence_grid(
    rows: Mapping[str, Explanation], path: PathLike, captions: Mapping[str, str], titles: Sequence[str]
) -> None:
    """Draw the rows of each explanation, with its prediction beneath each picture.

    ``captions`` go under the methods' names, and ``titles``, such as the true labels, over the columns.
    """
    columns, top = len(titles), _MARGIN + _LINE
    width = 2 * _MARGIN + _WORDS + columns * (_SIDE + _GAP) - _GAP
    height = top + len(rows) * (_SIDE + _LINE + _GAP) + _MARGIN / 2
    figure = Figure(figsize=(width, height), facecolor="white")

    def write(x: float, y: float, words: str, size: float, colour: str, align: str, weight: str = "normal") -> None:
        figure.text(x / width, 1 - y / height, words, size=size, color=colour, ha=align, va="top", weight=weight)

    lefts = [_MARGIN + _WORDS + column * (_SIDE + _GAP) for column in range(columns)]
    for left, title in zip(lefts, titles, strict=True):
        write(left + _SIDE / 2, _MARGIN + 0.05, clipped(str(title), 13), 10, INK, "center")
    for line, (name, explanation) in enumerate(rows.items()):
        y = top + line * (_SIDE + _LINE + _GAP)
        write(_MARGIN, y + 0.04, clipped(name, 20), 12, INK, "left", "bold")
        caption = [part for text in captions[name].split("\n") for part in textwrap.wrap(text, 31)]
        write(_MARGIN, y + 0.32, "\n".join(caption), 9.5, QUIET, "left")
        for row, left in enumerate(lefts):
            case = Case(explanation, row)
            _draw(figure.add_axes((left / width, 1 - (y + _SIDE) / height, _SIDE / width, _SIDE / height)), case)
            write(left + _SIDE / 2, y + _SIDE + 0.07, clipped(f"→ {case.prediction()}", 15), 9, QUIET, "center")
    with plain_text(figure), atomic(path) as temporary:
        figure.savefig(temporary, format="png", dpi=130, metadata={"Software": None})


def _draw(axes: Axes, case: Case) -> None:
    width, height = case.original.size
    tiny, boxes = max(width, height) <= TINY, [entry["box"] for entry in case.entries]
    pixels = np.asarray(scaled_down(case.original).convert("RGB")) / 255
    kept, scale = np.zeros((*pixels.shape[:2], 1), bool), pixels.shape[1] / width
    for x, y, w, h in boxes:
        kept[round(y * scale) : round((y + h) * scale), round(x * scale) : round((x + w) * scale)] = True
    wash = WASH if tiny else 0
    shown = np.where(kept, (1 - wash) * pixels + wash * np.array(to_rgb(YELLOW)), (1 - DIMMING) * pixels)
    axes.imshow(shown.clip(0, 1), extent=(0, width, height, 0), interpolation="nearest" if tiny else "antialiased")
    sides = np.reshape(outline(boxes), (-1, 2, 2)).tolist()
    thickness = 1.4 if width <= 16 else 0.8
    axes.add_collection(
        LineCollection(sides, colors=YELLOW, linewidths=thickness, capstyle="projecting", clip_on=False)
    )
    axes.set_axis_off()
