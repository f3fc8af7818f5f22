"""The page of explanations as a list to work with, in a browser."""

# ruff: noqa: F811
import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
from browser import assert_readable, browser, visit  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect
from samples import customers, manifest

import tellwhy
from tellwhy.modalities.table.view import TableView
from tellwhy.reports.wording import whole_words
from tellwhy.results.writing import write

FRAME = customers(330).assign(customer=[f"C-{n * 37 % 1000}" for n in range(330)])


@pytest.fixture(scope="module")
def model():
    return tellwhy.fit(FRAME, target="churn", id="customer", keep=2, method="realx", epochs=2)


def rows_on(page, expected):
    """The first page of the list is those rows, in that order, and it counts them all."""
    names = [re.compile(rf"^Row {row} ·") for row in expected[:25]]
    expect(page.locator(".row .who")).to_have_text(names)
    expect(page.locator(".found")).to_contain_text(f"of {len(expected)}")


def test_every_row_can_be_found_ordered_filtered_and_opened(model, visit, tmp_path):
    write(model.explain_in_pieces(FRAME, rows=100, full=True), tmp_path / "page.html")
    records, page = list(model.explain(FRAME, full=True)), visit(tmp_path / "page.html")
    chances = np.array([record["probabilities"]["yes"] for record in records])
    wrong = [record["row"] for record in records if record["prediction"] != FRAME.churn[record["row"]]]
    assert f"wrong in {len(wrong)} of the 330" in page.locator("main").inner_text()
    rows_on(page, range(330))
    page.get_by_role("button", name="Later").click()
    expect(page.locator(".row .who").first).to_contain_text("Row 25 ")

    page.get_by_label("Search").fill(FRAME.customer[329].lower())
    expect(page.locator(".row .who").first).to_have_text(f"Row 329 · {FRAME.customer[329]}")
    page.get_by_label("Search").fill(f"{FRAME.joined[200]} {FRAME.spend[200]}")
    expect(page.locator(".row[open] .card")).to_contain_text(records[200]["evidence"][0]["unit"])
    page.get_by_label("Search").fill("no such thing")
    expect(page.locator(".found")).to_have_text("Nothing matches.")
    page.get_by_label("Search").fill("")

    page.locator("[name=flags]").select_option("wrong")
    rows_on(page, wrong)
    page.locator("[name=order]").select_option("-value")
    rows_on(page, sorted(wrong, key=lambda row: -float(f"{chances[row]:.6g}")))
    page.locator("[name=order]").select_option("")
    page.locator("[name=flags]").select_option("")
    page.locator("[name=answer]").select_option("yes")
    page.locator("[name=high]").fill("70")
    unit = records[0]["evidence"][0]["unit"]
    page.locator("[name=units]").select_option(label=unit)
    keeps = [unit in [entry["unit"] for entry in record["evidence"]] for record in records]
    rows_on(page, np.flatnonzero((chances > 0.5) & (chances <= 0.7) & keeps).tolist())


def test_past_its_limit_a_page_keeps_the_wrong_and_then_the_doubtful_and_says_so(model, tmp_path, monkeypatch, said):
    records = list(model.explain(FRAME))
    wrong = np.array([record["prediction"] for record in records]) != FRAME.churn.to_numpy()
    doubt = np.array([min(record["probabilities"].values()) for record in records])
    most = int(wrong.sum()) + 7
    monkeypatch.setattr(TableView, "page_rows", lambda view, units: most)
    (tmp_path / "rows.csv").write_text(FRAME.to_csv(index=False))
    write(model.explain_in_pieces(tmp_path / "rows.csv", rows=50), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    held = {int(row) for row in re.findall(r'"Row (\d+) ', page)}
    assert held == {*np.flatnonzero(wrong), *np.argsort(np.where(wrong, 1, -doubt))[:7]}
    assert f"holds {most} of these 330 rows" in page and "no fair sample" in page and "most worth a look" in said[-1]


def test_reasons_that_do_not_hold_and_a_teachers_errors_are_filters(visit, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=list("abc"))
    frame = frame.assign(id=[f"r{n}" for n in range(40)], label=frame.a > 0)
    found = tellwhy.explain(frame, lambda rows: (rows.a > 0) & (rows.b > 0), keep=1, id="id", target="label")
    found.save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    page.locator("[name=flags]").select_option("unheld")
    rows_on(page, [record["row"] for record in found if not record["held"]])
    page.locator("[name=flags]").select_option("wrong")
    rows_on(page, np.flatnonzero((frame.a > 0) & (frame.b <= 0)).tolist())
    assert_readable(page)


def test_a_full_size_picture_is_unmarked_beside_its_evidence_and_a_skipped_one_has_a_card(visit, tmp_path):
    table = manifest(tmp_path, 24, side=64)
    model = tellwhy.fit(table, image="image", target="finding", grid=4, keep=2, size=16, epochs=1)
    Image.new("L", (2500, 2048), 180).save(tmp_path / "0.png")
    (tmp_path / "1.png").write_text("no image")
    model.explain(table, skip_unreadable=True).save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    large, skipped = page.locator(".row").first, page.locator(".row").nth(1)
    assert page.locator(".row").count() == 24 and "0.png" in large.inner_text()
    expect(large.locator(".truth")).to_contain_text("no")
    skipped.locator("summary").click()
    assert "1.png" in skipped.inner_text() and "not a PNG" in skipped.inner_text()

    large.locator("summary").first.click()
    original, marked = large.locator(".card .picture").first, large.locator(".card .picture").nth(1)
    plain, veiled = (
        np.asarray(Image.open(io.BytesIO(one.screenshot())).convert("RGB"), int)[4:-4, 4:-4]
        for one in (original, marked)
    )
    kept = model.explain(table, skip_unreadable=True).masks()[0].mean()
    assert np.abs(plain - 180).max() <= 2 and 0.7 * kept < (np.abs(veiled - 180).max(2) <= 2).mean() <= kept
    stored = page.locator(large.locator("use").first.get_attribute("href")).get_attribute("href")
    assert Image.open(io.BytesIO(base64.b64decode(stored.partition(",")[2]))).size == (1024, 839)
    assert_readable(page)


def test_a_long_text_is_folded_between_words_and_opens_whole(visit, tmp_path):
    text = "superb " + " ".join(f"word{n}" for n in range(400))
    found = tellwhy.explain([text], lambda texts: ["superb" in one for one in texts], background=["a dull film"] * 9)
    found.save(tmp_path / "page.html")
    passage = visit(tmp_path / "page.html").locator(".passage")
    before, after = re.split(r"… [\d,]+ more characters …", passage.inner_text())
    assert set((before + after).split()) < set(text.split())
    passage.locator("summary").click()
    assert passage.inner_text().split() == text.split()


def test_a_notebook_gets_ten_rows_and_no_script(model):
    cell = model.explain(FRAME)._repr_html_()
    assert cell.count('<details class="row"') == 10 and "<script" not in cell and "330 rows" in cell


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text("ab \n", max_size=30), st.integers(1, 12), st.booleans())
def test_a_cut_falls_between_words_where_there_is_a_space(text, most, last):
    cut = whole_words(text, most, last=last)
    text, cut = (text[::-1], cut[::-1]) if last else (text, cut)
    assert text.startswith(cut) and len(cut) <= most
    if len(text) > most and re.search(r"\s", text[: most + 1]):
        assert text[len(cut)].isspace() or cut[-1].isspace()


@pytest.mark.parametrize(
    ("labels", "classes"), [([0, 1], ["low", "high"]), ([False, True], []), (["Low", "HIGH"], ["low", "high"])]
)
def test_a_teachers_errors_are_counted_however_the_labels_are_spelt(labels, classes):
    frame = pd.DataFrame({"a": np.linspace(-1, 1, 30), "label": [labels[0]] * 12 + [labels[1]] * 18})
    found = tellwhy.explain(frame, lambda rows: np.eye(2)[(rows.a > 0).astype(int)], target="label", classes=classes)
    assert "wrong in 3 of the 30" in found._repr_html_()
