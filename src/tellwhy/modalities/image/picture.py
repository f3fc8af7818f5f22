"""Image explanations as matplotlib figures: one row's panels, and a grid like those of Jethani et al. (2021)."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.transforms import ScaledTranslation, blended_transform_factory
from PIL import Image

from tellwhy.core import Explanation, PathLike, atomic
from tellwhy.modalities.image.marks import regions_of
from tellwhy.modalities.image.raster import fitted_to, marked, panels_of
from tellwhy.reports.cases import Case
from tellwhy.reports.charts import INK, QUIET, plain_text
from tellwhy.reports.wording import clipped, number

_PANEL_PIXELS, _GRID_PIXELS = 768, 252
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
            axes = figure.add_axes((left / width, 1 - (y + _SIDE) / height, _SIDE / width, _SIDE / height))
            _show(axes, marked(case, fitted_to(case.original, _GRID_PIXELS)))
            write(left + _SIDE / 2, y + _SIDE + 0.07, clipped(f"→ {case.prediction()}", 15), 9, QUIET, "center")
    with plain_text(figure), atomic(path) as temporary:
        figure.savefig(temporary, format="png", dpi=130, metadata={"Software": None})


def _show(axes: Axes, picture: Image.Image, aspect: Literal["equal", "auto"] = "equal") -> None:
    axes.imshow(picture, aspect=aspect)
    axes.set_axis_off()


def regions_in_words(case: Case) -> str:
    parts = [f"{one.number}: {one.area:.1%}, {number(one.effect, case.effect_style)}" for one in regions_of(case)]
    measures = f"Area, and effect {clipped(case.direction(1), 30)} in {case.effect_unit}. Region "
    return measures + "; region ".join(parts) if parts else ""


def draw_panels(figure: SubFigure, case: Case) -> None:
    panels = panels_of(case, _PANEL_PIXELS)
    for axes, (title, picture, legend) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        _show(axes, picture)
        axes.set_title(clipped(title, 38), size=9, color=QUIET, pad=3)
        if legend:
            # In inches from the image's bottom left, and as wide as the image.
            below = figure.dpi_scale_trans + ScaledTranslation(0, 0, axes.transAxes)
            strip = axes.inset_axes((0, -0.13, 1, 0.09), transform=blended_transform_factory(axes.transAxes, below))
            _show(strip, legend.strip, "auto")
            for x, words, align in (0, legend.left, "left"), (1, legend.right, "right"):
                strip.text(x, -0.3, words, transform=strip.transAxes, ha=align, va="top", size=8, color=QUIET)
    if regions := regions_in_words(case):
        figure.supxlabel(regions, x=0.01, ha="left", size=8, color=QUIET)
