"""Audits of a model's explanations are about that model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tellwhy
from tellwhy import InputError

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(1500, 3)), columns=["rain", "wind", "heat"])
Y = (X["rain"] + 0.3 * RNG.normal(size=len(X)) > 0).astype(int).rename("flood")
SPLIT = ["train"] * 1000 + ["test"] * 500


def own(rows):
    return expit(3 * (rows["wind"].to_numpy() - 0.8))


@pytest.fixture(scope="module")
def audit():
    masks = {name: np.tile(X.columns == name, (len(X), 1)) for name in ("rain", "wind")}
    masks["direct"] = tellwhy.explain(X[1000:], own, background=X[:1000])
    return tellwhy.audit(X, y=Y, split=SPLIT, teacher=own, masks=masks, epochs=20)


def test_the_column_that_the_model_reads_passes_and_the_labels_column_fails(audit):
    rain, wind = (audit["explanations"][name] for name in ("rain", "wind"))
    assert (rain["verdicts"]["sufficiency"], rain["verdicts"]["holds"]) == ("fail", "fail")
    assert set(wind["verdicts"].values()) == {"pass"}
    assert rain["evaluated"]["auroc"]["value"] > 0.9 > 0.6 > wind["evaluated"]["auroc"]["value"]
    assert rain["retained_on_labels"]["value"] > 0.8 > 0.2 > rain["retained"]["value"]


def test_holds_and_flips_count_each_decision_equally(audit):
    rain, wind = (audit["explanations"][name] for name in ("rain", "wind"))
    figures = [one[key]["value"] for one in (wind, rain, wind["holds_controls"]["fixed"]) for key in ("holds", "flips")]
    assert figures == pytest.approx([1, 0.5, 0.5, 0, 1, 0.5], abs=0.03)
    assert wind["holds_controls"]["random"]["holds"]["value"] == pytest.approx(2 / 3, abs=0.06)


def test_direct_reasons_are_judged_by_their_own_claim(audit, tmp_path):
    assert audit["explanations"]["direct"]["verdicts"] == {"holds": "pass"}
    audit.save(tmp_path)
    assert "Does it hold on the model itself?" in (tmp_path / "report.html").read_text()


def test_reasons_for_other_columns_are_refused(tmp_path):
    renamed = X.rename(columns={"wind": "gust"})
    tellwhy.explain(renamed[1000:], lambda rows: rows["gust"] > 0, calls=200).save(tmp_path / "why.jsonl")
    with pytest.raises(InputError, match="not among this row's units"):
        tellwhy.audit(X, y=Y, split=SPLIT, teacher=own, masks=tmp_path / "why.jsonl")


def test_a_model_that_refuses_fill_ins_is_still_audited():
    known = {tuple(row): answer for row, answer in zip(X.to_numpy(), own(X), strict=True)}

    def lookup(rows):
        return np.array([known[tuple(row)] for row in rows.to_numpy()])

    found = tellwhy.audit(X, y=Y, split=SPLIT, teacher=lookup, scores=X, keep=1, epochs=1)
    assert "holds" not in found["explanations"]["scores"] and "could not be checked" in found["notes"][-1]


def test_predictions_for_the_held_out_rows_alone_leave_the_verdicts_with_the_labels():
    found = tellwhy.audit(X, y=Y, split=SPLIT, teacher=own(X[1000:]), scores=X, keep=1, epochs=1)
    assert found["verdicts_about"] == "labels" and "cover only the held-out" in found["notes"][0]


@pytest.mark.slow
def test_every_shape_and_name_of_shap_values_gives_the_same_evidence():
    polars, shap = pytest.importorskip("polars"), pytest.importorskip("shap")
    table = X.assign(plan=RNG.choice(["type_a", "b"], len(X)), plan_type=RNG.choice(["x", "y"], len(X)))
    steps = make_column_transformer((OneHotEncoder(), ["plan", "plan_type"]), (StandardScaler(), list(X)))
    model = make_pipeline(steps, LogisticRegression()).fit(table, Y)
    codes = model[0].get_feature_names_out().tolist()
    values = RNG.normal(size=(500, len(codes)))
    by_column = pd.DataFrame(values[:, 4:], columns=X.columns).assign(
        plan=values[:, :2].sum(1), plan_type=values[:, 2:4].sum(1)
    )
    scores = {
        "by column": by_column,
        "bare codes": values,
        "named codes": pd.DataFrame(values, columns=codes).iloc[:, ::-1],
        "explanation": shap.Explanation(values, np.zeros(500), feature_names=codes),
        "polars": polars.from_pandas(by_column.iloc[:, ::-1]),
        "arrow": polars.from_pandas(by_column.iloc[:, ::-1]).to_arrow(),
        "a list by class": [-values, values],
        "classes last": np.stack([-values, values], -1),
        "with a base": np.c_[values, np.full(500, 9.0)],
        "classes first, with a base": np.stack([np.c_[values, np.full(500, 9.0)]] * 2, 1),
    }
    found = tellwhy.audit(table, y=Y, split=SPLIT, teacher=model, scores=scores, keep=2, epochs=1)["explanations"]
    assert [name for name, entry in found.items() if entry["usage"] != found["by column"]["usage"]] == []


def test_reasons_are_judged_by_the_rules_that_made_them():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"]).assign(twice=lambda rows: 2 * rows["a"])

    def price(rows):
        assert (rows["twice"] == 2 * rows["a"]).all()
        return 100 * rows["a"].to_numpy() + 10 * rows["b"].to_numpy()

    def holds(masks, **options):
        given = {"split": ["train", "test"] * 150, "tie": ["a", "twice"], "epochs": 1} | options
        return tellwhy.audit(table, teacher=price, masks={"ours": masks}, **given)["explanations"]["ours"]["holds"][
            "value"
        ]

    only_a = np.tile([1, 0, 0], (300, 1))
    assert holds(only_a, tolerance=80) == 1
    # The difference of two draws of 10 b has a standard deviation of 14.1.
    assert holds(only_a, tolerance=14.1) == pytest.approx(0.68, abs=0.06)
    reasons = tellwhy.explain(table, price, background=table, tie=["a", "twice"], tolerance=14.1, keep=1, calls=200)
    assert holds(reasons) == holds(reasons.masks(), tolerance=14.1) != holds(reasons.masks())
