"""``--method senn`` through the public interface."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import tellwhy
from tellwhy.audits.stability import stability
from tellwhy.fitted.base import container

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RNG.normal(size=500), "b": RNG.normal(size=500), "kind": RNG.choice(list("pqr"), 500)})
AMOUNT = 100 + 30 * TABLE["a"] + 20 * (TABLE["kind"] == "p") + RNG.normal(size=500)
QUICK = {"method": "senn", "epochs": 6}


def totals(explanations):
    return np.array([row["base"] + sum(entry["contribution"] for entry in row["evidence"]) for row in explanations])


@pytest.fixture(scope="module")
def regression():
    return tellwhy.fit(TABLE, AMOUNT, method="senn", epochs=15, robustness=0.1, learning_rate=0.03)


def test_a_relevance_is_the_slope_in_the_targets_units(regression):
    explanations = regression.explain(TABLE)
    np.testing.assert_allclose(totals(explanations), regression.predict(TABLE), rtol=1e-5)
    listed = explanations.to_frame()
    relevance = listed.groupby("unit")["relevance"].median()
    assert relevance["a"] == pytest.approx(30 * TABLE["a"].std(), rel=0.1)
    assert abs(relevance["b"]) < 1.5
    kinds = listed[listed["unit"] == "kind"].groupby("value")["contribution"].mean()
    assert kinds["p"] - kinds["q"] == pytest.approx(20, rel=0.15)


def test_a_shorter_list_still_sums_and_an_unseen_category_contributes_nothing(regression):
    short = regression.explain(TABLE, keep=1)
    assert {len(row["evidence"]) for row in short} == {1}
    np.testing.assert_allclose(totals(short), regression.predict(TABLE), rtol=1e-5)
    (row,) = regression.explain(TABLE[:1].assign(kind="new", b=np.nan))
    assert {entry["unit"]: entry["contribution"] for entry in row["evidence"]}.items() >= {("kind", 0), ("b", 0)}


def test_a_model_and_a_function_face_the_same_search(regression):
    def listed(rows):
        return regression.explain(rows).to_frame().pivot(index="row", columns="unit", values="contribution")

    direct, wrapped = (stability(TABLE, explainer, rows=20, tries=8) for explainer in (regression, listed))
    assert direct["mean"] == pytest.approx(wrapped["mean"])
    assert direct["mean"]["value"] == pytest.approx(30, rel=0.15)
    assert stability(TABLE, regression, of="relevance", rows=20, tries=8)["mean"]["value"] < 3
    with pytest.raises(tellwhy.InputError, match="does not read column 'amount'"):
        stability(TABLE.assign(amount=AMOUNT), regression)


def test_more_robustness_steadies_the_relevances():
    y = TABLE["a"] * TABLE["b"] + TABLE["a"] > 0
    loose, firm = (
        stability(TABLE, tellwhy.fit(TABLE, y, robustness=weight, **QUICK), of="relevance", rows=30, tries=6)
        for weight in (0, 1)
    )
    assert loose["mean"]["value"] > 5 * firm["mean"]["value"]


class Softened(torch.nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(scale))

    def forward(self, terms):
        return (self.scale * terms.asinh()).sum(1)


def test_an_own_aggregator_learns_is_saved_and_still_sums(tmp_path):
    model = tellwhy.fit(TABLE, AMOUNT > 100, networks={"aggregator": Softened()}, **QUICK)
    model.save(tmp_path / "m")
    with pytest.raises(tellwhy.InputError, match="your own aggregator"):
        tellwhy.load(tmp_path / "m")
    loaded = tellwhy.load(tmp_path / "m", networks={"aggregator": Softened()})
    assert loaded.explainer.aggregate.given.scale > 1
    no, yes = model.predict_proba(TABLE).T
    np.testing.assert_allclose(totals(loaded.explain(TABLE)), np.log(yes / no), atol=1e-4)


def test_an_aggregator_is_checked_before_and_after_training():
    with pytest.raises(tellwhy.InputError, match="additively separable"):
        tellwhy.fit(TABLE, AMOUNT, networks={"aggregator": lambda terms: terms.amax(1)}, **QUICK)
    weighted = torch.nn.Linear(3, 1)
    torch.nn.init.ones_(weighted.weight)
    with pytest.raises(tellwhy.TrainingError, match="permutation invariant"):
        tellwhy.fit(TABLE, AMOUNT, networks={"aggregator": weighted}, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concepts": 3}, "--concepts applies only to images and text"),
        ({"prototypes": True}, "--prototypes applies only"),
        ({"keep_mean": 2}, "--keep-mean applies only"),
        ({"robustness": -1}, "--robustness"),
        ({"networks": {"selector": torch.nn.Identity()}}, "senn has no selector"),
    ],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(tellwhy.InputError, match=message):
        tellwhy.fit(TABLE, AMOUNT, **QUICK, **options)


def bars():
    labels = np.arange(240) % 3
    images = np.random.default_rng(1).integers(0, 60, (240, 14, 14), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[4 * label + 1 : 4 * label + 4] += 180
    return images, labels


def test_pictures_are_explained_by_concepts_whose_prototypes_are_stored_only_on_request(tmp_path):
    images, labels = bars()
    for stored in (False, True):
        tellwhy.fit(images, labels, concepts=4, prototypes=stored, **QUICK).save(tmp_path / "m")
        assert ('"png"' in json.dumps(container.read(tmp_path / "m")[0])) == stored
    model = tellwhy.load(tmp_path / "m")
    explanations, logs = model.explain(images), np.log(model.predict_proba(images))
    assert (model.predict(images) == labels).mean() > 0.95
    np.testing.assert_allclose(totals(explanations), logs.max(1) - logs.mean(1), atol=1e-4)
    (part,) = explanations.targets.values()
    for name, activations in explanations.to_frame().groupby("unit")["activation"]:
        shown = [prototype["activation"] for prototype in part.prototypes[name]]
        assert len(shown) == 9
        assert activations.quantile(0.85) < shown[-1] <= shown[0] <= activations.max() + 1e-3
    assert stability(images, model, rows=5, tries=2)["mean"]["value"] > 0


def test_dead_concepts_are_named(said):
    tellwhy.fit(*bars(), concepts=2, sparsity=50, **QUICK)
    assert any("explain nothing: concept 1, concept 2" in message for message in said)


def test_a_texts_explanation_ignores_padding_and_a_long_prototype_is_a_passage():
    rng = np.random.default_rng(2)
    filler = [" ".join(rng.choice(list("abcdefgh"), rng.integers(3, 120))) for _ in range(200)]
    texts = [f"{words} {'good' if i % 2 else 'bad'} food" for i, words in enumerate(filler)]
    model = tellwhy.fit(texts, np.arange(200) % 2, concepts=3, prototypes=True, method="senn", epochs=3)
    assert (model.predict(texts) == np.arange(200) % 2).mean() > 0.9
    alone, padded = model.explain(["good food"]), model.explain(["good food", "", texts[0] * 3])
    pd.testing.assert_frame_equal(alone.to_frame(), padded.to_frame()[:3], atol=1e-5)
    assert np.isfinite(totals(padded)).all()
    passages = [entry["text"] for found in model.explainer.tuning["prototypes"].values() for entry in found]
    assert any("…" in passage for passage in passages)
    for passage in passages:
        assert len(passage.strip("… ").split()) <= 50
        assert any(passage.strip("… ") in text for text in texts)
    assert stability(texts, model, rows=20)["rows"] == 20
