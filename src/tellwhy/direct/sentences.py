"""A record in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

from tellwhy.core import Units
from tellwhy.data.tables.cells import spelling
from tellwhy.reports.cases import View
from tellwhy.reports.wording import aim_of, chance, number


def outcome_of(answer: Mapping[str, Any]) -> str:
    """A class, or a value with its side of any threshold."""
    if "probabilities" in answer or not isinstance(answer["prediction"], float):
        return str(answer["prediction"])
    return number(answer["prediction"], "auto") + (f", which is {answer['decision']}" if "decision" in answer else "")


def opening(record: Mapping[str, Any]) -> str:
    """The prediction; and the question, where that is not why this prediction."""
    chances, predicted = record.get("probabilities", {}), spelling(record["prediction"])
    likely, asked = chances.get(predicted), record.get("effects_on", predicted)
    own_rule = likely is not None and likely < max(chances.values())
    probability = "" if likely is None else f" ({chance(likely)}{', which its threshold takes as enough' * own_rule})"

    def named(label: str) -> str:
        return label + (f" ({chance(chances[label])})" if chances and label != predicted else "")

    question = f" This is the evidence for {named(asked)}" if asked != predicted or "versus" in record else ""
    question += f" rather than {named(record['versus'])}." if "versus" in record else "." * bool(question)
    return f"The model predicts {outcome_of(record)}{probability}.{question}"


def sentence(view: View, units: Units, record: Mapping[str, Any], is_whole: bool) -> str:
    """``is_whole`` says that the evidence is every unit."""
    return " ".join(_parts(view, units, record, is_whole))


def _parts(view: View, units: Units, record: Mapping[str, Any], is_whole: bool) -> Iterator[str]:
    yield opening(record)
    evidence, aim = record["evidence"] and view.in_words(record["evidence"], units), aim_of(record)
    if is_whole:
        yield f"Nothing smaller than the whole input was found to be enough for {aim}."
    elif evidence and not record["held"]:
        yield f"The strongest evidence found is {evidence}, but alone it is not always enough for {aim}."
    elif evidence and record["holds_empty"]:
        yield f"The strongest evidence is {evidence}."
    elif evidence:
        yield f"That rests on {evidence}." if aim == "this answer" else f"Alone, {evidence} is enough for {aim}."
    elif record["holds_empty"] or record["held"]:
        yield f"No particular {units.noun} is needed for {aim}."
    else:
        yield f"No evidence that is enough for {aim} was found."
    if record["holds_empty"]:
        yield f"The model gives {aim} even for {view.nothing}."
        if "flipped_by" in record:
            flipped = record["flipped_by"]
            yield f"{flipped.capitalize()} flips it." if flipped else "No part of this text was found to flip it."
    if (flat := record.get("made flat")) and record["held"] and not flat["holds"]:
        yield "With the rest made flat, it is not enough."
    if record["against"]:
        yield f"Against it: {view.in_words(record['against'], units)}."
