"""What the set-up catches, what it refuses to guess, and whom an error blames."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax
from sklearn.linear_model import LogisticRegression

import tellwhy
from tellwhy import InputError

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)).round(2), columns=["rain", "wind", "heat"])
RISK = np.where(X["rain"] + RNG.normal(size=200) > 1, "bad", "good")
SCORECARD = LogisticRegression().fit(X, RISK)
QUICK = {"calls": 200}


def rainy(rows):
    return expit(2 * rows["rain"].to_numpy())


def every_command(model, data=X):
    yield lambda: tellwhy.explain(data[:2], model, background=data, **QUICK)
    yield lambda: tellwhy.overview(data, model, calls=4000)
    yield lambda: tellwhy.fit(data, model, keep=1, epochs=1)
    yield lambda: tellwhy.audit(
        data, teacher=model, masks=np.eye(3)[[0] * 200], split=["train", "test"] * 100, epochs=1
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rows: expit(rows["rain"].to_numpy() + 0.1 * RNG.normal(size=len(rows))), "is random"),
        (lambda rows: RNG.choice(["pass", "fail"], len(rows)), "is random"),
        (lambda rows: expit((rows["rain"] - rows["rain"].mean()).to_numpy()), "other rows in its batch"),
        (lambda rows: expit(rows["rain"].to_numpy() + np.arange(len(rows)) % 2), "batch"),
    ],
)
def test_a_model_without_one_answer_for_a_row_is_refused_everywhere(model, message):
    for command in every_command(model):
        with pytest.raises(InputError, match=message):
            command()


def test_a_random_judge_of_one_text_is_refused():
    with pytest.raises(InputError, match="is random"):
        tellwhy.explain(["is this fine"], lambda texts: RNG.choice(["pass", "fail"], len(texts)))


def test_a_model_that_changes_its_input_changes_neither_the_data_nor_its_answers():
    def greedy(rows):
        rows *= 2
        return expit(rows[:, 0])

    rows = X.to_numpy(copy=True)
    found = tellwhy.explain(rows[:5], greedy, background=rows, **QUICK)
    assert [one["probabilities"]["1"] for one in found] == pytest.approx(rainy(X)[:5])
    assert (rows == X.to_numpy()).all() and [one["evidence"][0]["value"] for one in found] == X["rain"][:5].tolist()


def test_a_function_that_reads_the_index_gets_each_rows_label():
    table = X.set_axis(RNG.permutation(200))
    height = pd.Series(3 * RNG.normal(size=200))

    def model(rows):
        return expit(rows["rain"].to_numpy() + height[rows.index].to_numpy())

    found = tellwhy.explain(table[:20], model, background=table, **QUICK)
    assert [one["probabilities"]["1"] for one in found] == pytest.approx(model(table[:20]))
    assert [one["index"] for one in found] == table.index[:20].tolist()


def test_a_function_that_joins_on_the_index_gets_distinct_labels():
    (record,) = tellwhy.explain(X[:1], lambda rows: rainy(rows[["wind"]].join(rows[["rain"]])), background=X, **QUICK)
    assert [entry["unit"] for entry in record["evidence"]] == ["rain"]


def test_a_threshold_needs_to_know_the_positive_class():
    for command in tellwhy.explain, tellwhy.overview, tellwhy.fit:
        with pytest.raises(InputError, match="either of 'bad', 'good'") as refusal:
            command(X, SCORECARD, threshold=0.2)
        assert "positive" in refusal.value.options
    risk = SCORECARD.predict_proba(X[:40])[:, 0]
    found = tellwhy.explain(X[:40], SCORECARD, background=X, threshold=0.2, positive="bad", **QUICK)
    assert [one["prediction"] for one in found] == np.where(risk >= 0.2, "bad", "good").tolist()
    assert [one["probabilities"]["bad"] for one in found] == pytest.approx(risk)
    exact = -(X[:40] - X.mean()) * SCORECARD.coef_[0]
    pd.testing.assert_frame_equal(found.attributions(), exact)


def test_rows_of_one_decision_are_not_their_own_background():
    declined = X[SCORECARD.predict(X) == "bad"]
    with pytest.raises(InputError, match="100% of these rows get the same decision") as refusal:
        tellwhy.explain(declined, SCORECARD)
    assert refusal.value.options == ("background",)


def test_logits_that_may_be_independent_findings_are_not_softmaxed():
    def findings(rows):
        return rows.to_numpy() + np.array([-3, -6, -7])

    with pytest.raises(InputError, match="finding or a value of its own") as refusal:
        tellwhy.explain(X[:1], findings, background=X)
    assert refusal.value.options == ("output", "logits")
    (one,) = tellwhy.explain(X[:1], findings, background=X, output=0, task="classification", **QUICK)
    assert one["probabilities"]["0"] == pytest.approx(expit(X["rain"][0] - 3))
    choice = np.exp(log_softmax(findings(X[:1]), 1))[0]
    for model, options in (findings, {"logits": True}), (lambda rows: log_softmax(findings(rows), 1), {}):
        (record,) = tellwhy.explain(X[:1], model, background=X, **options, **QUICK)
        assert list(record["probabilities"].values()) == pytest.approx(choice)


@pytest.mark.parametrize(
    "options",
    [
        {"ignore": "rain"},
        {"device": "cpu"},
        {"logits": True},
        {"type": {"rain": "category"}},
        {"separator": ";"},
        {"positive": "fair"},
        {"change_to": "good"},
        {"loader": print},
        {"tolerance": 1},
        {"threshold": 655, "positive": "bad"},
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused_by_name(options):
    with pytest.raises(InputError) as refusal:
        tellwhy.explain(X[:2], SCORECARD, background=X, **options)
    assert next(iter(options)) in refusal.value.options


def test_too_many_classes_are_refused():
    weights = RNG.normal(size=(3, 2001))
    for model in (
        lambda rows: rows.to_numpy() @ weights,
        lambda rows: [f"score {one}" for one in RNG.normal(size=len(rows))],
    ):
        with pytest.raises(InputError, match="limit is 2,000 classes"):
            tellwhy.explain(X[:1], model, background=X)


def test_an_error_names_the_users_row(tmp_path):
    rows = X.copy()
    rows.loc[17, "rain"] = np.nan
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for model in rainy, SCORECARD:
        with pytest.raises(InputError, match="failed on the data, row 17: "):
            tellwhy.explain(rows, model, background=X)
        with pytest.raises(InputError, match=r"rows\.csv, line 19: "):
            tellwhy.explain(tmp_path / "rows.csv", model, background=X)


def test_an_error_says_when_the_input_was_ours():
    def strict(rows):
        if (rows["twice"] != 2 * rows["rain"]).any():
            raise ValueError("these must agree")
        return rainy(rows)

    table = X.assign(twice=2 * X["rain"])
    with pytest.raises(InputError, match=r"input that tellwhy made from the data, row 0.*must agree.*--tie"):
        tellwhy.explain(table[:1], strict, background=table, **QUICK)


def test_a_text_model_that_needs_a_word_is_explained():
    def model(texts):
        return [
            expit(sum(9 if word == "awful" else -0.5 for word in text.split()) / len(text.split())) for text in texts
        ]

    (record,) = tellwhy.explain(["the soup was awful today"], model)
    assert [entry["unit"] for entry in record["evidence"]] == ["awful"]


def test_the_set_up_is_done_once_and_pickles(said):
    explainer = tellwhy.Explainer(SCORECARD, X.assign(secret="1234-5678"))
    said.clear()
    records = list(explainer.explain(X[:3], change=True))
    assert not any("Hidden" in message for message in said) and b"1234-5678" not in (stored := pickle.dumps(explainer))
    assert list(pickle.loads(stored).explain(X[:3], change=True)) == records
    assert list(tellwhy.explain(X[:3], SCORECARD, background=X, change=True)) == records
    with pytest.raises(InputError, match="--threshold is settled in the set-up"):
        explainer.explain(X[:3], threshold=0.3)


WITHOUT_TORCH = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name="torch")
sys.meta_path.insert(0, NoTorch())
import numpy as np, pandas as pd, tellwhy
from tellwhy.cli.commands import main

table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
texts = [f"{word} day number {at}" for at in range(40) for word in ("good", "bad")]
for data, model in (table, lambda rows: rows["a"] > 0), (texts, lambda some: ["good" in text for text in some]):
    found = tellwhy.explain(data[:2], model, background=data, calls=200)
    assert [entry["unit"] for entry in found[0]["evidence"]] in (["a"], ["good"])
    for name in "why.html", "why.csv", "why.png":
        found.save(name)
    tellwhy.overview(data, model, calls=4000).save("overview")
table.to_csv("rows.csv", index=False)
open("own.py", "w").write("model = lambda rows: rows['a'] > 0")
assert main("explain rows.csv --teacher own.py:model --calls 100 --out why.jsonl".split()) == 0
assert main("fit rows.csv --target a --out model".split()) == 2
"""


def test_tables_and_texts_need_no_torch(tmp_path):
    ran = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "pip install torch" in ran.stderr


class Scorecard:
    """A class of the user's own, with no ``classes_``."""

    def __init__(self, predict):
        self.predict = predict

    def predict_proba(self, rows):
        return np.c_[1 - rainy(rows), rainy(rows)]


def test_a_models_own_cut_off_holds_though_it_names_no_classes():
    def decisions(predict):
        return [one["prediction"] for one in tellwhy.explain(X[:30], Scorecard(predict), background=X, **QUICK)]

    cut_off, likeliest = ((rainy(X[:30]) > line).astype(int).tolist() for line in (0.2, 0.5))
    assert decisions(lambda rows: rainy(rows) > 0.2) == cut_off != likeliest
    assert decisions(rainy) == likeliest
    with pytest.raises(InputError, match="classes_"):
        decisions(lambda rows: np.where(rainy(rows) > 0.2, "refer", "pass"))


@pytest.mark.filterwarnings("ignore")
def test_statsmodels_classes_have_their_own_names():
    statsmodels, formulas = pytest.importorskip("statsmodels.api"), pytest.importorskip("statsmodels.formula.api")
    noisy = X["rain"] + np.random.default_rng(1).normal(size=len(X))
    table, wettest = X.assign(grade=np.digitize(noisy, [-0.5, 0.5]) + 1, risk=RISK), X.nlargest(1, "rain")
    graded = formulas.mnlogit("grade ~ rain", table).fit(disp=0)
    (record,) = tellwhy.explain(wettest, graded, background=X, **QUICK)
    assert (record["prediction"], list(record["probabilities"])) == (3, ["1", "2", "3"])
    binomial = formulas.glm("risk ~ rain", table, family=statsmodels.families.Binomial()).fit()
    (record,) = tellwhy.explain(wettest, binomial, background=X, **QUICK)
    assert record["prediction"] == "bad"
    assert record["probabilities"]["bad"] == pytest.approx(binomial.predict(wettest).item())
    with pytest.raises(InputError, match="positive"):
        tellwhy.explain(wettest, binomial, background=X, threshold=0.2)


@pytest.mark.parametrize(
    ("data", "model", "background", "remedy"),
    [
        (X[:1], SCORECARD, (X, RISK), "Give X alone"),
        (X[:1], LogisticRegression(), X, "has not been fitted"),
        (SCORECARD, X[:1], X, "after the data"),
        (X[:1], "model.pkl", X, "FILE.py:NAME"),
        (X[:1].assign(wind=np.nan), SCORECARD, X, "no value for 'wind'"),
    ],
    ids=["pair", "unfitted", "swapped", "file", "blank"],
)
def test_a_common_slip_gets_its_own_remedy(data, model, background, remedy):
    with pytest.raises(InputError, match=remedy):
        tellwhy.explain(data, model, background=background, **QUICK)


def test_an_index_of_several_levels_is_a_list():
    rows = X[:1].set_axis(pd.MultiIndex.from_tuples([(7, pd.Timestamp("2024-01-31"))]))
    assert tellwhy.explain(rows, rainy, background=X, **QUICK)[0]["index"] == [7, "2024-01-31"]
