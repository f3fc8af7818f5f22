"""An audit's page never rounds a figure onto its line, and says what its figures and signs mean."""

# ruff: noqa: F811
import numpy as np
import pytest
import torch
from browser import PHONE, assert_readable, browser, visit  # noqa: F401
from scipy.special import expit

import tellwhy
from tellwhy.audits.baselines import Match
from tellwhy.audits.checks import leak
from tellwhy.core.notices import standard_error
from tellwhy.reports import verdicts
from tellwhy.reports.render import interval
from tellwhy.reports.wording import estimate, number


def test_rounding_keeps_a_figure_on_its_side_of_the_line():
    assert estimate({"value": 0.01, "low": 0.002, "high": 0.02496}, ".1%", 0.025) == "1.000% (0.200% to 2.496%)"
    assert estimate({"value": 0.9, "low": 0.85, "high": 0.95}, ".0%", 0.9) == "90% (85% to 95%)"
    assert (
        interval({"value": 0.004, "low": -0.0002, "high": 0.01}, "+.3f") == "+0.0040 <small>−0.0002 to +0.0100</small>"
    )
    assert (number(-0.0002, "+.3f"), number(-1e-17, "+.3f"), number(-0.0002)) == ("−0.000", "+0.000", "0.000")


def test_a_leak_just_under_the_line_does_not_read_as_on_it():
    class Gain:
        nats = 1.0

        def doubt(self, *_):
            return None

    near, none = {"value": 0.01, "low": -0.01, "high": 0.02496}, {"value": 0.0, "low": -0.01, "high": 0.01}
    found = leak.judge(leak.Leak(near, none), leak.Leak(none, none), Gain(), 1000, False, True)
    assert found.verdicts == {"mask_leak": "pass"}
    assert "above 2.496% of the gain" in found.reasons["mask_leak"]


def test_the_rival_without_trees_has_the_networks_score():
    class Scorer:
        headline, y = "auroc", torch.zeros(1, 1)

        def draws(self, output, brief):
            return {"auroc": np.full(5, float(output))}

    match = Match.without_trees(Scorer(), whole=torch.tensor(0.9), networks=torch.tensor(0.6))
    assert [match.figures[key]["value"] for key in ("evaluator", "rival", "difference")] == pytest.approx(
        [0.9, 0.6, 0.3]
    )
    assert match.lost and match.in_words("auroc").endswith("trails itself with them (AUROC 0.600 against 0.900)")


@pytest.mark.parametrize(
    ("command", "keep", "teacher"), [(False, "keep='20%'", "`teacher`"), (True, "--keep 20%", "--teacher")]
)
def test_advice_names_options_as_the_caller_types_them(monkeypatch, command, keep, teacher):
    monkeypatch.setattr(standard_error, "shows_flags", command)
    entry = {"method": "scores", "setting": "10%", "larger_keep": {"keep": "20%", "retained": None}}
    entry |= {"verdicts": {"sufficiency": "fail"}, "reasons": {"sufficiency": ""}}
    given = verdicts.answer({"explanations": {"SHAP": entry}, "units": "columns"}, "SHAP", {})
    assert given.next_step == f"Keep more columns: try {keep}, which is untested, and audit again."
    assert given.caveat.endswith(f"give {teacher} to test it on the model itself.")


def test_it_says_how_many_to_keep_and_examples_show_the_model_and_the_signs(visit, tmp_path):
    x = np.random.default_rng(0).normal(size=(1500, 6))
    scores = x * [3, 3, 0, 0, 0, 0]
    chances = expit(scores.sum(1))
    first = np.tile([2.0, 1, 0, 0, 0, 0], (1500, 1))
    audit = tellwhy.audit(
        x,
        y=np.where(chances > 0.5, "yes", "no"),
        teacher=lambda rows: expit(3 * rows[:, 0] + 3 * rows[:, 1]),
        split=np.resize(["train", "test"], 1500),
        scores={"SHAP": scores, "reversed": -scores, "sizes": first},
        keep=1,
        epochs=15,
    )
    assert audit["explanations"]["sizes"]["larger_keep"]["keep"] == "2"
    audit.save(tmp_path)
    page = visit(tmp_path / "report.html")
    assert "Keep more columns: with keep=2, the same ranking gives" in page.locator(".verdict").last.inner_text()
    tests = page.locator(".verdict").first.locator("dd p")
    (leak_test,), (sufficiency,) = (
        tests.filter(has_text=name).all_inner_texts() for name in ("Leak test.", "Sufficiency.")
    )
    assert "of what the whole input tells" in sufficiency and "of the gain" not in sufficiency
    assert "of the gain" in leak_test and "whole input tells" not in leak_test
    card = page.locator(".cards .card").first
    row = int(card.locator("h4").inner_text().split()[1].rstrip("."))
    assert f"Explained model: no ({max(chances[row], 0.01):.0%} chance of yes)" in card.inner_text().replace("<", "")
    directions = card.locator(".directions").inner_text()
    assert "SHAP: + pushes towards yes" in directions and "reversed: + pushes towards no" in directions
    assert "sizes: the scores are sizes, with no direction" in directions
    assert_readable(page)
    page.set_viewport_size({"width": PHONE[0], "height": PHONE[1]})
    drawn = "all => all.map(one => getComputedStyle(one, '::before').content !== 'none' && one.dataset.label)"
    for table in page.locator("table[data-stacks]").all():
        headings = table.locator("thead th").evaluate_all("all => all.map(one => one.textContent)")
        for row in table.locator("tbody tr").all():
            labels = row.locator("th, td").evaluate_all(drawn)
            assert [label.replace(" ", "") for label in labels] == [one.replace(" ", "") for one in headings]
    assert page.locator("table.scores [data-label='Evaluated AUROC']").last.inner_text().startswith("0.")
