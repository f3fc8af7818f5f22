"""How images are shown."""

import io
from typing import Any

import numpy as np
from PIL import Image

from tellwhy.core.rows import Inputs
from tellwhy.modalities.image.overlay import overlay
from tellwhy.reports.cases import Case
from tellwhy.reports.views import View


class ImageView(View):
    template, abreast = "modalities/image/evidence.html", 1
    overlay = staticmethod(overlay)

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        return f"{case.explanation.units.noun} {entry['unit']}", "x {}, y {}, {} by {}".format(*entry["box"])

    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], bytes]:
        picture = inputs.original(row)
        return {"size": list(picture.size)}, _bare_png(picture)

    def marks(self, inputs: Inputs, row: int, kept: np.ndarray) -> list[Any]:
        return inputs.describe(np.full(len(kept), row), kept)["box"].tolist()


def _bare_png(image: Image.Image) -> bytes:
    """The pixels alone, at their own size: no EXIF, comment or profile survives the trip through an array."""
    pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


VIEW = ImageView()
