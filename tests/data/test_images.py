import numpy as np
import pydantic
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pictures import all_boxes, everything, fit, manifest, noise, on_grid, save
from PIL import Image

from tellwhy.core.errors import InputError
from tellwhy.data.images.files import unreadable
from tellwhy.data.images.sources import from_array, from_folder
from tellwhy.modalities.image.annotations import box_cover
from tellwhy.modalities.image.attributions import pool_maps
from tellwhy.modalities.image.encoder import ImageEncoder

quick = settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
sides, cells = st.integers(1, 45), st.integers(1, 7)


@quick
@given(sides, sides, cells, cells, st.integers(1, 5), st.sampled_from([1, 3]), st.booleans(), st.integers(0, 99))
def test_a_cell_depends_on_its_own_box_only(tmp_path, height, width, down, across, each, channels, grey, seed):
    picture = noise(height, width, 1 if grey else 3, seed=seed) * np.ones(3, np.uint8)
    coder = on_grid((down, across), each, channels)
    inputs = coder.encode(save(tmp_path, [picture]))
    kept = np.random.default_rng(seed).random(down * across) < 0.5
    changed, owners = noise(height, width, 3, seed=seed + 1), np.zeros((height, width), int)
    for keep, (x, y, w, h) in zip(kept, all_boxes(inputs), strict=True):
        assert x + w <= width and y + h <= height
        owners[y : y + h, x : x + w] += 1
        if keep:
            changed[y : y + h, x : x + w] = picture[y : y + h, x : x + w]
    assert (owners == 1).all()
    visible = torch.from_numpy(np.kron(kept.reshape(down, across), np.ones((each, each))) > 0)
    for other in save(tmp_path, [changed]), from_array([Image.fromarray(changed)]):
        assert torch.equal(everything(coder.encode(other))[..., visible], everything(inputs)[..., visible])


@quick
@given(sides, sides, cells, cells, st.integers(1, 4))
def test_working_pixels_are_means_over_their_area(height, width, down, across, each):
    picture = noise(height, width)
    inputs = on_grid((down, across), each).encode(from_array(picture[None]))
    found = everything(inputs)[0, 0].numpy().reshape(down, each, across, each)
    for unit, (x, y, w, h) in enumerate(all_boxes(inputs)):
        finer = np.kron(picture[y : y + h, x : x + w] / 255, np.ones((each, each)))
        expected = finer.reshape(each, h, each, w).mean(axis=(1, 3)) if w * h else 0
        np.testing.assert_allclose(found[unit // across, :, unit % across], expected, atol=0.51 / 65535)


@pytest.mark.parametrize(
    ("shape", "options", "working", "grid"),
    [
        ((8, 8), {}, (8, 8), (8, 8)),
        ((28, 20), {}, (28, 20), (28, 20)),
        ((32, 32), {}, (32, 32), (16, 16)),
        ((50, 40), {}, (64, 48), (16, 16)),
        ((300, 200), {}, (64, 64), (16, 16)),
        ((10, 200), {}, (10, 64), (10, 16)),
        ((128, 128), {"size": 224}, (224, 224), (16, 16)),
        ((128, 128), {"size": 100}, (112, 112), (16, 16)),
        ((128, 128), {"size": 8}, (8, 8), (8, 8)),
        ((128, 128), {"grid": (4, 7)}, (64, 70), (4, 7)),
        ((128, 128), {"grid": (4,)}, (64, 64), (4, 4)),
        ((128, 96), {"patch": 16}, (64, 66), (8, 6)),
        ((128, 128), {"patch": 1}, (128, 128), (128, 128)),
        ((28, 28), {"patch": 4}, (28, 28), (7, 7)),
    ],
)
def test_layout(shape, options, working, grid, said):
    source = from_array(noise(2, *shape))
    coder = fit(source, **options)
    assert ((coder.height, coder.width), coder.grid) == (working, grid)
    assert everything(coder.encode(source)).shape == (2, 1, *working)
    assert f"read at {working[1]} x {working[0]}" in said[0]


@pytest.mark.parametrize(
    "options", [{"grid": 33}, {"patch": 40}, {"grid": 4, "patch": 4}, {"size": 0}, {"grid": (2, -1)}, {"size": 5000}]
)
def test_impossible_layouts_name_the_flag(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        fit(from_array(noise(2, 32, 32)), **options)


@pytest.mark.parametrize("shape", [(12, 12), (70, 45), (70, 45, 3)])
def test_files_and_arrays_give_the_same_tensor_and_fingerprints(tmp_path, shape):
    pictures = noise(4, *shape)
    files = save(tmp_path, pictures)
    expected = fit(files).encode(files)
    assert len(set(expected.fingerprints())) == 4
    leading = torch.from_numpy(pictures.reshape(4, *shape[:2], -1)).permute(0, 3, 1, 2)
    exact = (
        pictures,
        leading,
        leading.numpy(),
        list(pictures),
        [*map(Image.fromarray, pictures)],
        pictures * np.uint16(257),
    )
    for forms, tolerance in (exact, 0), ((pictures / 255, pictures.astype(int), leading.float()), 1e-5):
        for source in map(from_array, forms):
            inputs = fit(source).encode(source)
            torch.testing.assert_close(everything(inputs), everything(expected), atol=tolerance, rtol=0)
            np.testing.assert_array_equal(inputs.fingerprints(), expected.fingerprints())
            np.testing.assert_array_equal(inputs.original(1), pictures[1])
    np.testing.assert_array_equal(fit(files, size=8).encode(files).fingerprints(), expected.fingerprints())


def test_floats_are_scaled_by_the_training_range_alone():
    values = np.random.default_rng(0).normal(size=(6, 5, 5))
    values[5] *= 10
    source = from_array(values)
    coder = ImageEncoder.fit(source, None, np.arange(5))
    expected = (values - values[:5].min()) / np.ptp(values[:5])
    np.testing.assert_allclose(everything(coder.encode(source))[:, 0], expected, atol=1e-6)
    np.testing.assert_allclose(everything(coder.encode(from_array(values[2:3])))[0, 0], expected[2], atol=1e-6)


def test_the_same_numbers_in_another_type():
    digits = noise(5, 8, 8) % 17
    coder = fit(from_array(digits.astype(float)))
    np.testing.assert_array_equal(everything(coder.encode(from_array(digits)))[:, 0], digits / 16)
    with pytest.raises(InputError, match="float64 from 0 to 255"):
        fit(from_array(noise(9, 20, 20))).encode(from_array(noise(9, 20, 20).astype(float)))


def test_a_mapped_array_stays_mapped_and_unchanged(tmp_path):
    np.save(tmp_path / "x.npy", noise(4, 5, 9, 9) / np.float32(255))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    source = from_array(mapped)
    assert isinstance(source.pixels, np.memmap) and source.frame.shape == (4, 0)
    inputs = fit(source).encode(source)
    inputs.read(np.array([3, 0])).fill(0)
    np.testing.assert_array_equal(inputs.read(np.array([3, 0, 3])), mapped[[3, 0, 3]])
    assert inputs.read(np.array([], int)).shape == (0, 5, 9, 9)
    with pytest.raises(InputError, match="3 channels, and the model was trained on 5"):
        fit(source).encode(from_array(noise(2, 9, 9, 3)))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([np.zeros((3, 3)), np.full((3, 3), np.nan)]), "Image 1 .* NaN"),
        ([np.zeros((3, 3)), np.full((4, 3), np.inf)], "Image 1 .* infinity"),
        (np.zeros((5, 5)), r"not \[5, 5\]"),
        (np.zeros((0, 5, 5)), "no images"),
        (np.zeros((2, 0, 5)), "no pixels"),
        (["a.png"], "not numbers"),
        ([noise(4, 4), np.zeros((4, 4))], "one type"),
        ([noise(9, 9, 2), noise(9, 9, 3)], "numbers of channels"),
    ],
)
def test_bad_arrays(array, message):
    with pytest.raises(InputError, match=message):
        from_array(array)


def test_mixed_sizes_map_back_to_their_own_pixels(tmp_path, said):
    pictures = [np.zeros(shape, np.uint8) for shape in ((100, 37), (64, 200), (90, 90))]
    spots = (99, 0), (10, 150), (45, 44)
    for picture, spot in zip(pictures, spots, strict=True):
        picture[spot] = 255
    for source in save(tmp_path, pictures), from_array(pictures):
        inputs = fit(source, size=32).encode(source)
        assert inputs.sizes.tolist() == [[37, 100], [200, 64], [90, 90]]
        lit = torch.nn.functional.max_pool2d(everything(inputs), 2).flatten(1).nonzero().numpy()
        for (x, y, w, h), (down, across) in zip(inputs.describe(*lit.T)["box"], spots, strict=True):
            assert x <= across < x + w and y <= down < y + h


def test_boxes_and_originals_are_upright_and_carry_no_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "private"
    Image.fromarray(noise(20, 40, 3)).save(tmp_path / "a.jpg", exif=exif, comment="private")
    inputs = on_grid((2, 2)).encode(from_folder(tmp_path / "a.jpg"))
    assert all_boxes(inputs)[3].tolist() == [10, 20, 10, 20]
    original = inputs.original(0)
    assert (original.size, original.info, dict(original.getexif())) == ((20, 40), {}, {})


def test_grey_saved_as_rgb_is_grey_and_dropped_colour_is_reported(tmp_path, said):
    source = save(tmp_path, [*np.repeat(noise(2, 9, 9, 1), 3, axis=3), noise(9, 9, 3)])
    assert fit(source).channels == 3
    coder = ImageEncoder.fit(source, "image", np.arange(2))
    found = everything(coder.encode(source))
    assert coder.channels == 1
    np.testing.assert_allclose(found[2, 0], noise(9, 9, 3) @ [0.299, 0.587, 0.114] / 255, atol=1e-4)
    assert "1 of 3 images (first: '002.png') have colour" in said[-1]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda x: x, None),
        (lambda x: 255 - x, "negatives"),
        (lambda x: x // 3, "darker"),
        (lambda x: x // 3 + 170, "brighter"),
        (lambda x: x // 6 + 106, "less contrast"),
        (lambda x: x * np.uint16(16), "under an eighth"),
        (lambda x: x[:, ::4, ::4], "fewer pixels than the 16 x 16 grid"),
    ],
)
def test_unusual_inputs_get_a_warning(change, warning, said):
    ramps = np.linspace(0, 191, 32).astype(np.uint8) + noise(60, 32, 32) // 4
    coder = fit(from_array(ramps[:40]))
    said.clear()
    coder.encode(from_array(change(ramps[40:])))
    assert any(warning in line and "20 of 20" in line for line in said) if warning else said == []


def test_the_stored_form():
    stored = """{"kind": "image", "column": null, "channels": 1, "height": 4, "width": 6, "grid": [2, 3],
        "value_range": [0, 16], "look": {"brightness": [0.2, 0.4], "contrast": [0, 0.3], "pattern": []}}"""
    coder = ImageEncoder.model_validate_json(stored)
    assert (everything(coder.encode(from_array(np.full((1, 8, 8), 4.0)))) == 0.25).all()
    fitted = fit(from_array(noise(20, 9, 9)))
    assert ImageEncoder.model_validate_json(fitted.model_dump_json()) == fitted
    for good, bad in ("[2, 3]", "[3, 3]"), ("[2, 3]", "[0, 3]"), ("[0, 16]", "[4, 4]"), ("[]", "[1]"):
        with pytest.raises(pydantic.ValidationError):
            ImageEncoder.model_validate_json(stored.replace(good, bad))


def test_class_folders(tmp_path, said):
    names = ["Test/cat/1.png", "train/cat/deep/2.PNG", "train/dog/no extension", "valid/dog/3.png"]
    save(tmp_path, noise(4, 5, 5), names)
    (tmp_path / "train" / "notes.txt").write_text("x")
    (tmp_path / "train" / "cat" / "._2.png").write_text("x")
    (tmp_path / "train" / "dog" / "circle").symlink_to(tmp_path)
    assert from_folder(tmp_path).frame.to_dict("list") == {
        "image": names,
        "label": ["cat", "cat", "dog", "dog"],
        "split": ["test", "train", "train", "val"],
    }
    assert "'train/notes.txt'" in said[0]
    assert from_folder(tmp_path / "train").frame.columns.tolist() == ["image", "label"]
    assert from_folder(tmp_path / "valid" / "dog").frame.to_dict("list") == {"image": ["3.png"]}
    save(tmp_path, noise(1, 5, 5), ["extra/4.png"])
    with pytest.raises(InputError, match="'extra'"):
        from_folder(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no PNG"):
        from_folder(tmp_path / "empty")


def test_paths(tmp_path):
    names = ["images_001/images/a.png", "images_002/images/b.png", "c.png", "x/c.png", "x/d.png", "y/d.png"]
    save(tmp_path, noise(6, 5, 5), names)
    cells = ["a.png", "images_002\\images\\b.png", " c.png ", str(tmp_path / "x" / "c.png")]
    assert on_grid((1, 1)).encode(manifest(tmp_path, cells)).paths == [tmp_path / name for name in names[:4]]
    with pytest.raises(InputError, match=r"line 3: 'd.png' could be x.d.png or y.d.png"):
        on_grid((1, 1)).encode(manifest(tmp_path, ["a.png", "d.png"]))


def test_unreadable_files_are_listed_together(tmp_path):
    save(tmp_path, noise(1, 5, 5), ["good.png"])
    (tmp_path / "bad.png").write_text("not an image")
    source = manifest(tmp_path, ["good.png", "bad.png", None, "gone.png", "x/gone.png", "nul\0.png"])
    assert list(unreadable(source, "image")) == [1, 2, 3, 4, 5]
    expected = (
        r"5 of 6 images .*'bad.png' \(it is not.*line 4 \(no file.*'gone.png' \(no such.* 2 more.*--skip-unreadable"
    )
    for attempt in fit, on_grid((1, 1)).encode:
        with pytest.raises(InputError, match=expected):
            attempt(source)
        with pytest.raises(InputError, match="1 of 2 images"):
            attempt(source.take(np.arange(2)))


@quick
@given(sides, sides, cells, cells)
def test_pooled_maps_are_means_over_each_cell(height, width, down, across):
    maps = np.random.default_rng(0).normal(size=(2, height, width))
    finer = np.kron(maps, np.ones((down, across))).reshape(2, down, height, across, width)
    np.testing.assert_allclose(pool_maps(maps, (down, across)), finer.mean(axis=(2, 4)).reshape(2, -1), atol=1e-12)


@quick
@given(
    sides, sides, cells, cells, st.lists(st.tuples(*[st.integers(-20, 150)] * 2, *[st.integers(0, 99)] * 2), max_size=4)
)
def test_box_cover_against_painting_quarter_pixels(height, width, down, across, quarters):
    inputs = on_grid((down, across)).encode(from_array(noise(1, height, width)))
    painted = np.zeros((4 * height, 4 * width), bool)
    for x, y, w, h in quarters:
        painted[max(y, 0) : max(y + h, 0), max(x, 0) : max(x + w, 0)] = True
    expected = [painted[y : y + h, x : x + w].mean() if w * h else 0 for x, y, w, h in 4 * all_boxes(inputs)]
    np.testing.assert_allclose(box_cover(inputs, 0, np.array(quarters) / 4), expected, atol=1e-12)


def test_bad_maps_and_boxes():
    with pytest.raises(InputError, match="Map 1 holds NaN"):
        pool_maps(np.array([[[0.0]], [[np.nan]]]), (2, 2))
    with pytest.raises(InputError, match=r"\[N, h, w\]"):
        pool_maps(np.zeros((3, 3)), (2, 2))
    with pytest.raises(InputError, match="negative side"):
        box_cover(on_grid((2, 2)).encode(from_array(noise(1, 4, 4))), 0, [[1, 1, -1, 2]])
