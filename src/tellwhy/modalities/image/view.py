"""How images are shown."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from tellwhy.core import Inputs, Units
from tellwhy.modalities.image.drawing import (
    BLUE,
    DIMMING,
    FULL_SIDE,
    TINY,
    WASH,
    Box,
    border,
    drawn,
    embedded,
    heated,
    plain,
)
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.reports.cases import YELLOW, Case, View

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure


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
        image = embedded(case.original, size_of(case), FULL_SIDE, _asset_name(case))
        return Markup(f'<svg class="asset" aria-hidden="true"><defs>{image}</defs></svg>')

    def overlay(
        self, case: Case, entries: Sequence[dict[str, Any]] | None = None, against: Sequence[dict[str, Any]] = ()
    ) -> Markup:
        """The row's ``asset``: as it is, or with some entries outlined."""
        (width, height), content = size_of(case), f'<use href="#{_asset_name(case)}"/>'
        if entries is None:
            return drawn((width, height), content, "The image")
        boxes = [entry["box"] for entry in entries]
        if max(width, height) <= TINY:
            kept = "".join(f"M{x} {y}h{w}v{h}h{-w}z" for x, y, w, h in boxes)
            content += f'<path d="M0 0h{width}v{height}H0z{kept}" fill-rule="evenodd" opacity="{DIMMING}"/>'
            content += f'<path d="{kept}" fill="{YELLOW}" opacity="{WASH}"/>'
        content += border([entry["box"] for entry in against], BLUE, dashed=True) * bool(against) + border(boxes)
        return drawn((width, height), content, f"The image, with the evidence outlined: {len(boxes)} kept")

    def panel_size(self, case: Case) -> tuple[float, float]:
        width, height = size_of(case)
        count = 3 if case.explanation.units.glance else 2
        return 2.4 * count, 0.25 + 2.3 * min(2, height / width)

    def draw(self, panel: "SubFigure", case: Case) -> None:
        from tellwhy.modalities.image.picture import draw_pair

        draw_pair(panel, case, self.thumbnail(case) if case.explanation.units.glance else None)

    def overlay_file(self, case: Case) -> bytes:
        from tellwhy.modalities.image.picture import outlined

        picture = outlined(case)
        if case.explanation.units.glance:  # In the same file, so that neither is passed on without the other.
            glance = self.thumbnail(case).resize(picture.size, Image.Resampling.NEAREST).convert("RGB")
            picture = Image.fromarray(np.hstack([np.asarray(picture), np.asarray(glance)]))
        return _bare_png(picture)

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
        assert units.glance is not None
        small = inputs.read(case.explanation.rows[[case.row]])[0]
        for axis in 1, 2:
            blocks = np.arange(small.shape[axis]) * units.glance // small.shape[axis]
            small = np.stack([small.compress(blocks == at, axis).mean(axis) for at in range(units.glance)], axis)
        pixels = small.transpose(1, 2, 0) if len(small) == 3 else small.mean(0)
        return Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8))

    def glance(self, case: Case) -> Markup:
        size = size_of(case)
        return drawn(size, embedded(self.thumbnail(case), size), "The glance: a thumbnail of the image")

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        assert units.grid is not None
        cells = np.stack(np.divmod([entry["unit"] for entry in entries], units.grid[1]), 1)
        thirds = Counter(map(tuple, ((cells + 0.5) * 3 // units.grid).astype(int).tolist()))
        (down, across), count = thirds.most_common(1)[0]
        if 2 * count <= len(entries) and (3 * np.ptp(cells, axis=0) < units.grid).all():  # One clump, on a border.
            (down, across), count = ((cells.mean(0) + 0.5) * 3 // units.grid).astype(int).tolist(), len(entries)
        where = third_in_words(down, across)
        where = f"{'mostly ' * (count < len(entries))}in the {where} of" if 2 * count > len(entries) else "across"
        return f"{super().in_words(entries, units)} {where} the image"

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
        return heated(inputs, rows, range(len(shares)), shares, shares.max() or 1, False)

    def pasted(self, inputs: Inputs, row: int, source: int, units: np.ndarray) -> Markup:
        picture, boxes = inputs.original(row).convert("RGB"), _boxes(inputs, row, units)
        lent = Image.fromarray(_as_pixels(inputs.original(source), picture.size))
        for x, y, w, h in boxes:
            picture.paste(lent.crop((x, y, x + w, y + h)), (x, y))
        content = embedded(picture, picture.size) + border(boxes)
        return drawn(picture.size, content, "The image, with the pattern pasted in and outlined")

    def heat_map(
        self, inputs: Inputs, places: Sequence[int], values: Sequence[float], top: float = 1, *, signed: bool = False
    ) -> Markup:
        assert isinstance(inputs, ImageInputs)
        return heated(inputs, np.arange(len(inputs)), places, values, top, signed)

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
