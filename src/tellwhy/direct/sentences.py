"""A record in plain words, for the person whom the decision is about."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tellwhy.modalities.masker import Masker
from tellwhy.reports.cases import View
from tellwhy.reports.wording import chance, joined, number, share


def sentence(record: Mapping[str, Any], view: View, fills: Masker, needless: np.ndarray | None, units: int) -> str:
    return " ".join(_parts(record, view, fills, needless, units))


def _parts(
    record: Mapping[str, Any], view: View, fills: Masker, needless: np.ndarray | None, units: int
) -> Iterator[str]:
    def answer(of: Mapping[str, Any]) -> str:
        return number(of["prediction"], "auto") if "tolerance" in record else str(of["prediction"])

    likely = record.get("probabilities", {}).get(record.get("effects_on"))
    own_rule = likely is not None and likely < max(record["probabilities"].values())
    chances = "" if likely is None else f" ({chance(likely)}{', which its threshold takes as enough' * own_rule})"
    yield f"The model predicts {answer(record)}{chances}."

    stays = f"stays within {number(record['tolerance'], 'auto')}" if "tolerance" in record else "stays the same"
    often = f" in {'' if record['held'] else 'only '}{share(record['holds'])} of {record['trials']} trials"
    result = stays + often if record["trials"] > 1 else stays if record["held"] else "changes"
    hiding = fills.hiding if fills.donors or not fills.fallback else fills.fallback
    evidence = record["evidence"] and view.in_words(record["evidence"], fills.units)
    if evidence and len(record["evidence"]) == units > 1:
        yield f"Nothing smaller than the whole input, {evidence}, was found to hold that."
    elif evidence and record["held"] and needless is not None:
        yield f"The strongest evidence for that is {evidence}: with everything else {hiding}, the answer {result}."
        trials = f", in {share(needless.mean())} of {len(needless)} trials" if fills.donors else ""
        yield f"But the model gives this answer even with every {fills.units.noun} {hiding}{trials}."
    elif evidence and record["held"]:
        yield f"That rests on {evidence}: with everything else {hiding}, the answer {result}."
    elif evidence:
        yield f"The strongest evidence found is {evidence}, but it does not hold:"
        yield f"with everything else {hiding}, the answer {result}."
    elif record["held"]:
        yield f"No particular {fills.units.noun} is needed for that: with all of them {hiding}, the answer {result}."
    else:
        yield "No evidence that holds this answer was found within the limit of calls."
    if (other := record.get(str(fills.fallback))) and bool(other["holds"]) != (record["holds"] > 0.5):
        yield f"With everything else {fills.fallback} instead, it {stays if other['holds'] else 'changes'}."
    if record["against"]:
        yield f"Against it: {view.in_words(record['against'], fills.units)}."

    if change := record.get("change"):
        edits = [
            f"{edit.get('name', edit['unit'])} changed from {view.cell(edit['from'])} to {view.cell(edit['to'])}"
            for edit in change["edits"]
        ]
        yield f"With {joined(edits)}, the model would predict {answer(change)}."
    elif "change" in record:
        yield "No allowed change was found that alters the answer."
