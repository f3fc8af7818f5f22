"""Rules for tables: the compiled search against the model's own predictions, and what both searches must give."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import tellwhy
from tellwhy.direct.tables.compiled import finder
from tellwhy.direct.tables.conditions import ColumnValues, roundest
from tellwhy.direct.tables.sentences import categories_in_words
from tellwhy.modalities.table.cells import TableCells, as_written
from tellwhy.reports.wording import staying


def table(rows=1900, missing=True):
    """Its numbers have one decimal, so that many lie exactly on a threshold of XGBoost's."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(rows, 5)).round(1), columns=list("abcde"))
    x["kind"] = pd.Categorical(rng.choice(list("pqrst"), rows))
    signal = x.a + x.b * x.c + 0.5 * x.d + x.kind.isin(["p", "s"]) + 0.3 * rng.normal(size=rows)
    if missing:
        x.loc[rng.random(rows) < 0.1, "a"] = np.nan
    return x, signal.to_numpy()


def encoded(model):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler()), model)


def boosted(trees=20, task=xgboost.XGBClassifier, **options):
    return task(n_estimators=trees, max_depth=3, enable_categorical=True, n_jobs=1, **options)


CASES = {
    "more trees than a tally takes": (lambda: boosted(70), 2, {}),
    "a threshold": (boosted, 2, {"threshold": 0.2}),
    "the first class as the positive one": (boosted, 2, {"threshold": 0.3, "positive": 0}),
    "three classes": (lambda: lightgbm.LGBMClassifier(n_estimators=12, n_jobs=1, verbose=-1), 3, {}),
    "tied votes": (lambda: encoded(RandomForestClassifier(4, random_state=0)), 2, {}),
    "tied votes at a threshold": (lambda: encoded(RandomForestClassifier(4, random_state=0)), 2, {"threshold": 0.25}),
    "tied votes of three classes": (lambda: encoded(RandomForestClassifier(4, random_state=0)), 3, {}),
    "values": (lambda: HistGradientBoostingRegressor(max_iter=20), 0, {}),
    "a tolerance": (lambda: boosted(task=xgboost.XGBRegressor), 0, {"tolerance": "0.2"}),
    "a score's threshold": (lambda: boosted(task=xgboost.XGBRegressor), 0, {"threshold": 3}),
    "a log link": (lambda: boosted(task=xgboost.XGBRegressor, objective="count:poisson"), 0, {"tolerance": "15%"}),
    "tied columns": (boosted, 2, {"tie": ["b,c"]}),
    "a ceiling": (boosted, 2, {"keep": 2}),
    "a higher goal": (boosted, 2, {"holds": 0.99}),
    "linear": (lambda: encoded(LogisticRegression()), 3, {}),
    "linear with no probabilities": (lambda: encoded(RidgeClassifier()), 2, {}),
}


def fitted(name):
    make, classes, options = CASES[name]
    x, signal = table(missing="linear" not in name)
    y = np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes)) if classes else np.exp(signal / 3) * 2
    return make().fit(x, y), x, options


def still_holds(model, inputs, record, options):
    if "bounds" in record:
        values, (low, high) = model.predict(inputs), record["bounds"]
        return (values >= (-np.inf if low is None else low)) & (values <= (np.inf if high is None else high))
    if "threshold" not in options:
        return model.predict(inputs) == record["prediction"]
    positive = options.get("positive", 1)
    return (model.predict_proba(inputs)[:, positive] >= options["threshold"]) == (record["prediction"] == positive)


def mixed(row, background, kept):
    return background.assign(**{name: row[name].array.repeat(len(background)) for name in kept})


def meets(column, entry):
    if "values" in entry:
        return column.isin(entry["values"]) | (column.isna() & (None in entry["values"]))
    low, high = entry["range"]
    return column.between(-np.inf if low is None else low, np.inf if high is None else high)


def within_rule(row, background, record):
    inputs, rng = background.copy(), np.random.default_rng(0)
    for entry in record["evidence"]:
        column = background[entry["unit"]]
        pool = column[meets(column, entry)] if meets(column, entry).any() else row[entry["unit"]]
        inputs[entry["unit"]] = pool.array.take(rng.integers(len(pool), size=len(inputs)))
    return inputs


def calls_of(explainer):
    return explainer._setups["prediction"].caller.calls


@pytest.mark.parametrize("name", CASES)
def test_the_compiled_figures_are_those_of_the_model_itself(name, monkeypatch):
    deal, dealt = finder._deal, []
    monkeypatch.setattr(finder, "_deal", lambda *given: dealt.append(deal(*given)) or dealt[-1])
    model, x, options = fitted(name)
    explainer = tellwhy.Explainer(model, x, **options)
    before, found = calls_of(explainer), explainer.explain(x[:6])
    assert calls_of(explainer) == before + 6
    blocks = dealt[-1][0]
    assert len(set(np.concatenate(blocks))) == 256 * len(blocks)
    checks = [x.iloc[np.concatenate(blocks[at : at + 2])] for at in range(1, len(blocks), 2)]
    for at, record in enumerate(found):
        row, kept = x[at : at + 1], [entry["unit"] for entry in record["evidence"]]
        hidden = x.columns.difference(kept)
        figures = (
            (
                still_holds(model, mixed(row, check, kept), record, options).mean(),
                1 - still_holds(model, mixed(row, check, hidden), record, options).mean(),
            )
            for check in checks
        )
        assert (record["holds"], record["flips"]) in figures
        assert len(kept) <= options.get("keep", 6)
        assert "keep" in options or record["holds"] >= options.get("holds", 0.95) - 0.02
        assert ("b" in kept) == ("c" in kept) or "tie" not in options
        assert all(meets(row[entry["unit"]], entry).all() for entry in record["evidence"])
        met = np.all([meets(x[entry["unit"]], entry) for entry in record["evidence"]], 0)
        assert record["rule"]["coverage"] == pytest.approx(met.mean())
        holds = still_holds(model, within_rule(row, x, record), record, options).mean()
        assert record["rule"]["holds"] == pytest.approx(holds, abs=0.06 if "keep" in options else 0.035)


def test_the_evidence_is_about_as_small_as_the_smallest_of_all_sets():
    model, x, options = fitted("a threshold")
    sets = sorted(([name for at, name in enumerate(x) if bits >> at & 1] for bits in range(64)), key=len)
    excess = []
    for at, record in enumerate(tellwhy.explain(x[:8], model, background=x, **options)):
        inputs = pd.concat([mixed(x[at : at + 1], x[:600], kept) for kept in sets])
        enough = still_holds(model, inputs, record, options).reshape(64, -1).mean(1) >= 0.96
        excess.append(len(record["evidence"]) - len(sets[enough.argmax()]))
    assert np.mean(excess) <= 0.25


def test_rules_do_not_depend_on_the_batch_the_threads_a_pickle_or_an_ignored_column():
    model, x, _ = fitted("a threshold")
    x = x.assign(unused=1.0)
    model, x = boosted().fit(x, model.predict(x.drop(columns="unused"))), x.assign(unused=np.arange(len(x)) / 7)

    def rules(explainer, rows):
        return [[one[key] for key in ("evidence", "holds", "flips", "rule")] for one in explainer.explain(rows)]

    explainer = tellwhy.Explainer(model, x)
    expected = rules(explainer, x[:30])
    explainer._setups["prediction"].reasoner.attributor.engine.threads = 3
    assert rules(explainer, x[:30][::-1])[::-1] == expected
    assert rules(pickle.loads(pickle.dumps(explainer)), x[7:8]) == expected[7:8]
    assert rules(tellwhy.Explainer(model, x.assign(unused=-x.unused)), x[:30].assign(unused=3.0)) == expected


@pytest.mark.parametrize("size", [20, 61, 600])
def test_a_small_background_is_split_between_search_and_check(size):
    model, x, _ = fitted("a threshold")
    for record in tellwhy.explain(x[-5:], model, background=x[:size]):
        assert record["trials"] == min(256, size - size // 2)
        assert 0.6 <= record["holds"] <= 1 and 0.6 <= record["rule"]["holds"] <= 1


def test_a_category_that_the_background_lacks_is_explained():
    x, signal = table(missing=False)
    model = encoded(DecisionTreeClassifier()).fit(x, (x.kind == "q") | (signal > 9))
    explainer = tellwhy.Explainer(model, x[x.kind != "q"])
    assert explainer.explain(x[x.kind == "p"][:1])[0]["evidence"] == []
    (entry,) = explainer.explain(x[x.kind == "q"][:1])[0]["evidence"]
    assert entry["values"] == ["q"]


@pytest.mark.parametrize("compiled", [True, False])
def test_a_mostly_zero_amount_and_a_category_are_widened_as_far_as_they_hold(compiled):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"gain": rng.integers(1, 20_000, 3000) * (rng.random(3000) < 0.1), "noise": rng.random(3000)})
    x["kind"] = rng.choice(list("pqrst"), 3000)
    model = encoded(DecisionTreeClassifier()).fit(x, (x.gain > 5000) & x.kind.isin(["p", "s", "t"]))
    row = pd.DataFrame({"gain": [14_084], "noise": 0.5, "kind": "s"})
    (record,) = tellwhy.explain(row, model if compiled else lambda rows: model.predict_proba(rows), background=x)
    gain, kind = record["evidence"]
    assert 4800 <= gain["range"][0] <= 7000 and gain["range"][0] % 100 == 0 and gain["range"][1] is None
    assert sorted(kind["values"]) == ["p", "s", "t"]
    assert f"gain (14,084) is {gain['range'][0]} or more" in record["sentence"]
    assert record["rule"]["holds"] >= 0.95


@pytest.mark.parametrize("kind", ["one-hot columns", "sparse", "sparse and linear", "dates"])
def test_other_kinds_of_table_need_no_calls(kind):
    x, signal = table(600, missing=False)
    model, x = LogisticRegression() if "linear" in kind else boosted(), pd.get_dummies(x, dtype=float)
    if kind == "dates":
        x["a"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((100 * x.a).round(), "D")
        as_number = FunctionTransformer(lambda dates: dates.astype("int64") / 1e12)
        model = make_pipeline(make_column_transformer((as_number, ["a"]), remainder="passthrough"), model)
    x = sparse.csr_matrix(x.to_numpy()) if "sparse" in kind else x
    explainer = tellwhy.Explainer(model.fit(x, signal > 1), x)
    before, found = calls_of(explainer), explainer.explain(x[:12])
    assert calls_of(explainer) == before + 12
    assert all(one["evidence"] and one["rule"]["holds"] >= 0.85 for one in found)
    assert kind != "dates" or any(" or earlier" in one["sentence"] for one in found)


def test_the_sentence_of_a_value_says_what_its_reasons_are_for():
    model, x, _ = fitted("values")
    (record,) = tellwhy.explain(x.iloc[[model.predict(x).argmax()]], model, background=x)
    bound = float(record["sentence"].split("It is at least ")[1].split(" mainly because")[0])
    assert 0 <= record["bounds"][0] - bound <= 0.1 * record["tolerance"]
    assert float(staying(record).removeprefix("stays above ")) == bound


def test_float32_values_are_read_as_they_are_written():
    rng = np.random.default_rng(0)
    special = [0, 0.1, 1000, 0.001, 999_999.94, np.nan, np.inf, *2.0 ** np.arange(-40, 30)]
    values = np.float32([*special, *rng.normal(size=20_000) * 10 ** rng.uniform(-14, 9, 20_000)])
    np.testing.assert_array_equal(as_written(values), values.astype(str).astype(np.float64))


def test_round_ends_take_in_no_other_background_value():
    values = ColumnValues(pd.Series(np.random.default_rng(0).lognormal(5, 2, 1000) - 50), categorical=False)
    for start, stop in np.sort(np.random.default_rng(1).choice(1001, (200, 2), replace=False)).tolist():
        assert values.places_of(*values.range_of(start, stop)[:2]) == (start, stop)
    assert [roundest(13_550, 14_084, 14_084), roundest(0.31, 0.49, 0.31), roundest(-3, 8, 8)] == [14_000, 0.4, 0]


def test_a_row_is_shown_alike_alone_and_in_a_frame():
    frame = pd.DataFrame(
        {
            "whole": [2**60 + 1, 2],
            "number": [3.0, np.nan],
            "flag": [True, False],
            "maybe": pd.array([None, 4], "Int64"),
            "kind": pd.Categorical([7, None]),
            "text": ["a", None],
            "day": pd.to_datetime(["2024-01-02", None], utc=True),
        }
    )
    for some in frame, frame[["whole", "number"]], frame.assign(narrow=np.float32([0.1, 0.2])):
        alone = [TableCells(list(some), some[at : at + 1]).cells[0].tolist() for at in range(2)]
        assert repr(alone) == repr(TableCells(list(some), some).cells.tolist())


def test_a_category_with_a_comma_is_not_read_as_two():
    assert categories_in_words(("Lyon", "Paris, TX", None), []) == "Lyon, “Paris, TX” or blank"
    assert categories_in_words(("a", "b", "c"), ["black or white"]) == "not “black or white”"
