"""An image with its marks, as pixels.

The evidence keeps its own pixels. The rest is veiled in hatched blue: plain dimming would not show on a dark
ultrasound, and would make the evidence on an X-ray look like an opacity.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tellwhy.modalities.image.marks import (
    Box,
    Size,
    boxes_of,
    heatmap,
    inputs_of,
    map_title,
    mask_of,
    outline,
    regions_of,
    size_of,
)
from tellwhy.reports.cases import YELLOW, Case

BLUE, WHITE = "#2aa7ff", "#ffffff"
VEIL, HATCH, VEIL_OPACITY = "#263c66", "#8fa6cf", 0.68
HATCHES = 30
"""Lines that cross the longer side."""
TINY = 48
"""Up to this side, an image is enlarged without smoothing."""
_VIRIDIS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
"""Its lightness rises all the way, so it reads the same with any colour vision, and in grey."""
_MAP_OPACITY = 0.7
_KEY = (600, 24)
_MID_GREY = 128


class Legend(NamedTuple):
    """A strip of colour, and the words under its two ends."""

    strip: Image.Image
    left: str
    right: str


class Panel(NamedTuple):
    title: str
    picture: Image.Image
    legend: Legend | None = None


def fitted_to(picture: Image.Image, side: int) -> Image.Image:
    """With that longer side."""
    width, height = (max(1, round(length * side / max(picture.size))) for length in picture.size)
    smoothing = Image.Resampling.NEAREST if max(picture.size) <= TINY else Image.Resampling.LANCZOS
    return picture.resize((width, height), smoothing)


def glance_of(case: Case) -> Image.Image:
    """As the model saw it."""
    (inputs, row), cells = inputs_of(case), case.explanation.units.glance
    assert cells is not None
    small = inputs.read(np.array([row]))[0]
    for axis in 1, 2:
        blocks = np.arange(small.shape[axis]) * cells // small.shape[axis]
        small = np.stack([small.compress(blocks == at, axis).mean(axis) for at in range(cells)], axis)
    pixels = small.transpose(1, 2, 0) if len(small) == 3 else small.mean(0)
    return Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8))


def _scaled(boxes: Sequence[Box], own: Size, size: Size) -> list[Box]:
    """Cells that touch still do."""
    starts, lengths = np.reshape(boxes, (-1, 2, 2)).swapaxes(0, 1)
    first, last = (np.rint(corner * np.divide(size, own)).astype(int) for corner in (starts, starts + lengths))
    return np.hstack([first, last - first]).tolist()


def _trace(picture: Image.Image, boxes: Sequence[Box], colour: str, reach: int, dashed: bool = False) -> None:
    """An outline that reaches so many pixels to each side, on a black casing, which shows on any background."""
    sides, pen = np.reshape(outline(boxes), (-1, 2, 2)), ImageDraw.Draw(picture)
    lines = sides + (sides[:, ::-1] - sides) // 4 if dashed else sides
    for ends, fill, wide in (sides, "black", reach + max(1, reach // 3)), (lines, colour, reach):
        for start, stop in ends:
            pen.rectangle((*(start - wide), *(stop + wide - 1)), fill)


def _veiled(picture: Image.Image, kept: Sequence[Box], against: Sequence[Box] = ()) -> Image.Image:
    """The outline lies outside the evidence, so that it hides none of even the smallest patch."""
    picture, side = picture.convert("RGB"), max(picture.size)
    veil, reach = Image.new("RGB", picture.size, VEIL), max(1, round(side / 160))
    if (period := side / HATCHES) >= 4:
        for start in np.arange(0, sum(picture.size), period).round().tolist():
            ImageDraw.Draw(veil).line((start, 0, 0, start), HATCH, max(1, round(period / 8)))
    rest = Image.blend(picture, veil, VEIL_OPACITY)
    _trace(rest, against, BLUE, -(-reach // 2), dashed=True)
    _trace(rest, kept, YELLOW, reach)
    return Image.composite(picture, rest, Image.fromarray(mask_of(kept, picture.size)))


def marked(case: Case, picture: Image.Image) -> Image.Image:
    """The row's ``picture``, at any size, with the evidence marked. Regions are numbered where there is room."""
    own = size_of(case)
    picture = _veiled(picture, *(_scaled(boxes_of(some), own, picture.size) for some in (case.entries, case.against)))
    pen, radius = ImageDraw.Draw(picture), max(picture.size) / 28
    for region in regions_of(case) if radius >= 7 else ():
        centre = np.multiply(region.corner, picture.size) / own - 0.7 * radius
        x, y = np.clip(centre, radius, np.subtract(picture.size, radius)).tolist()
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), YELLOW, "black")
        pen.text((x, y), str(region.number), "black", ImageFont.load_default(1.5 * radius), "mm")
    return picture


def coloured(values: np.ndarray, grey: np.ndarray | int = _MID_GREY) -> np.ndarray:
    """Values from 0 to 1 as RGB, over a grey image."""
    places = np.linspace(0, 1, len(_VIRIDIS))
    colours = np.stack([np.interp(values, places, channel) for channel in _VIRIDIS.T], -1)
    return np.rint(_MAP_OPACITY * colours + (1 - _MAP_OPACITY) * np.expand_dims(grey, -1)).astype(np.uint8)


def graded(case: Case, picture: Image.Image) -> Image.Image:
    """The graded map over the row's ``picture``, whose own colours would be read as values and so are taken out."""
    return Image.fromarray(coloured(heatmap(case, picture.size), np.asarray(picture.convert("L"))))


def panels_of(case: Case, side: int) -> list[Panel]:
    """The original, the evidence, any glance and any graded map, each with that longer side."""
    picture = fitted_to(case.original, side).convert("RGB")
    key = _veiled(Image.new("L", _KEY, _MID_GREY), [(4, 4, _KEY[0] // 2, _KEY[1] - 8)])
    title = "Evidence" + "; dashed blue is against" * bool(case.against)
    panels = [Panel("Original", picture), Panel(title, marked(case, picture), Legend(key, "evidence", "the rest"))]
    if case.explanation.units.glance:
        glance = glance_of(case).resize(picture.size, Image.Resampling.NEAREST).convert("RGB")
        panels.append(Panel("Glance: evidence too", glance))
    if shows := map_title(case):
        heat = graded(case, picture)
        _trace(heat, _scaled(boxes_of(case.entries), size_of(case), heat.size), WHITE, 1)
        scale = Image.fromarray(coloured(np.tile(np.linspace(0, 1, _KEY[0]), (_KEY[1], 1))))
        panels.append(Panel(shows, heat, Legend(scale, "none", "strongest")))
    return panels
