"""An audit's verdicts in plain words, with what to do about them: the same on a page and in a terminal."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tellwhy.core import Option
from tellwhy.core.notices import as_shown
from tellwhy.reports.wording import joined, value_of


class Test(NamedTuple):
    name: str
    question: str
    remedy: str
    """What to do about a fail."""


_EXPLAIN = f"explain with {Option('teacher')}"
_OWN_MODEL = f"For reasons that are checked on your own model, use {_EXPLAIN}."
_MORE = "Keep more {units}{how_many}, and audit again."
TESTS = {
    "mask_leak": Test(
        "Leak test",
        "Does the mere choice of {units} give the answer away, like a code?",
        "Do not present the kept values as the whole reason. {honest}",
    ),
    "holds": Test(
        "Holds",
        "Does the explained model keep its decision when all other {units} are hidden?",
        "Keep more {units}{how_many}. Or use " + _EXPLAIN + ", which adds {units} until the decision holds.",
    ),
    "concepts": Test(
        "Concepts", "Do the concepts do the predicting?", f"Fit again with a larger {Option('robustness')}."
    ),
    "attention": Test(
        "Attention",
        "Are the attended words those that decide?",
        f"Do not present attention as the reason. {_OWN_MODEL}",
    ),
    "links": Test(
        "Links",
        "Does a word change when the one that it is linked to does?",
        "Do not present the links as reasons. Train on more pairs, or for longer, and audit again.",
    ),
    "finding_shown": Test("Finding shown", "Where it is there, does the evidence show it?", _MORE),
    "finding_absent": Test(
        "None invented",
        "Where it is not, does the evidence show none?",
        "Do not take a highlight for a finding. Fit on more rows, or for longer, and audit again.",
    ),
    "finding_removed": Test(
        "Gone without it",
        "Is it gone once the evidence is hidden?",
        f"Do not take the evidence for all of the finding. {_MORE}",
    ),
    "sufficiency": Test("Sufficiency", "Are the kept {units} enough to predict from?", _MORE),
}
"""The gravest first."""
_PLAINLY = {"pass": "Yes, as far as these tests go.", "fail": "Not as it stands.", "inconclusive": "Not known yet."}


class Reason(NamedTuple):
    test: Test
    verdict: str
    sentence: str


def reasons(entry: Mapping[str, Any]) -> list[Reason]:
    """Each test that gave the explanation a verdict."""
    return [
        Reason(TESTS.get(test) or Test(test.replace("_", " ").capitalize(), "", ""), verdict, entry["reasons"][test])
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
        named = repr(entry["finding"].get("name") or entry["finding"]["label"])
        return " ".join(filter(None, [own and f"{own}.", _of_finding(verdicts, named, units)]))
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


def _of_finding(verdicts: Mapping[str, str], named: str, units: str) -> str:
    faults = {
        "finding_shown": f"often miss {named} where it is there",
        "finding_absent": f"too often suggest {named} where there is none",
        "finding_removed": f"leave {named} to be seen elsewhere",
    }
    if failed := [words for test, words in faults.items() if verdicts[test] == "fail"]:
        return f"The kept {units} {joined(failed)}."
    if all(verdicts[test] == "pass" for test in faults):
        return f"The kept {units} show {named} where it is there, and not where it is not. Without them it goes."
    return f"This audit cannot tell whether the kept {units} are a reliable sign of {named}."


def _of_top_units(enough: str, leak: str) -> str:
    if leak == "fail":
        return "the choice of its top {units} itself carries part of the answer"
    if enough == "fail":
        return "its top {units} alone are not enough"
    if enough == leak == "pass":
        return "its top {units} alone are enough, and the choice of them passes the leak test"
    return "its top {units}, read alone, get no clear verdict"


def what_is_read(content: Mapping[str, Any]) -> str:
    """Of an audit: the words that follow "the kept"."""
    return content.get("units", "words") + (" and the glance" if content.get("glance") else "")


class Answer(NamedTuple):
    """To the question whether some evidence can be given as the reason for a prediction."""

    verdict: str
    plainly: str
    conclusion: str
    next_step: str
    caveat: str
    deciding: list[Reason]
    others: list[Reason]


def answer(content: Mapping[str, Any], name: str, claims: Mapping[tuple[str, str], str]) -> Answer:
    """``content`` is one target's part of ``audit.json``."""
    entry, units, order = content["explanations"][name], content.get("units", "words"), list(TESTS.values())
    verdict = overall(entry)
    tests = sorted(reasons(entry), key=lambda one: order.index(one.test) if one.test in order else len(order))
    tests = [one._replace(test=one.test._replace(question=one.test.question.format(units=units))) for one in tests]
    deciding = [one for one in tests if one.verdict == verdict]
    summed = conclusion(entry, what_is_read(content), claims)
    step, others = as_shown(_next_step(content, entry, deciding)), [one for one in tests if one not in deciding]
    return Answer(verdict, _PLAINLY[verdict], summed, step, as_shown(_caveat(content, name)), deciding, others)


def _next_step(content: Mapping[str, Any], entry: Mapping[str, Any], deciding: list[Reason]) -> str:
    verdict = overall(entry)
    if verdict == "fail":
        ours = entry.get("own") is not None and content.get("kind") != "text"
        honest = f"Fit with {Option('method', 'stepwise')}, whose choice cannot leak." if ours else _OWN_MODEL
        remedy = deciding[0].test.remedy
        if entry.get("method") == "reasons":
            remedy = (
                f"Explain again with a higher {Option('holds')}, more {Option('calls')}, or a larger {Option('keep')}."
            )
        words = {"units": content.get("units", "words"), "honest": honest, "how_many": _how_many(entry)}
        return remedy.format(**words) or "Read the test that it failed."
    if verdict == "pass":
        return "Go through the examples with someone who knows the field. Then it can be shown, with the caveat."
    if (content.get("evaluator") or {}).get("warning"):
        return "Strengthen the evaluator, as the warning says, and audit again. Until then, claim nothing."
    return "Treat it as untested. Audit again with more held-out rows, or as an inconclusive test below advises."


def _how_many(entry: Mapping[str, Any]) -> str:
    if not (larger := entry.get("larger_keep")):
        return ""
    keep = int(larger["keep"]) if str(larger["keep"]).isdecimal() else larger["keep"]
    size = f"about {keep} in each row" if entry["method"] == "masks" else Option("keep", keep)
    if larger["retained"] is None:
        return f": try {size}, which is untested"
    return f": with {size}, the same ranking gives {value_of(larger['retained'], '.0%')} of what the whole input tells"


def _caveat(content: Mapping[str, Any], name: str) -> str:
    """The one limit that a reader of this verdict is most likely to miss."""
    entry, units = content["explanations"][name], content.get("units", "words")
    if "links" in entry["verdicts"]:
        return "The test is an average. It vouches for no one link."
    if entry["method"] == "scores":
        unasked = f" Your model was not asked: give {Option('teacher')} to test it on the model itself."
        about = "" if entry.get("holds") else unasked
        return (
            f"This is about the highlight of each row's highest scores ({entry['setting']}). It does not say whether "
            f"the scores themselves, such as SHAP values or a Grad-CAM map, are right.{about}"
        )
    if name in content.get("stand_ins", {}):
        return str(content["stand_ins"][name])
    if entry["claim"] == "decision" or entry.get("holds"):
        return f"It describes the model, and is no cause in the world. Other {units} may hold the same decision."
    if entry["method"] == "masks":
        return f"It is about what these {units} tell of {content['verdicts_about']}, not about what a model relied on."
    whose = "this model" if entry.get("own") is None else "this tellwhy model, and of no other model of yours"
    return f"It is a test of {whose}. Evidence is no cause, and can be honest about a shortcut in the data."
