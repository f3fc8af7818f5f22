"""The page of your own model's reasons, in a browser: its cards, its search, its address and its download."""

# ruff: noqa: F811
import base64
import gzip
import re

import numpy as np
import pandas as pd
import pytest
from browser import PHONE, assert_readable, browser, visit  # noqa: F401
from lending import BACKGROUND, NEW, explained, risk
from playwright.sync_api import expect
from samples import beats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import tellwhy
from tellwhy.reports.cases import Case
from tellwhy.reports.waterfall import Waterfall


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "page.html"
    explained().save(path, reason_codes=2, reason_wording={"late": "=<b>Late</b>"})
    return path


def listed(page, rows):
    rows = np.flatnonzero(rows) if getattr(rows, "dtype", None) == np.bool_ else rows
    expect(page.locator(".row .who")).to_have_text([f"Row {row} · {row + 40}" for row in rows[:25]])
    expect(page.locator(".found")).to_contain_text(f"of {len(rows)}")


def test_a_search_matches_whole_values_columns_and_pasted_ids(visit, saved):
    page = visit(saved)
    search, male, two_years = page.get_by_label("Search"), NEW.sex == "Male", NEW.contract == "Two year"
    for query, rows in {
        "Male": male,
        "contract: Two year": two_years,
        "female": ~male,
        "two year male": male & two_years,
        "late: 2 · plan: gold": (NEW.late == 2) & (NEW.plan_gold == 1),
        "year": NEW.contract != "=Monthly",
        "91 93,97; 99": [51, 53, 57, 59],
        "row 7": [7],
        "BAD": risk(NEW) > 0.5,
        "prediction: good female": (risk(NEW) <= 0.5) & ~male,
        "late: 2.0": NEW.late == 2,
        "45 47 12": [5, 7],
    }.items():
        search.fill(query)
        listed(page, rows)
    expect(page.locator(".found")).to_contain_text("Not found: 12.")
    search.fill("45 AB-7x")
    expect(page.locator(".found")).to_contain_text("Not found: AB-7x.")
    copied = page.locator(".row .why bdi").first.inner_text()
    search.fill(copied)
    expect(page.locator(".row .who", has_text="Row 5 ·")).to_be_visible()
    search.fill("ale")
    expect(page.locator(".found")).to_have_text("Nothing matches.")


def test_a_search_for_a_class_still_finds_the_texts_with_that_word(visit, tmp_path):
    texts = ["send my money back", "no refund is needed", "thanks"]
    result = tellwhy.explain(texts, lambda some: ["refund" if "money" in one else "other" for one in some])
    result.save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    for query, rows in {"refund": ["Row 0", "Row 1"], "prediction: refund": ["Row 0"]}.items():
        page.get_by_label("Search").fill(query)
        expect(page.locator(".row .who")).to_have_text(rows)


def test_the_address_holds_the_search_the_filters_and_the_open_row(visit, saved):
    page, female = visit(saved), (NEW.sex == "Female").to_numpy()
    both = np.flatnonzero(female & (risk(NEW) > 0.5))
    page.get_by_label("Search").press_sequentially("Female")
    page.locator("[name=answer]").select_option("bad")
    listed(page, both)
    page.locator(".row > summary").nth(1).click()
    expect(page).to_have_url(re.compile(rf"#search=Female&answer=bad&open={both[1]}$"))
    page.reload()
    for tab in page, visit(page.url):
        listed(tab, both)
        expect(tab.locator(".row[open] .who")).to_have_text(f"Row {both[1]} · {both[1] + 40}")
    page.evaluate("history.back()")
    expect(page.locator(".row[open]")).to_have_count(0)
    page.evaluate("history.back()")
    listed(page, female)
    page.evaluate("history.back()")
    listed(page, range(60))
    page.get_by_role("button", name="Later").click()
    page.reload()
    expect(page.locator(".found")).to_have_text("26 to 50 of 60.")
    listed(visit(saved.as_uri() + "#order=x&units=99&from=999&open=%3Cb%3E&flags=no"), range(60))


def test_the_filtered_list_downloads_with_text_as_text(visit, saved):
    page, female = visit(saved), np.flatnonzero(NEW.sex == "Female")
    page.get_by_label("Search").fill("Female")
    table = pd.read_csv(visit.download(page.get_by_role("button", name="Download CSV")), encoding="utf-8-sig")
    assert table["row"].tolist() == female.tolist() and len(table) > 25
    assert table["probability_bad"].tolist() == pytest.approx(risk(NEW)[female])
    assert table["sentence"].tolist() == [explained()[int(row)]["sentence"] for row in female]
    assert "'=<b>Late</b>" in set(table["reason_1"])


def test_each_waterfall_reaches_its_prediction_and_a_colour_keeps_its_meaning(visit, saved):
    page = visit(saved)
    page.get_by_role("button", name="Open all").click()
    for row, card in enumerate(page.locator(".row").all()[:8]):
        edges = card.locator(".track :is(b, i)").evaluate_all(
            "all => all.map(one => [one.className, ...['left', 'right'].map(end => one.getBoundingClientRect()[end])])"
        )
        (_, *base), *steps, (_, *end) = edges
        reached = np.mean(base)
        for tone, left, right in steps:
            start, stop = (right, left) if tone == "down" else (left, right)
            assert start == pytest.approx(reached, abs=1.6)
            reached = stop
        assert reached == pytest.approx(np.mean(end), abs=1.6)
        assert f"{risk(NEW)[row]:.0%} probability of bad" in card.locator(".end").inner_text() or risk(NEW)[row] > 0.99
        late = card.locator(".waterfall tr", has_text="late:").locator(".number")
        if NEW.late.iloc[row] != 1:
            assert late.get_attribute("class") == f"number {'up' if NEW.late.iloc[row] > 1 else 'down'}"
    assert len(set(page.locator(".base .number").all_inner_texts())) == 1
    assert page.locator(".beeswarm svg").count() == 6 and "plan_gold" not in page.locator("main").inner_text()
    assert_readable(page)


def test_the_goal_and_the_rule_are_stated_and_no_menu_is_cut_off(visit, saved):
    page = visit(saved, PHONE)
    assert "holds in 95% of checks" in page.locator("main").inner_text()
    failed = next(record for record in explained() if not record["held"])
    page.get_by_label("Search").fill(f"row {failed['row']}")
    card = page.locator(".row[open] .card")
    expect(card).to_contain_text("Below the 95% goal With only the evidence kept, the prediction stays the same in")
    expect(card.locator(".rule")).to_contain_text(
        re.compile(r"Rule\. If .* is .*then your model .*meets? the rule", re.S)
    )
    spare = """menu => {
      const pen = document.createElement("canvas").getContext("2d");
      pen.font = getComputedStyle(menu).font;
      return menu.clientWidth - Math.max(...[...menu.options].map((one) => pen.measureText(one.text).width));
    }"""
    assert page.locator("[name=order]").evaluate(spare) > 25


@pytest.mark.parametrize(
    ("model", "target", "unit"),
    [
        (LogisticRegression(), "two", "log-odds"),
        (RandomForestClassifier(5, max_depth=3, random_state=0), "two", "probability"),
        (GradientBoostingClassifier(n_estimators=5), "three", "raw margin"),
        (LinearSVC(), "two", None),
        (LinearRegression(), "value", "the prediction's units"),
        (PoissonRegressor(), "value", None),
    ],
)
def test_on_every_scale_the_steps_reach_the_models_own_output(model, target, unit, tmp_path):
    x = BACKGROUND[["late", "income", "unused"]] / [1, 15, 1]
    model.fit(x, {"two": x.late > 1, "three": x.late.clip(0, 2), "value": x.late + x.income}[target])
    result = tellwhy.explain(x[:6], model, background=x, calls=1000)
    cases = [Case(result.targets["prediction"], row) for row in range(6)]
    ends = [(case.scale.predicted or float)(Waterfall.of(case).end) for case in cases]
    if target == "value":
        assert ends == pytest.approx(model.predict(x[:6]))
    elif target == "three":
        assert ends == pytest.approx(model.decision_function(x[:6]).max(1)) and "raw margin for" in result._repr_html_()
    elif hasattr(model, "predict_proba"):
        assert ends == pytest.approx(model.predict_proba(x[:6])[:, 1])
    assert unit in (None, cases[0].effect_unit)
    (axes,), fall = result.plot(0).axes, Waterfall.of(cases[0])
    assert axes.patches[0].get_x() == pytest.approx(fall.base)
    assert axes.patches[-1].get_x() + axes.patches[-1].get_width() == pytest.approx(fall.end)
    result.save(tmp_path / "page.html")


def test_a_texts_colours_stand_for_the_same_class_on_every_card(visit, tmp_path):
    def liking(texts):
        return [0.5 + 0.4 * ("superb" in text) - 0.4 * ("dull" in text) for text in texts]

    tellwhy.explain(["a superb film", "a dull film"], liking, threshold=0.4).save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator(".passage mark.down").all_inner_texts() == ["dull"]


def test_a_signals_times_are_rounded_and_its_axis_ends_and_zooms(visit, tmp_path):
    x = beats(40)[0]
    options = {"kind": "signal", "window": 10, "rate": 36, "background": x[::2]}
    tellwhy.explain(x[1:2], lambda some: some.max((1, 2)) > 5, **options).save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    words = " ".join(page.locator(".row :not(:has(*)), .row p").all_text_contents())
    assert re.search(r"\d to [\d.]+ s", words) and not re.search(r"\.\d{3,} (to [\d.]+ )?s\b", words)
    assert page.locator(".trace > text").last.text_content() == f"{x.shape[2] / 36:.2f}".rstrip("0") + " s"
    whole = page.locator(".trace").bounding_box()["width"]
    page.get_by_label("Zoom").select_option("4")
    assert page.locator(".trace").bounding_box()["width"] == pytest.approx(4 * whole, rel=0.01)
    expect(page.locator(".trace .fine")).to_be_visible()
    expect(page.locator(".trace .kept").first).to_be_in_viewport()
    assert_readable(page)


def test_a_page_holds_only_the_id_and_the_columns_that_the_model_reads(tmp_path):
    table = BACKGROUND[["late", "income"]].assign(ssn=[f"SSN-{at}" for at in range(500)], customer="C-77")
    reading = make_column_transformer((StandardScaler(), ["late", "income"]))
    model = make_pipeline(reading, LogisticRegression()).fit(table.drop(columns="customer"), table.late > 1)
    tellwhy.explain(table[100:105], model, background=table, id="customer").save(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    packed = re.findall(r"H4sI[\w+/=]+", text)
    text += "".join(gzip.decompress(base64.b64decode(block)).decode() for block in packed)
    assert "C-77" in text and "SSN-" not in text and "A-101" not in text
