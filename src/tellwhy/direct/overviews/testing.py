"""Trying a pattern on the model: removed where it is, pasted where it is not, and each beside its control."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t

from tellwhy.core import Figure
from tellwhy.core.intervals import Mean, holm
from tellwhy.direct.overviews.subject import Subject
from tellwhy.modalities.patterns.base import Pattern

LEAST_EFFECT = 0.1
"""A pattern must move this much more of the decisions than its control does."""
ALPHA = 0.05
CERTAINTIES = "clear", "probable", "small", "unsettled", "ruled_out"
"""How sure it is that the model relies on a pattern. The first two count as relied on."""
_EARLY_ALPHA = 0.001
"""Trials stop early only on so small a p-value, so that the second look adds at most this to the error rate."""
_MOST_REPEATS = 4
_COMMONER = 1.5
_SAME, _SAME_ROWS, _OPPOSITE = 0.5, 0.6, 0.75


class Moves(NamedTuple):
    """One kind of trial."""

    rows: np.ndarray
    decided: np.ndarray
    """[n] the decisions after the trials."""
    lenders: list[np.ndarray]
    real: np.ndarray
    """[n] whether the decision moved: away from the pattern's class on removing it, or to it on pasting."""
    control: np.ndarray | None
    roles: list[np.ndarray]
    """[n] groups, for the rows and for each lender."""
    shifts: np.ndarray
    """[n] how much further the class's level moved than under the control."""

    def mean(self, values: np.ndarray, chosen: np.ndarray | None = None) -> Mean | None:
        chosen = np.ones(len(values), bool) if chosen is None else chosen
        return Mean.of(values[chosen] * 1.0, *(role[chosen] for role in self.roles)) if chosen.any() else None

    def share(self, values: np.ndarray | None, chosen: np.ndarray | None = None) -> Figure:
        mean = None if values is None else self.mean(values, chosen)
        return mean and mean.share()

    def followed_by(self, other: "Moves") -> "Moves":
        """More trials of the same kind."""
        control = None if self.control is None or other.control is None else np.append(self.control, other.control)
        return Moves(
            np.append(self.rows, other.rows),
            np.append(self.decided, other.decided),
            [np.append(*pair) for pair in zip(self.lenders, other.lenders, strict=True)],
            np.append(self.real, other.real),
            control,
            [np.append(*pair) for pair in zip(self.roles, other.roles, strict=True)],
            np.append(self.shifts, other.shifts),
        )

    @property
    def excess(self) -> Figure:
        """How much more of the decisions moved than under the control. Few trials that all agree leave doubt."""
        if self.control is None:
            return None
        mean = Mean.of(self.real * 1.0 - self.control, *self.roles)
        found = mean._replace(variance=max(mean.variance, (2 / mean.worth) ** 2)).figure()
        return {key: float(np.clip(value, -1, 1)) for key, value in found.items()}

    @property
    def effect(self) -> float:
        return 0.0 if self.control is None else float(self.real.mean() - self.control.mean())

    @property
    def p(self) -> float:
        """One-sided, of paired trials. The variance is at least McNemar's, so that a few that agree prove nothing."""
        if self.control is None or self.effect <= 0:
            return 1.0
        mean = Mean.of(self.real * 1.0 - self.control, *self.roles)
        variance = max(mean.variance, (self.real != self.control).mean() / mean.worth)
        return float(t.sf(mean.value / variance**0.5, mean.groups - 1)) if mean.groups > 1 else 1.0


@dataclass(eq=False)
class Tested:
    pattern: Pattern
    decisions: np.ndarray
    """The rows, among those that it was tried on, that the model gives its class."""
    prevalence: float
    removed: Moves | None
    pasted: Moves | None
    p: float = 1.0
    """After the allowance for all the tests that were made."""
    relied_on: bool = False
    elsewhere: float = 0.0
    """The share of the other decisions that show it."""

    @classmethod
    def on(
        cls, subject: Subject, pattern: Pattern, among: np.ndarray, most: int, repeats: int = _MOST_REPEATS
    ) -> "Tested":
        """With at most ``most`` trials of each of the four kinds, and ``repeats`` for each row."""
        ours, shown = subject.own.decided[among] == pattern.label, pattern.shown[among]
        carries = pattern.carriers[among]

        def moves(rows: np.ndarray, pasting: bool) -> Moves | None:
            if not len(rows) or carries.all():
                return None
            rows = subject.sample.dealt(rows, min(most, repeats * len(rows)))
            if (trials := (pattern.pasted if pasting else pattern.removed)(rows, among)) is None:
                return None
            real, control = trials.real, trials.control
            label, before = pattern.label, subject.own.levels[:, pattern.label]
            shift = real.levels[:, label] - before[rows]
            if control is not None:
                shift -= control.levels[:, label] - before[rows if trials.controlled is None else trials.controlled]
            return Moves(
                rows,
                real.decided,
                trials.lenders,
                (real.decided == label) == pasting,
                control and (control.decided == label) == pasting,
                [subject.groups[some] for some in (rows, *trials.lenders)],
                shift * (1 if pasting else -1),
            )

        removed, pasted = moves(among[ours & carries], pasting=False), moves(among[~ours & ~carries], pasting=True)
        return cls(pattern, among[ours], float(shown.mean()), removed, pasted, elsewhere=float(shown[~ours].mean()))

    def add(self, more: "Tested") -> None:
        """Further trials on the same rows."""
        self.removed = self.removed and more.removed and self.removed.followed_by(more.removed)
        self.pasted = self.pasted and more.pasted and self.pasted.followed_by(more.pasted)

    @property
    def excesses(self) -> list[dict[str, float]]:
        return [excess for moves in (self.removed, self.pasted) if moves and (excess := moves.excess)]

    @property
    def certainty(self) -> str:
        excesses = self.excesses
        if self.relied_on:
            return "clear" if any(one["low"] >= LEAST_EFFECT for one in excesses) else "probable"
        if self.p < ALPHA:
            return "small"
        # Where other evidence holds a decision, removal changes nothing. So only pasting can rule reliance out.
        pasted = self.pasted and self.pasted.excess
        return "ruled_out" if pasted and all(one["high"] < LEAST_EFFECT for one in excesses) else "unsettled"

    @property
    def is_settled(self) -> bool:
        """Whether more trials would be unlikely to change its certainty."""
        small = all(one["high"] < LEAST_EFFECT for one in self.excesses)
        if self.p < ALPHA:
            return self.p < _EARLY_ALPHA and (small or self.certainty == "clear")
        return small

    @property
    def goes_with_its_class(self) -> bool:
        return bool(len(self.showing) / max(1, len(self.decisions)) > _COMMONER * self.elsewhere)

    @property
    def is_suspect_mark(self) -> bool:
        """However weak, it is what a person most needs to see."""
        moves_it = any(moves and moves.effect >= LEAST_EFFECT for moves in (self.removed, self.pasted))
        return self.pattern.is_mark and (self.goes_with_its_class or moves_it)

    @property
    def showing(self) -> np.ndarray:
        return self.decisions[self.pattern.shown[self.decisions]]

    def examples(self, most: int) -> list[dict[str, Any]]:
        rows = self.showing
        if self.removed is not None:
            shifts = pd.Series(self.removed.shifts).groupby(self.removed.rows).mean()
            rows = shifts.sort_values(ascending=False, kind="stable").index.to_numpy()
        return self.pattern.examples(rows)[:most]

    @property
    def shift(self) -> float:
        return float(np.mean([moves.shifts.mean() for moves in (self.removed, self.pasted) if moves] or [0]))

    @property
    def strength(self) -> float:
        """Its shift, weighted by the decisions that show it, by the rows that do not, and by how small it is.

        What all rows have says little, and any large part of a row carries its class. Changed decisions would be no
        measure: those of a rare class lie near the line, and anything changes them.
        """
        reach = len(self.showing) / max(1, len(self.decisions)) * (1 - self.prevalence)
        return self.shift * reach**0.5 / max(1.0, self.pattern.size) ** 0.25


def distinct(tried: Sequence[Tested], rows: np.ndarray, most: int) -> list[Pattern]:
    """Marks and then the strongest, less each that is much the same as an earlier one, or is only another's absence."""

    def are_opposite(one: Pattern, other: Pattern) -> bool:
        apart = one.label != other.label and (one.shown ^ other.shown)[rows].mean() > _OPPOSITE
        return apart and one.overlap(other)[1] > _SAME

    def are_same(one: Pattern, other: Pattern) -> bool:
        first, second = one.shown[rows], other.shown[rows]
        if one.label != other.label or (both := (first & second).sum()) <= _SAME * min(first.sum(), second.sum()):
            return False
        same_units, inside = one.overlap(other)
        # One thing is often found at two sizes, or as two parts. Then it is in the same rows, and the two touch.
        same_rows = one.lettered and other.lettered and both > _SAME_ROWS * (first | second).sum()
        return same_units > _SAME or (same_rows and inside > (0 if one.is_mark and other.is_mark else _SAME))

    def is_absence(one: Tested) -> bool:
        rivals = (other.pattern for other in tried if other.strength > one.strength / 3)
        return any(are_opposite(one.pattern, other) and one.pattern.is_usual > other.is_usual for other in rivals)

    kept: list[Pattern] = []
    for one in sorted(
        filterfalse(is_absence, tried), key=lambda one: (not one.is_suspect_mark, -one.strength, -one.shift)
    ):
        if len(kept) < most and not any(are_same(one.pattern, k) or are_opposite(one.pattern, k) for k in kept):
            kept.append(one.pattern)
    return kept


def judged(tested: list[Tested]) -> list[Tested]:
    """With Holm's allowance for both tests of every pattern, and in the order in which they are reported."""
    kinds = [(one, moves) for one in tested for moves in (one.removed, one.pasted) if moves]
    for one in tested:
        one.p, one.relied_on = 1.0, False
    for (one, moves), p in zip(kinds, holm(np.array([moves.p for _, moves in kinds])).tolist(), strict=True):
        one.p, one.relied_on = min(one.p, p), one.relied_on or (p < ALPHA and moves.effect >= LEAST_EFFECT)
    return sorted(tested, key=_place)


def _place(one: Tested) -> tuple[bool, int, float]:
    """Marks that go with a decision come first, unless reliance is ruled out. Then by certainty, and by strength."""
    grade = 0 if one.relied_on else CERTAINTIES.index(one.certainty)
    return not one.is_suspect_mark or one.certainty == "ruled_out", grade, -one.strength
