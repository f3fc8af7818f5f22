"""An image's evidence in pages, figures and files: inside is told from outside, beside the original and the map."""

# ruff: noqa: F811
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from browser import LAPTOP, PHONE, assert_readable, browser, visit  # noqa: F401
from PIL import Image
from playwright.sync_api import expect
from samples import squares
from scipy import ndimage

import tellwhy
from tellwhy.core import Explanation
from tellwhy.data.tables.cells import objects
from tellwhy.modalities.image.raster import coloured
from tellwhy.results.writing import write

GRID = 16
RING, SPOT = np.zeros((2, GRID, GRID), bool)
RING[2:9, 2:9], RING[4:7, 4:7], SPOT[11:13, 12:14] = True, False, True
REGIONS = RING + 2 * SPOT
HEAT = 0.5 * RING + 1.0 * SPOT


def with_regions(result, regions, heat):
    """The same rows with known evidence: for each, [GRID, GRID] region numbers and a graded map."""
    ((name, part),) = result.targets.items()
    regions = np.reshape(regions, (len(part), -1))
    owners, positions = regions.nonzero()
    listed = Explanation.of(part.inputs, part.rows, part.units, (regions > 0).sum(1), positions)

    def described(row, number):
        boxes = listed.evidence["box"][(owners == row) & (regions[owners, positions] == number)]
        start, end = boxes[:, :2].min(0), (boxes[:, :2] + boxes[:, 2:]).max(0)
        box, area = np.append(start, end - start).tolist(), len(boxes) / GRID**2
        return {"region": number, "box": box, "area": area, "effect": 1.5 / number}

    columns = {key: column for key, column in part.columns.items() if key != "against"} | {
        "regions": objects([[described(row, n + 1) for n in range(one.max())] for row, one in enumerate(regions)]),
        "checked_with": objects([["<b>blur</b>", "noise"]] * len(part)),
    }
    evidence = {**listed.evidence, "region": regions[owners, positions]}
    changed = {"offsets": listed.offsets, "positions": positions, "evidence": evidence, "columns": columns}
    return replace(result, targets={name: replace(part, heat=np.reshape(heat, regions.shape), **changed)})


def brightness(images):
    return np.array([0.1 + 0.8 * np.mean(one) / 255 for one in images])


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A full-size grey image, a file that cannot be read, a black one that is stored on its side, and a white one."""
    paths = [tmp_path_factory.mktemp("images") / name for name in ("grey.png", "bad.png", "black.jpg", "white.png")]
    Image.new("L", (2500, 2048), 180).save(paths[0])
    paths[1].write_text("no image")
    (sideways := Image.Exif())[0x0112] = 6
    Image.new("L", (480, 320), 0).save(paths[2], exif=sideways)
    Image.new("RGB", (320, 320), "white").save(paths[3])
    options = {
        "grid": GRID,
        "calls": 100,
        "skip_unreadable": True,
        "background": paths[2:],
        "classes": ["dark", "light"],
    }
    found = tellwhy.explain(paths, brightness, **options)
    return with_regions(found, [REGIONS, REGIONS.T, 0 * REGIONS], [HEAT, HEAT.T, 0 * HEAT])


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    result.save(path := tmp_path_factory.mktemp("page") / "page.html")
    return path


def patch_centres(pixels):
    """[GRID, GRID, ...] the pixel in the middle of each patch."""
    down, across = (((np.arange(GRID) + 0.5) * length / GRID).astype(int) for length in np.shape(pixels)[:2])
    return np.asarray(pixels, float)[down][:, across]


def shot(locator):
    return Image.open(io.BytesIO(locator.screenshot())).convert("RGB")


def assert_only_the_rest_is_veiled(picture, grey, regions):
    """Numbers are drawn by a region's first corner, so the patches there are not looked at."""
    change = np.abs(patch_centres(picture) - grey).max(2)
    for number in 1, 2:
        down, across = np.argwhere(regions == number)[0]
        change[down - 2 : down + 1, across - 2 : across + 1] = np.nan
    assert np.nanmax(change[regions > 0]) <= 2 and np.nanmedian(change[regions == 0]) > 50
    assert np.nanmin(change[regions == 0]) > 15


def test_a_heatmap_is_smooth_upright_and_at_the_images_own_size(result):
    wide, tall = result.heatmap(0), result.heatmap(2)
    assert (wide.dtype, wide.shape, tall.shape) == (np.float32, (2048, 2500), (480, 320))
    assert (wide.min(), wide.max()) == (0, 1) and max(np.abs(np.diff(wide, axis=axis)).max() for axis in (0, 1)) < 0.02
    assert patch_centres(wide) == pytest.approx(HEAT, abs=0.02) and patch_centres(tall) == pytest.approx(
        HEAT.T, abs=0.04
    )
    assert not result.heatmap(-1).any()
    for row, words in (1, "Row 1 could not be read"), (4, "no row 4"):
        with pytest.raises(tellwhy.InputError, match=words):
            result.heatmap(row)
    with pytest.raises(tellwhy.InputError, match="Only images have a heatmap, and this is text"):
        tellwhy.explain(["a refund"], lambda texts: ["refund" in text for text in texts]).heatmap(0)


def test_a_fitted_models_heatmap_is_its_effects_towards_the_predicted_class_or_else_its_mask():
    images, labels = squares(60)
    fitted = tellwhy.fit(images, labels, grid=GRID, keep=2, epochs=1, method="stepwise").explain(images[:2])
    ((name, part),) = fitted.targets.items()
    listed = Explanation.of(part.inputs, part.rows, part.units, np.array([3, 3]), np.tile([51, 100, 200], 2))
    plain = replace(listed, labels=part.labels, columns={**part.columns, "prediction": np.array([1, 0])})
    signed = replace(plain, evidence={**plain.evidence, "effect": np.tile([2.0, 1.0, -4.0], 2)})

    def peaks(part, row):
        heat = replace(fitted, targets={name: part}).heatmap(row)
        blocks = heat.reshape(GRID, 2, GRID, 2).mean((1, 3)).ravel()
        return (blocks[[51, 100, 200]] / blocks.max()).tolist()

    assert peaks(signed, 0) == pytest.approx([1, 0.5, 0], abs=0.01)
    assert peaks(signed, 1) == pytest.approx([0, 0, 1], abs=0.01)
    assert peaks(plain, 0) == pytest.approx([1, 1, 1], abs=0.01)
    titles = [
        [axes.get_title() for axes in replace(fitted, targets={name: one}).plot(1).axes] for one in (plain, signed)
    ]
    assert titles == [["Original", "Evidence"], ["Original", "Evidence", "Kept patches' effects towards 0"]]


def test_every_format_is_written_and_arrays_keep_the_map_across_pieces(result, tmp_path):
    for suffix in "npz", "jsonl", "csv", "parquet":
        write([result, result], tmp_path / f"out.{suffix}")
    arrays, none = np.load(tmp_path / "out.npz"), 0 * HEAT
    assert arrays["heat"].dtype == np.float32 and np.array_equal(arrays["heat"], [HEAT, none, HEAT.T, none] * 2)
    assert np.array_equal(arrays["regions"], [REGIONS, none, REGIONS.T, none] * 2)
    assert json.loads(pd.read_parquet(tmp_path / "out.parquet")["regions"][0]) == result[0]["regions"]
    assert len(result.to_frame()) == 2 * (REGIONS > 0).sum() and result.summary()["share"].max() == 2 / 3


def test_the_maps_scale_rises_in_lightness_so_that_it_needs_no_colour_vision():
    scale = Image.fromarray(coloured(np.linspace(0, 1, 20)[None])).convert("L")
    assert np.diff(np.asarray(scale, int)).min() > 0 and np.ptp(scale) > 110


def test_a_folder_has_each_overlay_at_full_size_and_again_beside_its_original(result, tmp_path):
    result.save(tmp_path / "out")
    for name, grey, regions, size in ("0-grey", 180, REGIONS, (2500, 2048)), ("2-black", 0, REGIONS.T, (320, 480)):
        overlay = Image.open(tmp_path / "out" / f"00000{name}.png")
        assert overlay.size == size
        assert_only_the_rest_is_veiled(overlay, grey, regions)
    sheet = np.asarray(Image.open(tmp_path / "out" / "side-by-side" / "000000-grey.png"))
    areas, _ = ndimage.label((sheet == 180).all(2))
    down, across = ndimage.find_objects(areas)[np.bincount(areas.ravel())[1:].argmax()]
    assert (sheet[down, across] == 180).all() and sheet[down, across].shape == (839, 1024, 3)
    evidence, graded = (sheet[down, across.start + n * (across.start + 1024) :][:, :1024] for n in (1, 2))
    assert_only_the_rest_is_veiled(evidence, 180, REGIONS)
    assert patch_centres(graded) == pytest.approx(coloured(HEAT, 180), abs=6)


def test_a_figure_has_the_original_the_evidence_the_map_and_their_legends(result):
    figure = result.plot(0)
    original, evidence, graded = figure.axes
    assert [axes.get_title() for axes in figure.axes] == ["Original", "Evidence", "Support for light"]
    assert (original.images[0].get_array() == 180).all()
    assert_only_the_rest_is_veiled(evidence.images[0].get_array(), 180, REGIONS)
    assert figure.subfigs[0].get_suptitle().endswith("holds in 100% of 3 checks\nBut it holds with nothing kept, too")
    legends = [[text.get_text() for text in axes.child_axes[0].texts] for axes in (evidence, graded)]
    assert legends == [["evidence", "the rest"], ["none", "strongest"]]
    assert (
        figure.subfigs[0].get_supxlabel().endswith("light in log-odds. Region 1: 15.6%, +1.50; region 2: 1.6%, +0.75")
    )


def test_a_card_shows_what_is_evidence_beside_the_original_with_the_map_and_the_regions(visit, saved):
    page = visit(saved)
    grey, _, black, white = page.locator(".row").all()
    for row, level, regions in (grey, 180, REGIONS), (black, 0, REGIONS.T):
        original, evidence, graded = map(shot, row.locator(".card .picture").all())
        assert np.abs(patch_centres(original) - level).max() <= 2
        assert_only_the_rest_is_veiled(evidence, level, regions)
        lightness = patch_centres(graded.convert("L"))
        assert lightness[regions == 0].max() < lightness[regions == 1].min() < lightness[regions == 2].min() - 30
    words = " ".join(grey.locator(".card").inner_text().split())
    assert "evidence the rest Support for light none strongest" in words and "fills: <b>blur</b>, noise" in words
    assert "1 15.6% towards light +1.50 2 1.6% towards light +0.75" in words
    expect(black.locator(".graded")).to_contain_text("Support for dark")
    expect(black.locator(".regions tbody tr").first).to_contain_text("away from light−1.50")
    expect(grey.locator(".why")).to_contain_text("2 regions (17% of the image)")
    expect(white.locator(".marked")).to_contain_text("No patch is evidence")
    frame, number = (grey.locator(f".marked {one}").last.bounding_box() for one in (".picture", ".numbered"))
    corner = [(number[at] + number[side] - frame[at]) / frame[side] for at, side in (("x", "width"), ("y", "height"))]
    assert corner == pytest.approx([12 / GRID, 11 / GRID], abs=0.02)
    assert_readable(page)


@pytest.mark.parametrize("size", [LAPTOP, PHONE, PHONE[::-1]])
def test_the_list_has_thumbnails_and_enlarging_keeps_the_original_in_view(visit, saved, size):
    page = visit(saved, size)
    page.get_by_role("button", name="Close all").click()
    thumbnail = np.asarray(shot(page.locator(".thumbnail").first), int)
    assert (
        page.locator(".row > summary .thumbnail").count() == 3 and (np.abs(thumbnail - 180).max(2) <= 2).mean() > 0.03
    )
    for row in page.locator(".row").all()[::2]:
        row.locator("summary").click()
        original, evidence, graded = row.locator(".card .picture").all()
        before = original.bounding_box()
        assert evidence.bounding_box()["y"] == before["y"]
        row.get_by_label("Enlarge").check()
        assert original.bounding_box()["width"] > before["width"] * (1.2 if size != PHONE[::-1] else 0.9)
        for other in evidence, graded:
            other.evaluate("one => one.closest('figure').scrollIntoView({block: 'end'})")
            for picture in original, other:
                expect(picture).to_be_in_viewport(ratio=0.99)
            first, second = original.bounding_box(), other.bounding_box()
            assert first["x"] + first["width"] <= second["x"] or first["y"] + first["height"] <= second["y"]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_tiny_image_keeps_sharp_pixels_and_no_outline_hides_one(visit, tmp_path):
    board = 255 * (np.indices((GRID, GRID)).sum(0) % 2).astype(np.uint8)
    result = with_regions(tellwhy.explain([Image.fromarray(board)], brightness, calls=100), [REGIONS], [HEAT])
    result.save(tmp_path / "out")
    same = (np.asarray(Image.open(tmp_path / "out" / "000000.png")) == board[..., None]).all(2)
    assert same[REGIONS > 0].all() and not same[(REGIONS == 0) & (board > 0)].any()
    result.save(tmp_path / "page.html")
    drawn = np.asarray(shot(visit(tmp_path / "page.html").locator(".card .picture").first), int)
    assert (np.abs(drawn - 127) > 120).mean() > 0.9
