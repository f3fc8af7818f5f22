"""Every kind of report and page of explanations opens offline with no error, and users' text stays text."""

# ruff: noqa: F811
import numpy as np
import pytest
from browser import TABLET, chromium, visit  # noqa: F401
from samples import customers, reviews, squares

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


def texts():
    frame = reviews(100)
    frame = frame.assign(text=frame["text"] + " " + HOSTILE).replace({"mood": {"positive": HOSTILE}})
    return frame, None, {"text": "text", "target": "mood"}, {}


def assert_sound(page):
    assert HOSTILE in page.locator("body").text_content()
    assert page.locator("img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth"), "it scrolls sideways"


@pytest.mark.parametrize(
    ("data", "method"),
    [
        (table, "stepwise"),
        (values, "realx"),
        (table, "senn"),
        (images, "stepwise"),
        (images, "senn"),
        (texts, "realx"),
        (texts, "senn"),
        (texts, "attention"),
    ],
)
def test_a_report_and_its_explanations(visit, tmp_path, data, method):
    x, y, roles, further = data()
    model = tellwhy.fit(x, y, method=method, keep=2, epochs=1, **roles)
    audit = tellwhy.audit(x, {HOSTILE: model}, y=y, epochs=1, **further)
    audit.save(tmp_path)
    page = visit(tmp_path / "report.html", TABLET)
    assert_sound(page)
    assert audit.verdict in page.locator("body").inner_text()
    model.explain(x[:5]).save(tmp_path / "rows.html")
    assert_sound(visit(tmp_path / "rows.html", TABLET))


def test_a_comparison(visit, tmp_path):
    frame, _, roles, _ = table()
    tellwhy.compare(frame, methods="l2x,realx", keep=2, epochs=1, **roles).save(tmp_path)
    page = visit(tmp_path / "report.html")
    assert_sound(page)
    assert page.get_by_text("All features").count() > 0
