"""Reasons for images, from models that look at one known place."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn

import tellwhy
from tellwhy import InputError

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 120, (40, 48, 80), np.uint8)
PIXELS[::4, 12:18, 50:60] = 255
MARK = [[50, 12, 10, 6]]
"""One cell of a grid of eight."""


def preprocess(picture):
    assert picture.size == (80, 48)
    return torch.from_numpy(np.asarray(picture.convert("L"), np.float32) / 255)[None]


class Looks(nn.Module):
    def forward(self, x):
        lit = 20 * (x[:, 0, 12:18, 50:60].mean((1, 2)) - 0.6)
        return torch.stack([0 * lit, lit], 1)


def saved(folder, change=lambda picture: picture, **options):
    for at, pixels in enumerate(PIXELS):
        change(Image.fromarray(pixels)).save(folder / f"{at:02}.png", **options)
    return folder


def boxes(record):
    return [entry["box"] for entry in record["evidence"]]


@pytest.mark.parametrize("keep", [None, "10%"])
def test_the_one_patch_that_is_read_is_found_at_the_original_size(keep):
    pictures = list(map(Image.fromarray, PIXELS))
    found = tellwhy.explain(pictures[:2], Looks(), preprocess=preprocess, background=pictures, grid=8, keep=keep)
    own = Looks()(torch.stack(list(map(preprocess, pictures[:2])))).softmax(1)[:, 1]
    assert [one["probabilities"]["1"] for one in found] == pytest.approx(own, abs=1e-6)
    assert [boxes(one) for one in found] == [MARK, MARK]
    assert found[0]["holds"] == 1 and 0.5 < found[0]["flips"] < 1 and found[0]["blurred"] == {"holds": 1, "flips": 1}
    alone = tellwhy.explain(pictures[1], Looks(), preprocess=preprocess, background=pictures, grid=8, keep=keep)
    assert alone[0] | {"row": 1} == found[1]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "I;16", "turned"])
def test_files_reach_the_model_as_pillow_opens_them(mode, tmp_path):
    exif = Image.Exif()
    if mode == "turned":
        exif[0x0112] = 6
    ways = {
        "turned": lambda picture: picture.transpose(Image.Transpose.ROTATE_90),
        "I;16": lambda picture: Image.fromarray(np.asarray(picture).astype(np.uint16) * 257),
    }
    folder = saved(tmp_path, ways.get(mode, lambda picture: picture.convert(mode)), exif=exif)
    with Image.open(folder / "00.png") as first:
        expected = first.mode, first.size

    def model(pictures):
        assert {(picture.mode, picture.size) for picture in pictures} == {expected}
        upright = map(ImageOps.exif_transpose, pictures)
        grey = [np.asarray(one) >> 8 if mode == "I;16" else np.asarray(one.convert("L")) for one in upright]
        return Looks()(torch.tensor(np.stack(grey))[:, None] / 255)

    (record,) = tellwhy.explain(folder / "00.png", model, background=folder, grid=8, calls=500)
    assert (record["id"], record["prediction"], boxes(record)) == ("00.png", 1, MARK)


def test_an_array_reaches_a_module_in_its_own_layout():
    x = torch.tensor(PIXELS[:, None] / 255).float()
    assert boxes(tellwhy.explain(x[:1], Looks(), background=x, grid=8)[0]) == MARK


def test_one_picture_needs_no_background():
    (record,) = tellwhy.explain(Image.fromarray(PIXELS[0]), Looks(), preprocess=preprocess, grid=8)
    assert (boxes(record), record["holds"], record["trials"]) == (MARK, 1, len(record["checked_with"]))


def test_a_module_needs_preprocess_in_explain_and_in_fit(tmp_path):
    manifest = pd.DataFrame({"file": sorted(map(str, saved(tmp_path).glob("*.png")))})
    with pytest.raises(InputError, match="--preprocess"):
        tellwhy.explain(manifest, Looks(), image="file")
    options = {"method": "stepwise", "grid": 8, "keep": 2, "epochs": 1}
    model = tellwhy.fit(manifest, Looks(), image="file", preprocess=preprocess, **options)
    shown = [one["model_probabilities"]["1"] for one in model.explain(manifest, full=True)]
    assert shown == pytest.approx(Looks()(torch.tensor(PIXELS[:, None] / 255)).softmax(1)[:, 1], abs=1e-5)
    assert tellwhy.audit(manifest, model, epochs=1)["explanations"]["stepwise"]["holds"]
    with pytest.raises(InputError, match="--preprocess"):
        tellwhy.fit(manifest, Looks(), image="file", grid=8, keep=2, epochs=1)


def test_a_hugging_face_classifier_by_folder_as_a_model_and_as_a_pipeline(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label=dict(enumerate("abcdefg"))
    )
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 16}')
    classify, pictures = (
        transformers.pipeline("image-classification", str(tmp_path)),
        list(map(Image.fromarray, PIXELS)),
    )
    own = {entry["label"]: entry["score"] for entry in classify(pictures[0], top_k=7)}
    for teacher in tmp_path, classify.model, classify:
        (record,) = tellwhy.explain(pictures[:1], teacher, background=pictures[:12], grid=2, calls=100)
        assert record["probabilities"] == pytest.approx(own, abs=1e-5)
    x = torch.randn(12, 3, 16, 16)
    (record,) = tellwhy.explain(x[:1], classify.model, background=x, grid=2, calls=100)
    assert list(record["probabilities"].values()) == pytest.approx(
        classify.model(x[:1].to(classify.device)).logits[0].softmax(0).tolist(), abs=1e-5
    )


def test_a_list_of_files_and_one_that_cannot_be_read(tmp_path):
    files = sorted(saved(tmp_path).glob("*.png"))
    files[1].write_text("no image")
    found = tellwhy.explain(files[:2], Looks(), preprocess=preprocess, background=files, grid=8, skip_unreadable=True)
    assert [boxes(one) for one in found] == [MARK, []] and found.masks().sum(1).tolist() == [1, 0]
    found.save(tmp_path / "why.html")
    assert "1 could not be read" in (tmp_path / "why.html").read_text()


def test_gradients_are_traced_back_through_a_preprocess_that_crops_and_flips():
    def cropped(picture):
        part = picture.crop((40, 0, 80, 24)).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return (torch.tensor(np.asarray(part)) / 255 - 0.6)[None].expand(3, -1, -1)

    class Counting(nn.Module):
        def forward(self, x):
            differentiated.append(x.requires_grad)
            return 20 * x[:, :, 12:18, 20:30].mean((1, 2, 3))

    differentiated, pictures = [], list(map(Image.fromarray, PIXELS))
    found = tellwhy.explain(
        pictures[:2], Counting(), preprocess=cropped, background=pictures, grid=8, keep=1, logits=True
    )
    assert [boxes(one) for one in found] == [MARK, MARK] and sum(differentiated) > 20
