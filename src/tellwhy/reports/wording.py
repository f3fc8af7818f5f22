"""Figures and verdicts in words, the same on a page and in a terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

ABSENT = "–"
SIGNS = {"pass": "✓", "fail": "✕", "inconclusive": "?"}
TESTS = {"mask_leak": "Leak test", "finding_absent": "None invented", "finding_removed": "Gone without it"}
"""The names of those tests whose key does not say it."""


class Score(NamedTuple):
    key: str
    name: str
    style: str = ".3f"


SCORES = {
    score.key: score
    for score in (
        Score("auroc", "AUROC"),
        Score("accuracy", "Accuracy", ".1%"),
        Score("r2", "R²"),
        Score("rmse", "RMSE", "auto"),
        Score("map", "MAP"),
        Score("mrr", "MRR"),
        Score("p@1", "P@1"),
        Score("p@5", "P@5"),
        Score("average_precision", "Average precision"),
        Score("log_loss", "Log loss"),
        Score("calibration", "Calibration error"),
    )
}


def number(value: float | None, style: str = ".3f") -> str:
    """``style`` is a format such as ``.1%`` or ``+.3f``, or ``auto`` for a quantity that may be of any size."""
    if value is None or not math.isfinite(value):
        return ABSENT
    sign = "+" if style.startswith("+") else ""
    if (style := style.removeprefix(sign)) == "auto":
        style = ",.0f" if 999.5 <= abs(value) < 1e15 else ".4g"
    text = format(float(value), f"{sign}z{style}")
    return "−" + text[1:] if text.startswith("-") else text


def chance(probability: float) -> str:
    """A probability is never rounded to certainty."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def share(value: float) -> str:
    """Of trials. It is rounded down, so that a figure which misses a line never seems to meet it."""
    return f"{math.floor(100 * value + 1e-9)}%"


def joined(parts: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def ends(figure: Mapping[str, Any], style: str = ".3f") -> str:
    """The interval alone, or nothing where there is none."""
    low, high = figure.get("low"), figure.get("high")
    return "" if low is None or high is None else f"{number(low, style)} to {number(high, style)}"


def estimate(figure: Mapping[str, Any] | None, style: str = ".3f") -> str:
    """For a sentence: ``0.912 (0.901 to 0.923)``."""
    if not figure or figure.get("value") is None:
        return ABSENT
    reach = ends(figure, style)
    return number(figure["value"], style) + (f" ({reach})" if reach else "")


def value_of(figure: Mapping[str, Any] | None, style: str) -> str:
    return number((figure or {}).get("value"), style)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


class Reason(NamedTuple):
    test: str
    verdict: str
    sentence: str


def reasons(entry: Mapping[str, Any]) -> list[Reason]:
    """Each test that gave the explanation a verdict."""
    return [
        Reason(TESTS.get(test, test.replace("_", " ").capitalize()), verdict, entry["reasons"].get(test, ""))
        for test, verdict in entry["verdicts"].items()
        if verdict
    ]


def overall(*entries: Mapping[str, Any]) -> str:
    """The worst of some explanations' verdicts. With none at all, inconclusive."""
    verdicts = {reason.verdict for entry in entries for reason in reasons(entry)}
    return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "inconclusive"


_HOLDS = {
    "pass": "The explained model's own decisions hold on the kept {units}",
    "fail": "The explained model's own decisions often do not hold on the kept {units}",
    "inconclusive": "This audit cannot tell whether the explained model's own decisions hold on the kept {units}",
}
_ENOUGH = {
    "pass": "The kept {units} carry most of what the whole input tells",
    "fail": "The kept {units} leave out too much of what the whole input tells",
    "inconclusive": "This audit cannot tell whether the kept {units} are enough",
}


def conclusion(entry: Mapping[str, Any], units: str, claims: Mapping[tuple[str, str], str]) -> str:
    """All of an explanation's verdicts in one sentence. ``claims`` word those on a method's own claim."""
    verdicts = entry["verdicts"]
    if (holds := verdicts.get("holds")) is not None:
        others = {test: verdict for test, verdict in verdicts.items() if test != "holds"}
        rest = f" {conclusion({**entry, 'verdicts': others}, units, claims)}" if others else ""
        return f"{_HOLDS[holds]}.".format(units=units) + rest
    enough, leak = verdicts.get("sufficiency"), verdicts.get("mask_leak")
    own = next((claims[pair] for pair in verdicts.items() if pair in claims), None)
    if entry.get("finding"):
        return " ".join(filter(None, [own and f"{own}.", _of_finding(verdicts, entry["finding"]["label"], units)]))
    if not (enough and leak):
        return f"{own or 'No test gave a verdict'}."
    if own:
        return f"{own}; {_of_top_units(enough, leak)}.".format(units=units)
    return f"{_of_highlight(enough, leak, entry['leak_test'])}.".format(units=units)


def _of_highlight(enough: str, leak: str, test: Mapping[str, Any]) -> str:
    if leak == "fail":
        short = ", and their values alone are not enough" if enough == "fail" else ""
        return "The kept {units} are not the whole reason: the choice of them itself carries part of the answer" + short
    if leak == "inconclusive":
        if enough == "inconclusive":
            return _ENOUGH[enough] + ", nor whether the choice of them leaks the answer"
        link = "but" if enough == "pass" else "and"
        return f"{_ENOUGH[enough]}, {link} a leak beyond the tolerance is neither shown nor ruled out"
    if test["small"]:
        return f"{_ENOUGH[enough]}, and the choice of them has a real but small leak"
    proven = test["by_construction"]
    honest = "the choice of them cannot leak the answer" if proven else "no leak was found in the choice of them"
    return f"{_ENOUGH[enough]}, {'and' if enough == 'pass' else 'though'} {honest}"


def _of_finding(verdicts: Mapping[str, str], label: str, units: str) -> str:
    faults = {
        "finding_shown": f"often miss {label!r} where it is there",
        "finding_absent": f"too often suggest {label!r} where there is none",
        "finding_removed": f"leave {label!r} to be seen elsewhere",
    }
    if failed := [words for test, words in faults.items() if verdicts[test] == "fail"]:
        return f"The kept {units} {joined(failed)}."
    if all(verdicts[test] == "pass" for test in faults):
        return f"The kept {units} show {label!r} where it is there, and not where it is not. Without them it goes."
    return f"This audit cannot tell whether the kept {units} show {label!r}, and only where it is there."


def _of_top_units(enough: str, leak: str) -> str:
    if leak == "fail":
        return "the choice of its top {units} itself carries part of the answer"
    if enough == "fail":
        return "its top {units} alone are not enough"
    if enough == leak == "pass":
        return "its top {units} alone are enough, and the choice of them passes the leak test"
    return "its top {units}, read alone, get no clear verdict"


_BESIDE_HEADLINE = {"auroc": "accuracy", "accuracy": "auroc", "r2": "rmse", "map": "mrr"}


def leading_scores(headline: str) -> tuple[Score, Score]:
    return SCORES[headline], SCORES[_BESIDE_HEADLINE[headline]]


def what_is_read(content: Mapping[str, Any]) -> str:
    """Of an audit: the words that follow "the kept"."""
    return content.get("units", "words") + (" and the glance" if content.get("glance") else "")
