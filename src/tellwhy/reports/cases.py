"""One explained row, arranged for a reader, and the contract of how a kind of data shows it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np
from markupsafe import Markup
from rich.console import RenderableType
from scipy.special import expit

from tellwhy.core import Explanation, Inputs, Units
from tellwhy.reports.wording import chance, number


class Step(NamedTuple):
    entries: list[dict[str, Any]]
    """The evidence that this step revealed. The first step is the start, and has none."""
    effect: float | None
    reached: float
    """The probability, or the value, once it was revealed."""


def effect_of(entry: dict[str, Any]) -> float | None:
    return entry.get("effect", entry.get("contribution"))


class Case:
    def __init__(self, explanation: Explanation, row: int) -> None:
        self.explanation, self.row, self.record = explanation, row, explanation[row]
        self.entries: list[dict[str, Any]] = self.record["evidence"]
        self.regression = not explanation.labels
        self.effect_style = "+auto" if self.regression else "+.2f"
        fields = explanation.evidence
        self.signed = "effect" in fields or "contribution" in fields

    @cached_property
    def original(self) -> Any:
        return self.explanation.inputs.original(int(self.explanation.rows[self.row]))

    @property
    def title(self) -> str:
        named = self.record.get("id")
        return f"Row {self.record.get('row', self.row)}" + ("" if named is None else f" · {named}")

    def label(self, value: Any) -> str:
        return number(value, "auto") if self.regression else str(value)

    def prediction(self, prefix: str = "") -> str:
        """``prefix`` is ``full_`` or ``model_`` for the prediction that this one is set against."""
        return self.label(self.record[f"{prefix}prediction"])

    def confidence(self, prefix: str = "") -> str:
        """The probability of the class that the effects are on: the predicted one, or a fitted model's positive one."""
        if (chances := self.record.get(f"{prefix}probabilities")) is None:
            return ""
        if self.explanation.claim == "decision":
            return chance(chances[self.record["effects_on"]])
        *others, positive = chances
        return f"{chance(chances[positive])} {positive}" if len(others) == 1 else chance(max(chances.values()))

    @property
    def other(self) -> tuple[str, str] | None:
        """Whose prediction the row also carries, and the prefix of its columns."""
        sources = ("the whole input", "full_"), ("the explained model", "model_")
        return next((source for source in sources if f"{source[1]}prediction" in self.record), None)

    def reading(self, reached: float) -> str:
        return number(reached, "auto") if self.regression else chance(reached)

    @cached_property
    def steps(self) -> list[Step]:
        """The prediction as it formed: the base, then each round's effects. Shapley values follow no such order."""
        if "step" not in self.explanation.evidence or self.explanation.order_free:
            return []
        ordered = sorted(self.entries, key=lambda entry: entry["step"])
        rounds = [list(entries) for _, entries in groupby(ordered, key=lambda entry: entry["step"])]
        effects = [sum(entry["effect"] for entry in entries) for entries in rounds]
        path = np.cumsum([self.record["base"], *effects])
        reached = (path if self.regression else expit(path)).tolist()
        return [Step([], None, reached[0]), *map(Step, rounds, effects, reached[1:])]


class View(ABC):
    """In pages, in a terminal, and to a study's readers.

    Pages draw a ``Case`` with the macros of the modality's ``evidence.html``: ``evidence(case)``, ``original(case)``,
    ``beside(example)`` for several explanations of one row, and where the methods have any, ``steps(case)``.
    An overview draws with its ``pattern(exhibit)``.
    """

    template: ClassVar[str]
    abreast: ClassVar[int]
    """How many explanations of one row fit in a narrow card."""

    def in_terminal(self, case: Case, coloured: bool) -> RenderableType | None:
        """None to have its entries listed."""
        return None

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        """A piece of evidence's name, and a detail."""
        return str(entry["unit"]), ""

    @staticmethod
    def cell(value: Any) -> str:
        return "(blank)" if value is None else str(value)

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        """Some evidence, as part of a sentence."""
        return f"{len(entries)} {units.noun if len(entries) == 1 else units.plural}"

    def directions(self, values: list[Any], effects: np.ndarray) -> tuple[str, str]:
        """Where units have values: those of one unit whose effects are clearly above zero, and those clearly below."""
        return "", ""

    def heat_map(
        self, inputs: Inputs, places: Sequence[int], values: Sequence[float], *, signed: bool = False
    ) -> Markup:
        """Where the units have a grid: ``values`` at some of its places. They are shares, or ``signed`` effects."""
        raise NotImplementedError

    @abstractmethod
    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], bytes | None]:
        """All that a reader may see of a row: JSON for the modality's ``reader.js``, and any PNG."""

    def marks(self, inputs: Inputs, row: int, kept: np.ndarray) -> list[Any]:
        """Some kept units, as that script takes them: their boxes or spans, or else their numbers."""
        described = inputs.describe(np.full(len(kept), row), kept)
        return described.get("box", described.get("span", kept)).tolist()
