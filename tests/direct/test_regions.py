"""An image's regions: how they are found, hidden and checked, for networks and for functions."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.special import expit
from torch import nn

import tellwhy
from tellwhy import InputError
from tellwhy.direct.patch_ranking import Ranking, corners_of
from tellwhy.modalities.image.marks import free_corner

SIDE = 64


def scene(*spots, seed=0):
    """Dim noise, with an 8 px square of a pure colour at each (channel, top, left)."""
    image = np.random.default_rng(seed).uniform(0, 0.2, (3, SIDE, SIDE)).astype(np.float32)
    for channel, top, left in spots:
        image[channel, top : top + 8, left : left + 8] = 1
    return image


class Colours(nn.Module):
    """Its classes are how much pure red, green and blue it sees, and nothing. It counts a backward pass as two."""

    def __init__(self, large=False, crop=0, flip=False):
        super().__init__()
        self.find = nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU())
        self.middle, self.last = nn.Sequential(nn.AvgPool2d(4)), nn.Sequential(nn.AvgPool2d(2))
        self.find[0].weight.data = (1.5 * torch.eye(3) - 0.5)[..., None, None]
        self.find[0].bias.data.fill_(-0.5)
        self.ballast = nn.Parameter(torch.zeros(4_000_000 * large))
        self.crop, self.flip, self.passes = crop, flip, 0

    def forward(self, x):
        self.passes += len(x) * (3 if x.requires_grad else 1)
        x = x[..., self.crop : SIDE - self.crop, self.crop : SIDE - self.crop]
        seen = self.last(self.middle(self.find(x.flip(3) if self.flip else x))).sum((2, 3)) * 20
        return torch.cat([seen, torch.full_like(seen[:, :1], 4)], 1)


def as_function(network):
    return lambda x: network(torch.tensor(x)).softmax(1).detach().numpy()


def cells(found, row=0):
    return set(map(tuple, np.argwhere(found.masks("grid")[row]).tolist()))


def square(top, left):
    return {(top // 4 + down, left // 4 + across) for down in (0, 1) for across in (0, 1)}


MODELS = {
    "small": Colours,
    "large": lambda **how: Colours(True, **how),
    "function": lambda **how: as_function(Colours(**how)),
}


@pytest.mark.parametrize("how", [{}, {"flip": True, "crop": 8}], ids=["plain", "cropped and flipped"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_evidence_lies_on_the_object_and_the_map_peaks_there(kind, how):
    found = tellwhy.explain(scene((0, 16, 40))[None], MODELS[kind](**how))
    (record,), heat = found, found.heatmap(0)
    assert (record["prediction"], record["holds"], record["holds_empty"], len(record["regions"])) == (0, 1, False, 1)
    assert cells(found) & square(16, 40) and len(cells(found)) <= (0.05 * 256 if kind == "large" else 6)
    assert heat.shape == (SIDE, SIDE) and heat[16:24, 40:48].max() == heat.max()


@pytest.mark.parametrize(("kind", "most"), [("large", 48), ("small", 300), ("function", 300)])
@pytest.mark.parametrize("calls", [None, 12, 30, 130])
def test_the_limit_on_passes_is_kept(kind, most, calls):
    network, images = (
        Colours(kind == "large"),
        np.stack([scene((at % 3, 8, 4 * at), (at % 3, 44, 8), seed=at) for at in range(12)]),
    )
    explainer = tellwhy.Explainer(as_function(network) if kind == "function" else network, images, calls=calls)
    for at in range(2):
        network.passes = 0
        (record,) = explainer.explain(images[at : at + 1])
        assert network.passes <= (calls or most) and len(record["regions"]) <= 3
        assert record["held"] == (record["holds"] == 1)


def test_the_printed_figures_are_those_of_fills_that_the_search_never_saw():
    seen, network = [], as_function(Colours())
    image = scene((0, 16, 40), (0, 40, 8))
    found = tellwhy.explain(image[None], lambda x: seen.extend(x.copy()) or network(x))
    kept, (record,) = found.masks("original")[0], found
    flat = np.broadcast_to(image.mean((1, 2), keepdims=True), image.shape)
    used = [one for one in seen if np.isclose(one, flat, atol=1e-4).all(0).any()]
    assert record["checked_with"] == ["blurred", "the mean colour", "smooth noise"]
    for part in kept, ~kept:
        assert any(np.allclose(one, np.where(part, image, flat), atol=1e-4) for one in used)
    whole_patches = [one for one in used if np.isclose(one, flat, atol=1e-4).all(0).sum() >= 16]
    assert len(whole_patches) == 2
    assert (record["holds"], record["flips"], len(record["regions"])) == (1, 1, 2)


def test_regions_effects_are_shapley_values_and_their_patches_share_them():
    def both(x):
        return expit(3 * (x[:, 0, 8:16, 8:16].min((1, 2)) > 0.9) + 5.0 * (x[:, 1, 40:48, 48:56].min((1, 2)) > 0.9) - 6)

    (record,) = tellwhy.explain(scene((0, 8, 8), (1, 40, 48))[None], both)
    assert [(one["box"], one["effect"]) for one in record["regions"]] == [([48, 40, 8, 8], 5), ([8, 8, 8, 8], 3)]
    assert [(one["region"], one["effect"]) for one in record["evidence"]] == [(1, 1.25)] * 4 + [(2, 0.75)] * 4
    assert (record["base"], record["regions"][0]["area"]) == (-6, pytest.approx(1 / 64, abs=1e-4))


@pytest.mark.parametrize("where", ["preprocess", "network", "function"])
def test_what_the_model_crops_away_is_never_evidence_even_where_it_needs_all_the_rest(where):
    class Bright(nn.Module):
        def forward(self, x):
            x = x if where == "preprocess" else x[..., 16:48, 16:48]
            return torch.sigmoid(300 * (x - self.own).square().mean((1, 2, 3)).neg() + 0.05)

    network, pixels = Bright(), np.random.default_rng(0).integers(256, size=(SIDE, SIDE), dtype=np.uint8)
    network.own = torch.tensor(pixels[16:48, 16:48] / 255).float()
    if where == "preprocess":
        crop = lambda image: torch.tensor(np.asarray(image.crop((16, 16, 48, 48))) / 255)[None]  # noqa: E731
        found = tellwhy.explain([Image.fromarray(pixels)], network, preprocess=crop)
    else:
        model = network if where == "network" else lambda x: network(torch.tensor(x)).numpy()
        found = tellwhy.explain((pixels / np.float32(255))[None, None], model)
    assert cells(found) == {(down, across) for down in range(4, 12) for across in range(4, 12)}
    assert found.heatmap(0)[:12].max() < 0.05


def test_a_vision_transformer_is_traced_through_its_tokens():
    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = nn.Conv2d(3, 4, 4, 4), nn.LayerNorm(4, eps=1, elementwise_affine=False)
            self.embed.weight.data, self.embed.bias.data = (
                torch.eye(4, 3)[..., None, None].expand(-1, -1, 4, 4) / 16,
                torch.zeros(4),
            )
            self.ballast, self.passes = nn.Parameter(torch.zeros(4_000_000)), 0

        def forward(self, x):
            self.passes += x.requires_grad
            tokens = self.embed(x).flatten(2).mT
            tokens = self.norm(torch.cat([0 * tokens[:, :1], tokens], 1))
            red = ((30 * tokens[..., 0]).softmax(1) * tokens[..., 0]).sum(1)
            return torch.stack([20 * red, 0 * red + 6], 1)

    network = Transformer()
    found = tellwhy.explain(scene((0, 16, 40))[None], network, logits=True)
    assert network.passes > 3 and found[0]["held"] and square(16, 40) <= cells(found) and len(cells(found)) < 20


@pytest.mark.parametrize("kind", MODELS)
def test_why_this_class_and_not_that_one(kind):
    image = scene((0, 8, 8), (0, 8, 16), (1, 44, 44))
    explainer = tellwhy.Explainer(MODELS[kind](), classes=["red, crimson", "green", "blue", "none"])
    other = explainer.explain(image[None], target_class="green")
    assert (other[0]["prediction"], other[0]["effects_on"], other[0]["held"]) == ("red, crimson", "green", True)
    assert cells(other) & square(44, 44) and not cells(other) & (square(8, 8) | square(8, 16))
    assert "This is the evidence for green" in other[0]["sentence"]
    (record,) = contrast = explainer.explain(image[None], target_class="crimson", versus="green")
    assert (record["effects_on"], record["versus"]) == ("red, crimson", "green") and not cells(contrast) & square(
        44, 44
    )
    assert explainer.explain(image[None], versus="crimson")[0]["versus"] == "green"
    for wrong, message in (
        ({"versus": "green", "target_class": "green"}, "Name two"),
        ({"target_class": "gren"}, "no one class"),
    ):
        with pytest.raises(InputError, match=message):
            explainer.explain(image[None], **wrong)


def test_arrays_of_different_sizes_and_a_low_limit():
    def model(x):
        return expit(40 * (x[:, 0].max((1, 2)) - 0.9))

    found = tellwhy.explain([scene((0, 8, 8)), scene((0, 16, 16))[:, :48, :32]], model, calls=30)
    for row, (top, mask) in enumerate(zip((8, 16), found.masks("original"), strict=True)):
        assert (
            mask[top : top + 8, top : top + 8].any() and found.masks()[row].mean() < 0.15 and found.heatmap(row).any()
        )


def test_an_answer_that_a_blank_image_gets_too_says_so(tmp_path):
    found = tellwhy.explain(scene()[None], Colours())
    assert (found[0]["prediction"], found[0]["evidence"], found[0]["holds_empty"]) == (3, [], True)
    assert "even for a blank image" in found[0]["sentence"]
    found.save(tmp_path / "why.html")


def test_a_decision_that_nothing_can_change_has_no_evidence():
    class Spots(torch.nn.Module):
        def forward(self, x):
            score = 30 * (torch.nn.functional.avg_pool2d(x, 8, stride=1).amax((1, 2, 3)) - 0.6)
            return torch.stack([-score, score], 1)

    clear = torch.rand(1, 1, 64, 64, generator=torch.Generator().manual_seed(0)) * 0.47
    (record,) = tellwhy.explain(clear, Spots(), logits=True)
    assert record["holds_empty"] and record["evidence"] == [] and "No particular patch" in record["sentence"]


def test_one_fill_that_the_model_takes_for_something_gives_no_evidence_of_nothing():
    class Rough(nn.Module):
        def forward(self, x):
            score = 400 * (x[..., 1:] - x[..., :-1]).abs().mean((1, 2, 3)) - 8
            return torch.stack([-score, score], 1)

    (record,) = tellwhy.explain(torch.linspace(0, 1, 64).expand(1, 1, 64, 64), Rough(), logits=True)
    assert record["prediction"] == 0 and record["holds_empty"] and "even for a blank image" in record["sentence"]


@given(st.integers(0, 10_000))
def test_removing_a_corner_never_lengthens_an_outline(seed):
    def outline(mask):
        return sum(np.abs(np.diff(np.pad(mask.reshape(5, 6), 1).astype(int), axis=axis)).sum() for axis in (0, 1))

    mask = np.random.default_rng(seed).random(30) < 0.7
    no_longer = [mask[unit] and outline(mask & (np.arange(30) != unit)) <= outline(mask) for unit in range(30)]
    assert corners_of(mask, (5, 6)).tolist() == no_longer


@pytest.mark.parametrize("as_network", [True, False])
def test_an_age_beside_an_image_reaches_the_model_unchanged(as_network, tmp_path, said):
    class Aged(Colours):
        def forward(self, x, others):
            ages.update(others[:, 0].tolist())
            return super().forward(x) + others * torch.tensor([0, 0, 0, 0.02])

    def function(frame):
        assert list(frame) == ["age", "file"] and frame["age"].dtype == np.int64
        return Aged()(torch.stack(frame["file"].tolist()), torch.tensor(frame[["age"]].to_numpy())).softmax(1).detach()

    ages, preprocess = set(), lambda image: torch.tensor(np.asarray(image) / np.float32(255)).permute(2, 0, 1)
    Image.fromarray((255 * scene((0, 16, 40))).astype(np.uint8).transpose(1, 2, 0)).save(tmp_path / "a.png")
    pd.DataFrame({"age": [30, 900], "file": "a.png", "ward": "x"}).to_csv(tmp_path / "scans.csv", index=False)
    young, old = tellwhy.explain(
        tmp_path / "scans.csv",
        Aged() if as_network else function,
        image="file",
        preprocess=preprocess,
        other_columns="age",
    )
    assert (young["prediction"], old["prediction"], ages) == (0, 3, {30, 900})
    assert any("does not get 'ward'" in message for message in said)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 150), st.integers(0, 1000))
def test_the_best_patches_are_so_many_visible_ones_in_three_regions_at_most(down, across, size, seed):
    ranking, rng = Ranking.__new__(Ranking), np.random.default_rng(seed)
    ranking.grid, ranking.scores = (down, across), rng.normal(size=down * across).round(seed % 3)
    ranking._places = np.indices(ranking.grid).reshape(2, -1)
    ranking.visible = ranking._places[1] >= rng.integers(across)
    mask = ranking.best(size)
    assert mask.sum() == min(size, ranking.visible.sum()) == (mask & ranking.visible).sum()
    assert ndimage.label(mask.reshape(down, across))[1] <= 3


def test_a_regions_number_moves_along_it_to_stay_clear_of_another():
    row = [(x, 10, 10, 10) for x in (30, 10, 20)]
    assert free_corner(row, [], 25) == (10, 10)
    assert free_corner(row, [(0, 0)], 20) == (20, 10) and free_corner(row, [(0, 0)], 99) == (30, 10)


def test_palette_images_keep_their_own_colours_and_those_of_the_others():
    pixels = np.repeat(np.random.default_rng(0).choice([20, 60, 100], (24, 32, 32, 1)), 3, 3).astype(np.uint8)
    pixels[1:, 4:12, 20:28] = 255, 0, 0
    images, reds = [Image.fromarray(one).quantize(4) for one in pixels], []

    def model(batch):
        assert {image.mode for image in batch} == {"P"}
        reds.extend(counts := [(np.asarray(image.convert("RGB")) == (255, 0, 0)).all(2).sum() for image in batch])
        return np.where(np.array(counts) >= 8, 0.9, 0.1)

    explainer = tellwhy.Explainer(model, images)
    reds.clear()
    found = explainer.explain(images[:1])
    assert max(reds) == 64 and reds[0] == 0 and found.masks("original")[0, 4:12, 20:28].sum() > 56
