"""``recipe="paper"``: its grid, its search for λ, and fits that end badly."""

import numpy as np
import pytest
import torch
from samples import customers, squares

import tellwhy
from tellwhy.data.request import Request
from tellwhy.fitted import searching
from tellwhy.fitted.methods import selection
from tellwhy.fitted.pipeline import prepare
from tellwhy.options import Settings

X = np.random.default_rng(0).normal(size=(1500, 3))
Y = X[:, 0] > 0


@pytest.mark.parametrize(
    ("side", "options", "layout"),
    [
        (128, {}, (56, (14, 14))),
        (128, {"network": "densenet121"}, (224, (14, 14))),
        (128, {"grid": 8}, (56, (8, 8))),
        (28, {}, (28, (28, 28))),
    ],
)
def test_the_grid_is_the_papers_unless_the_images_are_tiny(side, options, layout):
    request = Request.parse(Settings, *squares(12, side), None, {"method": "realx", "recipe": "paper"} | options)
    encoder = prepare(request).factory.modality.encoder
    assert (encoder.height, encoder.grid) == layout


@pytest.mark.parametrize(("largest", "keeps_all_below"), [(50, 0), (2.5, 0), (2.5, 1), (0.25, 0), (0.003, 0)])
def test_fit_finds_the_largest_penalty_that_meets_the_rule_in_four_fits(largest, keeps_all_below, monkeypatch, said):
    tried = []

    def fit_selection(model, preset, budget, training, size):
        tried.append(size.weight)
        if size.weight < keeps_all_below:
            raise searching.KeptEverything("It keeps all.")
        model.tuning.update(keep="2")

    monkeypatch.setattr(searching.SizeRule, "accepts", lambda *_: tried[-1] <= largest)
    monkeypatch.setattr(selection, "fit_selection", fit_selection)
    model = tellwhy.fit(customers(100), target="churn", method="realx", recipe="paper", tolerance="5%", epochs=1)
    assert model.settings.penalty == largest and said[-1].startswith(f"Chose λ = {largest:g} for realx")
    assert len(tried) <= 4


def test_a_search_that_ends_at_chance_is_an_error_on_few_rows_too(monkeypatch):
    def guess(model, *_):
        model.tuning.update(keep="2", calibration=[0.0, [0.0, 0.0]])

    monkeypatch.setattr(selection, "fit_selection", guess)
    monkeypatch.setattr(selection, "rescue_predictions", lambda *_, **__: None)
    x = np.random.default_rng(0).normal(size=(200, 3))
    with pytest.raises(tellwhy.TrainingError, match="no better than a guess: its AUROC on validation rows is"):
        tellwhy.fit(x, x[:, 0] > 0, method="realx", recipe="paper", tolerance="5%", epochs=10)


def fit_ending_with(logit, monkeypatch, **options):
    """A fit whose predictor ends by giving this log-odds."""

    def end(model, *_):
        model.tuning = {"keep": "1"}
        model.predictor.forward = lambda x, mask: torch.stack([0 * x[:, 0], logit(x)], 1)

    monkeypatch.setattr(selection, "fit_selection", end)
    return tellwhy.fit(X, Y, method="realx", keep=1, holdout=0, **options)


def test_one_class_for_rows_that_are_ranked_well_is_recalibrated(monkeypatch, said):
    model = fit_ending_with(lambda x: 5 + 0.1 * x[:, 0].tanh(), monkeypatch)
    assert any("are recalibrated" in message for message in said)
    assert (model.explainer(torch.tensor([[-1.0, 0, 0], [1, 0, 0]])).output.argmax(1) == torch.tensor([0, 1])).all()
    assert model.heads[0].validation["score"] > 0.9


def test_if_one_class_remains_the_user_is_warned(monkeypatch, said):
    fit_ending_with(lambda x: x[:, 0].tanh() + x[:, 1].tanh(), monkeypatch, threshold=0.9999)
    assert any(message.startswith("Every validation row is predicted to be 'False'") for message in said)


def test_the_papers_recipe_at_chance_is_an_error(monkeypatch):
    with pytest.raises(tellwhy.TrainingError, match="no better than a guess"):
        fit_ending_with(lambda x: 0 * x[:, 0], monkeypatch, recipe="paper")
