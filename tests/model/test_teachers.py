"""Explaining models that the user already has."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import tellwhy
from tellwhy import InputError
from tellwhy.data.request import Request
from tellwhy.fitted.pipeline import prepare
from tellwhy.options import Settings

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUICK = {"keep": 2, "epochs": 1}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(kind=RNG.choice(["x", "y", "z"], len(X)))
FRAME.loc[::17, "c"] = np.nan
FRAME.index = FRAME.index[::-1] * 2
# "ill" is the positive class, and comes first in scikit-learn's order.
LABEL = np.where(X[:, 0] + (FRAME["kind"] == "x") + 0.3 * RNG.normal(size=len(X)) > 0.6, "ill", "normal")
LABELLED = FRAME.assign(label=LABEL)
THREE = np.array(["low", "mid", "top"])[np.digitize(X[:, 0], [-0.5, 0.5])]


def pipeline(last, y=LABEL):
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (SimpleImputer(), ["a", "b", "c"]))
    return make_pipeline(columns, last).fit(FRAME, y)


def learnt(data, y=None, teacher=None, **options):
    """The classes and the [N, K] numbers that fit would learn from, without the training."""
    found = prepare(Request.parse(Settings, data, y, teacher, options))
    target = found.targets[0]
    return target.values, found.training_targets[0] * target.scale + target.centre


def theirs(model, data, **options):
    rows = list(model.explain(data, full=True, **options))
    if "model_probabilities" not in rows[0]:
        return np.array([row["model_prediction"] for row in rows])
    return pd.DataFrame([row["model_probabilities"] for row in rows])


@pytest.fixture(scope="module")
def logistic():
    return pipeline(LogisticRegression())


def test_the_evidence_is_for_the_model_and_not_the_labels():
    contrary = LogisticRegression().fit(X, X[:, 1] > 0)
    model = tellwhy.fit(X, X[:, 0] > 0, teacher=contrary, keep=1, epochs=8)
    assert model.explain(X).summary().index.tolist() == ["x1"]
    assert (model.predict(X) == contrary.predict(X)).mean() > 0.9


def test_a_pipeline_is_explained_saved_loaded_and_audited_untouched(logistic, tmp_path):
    before = pickle.dumps(logistic)
    model = tellwhy.fit(LABELLED, logistic, target="label", **QUICK)
    assert model.classes == ["normal", "ill"]
    assert np.allclose(theirs(model, FRAME)["ill"], logistic.predict_proba(FRAME)[:, 0], atol=1e-5)
    flagged = [row["disagrees"] for row in model.explain(FRAME, full=True)]
    assert flagged == (model.predict(FRAME) != logistic.predict(FRAME)).tolist()

    model.save(tmp_path / "m.tellwhy")
    loaded = tellwhy.load(tmp_path / "m.tellwhy")
    assert "full_prediction" in loaded.explain(FRAME[:1], full=True)[0]
    assert theirs(loaded, FRAME, teacher=logistic).equals(theirs(model, FRAME))
    first, second = (
        tellwhy.audit(LABELLED, model, epochs=1),
        tellwhy.audit(LABELLED, loaded, teacher=logistic, epochs=1),
    )
    fidelity = first["explanations"]["stepwise"]["fidelity"]
    assert fidelity == second["explanations"]["stepwise"]["fidelity"]
    held = prepare(Request.parse(Settings, LABELLED, logistic, None, {"target": "label"})).parts == 2
    assert fidelity["own"]["agreement"]["value"] == pytest.approx(1 - np.mean(np.array(flagged)[held]), abs=1e-4)
    assert first["explained_model"]["accuracy"]["value"] > 0.8
    assert pickle.dumps(logistic) == before


def test_without_labels_the_audit_scores_against_the_model(logistic, tmp_path):
    tellwhy.fit(FRAME, logistic, **QUICK).save(tmp_path / "m.tellwhy")
    with pytest.raises(InputError, match="--teacher"):
        tellwhy.audit(FRAME, tmp_path / "m.tellwhy", epochs=1)
    found = tellwhy.audit(FRAME, tmp_path / "m.tellwhy", teacher=logistic, epochs=1)
    assert found["against"] == "the explained model's predictions"
    assert found["explanations"]["stepwise"]["fidelity"]["evaluated"]["kl"]["value"] > 0


def test_every_way_of_giving_the_model_learns_the_same(logistic, tmp_path):
    both = logistic.predict_proba(FRAME)
    LABELLED.to_csv(tmp_path / "rows.csv", index=False)
    for data, y, teacher, options in [
        (LABELLED, logistic, None, {}),
        (LABELLED, None, logistic, {}),
        (LABELLED, logistic.predict_proba, None, {}),
        (LABELLED.assign(spare=1.0).iloc[:, ::-1], logistic, None, {}),
        (tmp_path / "rows.csv", logistic, None, {}),
        (LABELLED, None, both, {}),
        (LABELLED, None, both.tolist(), {}),
        (LABELLED, None, None, {"teacher": both}),
        (LABELLED, None, None, {"teacher": pd.Series(both[:, 0], FRAME.index)}),
        (LABELLED, None, None, {"teacher": pd.DataFrame(both, columns=logistic.classes_)}),
        (LABELLED.assign(p=both[:, 0]), None, None, {"probabilities": "p"}),
        (LABELLED.assign(p=both[:, 1]), None, None, {"probabilities": {"normal": "p"}}),
        (LABELLED.assign(p=both[:, 0], q=both[:, 1]), None, None, {"probabilities": ["ill=p", "normal=q"]}),
    ]:
        classes, aim = learnt(data, y, **{"teacher": teacher, "target": "label"} | options)
        assert classes == ["normal", "ill"]
        assert np.allclose(aim, both[:, ::-1], atol=1e-6)


def test_names_and_positions_are_bridged():
    named, y = pd.DataFrame(X, columns=[" a", "b", "c"]), X[:, 0] > 0
    on_array, on_frame = LogisticRegression().fit(X, y), LogisticRegression().fit(named, y)
    for data, model in (named, on_array), (X, on_frame), (named, on_frame), (X.tolist(), on_array):
        assert np.allclose(learnt(data, model)[1], on_array.predict_proba(X), atol=1e-6)
    with pytest.raises(InputError, match="no column 'b'"):
        learnt(named.drop(columns="b"), on_frame)


@pytest.mark.parametrize("form", ["estimator", "function", "codes"])
def test_a_model_that_gives_only_labels_explains_a_single_row(form):
    ridge = pipeline(RidgeClassifier(), THREE)
    codes = {"low": 2, "mid": 0, "top": 1}
    given = {"estimator": ridge, "function": ridge.predict}.get(form, lambda f: [codes[c] for c in ridge.predict(f)])
    model = tellwhy.fit(FRAME, THREE, teacher=given, **QUICK)
    for rows in FRAME, FRAME[:1], FRAME[2:3]:
        assert theirs(model, rows).idxmax(axis=1).tolist() == ridge.predict(rows).tolist()


def test_a_regressor_gives_values_even_where_they_look_like_classes():
    for y in (X[:, 0] > 0).astype(int), np.digitize(X[:, 0], [-1, 0, 1]) + 100:
        linear = pipeline(LinearRegression(), y)
        for labels in None, y:
            classes, aim = learnt(FRAME, labels, linear)
            assert classes == [] and np.allclose(aim[:, 0], linear.predict(FRAME), atol=1e-4)
    model = tellwhy.fit(FRAME, linear, **QUICK)
    assert np.allclose(theirs(model, FRAME[:3]), linear.predict(FRAME[:3]), atol=1e-4)
    assert tellwhy.audit(FRAME, model, epochs=1)["explanations"]["stepwise"]["fidelity"]["own"]["rmse"]["value"] > 0


def test_a_function_of_whole_numbers_stays_a_regression_on_few_rows():
    def price(rows):
        return (100 * rows[:, 0]).astype(int)

    assert np.allclose(theirs(tellwhy.fit(X, price, **QUICK), X[:2]), price(X[:2]), atol=1e-3)


def test_output_one_is_not_the_label_one():
    coded = LogisticRegression().fit(X, (X[:, 0] > 0).astype(int))
    classes, aim = learnt(X, (X[:, 0] > 0) + 1, coded)
    assert classes == [1, 2] and np.allclose(aim, coded.predict_proba(X), atol=1e-6)


def test_a_rare_class_is_matched_to_a_model_that_overrates_it():
    rare = X[:, 0] > 1.2
    assert np.allclose(learnt(X, np.where(rare, "yes", "no"), 0.6 + 0.2 * rare)[1][:, 1], 0.6 + 0.2 * rare)


def test_one_class_is_set_against_the_rest():
    three = LogisticRegression().fit(X, THREE)
    for labels in None, THREE:
        classes, aim = learnt(X, labels, three, positive="mid")
        assert classes == ["not mid", "mid"] and np.allclose(aim[:, 1], three.predict_proba(X)[:, 1], atol=1e-6)
    classes, aim = learnt(X, lambda rows: three.predict_proba(rows) @ [[1, 0], [0, 1], [0, 1]], positive=0)
    assert classes == [1, 0] and np.allclose(aim[:, 1], three.predict_proba(X)[:, 0], atol=1e-6)
    with pytest.raises(InputError, match="the model's classes are 'low'"):
        learnt(X, three, positive="middle")


def test_stored_predictions_are_not_reused_for_other_rows():
    model = tellwhy.fit(X, teacher=(X[:, 0] > 0) * 0.8 + 0.1, **QUICK)
    assert "model_prediction" not in model.explain(X[::-1], full=True)[0]


@pytest.mark.parametrize("native", [False, True])
def test_xgboost_with_pandas_categories(native, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    frame = FRAME.astype({"kind": pd.CategoricalDtype(["z", "x", "y"])})
    trees = xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1).fit(frame, LABEL == "ill")
    expected, given = trees.predict_proba(frame)[:, 1], trees.get_booster() if native else trees
    model = tellwhy.fit(frame.assign(label=LABEL), given, target="label", **QUICK)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for data in frame, FRAME, tmp_path / "rows.csv":
        assert np.allclose(theirs(model, data)["ill"], expected, atol=1e-5)
    for row in range(3):
        assert theirs(model, frame.iloc[row])["ill"][0] == pytest.approx(expected[row], abs=1e-5)


def test_a_torch_module_is_asked_in_eval_mode_and_left_in_its_own():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3))
    net[0].eval()
    before = copy.deepcopy(net)
    model = tellwhy.fit(X, net, **QUICK)
    found = theirs(model, torch.tensor(X))
    assert [part.training for part in net.modules()] == [part.training for part in before.modules()]
    assert all(torch.equal(tensor, before.state_dict()[name]) for name, tensor in net.state_dict().items())
    assert all(weight.grad is None and weight.requires_grad for weight in net.parameters())
    assert np.allclose(found, before.eval()(torch.tensor(X).float()).softmax(1).detach(), atol=1e-5)


def test_a_logit_between_zero_and_one_is_still_a_logit():
    class Logit(nn.Module):
        def forward(self, x):
            return (2 * x[:, :1]).squeeze()

    model = tellwhy.fit(X, Logit(), task="classification", **QUICK)
    assert theirs(model, np.array([[0.25, 0, 0]]))["1"][0] == pytest.approx(1 / (1 + np.exp(-0.5)), abs=1e-5)


def test_a_torch_module_sees_images_as_they_were_given():
    torch.manual_seed(0)
    pictures = np.random.default_rng(1).random((80, 3, 12, 12), np.float32)
    net = nn.Sequential(nn.Conv2d(3, 2, 12), nn.Flatten())
    model = tellwhy.fit(pictures, net, method="stepwise", size=8, grid=4, **QUICK)
    assert np.allclose(theirs(model, pictures), net(torch.tensor(pictures)).softmax(1).detach(), atol=1e-5)
    assert tellwhy.audit(pictures, model, epochs=1)["explanations"]["stepwise"]["fidelity"]["own"]["kl"]["value"] >= 0


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (LogisticRegression(), "has not been fitted"),
        (nn.Linear(5, 2), "failed on the data, row 0: RuntimeError"),
        (lambda rows: rows[:5, 0], r"shape \[5\], for 300 rows"),
        (lambda rows: None, "for 300 rows"),
        (lambda rows: np.ones((len(rows), 2, 2)), r"shape \[300, 2, 2\]"),
        (lambda rows: (torch.ones(len(rows), 2), torch.ones(len(rows), 9)), "a tuple"),
        (lambda rows: np.where(np.arange(len(rows)) == 7, np.nan, rows[:, 0]), "row 7: it gave NaN"),
        (lambda rows: ["same"] * len(rows), "nothing to explain"),
        (np.full(12, 0.5), r"shape \[12\], for 300 rows"),
    ],
)
def test_a_model_that_cannot_be_explained_is_refused_in_one_line(teacher, message):
    with pytest.raises(InputError, match=message) as refusal:
        learnt(X, None, teacher)
    assert "\n" not in str(refusal.value)


def test_a_model_of_other_classes_is_refused():
    with pytest.raises(InputError, match=r"gives 3 classes .* has 2"):
        learnt(X, LABEL, LogisticRegression().fit(X, THREE))
