"""How images are shown: the kept area is outlined, and no pixel is changed, since any tint could pass for a finding."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from tellwhy.core import Inputs, Units
from tellwhy.modalities.image.grid import boxes as grid_boxes
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.units import Patches
from tellwhy.reports.cases import Case, View
from tellwhy.reports.wording import number

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

YELLOW, ORANGE, BLUE = "#ffd23f", "#ff7a1a", "#2aa7ff"
TINY = 48
DIMMING, WASH = 0.38, 0.3
"""Only for tiny pictures, where an outline would hide a kept pixel: the rest is dimmed, and that one is tinted."""
_SMALL_SIDE, _FULL_SIDE = 384, 1024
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


def scaled_down(picture: Image.Image, side: int = _FULL_SIDE) -> Image.Image:
    small = picture.copy()
    small.thumbnail((side, side), Image.Resampling.LANCZOS)
    return small


def _image(picture: Image.Image, size: tuple[int, int], side: int = _SMALL_SIDE, named: str = "") -> str:
    tiny, data = max(picture.size) <= TINY, io.BytesIO()
    scaled_down(picture, side).save(data, kind := "png" if tiny else "jpeg", quality=90)
    address = f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
    attributes = f' id="{named}"' * bool(named) + ' class="tiny"' * tiny
    return f'<image{attributes} width="{size[0]}" height="{size[1]}" preserveAspectRatio="none" href="{address}"/>'


def _border(boxes: Sequence[Box], colour: str = YELLOW, dashed: bool = False) -> str:
    sides = "".join("M{} {}L{} {}".format(*side) for side in outline(boxes))
    dashes = ' stroke-dasharray="2 4"' * dashed
    return f'<path class="casing" d="{sides}"/><path class="border" d="{sides}" stroke="{colour}"{dashes}/>'


def _drawn(size: tuple[int, int], content: str, label: str) -> Markup:
    return Markup(
        f'<svg class="picture" viewBox="0 0 {size[0]} {size[1]}" role="img" aria-label="{label}">{content}</svg>'
    )


def plain(picture: Image.Image) -> Markup:
    return _drawn(picture.size, _image(picture, picture.size), "The picture")


def _inputs(case: Case) -> tuple[ImageInputs, int]:
    inputs = case.explanation.inputs
    assert isinstance(inputs, ImageInputs)
    return inputs, int(case.explanation.rows[case.row])


def size_of(case: Case) -> tuple[int, int]:
    inputs, row = _inputs(case)
    return int(inputs.sizes[row][0]), int(inputs.sizes[row][1])


def _asset_name(case: Case) -> str:
    inputs, row = _inputs(case)
    return "picture-{:x}-{}-{}".format(int(inputs.facts["fingerprint"][row]), *size_of(case))


def _mean_picture(inputs: ImageInputs, rows: np.ndarray) -> Image.Image:
    mean = inputs.read(rows[:: -(-len(rows) // _AVERAGED)]).mean(0).permute(1, 2, 0).numpy()
    mean = mean if mean.shape[2] == 3 else mean.mean(2)
    return Image.fromarray(np.rint(255 * (mean - mean.min()) / (np.ptp(mean) or 1)).astype(np.uint8))


def _heated(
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
    content = _image(_mean_picture(inputs, rows), (width, height)) + f'<g shape-rendering="crispEdges">{cells}</g>'
    picture = _drawn((width, height), content, "The mean picture, tinted by the scale beneath it")
    tint = f"{round(255 * _TINT):x}"
    colours = f"{BLUE}{tint}, #0000, {ORANGE}{tint}" if signed else f"#0000, {YELLOW}{tint}"
    ends = [number(-top, "+.2g"), "0", number(top, "+.2g")] if signed else ["0%", number(top, ".0%")]
    legend = Markup('<div class="legend" style="--scale: linear-gradient(90deg, {})">{}</div>')
    return Markup('<div class="map">{}{}</div>').format(
        picture, legend.format(colours, Markup().join(map(Markup("<span>{}</span>").format, ends)))
    )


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
    key, panels_across = "The evidence is outlined in yellow. Left and right are the viewer's.", 3
    plain = staticmethod(plain)

    def page_rows(self, units: Units) -> int:
        return 200

    def asset(self, case: Case) -> Markup:
        image = _image(case.original, size_of(case), _FULL_SIDE, _asset_name(case))
        return Markup(f'<svg class="asset" aria-hidden="true"><defs>{image}</defs></svg>')

    def overlay(
        self, case: Case, entries: Sequence[dict[str, Any]] | None = None, against: Sequence[dict[str, Any]] = ()
    ) -> Markup:
        """The row's ``asset``: as it is, or with some entries outlined."""
        (width, height), content = size_of(case), f'<use href="#{_asset_name(case)}"/>'
        if entries is None:
            return _drawn((width, height), content, "The picture")
        boxes = [entry["box"] for entry in entries]
        if max(width, height) <= TINY:
            kept = "".join(f"M{x} {y}h{w}v{h}h{-w}z" for x, y, w, h in boxes)
            content += f'<path d="M0 0h{width}v{height}H0z{kept}" fill-rule="evenodd" opacity="{DIMMING}"/>'
            content += f'<path d="{kept}" fill="{YELLOW}" opacity="{WASH}"/>'
        content += _border([entry["box"] for entry in against], BLUE, dashed=True) * bool(against) + _border(boxes)
        return _drawn((width, height), content, f"The picture, with the evidence outlined: {len(boxes)} kept")

    def panel_size(self, case: Case) -> tuple[float, float]:
        width, height = size_of(case)
        count = 3 if case.explanation.units.glance else 2
        return 2.4 * count, 0.25 + 2.3 * min(2, height / width)

    def draw(self, panel: "SubFigure", case: Case) -> None:
        from tellwhy.modalities.image.picture import draw_pair

        draw_pair(panel, case, self.thumbnail(case) if case.explanation.units.glance else None)

    def overlay_file(self, case: Case) -> bytes:
        from tellwhy.modalities.image.picture import outlined

        return _bare_png(outlined(case))

    def original_mask(self, case: Case) -> np.ndarray:
        mask = np.zeros(size_of(case)[::-1], bool)
        for x, y, w, h in (entry["box"] for entry in case.entries):
            mask[y : y + h, x : x + w] = True
        return mask

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        return f"{case.explanation.units.noun} {entry['unit']}", "x {}, y {}, {} by {}".format(*entry["box"])

    def thumbnail(self, case: Case) -> Image.Image:
        """The glance, as the model saw it."""
        inputs, units = case.explanation.inputs, case.explanation.units
        assert isinstance(units, Patches)
        small = units.thumbnail(inputs.read(case.explanation.rows[[case.row]]))[0]
        pixels = (small.permute(1, 2, 0) if len(small) == 3 else small.mean(0)).clamp(0, 1).mul(255).round().byte()
        return Image.fromarray(pixels.numpy())

    def glance(self, case: Case) -> Markup:
        size = size_of(case)
        return _drawn(size, _image(self.thumbnail(case), size), "The glance: a thumbnail of the picture")

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        assert units.grid is not None
        cells = np.stack(np.divmod([entry["unit"] for entry in entries], units.grid[1]), 1)
        thirds = Counter(map(tuple, ((cells + 0.5) * 3 // units.grid).astype(int).tolist()))
        (down, across), count = thirds.most_common(1)[0]
        if 2 * count <= len(entries) and (3 * np.ptp(cells, axis=0) < units.grid).all():  # One clump, on a border.
            (down, across), count = ((cells.mean(0) + 0.5) * 3 // units.grid).astype(int).tolist(), len(entries)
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
        return plain(picture.crop(ends))

    def where(self, inputs: Inputs, rows: np.ndarray, masks: np.ndarray) -> Markup:
        """Over the mean of these rows, the share of their [n, units] ``masks`` that cover each patch."""
        assert isinstance(inputs, ImageInputs)
        shares = masks.mean(0)
        return _heated(inputs, rows, range(len(shares)), shares, shares.max() or 1, False)

    def pasted(self, inputs: Inputs, row: int, source: int, units: np.ndarray) -> Markup:
        picture, boxes = inputs.original(row).convert("RGB"), _boxes(inputs, row, units)
        lent = Image.fromarray(_as_pixels(inputs.original(source), picture.size))
        for x, y, w, h in boxes:
            picture.paste(lent.crop((x, y, x + w, y + h)), (x, y))
        content = _image(picture, picture.size) + _border(boxes)
        return _drawn(picture.size, content, "The picture, with the pattern pasted in and outlined")

    def heat_map(
        self, inputs: Inputs, places: Sequence[int], values: Sequence[float], top: float = 1, *, signed: bool = False
    ) -> Markup:
        assert isinstance(inputs, ImageInputs)
        return _heated(inputs, np.arange(len(inputs)), places, values, top, signed)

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
