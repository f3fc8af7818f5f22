"""From the reasons found for some rows to their explanations' columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tellwhy.adapters.reading import Reading, Reply
from tellwhy.core import Explanation
from tellwhy.data.tables.cells import objects
from tellwhy.direct.changes import Edits
from tellwhy.direct.oracle import Oracle
from tellwhy.direct.reasons import Reasons
from tellwhy.direct.sentences import sentence
from tellwhy.reports.cases import View


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    """To significant digits, beyond which a model's own sums depend on what else is in the batch."""
    return np.array([float(f"{value:.{digits}g}") for value in values.ravel().tolist()]).reshape(values.shape)


def _answers(reading: Reading, reply: Reply) -> dict[str, np.ndarray]:
    if reading.regression:
        return {"prediction": _rounded(reply.values[:, 0], 12)}
    chances = {} if reading.labels_only else {"probabilities": reply.values.round(12)}
    return {"prediction": objects(reading.classes)[reply.decided]} | chances


def _listed(oracle: Oracle, effects: list[Mapping[int, float]], names: Mapping[str, str]) -> Explanation:
    """``effects`` are by set of tied units, whose members share them equally."""
    fills, members = oracle.fills, []
    for of_row in effects:
        sets = {at: [at] if fills.ties is None else np.flatnonzero(fills.ties == at).tolist() for at in of_row}
        members.append([(unit, of_row[at] / len(units)) for at, units in sets.items() for unit in units])
    positions = np.array([unit for row in members for unit, _ in row], np.intp)
    counts = np.array(list(map(len, members)), np.intp)
    listed = Explanation.of(fills.inputs, np.arange(len(effects)), fills.units, counts, positions)
    evidence = {**listed.evidence, "effect": _rounded(np.array([effect for row in members for _, effect in row]), 4)}
    if names:
        evidence["name"] = objects([names.get(unit, unit) for unit in evidence["unit"]])
    return replace(listed, evidence=evidence, labels=oracle.reading.labels, claim="decision", order_free=True)


def explanation_of(
    oracle: Oracle, found: list[Reasons], changes: list[Edits | None], goal: float, names: Mapping[str, str], view: View
) -> Explanation:
    reading, columns = oracle.reading, _answers(oracle.reading, oracle.own)
    columns |= {key: np.array([getattr(one, key) for one in found]) for key in ("holds", "flips", "trials")}
    columns["held"] = columns["holds"] >= goal - 1e-9
    if found and found[0].fallback is not None:
        pairs = [dict(zip(("holds", "flips"), one.fallback or (), strict=True)) for one in found]
        columns[str(oracle.fills.fallback)] = objects(pairs)
    columns["base"] = _rounded(np.array([one.base for one in found]), 6)
    if oracle.tolerances is not None:
        columns["tolerance"] = _rounded(oracle.tolerances, 6)
    elif not reading.labels_only:
        columns["effects_on"] = objects(reading.labels)[oracle.own.decided]
    strongest = np.abs if reading.regression else np.positive
    effects: list[Mapping[int, float]] = [
        {int(at): one.effects[at] for at in np.argsort(-strongest(one.effects).round(9), kind="stable") if one.kept[at]}
        for one in found
    ]
    columns["against"] = objects(
        [record["evidence"] for record in _listed(oracle, [one.against for one in found], names)]
    )
    if changes:
        columns["change"] = objects(_confirmed(oracle, changes, names))
    listed = replace(_listed(oracle, effects, names), columns=columns)
    sentences = [
        sentence(record, view, oracle.fills, one.needless, oracle.fills.count(row))
        for row, (record, one) in enumerate(zip(listed, found, strict=True))
    ]
    return replace(listed, columns=columns | {"sentence": objects(sentences)})


def _confirmed(oracle: Oracle, changes: list[Edits | None], names: Mapping[str, str]) -> list[dict[str, Any] | None]:
    """Each edited row is put to the teacher once more, for its own answer."""
    fills, found = oracle.fills, {row: edits for row, edits in enumerate(changes) if edits is not None}
    confirmed: list[dict[str, Any] | None] = [None] * len(changes)
    if not found:
        return confirmed
    donors = np.stack(list(found.values()))[:, slice(None) if fills.ties is None else fills.ties]
    answers = _answers(oracle.reading, oracle.reply(np.array(list(found)), donors < 0, donors.clip(0)))
    for at, row in enumerate(found):
        edits = [fills.edit(row, unit, donors[at, unit]) for unit in np.flatnonzero(donors[at] >= 0).tolist()]
        change: dict[str, Any] = {key: column[at : at + 1].tolist()[0] for key, column in answers.items()}
        if "probabilities" in change:
            change["probabilities"] = dict(zip(oracle.reading.labels, change["probabilities"], strict=True))
        named = [edit | ({"name": names.get(edit["unit"], edit["unit"])} if names else {}) for edit in edits]
        confirmed[row] = {"edits": [edit for edit in named if edit["from"] != edit["to"]]} | change
    return confirmed
