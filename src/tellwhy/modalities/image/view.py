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
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.units import Patches
from tellwhy.reports.cases import Case, View

YELLOW = "#ffd23f"
DIMMING = 0.38
WASH = 0.3
"""A faint fill, only for tiny pictures, where a kept black pixel would otherwise look like any other."""
TINY = 48
_LONGEST_SIDE = 384
_AVERAGED = 50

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


def _border(boxes: Sequence[Box]) -> str:
    sides = "".join("M{} {}L{} {}".format(*side) for side in outline(boxes))
    return f'<path class="border" d="{sides}" stroke="{YELLOW}"/>'


def _drawn(picture: Image.Image, size: tuple[int, int], marks: str, label: str) -> Markup:
    (width, height), tiny = size, max(picture.size) <= TINY
    return Markup(
        f'<svg class="picture{" tiny" * tiny}" viewBox="0 0 {width} {height}" role="img" aria-label="{label}">'
        f'<image width="{width}" height="{height}" preserveAspectRatio="none" href="{_address(picture)}"/>{marks}</svg>'
    )


def overlay(picture: Image.Image, boxes: Sequence[Box] | None = None) -> Markup:
    """The picture as SVG. ``boxes`` are x, y, w, h in its own pixels; None draws it plain."""
    if boxes is None:
        return _drawn(picture, picture.size, "", "The picture")
    kept = "".join(f"M{x} {y}h{w}v{h}h{-w}z" for x, y, w, h in boxes)
    marks = f'<path d="M0 0h{picture.width}v{picture.height}H0z{kept}" fill-rule="evenodd" opacity="{DIMMING}"/>'
    marks += f'<path d="{kept}" fill="{YELLOW}" opacity="{WASH}"/>' if max(picture.size) <= TINY else ""
    label = f"The picture, with the evidence outlined: {len(boxes)} kept"
    return _drawn(picture, picture.size, marks + _border(boxes), label)


def third_in_words(down: int, across: int) -> str:
    """Places are the viewer's left and right."""
    where = f"{('upper', 'middle', 'lower')[down]} {('left', 'centre', 'right')[across]}"
    return where.replace("middle centre", "centre")


def _as_pixels(picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(picture.convert("RGB").resize(size, Image.Resampling.BILINEAR))


def _boxes(inputs: Inputs, row: int, units: np.ndarray) -> list[Box]:
    return inputs.describe(np.full(units.sum(), row), np.flatnonzero(units))["box"].tolist()


class ImageView(View):
    template, abreast = "modalities/image/evidence.html", 1
    overlay = staticmethod(overlay)

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        return f"{case.explanation.units.noun} {entry['unit']}", "x {}, y {}, {} by {}".format(*entry["box"])

    def glance(self, case: Case) -> Markup:
        """The thumbnail that the model saw, in the picture's shape."""
        inputs, units = case.explanation.inputs, case.explanation.units
        assert isinstance(units, Patches)
        small = units.thumbnail(inputs.read(case.explanation.rows[[case.row]]))[0]
        pixels = (small.permute(1, 2, 0) if len(small) == 3 else small.mean(0)).clamp(0, 1).mul(255).round().byte()
        return _drawn(Image.fromarray(pixels.numpy()), case.original.size, "", "The glance: a thumbnail of the picture")

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        assert units.grid is not None
        cells = np.stack(np.divmod([entry["unit"] for entry in entries], units.grid[1]), 1)
        thirds = Counter(map(tuple, ((cells + 0.5) * 3 // units.grid).astype(int).tolist()))
        (down, across), count = thirds.most_common(1)[0]
        where = third_in_words(down, across)
        where = f"{'mostly ' * (count < len(entries))}in the {where} of" if 2 * count > len(entries) else "across"
        return f"{super().in_words(entries, units)} {where} the picture"

    def crop(self, inputs: Inputs, row: int, box: Box) -> Markup:
        """A box, with a margin."""
        picture, (x, y, w, h) = inputs.original(row), box
        margin = max(1, min(w, h) // 8)
        ends = (
            max(0, x - margin),
            max(0, y - margin),
            min(picture.width, x + w + margin),
            min(picture.height, y + h + margin),
        )
        return overlay(picture.crop(ends))

    def where(self, inputs: Inputs, rows: np.ndarray, masks: np.ndarray) -> Markup:
        """Over the mean of these rows, the share of their [n, units] ``masks`` that cover each patch."""
        rows, shares = rows[:_AVERAGED], masks.mean(0)
        size = scaled_down(first := inputs.original(rows[0])).size
        mean = np.mean([_as_pixels(inputs.original(row), size) for row in rows.tolist()], 0).round().astype(np.uint8)
        cells = "".join(
            f'<path d="M{x} {y}h{w}v{h}h{-w}z" opacity="{0.6 * share / shares.max():.2f}"/>'
            for (x, y, w, h), share in zip(_boxes(inputs, rows[0], shares > 0), shares[shares > 0], strict=True)
        )
        marks = f'<g fill="{YELLOW}" shape-rendering="crispEdges">{cells}</g>'
        return _drawn(Image.fromarray(mean), first.size, marks, "The mean picture, tinted where the pattern lies")

    def pasted(self, inputs: Inputs, row: int, source: int, units: np.ndarray) -> Markup:
        """Outlined, with nothing dimmed."""
        picture, boxes = inputs.original(row).convert("RGB"), _boxes(inputs, row, units)
        lent = Image.fromarray(_as_pixels(inputs.original(source), picture.size))
        for x, y, w, h in boxes:
            picture.paste(lent.crop((x, y, x + w, y + h)), (x, y))
        return _drawn(picture, picture.size, _border(boxes), "The picture, with the pattern pasted in and outlined")

    def heat_map(
        self, inputs: Inputs, places: Sequence[int], values: Sequence[float], *, signed: bool = False
    ) -> Markup:
        from tellwhy.reports.plots import heat_map

        assert isinstance(inputs, ImageInputs)
        return heat_map(inputs.grid, places, values, signed=signed)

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
