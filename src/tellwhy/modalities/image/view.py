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
    FULL_SIDE,
    SMALL_SIDE,
    border,
    drawn,
    embedded,
    hatching,
    heated,
    map_legend,
    plain,
    veil,
    veil_legend,
)
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.marks import Box, boxes_of, inputs_of, map_title, mask_of, regions_of, size_of
from tellwhy.modalities.image.raster import BLUE, WHITE, fitted_to, glance_of, graded
from tellwhy.reports.cases import Case, View

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure


def _asset_name(case: Case) -> str:
    inputs, row = inputs_of(case)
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
    nothing = "a blank image"
    template, abreast = "modalities/image/evidence.html", 1
    key = (
        "The evidence is left as it is, inside a yellow outline, and the rest is under a hatched blue veil. "
        "Left and right are the viewer's."
    )
    plain, size_of = staticmethod(plain), staticmethod(size_of)
    regions_of, map_title = staticmethod(regions_of), staticmethod(map_title)
    veil_legend, map_legend = veil_legend(), map_legend()

    def page_rows(self, units: Units) -> int:
        return 200

    def asset(self, case: Case) -> Markup:
        size, name = size_of(case), _asset_name(case)
        content = embedded(case.original, size, FULL_SIDE, name) + hatching(size, f"{name}-veil")
        return Markup(f'<svg class="asset" aria-hidden="true"><defs>{content}</defs></svg>')

    def overlay(
        self, case: Case, entries: Sequence[dict[str, Any]] | None = None, against: Sequence[dict[str, Any]] = ()
    ) -> Markup:
        """The row's ``asset``: as it is, or with all but some entries veiled."""
        size, name = size_of(case), _asset_name(case)
        content = f'<use href="#{name}"/>'
        if entries is None:
            return drawn(size, content, "The image")
        content += veil(size, kept := boxes_of(entries), f"{name}-veil")
        content += border(boxes_of(against), BLUE, dashed=True) * bool(against) + border(kept)
        return drawn(size, content, f"The image, with all but the evidence veiled: {len(kept)} kept")

    def graded_map(self, case: Case) -> Markup:
        size = size_of(case)
        content = embedded(graded(case, fitted_to(case.original, SMALL_SIDE)), size)
        return drawn(size, content + border(boxes_of(case.entries), WHITE), "The graded map over the image")

    def panel_size(self, case: Case) -> tuple[float, float]:
        width, height = size_of(case)
        count = 2 + bool(case.explanation.units.glance) + bool(map_title(case))
        return 2.4 * count, 0.6 + 0.2 * bool(regions_of(case)) + 2.3 * min(2, height / width)

    def draw(self, panel: "SubFigure", case: Case) -> None:
        from tellwhy.modalities.image.picture import draw_panels

        draw_panels(panel, case)

    def original_mask(self, case: Case) -> np.ndarray:
        return mask_of(boxes_of(case.entries), size_of(case))

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        return f"{case.explanation.units.noun} {entry['unit']}", "x {}, y {}, {} by {}".format(*entry["box"])

    def glance(self, case: Case) -> Markup:
        size = size_of(case)
        return drawn(size, embedded(glance_of(case), size), "The glance: a thumbnail of the image")

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        assert units.grid is not None
        cells = np.stack(np.divmod([entry["unit"] for entry in entries], units.grid[1]), 1)
        thirds = Counter(map(tuple, ((cells + 0.5) * 3 // units.grid).astype(int).tolist()))
        (down, across), count = thirds.most_common(1)[0]
        if 2 * count <= len(entries) and (3 * np.ptp(cells, axis=0) < units.grid).all():  # One clump, on a border.
            (down, across), count = ((cells.mean(0) + 0.5) * 3 // units.grid).astype(int).tolist(), len(entries)
        where = third_in_words(down, across)
        where = f"{'mostly ' * (count < len(entries))}in the {where}" if 2 * count > len(entries) else ""
        if "region" not in entries[0]:
            return f"{super().in_words(entries, units)} {f'{where} of' if where else 'across'} the image"
        regions, area = len({entry["region"] for entry in entries}), len(entries) / np.prod(units.grid)
        amount = "under 1%" if area < 0.01 else f"{area:.0%}"
        return f"{regions} region{'s' * (regions > 1)} ({amount} of the image) {where}".rstrip()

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
