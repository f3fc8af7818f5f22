"""What an overview says of subgroups, and how its page reads."""

# ruff: noqa: F811
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from browser import PHONE, assert_readable, browser, visit  # noqa: F401
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import tellwhy

ROW = np.arange(1000)
WOMAN = ROW < 500
TABLE = pd.DataFrame(
    {
        "gender": np.where(WOMAN, "Female", "Male"),
        "part_time": np.where(WOMAN, 79, 19) > ROW % 100,
        "tenure": np.random.default_rng(0).normal(size=1000),
        "region": np.array(["north", "south", "east", "west", "islands"])[ROW // 100 % 5],
    }
)
FLAGGED = pd.Series((ROW % 100 < 19) * 1, name="flagged")


def by_proxy(rows):
    return np.where(rows["part_time"], 0.9, 0.1)


@pytest.fixture(scope="module")
def found():
    return tellwhy.overview(TABLE, by_proxy, y=FLAGGED, subgroup=["gender", "region"], calls=30_000)


def test_each_group_has_its_rates_its_ratio_and_its_errors(found):
    women, men = found["subgroups"]["gender"].values()
    figures = [group["decisions"]["1"] for group in (women, men)]
    assert [one["rate"]["value"] for one in figures] == pytest.approx([0.79, 0.19])
    assert [one["ratio"]["value"] for one in figures] == pytest.approx([79 / 19, 19 / 79])
    assert [one["false_positive_rate"]["value"] for one in figures] == pytest.approx([60 / 81, 0])
    assert [one["false_negative_rate"]["value"] for one in figures] == [0, 0]
    assert [group["error_rate"]["value"] for group in (women, men)] == pytest.approx([0.6, 0])
    assert figures[0]["differs"] == figures[1]["differs"] == ["rate", "false_positive_rate"]
    assert found["differences"][0].startswith(
        "Where gender is Female, the model decides flagged = 1 for 79% (75% to 82%)"
    )
    assert "a ratio of 4.16" in found["differences"][0] and repr(found).startswith("The model decides flagged = 1")


def test_the_proxy_is_named_and_accounts_for_the_whole_gap(found):
    own = found["subgroups"]["gender"]["Female"]["decisions"]["1"]
    (proxy,) = own["columns"]
    assert proxy["unit"] == "part_time" and proxy["gap"] == pytest.approx(own["score_gap"])
    assert proxy["gap"]["value"] == pytest.approx(0.6 * 2 * logit(0.9), abs=0.5)
    assert found["differences"][1].endswith("So part_time may act as a proxy for gender.")


def test_the_gap_says_how_many_rows_it_was_measured_on(found):
    ours, theirs = (group["decisions"]["1"]["score_gap_rows"] for group in found["subgroups"]["gender"].values())
    assert ours == {"group": theirs["others"], "others": theirs["group"]} and 2 <= ours["group"] <= WOMAN.sum()
    assert found["differences"][1].startswith("In {group} rows of that group and {others} others".format(**ours))
    assert "measured on {group} of them and {others} others".format(**ours) in found._repr_html_()


def test_equal_rates_are_not_called_fair(found):
    assert not any("region" in sentence for sentence in found["differences"])
    assert found["subgroup_summaries"]["region"].endswith("nor show that the groups are treated alike.")


def test_a_model_that_flags_every_woman_and_no_man(tmp_path):
    found = tellwhy.overview(TABLE, lambda rows: (rows["gender"] == "Female") * 0.9, subgroup="gender", calls=20_000)
    found.save(tmp_path)
    assert "for 100% (99% to 100%) of rows, against 0% (0% to 1%) where it is Male: a ratio of over 1" in repr(found)
    assert found["differences"][1].endswith("The model reads gender itself.")


@pytest.mark.parametrize("column", [np.zeros(1000), ROW == 7])
def test_one_group_and_a_group_of_one_row(column, tmp_path):
    found = tellwhy.overview(TABLE, by_proxy, y=FLAGGED, subgroup=column, calls=20_000)
    found.save(tmp_path)
    assert found["differences"] == []


@pytest.mark.parametrize("declared", [True, False])
def test_a_column_that_the_model_does_not_read_leaks_no_value(declared, tmp_path):
    table = TABLE.assign(ssn=[f"SSN-{row}" for row in ROW])
    steps = make_column_transformer(("passthrough", ["part_time", "tenure"])), LogisticRegression()
    model = make_pipeline(*steps).fit(table, table["part_time"]) if declared else by_proxy
    tellwhy.overview(table, model, calls=20_000).save(tmp_path)
    assert not any("SSN-" in file.read_text() for file in tmp_path.iterdir())
    units = [unit["unit"] for unit in json.loads((tmp_path / "overview.json").read_text())["units"]]
    assert ("ssn" in units) != declared


def test_the_page_leads_with_the_groups_and_fits_a_phone(found, visit, tmp_path):
    found.save(tmp_path)
    page = visit(tmp_path / "report.html", PHONE)
    assert page.locator("h1").inner_text() == "What your model relies on to predict flagged"
    headings = page.locator("h2").all_inner_texts()
    assert headings[:2] == ["Decisions by group", "Column importance"]
    links = page.locator("nav a").all()
    assert [page.locator(link.get_attribute("href")).inner_text() for link in links] == headings
    assert page.locator("table.rates td.kept").first.inner_text().startswith("79%")
    assert "No group is shown to differ" not in page.content()
    assert_readable(page)
    assert (
        page.locator(".scroll").evaluate_all("all => all.filter(one => one.scrollWidth > one.clientWidth).length") == 0
    )


def test_bars_keep_their_proportions_on_a_phone(visit, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=["a_rather_long_name_" * 2, "b", "c"])
    found = tellwhy.overview(table, lambda rows: rows @ np.array([10, 8, 2]), task="regression", calls=20_000)
    found.save(tmp_path)
    bars = visit(tmp_path / "report.html", PHONE).locator(".bar").all()
    widths, sizes = (
        [bar.bounding_box()["width"] for bar in bars],
        [one["importance"]["value"] for one in found["units"]],
    )
    assert np.divide(widths, widths[0]) == pytest.approx(np.divide(sizes, sizes[0]), abs=0.02)
    assert widths[0] > 60 and bars[0].bounding_box()["x"] + widths[0] <= PHONE[0]


def test_one_odd_row_does_not_take_the_lead():
    table = TABLE.assign(gender=TABLE["gender"].mask(ROW == 0, "Other"))
    summary = tellwhy.overview(table, by_proxy, subgroup="gender", calls=20_000)["subgroup_summaries"]["gender"]
    assert "79% of the 499 rows where gender is Female, and 19% of the 500 where it is Male" in summary


def test_a_pickle_has_the_page_and_not_the_model(found):
    again = pickle.loads(pickle.dumps(found))
    assert dict(again) == dict(found) and again._repr_html_() == found._repr_html_()
