"""A record in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tellwhy.adapters.masker import Masker
from tellwhy.reports.cases import View
from tellwhy.reports.wording import chance, number, share, staying


def outcome_of(answer: Mapping[str, Any]) -> str:
    """A class, or a value with its side of any threshold."""
    if "probabilities" in answer or not isinstance(answer["prediction"], float):
        return str(answer["prediction"])
    return number(answer["prediction"], "auto") + (f", which is {answer['decision']}" if "decision" in answer else "")


def opening(record: Mapping[str, Any]) -> str:
    likely = record.get("probabilities", {}).get(record.get("effects_on"))
    own_rule = likely is not None and likely < max(record["probabilities"].values())
    probability = "" if likely is None else f" ({chance(likely)}{', which its threshold takes as enough' * own_rule})"
    return f"The model predicts {outcome_of(record)}{probability}."


def sentence(record: Mapping[str, Any], view: View, masker: Masker, needless: np.ndarray | None, units: int) -> str:
    return " ".join(_parts(record, view, masker, needless, units))


def _parts(
    record: Mapping[str, Any], view: View, masker: Masker, needless: np.ndarray | None, units: int
) -> Iterator[str]:
    yield opening(record)
    stays = staying(record)
    often = f" in {'' if record['held'] else 'only '}{share(record['holds'])} of {record['trials']} trials"
    result = stays + often if record["trials"] > 1 else stays if record["held"] else "changes"
    hiding = masker.hiding if masker.background_size or not masker.fallback else masker.fallback
    evidence = record["evidence"] and view.in_words(record["evidence"], masker.units)
    if evidence and len(record["evidence"]) == units > 1:
        yield f"Nothing smaller than the whole input, {evidence}, was found to hold that."
    elif evidence and record["held"] and needless is not None:
        yield f"The strongest evidence for that is {evidence}: with everything else {hiding}, the answer {result}."
        trials = f", in {share(needless.mean())} of {len(needless)} trials" if masker.background_size else ""
        yield f"But the model gives this answer even with every {masker.units.noun} {hiding}{trials}."
    elif evidence and record["held"]:
        yield f"That rests on {evidence}: with everything else {hiding}, the answer {result}."
    elif evidence:
        yield f"The strongest evidence found is {evidence}, but it does not hold:"
        yield f"with everything else {hiding}, the answer {result}."
    elif record["held"]:
        yield f"No particular {masker.units.noun} is needed for that: with all of them {hiding}, the answer {result}."
    else:
        yield "No evidence that holds this answer was found within the limit of calls."
    if (other := record.get(str(masker.fallback))) and bool(other["holds"]) != (record["holds"] > 0.5):
        yield f"With everything else {masker.fallback} instead, it {stays if other['holds'] else 'changes'}."
    if record["against"]:
        yield f"Against it: {view.in_words(record['against'], masker.units)}."
