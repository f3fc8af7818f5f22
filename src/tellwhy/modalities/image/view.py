"""How images are shown: the rest is dimmed and the kept area outlined, so that no tint hides it."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from tellwhy.core import Inputs, Units
from tellwhy.reports.cases import Case, View

YELLOW = "#ffd23f"
DIMMING = 0.38
WASH = 0.3
"""A faint fill, only for tiny pictures, where a kept black pixel would otherwise look like any other."""
TINY = 48
_LONGEST_SIDE = 384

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


def scaled_down(picture: Image.Image) -> Image.Image:
    small = picture.copy()
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.LANCZOS)
    return small


def _address(picture: Image.Image) -> str:
    kind, data = "png" if max(picture.size) <= TINY else "jpeg", io.BytesIO()
    scaled_down(picture).save(data, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def overlay(picture: Image.Image, boxes: Sequence[Box] | None = None) -> Markup:
    """The picture as SVG. ``boxes`` are x, y, w, h in its own pixels; None draws it plain."""
    width, height = picture.size
    tiny = max(width, height) <= TINY
    marks = ""
    if boxes is not None:
        kept = "".join(f"M{x} {y}h{w}v{h}h{-w}z" for x, y, w, h in boxes)
        border = "".join("M{} {}L{} {}".format(*side) for side in outline(boxes))
        marks = f'<path d="M0 0h{width}v{height}H0z{kept}" fill-rule="evenodd" opacity="{DIMMING}"/>'
        marks += f'<path d="{kept}" fill="{YELLOW}" opacity="{WASH}"/>' if tiny else ""
        marks += f'<path class="border" d="{border}" stroke="{YELLOW}"/>'
    label = "The picture" if boxes is None else f"The picture, with the evidence outlined: {len(boxes)} kept"
    return Markup(
        f'<svg class="picture{" tiny" * tiny}" viewBox="0 0 {width} {height}" role="img" aria-label="{label}">'
        f'<image width="{width}" height="{height}" preserveAspectRatio="none" href="{_address(picture)}"/>{marks}</svg>'
    )


class ImageView(View):
    template, abreast = "modalities/image/evidence.html", 1
    overlay = staticmethod(overlay)

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        return f"{case.explanation.units.noun} {entry['unit']}", "x {}, y {}, {} by {}".format(*entry["box"])

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        """Places are the viewer's left and right."""
        assert units.grid is not None
        cells = np.stack(np.divmod([entry["unit"] for entry in entries], units.grid[1]), 1)
        thirds = Counter(map(tuple, ((cells + 0.5) * 3 // units.grid).astype(int).tolist()))
        (down, across), count = thirds.most_common(1)[0]
        where = f"{('upper', 'middle', 'lower')[down]} {('left', 'centre', 'right')[across]}".replace(
            "middle centre", "centre"
        )
        where = f"{'mostly ' * (count < len(entries))}in the {where} of" if 2 * count > len(entries) else "across"
        return f"{super().in_words(entries, units)} {where} the picture"

    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], bytes]:
        picture = inputs.original(row)
        return {"size": list(picture.size)}, _bare_png(picture)


def _bare_png(image: Image.Image) -> bytes:
    """The pixels alone, at their own size: no EXIF, comment or profile survives the trip through an array."""
    pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


VIEW = ImageView()
