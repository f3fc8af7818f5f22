"""A glance is evidence: nothing else outside the highlight may matter, and everyone who reads gets the same one."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from samples import customers, squares

import tellwhy
from tellwhy.fitted.networks.image.units import TensorPatches

seeded = settings(derandomize=True, deadline=None, max_examples=12)


def spots(rows, seed=0):
    """One patch of sixteen is bright. Its stripes, which no thumbnail shows, run down or across by class.

    It lies in one of two places, so a fixed mask finds half of them, and a short training learns to find all.
    """
    rng = np.random.default_rng(seed)
    pictures, labels, places = (
        rng.integers(0, 40, (rows, 16, 16), np.uint8),
        np.arange(rows) % 2,
        rng.choice([6, 9], rows),
    )
    stripes = np.tile(np.uint8([255, 120]), (4, 2))
    for picture, label, (down, across) in zip(pictures, labels, (divmod(place, 4) for place in places), strict=True):
        picture[4 * down : 4 * down + 4, 4 * across : 4 * across + 4] = stripes.T if label else stripes
    return pictures, labels, places


@pytest.fixture(scope="module")
def model():
    return tellwhy.fit(*spots(500)[:2], grid=4, keep=1, glance=4, network="dense", epochs=6)


def test_the_first_patch_follows_the_finding(model):
    pictures, labels, places = spots(100, seed=1)
    records = model.explain(pictures)
    assert np.mean([record["evidence"][0]["unit"] for record in records] == places) > 0.9
    assert np.mean(model.predict(pictures) == labels) > 0.9
    assert {record["glance"] for record in records} == {4}


def test_hidden_pixels_matter_only_through_the_glance(model):
    pictures = spots(20, seed=2)[0]
    before, masks = model.predict_proba(pictures), model.explain(pictures).masks()
    hidden = ~np.kron(masks.reshape(-1, 4, 4), np.ones((4, 4), bool))
    turned = pictures.reshape(-1, 4, 4, 4, 4).swapaxes(2, 4).reshape(pictures.shape)
    changed = np.where(hidden, turned, pictures)
    assert (changed != pictures).mean() > 0.5
    assert (model.explain(changed).masks() == masks).all()
    assert model.predict_proba(changed) == pytest.approx(before, abs=1e-5)
    brighter = model.explain(np.where(hidden, pictures + 60, pictures))
    assert brighter[0]["base"] != pytest.approx(model.explain(pictures)[0]["base"], abs=1e-3)


@seeded
@given(seed=st.integers(0, 1000), cell=st.integers(2, 5), side=st.integers(1, 4), channels=st.sampled_from([1, 3]))
def test_replay_changes_what_it_may_and_no_more(seed, cell, side, channels):
    units, generator = TensorPatches(4, 5, glance=side), torch.Generator().manual_seed(seed)
    x, donor = torch.rand(2, 3, channels, 4 * cell, 5 * cell, generator=generator)
    mask = (torch.rand(3, 20, generator=generator) < 0.4).float()
    replaced, kept = units.replace_hidden(x, mask, donor), units.pixels(mask, 4 * cell, 5 * cell).expand_as(x) > 0
    assert torch.equal(replaced[kept], x[kept]) and (replaced - x)[~kept].abs().mean() > 0.2
    assert torch.allclose(units.thumbnail(replaced), units.thumbnail(x), atol=1e-5)


def test_the_thumbnail_is_the_mean_of_each_block():
    x = torch.rand(2, 3, 12, 20, generator=torch.Generator().manual_seed(0))
    expected = x.numpy().reshape(2, 3, 4, 3, 4, 5).mean((3, 5))
    assert TensorPatches(4, 4, glance=4).thumbnail(x).numpy() == pytest.approx(expected, abs=1e-6)


def test_an_audit_replays_it_and_scores_the_glance_alone(model, tmp_path):
    pictures, labels, _ = spots(500)
    audit = tellwhy.audit(pictures, model, y=labels, epochs=5)
    entry = audit["explanations"]["stepwise"]
    assert entry["replay"]["value"] == 1 and entry["verdicts"]["mask_leak"] == "pass"
    assert audit["glance"]["alone"]["auroc"]["value"] < 0.7 and entry["over_glance"]["auroc"]["low"] > 0.1
    audit.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "The glance alone" in page and "kept patches and the glance" in page
    blind = tellwhy.fit(pictures, labels, grid=4, keep=1, network="dense", epochs=1, batch_size=400)
    with pytest.raises(tellwhy.InputError, match="differ in --glance"):
        tellwhy.audit(pictures, {"seeing": model, "blind": blind}, y=labels)
    with pytest.raises(tellwhy.InputError, match="--glance was fixed"):
        tellwhy.audit(pictures, blind, y=labels, glance=4)


def test_the_page_draws_it(model, tmp_path):
    model.explain(spots(3)[0]).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<figcaption>The glance") == 3 and "a 4 × 4 glance" in page
    assert page.count("From it alone: <strong>") == 3 and page.count(", and the glance") == 3


def test_overlays_and_arrays_hold_it_too(model, tmp_path):
    pictures = spots(1)[0]
    found = model.explain(pictures)
    found.save(tmp_path / "arrays.npz")
    assert np.load(tmp_path / "arrays.npz")["glance"].tolist() == [4]
    found.save(tmp_path / "overlays")
    _, glance = np.hsplit(np.asarray(Image.open(tmp_path / "overlays/000000.png").convert("L")), 2)
    means = pictures[0].reshape(4, 4, 4, 4).mean((1, 3))
    assert glance == pytest.approx(np.kron(means, np.ones((4, 4))), abs=1)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (spots(20)[:2], {"glance": 9}, "Give at most 8"),
        (spots(20)[:2], {"glance": 4, "method": "senn"}, "applies only to stepwise"),
        ((customers(50), "churn"), {"glance": 4}, "applies only to images"),
    ],
)
def test_it_is_refused_where_it_makes_no_sense(data, options, message):
    with pytest.raises(tellwhy.InputError, match=message):
        tellwhy.fit(*data, **options)


def test_fit_says_when_the_glance_does_all_the_work(said):
    tellwhy.fit(*squares(100, side=8), grid=4, keep=1, glance=4, epochs=4)
    assert any(message.startswith("The glance alone scores 1.000") and "--glance 2" in message for message in said)
