"""Overviews of images and texts, from models that read one planted thing."""

# ruff: noqa: F811
import numpy as np
import pytest
import torch
from browser import LAPTOP, PHONE, browser, visit  # noqa: F401
from PIL import Image
from samples import FILLER, reviews, squares
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from torch.nn import functional

import tellwhy
from tellwhy import InputError

RNG = np.random.default_rng(0)
TAG = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 0, 0], [0, 0, 1, 0, 0], [0, 0, 1, 0, 0], [1, 1, 1, 0, 0]], np.float32)
PICTURES = (0.4 + gaussian_filter(RNG.normal(size=(120, 32, 32)), (0, 2, 2)) / 2).clip(0, 0.7).astype(np.float32)
TAGGED, PLACES = np.arange(120) % 3 == 0, RNG.integers(0, 28, (120, 2))
MASKS = np.zeros(PICTURES.shape, bool)
for row in np.flatnonzero(TAGGED):
    MASKS[row, PLACES[row, 0] :, PLACES[row, 1] :][:5, :5] = TAG
PICTURES[MASKS] = 1
OPTIONS = {"grid": 8, "calls": 12_000}


def reads_the_tag(x):
    bright = (torch.as_tensor(x)[:, None] > 0.9).float()
    return expit(functional.conv2d(bright, torch.tensor(TAG)[None, None]).amax((1, 2, 3)).numpy() - 6.5)


def reads_a_corner(x):
    return expit(100 * (x[:, 24:, :8].clip(max=0.7).mean((1, 2)) - 0.42))


def test_a_tag_is_found_wherever_it_lies(tmp_path):
    found = tellwhy.overview(PICTURES, reads_the_tag, y=TAGGED, **OPTIONS)
    first = found["patterns"][0]
    assert (first["kind"], first["class"], first["relied_on"]) == ("look", True, True)
    assert min(first[key]["value"] for key in ("share", "removed", "pasted")) > 0.9 and first["control"]["value"] == 0
    for example in first["examples"]:
        x, y, w, h = example["box"]
        assert MASKS[example["row"], y : y + h, x : x + w].sum() == TAG.sum() and w * h <= 256
    assert found["calls"] <= OPTIONS["calls"]
    found.save(tmp_path)
    assert "With the pattern from row" in (tmp_path / "report.html").read_text()


def test_a_place_is_found_and_a_tag_that_only_goes_with_it_is_not_relied_on():
    pictures = PICTURES.copy()
    pictures[:, 24:, :8] = np.where(TAGGED | (np.arange(120) % 4 == 1), 0.6, 0.2)[:, None, None]
    first = tellwhy.overview(pictures, reads_a_corner, **OPTIONS)["patterns"][0]
    x, y, w, h = first["examples"][0]["box"]
    assert first["relied_on"] and x < 8 and y + h > 24 and w * h <= 400
    (tag,) = tellwhy.overview(pictures, reads_a_corner, suspect=MASKS, **OPTIONS)["patterns"]
    assert not tag["relied_on"]


def test_a_suspected_box_that_the_model_never_reads_is_ruled_out():
    pictures = np.concatenate([np.rot90(PICTURES, turns, (1, 2)) for turns in range(3)])
    (box,) = tellwhy.overview(pictures, reads_a_corner, suspect="16,0,8,8", **OPTIONS)["patterns"]
    assert (box["certainty"], box["pasted"]["value"], box["removed"]["value"]) == ("ruled_out", 0, 0)


def test_a_weak_tag_comes_first_and_once_and_every_pattern_is_drawn(visit, tmp_path):
    def reads_mostly_a_corner(x):
        return expit(100 * (x[:, 24:, :8].clip(max=0.7).mean((1, 2)) - 0.42) + 2 * reads_the_tag(x))

    found = tellwhy.overview(PICTURES, reads_mostly_a_corner, **OPTIONS)
    patterns = found["patterns"]

    def is_the_tag(pattern):
        boxes = ((one["row"], *one["box"]) for one in pattern["examples"])
        return np.mean([MASKS[row, y : y + h, x : x + w].sum() > TAG.sum() / 2 for row, x, y, w, h in boxes]) >= 0.8

    assert min(len({one["row"] for one in pattern["examples"]}) for pattern in patterns) > 1
    (tag,) = filter(is_the_tag, patterns)
    assert tag["is_mark"] and tag["certainty"] != "ruled_out" and tag in patterns[:3]
    assert tag["sentence"] in repr(found) and found["calls"] <= OPTIONS["calls"]
    found.save(tmp_path)
    for size in LAPTOP, PHONE:
        cards = visit(tmp_path / "report.html", size).locator("article").all()
        assert len(cards) == len(patterns)
        assert all(card.locator(".crops svg").first.bounding_box()["width"] > 128 for card in cards)


def test_a_mark_that_few_rows_cannot_settle_is_not_cleared():
    pictures = PICTURES[:48].copy()
    pictures[:, 24:, :8] = np.where(TAGGED[:48] | (np.arange(48) % 4 == 1), 0.6, 0.2)[:, None, None]
    masks = MASKS[:48] & (np.arange(32) < 24)[:, None]
    (tag,) = tellwhy.overview(pictures, reads_a_corner, suspect=masks, **OPTIONS)["patterns"]
    advice = "" if "It goes with this decision" in tag["sentence"] else " More rows or calls may settle it."
    assert tag["certainty"] == "unsettled" and tag["sentence"].endswith(f"neither shown nor ruled out.{advice}")
    assert ("It goes with this decision" in tag["sentence"]) == (tag["share"]["low"] > tag["share_elsewhere"]["high"])


def test_a_suspected_box_or_mask(tmp_path):
    Image.fromarray(np.uint8([[0, 0], [255, 0]])).save(tmp_path / "mask.png")
    suspects = [(0, 24, 8, 8), "20,0,12,12", tmp_path / "mask.png"]
    found = tellwhy.overview(PICTURES, reads_a_corner, suspect=suspects, **OPTIONS)["patterns"]
    assert {one["name"].removeprefix("what lies in the "): one["relied_on"] for one in found} == {
        "box 0,24,8,8": True,
        "box 20,0,12,12": False,
        "mask mask.png": True,
    }
    np.save(tmp_path / "masks.npy", MASKS)
    (tag,) = tellwhy.overview(PICTURES, reads_the_tag, suspect=tmp_path / "masks.npy", **OPTIONS)["patterns"]
    assert tag["relied_on"] and tag["removed"]["value"] == 1


@pytest.mark.parametrize(
    ("suspect", "message"),
    [("40,40,5,5", "none of the image"), ("the corner", "Give X,Y,W,H"), (MASKS[:7], "7 masks, for 120 rows")],
)
def test_a_suspicion_that_cannot_be_read(suspect, message):
    with pytest.raises(InputError, match=message):
        tellwhy.overview(PICTURES, reads_a_corner, suspect=suspect, **OPTIONS)


@pytest.mark.slow
def test_fitted_models_of_pictures_and_texts():
    pictures, labels = squares(80, side=16)
    model = tellwhy.fit(pictures, labels, method="realx", grid=4, keep=3, epochs=4)
    first = tellwhy.overview(pictures, model, y=labels, calls=3200)["patterns"][0]
    x, y, w, h = first["examples"][0]["box"]
    assert first["relied_on"] and x <= 4 < x + w and y <= 4 < y + h
    model = tellwhy.fit(frame := reviews(200), text="text", target="mood", keep=1, epochs=4)
    first = tellwhy.overview(frame, model=model, calls=1500)["patterns"][0]
    assert (first["examples"][0]["unit"], first["class"]) in {("superb", "positive"), ("awful", "negative")}


def test_a_model_of_sentences_has_patterns_of_words():
    frame = reviews(80).assign(text=lambda frame: "A plot. " + frame["text"])
    model = tellwhy.fit(frame, text="text", target="mood", unit="sentences", keep=2, epochs=2)
    (pattern,) = tellwhy.overview(frame, model, suspect="superb", calls=1000)["patterns"]
    assert {frame["text"][one["row"]][slice(*one["span"])] for one in pattern["examples"]} == {"superb"}


def texts():
    extras = RNG.choice(["", "Zorp", "not bad", "not", "bad"], 400)
    return [" ".join(RNG.permutation([*RNG.choice(FILLER, 6), extra])).strip() for extra in extras]


def mood(some):
    return np.array([0.9 if "zorp" in text.lower() else 0.7 if "not bad" in text else 0.1 for text in some])


def test_a_word_and_a_phrase_are_found_and_nothing_else():
    given = texts()
    word, phrase, *parts = (one for one in tellwhy.overview(given, mood)["patterns"] if one["relied_on"])
    assert (word["name"], phrase["name"]) == ("“Zorp”", "“not bad”")
    assert {one["name"] for one in parts} <= {"“not”", "“bad”"}
    assert word["pasted"]["value"] == word["removed"]["value"] == 1 and word["control"]["value"] < 0.05
    assert {given[example["row"]][slice(*example["span"])] for example in phrase["examples"]} == {"not bad"}


def test_a_suspected_phrase_need_not_occur():
    unseen, filler = tellwhy.overview(texts(), mood, suspect=["the", "un-zorped"])["patterns"]
    assert unseen["relied_on"] and unseen["share"]["value"] == 0 and unseen["removed"] is None
    assert not filler["relied_on"]


def test_each_of_many_suspicions_is_tried_for_every_class():
    suspects = [f"zorp{number}" for number in range(6)]
    found = tellwhy.overview(texts(), mood, suspect=suspects, calls=4500)["patterns"]
    assert [(one["class"], one["relied_on"]) for one in found] == [(1, True)] * 6
    with pytest.raises(InputError, match="Raise --calls"):
        tellwhy.overview(texts(), mood, suspect=suspects, calls=1000)


@pytest.mark.parametrize("stamped", [0, 1])
def test_a_stamp_on_a_whole_class_is_told_as_the_stamp_and_not_as_its_absence(stamped):
    pictures = PICTURES.clip(max=0.7)
    pictures[::2, 24:28, 4:8] = 1

    def reads(x):
        return np.where((x[:, 24:28, 4:8].min((1, 2)) > 0.9) == stamped, 0.9, 0.1)

    (pattern,) = tellwhy.overview(pictures, reads, suspect="4,24,4,4", **OPTIONS)["patterns"]
    assert pattern["class"] == stamped and all(example["row"] % 2 == 0 for example in pattern["examples"])


def test_texts_that_share_no_word_have_no_pattern(tmp_path):
    found = tellwhy.overview([f"w{row}" for row in range(60)], lambda some: np.array([len(one) / 5 for one in some]))
    found.save(tmp_path)
    assert found["patterns"] == [] and "not shown to rely" in repr(found)


@pytest.mark.parametrize("needs_every_pixel", [False, True])
def test_large_images_are_tried_as_smaller_copies_only_if_the_model_answers_those_alike(tmp_path, needs_every_pixel):
    side, bright, widths = 900, np.arange(40) % 2 == 0, []
    for row, has_it in enumerate(bright):
        pixels = np.full((side, side), 60 + row, np.uint8)
        pixels[: side // 4, : side // 4 : 2] = 250 if has_it else 20
        Image.fromarray(pixels).save(tmp_path / f"{row:02}.png")

    def model(images):
        widths.extend(one.width for one in images)
        corners = [np.asarray(one.convert("L").crop((0, 0, one.width // 4, one.height // 4))) for one in images]
        return expit([(int(one.max()) - 220 if needs_every_pixel else one.mean() - 110) / 10 for one in corners])

    found = tellwhy.overview(sorted(tmp_path.iterdir()), model, grid=4, suspect="0,0,225,225", calls=1_600)
    assert set(widths) == {side, 448} and widths[-1] == (side if needs_every_pixel else 448)
    assert len(widths) <= found["calls"] <= 1_600
    (pattern,) = found["patterns"]
    assert pattern["removed"]["value"] == 1
    assert all(example["box"] == [0, 0, 225, 225] for example in pattern["examples"])
