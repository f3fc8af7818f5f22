"""An explained image as PNG files."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tellwhy.modalities.image.picture import regions_in_words
from tellwhy.modalities.image.raster import glance_of, marked, panels_of
from tellwhy.reports.cases import Case
from tellwhy.reports.charts import INK, QUIET, printed
from tellwhy.reports.figures import heading_of
from tellwhy.reports.wording import clipped

_SIDES = 384, 1024
"""The least and the most for a panel's longer side."""


def overlay(case: Case) -> Image.Image:
    """At its own size. Any glance is in the same file, so that neither is passed on without the other."""
    picture = marked(case, case.original)
    if not case.explanation.units.glance:
        return picture
    glance = glance_of(case).resize(picture.size, Image.Resampling.NEAREST).convert("RGB")
    return Image.fromarray(np.hstack([np.asarray(picture), np.asarray(glance)]))


def side_by_side(case: Case) -> Image.Image:
    """What a figure of the row shows. It is laid out here, since matplotlib is too slow for thousands of rows."""
    side = int(np.clip(max(case.original.size), *_SIDES))
    panels, line = panels_of(case, side), side // 18
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 0.7 * line)
    heading, (width, height) = heading_of(None, case).split("\n"), panels[0].picture.size
    cell, top = max(width, 15 * line), (len(heading) + 2) * line
    foot = top + height + line // 4
    sheet = Image.new("RGB", (len(panels) * (cell + line // 2) + line // 2, foot + 3 * line), "white")
    pen = ImageDraw.Draw(sheet)
    for at, words in enumerate(heading):
        pen.text((line // 2, line // 2 + at * line), printed(words), INK, font)
    for at, (title, picture, legend) in enumerate(panels):
        left = line // 2 + at * (cell + line // 2)
        pen.text((left, top - line), printed(clipped(title, 38)), QUIET, font)
        sheet.paste(picture, (left, top))
        if legend:
            sheet.paste(legend.strip.resize((cell, line // 2), Image.Resampling.LANCZOS), (left, foot))
            pen.text((left, foot + 0.6 * line), legend.left, QUIET, font)
            pen.text((left + cell, foot + 0.6 * line), legend.right, QUIET, font, "ra")
    pen.text((line // 2, foot + 1.8 * line), printed(regions_in_words(case)), QUIET, font)
    return sheet


def save_images(case: Case, folder: Path, name: str) -> None:
    (beside := folder / "side-by-side").mkdir(exist_ok=True)
    overlay(case).save(folder / name, "PNG")
    side_by_side(case).save(beside / name, "PNG", compress_level=3)
