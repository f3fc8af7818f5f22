"""Auditing other people's scores and masks, as SHAP and Captum make them."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import tellwhy
from tellwhy import InputError
from tellwhy.audits import candidates

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 4)), columns=["a", "b", "c", "d"])
SPLIT = RNG.permutation(np.repeat(["train", "test"], [140, 60]))
HELD = SPLIT == "test"
Y = np.where(X["b"] > 0, "ill", "normal")
THREE = np.digitize(X["b"], [-0.5, 0.5])
SCORES = RNG.normal(size=X.shape)
PICTURES = RNG.random((200, 1, 8, 8), np.float32)


class Read(Exception):
    """Ends an audit once it has read its explanation, before any training."""


@pytest.fixture
def read(monkeypatch):
    """The [held-out rows, units] numbers that an audit takes from one explanation."""

    def run(data=X, y=Y, **options):
        kind = "_read_masks" if "masks" in options else "_read_scores"
        real = getattr(candidates, kind)

        def stop(*arguments):
            raise Read(np.asarray(real(*arguments)))

        with monkeypatch.context() as patch, pytest.raises(Read) as ended:
            patch.setattr(candidates, kind, stop)
            tellwhy.audit(data, y=y, **({"split": SPLIT} if "test" not in options else {}), keep=1, **options)
        return ended.value.args[0]

    return run


@pytest.fixture(scope="module")
def shap():
    return pytest.importorskip("shap")


def usage(entry):
    return {line["unit"]: line["share"] for line in entry["usage"]}


@pytest.mark.slow
def test_tree_shap_is_audited_beside_a_useless_mask(shap):
    xgboost = pytest.importorskip("xgboost")
    trees = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X[~HELD], Y[~HELD] == "ill")
    useless = np.tile([0, 0, 0, 1], (len(X), 1))
    given = {"scores": {"shap": shap.TreeExplainer(trees)(X[HELD])}, "masks": {"useless": useless}}
    found = tellwhy.audit(X, y=Y, split=SPLIT, keep=1, teacher=trees, epochs=6, **given)["explanations"]
    assert usage(found["shap"]) == {"b": 1} and usage(found["useless"]) == {"d": 1}
    assert found["shap"]["evaluated"]["auroc"]["value"] > 0.9 > 0.7 > found["useless"]["evaluated"]["auroc"]["value"]
    assert found["shap"]["fidelity"]["evaluated"]["agreement"]["value"] > 0.8


@pytest.mark.parametrize("labels", [Y, THREE], ids=["two", "three"])
def test_shap_by_class_follows_the_model_and_never_the_label(shap, read, labels):
    wrong = RandomForestClassifier(5, max_depth=3, random_state=0).fit(X.iloc[:, ::-1], np.roll(labels, 1))
    explanation = shap.TreeExplainer(wrong)(X.iloc[:, ::-1])
    predicted = wrong.predict_proba(X.iloc[:, ::-1]).argmax(1)
    assert (wrong.classes_[predicted] != labels).mean() > 0.2
    expected = explanation.values[np.arange(len(X)), ::-1, predicted][HELD]
    assert np.allclose(read(y=labels, scores=explanation), expected)
    assert np.allclose(read(y=labels, scores=explanation.values[:, ::-1], teacher=wrong), expected)
    with pytest.raises(InputError, match="never picked by the true label"):
        read(y=labels, scores=explanation.values)


def test_one_hot_codes_add_up_to_their_column(shap, read, tmp_path):
    frame = X[["a"]].assign(band=np.array(["low", "mid", "top"])[THREE])
    coded = pd.get_dummies(frame, dtype=float)
    tree = DecisionTreeClassifier(random_state=0).fit(coded, Y)
    explanation = shap.TreeExplainer(tree)(coded)[:, :, 0]
    expected = np.stack([explanation.values[:, 0], explanation.values[:, 1:].sum(1)], 1)[HELD]
    owners = dict.fromkeys(coded.columns[1:], "band")
    pd.DataFrame(owners.items(), columns=["code", "column"]).to_csv(tmp_path / "map.csv", index=False)
    for column_map in owners, tmp_path / "map.csv":
        assert np.allclose(read(frame, scores=explanation, column_map=column_map), expected)
    for given in explanation, explanation.values:
        with pytest.raises(InputError, match="--column-map"):
            read(frame, scores=given)


def test_captum_on_a_table(read):
    attr = pytest.importorskip("captum.attr")
    net, x = nn.Linear(4, 2), torch.tensor(X.to_numpy(), dtype=torch.float32, requires_grad=True)
    scores = attr.InputXGradient(net).attribute(x, target=net(x).argmax(1))
    expected = (x * net.weight[net(x).argmax(1)]).detach()[HELD]
    assert scores.requires_grad
    assert np.allclose(read(x, scores=scores), expected) and np.allclose(read(scores=(scores,)), expected)


def test_captum_on_images(read):
    attr = pytest.importorskip("captum.attr")
    net, x = nn.Sequential(nn.Conv2d(1, 1, 4, 4, bias=False), nn.Flatten(), nn.Linear(4, 1)), torch.tensor(PICTURES)
    with torch.no_grad():
        net[0].weight.fill_(1), net[2].weight.copy_(torch.tensor([0, 0, 1, 0]))
    pixels, cam = attr.IntegratedGradients(net).attribute(x, n_steps=2), attr.LayerGradCam(net, net[0]).attribute(x)
    corner = PICTURES[HELD, 0, 4:, :4].mean((1, 2))
    assert np.allclose(read(PICTURES, scores=pixels, grid=2), np.outer(corner, [0, 0, 1, 0]))
    assert np.allclose(read(PICTURES, scores=cam, grid=4)[:, [8, 9, 12, 13]], 4 * corner[:, None])
    found = tellwhy.audit(PICTURES, y=Y, split=SPLIT, scores={"ig": pixels}, grid=2, keep=1, epochs=1)
    assert usage(found["explanations"]["ig"]) == {0: 0, 1: 0, 2: 1, 3: 0}


def test_maps_for_three_classes_are_not_taken_for_colours(shap, read):
    maps = np.random.default_rng(1).normal(size=(200, 8, 8, 3))
    found = read(PICTURES[:, 0], THREE, scores=shap.Explanation(maps, np.zeros((200, 3))), grid=8)
    assert np.allclose(found, maps[np.arange(200), ..., maps.sum((1, 2)).argmax(1)].reshape(200, 64)[HELD])


@pytest.mark.parametrize("rows", [slice(None), HELD], ids=["every row", "held-out rows"])
def test_arrays_frames_and_files_agree(read, rows, tmp_path):
    frame = pd.DataFrame(SCORES, columns=X.columns)[rows].iloc[:, ::-1]
    frame.to_csv(tmp_path / "scores.csv", index=False)
    (frame > 0).to_csv(tmp_path / "masks.csv", index=False)
    np.save(tmp_path / "scores.npy", SCORES[rows])
    np.save(tmp_path / "masks.npy", SCORES[rows] > 0)
    for given in SCORES[rows], SCORES[rows].tolist(), frame, tmp_path / "scores.csv", tmp_path / "scores.npy":
        assert np.allclose(read(scores=given), SCORES[HELD])
    for given in frame > 0, torch.tensor(SCORES[rows]) > 0, tmp_path / "masks.csv", tmp_path / "masks.npy":
        assert np.array_equal(read(masks=given), SCORES[HELD] > 0)


def test_held_out_rows_may_come_apart_from_the_rest(read):
    for given in SCORES[140:], SCORES:
        assert np.array_equal(read(X[:140], Y[:140], test=(X[140:], Y[140:]), scores=given), SCORES[140:])


def test_rows_in_another_order_are_refused_by_their_ids(read):
    data, scores = X.assign(key=np.arange(200)), pd.DataFrame(SCORES, columns=X.columns).assign(key=np.arange(200))
    assert np.allclose(read(data, scores=scores, id="key"), SCORES[HELD])
    with pytest.raises(InputError, match="in the data's order"):
        read(data, scores=scores[::-1], id="key")


def test_image_masks_must_fit_the_grid(read):
    masks = np.zeros((200, 8, 8), np.uint8)
    masks[:, :2, 4:] = 255
    assert read(PICTURES, masks=masks, grid=4).nonzero()[1].tolist() == [2, 3] * 60
    with pytest.raises(InputError, match="covers only part of patch 1"):
        read(PICTURES, masks=masks, grid=2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"scores": SCORES[:50]}, r"50 rows. Give every row \(200\), or the held-out rows alone \(60\)"),
        ({"scores": SCORES[:, :3]}, "wrong shape"),
        ({"scores": SCORES[:, 0]}, "wrong shape"),
        ({"scores": [[1, 2], [3]]}, "differ in length"),
        ({"scores": SCORES.astype(str)}, "wrong shape or type"),
        ({"scores": np.where(HELD[:, None], np.nan, SCORES)}, f"NaN or infinity in row {HELD.argmax()}"),
        ({"scores": np.full(X.shape, 0.3)}, "all equal"),
        ({"scores": X.drop(columns="c")}, "lacks the column 'c'"),
        ({"scores": "absent.npy"}, "no file"),
        ({"masks": SCORES}, "other than 0 and 1"),
        ({"masks": np.zeros(X.shape)}, "keeps nothing"),
    ],
)
def test_what_does_not_fit_is_refused_in_one_line(read, given, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(**given)
    assert "\n" not in str(refusal.value)
