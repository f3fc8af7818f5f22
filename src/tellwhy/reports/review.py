"""The list on a page of explanations: which rows it holds, and what it can be searched, ordered and filtered by.

Every row is drawn here, so that there is one way to draw it. The page's script only picks among them.
"""

import base64
import gzip
import heapq
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from tellwhy.core import Explanation, progress, spreadsheet_safe
from tellwhy.reports.cases import Case, View
from tellwhy.reports.line_html import LineWriter, skipped_html

PER_PAGE = 25
_PER_BLOCK = 100
_OPEN_UP_TO = 10
_SKIPPED = 100.0


class Line(NamedTuple):
    """One row's explanation for one target."""

    html: str
    facts: dict[str, Any]
    """What it is ordered and filtered by."""
    searched: dict[str, str]
    cells: dict[str, Any]
    """Its line in the CSV that the list downloads as."""


class Row(NamedTuple):
    worth: float
    number: int
    lines: list[Line]
    asset: str = ""
    group: str | None = None


def doubt_of(explanation: Explanation) -> np.ndarray:
    """[N] from 0 to 1: the probability that is left to the other classes, or how unusual a value is."""
    columns = explanation.columns
    if "probabilities" in columns:
        return 1 - columns["probabilities"].max(1).astype(np.float64)
    if explanation.labels or not len(explanation):
        return np.zeros(len(explanation))
    return _squashed(np.abs(columns["prediction"] - np.median(columns["prediction"])))


def _squashed(sizes: np.ndarray) -> np.ndarray:
    return sizes / (sizes + (sizes.mean() if sizes.any() else 1))


def _worth(explanation: Explanation) -> np.ndarray:
    """A wrong class outranks a reason that does not hold, that a disagreement, and that any doubt or size of error."""
    columns, error = explanation.columns, np.nan_to_num(explanation.about.get("error", np.zeros(len(explanation))))
    flags = 4 * np.logical_not(columns.get("held", True)) + 2 * columns.get("disagrees", 0)
    if explanation.labels:
        return 8 * error + flags + doubt_of(explanation)
    return flags + (_squashed(error) if error.any() else doubt_of(explanation))


def _packed(values: object) -> str:
    return base64.b64encode(gzip.compress(json.dumps(values).encode(), 5, mtime=0)).decode()


def _by_column(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Those that any row fills."""
    columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}
    return {name: values for name, values in columns.items() if values.count(None) < len(values)}


def _figure(value: float | None) -> float | None:
    return None if value is None or not math.isfinite(value) else float(f"{value:.6g}")


class Review:
    """Of all the rows that it is given, it keeps the ``most`` that are most worth a look."""

    def __init__(self, targets: Mapping[str, Explanation], view: View, most: int) -> None:
        self.view, self.most, self.names = view, most, list(targets)
        self.several, self.rows, self.total = len(targets) > 1, list[Row](), 0
        self.labelled = any("label" in part.about for part in targets.values())
        self._draw = LineWriter(view, self.several, self.labelled)

    def add(
        self, targets: Mapping[str, Explanation], skipped: Sequence[Mapping[str, Any]], first: int | None = None
    ) -> None:
        """With ``first``, only so many from the start are looked at."""
        worth = np.max([_worth(part) for part in targets.values()], 0)
        self.total += len(worth) + len(skipped)
        floor = min(row.worth for row in self.rows) if len(self.rows) == self.most else -1
        best = np.argsort(-worth[:first], kind="stable")[: self.most]
        doubts, is_open = [doubt_of(part) for part in targets.values()], min(self.total, self.most) <= _OPEN_UP_TO
        new = [Row(_SKIPPED, record["row"], [self._skipped(record, is_open)]) for record in skipped[: self.most]]
        best = best[worth[best] > floor]
        # In a notebook, which shows only the first few rows, a progress bar would be drawn above them.
        with nullcontext(lambda rows: None) if first else progress("drawing rows", len(best)) as advance:
            chosen = np.sort(best).tolist()
            for at, *records in zip(chosen, *(part.records(chosen) for part in targets.values()), strict=True):
                cases = [Case(part, at, record) for part, record in zip(targets.values(), records, strict=True)]
                lines = [
                    self._line(name, case, doubt[at], is_open)
                    for name, case, doubt in zip(targets, cases, doubts, strict=True)
                ]
                number, group = cases[0].record["row"], cases[0].about.get("group")
                new.append(Row(worth[at], number, lines, self.view.asset(cases[0]), group))
                advance(1)
        self.rows = heapq.nlargest(self.most, self.rows + new, key=lambda row: (row.worth, -row.number))

    def _line(self, target: str, case: Case, doubt: float, is_open: bool) -> Line:
        record, view, labels, likelihood = case.record, self.view, case.explanation.labels, case.likelihood
        units = [str(entry["unit"]) for entry in case.entries] if case.explanation.of_concepts else view.units_in(case)
        brief = "" if not case.entries else ", ".join(units[:3]) if case.explanation.of_concepts else view.brief(case)
        flags = {"wrong": case.wrong, "disagrees": record.get("disagrees"), "unheld": not record.get("held", True)}
        facts = {
            "name": case.title,
            "key": f"{record['row']}.{self.names.index(target)}" if self.several else record["row"],
            "target": target if self.several else None,
            "answer": None if case.regression or "claims" in record else case.prediction(),
            "value": _figure(record["prediction"] if case.regression else likelihood),
            "doubt": _figure(doubt) if "probabilities" in record else None,
            "error": _figure(case.about.get("error")) if case.regression else None,
            "holds": _figure(record.get("holds")),
            "kept": len(units or case.entries),
            "units": units,
            "flags": [flag for flag, raised in flags.items() if raised],
        }
        cells = {
            "row": record["row"],
            "id": record.get("id"),
            "file": case.about.get("file"),
            "target": facts["target"],
            "prediction": record["prediction"],
            f"probability_{labels[1]}" if len(labels) == 2 and not self.several else "probability": likelihood,
            "label": case.truth,
            "holds": record.get("holds"),
            "evidence": brief,
            "sentence": record.get("sentence"),
        }
        cells |= {f"reason_{place}": one["reason"] for place, one in enumerate(record.get("reason_codes", ()), 1)}
        return Line(self._draw(case, target, brief, is_open), facts, view.searchable(case), cells)

    def _skipped(self, record: Mapping[str, Any], is_open: bool) -> Line:
        name = " · ".join(filter(None, dict.fromkeys([f"Row {record['row']}", record.get("id"), record["file"]])))
        html = skipped_html(name, record["error"], is_open)
        facts = {"name": name, "key": record["row"], "units": [], "flags": ["skipped"]}
        return Line(html, facts, {}, {key: record.get(key) for key in ("row", "id", "file", "error")})

    @cached_property
    def lines(self) -> list[tuple[str | None, Line]]:
        """In the file's order, each under its heading. Several targets go by patient, and then by target."""
        patients: dict[object, list[Row]] = {}
        for row in sorted(self.rows, key=lambda row: row.number):
            patients.setdefault(row.number if row.group is None else row.group, []).append(row)
        grouped = any(row.group for row in self.rows)
        return [
            (rows[0].group or ("No group" if grouped else None), row.lines[target])
            for rows in patients.values()
            for target in range(len(rows[0].lines))
            for row in rows
        ]

    @cached_property
    def _facts(self) -> dict[str, list[Any]]:
        return _by_column([line.facts for _, line in self.lines])

    def found(self, fact: str) -> list[Any]:
        """The values that some line has, in the order in which they first come."""
        values = self._facts.get(fact, [])
        flat = chain.from_iterable(values) if fact in ("units", "flags") else values
        return [value for value in dict.fromkeys(flat) if value is not None]

    @cached_property
    def unit_names(self) -> dict[str, int]:
        """Where the units have names: each that is ever kept, and the number that stands for it."""
        return {name: place for place, name in enumerate(sorted(self.found("units"), key=str.casefold))}

    def index(self) -> dict[str, Any]:
        """A list for each fact that any line has."""
        units = [list(map(self.unit_names.get, some)) for some in self._facts.get("units", [])]
        groups = _by_column([{"group": heading} for heading, _ in self.lines])
        return self._facts | groups | {"units": units, "perPage": PER_PAGE, "perBlock": _PER_BLOCK}

    def blocks(self) -> Iterator[str]:
        """The lines' HTML, packed, since most of it is the same in each."""
        for start in range(0, len(self.lines), _PER_BLOCK):
            yield _packed([line.html for _, line in self.lines[start : start + _PER_BLOCK]])

    def texts(self) -> str:
        """What the search looks in."""
        lines = [line for _, line in self.lines]
        return _packed(
            {
                "columns": next((list(line.searched) for line in lines if line.searched), []),
                "cells": [tuple(line.searched.values()) for line in lines],
                "briefs": [line.cells.get("evidence", "") for line in lines],
            }
        )

    def table(self) -> str:
        """The list as a CSV's header and cells."""
        columns = _by_column([line.cells for _, line in self.lines])
        cells = zip(*(map(spreadsheet_safe, column) for column in columns.values()), strict=True)
        return _packed({"header": list(columns), "cells": list(cells)})

    def assets(self) -> Markup:
        return Markup("".join(dict.fromkeys(row.asset for row in self.rows)))
