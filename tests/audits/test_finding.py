"""Where the task is to find something anywhere, true marks must pass, and a code must still fail."""

import numpy as np
import pytest

import tellwhy

ROWS = 2400
RNG = np.random.default_rng(0)
HAS = RNG.random(ROWS) < 0.4
MARKS = np.eye(10)[RNG.integers(10, size=ROWS)] * HAS[:, None]
X = RNG.normal(size=MARKS.shape) + 9 * MARKS
OPTIONS = {
    "y": np.where(HAS, "a spike", "calm"),
    "split": np.where(np.arange(ROWS) < 1600, "train", "test"),
    "epochs": 10,
}
MASKS = {"marks": MARKS, "code": np.eye(10)[HAS.astype(int)]}


@pytest.fixture(scope="module")
def asked():
    return tellwhy.audit(X, masks=MASKS, finding="A spike", **OPTIONS)


def test_true_marks_answer_all_three_questions(asked, tmp_path):
    marks = asked["explanations"]["marks"]
    assert marks["verdicts"] == dict.fromkeys(("finding_shown", "finding_absent", "finding_removed"), "pass")
    assert marks["finding"]["rows_with"] == pytest.approx(HAS[1600:].sum(), rel=0.02)
    asked.save(tmp_path)
    assert "Does the evidence show <bdi>a spike</bdi>?" in (tmp_path / "report.html").read_text()


def test_a_position_code_shows_the_finding_only_by_chance(asked):
    code = asked["explanations"]["code"]
    assert (code["verdicts"]["finding_shown"], code["verdicts"]["finding_removed"]) == ("fail", "fail")
    assert code["finding"]["shown"]["value"] == pytest.approx(0.1, abs=0.05)


@pytest.mark.slow
def test_without_the_flag_true_marks_fail_and_only_they_are_told_of_it():
    entries = tellwhy.audit(X, masks=MASKS, **OPTIONS)["explanations"]
    assert {entry["verdicts"]["mask_leak"] for entry in entries.values()} == {"fail"}
    told = {name: "finding='a spike'" in " ".join(entry["remarks"]) for name, entry in entries.items()}
    assert told == {"marks": True, "code": False}


@pytest.mark.parametrize(
    ("y", "words"), [(OPTIONS["y"], "--finding is '7', but the classes are"), (X[:, 0], "a regression has none")]
)
def test_a_finding_that_is_no_class_is_refused_before_training(y, words):
    with pytest.raises(tellwhy.InputError, match=words):
        tellwhy.audit(X, masks=MASKS, finding=7, **OPTIONS | {"y": y, "epochs": 10**6})
