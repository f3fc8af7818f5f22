"""Image explanations outside a page: figures like the first two of Jethani et al. (2021), and full-size overlays."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from PIL import Image, ImageDraw
from PIL.ImageColor import getrgb

from tellwhy.core import Explanation, PathLike, atomic
from tellwhy.modalities.image.drawing import BLUE, DIMMING, TINY, WASH, Box, outline, scaled_down
from tellwhy.reports.cases import YELLOW, Case
from tellwhy.reports.charts import INK, QUIET, plain_text
from tellwhy.reports.wording import clipped

_SIDE, _GAP, _WORDS, _LINE, _MARGIN = 1.0, 0.07, 2.35, 0.3, 0.18
"""Inches: an image's side, the gap between two, the names' width, a line of small text, and the border."""


def evidence_grid(
    rows: Mapping[str, Explanation], path: PathLike, captions: Mapping[str, str], titles: Sequence[str]
) -> None:
    """Draw the rows of each explanation, with its prediction beneath each image.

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


def _shaded(picture: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    """A tiny image, with its evidence tinted and the rest dimmed."""
    pixels = np.asarray(picture.convert("RGB"), np.float64)
    shown = (1 - DIMMING) * pixels
    for x, y, w, h in boxes:
        shown[y : y + h, x : x + w] = (1 - WASH) * pixels[y : y + h, x : x + w] + WASH * np.array(getrgb(YELLOW))
    return Image.fromarray(np.rint(shown).astype(np.uint8))


def _marks(case: Case) -> list[tuple[list[Box], str]]:
    sides = (case.record.get("against", ()), BLUE), (case.entries, YELLOW)
    return [([entry["box"] for entry in entries], colour) for entries, colour in sides]


def outlined(case: Case) -> Image.Image:
    """At its own size."""
    if max(case.original.size) <= TINY:
        return _shaded(case.original, _marks(case)[-1][0])
    picture = case.original.convert("RGB")
    pen, reach = ImageDraw.Draw(picture), max(picture.size) // 800
    for boxes, colour in _marks(case):
        for side in outline(boxes):
            left, top, right, bottom = np.minimum(side, np.subtract(picture.size * 2, 1)).tolist()
            pen.rectangle((left - reach, top - reach, right + reach, bottom + reach), colour)
    return picture


def _show(axes: Axes, picture: Image.Image, size: tuple[int, int]) -> None:
    smoothing = "nearest" if max(picture.size) <= TINY else "antialiased"
    axes.imshow(scaled_down(picture).convert("RGB"), extent=(0, *size, 0), interpolation=smoothing)
    axes.set_axis_off()


def _draw(axes: Axes, case: Case) -> None:
    size = case.original.size
    _show(axes, outlined(case) if max(size) <= TINY else case.original, size)
    for boxes, colour in _marks(case):
        sides = np.reshape(outline(boxes), (-1, 2, 2)).tolist()
        look: dict[str, Any] = {"linewidths": 1.4 if size[0] <= 16 else 0.8, "capstyle": "projecting", "clip_on": False}
        axes.add_collection(LineCollection(sides, colors=colour, **look))


def draw_pair(panel: SubFigure, case: Case, glance: Image.Image | None) -> None:
    """The original beside the outline, and any glance."""
    row = panel.subplots(1, 2 if glance is None else 3)
    _show(row[0], case.original, case.original.size)
    _draw(row[1], case)
    if glance is not None:
        _show(row[2], glance, case.original.size)
    titles = "Original", "Evidence" + "; blue is against" * bool(case.record.get("against")), "Glance: evidence too"
    for axes, title in zip(row, titles, strict=False):
        axes.set_title(title, size=9, color=QUIET, pad=3)
