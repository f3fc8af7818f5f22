"""Every kind of report and page opens offline, can be read on a phone, and keeps users' text as text."""

# ruff: noqa: F811
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import assert_readable, browser, visit  # noqa: F401
from samples import beats, customers, reviews, squares

import tellwhy

HOSTILE = '<script>alert(1)</script><img/src=x/onerror=alert(2)>"{{7*7}}$x$'


def table():
    frame = customers(300).rename(columns={"spend": HOSTILE})
    frame = frame.replace({"churn": {"yes": HOSTILE}, "plan": {"basic": HOSTILE}})
    return frame, None, {"target": "churn"}, {"subgroup": "plan"}


def values():
    frame, _, _, further = table()
    return frame, None, {"target": [HOSTILE, "churn"]}, further


def images():
    pictures, labels = squares(80)
    return pictures, np.where(labels, HOSTILE, "no"), {"grid": 4}, {}


def signals():
    x, labels, _ = beats(60)
    return x, np.where(labels == "spike", HOSTILE, "no"), {"kind": "signal", "glance": 4, "rate": 20}, {}


def texts():
    frame = reviews(100)
    frame = frame.assign(text=frame["text"] + " " + HOSTILE).replace({"mood": {"positive": HOSTILE}})
    return frame, None, {"text": "text", "target": "mood"}, {}


def assert_sound(page):
    assert HOSTILE in page.locator("body").text_content()
    assert page.locator("img[src=x]").count() == 0
    assert_readable(page)


@pytest.mark.parametrize(
    ("data", "method"),
    [
        (table, "stepwise"),
        pytest.param(values, "realx", marks=pytest.mark.slow),
        pytest.param(table, "senn", marks=pytest.mark.slow),
        (images, "stepwise"),
        pytest.param(images, "senn", marks=pytest.mark.slow),
        pytest.param(signals, "stepwise", marks=pytest.mark.slow),
        (texts, "realx"),
        pytest.param(texts, "senn", marks=pytest.mark.slow),
        pytest.param(texts, "attention", marks=pytest.mark.slow),
    ],
)
def test_a_report_and_its_explanations(visit, tmp_path, data, method):
    x, y, roles, further = data()
    model = tellwhy.fit(x, y, method=method, keep=2, epochs=1, **roles)
    audit = tellwhy.audit(x, {HOSTILE: model}, y=y, epochs=1, **further)
    audit.save(tmp_path)
    page = visit(tmp_path / "report.html")
    opening = page.locator("body").inner_text()
    assert audit.verdict in opening and "Next step" in opening and "nats" not in opening
    assert_sound(page)
    explanations = model.explain(x[:3])
    explanations.save(tmp_path / "rows.html")
    assert_sound(visit(tmp_path / "rows.html"))
    explanations.save(tmp_path / "rows.svg")
    assert any(HOSTILE[:12] in text for text in ElementTree.parse(tmp_path / "rows.svg").getroot().itertext())


def test_a_comparison(visit, tmp_path):
    frame, _, roles, _ = table()
    tellwhy.compare(frame, methods="l2x,realx", keep=2, epochs=1, **roles).save(tmp_path)
    page = visit(tmp_path / "report.html")
    assert_sound(page)
    assert page.get_by_text("All features").count() > 0


@pytest.mark.slow
def test_a_verdict_on_scores_opens_with_its_caveat_and_its_line_and_the_examples_show_their_values(visit, tmp_path):
    x = np.random.default_rng(0).normal(size=(1600, 4))
    y = x[:, 0] > 0
    scores = np.where(y[:, None], [0, 0, -7.25, 0], [0, 0, 0, 3.5])  # Which column is shown tells the label.
    audit = tellwhy.audit(x, y=y, split=np.resize(["train", "test"], 1600), scores={"SHAP": scores}, keep=1, epochs=8)
    audit.save(tmp_path)
    page = visit(tmp_path / "report.html")
    card, test = page.locator(".verdict").inner_text(), audit["explanations"]["SHAP"]["leak_test"]
    assert "Not as it stands." in card and "explain with `teacher`" in card
    assert card.index("not say whether the scores themselves") < card.index("Decided by") < card.index("Leak test")
    line = float(re.search(r"Above ([\d.]+)% is a fail", card)[1]) / 100
    assert line == pytest.approx(test["fail_above"] / audit["gain"]["value"], abs=0.02)
    assert set(page.locator("td.kept").all_inner_texts()) == {"−7.25", "+3.5"}


def test_overviews_of_a_table_and_of_pictures(visit, tmp_path):
    frame = table()[0]
    found = tellwhy.overview(
        frame, lambda rows: rows["plan"] == HOSTILE, target="churn", subgroup="region", calls=20_000
    )
    found.save(tmp_path / "table")
    assert_sound(visit(tmp_path / "table" / "report.html"))
    pictures = squares(120)[0]
    tellwhy.overview(pictures, lambda x: x[:, 8:16, 8:16].mean((1, 2)) > 125, grid=4, calls=6000).save(
        tmp_path / "images"
    )
    page = visit(tmp_path / "images" / "report.html")
    assert page.locator(".map .legend").count() > 0
    assert_readable(page)
