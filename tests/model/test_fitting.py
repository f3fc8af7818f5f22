import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import customers, masks_of, squares
from torch import nn

import tellwhy
from tellwhy.fitted.methods import surrogate


def same_weights(first, second):
    return all(
        torch.equal(a, b) for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    )


@pytest.mark.parametrize("method", ["realx", "stepwise"])
@pytest.mark.slow
def test_with_no_budget_the_true_columns_are_found(method):
    frame = customers(1500)
    model = tellwhy.fit(frame, target="churn", method=method, epochs=15)
    shares = model.explain(frame).summary()["share"]
    assert shares["spend"] > 0.95
    assert shares["plan"] > 0.5
    assert shares.drop(["spend", "plan"]).sum() < 0.5


@pytest.mark.parametrize(
    ("first", "second"),
    [({"keep": 1}, {"keep_mean": 3}), ({"recipe": "paper", "penalty": 0.3, "keep": 3}, {"recipe": "paper", "keep": 1})],
)
def test_realx_predictor_is_identical_whatever_its_selector_does(first, second):
    a, b = (
        tellwhy.fit(customers(200), target="churn", method="realx", epochs=2, **o).explainer for o in (first, second)
    )
    assert same_weights(a.predictor, b.predictor)
    assert not same_weights(a.selector, b.selector)


def test_a_jointly_trained_predictor_does_depend_on_its_selector():
    a, b = (tellwhy.fit(customers(200), target="churn", method="basex", epochs=2, keep=k).explainer for k in (1, 3))
    assert not same_weights(a.predictor, b.predictor)


def test_keep_mean_is_met_on_new_rows():
    model = tellwhy.fit(customers(1000), target="churn", method="realx", keep_mean=1.5, epochs=4)
    assert masks_of(model.explain(customers(1000, seed=1)), 5).sum(1).mean() == pytest.approx(1.5, abs=0.15)


def test_a_collapsed_selector_is_no_result():
    with pytest.raises(tellwhy.TrainingError, match="collapsed: it keeps no columns"):
        tellwhy.fit(customers(400), target="churn", method="basex", penalty=500, epochs=8)


def test_a_nan_loss_is_no_result(monkeypatch):
    monkeypatch.setattr(surrogate, "weighted_mean", lambda losses, batch: losses.mean() * torch.nan)
    with pytest.raises(tellwhy.TrainingError, match="loss turned nan"):
        tellwhy.fit(customers(100), target="churn", epochs=1)


def test_a_target_that_cannot_be_predicted_is_said_to_be_so(said):
    frame = customers(1000).assign(churn=np.random.default_rng(5).integers(0, 2, 1000))
    tellwhy.fit(frame, target="churn", keep=1, epochs=3)
    assert any("no better than the base rate" in message for message in said)


@pytest.mark.slow
def test_a_rare_class_keeps_its_prevalence():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 4))
    y = rng.random(4000) < 1 / (1 + np.exp(4.5 - 1.5 * x[:, 0]))
    model = tellwhy.fit(x, y, keep=1, threshold=0.1, epochs=8)
    chances = model.predict_proba(x)[:, 1]
    assert chances.mean() == pytest.approx(y.mean(), rel=0.25)
    assert (model.predict(x) == (chances >= 0.1)).all()


@pytest.mark.parametrize("effects", ["steps", "shapley"])
@pytest.mark.parametrize("target", ["churn", "plan", "spend"])
def test_base_plus_effects_is_the_prediction(target, effects):
    frame = customers(200)
    for record in tellwhy.fit(frame, target=target, keep=3, epochs=1).explain(frame[:20], effects=effects):
        total = record["base"] + sum(entry["effect"] for entry in record["evidence"])
        if target == "spend":
            assert total == pytest.approx(record["prediction"], abs=1e-3)
        else:
            assert 1 / (1 + np.exp(-total)) == pytest.approx(record["probabilities"][record["effects_on"]], abs=1e-5)


def test_a_smaller_budget_needs_no_refit_and_a_larger_one_is_refused():
    frame = customers(200)
    model = tellwhy.fit(frame, target="churn", keep=3, epochs=1)
    assert masks_of(model.explain(frame, keep=1), 5).sum(1).tolist() == [1] * 200
    # Training may give a table a policy that stops by itself, which takes any ceiling. It never gives images one.
    images, labels = squares(40, side=8)
    model = tellwhy.fit(images, labels, grid=4, keep=3, epochs=1)
    assert model.explain(images, keep=1).masks().sum(1).tolist() == [1] * 40
    with pytest.raises(tellwhy.InputError, match="fit again with a larger --keep"):
        model.explain(images, keep=4)


def test_new_rows_may_be_reordered_unlabelled_and_strange(said):
    frame = customers(200).assign(name=[f"c{i:03}" for i in range(200)])
    model = tellwhy.fit(frame, target="churn", id="name", keep=2, epochs=1)
    later = frame.drop(columns="churn").iloc[:5, ::-1].assign(extra=1)
    assert list(model.explain(later)) == list(model.explain(frame[:5]))
    strange = model.explain(later.assign(plan="gold", spend=np.nan), full=True)
    assert [record["id"] for record in strange] == list(frame["name"][:5])
    assert all(np.isfinite(record["full_probabilities"]["yes"]) for record in strange)
    assert any("gold" in message for message in said)


def test_several_targets_nest_and_may_have_blanks():
    frame = customers(200)
    (record,) = tellwhy.fit(frame, target=["churn", "age"], keep=1, epochs=1).explain(frame[:1])
    assert record["targets"]["churn"]["prediction"] in ("yes", "no")
    assert 18 < record["targets"]["age"]["prediction"] < 80


@pytest.mark.slow
def test_class_folders_of_mixed_colour_pictures_give_boxes_in_their_own_pixels(tmp_path):
    pictures, labels = squares(160)
    for row, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
        (tmp_path / "ab"[label]).mkdir(exist_ok=True)
        colour = Image.fromarray(np.stack([picture, picture, picture // 2], -1))
        colour.resize((64, 32) if row % 4 < 2 else (32, 32)).save(tmp_path / "ab"[label] / f"{row:03}.png")
    model = tellwhy.fit(tmp_path, grid=4, size=16, keep=1, epochs=10)
    records = model.explain(tmp_path)
    assert [record["prediction"] for record in records] == ["a"] * 80 + ["b"] * 80
    assert [record["evidence"][0]["box"] for record in records[:2]] == [[16, 8, 16, 8], [8, 8, 8, 8]]


def test_a_users_own_module_trains_untouched_and_is_passed_again_to_load(tmp_path):
    pictures, labels = squares(60)
    own = nn.Sequential(nn.Conv2d(1, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(256, 2))
    before = own[0].weight.clone()
    model = tellwhy.fit(pictures, labels, grid=4, keep=2, epochs=1, networks={"predictor": own})
    model.save(tmp_path / "own")
    assert torch.equal(own[0].weight, before)
    with pytest.raises(tellwhy.InputError, match="your own predictor"):
        tellwhy.load(tmp_path / "own")
    assert list(tellwhy.load(tmp_path / "own", networks={"predictor": own}).explain(pictures)) == list(
        model.explain(pictures)
    )
    with pytest.raises(tellwhy.InputError, match=r"must take a tensor of shape \[2, \d+\]"):
        tellwhy.fit(customers(100), target="churn", networks={"predictor": nn.Linear(3, 2)})


@pytest.mark.slow
def test_the_papers_unet_and_densenet_train_at_224_pixels():
    pictures, labels = squares(6, side=224)
    split = ["train"] * 4 + ["val"] * 2
    options = {"method": "realx", "network": "densenet121", "recipe": "paper", "keep": "10%", "holdout": 0}
    model = tellwhy.fit(pictures, labels, split=split, epochs=1, batch_size=2, **options)
    explainer, (record,) = model.explainer, model.explain(pictures[:1])
    assert type(explainer.predictor.body).__name__ == "DenseNet121"
    assert explainer.selector.prior.abs().sum() > 0, "it starts at zero, so the selector has learnt"
    assert [entry["box"][2:] for entry in record["evidence"]] == [[16, 16]] * 19


@pytest.mark.usefixtures("on_the_cpu")
def test_pretrained_weights_come_from_a_folder_and_wrong_ones_are_refused(tmp_path):
    from safetensors.torch import save_file

    from tellwhy.fitted.networks.image.backbones import Backbone
    from tellwhy.modalities.image.units import Patches

    weights = Backbone("resnet18", (2, 32, 32), Patches(4, 4), 7, None).body.state_dict()
    save_file({name: tensor.contiguous() for name, tensor in weights.items()}, tmp_path / "model.safetensors")
    options = {"pretrained": str(tmp_path), "size": 32, "keep": 2, "method": "l2x", "epochs": 1, "learning_rate": 1e-9}
    body = tellwhy.fit(*squares(12), **options).explainer.predictor.body
    assert torch.allclose(body.conv1.weight[:, 0], weights["conv1.weight"].sum(1), atol=1e-6)
    with pytest.raises(tellwhy.InputError, match="does not hold densenet121 weights"):
        tellwhy.fit(*squares(12), network="densenet121", **options)


def test_findings_joined_by_bars_can_be_set_against_normal_and_balanced():
    findings = np.resize(["No Finding"] * 5 + ["Mass", "Cardiomegaly|Mass", "Cardiomegaly"], 160)
    frame = pd.DataFrame({"a": np.arange(160.0) ** 0.5, "b": np.cos(np.arange(160)), "found": findings})
    model = tellwhy.fit(
        frame, target="found", positive="Cardiomegaly", negative="No Finding", balance=True, epochs=1, keep=1
    )
    assert model.classes == ["No Finding", "Cardiomegaly"]
    assert sum(getattr(model.facts, part) for part in ("train", "val", "test")) == 80


def test_retrieval_on_a_table_is_said_to_be_classification(said):
    model = tellwhy.fit(customers(60), target="churn", task="retrieval", method="l2x", keep=1, epochs=1)
    assert any("--task retrieval has no queries" in message for message in said)
    with pytest.raises(tellwhy.InputError, match="Its columns are none"):
        model.explain({})
