"""Overviews of tables, from models whose rules are known."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from release import run
from samples import customers
from scipy.special import expit

import tellwhy
from tellwhy import InputError
from tellwhy.direct.overviews import testing

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RNG.integers(18, 80, 800),
        "plan": RNG.choice(["monthly", "annual", "<b>free</b>"], 800),
        "noise": RNG.normal(size=800),
        "site": RNG.choice(["north", "south"], 800),
        "note": np.where(RNG.random(800) < 0.2, np.nan, RNG.random(800)),
    }
)
STORED = Path(__file__).parents[1] / "stored/overview-1.json"


def additive(rows):
    return expit(4.0 * (rows["age"] >= 60) + 2.5 * (rows["plan"] == "monthly") - 2).to_numpy()


def overview(teacher, data=FRAME, **options):
    return tellwhy.overview(data, teacher, **{"calls": 40_000} | options)


def relied(found):
    return [pattern for pattern in found["patterns"] if pattern["relied_on"]]


@pytest.fixture(scope="module")
def found():
    return overview(additive, y=FRAME["age"] >= 60, subgroup="site")


def test_the_rule_is_found_with_the_figures_that_it_implies(found):
    first, second = relied(found)
    assert (first["name"], second["name"]) in {(f"age is {line} or more", "plan is monthly") for line in (59, 60, 61)}
    assert first["class"] is second["class"] is True
    # Of the decisions for True, 20/62 over 1 - (42/62)(2/3) are old, and two thirds of those have no other reason.
    assert first["share"]["low"] < (20 / 62) / (1 - 42 / 62 * 2 / 3) < first["share"]["high"]
    assert first["removed"]["low"] < 2 / 3 < first["removed"]["high"]
    assert (second["pasted"]["value"], second["control"]["value"]) == (1, 0)
    assert all(FRAME["age"][example["row"]] == example["value"] >= 59 for example in first["examples"])
    assert found["calls"] <= 40_000 and found["differences"] == []


def test_importance_and_effects_are_the_shapley_values_of_the_rule(found):
    age, plan, *rest = found["units"]
    assert (age["unit"], plan["unit"]) == ("age", "plan") and {unit["importance"]["value"] for unit in rest} == {0}
    assert plan["importance"]["low"] < 2.5 * 2 * 1 / 3 * 2 / 3 < plan["importance"]["high"] < 1.4
    effects = {one["value"]: one["effect"]["True"]["value"] for one in plan["by_value"]}
    assert effects == pytest.approx({"monthly": 2.5 * 2 / 3, "annual": -2.5 / 3, "<b>free</b>": -2.5 / 3}, abs=0.3)


def test_labels_show_which_pattern_is_behind_the_errors(found):
    age, plan = relied(found)
    assert plan["errors"] == {
        "rows": found["errors"],
        "mended": pytest.approx({"value": 1, "low": 1, "high": 1}, abs=0.1),
    }
    assert plan["accuracy"]["agrees"]["value"] == 1 and plan["accuracy"]["disagrees"]["high"] < 0.7
    assert age["errors"]["rows"] <= 5


def test_the_page_and_the_json(found, tmp_path):
    found.save(tmp_path)
    page, stored = (tmp_path / "report.html").read_text(), json.loads(STORED.read_text())
    assert "<b>free" not in page and "&lt;b&gt;free" in page and "A person must judge" in page
    written = json.loads((tmp_path / "overview.json").read_text())
    assert written == dict(found) and written["format"] == stored["format"] and stored.keys() <= written.keys()
    for part in "patterns", "units":
        assert stored[part][0].keys() <= written[part][0].keys()


def test_spare_calls_go_to_the_pattern_that_is_not_settled(monkeypatch):
    def barely(rows):
        """Being in the north turns about a tenth of the decisions, which is the line for reliance."""
        return (rows["age"] >= 60) | ((rows["site"] == "north") & (rows["noise"] > 1.28))

    tried_again, add = [], testing.Tested.add
    monkeypatch.setattr(testing.Tested, "add", lambda one, more: (tried_again.append(one.pattern.name), add(one, more)))
    found = overview(barely, suspect=["age=60:", "site=north"])
    assert found["patterns"][0]["certainty"] == "clear" and tried_again == ["site is north"]
    assert found["calls"] <= 40_000


def test_a_pattern_that_no_tested_decision_shows_is_dropped(found, monkeypatch):
    def only_where_it_was_found(tried, rows, most):
        first, *others = testing.distinct(tried, rows, most)
        first.shown[np.setdiff1d(np.arange(len(first.shown)), rows)] = False
        dropped.append(first.name)
        return [first, *others]

    dropped = []
    monkeypatch.setattr("tellwhy.direct.overviews.run.distinct", only_where_it_was_found)
    names = [[pattern["name"] for pattern in one["patterns"]] for one in (found, overview(additive))]
    assert dropped[0] in names[0] and names[1] and dropped[0] not in names[1]


def test_columns_that_matter_only_together():
    def either_but_not_both(rows):
        return ((rows["noise"] > 0) ^ (rows["site"] == "north")).to_numpy() * 0.8 + 0.1

    first = relied(overview(either_but_not_both))[0]
    (example, *_) = first["examples"]
    assert {example["unit"], example["and"][0]["unit"]} == {"noise", "site"} and first["pasted"]["value"] > 0.9


def test_reliance_that_differs_between_sites_is_told():
    found = overview(
        lambda rows: expit(6.0 * (rows["note"].isna() & (rows["site"] == "north")) + rows["noise"] - 1),
        subgroup="site",
        suspect="note=",
    )
    (pattern,), sites = found["patterns"], found["subgroups"]["site"]
    assert pattern["name"] == "note is blank" and pattern["relied_on"]
    assert (
        sites["north"]["patterns"][0]["pasted"]["value"] > 0.95
        and sites["south"]["patterns"][0]["pasted"]["value"] == 0
    )
    assert any("site is north" in sentence and "pasted" in sentence for sentence in found["differences"])


@pytest.mark.parametrize(
    ("suspect", "is_relied_on"),
    [("age", True), ("age=70:", True), ("plan=MONTHLY", True), ("noise", False), ("site=north", False)],
)
def test_a_suspicion(suspect, is_relied_on):
    (pattern,) = overview(additive, suspect=suspect, calls=16_000)["patterns"]
    assert pattern["relied_on"] is is_relied_on and pattern["name"].startswith(suspect.partition("=")[0])


def test_a_column_that_only_goes_with_the_decision_is_not_relied_on():
    (pattern,) = overview(additive, FRAME.assign(copy=additive(FRAME) > 0.5), suspect="copy=True")["patterns"]
    assert not pattern["relied_on"] and "does not show" in pattern["sentence"]


def test_values_and_bare_labels():
    found = overview(lambda rows: 1000.0 * rows["noise"] + rows["age"], y=1000 * FRAME["noise"])
    assert relied(found)[0]["name"].startswith("noise is") and found["accuracy"]["value"] > 0.9
    assert found["units"][0]["importance"]["value"] == pytest.approx(1000 * (2 / np.pi) ** 0.5, rel=0.15)
    names = {pattern["name"]: pattern["class"] for pattern in relied(overview(lambda rows: rows["plan"].str.upper()))}
    assert names["plan is annual"] == "ANNUAL" and names["plan is monthly"] == "MONTHLY"


@pytest.mark.parametrize(
    ("teacher", "options", "message"),
    [
        (None, {}, "Name one model"),
        (lambda rows: np.full(len(rows), 0.2), {}, "for 800 of 800 rows"),
        (additive, {"data": FRAME[:30]}, "needs 40"),
        (additive, {"keep": 3}, "only to explain"),
        (additive, {"suspect": "agee"}, "Did you mean 'age'"),
        (additive, {"suspect": "age=old"}, "Give LOW:HIGH"),
        (additive, {"suspect": "plan=weekly"}, "no row has 'weekly'"),
        (additive, {"subgroup": "noise"}, "limit is 20"),
        (additive, {"y": [0, 1]}, "one value for each"),
        (additive, {"rows": 800, "calls": 1000}, "Raise it, or lower --rows"),
    ],
)
def test_refusals(teacher, options, message):
    with pytest.raises(InputError, match=message):
        overview(teacher, **options)


@pytest.mark.slow
def test_the_command_on_a_long_file_with_a_teacher_and_with_a_fitted_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (frame := customers(4500)).to_csv("data.csv", index=False)
    Path("mine.py").write_text("def model(rows):\n    assert 'churn' not in rows\n    return (rows.spend > 60) * 0.9\n")
    assert run("overview data.csv --teacher mine.py:model --target churn --rows 400 --calls 20000 --out mine") == 0
    first = json.loads(Path("mine/overview.json").read_text())["patterns"][0]
    assert first["sentence"] in " ".join(capsys.readouterr().out.split())
    assert all(frame["spend"][example["row"]] == example["value"] for example in first["examples"])
    tellwhy.fit(frame[:600], target="churn", keep=2, epochs=5).save("model")
    assert run("overview data.csv --model model --rows 400 --calls 20000 --out fitted") == 0
    fitted = json.loads(Path("fitted/overview.json").read_text())
    assert fitted["units"][0]["unit"] == "spend" and fitted["accuracy"]["value"] > 0.75


@pytest.mark.slow
def test_a_summary_gives_order_free_importance_and_directions():
    frame = customers(1500)
    model = tellwhy.fit(frame, target="churn", keep=3, epochs=12)
    summary, exact = model.explain(frame).summary(), model.explain(frame, effects="shapley").to_frame()
    assert list(summary.columns[:4]) == ["share", "mean_effect", "raises", "lowers"]
    assert summary["importance"].to_dict() == pytest.approx(
        (exact["effect"].abs().groupby(exact["unit"]).sum() / 1500).to_dict(), abs=1e-5
    )
    assert list(summary.index[:2]) == ["spend", "plan"]
    assert summary["raised_by"]["plan"] == "basic" and set(summary["lowered_by"]["plan"].split(", ")) == {"plus", "pro"}
    assert summary["raised_by"]["spend"].endswith("or more") and summary["lowered_by"]["spend"].endswith("or less")


def test_a_summarys_directions_do_not_follow_the_order_of_the_steps():
    frame = customers(200)
    model = tellwhy.fit(frame, target="churn", keep=3, epochs=2)
    explained, exact = model.explain(frame), model.explain(frame, effects="shapley").to_frame()
    effects = exact.groupby("unit")["effect"]
    (part,) = explained.targets.values()
    misleading = replace(part, evidence={**part.evidence, "effect": np.ones(len(exact))})  # Every step raises.
    summary = replace(explained, targets={"churn": misleading}).summary()
    assert summary["mean_effect"].to_dict() == pytest.approx(effects.mean().to_dict(), abs=1e-5)
    assert summary["raises"].to_dict() == pytest.approx(effects.agg(lambda one: (one > 0).mean()).to_dict())
    assert summary["lowers"].to_dict() == pytest.approx(effects.agg(lambda one: (one < 0).mean()).to_dict())
    assert summary["lowers"].max() > 0
    steps_only = replace(explained, targets={"churn": replace(part, shapley=None)})
    assert steps_only.summary()[["raises", "lowers"]].isna().all(axis=None)
    assert "Times that it raises" not in steps_only._repr_html_()


def test_a_summary_of_a_teachers_reasons_is_about_the_positive_class():
    summary = tellwhy.explain(FRAME[:60], additive, background=FRAME).summary()
    assert summary["raised_by"]["plan"] == "monthly" and "annual" in summary["lowered_by"]["plan"]


def test_dates_that_a_teacher_gets_as_text_have_ranges_and_examples_have_ids():
    frame = customers(400).assign(name=[f"c{row}" for row in range(400)])
    dated = {"teacher": lambda rows: (rows["joined"] >= "2021-09-01") * 0.9, "data": frame, "id": "name"}
    first = overview(**dated)["patterns"][0]
    assert first["name"].startswith("joined is 2021-0") and first["name"].endswith("or later") and first["relied_on"]
    assert all(example["id"] == f"c{example['row']}" for example in first["examples"])
    (named,) = overview(**dated, suspect="joined=2021-09-01:")["patterns"]
    assert (named["name"], named["pasted"]["value"]) == ("joined is 2021-09-01 or later", 1)


def test_a_value_whose_median_is_its_greatest():
    first = overview(lambda rows: np.where(rows["age"] < 33, 10.5, 50.5), task="regression")["patterns"][0]
    assert first["class"] == "up to 30" and first["name"].startswith("age is 3")
