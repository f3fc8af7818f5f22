"""A teacher gets what its owner would give it, and its answer is its own. Each family is the real package."""

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import tellwhy
from tellwhy import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3)).round(3)
FRAME = pd.DataFrame({"rain today": X[:, 0], "wind": X[:, 1], "coast": RNG.choice(["west", "East", "?"], len(X))})
Y = (X[:, 0] + (FRAME["coast"] == "?") + 0.5 * RNG.normal(size=len(X)) > 1).astype(int)
CATEGORIES = FRAME.astype({"coast": pd.CategoricalDtype(["west", "?", "East"])})


def pipeline(last):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["coast"]), remainder="passthrough"), last).fit(
        FRAME, Y
    )


def boosted(package, task, native):
    """A model, and its owner's call for the second class's probability or the value."""
    library, kind = pytest.importorskip(package), "Classifier" if task == "classes" else "Regressor"
    if package == "catboost":
        model = getattr(library, f"CatBoost{kind}")(iterations=10, verbose=0, thread_count=1, allow_writing_files=False)
        model.fit(CATEGORIES, Y, cat_features=["coast"])
    elif package == "xgboost":
        model = getattr(library, f"XGB{kind}")(n_estimators=5, enable_categorical=True, n_jobs=1).fit(CATEGORIES, Y)
    else:
        model = getattr(library, f"LGBM{kind}")(n_estimators=10, n_jobs=1, verbose=-1).fit(CATEGORIES, Y)
    own = model.predict_proba(CATEGORIES)[:, 1] if task == "classes" else model.predict(CATEGORIES)
    return (model.get_booster() if package == "xgboost" else model.booster_) if native else model, own


def answers(records, prefix=""):
    return [
        one[f"{prefix}probabilities"]["1"] if "probabilities" in one else one[f"{prefix}prediction"] for one in records
    ]


@pytest.mark.parametrize("task", ["classes", "values"])
@pytest.mark.parametrize(
    ("package", "native"),
    [("xgboost", False), ("xgboost", True), ("lightgbm", False), ("lightgbm", True), ("catboost", False)],
)
def test_boosters_from_a_frame_in_any_order_or_from_a_file(package, native, task, tmp_path):
    model, own = boosted(package, task, native)
    shuffled = CATEGORIES.assign(extra=1).iloc[:, ::-1]
    shuffled.to_csv(tmp_path / "all.csv", index=False)
    shuffled[:4].to_csv(tmp_path / "few.csv", index=False)
    for rows, background in (
        (shuffled[:4], shuffled),
        (tmp_path / "few.csv", tmp_path / "all.csv"),
        (tmp_path / "few.csv", CATEGORIES),
    ):
        found = tellwhy.explain(rows, model, background=background)
        assert answers(found) == pytest.approx(own[:4], abs=1e-6)
        assert ("probabilities" in found[0]) == (task == "classes")
    stand_in = tellwhy.fit(tmp_path / "all.csv", model, keep=1, epochs=1)
    assert answers(stand_in.explain(shuffled[:4], full=True), "model_") == pytest.approx(own[:4], abs=1e-5)


def moved_catboost():
    model = boosted("catboost", "classes", False)[0]
    model.set_probability_threshold(0.3)
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda: pipeline(FixedThresholdClassifier(LogisticRegression(), threshold=0.1)),
        lambda: FixedThresholdClassifier(pipeline(LogisticRegression()), threshold=0.9, pos_label=0).fit(FRAME, Y),
        lambda: pipeline(TunedThresholdClassifierCV(LogisticRegression(), scoring="balanced_accuracy")),
        moved_catboost,
    ],
)
def test_a_models_own_threshold_decides(build):
    model = build()
    own = model.predict(FRAME)
    odd = FRAME[own != model.predict_proba(FRAME).argmax(1)][:5]
    assert len(odd)
    for (_, row), record in zip(odd.iterrows(), tellwhy.explain(odd, model, background=FRAME), strict=True):
        filled = FRAME.assign(**{entry["unit"]: row[entry["unit"]] for entry in record["evidence"]})
        assert record["prediction"] == own[row.name] and (model.predict(filled) == record["prediction"]).mean() > 0.9
    stand_in = tellwhy.fit(FRAME, model, keep=1, epochs=1)
    assert [one["model_prediction"] for one in stand_in.explain(FRAME, full=True)] == own.tolist()
    assert ((model.predict_proba(FRAME)[:, 1] >= stand_in.settings.threshold) == own).all()


def test_a_model_that_gives_only_labels_gets_no_made_up_probabilities(tmp_path):
    ridge = pipeline(RidgeClassifier())
    found = tellwhy.explain(FRAME[:5], ridge, background=FRAME)
    assert [one["prediction"] for one in found] == ridge.predict(FRAME[:5]).tolist() and "probabilities" not in found[0]
    found.save(tmp_path / "why.html")


def test_a_frame_keeps_its_names_and_types(tmp_path):
    frame = FRAME.assign(
        count=pd.array([1, None, 3] * 100, "Int64"), small=X[:, 2].astype("float32"), flag=X[:, 2] > 0,
        day=pd.date_range("2020-01-01", periods=300), held=pd.Series(["a", None] * 150, dtype=object),
        size=pd.Categorical(["S", "L"] * 150, ["S", "M", "L"], ordered=True),
    ).rename(columns={"wind": 7})  # fmt: skip
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for data, owners in (frame, frame), (tmp_path / "rows.csv", pd.read_csv(tmp_path / "rows.csv")):

        def model(rows, owners=owners):
            pd.testing.assert_series_equal(rows.dtypes, owners.dtypes)
            assert all(rows[name].isin(owners[name]).all() for name in ("coast", "day"))
            return rows["coast"] == "?"

        assert [one["prediction"] for one in tellwhy.explain(data, model, calls=200)] == (
            FRAME["coast"] == "?"
        ).tolist()


@pytest.mark.parametrize("form", ["polars", "arrow", "array", "tensor"])
def test_other_tables_reach_a_function_as_they_were_given(form):
    numbers = pd.DataFrame(X, columns=list("abc"))
    data = {
        "polars": lambda: pytest.importorskip("polars").from_pandas(numbers),
        "arrow": lambda: pytest.importorskip("pyarrow").table(numbers),
        "array": lambda: X.astype(np.float32),
        "tensor": lambda: torch.tensor(X),
    }[form]()

    def model(rows):
        assert type(rows) is type(data) and getattr(rows, "dtype", None) == getattr(data, "dtype", None)
        return expit(9 * np.asarray(rows["b"] if form in ("polars", "arrow") else rows[:, 1]))

    assert tellwhy.explain(data[:6], model, background=data).masks().tolist() == [[False, True, False]] * 6


def test_independent_probabilities_are_never_softmaxed():
    def findings(rows):
        return expit(2 * np.asarray(rows))

    for call in tellwhy.explain, tellwhy.fit:
        with pytest.raises(InputError, match="--output"):
            call(X, findings)
    found = tellwhy.explain(X[:4], findings, background=X, output=2)
    assert [one["probabilities"]["2"] for one in found] == pytest.approx(findings(X[:4])[:, 2])
    assert found.masks().tolist() == [[False, False, True]] * 4
    named = tellwhy.explain(
        X[:1], lambda rows: pd.DataFrame(findings(rows), columns=list("abc")), background=X, output="b"
    )
    assert named[0]["probabilities"]["b"] == pytest.approx(findings(X)[0, 1])


def test_the_output_that_was_picked_is_remembered(tmp_path):
    forest = RandomForestClassifier(5, random_state=0).fit(X, X > 0)
    with pytest.raises(InputError, match="--output"):
        tellwhy.fit(X, forest)
    model = tellwhy.fit(X, forest, output=1, keep=1, epochs=1)
    model.save(tmp_path / "m")
    joblib.dump(model, tmp_path / "m.joblib")
    for again, given in (tellwhy.load(tmp_path / "m"), forest), (joblib.load(tmp_path / "m.joblib"), None):
        shown = [one["model_probabilities"]["True"] for one in again.explain(X[:5], full=True, teacher=given)]
        assert shown == pytest.approx(forest.predict_proba(X[:5])[1][:, 1])


def test_a_modules_one_output_is_ambiguous_until_the_task_is_given():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 1), nn.Dropout())
    own = network[0](torch.tensor(X[:3]).float())[:, 0].detach()
    with pytest.raises(InputError, match="--task"):
        tellwhy.explain(X[:3], network, background=X)
    for task, expected in ("classification", own.sigmoid()), ("regression", own):
        assert answers(tellwhy.explain(X[:3], network, background=X, task=task)) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="device 'cuda:99'"):
        tellwhy.explain(X, network, device="cuda:99")


@pytest.mark.parametrize("way", ["column", "array", "function"])
def test_a_probability_that_is_worse_than_chance_is_not_turned_round(way, said):
    table = FRAME.assign(flood=Y, p=expit(-2 * X[:, 0]))
    given = {
        "column": {"probabilities": "p"},
        "array": {"teacher": table["p"].to_numpy(), "ignore": "p"},
        "function": {"teacher": lambda rows: expit(-2 * rows["rain today"].to_numpy()), "ignore": "p"},
    }[way]
    model = tellwhy.fit(table, target="flood", keep=1, epochs=1, **given)
    assert any("lower on average" in message for message in said)
    found = tellwhy.audit(table, model, teacher=given.get("teacher"), epochs=1)
    assert found["explained_model"]["auroc"]["value"] < 0.3


def test_a_model_file_never_causes_an_import(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("open('ran', 'a').write('.')\nmodel = lambda rows: rows[:, 0] > 0\n")
    model = tellwhy.fit(X, teacher="own.py:model", keep=1, epochs=1)
    assert model.settings.teacher is None
    (tmp_path / "other.py").write_text("open('ran', 'a').write('!')\nmodel = print\n")
    model.modality.settings = model.settings.model_copy(update={"teacher": "other.py:model"})
    model.save("crafted")
    with pytest.raises(InputError):
        tellwhy.load("crafted").explain(X, full=True)
    assert (tmp_path / "ran").read_text() == "."


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:model", "no such file"),
        ("own.py:absent", "does not define"),
        ("own.py:number", "is a int"),
        ("own.py", "FILE.py:NAME"),
    ],
)
def test_a_teacher_that_cannot_be_found(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("number = 3\n")
    with pytest.raises(InputError, match=message):
        tellwhy.explain(X, name)


def test_a_surrogate_model_says_what_it_is(tmp_path, said):
    model = tellwhy.fit(FRAME, pipeline(LogisticRegression()), keep=1, epochs=2)
    model.explain(FRAME[:2]).save(tmp_path / "why.html")
    for words in said[-1], (tmp_path / "why.html").read_text().partition("<h2>")[0]:
        assert (
            "surrogate model" in words and f"{model.heads[0].validation['score']:.1%}" in words and "--teacher" in words
        )
