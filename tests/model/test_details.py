"""Small marks in images: what fit says when it shrank them away, and the networks that read them."""

import numpy as np
import pytest
import torch
from samples import squares

import tellwhy
from tellwhy.data.request import Request
from tellwhy.fitted import validation
from tellwhy.fitted.methods.selection import stages
from tellwhy.fitted.pipeline import prepare
from tellwhy.options import Settings


def test_fit_says_when_shrunken_pictures_taught_it_nothing(said):
    pictures, _ = squares(60, side=64)
    tellwhy.fit(pictures, np.arange(60) // 2 % 2, size=8, grid=4, keep=1, epochs=1)
    assert any("shrunk from 64 to 8 px" in message and "--size 32" in message for message in said)


def test_that_cause_is_the_only_advice(said, monkeypatch):
    pictures, labels = squares(100, side=64)
    monkeypatch.setattr(validation, "_LITTLE_LEARNT", 1)
    model = tellwhy.fit(pictures, labels, size=8, grid=4, keep=1, epochs=4)
    assert model.heads[0].validation["score"] > 0.9
    (advice,) = (message for message in said if "Try " in message)
    assert "--size 32, which may take 16 times as long" in advice
    assert any(message.endswith("on only 16 rows.") for message in said)


@pytest.mark.parametrize(("size", "network"), [(None, "conv"), (112, "conv"), (128, "detail")])
def test_large_pictures_get_the_network_that_reads_details(size, network):
    request = Request.parse(Settings, *squares(20, side=128), None, {"size": size})
    assert prepare(request).factory.settings.network == network


@pytest.mark.usefixtures("on_the_cpu")
def test_that_network_answers_to_a_mark_that_its_deeper_layers_miss():
    """With those layers dead, the mark counts wherever it lies, but only where it is shown."""
    pictures, labels = squares(20)
    model = tellwhy.fit(pictures, labels, network="detail", method="l2x", grid=4, keep=2, epochs=1)
    predictor, x, shown = model.explainer.predictor, torch.zeros(3, 1, 32, 32), torch.ones(3, 16)
    torch.nn.init.zeros_(predictor.body.head[-1].weight)
    x[1, 0, 12, 12] = x[2, 0, 18, 18] = 10
    plain, here, there = predictor(x, shown)
    assert torch.allclose(here, there, atol=1e-3) and not torch.allclose(here, plain, atol=0.05)
    shown[:, 5] = 0
    assert torch.allclose(*predictor(x[:2], shown[:2]), atol=1e-6)


def test_its_selector_finds_a_dot_before_any_mask_is_sampled(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    pictures, (down, across) = rng.integers(0, 60, (160, 24, 24), np.uint8), rng.integers(8, size=(2, 160))
    pictures[np.arange(160), 3 * down + 1, 3 * across + 1] += np.uint8(190 * labels)
    monkeypatch.setattr(stages, "train_selector", lambda *_: None)
    options = {"network": "detail", "method": "realx", "grid": 8, "keep": 2, "augment": False, "epochs": 6}
    masks = tellwhy.fit(pictures, labels, **options).explain(pictures).masks()
    assert masks[np.arange(160), 8 * down + across][labels == 1].mean() > 0.7
