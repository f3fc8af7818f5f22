import json
from types import SimpleNamespace

import pytest
from browser import PHONE, assert_readable, browser, visit  # noqa: F401
from toy_language import STORED, pairs

import tellwhy
from tellwhy.reports.render import page as whole_page
from tellwhy.reports.render import render

HOSTILE = '</script><img/src=x/onerror=alert(1)> "{{7*7}}'


@pytest.fixture(scope="module")
def explained():
    return tellwhy.load(STORED).explain(["kato nigra wa hundo vidas", HOSTILE, ""], attention=True)


def test_a_reader_steps_through_a_program(explained, visit, tmp_path):  # noqa: F811
    explained.save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    card = page.locator(".card").first
    card.locator("path").nth(3).wait_for(state="attached")
    assert card.locator(".target .word").all_inner_texts() == ["black", "cat", "sees", "dog"]

    card.get_by_text("Start", exact=True).click()
    assert (card.locator(".read-head").inner_text(), card.locator("path").count()) == ("kato", 0)
    for _ in range(4):  # SET_MARKER, cat, POP_SRC, JMP_BWD
        card.get_by_text("Next", exact=True).click()
    assert card.locator(".read-head").inner_text() == "nigra"
    shown = card.locator(".target > *").evaluate_all("nodes => nodes.map(node => node.className)")
    assert shown == ["write-head", "marker", "word"]

    card.locator("summary").click()
    card.locator("table").wait_for()
    record, best = explained[0], explained.heads()["follows"]
    assert card.locator(".under-head").count() == len(record["operations"])
    share = record["attention"][best["layer"] - 1][best["head"] - 1][3][1]
    assert int(card.locator("tr.now .under-head").get_attribute("title").split("%")[0]) == pytest.approx(
        100 * share, abs=1
    )

    card.get_by_text("End", exact=True).click()
    assert " ".join(card.locator(".target .word").all_inner_texts()) == record["prediction"]
    assert page.locator(".source").nth(1).inner_text().split() == HOSTILE.split()
    assert "Not translated: empty" in page.locator(".card").last.inner_text()


def test_the_notebook_view_and_the_report_draw_their_links(explained, visit, tmp_path):  # noqa: F811
    (tmp_path / "cell.html").write_text(
        '<meta charset="utf-8"><link rel="icon" href="data:,">' + explained._repr_html_()
    )
    inside = visit(tmp_path / "cell.html").frame_locator("iframe")
    inside.locator("path").first.wait_for(state="attached")
    assert inside.locator(".card").count() == 3

    tellwhy.audit(pairs(50, seed=2), STORED).save(tmp_path / "audit")
    report = visit(tmp_path / "audit" / "report.html")
    report.locator("path").first.wait_for(state="attached")
    assert "pass" in report.locator(".badge").first.inner_text() and report.locator(".board").count() == 5
    assert "POP_SRC moves the read head" in report.locator("main").inner_text()
    assert_readable(report)


def test_in_a_long_sentence_the_word_just_written_stays_in_view_with_its_source(visit, tmp_path):  # noqa: F811
    source = [f"quellwort{n}" for n in range(21)]
    spelt = [op for n in range(21) for op in ("SET_MARKER", f"INSERT(word{n})", "JMP_BWD", "POP_SRC")]
    card = {
        "title": "Reversed",
        "note": None,
        "operations": spelt,
        "data": json.dumps({"words": [], "operations": spelt}),
    }
    words = [f"word{n}" for n in reversed(range(21))]
    links = [(20 - at, at) for at in range(21)]
    card["translation"] = SimpleNamespace(source=source, words=words, links=links, program=spelt, attention=None)
    body = render("fitted/translation/templates/translations.html", cards=[card], total=1, operations=True, heads=None)
    (tmp_path / "page.html").write_text(whole_page("Translations", body), encoding="utf-8")
    page = visit(tmp_path / "page.html", PHONE)
    for word in 0, 9, 20:
        page.locator(".operations li").nth(4 * word + 1).click()
        assert page.locator(".word.fresh").inner_text() == f"word{word}"
        for one in page.locator(".word.fresh"), page.locator(".source .read-head"):
            box = one.bounding_box()
            assert 0 < box["x"] < PHONE[0] - box["width"]
    assert_readable(page)


def test_a_figure_has_a_line_for_each_link(explained):
    (axes,) = explained.plot(0).axes
    assert [list(line.get_ydata()) for line in axes.lines] == explained[0]["links"]
    assert [text.get_text() for text in axes.texts][-4:] == explained[0]["prediction"].split()
