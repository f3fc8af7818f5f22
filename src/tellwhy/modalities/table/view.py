"""How a table's rows are shown."""

from collections.abc import Collection
from typing import Any

import numpy as np
from markupsafe import Markup

from tellwhy.core import Inputs, Units
from tellwhy.modalities.table.tables_html import folded_html, steps_html
from tellwhy.reports.attributions import value_of
from tellwhy.reports.cases import Case, View
from tellwhy.reports.waterfall_html import waterfall_html
from tellwhy.reports.wording import clipped, joined, readable

_OPEN_COLUMNS = 10
"""A table with more columns than this folds away those that no explanation kept."""
_MOST_COLUMNS = 20
_PAGE_ROWS, _PAGE_CELLS = 50_000, 2_500_000
_IN_BRIEF = 4


class TableView(View):
    template, abreast = "modalities/table/evidence.html", 2
    waterfall, steps, folded = staticmethod(waterfall_html), staticmethod(steps_html), staticmethod(folded_html)

    def page_rows(self, units: Units) -> int:
        return min(_PAGE_ROWS, _PAGE_CELLS // (units.count or 1))

    def searchable(self, case: Case) -> dict[str, str]:
        """A column is found by its own name, and by that of the factor which a reader is shown."""
        cells = dict(zip(case.original, map(self.cell, case.original.values()), strict=True))
        shown = (factor for factor in case.explanation.factors if factor.title not in cells)
        return cells | {factor.title: self.cell(value_of(factor, case.cells)) for factor in shown}

    def units_in(self, case: Case) -> list[str]:
        if case.attributed:
            return [factor.title for factor in case.kept_factors]
        return [str(entry.get("name", entry["unit"])) for entry in case.entries]

    def brief(self, case: Case) -> str:
        evidence = self._evidence(case)
        named = [f"{clipped(name, 24)}: {clipped(value, 24)}" for name, value in evidence[:_IN_BRIEF]]
        return " · ".join(named + ["…"] * (len(evidence) > _IN_BRIEF))

    def _evidence(self, case: Case) -> list[tuple[str, str]]:
        if not case.attributed:
            return [self.entry_in_words(case, entry) for entry in case.entries]
        return [(factor.title, readable(value_of(factor, case.cells), 6)) for factor in case.kept_factors]

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        return str(entry.get("name", entry["unit"])), self.cell(entry["value"])

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        return joined(
            [
                "{} ({})".format(
                    entry.get("name", entry["unit"]), "blank" if entry["value"] is None else entry["value"]
                )
                for entry in entries
            ]
        )

    def directions(self, values: list[Any], effects: np.ndarray) -> tuple[str, str]:
        from tellwhy.modalities.table.values import Values

        column = Values.of(values)
        raising, lowering = (", ".join(one.value for one in column.raising(sign * effects)) for sign in (1, -1))
        return raising, lowering

    def unkept(self, case: Case) -> Markup:
        kept = {entry["unit"] for entry in case.entries}
        return folded_html({name: value for name, value in case.original.items() if name not in kept})

    def columns(self, cases: Collection[Case]) -> tuple[list[tuple[str, Any, list[Any]]], dict[str, Any]]:
        """A table row's name, value and each explanation's entry (or None) for the open cells; and the folded cells."""
        entries = [{entry["unit"]: entry for entry in case.entries} for case in cases]
        cells = {name: value for case in cases for name, value in case.original.items()}
        cells |= {entry["unit"]: entry["value"] for kept in entries for entry in kept.values() if "value" in entry}
        places = [{name: place for place, name in enumerate(kept)} for kept in entries]
        best = {name: min(ranks[name] for ranks in places if name in ranks) for kept in entries for name in kept}
        shown = set(cells if len(cells) <= _OPEN_COLUMNS else sorted(best, key=best.__getitem__)[:_MOST_COLUMNS])
        lines = [(name, value, [kept.get(name) for kept in entries]) for name, value in cells.items() if name in shown]
        return lines, {name: value for name, value in cells.items() if name not in shown}

    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], None]:
        """Only the units: whatever else the row holds, such as its label or its id, stays out of the study."""
        cells = inputs.describe(np.full(units, row), np.arange(units))
        return {
            "cells": [[str(name), _cell(value)] for name, value in zip(cells["unit"], cells["value"], strict=True)]
        }, None


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)


VIEW = TableView()
