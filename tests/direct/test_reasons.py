"""Reasons for tables, from models whose answer is known."""

import itertools
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import tellwhy
from tellwhy import InputError
from tellwhy.cli.commands import main

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(1500, 5)).round(3), columns=list("abcde"))
TABLE["plan"] = RNG.choice(["monthly", "annual", "free"], len(TABLE))
WEIGHTS = np.array([2.0, -1.0, 0.5, 0.25, 0.0])


def rule(rows):
    return np.where((rows["a"] > 0) & (rows["b"] < 0.3) & (rows["plan"] == "monthly"), "leaves", "stays")


def linear(rows):
    return expit(rows[list("abcde")].to_numpy() @ WEIGHTS)


LEAVERS = TABLE[rule(TABLE) == "leaves"][:25]


def units(record, key="evidence"):
    return {entry["unit"] for entry in record[key]}


def mixed(row, kept, background=TABLE):
    return background.assign(**{name: row[name] for name in kept})


@pytest.mark.parametrize("keep", [None, 5])
@pytest.mark.parametrize("model", [rule, lambda rows: 0.1 + 0.8 * (rule(rows) == "leaves")])
def test_a_rule_on_three_columns_gives_those_and_no_others(model, keep):
    for record in tellwhy.explain(LEAVERS, model, background=TABLE, keep=keep):
        assert units(record) == {"a", "b", "plan"}
        assert (record["holds"], record["held"], record["against"]) == (1, True, [])
        assert record["flips"] == pytest.approx((rule(TABLE) == "stays").mean(), abs=0.1)


def test_a_rule_that_no_single_column_hints_at_is_found_among_many():
    wide = pd.DataFrame(np.random.default_rng(1).random((2000, 60))).add_prefix("c")
    row = wide[:1].assign(c7=0.99, c31=0.99, c58=0.99)
    (record,) = tellwhy.explain(row, lambda x: (x[["c7", "c31", "c58"]] > 0.9).all(axis=1), background=wide)
    assert units(record) == {"c7", "c31", "c58"}


def test_the_printed_figures_are_those_of_a_check_on_other_rows():
    found = tellwhy.explain(TABLE[:60], linear, background=TABLE[:900])
    errors = []
    for (_, row), record in zip(TABLE.iterrows(), found, strict=False):
        assert record["probabilities"]["1"] == pytest.approx(linear(TABLE)[record["row"]])
        assert not {"e", "plan"} & (units(record) | units(record, "against"))
        kept, rest = (linear(mixed(row, some, TABLE[900:])) > 0.5 for some in (units(record), {*TABLE} - units(record)))
        errors.append(
            [
                record["holds"] - (kept == record["prediction"]).mean(),
                record["flips"] - (rest != record["prediction"]).mean(),
            ]
        )
    assert np.abs(np.mean(errors, 0)).max() < 0.02
    assert np.mean([record["held"] for record in found]) > 0.9


def test_evidence_that_does_not_hold_says_so(said):
    (record,) = tellwhy.explain(LEAVERS[:1], rule, background=TABLE, keep=2)
    assert len(record["evidence"]) == 2 and record["holds"] < 0.8 and not record["held"]
    assert "does not settle it" in record["sentence"] and "In 1 of 1 rows" in said[-1]


def test_a_common_decision_gets_no_invented_reason():
    (record,) = tellwhy.explain(TABLE[TABLE["a"] < 0][:1], lambda rows: rows["a"] > 2.4, background=TABLE, keep=3)
    assert record["evidence"] == [] and record["held"] and "No particular column" in record["sentence"]


def test_effects_are_shapley_values_on_the_model():
    def odds(rows):
        return rows["a"] * rows["b"] + 2 * rows["a"] * rows["b"] * rows["c"] - rows["c"] / 4 - 1

    row, flat = pd.DataFrame({"a": [1.0], "b": [2.0], "c": [1.0]}), pd.DataFrame(0.1, range(50), list("abc"))
    (record,) = tellwhy.explain(row, lambda rows: expit(odds(rows) - 3), background=flat)
    assert units(record) == set("abc")
    expected = dict.fromkeys("abc", 0.0)
    for order, step in itertools.product(itertools.permutations("abc"), range(3)):
        before, after = (odds(mixed(row.iloc[0], order[:end], flat))[0] for end in (step, step + 1))
        expected[order[step]] += (after - before) / math.factorial(3)
    assert {entry["unit"]: entry["effect"] for entry in record["evidence"]} == record["attributions"]
    assert all(
        abs(record["attributions"][name] - expected[name]) < 3 * record["standard_errors"][name] < 0.1 for name in "abc"
    )
    assert record["base"] + sum(record["attributions"].values()) == pytest.approx(odds(row)[0] - 3)
    assert record["base"] == pytest.approx(odds(flat)[0] - 3, rel=1e-4)


def test_many_effects_are_estimated_and_still_add_up():
    weights = np.linspace(1, 2, 9)
    (record,) = tellwhy.explain(np.ones((1, 9)), lambda x: x @ weights + 5, background=np.zeros((30, 9)), tolerance=0.1)
    assert [entry["effect"] for entry in record["evidence"]] == pytest.approx(weights[::-1])
    assert (record["base"], record["prediction"]) == pytest.approx((5, weights.sum() + 5))


def test_what_pulls_the_other_way_is_listed_against():
    (record,) = tellwhy.explain(TABLE[:1].assign(a=4.0, b=2.0, c=1.5, d=1.5), linear, background=TABLE)
    assert [entry["unit"] for entry in record["against"]] == ["b"]
    assert record["against"][0]["effect"] == pytest.approx(-2, abs=0.8)


@pytest.mark.parametrize(("tolerance", "line"), [(300, lambda value: 300), ("10%", lambda value: abs(value) / 10)])
def test_a_value_holds_within_its_tolerance(tolerance, line):
    def price(rows):
        return 5000 + 1000 * rows["a"] - 400 * rows["b"] + rows["c"]

    for (_, row), record in zip(
        TABLE.iterrows(), tellwhy.explain(TABLE[:10], price, background=TABLE, tolerance=tolerance), strict=False
    ):
        assert record["prediction"] == pytest.approx(price(row)) and "probabilities" not in record
        assert record["tolerance"] == pytest.approx(line(price(row)), rel=1e-5)
        assert units(record) == {"a", "b"}


def test_a_score_can_have_a_threshold():
    def score(rows):
        return 650 + 40 * rows["a"] - 20 * rows["b"]

    found = tellwhy.explain(TABLE[:10], score, background=TABLE, threshold=655, change=True, change_margin=5)
    for (_, row), record in zip(TABLE.iterrows(), found, strict=False):
        passes = score(row) >= 655
        assert record["prediction"] == pytest.approx(score(row))
        assert record["decision"] == ("655 or more" if passes else "below 655")
        assert ((score(mixed(row, units(record))) >= 655) == passes).mean() > 0.92
        moved = score(edited(row, record["change"]))[0]
        assert 645 < moved <= 650 if passes else 660 <= moved < 665


def test_by_default_a_value_may_move_one_deviation_towards_the_typical():
    def price(rows):
        return 5000 + 1000 * rows["a"] - 200 * rows["b"] + 100 * rows["c"]

    rows = TABLE[:2].assign(a=[2.0, -2.0])
    high, low = tellwhy.explain(rows, price, background=TABLE)
    assert high["bounds"] == [pytest.approx(price(rows)[0] - 1000), None] and units(high) == {"a"}
    assert low["bounds"] == [None, pytest.approx(price(rows)[1] + 1000)] and units(low) == {"a"}


def test_a_record_is_the_same_alone_or_in_any_batch():
    def records(rows, seed=0):
        found = tellwhy.explain(rows, linear, background=TABLE, change=True, seed=seed)
        return [record | {"row": None} for record in found]

    together = records(TABLE[:12])
    assert records(TABLE[:12][::-1]) == together[::-1]
    assert [records(TABLE[at : at + 1])[0] for at in (0, 7)] == [together[0], together[7]]
    assert records(TABLE[:12], seed=1) != together


@pytest.mark.parametrize("calls", [100, 400, 1500])
def test_the_limit_on_calls_is_kept(calls):
    asked = []

    def counting(rows):
        asked.append(len(rows))
        return linear(rows)

    explainer = tellwhy.Explainer(counting, TABLE, calls=calls)
    for at in range(8):
        asked.clear()
        (record,) = explainer.explain(TABLE[at : at + 1])
        assert sum(asked) <= calls
        assert record["held"] == (record["holds"] >= 0.95)


def test_tied_columns_are_never_parted():
    table = TABLE.assign(twice=2 * TABLE["a"])

    def strict(rows):
        assert (rows["twice"] == 2 * rows["a"]).all()
        return linear(rows)

    for record in tellwhy.explain(table[:10], strict, background=table, tie=["a", "twice"], change=True):
        assert ("a" in units(record)) == ("twice" in units(record))


def test_a_fitted_selector_proposes_and_the_teacher_confirms():
    misled = tellwhy.fit(TABLE, (TABLE["e"] > 0).rename("y"), keep=1, epochs=2)
    for record in tellwhy.explain(LEAVERS[:5], rule, background=TABLE, model=misled):
        assert units(record) == {"a", "b", "plan"}

    def either(rows):
        return (rows["d"] > 1) | (rows["e"] > 1)

    both = TABLE[:5].assign(d=2.0, e=2.0)
    assert {frozenset(units(one)) for one in tellwhy.explain(both, either, background=TABLE)} == {frozenset("d")}
    proposed = tellwhy.explain(both, either, background=TABLE, model=misled)
    assert {frozenset(units(one)) for one in proposed} == {frozenset("e")}


def test_the_command_streams_a_file_and_gives_what_python_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tellwhy.direct.reader.CHUNK", 40)
    TABLE[:100].assign(customer=range(100)).to_csv("rows.csv", index=False)
    (tmp_path / "own.py").write_text("def model(rows):\n    return (rows['a'] > 0) & (rows['plan'] == 'free')\n")
    command = ["explain", "rows.csv", "--teacher", "own.py:model", "--id", "customer", "--change"]
    for out in "why.jsonl", "why.csv", "why.html":
        assert main([*command, "--display-names", "plan=<b>Your plan", "--out", out]) == 0
    records = [json.loads(line) for line in (tmp_path / "why.jsonl").read_text().splitlines()]
    expected = tellwhy.explain(
        "rows.csv", "own.py:model", id="customer", change=True, display_names={"plan": "<b>Your plan"}
    )
    assert records == list(expected)
    assert [json.loads(cell) for cell in pd.read_csv("why.csv")["change"]] == [one["change"] for one in records]
    assert any("<b>Your plan is free" in one["sentence"] for one in records)
    page = (tmp_path / "why.html").read_text()
    assert "&lt;b&gt;Your plan" in page and "<b>Your" not in page and "in 100% of" in capsys.readouterr().err
    assert expected.masks().tolist() == [[name in units(one) for name in TABLE] for one in records]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": None}, "--background"),
        ({"background": TABLE.drop(columns="b")}, "no column 'b'"),
        ({"holds": 95}, "such as 95%"),
        ({"keep": 9}, "only 6 columns"),
        ({"freeze": "a"}, "only to --change"),
        ({"change": True, "freeze": "z"}, "no column 'z'"),
        ({"change": True, "bound": {"plan": "up"}}, "does not hold numbers"),
        ({"change": True, "bound": "a=3:1"}, "COLUMN=LOW:HIGH"),
        ({"tolerance": 1}, "only to a model of values"),
        ({"classes": "a,b,c"}, "--classes has"),
        ({"classes": "1,0"}, "would swap"),
        ({"background": TABLE[:5]}, "background has 5 usable rows"),
        ({"grid": 4}, "only to images"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        tellwhy.explain(TABLE[:3], linear, **{"background": TABLE} | options)


def edited(row, change):
    return pd.DataFrame([row.to_dict() | {edit["unit"]: edit["to"] for edit in change["edits"]}])


def test_a_change_has_the_fewest_edits_and_the_smallest():
    for (_, row), record in zip(
        TABLE.iterrows(), tellwhy.explain(TABLE[:40], rule, background=TABLE, change=True), strict=False
    ):
        change, broken = record["change"], int(row["a"] <= 0) + int(row["b"] >= 0.3) + int(row["plan"] != "monthly")
        assert len(change["edits"]) == max(1, broken)
        assert change["prediction"] == rule(edited(row, change))[0] != record["prediction"]
        for edit in change["edits"]:
            assert edit["from"] == row[edit["unit"]] and edit["to"] in set(TABLE[edit["unit"]])
            assert edit["unit"] == "plan" or edit["to"] == pytest.approx({"a": 0, "b": 0.3}[edit["unit"]], abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_limits_on_a_change_are_never_broken(seed):
    frozen, rising, bounded = np.random.default_rng(seed).permutation(list("abc")).tolist()
    limits = {"freeze": [frozen], "bound": {rising: "up", bounded: (-0.5, 1)}}
    found = tellwhy.explain(TABLE[:30], linear, background=TABLE, change=True, **limits)
    changes = [(row, one) for (_, row), one in zip(TABLE.iterrows(), found, strict=False) if one["change"]]
    assert len(changes) > 5
    for row, record in changes:
        (new,) = edited(row, record["change"]).to_dict("records")
        assert (
            new[frozen] == row[frozen]
            and new[rising] >= row[rising]
            and (new["e"], new["plan"]) == (row["e"], row["plan"])
        )
        assert new[bounded] == row[bounded] or -0.5 <= new[bounded] <= 1
        assert record["change"]["probabilities"]["1"] == pytest.approx(linear(edited(row, record["change"]))[0])
        assert record["change"]["prediction"] != record["prediction"]


def test_a_change_leaves_protected_columns_alone_unless_they_are_named(said):
    people = TABLE.rename(columns={"a": "applicantAge", "b": "mortgage", "plan": "marital_status"})

    def edits(**options):
        def model(rows):
            return expit(
                9 * rows["applicantAge"] + 5 * rows["mortgage"] + 9 * (rows["marital_status"] == "free") + rows["c"]
            )

        found = tellwhy.explain(people[:20], model, background=people, change=True, **options)
        return {edit["unit"] for one in found if one["change"] for edit in one["change"]["edits"]}

    assert {"mortgage"} <= edits() <= {"mortgage", "c"}
    assert any("No change edits 'applicantAge', 'marital_status'" in message for message in said)
    assert edits(editable="applicantAge") == {"applicantAge"}


def test_a_change_can_aim_at_a_class_or_a_direction_and_clear_a_margin():
    def three(rows):
        return pd.DataFrame({"low": -3 * rows["a"], "mid": 0.0, "top": 3 * rows["a"] - 3}).pipe(softmax, axis=1)

    rows = TABLE[:2].assign(a=[-1.0, 2.0])
    low, top = tellwhy.explain(
        rows, three, background=TABLE, classes="low,mid,top", change=True, change_to="top", change_margin=0.2
    )
    reached = low["change"]["probabilities"]
    assert 0.2 <= reached["top"] - reached["mid"] < 0.25 and top["change"] is None
    for way, sign in ("up", 1), ("down", -1):
        (record,) = tellwhy.explain(
            TABLE[:1], lambda some: 5 * some["a"], background=TABLE, change=True, change_to=way, tolerance=2
        )
        assert 2 < sign * (record["change"]["prediction"] - record["prediction"]) < 2.1


def test_one_hot_columns_act_as_one():
    coded = pd.get_dummies(TABLE[["a", "plan"]], dtype=int)

    def strict(rows):
        assert (rows.filter(like="plan_").sum(axis=1) == 1).all()
        return expit(rows["a"] / 4 + 6 * rows["plan_free"] + 2 * rows["plan_annual"] - 3)

    free = coded[coded["plan_free"] == 1][:1]
    (record,) = tellwhy.explain(free, strict, background=coded, change=True)
    assert {entry["group"] for entry in record["evidence"]} == {"plan"} and "plan is free" in record["sentence"]
    assert record["attributions"]["plan_annual"] == record["attributions"]["plan_monthly"] == 0
    assert re.search("plan changed from free to (annual|monthly)", record["sentence"])


def test_no_change_is_null():
    (record,) = tellwhy.explain(LEAVERS[:1], rule, background=TABLE, change=True, freeze=["a", "b", "plan"])
    assert record["change"] is None and "No allowed change" in record["sentence"]


@pytest.mark.parametrize("calls", [200, 600])
def test_a_low_limit_still_finds_the_evidence(calls):
    found = tellwhy.explain(TABLE[:30], lambda rows: expit(rows["a"] + rows["c"]), background=TABLE, calls=calls)
    assert np.mean([record["holds"] for record in found]) > 0.9


def test_a_threshold_is_named_where_it_overrules_the_likeliest_class():
    (record,) = tellwhy.explain(TABLE[:1].assign(a=1.0), lambda rows: expit(rows["a"]), background=TABLE, threshold=0.9)
    assert record["prediction"] == 0 and "(27%, which its threshold takes as enough)" in record["sentence"]


@pytest.mark.parametrize("exact", [True, False])
def test_why_this_class_and_not_that_one(exact, tmp_path):
    from sklearn.linear_model import LogisticRegression

    rows, model = TABLE[list("abc")], LogisticRegression()
    model.fit(rows, rows.to_numpy().argmax(1)).coef_, model.intercept_ = 3 * np.eye(3), np.zeros(3)
    row, explainer = (
        rows[:1].assign(a=3.0, b=2.5, c=-1.0),
        tellwhy.Explainer(model if exact else model.predict_proba, rows),
    )
    (record,) = explainer.explain(row, target_class=1)
    assert (record["prediction"], record["effects_on"], record["evidence"][0]["unit"], record["held"]) == (
        0,
        "1",
        "b",
        True,
    )
    found = explainer.explain(row, target_class=1, versus=2)
    assert found[0]["versus"] == "2" and "evidence for 1 (18%) rather than 2 (<1%)" in found[0]["sentence"]
    assert units(found[0]) == {"b"} and "18% probability of 1, and" in found._repr_html_()
    if exact:
        assert found[0]["attributions"] == pytest.approx(((row - rows.mean()) * [0, 3, -3]).iloc[0].to_dict())
        assert found[0]["base"] + sum(found[0]["attributions"].values()) == pytest.approx(10.5)
    with pytest.raises(InputError, match="own decision"):
        found.reason_codes(adverse=1)
