"""Images as SVG. Evidence is outlined and no pixel is changed, since any tint could pass for a finding."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup
from PIL import Image

from tellwhy.modalities.image.grid import boxes as grid_boxes
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.reports.cases import YELLOW
from tellwhy.reports.wording import number

ORANGE, BLUE = "#ff7a1a", "#2aa7ff"
TINY = 48
DIMMING, WASH = 0.38, 0.3
"""Only for tiny images, where an outline would hide a kept pixel: the rest is dimmed, and that one is tinted."""
_SMALL_SIDE, FULL_SIDE = 384, 1024
_AVERAGED = 50
_TINT = 0.75

Box = Sequence[int]
Edge = tuple[int, int, int, int]


def outline(boxes: Iterable[Box]) -> list[Edge]:
    """The border of some cells of one grid, as x, y, x, y: every side that two of them do not share."""
    sides = Counter(
        side
        for x, y, w, h in boxes
        for side in ((x, y, x + w, y), (x, y + h, x + w, y + h), (x, y, x, y + h), (x + w, y, x + w, y + h))
    )
    return [side for side, count in sides.items() if count % 2]


def scaled_down(picture: Image.Image, side: int = FULL_SIDE) -> Image.Image:
    small = picture.copy()
    small.thumbnail((side, side), Image.Resampling.LANCZOS)
    return small


def embedded(picture: Image.Image, size: tuple[int, int], side: int = _SMALL_SIDE, named: str = "") -> str:
    tiny, data = max(picture.size) <= TINY, io.BytesIO()
    scaled_down(picture, side).save(data, kind := "png" if tiny else "jpeg", quality=90)
    address = f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
    attributes = f' id="{named}"' * bool(named) + ' class="tiny"' * tiny
    return f'<image{attributes} width="{size[0]}" height="{size[1]}" preserveAspectRatio="none" href="{address}"/>'


def border(boxes: Sequence[Box], colour: str = YELLOW, dashed: bool = False) -> str:
    sides = "".join("M{} {}L{} {}".format(*side) for side in outline(boxes))
    dashes = ' stroke-dasharray="2 4"' * dashed
    return f'<path class="casing" d="{sides}"/><path class="border" d="{sides}" stroke="{colour}"{dashes}/>'


def drawn(size: tuple[int, int], content: str, label: str) -> Markup:
    return Markup(
        f'<svg class="picture" viewBox="0 0 {size[0]} {size[1]}" role="img" aria-label="{label}">{content}</svg>'
    )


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
    legend = Markup('<div class="legend" style="--scale: linear-gradient(90deg, {})">{}</div>')
    return Markup('<div class="map">{}{}</div>').format(
        picture, legend.format(colours, Markup().join(map(Markup("<span>{}</span>").format, ends)))
    )
