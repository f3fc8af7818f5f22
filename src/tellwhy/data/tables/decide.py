"""Deciding what each column is, and saying so. The type rests on every row; what is learnt, on training rows alone."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tellwhy.core import Option, notice, warn
from tellwhy.data.source import IMAGE_SUFFIXES, Source
from tellwhy.data.tables.cells import Cells, column_named, counted, listed, quoted, spelling
from tellwhy.data.tables.columns import ZERO_IN_FRONT, Category, Cell, Quantity, QuantityCells
from tellwhy.data.tables.quantities import Kind, ParsedCells, likely_kind, native_kind, quantities
from tellwhy.options import FileOptions

_MOST_CATEGORIES = 1000
_ROWS_TO_JUDGE = 20
_GAP = 100
_LISTED_COLUMNS = 30
_WARNINGS_OF_A_KIND = 5
_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_ID_NAME = re.compile(r"(?i:(?:^|[^a-z])(?:id|uuid|key|index|mrn)$|^id[^a-z]|^unnamed: )|[a-z](?:Id|ID)$")


class Decision(NamedTuple):
    column: Quantity | Category
    summary: str
    doubts: list[tuple[str, str]]
    """Warnings, each with its topic."""


def kind_of(source: Source, name: str, dialect: FileOptions) -> tuple[Kind | None, str]:
    """Number, date, or None for categories; and a warning, where the answer was close."""
    column = column_named(source, name)
    if native := native_kind(column):
        return native, ""
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(column) == "boolean":
        return None, ""
    if (kind := likely_kind(column, dialect.missing)) is None:
        return None, ""
    parsed = ParsedCells.of(column, kind, dialect.missing)
    if kind == "number" and _are_codes(parsed):
        return None, ""
    if not parsed.stray.any() or (parsed.share() >= 0.9 and parsed.valid.any(axis=1).sum() > _ROWS_TO_JUDGE):
        return kind, ""  # A typo among many numbers is an error, which reading the column will raise.
    row, cell = parsed.first(parsed.stray)
    return None, (
        f"{source.where(row)}: {quoted(cell)} is not a {kind}, so column {quoted(name)} is read as categories, though "
        f"most of it is {kind}s. If that cell means no value, pass {Option('missing', cell)}."
    )


def _are_codes(parsed: ParsedCells) -> bool:
    """Whole numbers with zeros in front, such as 007, name things."""
    texts = (
        item.strip()
        for item, blank in zip(parsed.cells.items, parsed.blank, strict=True)
        if isinstance(item, str) and not blank
    )
    return parsed.shown is None and any(ZERO_IN_FRONT.fullmatch(text) for text in texts)


def spread(values: np.ndarray) -> tuple[float, float]:
    """The centre and scale of some finite values. A constant has scale one."""
    scale = float(values.std())
    return (float(values.mean()), scale) if values.min() < values.max() and scale > 0 else (float(values[0]), 1.0)


def wild(values: np.ndarray) -> np.ndarray:
    """[N] the few that lie beyond a gap: a hundred times as far from the median as any of the rest."""
    known = values[~np.isnan(values)]
    middle = np.median(known) if len(known) else 0.0
    distances = np.sort(np.abs(known - middle))
    distances = distances[distances > 0]
    outer = distances[max(2, len(distances) // 2) :]
    gaps = outer[:-1][outer[1:] > _GAP * outer[:-1]]
    return np.abs(values - middle) > gaps.min(initial=np.inf)


def wild_cells(source: Source, name: str, rows: np.ndarray, outcome: str) -> str:
    cell = spelling(column_named(source, name).iloc[rows[0]])
    return (
        f"{source.where(rows[0])}: {quoted(cell)} in column {quoted(name)} is far beyond the others "
        f"({counted(len(rows), 'such training row')}). {outcome} Correct it, or if it means no value, pass "
        f"{Option('missing', cell)}."
    )


def decide(source: Source, name: str, rows: np.ndarray, given: str | None, dialect: FileOptions) -> Decision:
    kind, doubt = kind_of(source, name, dialect) if given is None else (given, "")
    if kind == "number" or kind == "date":
        return _quantity(source, name, rows, "number" if kind == "number" else "date", dialect)
    decision = _category(source, name, rows, dialect)
    return decision._replace(doubts=[("mixed", doubt), *decision.doubts]) if doubt else decision


def _identifier(name: str) -> tuple[str, str]:
    return "identifier", (
        f"Column {quoted(name)} looks like an identifier, which a model can only memorise. Pass it as {Option('id')} "
        f"or {Option('group')}, or leave it out with {Option('ignore')}."
    )


def _quantity(source: Source, name: str, rows: np.ndarray, kind: Kind, dialect: FileOptions) -> Decision:
    values, european, sign = quantities(source, name, kind, dialect)
    seen = values[rows][~np.isnan(values[rows])]
    astray = wild(values[rows])
    known = values[rows][~astray & ~np.isnan(values[rows])] if len(seen) else np.zeros(1)
    centre, scale = spread(known)
    low, high = float(known.min()), float(known.max())
    column = Quantity(
        type=kind, name=name, centre=centre, scale=scale, low=low, high=high, european=european, percent=sign == "%"
    )
    ends = [
        f"{end:.6g}" if isinstance(end, float) else end
        for end in QuantityCells(column, np.array([low, high])).shown(np.arange(2))
    ]
    parts = [kind, "empty" if not len(seen) else f"always {ends[0]}" if low == high else f"{ends[0]} to {ends[1]}"]
    if european is not None and (european or kind == "date"):
        parts.append("decimal comma" if kind == "number" else "day first" if european else "month first")
    if sign:
        parts.append(f"in {sign}")
    if len(seen) < len(rows):
        parts.append(f"{len(rows) - len(seen):,} missing")
    doubts = (
        [("wild", wild_cells(source, name, rows[astray], "It is kept, but is not used to scale the column."))]
        if astray.any()
        else []
    )
    if kind == "number" and len(values) >= _ROWS_TO_JUDGE and (values == np.floor(values)).all():
        distinct = len(pd.unique(values))
        counter = distinct == len(values) and np.ptp(values) < 1.1 * len(values)
        if counter or (_ID_NAME.search(name) and distinct >= max(_ROWS_TO_JUDGE, len(values) / 20)):
            doubts.append(_identifier(name))
    return Decision(column, ", ".join(parts), doubts)


def tally(cells: Cells, folded: Sequence[str], counts: np.ndarray) -> dict[str, Counter[str]]:
    """For each value, how often each of its spellings is used."""
    values: dict[str, Counter[str]] = {}
    for at in np.flatnonzero(counts).tolist():
        values.setdefault(folded[at], Counter())[cells.spellings[at]] += int(counts[at])
    return values


def commonest(spellings: Counter[str]) -> str:
    """The same one whatever the order of the rows."""
    return min(spellings, key=lambda text: (-spellings[text], len(text), text))


def merged(values: dict[str, Counter[str]]) -> str:
    """A note on the spellings that were merged, or "" if there are none."""
    several = [sorted(spellings) for spellings in values.values() if len(spellings) > 1]
    more = f" (and so for {len(several) - 1:,} more)" if len(several) > 1 else ""
    return f"{listed(several[0], 4)} are taken as one{more}" if several else ""


def _category(source: Source, name: str, rows: np.ndarray, dialect: FileOptions) -> Decision:
    cells = Cells.of(column_named(source, name))
    blank, counts = cells.blank(dialect.missing), cells.counts(rows)
    values = tally(cells, cells.folded, counts * ~blank)
    sizes = {value: spellings.total() for value, spellings in values.items()}
    filled = sum(sizes.values())
    varied = filled >= _ROWS_TO_JUDGE and len(values) > filled / 2
    prose = varied and np.mean([value.count(" ") for value in values]) >= 3
    identifier = varied and not prose and (len(values) > 0.9 * filled or bool(_ID_NAME.search(name)))
    least = 3 if varied or filled >= 200 else 1
    ranked = sorted(values, key=lambda value: (-sizes[value], value))
    kept = [value for value in ranked if sizes[value] >= least][:_MOST_CATEGORIES]
    open_ended = varied or len(ranked) > 10 * _MOST_CATEGORIES
    typed: dict[str, Cell] = {value: commonest(spellings) for value, spellings in values.items()}
    if values.keys() <= {"true", "false"}:
        typed = {value: value == "true" for value in values}
    elif all(_NUMBER.fullmatch(value) and spelling(float(value)) == value for value in values):
        typed = {value: float(value) if "." in value else int(value) for value in values}
    column = Category(
        name=name,
        categories=[typed[value] for value in sorted(kept)],
        rare=[] if open_ended else [typed[value] for value in sorted(ranked[len(kept) :])],
        open_ended=open_ended,
    )

    parts = [
        f"category, {counted(len(values), 'value')} ({listed([typed[v] for v in ranked], 3)})" if values else "empty"
    ]
    if len(kept) < len(values):
        parts.append(f"{len(values) - len(kept):,} too rare to tell apart")
    if filled < len(rows):
        words = sorted({cells.spellings[at] for at in np.flatnonzero(blank & (counts > 0))} - {""})
        parts.append(f"{len(rows) - filled:,} missing" + (f" ({listed(words, 3)})" if words else ""))
    doubts = [_identifier(name)] if identifier else []
    if varied and ranked[0].endswith(IMAGE_SUFFIXES):
        doubts = [
            ("images", f"Column {quoted(name)} names image files. To learn from them, pass it as {Option('image')}.")
        ]
    elif prose:
        advice = (
            f"Each cell is read as one category. To learn from its words pass it as {Option('text')}, or leave it out "
            f"with {Option('ignore')}."
        )
        doubts.append(("text", f"Column {quoted(name)} looks like free text. {advice}"))
    elif varied and not identifier:
        advice = f"so a model can learn little from it. Group its values, or leave it out with {Option('ignore')}."
        doubts.append(("varied", f"Most values of column {quoted(name)} occur only once or twice, {advice}"))
    if same := merged(values):
        doubts.append(("merged", f"In column {quoted(name)}, {same}."))
    return Decision(column, ", ".join(parts), doubts)


def announce(decisions: list[Decision]) -> None:
    """A line for each column or, in a wide table, for each type; then the warnings."""
    notice(
        f"{counted(len(decisions), 'column')} (to change a type: {Option('type', 'COLUMN=number')}, or category, or "
        "date)"
    )
    if len(decisions) <= _LISTED_COLUMNS:
        width = min(30, max(len(decision.column.name) for decision in decisions))
        for decision in decisions:
            notice(f"  {decision.column.name[:60]:<{width}}  {decision.summary}")
    else:
        for kind in "number", "category", "date":
            if names := [decision.column.name for decision in decisions if decision.column.type == kind]:
                notice(f"  {kind} ({len(names):,}): {listed(names, 12)}")
    topics: dict[str, list[tuple[str, str]]] = {}
    for decision in decisions:
        for topic, message in decision.doubts:
            topics.setdefault(topic, []).append((decision.column.name, message))
    for topic, doubts in topics.items():
        say = notice if topic == "merged" else warn
        for _, message in doubts[:_WARNINGS_OF_A_KIND]:
            say(message)
        if others := [name for name, _ in doubts[_WARNINGS_OF_A_KIND:]]:
            say(f"The like holds for {listed(others, 12)}.")
