"""Reason codes: for each row, the columns that push hardest towards the adverse outcome."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tellwhy.core import Explanation, InputError, Option
from tellwhy.data.tables.cells import listed, objects, spelling
from tellwhy.options.outputs import ReasonCodeOptions
from tellwhy.reports.attributions import Attributions
from tellwhy.results.about import places_of

Groups = Mapping[str, str | Iterable[str]] | Iterable[str]
Wording = Mapping[str, str] | Iterable[str]

FIELDS = {"reason": "reason", "code": "reason_code", "effect": "reason_effect"}
"""Each key of a reason in a record, and what its columns in a table begin with."""
_NEGLIGIBLE = 1e-3
"""An effect under this share of a row's largest is no reason."""


class ReasonCodes:
    """How reasons are chosen and worded. Groups and wording are mappings, or the command's ``NAME=...`` entries."""

    def __init__(self, count: int, adverse: object, groups: Groups | None, wording: Wording | None) -> None:
        options = ReasonCodeOptions.of({"reason_codes": count, "adverse": adverse})
        if options.reason_codes is None:
            raise InputError(f"Give the number of reasons as {Option('reason_codes', 4)}.")
        self.count, self.adverse = options.reason_codes, options.adverse
        self.groups = _pairs(groups, Option("reason_groups"), "NAME=COLUMN,COLUMN")
        self.wording = {name: str(text) for name, text in _pairs(wording, Option("reason_wording"), "NAME=TEXT")}

    @classmethod
    def asked_for(cls, *given: Any) -> Self | None:
        """From the fields of ``ReasonCodeOptions``, in order. None where none is given."""
        return None if all(value is None for value in given) else cls(*given)

    def columns(self, explanation: Explanation) -> dict[str, np.ndarray]:
        """``adverse`` [rows], and each of ``FIELDS`` as [rows, count], with None or NaN after a row's last reason."""
        if "attributions" not in explanation.columns:
            raise InputError(
                f"{Option('reason_codes')} applies only to a table that is explained on your own model. Leave it out."
            )
        attributions = Attributions(explanation)
        signs, adverse = self._sides(explanation)
        codes, titles, places = self._reasons(attributions)
        effects = np.zeros((len(explanation), len(codes) + self.count))
        np.add.at(effects.T, places, attributions.effects.T * signs)
        order = np.argsort(-effects, axis=1, kind="stable")[:, : self.count]
        top = np.take_along_axis(effects, order, 1)
        order[top <= _NEGLIGIBLE * np.abs(effects).max(1, keepdims=True)] = -1
        texts = [self.wording.get(code, title) for code, title in zip(codes, titles, strict=True)]
        return {
            "adverse": adverse,
            "reason": objects([*texts, None])[order],
            "code": objects([*codes, None])[order],
            "effect": np.where(order < 0, np.nan, top),
        }

    def frame(self, explanation: Explanation, index: Any) -> pd.DataFrame:
        found = self.columns(explanation)
        columns = {"adverse": pd.array(found["adverse"], "boolean")} | {
            f"{name}_{place + 1}": pd.array(found[key][:, place], "float64" if key == "effect" else "string")
            for place in range(self.count)
            for key, name in FIELDS.items()
        }
        return pd.DataFrame(columns, index)

    def added_to(self, explanation: Explanation) -> Explanation:
        """With ``adverse`` and ``reason_codes`` in each record."""
        found = self.columns(explanation)
        reasons = [
            [dict(zip(FIELDS, reason, strict=True)) for reason in zip(*row, strict=True) if reason[0] is not None]
            for row in zip(*(found[key].tolist() for key in FIELDS), strict=True)
        ]
        added = {"adverse": found["adverse"], "reason_codes": objects(reasons)}
        return replace(explanation, columns={**explanation.columns, **added})

    def _sides(self, explanation: Explanation) -> tuple[np.ndarray | int, np.ndarray]:
        """What turns each row's effects towards the adverse outcome, and whether the row has that outcome."""
        settings, labels = explanation.columns["settings"][0], explanation.labels
        if not labels:
            return self._sides_of_values(explanation.columns["prediction"], settings["threshold"])
        if (named := settings["positive"] if self.adverse is None else self.adverse) is None:
            remedy = f"Explain with {Option('positive')}, or name it as" if len(labels) == 2 else "Name it as"
            raise InputError(
                f"It is not clear which of the classes {listed(labels)} is the adverse one. {remedy} "
                f"{Option('adverse')}." + f" {Option('positive')} applies only to two classes." * (len(labels) > 2)
            )
        if (place := places_of(objects([named]), labels)[0]) < 0:
            raise InputError(f"{Option('adverse')} is {named!r}, but the model's classes are {listed(labels)}.")
        columns = explanation.columns
        if "versus" in columns or (columns["effects_on"] != list(map(spelling, columns["prediction"].tolist()))).any():
            raise InputError(
                f"Reason codes are for each row's own decision. Leave out {Option('target_class')} and "
                f"{Option('versus')}."
            )
        adverse = columns["effects_on"] == labels[place]
        # With more than two classes, a row has attributions only for the class that is predicted.
        return (1 if place else -1) if len(labels) == 2 else 1 * adverse, adverse

    def _sides_of_values(self, predictions: np.ndarray, threshold: float | None) -> tuple[int, np.ndarray]:
        if (side := self.adverse or (None if threshold is None else "low")) not in ("low", "high"):
            found = "It is not clear which values are adverse" if side is None else f"{Option('adverse')} is {side!r}"
            raise InputError(f"{found}. Give {Option('adverse', 'low')} or {Option('adverse', 'high')}.")
        adverse = np.full(len(predictions), None) if threshold is None else (predictions < threshold) == (side == "low")
        return -1 if side == "low" else 1, adverse

    def _reasons(self, attributions: Attributions) -> tuple[list[str], list[str], list[int]]:
        """Each possible reason's code and title, and for each factor the reason that it counts towards."""
        factors = attributions.factors
        known = {factor.title: at for at, factor in enumerate(factors)}
        known |= {factor.name: at for at, factor in enumerate(factors)}
        known |= dict(zip(attributions.explanation.unit_names, attributions.factor_of.tolist(), strict=True))
        owners: dict[int, str] = {}
        for group, members in self.groups:
            for column in _members(members, known):
                if column not in known:
                    raise _unknown(Option("reason_groups"), column, known, "a column that the model reads")
                if owners.setdefault(known[column], group) != group:
                    raise InputError(
                        f"{Option('reason_groups')} has {factors[known[column]].name!r} in both "
                        f"{owners[known[column]]!r} and {group!r}. Put it in one."
                    )
        alone = {factor.name: factor.title for at, factor in enumerate(factors) if at not in owners}
        if clash := next((group for group in owners.values() if group in alone), None):
            raise InputError(
                f"{Option('reason_groups')} has a group named {clash!r}, like a column outside it. Rename the group."
            )
        of_factors = [owners.get(at, factor.name) for at, factor in enumerate(factors)]
        places = {code: place for place, code in enumerate(dict.fromkeys(of_factors))}
        if (wrong := next((name for name in self.wording if name not in places), None)) is not None:
            if wrong in known:
                code = of_factors[known[wrong]]
                raise InputError(f"{Option('reason_wording')} names {wrong!r}, whose reason is {code!r}. Name that.")
            raise _unknown(Option("reason_wording"), wrong, places, "a column or a group")
        return list(places), [alone.get(code, code) for code in places], [places[code] for code in of_factors]


def _pairs(given: Any, option: Option, form: str) -> list[tuple[str, Any]]:
    if given is None or isinstance(given, Mapping):
        return [(str(name), value) for name, value in (given or {}).items()]
    pairs = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        name, _, value = str(entry).partition("=")
        if not (isinstance(entry, str) and name and value):
            raise InputError(f"{option} has {entry!r}. Give {form}, or in Python a dict.")
        pairs.append((name, value))
    return pairs


def _members(given: Any, known: Mapping[str, int]) -> list[str]:
    if isinstance(given, str):
        return [given] if given in known else [name.strip() for name in given.split(",")]
    return list(map(str, given)) if isinstance(given, Iterable) else [str(given)]


def _unknown(option: Option, name: str, known: Iterable[str], what: str) -> InputError:
    close = difflib.get_close_matches(name, list(known), n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {listed(list(known), 12)}."
    return InputError(f"{option} names {name!r}, which is not {what}. {remedy}")
