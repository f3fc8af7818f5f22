"""The reader's page in headless browsers, against a real server."""

import io
import json
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser import LAPTOP, PHONE, TABLET, assert_readable, browser, in_firefox, visit  # noqa: F401
from PIL import Image
from playwright.sync_api import expect
from samples import beats
from study.studies import METHODS, PRIVATE, SCRIPT, Pictures, Text, behind_a_prefix, material, query, running

from tellwhy.data.signals import Record
from tellwhy.fitted.networks.signal.units import TensorWindows
from tellwhy.modalities.signal.encoder import SignalInputs
from tellwhy.study import results
from tellwhy.study.building import create

# ruff: noqa: F811
expect.set_options(timeout=60_000)


def begin(visit, link, size=LAPTOP):
    page = visit(link, size)
    page.get_by_role("button", name="Got it").click()
    return page


def at(page, place):
    expect(page.locator("#place")).to_contain_text(place)


def rank(page, keys):
    page.keyboard.type(keys)
    page.keyboard.press("Enter")


def lose_the_next_reply(page):
    """The request still reaches the server."""
    page.evaluate("""() => {
      const real = fetch;
      window.fetch = async (...request) => {
        window.fetch = real;
        await real(...request);
        throw new TypeError("The reply was lost.");
      };
    }""")


def double_click(locator):
    if not in_firefox(locator.page):
        return locator.dblclick()
    box = locator.bounding_box()
    middle = {"clientX": box["x"] + box["width"] / 2, "clientY": box["y"] + box["height"] / 2}
    return locator.dispatch_event("dblclick", middle)


def saved(study):
    rows = query(study, "SELECT page, ranks, none_adequate FROM answers ORDER BY page, revision")
    return [(page, json.loads(ranks), none_adequate) for page, ranks, none_adequate in rows]


def test_a_whole_study_by_mouse_and_keyboard_from_link_to_report(visit, tmp_path):
    hostile = replace(material(methods=(SCRIPT, *METHODS[1:])), classes=[SCRIPT] * 60)
    study = create(hostile, tmp_path / "heart.study", cases=3, readers=[SCRIPT, "simulated"], question=SCRIPT)

    def methods(page):
        """Which method each candidate is, from the first cell that it highlights."""
        return page.locator(".candidate").evaluate_all("all => all.map(one => one.querySelector('.kept').rowIndex)")

    with running(study) as (_, (first, second)):
        page = begin(visit, first)
        expect(page.locator("#question")).to_have_text(SCRIPT)
        assert page.locator("th, td").all_text_contents()[:6] == [
            SCRIPT,
            page.locator("td").first.inner_text(),
            "c1",
            SCRIPT,
            "c2",
            "",
        ]
        assert [word for word in PRIVATE if word in page.content()] == []
        rank(page, "1")
        expect(page.locator("#summary")).to_have_text("Still to rank: B, C")
        page.keyboard.press("Backspace")
        for number in 1, 2:  # The first method wins, and the others tie.
            at(page, f"Case {number} of 3")
            rank(page, "".join("2" if method else "1" for method in methods(page)))
        at(page, "Case 3 of 3")
        page.close()

        page = visit(first)  # Another day.
        at(page, "Case 3 of 3")
        expect(page.locator("#count")).to_contain_text("2 saved")
        page.keyboard.type("c3p")
        at(page, "Case 2 of 3")
        expect(page.locator("#pages button").last).to_have_attribute("aria-label", "Case 3, unsaved")
        assert page.locator(".ranks [aria-pressed=true]").all_inner_texts() == [
            "2" if m else "1" for m in methods(page)
        ]
        page.keyboard.press("Enter")
        expect(page.locator("#summary")).to_have_text("Still to rank: A, B")
        rank(page, "".join("2" if method else "1" for method in methods(page)))
        expect(page.locator("#done")).to_be_visible()

        page = begin(visit, second, TABLET)
        page.get_by_role("button", name="Evidence only").click()
        assert page.locator(".candidate tr:visible").count() == 3 * 4
        assert page.evaluate("[document.body, document.querySelector('main')].every(n => n.scrollWidth <= innerWidth)")
        for number in 1, 2:
            at(page, f"Case {number} of 3")
            for candidate, method in zip(page.locator(".candidate").all(), methods(page), strict=True):
                candidate.get_by_role("button", name=f"Rank {method + 1}").click()
            page.get_by_role("button", name="Save and continue").dblclick()
        at(page, "Case 3 of 3")
        page.get_by_label("None is adequate").check()
        page.keyboard.press("Enter")
        expect(page.locator("#done")).to_be_visible()

    found = results(study, tmp_path / "out")
    assert found["finished"] and len(saved(study)) == 6
    assert [method["rank"]["value"] for method in found["methods"].values()] == pytest.approx(
        [7 / 6, 13.5 / 6, 15.5 / 6]
    )
    report = visit(tmp_path / "out" / "report.html")
    assert report.locator("#ranks tbody tr").first.locator("th, td").all_inner_texts()[:2] == [SCRIPT, "1.17 (0.17)"]
    assert report.locator("#classes tbody th").inner_text() == report.locator("q").inner_text() == SCRIPT
    assert "Repeats are left out" in report.locator("main").inner_text()
    assert_readable(report)


@pytest.mark.slow
def test_a_killed_server_a_lost_reply_and_two_tabs_lose_nothing(visit, tmp_path):
    study = create(material("text"), tmp_path / "s", cases=4, readers=1)
    with running(study) as (_, (link,)):
        page, other = begin(visit, link), begin(visit, link)
    rank(page, "123")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    at(page, "Case 1 of 4")

    with running(study, urlsplit(link).port) as (_, links):
        assert links == [link]
        page.get_by_role("button", name="Try again").click()
        at(page, "Case 2 of 4")
        expect(page.get_by_role("alert")).to_be_hidden()

        lose_the_next_reply(page)
        rank(page, "113")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")
        page.keyboard.press("Enter")
        at(page, "Case 3 of 4")
        assert saved(study) == [(1, [1, 2, 3], 0), (2, [1, 1, 3], 0)]

        rank(other, "321")
        expect(other.get_by_role("alert")).to_contain_text("another tab: A, then B, then C")
        other.get_by_role("button", name="Keep that answer").click()
        expect(other.locator("#summary")).to_have_text("A = B, then C · saved")
        other.keyboard.press("Enter")
        at(other, "Case 3 of 4")
        rank(page, "n")
        at(page, "Case 4 of 4")
        rank(other, "222")
        other.get_by_role("button", name="Replace it").click()
        at(other, "Case 4 of 4")
        assert saved(study)[2:] == [(3, None, 1), (3, [2, 2, 2], 0)]

        other.keyboard.press("p")  # A change that arrives unconfirmed, and is then undone, must not pass for saved.
        at(other, "Case 3 of 4")
        lose_the_next_reply(other)
        rank(other, "1")
        expect(other.get_by_role("alert")).to_contain_text("Not saved")
        rank(other, "a2")
        other.get_by_role("button", name="Replace it").click()
        at(other, "Case 4 of 4")
        assert saved(study)[4:] == [(3, [1, 2, 2], 0), (3, [2, 2, 2], 0)]

        # Spans count code points, so the words after an emoji must not slip.
        words = Text().words(query(study, "SELECT row FROM cases JOIN trials USING (number) WHERE page = 4")[0][0])
        assert page.locator(".view").all_text_contents() == [" ".join(words)] * 4
        assert sorted(page.locator("mark:first-of-type").all_text_contents()) == sorted(words[:3])
        page.keyboard.press("v")
        assert not any(words[5] in text for text in page.locator(".candidate .view").all_inner_texts())
    assert all(error.startswith("Failed to load resource") for error in visit.errors)
    visit.errors.clear()


def light(page, grid=4):
    """The mean grey at the middle of each patch of candidate B."""
    shot = Image.open(io.BytesIO(page.locator(".candidate svg").nth(1).screenshot())).convert("L")
    return np.asarray(shot.resize((3 * grid, 3 * grid), Image.Resampling.BOX))[1::3, 1::3]


def mask_of_b(study, pictures):
    ((row, layout),) = query(study, "SELECT row, methods FROM cases JOIN trials USING (number)")
    return pictures.masks[METHODS[json.loads(layout)[1]]][row - 100].reshape(4, 4)


class FullSize(Pictures):
    """As large as a chest X-ray."""

    def original(self, row):
        return super().original(row).resize((2560, 2048))

    def describe(self, rows, units):
        return {"unit": units, "box": super().describe(rows, units)["box"] * [40, 64, 40, 64]}


def test_a_full_size_image_is_shown_with_its_mask_and_ranked(visit, tmp_path):
    pictures = replace(material("image"), inputs=FullSize())
    study = create(pictures, tmp_path / "s", cases=1, readers=1)
    with running(study) as (_, (link,)):
        page = begin(visit, link)
        size = """async (one) => {
          const image = Object.assign(new Image(), { src: one.getAttribute("href") });
          await image.decode();
          return [image.naturalWidth, image.naturalHeight];
        }"""
        assert page.locator("svg image").first.evaluate(size) == [2560, 2048]
        assert np.array_equal(light(page) > 190, mask_of_b(study, pictures))
        rank(page, "123")
        expect(page.locator("#done")).to_be_visible()
    assert saved(study) == [(1, [1, 2, 3], 0)]


@pytest.mark.slow
def test_the_pixels_on_screen_follow_the_mask_in_every_view(visit, tmp_path):
    pictures = material("image")
    study = create(pictures, tmp_path / "s", cases=1, readers=1)
    mask = mask_of_b(study, pictures)

    with running(study) as (_, (link,)):
        page = begin(visit, link)
        overlay = light(page)
        assert np.array_equal(overlay > 190, mask) and overlay.min() > 90
        page.keyboard.press("o")
        assert light(page).min() > 190
        page.keyboard.press("v")
        only = light(page)
        assert np.array_equal(only > 190, mask) and len(set(only[~mask])) == 1

        def windows():
            boxes = page.locator("svg").evaluate_all("all => all.map(one => one.getAttribute('viewBox'))")
            assert len(set(boxes)) == 1
            return [float(number) for number in boxes[0].split()]

        double_click(page.locator("svg").first)
        assert windows() == pytest.approx([16, 8, 32, 16], abs=0.3)
        assert np.array_equal(light(page, 2) > 190, mask[1:3, 1:3])
        page.locator("svg").first.drag_to(page.locator("svg").last)
        assert windows() == pytest.approx([0, 8, 32, 16], abs=0.3)
        page.keyboard.press("0")
        assert windows() == [0, 0, 64, 32]


def test_the_fixture_notices_errors_dialogs_and_requests_beyond_the_file(visit, tmp_path):
    (tmp_path / "page.html").write_text('<img src="beside.png"><script>alert("hello"); missing()</script>')
    page = visit(tmp_path / "page.html")
    assert in_firefox(page) or visit.outside == [(tmp_path / "beside.png").resolve().as_uri()]
    assert all(any(word in error for error in visit.errors) for word in ("hello", "missing"))
    visit.outside.clear()
    visit.errors.clear()


@pytest.mark.slow
def test_a_signal_is_drawn_in_seconds_with_its_kept_windows_and_nothing_else_on_request(visit, tmp_path):
    records = list(map(Record, beats(160)[0]))
    inputs = SignalInputs(records, TensorWindows(5, 80, (SCRIPT, "V1"), rate=10))
    study = create(replace(material(), kind="signal", inputs=inputs), tmp_path / "s", cases=2, readers=1)
    with running(study) as (_, (link,)):
        page = begin(visit, link)
        first = page.locator(".candidate").first
        expect(first.locator("text").first).to_contain_text(SCRIPT)
        assert first.locator(".band").get_attribute("d").count("z") == 4 and first.locator(".line").count() == 2
        assert first.locator("text").last.text_content() == "seconds"
        page.get_by_role("button", name="Evidence only").click()
        expect(first.locator(".cover")).to_have_css("fill", "rgb(255, 255, 255)")
        rank(page, "123")
        at(page, "Case 2 of 2")


FIVE = (*METHODS, "method-kite", "method-owl")


@pytest.mark.slow
def test_larger_enlarges_and_nothing_is_saved_before_every_candidate_was_on_screen(visit, tmp_path):
    study = create(material("image", methods=FIVE), tmp_path / "s", cases=3, readers=1)
    with running(study) as (_, (link,)):
        page = begin(visit, link, PHONE)
        rank(page, "n")
        expect(page.locator("#summary")).to_contain_text("Still to look at: ")
        assert saved(study) == []
        while "Still" in page.locator("#summary").inner_text():
            page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        at(page, "Case 2 of 3")

        for size in LAPTOP, TABLET:
            page.set_viewport_size({"width": size[0], "height": size[1]})
            usual = page.locator(".marked svg").bounding_box()["width"]
            page.keyboard.press("l")
            page.locator("#letters").get_by_text("E").click()
            assert page.locator(".marked svg").bounding_box()["width"] > 2 * usual
            assert page.locator(".candidate:visible h2").all_inner_texts() == ["E"]
            assert page.locator("#case").evaluate("one => one.scrollHeight <= one.clientHeight")
            page.keyboard.press("l")


@pytest.mark.slow
def test_retyping_revising_the_bar_by_keyboard_and_a_reload_behind_a_prefix(visit, tmp_path):
    study = create(material("text"), tmp_path / "s", cases=55, readers=1)
    with behind_a_prefix(study, "/radiology/round-1") as link:
        page = begin(visit, link.removesuffix("/"))
        rank(page, "123321")
        at(page, "Case 2 of 55")
        page.keyboard.type("123")
        page.keyboard.press("Backspace")
        expect(page.locator("#summary")).to_have_text("Still to rank: C")
        rank(page, "1")
        at(page, "Case 3 of 55")

        for key in "j", "End", "ArrowUp", "ArrowLeft", "Enter":
            page.keyboard.press(key)
        at(page, "Case 44 of 55")
        for key in "j", "Home", "Enter":
            page.keyboard.press(key)
        at(page, "Case 1 of 55")
        rank(page, "213")
        at(page, "Case 3 of 55")
        assert saved(study) == [(1, [3, 2, 1], 0), (1, [2, 1, 3], 0), (2, [1, 2, 1], 0)]

        page.route("**/cases/3", lambda route: route.abort(), times=1)
        rank(page, "312")
        expect(page.get_by_role("alert")).to_contain_text("Not saved")
        page.reload()
        expect(page.locator("#summary")).to_have_text("B, then C, then A · not saved yet")
        page.keyboard.press("Enter")
        at(page, "Case 4 of 55")
        assert saved(study)[-1] == (3, [3, 1, 2], 0)
    assert all(error.startswith("Failed to load resource") for error in visit.errors)
    visit.errors.clear()


def test_a_hidden_highlight_is_not_seen_and_backspace_clears_what_was_clicked(visit, tmp_path):
    study = create(material("image"), tmp_path / "s", cases=2, readers=1)
    with running(study) as (_, (link,)):
        page = begin(visit, link)
        summary, (_, second, third) = page.locator("#summary"), page.locator(".candidate").all()
        page.keyboard.type("123")
        third.get_by_role("button", name="Rank 1").click()
        page.keyboard.press("Backspace")
        expect(summary).to_have_text("Still to rank: C")
        page.keyboard.press("Backspace")
        expect(summary).to_have_text("Still to rank: C")
        page.keyboard.type("3")
        second.locator("h2").click()
        page.keyboard.press("Backspace")
        expect(summary).to_have_text("Still to rank: B")

        page.keyboard.type("2l")  # One at a time, so that the next case's B and C are not on screen at first.
        page.keyboard.press("Enter")
        at(page, "Case 2 of 2")
        page.keyboard.type("o123")
        expect(summary).to_have_text("Still to look at: B, C")
        page.keyboard.press("Enter")
        expect(page.locator("#hide")).to_have_attribute("aria-pressed", "false")
        expect(summary).to_have_text("Still to look at: C")
        assert saved(study) == [(1, [1, 2, 3], 0)]


def test_going_back_asks_before_a_change_and_a_restart_on_any_port_keeps_the_links(visit, tmp_path):
    study = create(material(), tmp_path / "s", cases=3, readers=1)
    with running(study) as (_, (link,)):
        page = begin(visit, link)
        for number in 2, 3:
            rank(page, "123")
            at(page, f"Case {number} of 3")
        for choice, answers in ("Keep the saved answer", 2), ("Save the change", 3):
            page.locator("#pages button").nth(1).click()
            at(page, "Case 2 of 3")
            page.keyboard.type("3p")
            expect(page.get_by_role("alert")).to_contain_text("saved answer from “A, then B, then C”")
            assert len(saved(study)) == 2
            page.get_by_role("button", name=choice).click()
            at(page, "Case 1 of 3")
            assert len(saved(study)) == answers
        page.locator("#pages button").last.click()
        at(page, "Case 3 of 3")
    rank(page, "321")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    with running(study) as (_, links):
        assert links == [link]
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#done")).to_be_visible()
        with running(study) as (_, others):
            assert others != links, "the port is taken"
    assert saved(study)[-1] == (3, [3, 2, 1], 0)
    assert all(error.startswith("Failed to load resource") for error in visit.errors)
    visit.errors.clear()
