"""The records of generated answers: each claim's sources, and the whole answer's."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tellwhy.core import Explanation
from tellwhy.data.tables.cells import objects
from tellwhy.direct.records import rounded
from tellwhy.modalities.text.prompts import Claim, PromptMasker
from tellwhy.reports.wording import clipped, joined

_MOST_QUOTED, _LONGEST_QUOTE = 3, 160

Entry = dict[str, Any]


class Sources(NamedTuple):
    """Of one claim."""

    sets: list[list[int]]
    """Sentences of the context. Each set is enough by itself."""
    ranked: dict[int, float]
    """The likeliest sources, best first, with their effects on the claim's log-probability, or NaN."""
    facts: dict[str, Any]


def _entry(masker: PromptMasker, row: int, unit: int, effect: float) -> Entry:
    start, end = masker.inputs.spans(row)[unit].tolist()
    entry: Entry = {
        "unit": masker.texts[row][start:end],
        "span": [start, end],
        "passage": masker.passage_at(row, start),
    }
    entry["effect"] = None if np.isnan(effect) else float(rounded(np.array(effect), 4))
    return {key: value for key, value in entry.items() if value is not None}


def _claim(masker: PromptMasker, row: int, claim: Claim, found: Sources) -> dict[str, Any]:
    text = claim.text.strip()
    start = len(claim.begun) + claim.text.index(text)
    evidence = [
        _entry(masker, row, unit, found.ranked.get(unit, np.nan)) | {"source": number}
        for number, units in enumerate(found.sets, 1)
        for unit in units
    ]
    ranked = [_entry(masker, row, *one) for one in found.ranked.items()]
    return {"text": text, "span": [start, start + len(text)], **found.facts, "evidence": evidence, "ranked": ranked}


def explanation_of(masker: PromptMasker, by_row: list[np.ndarray], found: list[list[Sources]]) -> Explanation:
    """``by_row`` has the numbers of each row's claims. A sentence that several rest on has its largest effect."""
    assert masker.claims is not None
    firsts, effects, records = np.array([numbers[0] for numbers in by_row]), [], []
    for numbers, some in zip(by_row, found, strict=True):
        first, claims = int(numbers[0]), [masker.claims[at] for at in numbers]
        valued = [(unit, one.ranked.get(unit, np.nan)) for one in some for unit in chain(*one.sets)]
        largest: dict[int, float] = {}
        for unit, effect in sorted(valued, key=lambda pair: -np.nan_to_num(pair[1], nan=-np.inf)):
            largest.setdefault(unit, effect)
        effects.append(largest)
        parts = [_claim(masker, first, *pair) for pair in zip(claims, some, strict=True)]
        for number, part in enumerate(parts, 1):
            part["sentence"] = _in_words(part, "it" if len(parts) == 1 else f"sentence {number}")
        records.append(_record(claims[-1].begun + claims[-1].text, "{context}".join(masker.around(first)), parts))
    units = np.array(list(chain(*effects)), np.intp)
    listed = Explanation.of(masker.inputs, firsts, masker.units, np.array(list(map(len, effects))), units)
    passages = map(masker.passage_at, firsts[listed.owners].tolist(), listed.evidence["span"][:, 0].tolist())
    evidence = {**listed.evidence, "passage": objects(list(passages))}
    if masker.adapter.scores_answers:
        evidence["effect"] = rounded(np.array([effect for one in effects for effect in one.values()]), 4)
    columns = {key: objects([record[key] for record in records]) for key in records[0]}
    columns |= {
        key: np.array(columns[key].tolist()) for key in ("holds", "flips", "trials", "held", "rests_on_context")
    }
    return replace(listed, evidence=evidence, columns=columns, labels=("answer",), claim="decision", order_free=True)


def _record(answer: str, prompt: str, claims: list[dict[str, Any]]) -> dict[str, Any]:
    sourced = [claim for claim in claims if claim["evidence"]]
    holds = float(np.mean([bool(claim["holds"]) for claim in claims]))
    return {
        "prediction": answer,
        "prompt": prompt,
        "holds": holds,
        "flips": float(np.mean([claim["flips"] for claim in sourced])) if sourced else 0.0,
        "trials": len(claims),
        "held": holds == 1,
        "rests_on_context": any(claim["rests_on_context"] for claim in claims),
        "claims": claims,
        "sentence": " ".join(_sentences(answer, claims)),
    }


def _quoted(entries: list[Entry]) -> str:
    quotes = [f"“{clipped(entry['unit'].removesuffix('.'), _LONGEST_QUOTE)}”" for entry in entries[:_MOST_QUOTED]]
    return joined([*quotes, *[f"{len(entries) - _MOST_QUOTED} more"] * (len(entries) > _MOST_QUOTED)])


def _sentences(answer: str, claims: list[dict[str, Any]]) -> Iterator[str]:
    opening = "The model answers" if all(claim["given_by_model"] for claim in claims) else "The answer is"
    yield f"{opening} “{clipped(answer.removesuffix('.'), 2 * _LONGEST_QUOTE)}”."
    yield from (claim["sentence"] for claim in claims)


def _in_words(claim: dict[str, Any], it: str) -> str:
    """What was found for one claim, which goes by the name ``it``."""
    evidence, subject = claim["evidence"], it.capitalize()
    if claim["rests_on_context"] is False:
        alone = clipped(claim["without_context"].removesuffix("."), _LONGEST_QUOTE)
        return f"{subject} does not rest on the context: with no context at all, the model says “{alone}”."
    if not claim["given_by_model"]:
        likelier = f" What makes it likeliest is {_quoted(evidence)}." * bool(evidence)
        return f"The model does not give {it}, even with the whole context.{likelier}"
    if claim["holds"] is None:
        return f"The calls did not suffice to check {it}."
    if not claim["holds"]:
        return f"The likeliest source of {it} is {_quoted(evidence)}, but that alone is not enough."
    sets = [[entry for entry in evidence if entry["source"] == at + 1] for at in range(evidence[-1]["source"])]
    found = ", and also, by itself, on ".join(_quoted(some) + " together" * (len(some) > 1) for some in sets)
    unsure = " The calls ran out, so some of those sentences may be needless." * (not claim["pruned"])
    without = "and not without it" if claim["flips"] else "but also from the rest of the context"
    return f"{subject} rests on {found}: the model gives it from that alone, {without}.{unsure}"
