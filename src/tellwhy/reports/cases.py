"""One explained row, arranged for a reader, and the contract of how a kind of data shows it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from markupsafe import Markup
from rich.console import RenderableType

from tellwhy.core import Explanation, Inputs, Units
from tellwhy.core.explanation import Factor
from tellwhy.data.tables.cells import spelling
from tellwhy.reports.scales import expit, opposite, scale_of
from tellwhy.reports.wording import chance, number

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

YELLOW = "#ffd23f"
"""Of evidence, wherever a style sheet does not reach."""
NOT_SHOWN = "(no effect; not shown)"


class Step(NamedTuple):
    entries: list[dict[str, Any]]
    """The evidence that this step revealed. The first step is the start, and has none."""
    effect: float | None
    reached: float
    """The probability, or the value, once it was revealed."""


class Case:
    """With two classes its effects are on the positive one, so that a sign and a colour mean the same in every row."""

    def __init__(self, explanation: Explanation, row: int, record: dict[str, Any] | None = None) -> None:
        self.explanation, self.row, self.record = explanation, row, record or explanation[row]
        self.regression, self.scale = not explanation.labels, scale_of(explanation)
        self.outcome, self.sign = self.record.get("effects_on"), 1
        if explanation.claim == "decision" and len(explanation.labels) == 2:
            own, self.outcome = self.outcome or spelling(self.record["prediction"]), explanation.labels[1]
            self.sign = 1 if own == self.outcome else -1
        if "versus" in self.record:
            self.outcome = f"{self.outcome} over {self.record['versus']}"
        self.entries, self.against = (self._turned(self.record.get(key, [])) for key in ("evidence", "against"))
        self.about = {key: column[row] for key, column in explanation.about.items()}
        self.signed, self.attributed = "effect" in explanation.evidence, "attributions" in explanation.columns
        self.effect_style, self.effect_unit = "+" + self.scale.style, self.scale.unit

    def _turned(self, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self.sign > 0:
            return entries
        return [entry | {"effect": -entry["effect"]} if "effect" in entry else entry for entry in entries]

    @property
    def base(self) -> float:
        scale = self.record.get("scale", "log-odds" if "effects_on" in self.record else "decision")
        return self.record["base"] if self.sign > 0 else opposite(self.record["base"], scale)

    @property
    def positions(self) -> list[int]:
        """Each entry's unit, by number."""
        return self.explanation.positions[slice(*self.explanation.offsets[self.row : self.row + 2])].tolist()

    @cached_property
    def kept_factors(self) -> list[Factor]:
        """Those of the evidence, in its order."""
        by_first_column = {factor.columns[0]: factor for factor in self.explanation.factors}
        return [by_first_column[column] for column in self.positions if column in by_first_column]

    @cached_property
    def cells(self) -> list[Any]:
        """Of a table's row."""
        return list(self.original.values())

    @cached_property
    def original(self) -> Any:
        row = self.explanation.inputs.original(int(self.explanation.rows[self.row]))
        if unread := self.explanation.unread:
            return row | dict.fromkeys(unread - {entry["unit"] for entry in self.entries}, NOT_SHOWN)
        return row

    @property
    def name(self) -> str | None:
        """Its id and its file."""
        names = dict.fromkeys(str(name) for name in (self.record.get("id"), self.about.get("file")) if name is not None)
        return " · ".join(names) or None

    @property
    def title(self) -> str:
        return " · ".join(filter(None, [f"Row {self.record.get('row', self.row)}", self.name]))

    @property
    def truth(self) -> str | None:
        return None if self.about.get("label") is None else self.label(self.about["label"])

    @property
    def wrong(self) -> bool:
        return not self.regression and self.about.get("error") == 1

    @property
    def likelihood(self) -> float | None:
        """Of the positive class where there are two, and otherwise of the predicted one."""
        if (chances := self.record.get("probabilities")) is None:
            return None
        own = chances.get(spelling(self.record["prediction"]), max(chances.values()))
        return chances[self.explanation.labels[1]] if len(chances) == 2 else own

    def direction(self, effect: float) -> str:
        if math.isnan(effect):
            return "not measured"
        if self.regression or not effect:
            return "up" if effect > 0 else "down" if effect < 0 else "neither way"
        return f"{'towards' if effect > 0 else 'away from'} {self.outcome or self.prediction()}"

    @property
    def start(self) -> str:
        """The base, in words."""
        base = number(self.base, self.scale.style)
        if (label := self.outcome) is None or self.scale.predicted is None:
            return base
        if self.explanation.claim == "decision":  # A mean of log-odds is not that of the probabilities.
            return f"{base}, the mean log-odds of {label} with nothing kept"
        return f"{base}, which is a {chance(self.scale.predicted(self.base))} probability of {label}"

    def label(self, value: Any) -> str:
        return number(value, "auto") if self.regression else str(value)

    def prediction(self, prefix: str = "") -> str:
        """``prefix`` is ``full_`` or ``model_`` for the prediction that this one is set against."""
        return self.label(self.record[f"{prefix}prediction"])

    def confidence(self, prefix: str = "") -> str:
        """The probability of the predicted class, or of a fitted model's positive one."""
        if (chances := self.record.get(f"{prefix}probabilities")) is None:
            return ""
        if self.explanation.claim == "decision":
            return chance(chances[spelling(self.record["prediction"])])
        *others, positive = chances
        return (
            f"{chance(chances[positive])} probability of {positive}"
            if len(others) == 1
            else chance(max(chances.values()))
        )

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
        path = list(accumulate(effects, initial=self.record["base"]))
        reached = path if self.regression else list(map(expit, path))
        return [Step([], None, reached[0]), *map(Step, rounds, effects, reached[1:])]


class View(ABC):
    """In pages, in figures, in a terminal, and to a study's readers.

    Pages draw a ``Case`` with the macros of the modality's ``evidence.html``: ``evidence(case)``, ``original(case)``,
    ``beside(example)`` for several explanations of one row, and where the methods have any, ``steps(case)``.
    An overview draws with its ``pattern(exhibit)``.
    """

    template: ClassVar[str]
    abreast: ClassVar[int]
    """How many explanations of one row fit in a narrow card."""
    key: ClassVar[str] = ""
    """How evidence is marked, in a sentence."""
    nothing: ClassVar[str] = "an input with everything hidden"
    panels_across: ClassVar[int] = 2
    """In a figure of several rows."""

    def page_rows(self, units: Units) -> int:
        """The most rows that a page holds."""
        return 500

    def asset(self, case: Case) -> Markup:
        """What a page holds once for a row, however often it is drawn."""
        return Markup()

    def searchable(self, case: Case) -> dict[str, str]:
        """What a page's search looks in beside the row's name, by column. Every row has the same columns."""
        return {}

    def units_in(self, case: Case) -> list[str]:
        """The names of the evidence's units, where rows can be filtered by them."""
        return []

    def brief(self, case: Case) -> str:
        """The evidence in a few words, for a list."""
        units = case.explanation.units
        return self.in_words(case.entries, units) + ", and the glance" * bool(units.glance)

    def panel_size(self, case: Case) -> tuple[float, float] | None:
        """In inches. None to have its entries drawn as bars."""
        return None

    def draw(self, panel: "SubFigure", case: Case) -> None:
        raise NotImplementedError

    def on_grid(self, values: np.ndarray, units: Units) -> np.ndarray:
        """[N, units] in the shape in which the units lie."""
        return values if units.grid is None else values.reshape(len(values), *units.grid)

    def original_mask(self, case: Case) -> np.ndarray | None:
        """The evidence as booleans in the shape of the row itself. None where a unit is already one of its values."""
        return None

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
        self, inputs: Inputs, places: Sequence[int], values: Sequence[float], top: float = 1, *, signed: bool = False
    ) -> Markup:
        """Where the units have a grid: ``values`` at some of its places, on a scale that ends at ``top``.

        They are shares, or ``signed`` effects.
        """
        raise NotImplementedError

    @abstractmethod
    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], bytes | None]:
        """All that a reader may see of a row: JSON for the modality's ``reader.js``, and any PNG."""

    def marks(self, inputs: Inputs, row: int, kept: np.ndarray) -> list[Any]:
        """Some kept units, as that script takes them: their boxes or spans, or else their numbers."""
        described = inputs.describe(np.full(len(kept), row), kept)
        return described.get("box", described.get("span", kept)).tolist()
