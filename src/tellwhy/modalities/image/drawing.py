"""Images as SVG, with the same marks as in ``raster.py``. A page holds an image once, however often it is marked."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from PIL import Image

from tellwhy.modalities.image.grid import boxes as grid_boxes
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.marks import Box, Size, outline
from tellwhy.modalities.image.raster import BLUE, HATCH, HATCHES, TINY, VEIL, VEIL_OPACITY, coloured, fitted_to
from tellwhy.reports.cases import YELLOW
from tellwhy.reports.wording import number

ORANGE = "#ff7a1a"
SMALL_SIDE, FULL_SIDE = 384, 1024
_AVERAGED = 50
_TINT = 0.75


def embedded(picture: Image.Image, size: Size, side: int = SMALL_SIDE, named: str = "") -> str:
    tiny, data = max(picture.size) <= TINY, io.BytesIO()
    (fitted_to(picture, side) if max(picture.size) > side else picture).save(
        data, kind := "png" if tiny else "jpeg", quality=90
    )
    address = f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
    attributes = f' id="{named}"' * bool(named) + ' style="image-rendering: pixelated"' * tiny
    return f'<image{attributes} width="{size[0]}" height="{size[1]}" preserveAspectRatio="none" href="{address}"/>'


def border(boxes: Sequence[Box], colour: str = YELLOW, dashed: bool = False) -> str:
    sides = "".join("M{} {}L{} {}".format(*side) for side in outline(boxes))
    dashes = ' stroke-dasharray="2 4"' * dashed
    return f'<path class="casing" d="{sides}"/><path class="border" d="{sides}" stroke="{colour}"{dashes}/>'


def hatching(size: Size, named: str) -> str:
    """The paint of a veil over an image of that size."""
    reach = f"{max(size) / HATCHES / 2:.4g}"
    stops = "".join(
        f'<stop offset="{at}" stop-color="{colour}"/>' for at, colour in ((0.72, VEIL), (0.86, HATCH), (1, VEIL))
    )
    span = f'gradientUnits="userSpaceOnUse" x2="{reach}" y2="{reach}" spreadMethod="repeat"'
    return f'<linearGradient id="{named}" {span}>{stops}</linearGradient>'


def veil(size: Size, boxes: Sequence[Box], paint: str) -> str:
    """Over all but the boxes."""
    holes = "".join(f"M{x} {y}h{w}v{h}h{-w}z" for x, y, w, h in boxes)
    shape = f'd="M0 0h{size[0]}v{size[1]}H0z{holes}" fill-rule="evenodd" shape-rendering="crispEdges"'
    return f'<path class="veil" {shape} fill="url(#{paint})" opacity="{VEIL_OPACITY}"/>'


def drawn(size: Size, content: str, label: str) -> Markup:
    start = '<svg class="picture" viewBox="0 0 {} {}" role="img" aria-label="{}">'
    return Markup(start).format(*size, label) + Markup(content + "</svg>")


def legend(background: str, *words: str) -> Markup:
    """A strip of a CSS background, with words spread out beneath it."""
    spans = Markup().join(map(Markup("<span>{}</span>").format, words))
    return Markup('<div class="legend" style="--scale: {}">{}</div>').format(background, spans)


def map_legend() -> Markup:
    stops = ("#{:02x}{:02x}{:02x}".format(*colour) for colour in coloured(np.linspace(0, 1, 5)))
    return legend(f"linear-gradient(90deg, {', '.join(stops)})", "none", "strongest")


def veil_legend() -> Markup:
    colours = f"--edge: {YELLOW}; --veil: {VEIL}; --hatch: {HATCH}"
    keys = '<span class="inside">evidence</span><span class="outside">the rest</span>'
    return Markup(f'<div class="keys" style="{colours}">{keys}</div>')


def plain(picture: Image.Image) -> Markup:
    return drawn(picture.size, embedded(picture, picture.size), "The image")


def _mean_picture(inputs: ImageInputs, rows: np.ndarray) -> Image.Image:
    """One that is nearly black, as of faint 16-bit files, is brightened."""
    some = np.sort(np.random.default_rng(0).permutation(rows)[:_AVERAGED])
    mean = inputs.read(some).mean(0).transpose(1, 2, 0)
    mean = mean if mean.shape[2] == 3 else mean.mean(2)
    white = mean.max() if 0 < mean.max() < 1 / 8 else 1
    return Image.fromarray(np.rint(255 * (mean / white).clip(0, 1)).astype(np.uint8))


def heated(
    inputs: ImageInputs, rows: np.ndarray, places: Sequence[int], values: Sequence[float], top: float, signed: bool
) -> Markup:
    """Over the mean of some rows, with its scale beneath."""
    width, height = np.median(inputs.sizes[rows], 0).astype(int).tolist()
    cells = "".join(
        f'<path d="M{x} {y}h{w}v{h}h{-w}z" fill="{BLUE if value < 0 else ORANGE if signed else YELLOW}" '
        f'opacity="{_TINT * abs(value) / top:.2f}"/>'
        for (x, y, w, h), value in zip(
            grid_boxes(np.array([width, height]), np.asarray(places, np.int64), inputs.grid).tolist(),
            values,
            strict=True,
        )
        if value
    )
    content = embedded(_mean_picture(inputs, rows), (width, height)) + f'<g shape-rendering="crispEdges">{cells}</g>'
    picture = drawn((width, height), content, "The mean image, tinted by the scale beneath it")
    tint = f"{round(255 * _TINT):x}"
    colours = f"{BLUE}{tint}, #0000, {ORANGE}{tint}" if signed else f"#0000, {YELLOW}{tint}"
    ends = [number(-top, "+.2g"), "0", number(top, "+.2g")] if signed else ["0%", number(top, ".0%")]
    return Markup('<div class="map">{}{}</div>').format(picture, legend(f"linear-gradient(90deg, {colours})", *ends))
