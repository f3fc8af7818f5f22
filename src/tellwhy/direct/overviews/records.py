"""What ``overview.json`` says of a tested pattern, with its sentence."""

from typing import Any

import numpy as np

from tellwhy.core import Figure
from tellwhy.core.intervals import Mean
from tellwhy.direct.overviews.subject import Subject
from tellwhy.direct.overviews.testing import LEAST_EFFECT, Tested
from tellwhy.reports.wording import value_of

EXAMPLES = 10


def share_among(subject: Subject, values: np.ndarray, rows: np.ndarray) -> Mean | None:
    """Of [N] booleans."""
    return Mean.of(values[rows] * 1.0, subject.groups[rows]) if len(rows) else None


def as_share(mean: Mean | None) -> Figure:
    return mean and mean.share()


def percent(figure: Figure) -> str:
    return "<1%" if figure and 0 < figure["value"] < 0.005 else value_of(figure, ".0%")


def record_of(subject: Subject, tested: Tested, name: str) -> dict[str, Any]:
    pattern, removed, pasted = tested.pattern, tested.removed, tested.pasted
    examples = tested.examples(EXAMPLES)
    others = np.setdiff1d(subject.testing, tested.decisions)
    record = {
        "name": name,
        "kind": pattern.kind,
        "class": subject.classes[pattern.label],
        "relied_on": tested.relied_on,
        "certainty": tested.certainty,
        "is_mark": pattern.is_mark,
        "p": tested.p,
        "strength": tested.strength,
        "share": as_share(share_among(subject, pattern.shown, tested.decisions)),
        "share_elsewhere": as_share(share_among(subject, pattern.shown, others)),
        "removed": removed and removed.share(removed.real),
        "removed_control": removed and removed.share(removed.control),
        "pasted": pasted and pasted.share(pasted.real),
        "control": pasted and pasted.share(pasted.control),
        "removed_excess": removed and removed.excess,
        "pasted_excess": pasted and pasted.excess,
        "examples": [example | subject.named(example["row"]) for example in examples],
    }
    record["sentence"] = _sentence(record, subject.class_names[pattern.label], tested)
    return record | ({} if subject.truth is None else _against_labels(subject, subject.truth, tested))


def _sentence(record: dict[str, Any], label: str, tested: Tested) -> str:
    def trial(key: str, control: str, words: str) -> list[str]:
        beside = f" (a control, {percent(record[control])})" if record[control] else ""
        return [words.replace("{}", percent(record[key]), 1) + beside] if record[key] else []

    trials = trial("removed", "removed_control", "removing it changes {} of those")
    trials += trial("pasted", "control", f"pasting it turns {{}} of other decisions to {label}")
    seen = f"{percent(record['share'])} of the decisions for {label}" if record["share"] else "no tested decision"
    if record["kind"] == "values":
        told = f"In {seen}, {record['name']}"
    elif record["kind"] == "place" and not tested.pattern.shown.any():
        told = f"In the decisions for {label}, {record['name']} does not stand out"
    else:
        told = f"{seen[0].upper()}{seen[1:]} show {record['name']}"
    told += f"{': ' * bool(trials)}{', and '.join(trials)}."
    return f"{told} {_conclusion(record, tested)}".rstrip()


def _conclusion(record: dict[str, Any], tested: Tested) -> str:
    line = f"{LEAST_EFFECT * 100:.0f} points"
    if tested.certainty != "unsettled":
        return {
            "clear": "",
            "probable": f"The effect is real, and probably {line} or more beyond its control's.",
            "small": f"The effect is real but small: it measures under {line} beyond its control's.",
            "ruled_out": f"That does not show that the model relies on it, and rules out an effect of {line} or more.",
        }[tested.certainty]
    shown, elsewhere = record["share"], record["share_elsewhere"]
    if shown and elsewhere and shown["low"] > elsewhere["high"]:
        return (
            f"It goes with this decision, as it is in {percent(elsewhere)} of the others, but reliance on it is "
            "neither shown nor ruled out."
        )
    return "Reliance on it is neither shown nor ruled out. More rows or calls may settle it."


def rightness(subject: Subject, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N] whether each decision is right, and the tested rows that have a label."""
    return truth[np.arange(len(truth)), subject.own.decided], subject.testing[truth[subject.testing].any(1)]


def _against_labels(subject: Subject, truth: np.ndarray, tested: Tested) -> dict[str, Any]:
    """A pattern agrees with the label where a row has both it and its class, or neither."""
    pattern, (right, rows) = tested.pattern, rightness(subject, truth)
    agrees, shown = pattern.shown[rows] == truth[rows, pattern.label], pattern.shown[rows]
    sides = {"agrees": agrees, "disagrees": ~agrees}
    accuracy = {
        key: (as_share(share_among(subject, right, rows[side])) or {}) | {"rows": int(side.sum())}
        for key, side in sides.items()
    }
    wrong, moves = rows[(subject.own.decided[rows] == pattern.label) & shown & ~right[rows]], tested.removed
    errors: dict[str, Any] = {"rows": len(wrong), "mended": None}
    if moves:
        after = moves.decided[:, None] == np.arange(truth.shape[1])
        errors["mended"] = moves.share((truth[moves.rows] & after).any(1), np.isin(moves.rows, wrong))
    return {"accuracy": accuracy, "errors": errors}
