"""From evidence to a rule, by calling the model, with the steps that ``ranges`` describes.

A trial of a rule draws each of its columns from the background values that meet its condition, and takes the other
columns from one background row. A column whose condition no background row meets keeps the row's own value.
"""

import numpy as np

from tellwhy.direct.oracle import Queries, Row
from tellwhy.direct.tables import ranges
from tellwhy.direct.tables.conditions import ColumnValues

_FEWEST_TRIALS = 32
_STEPS = (ranges.LEVELS - 1).bit_length()


class RuleSearch:
    def __init__(self, row: Row, kept: np.ndarray, columns: dict[int, tuple[ColumnValues, float]], seed: int) -> None:
        """``columns`` has, for each group that can be widened, its values and the key of the row's own."""
        self.row, self.kept, self.columns, self.seed = row, kept, columns, seed
        self.choices, self.level = ranges.new_choices(len(columns)), 0

    def _ask(self, background_rows: np.ndarray, draws: list[dict[int, np.ndarray]]) -> Queries[np.ndarray]:
        """[draws, background rows] margins. Each of ``draws`` names the background rows of some kept groups."""
        masks = np.tile(self.kept, (len(draws), len(background_rows), 1))
        sources = np.tile(background_rows[:, None], (len(draws), 1, len(self.kept)))
        for at, drawn in enumerate(draws):
            for group, rows in drawn.items():
                masks[at, :, group], sources[at, :, group] = False, rows
        outcome = yield from self.row.pairs(np.concatenate(masks), np.concatenate(sources))
        return outcome.margin.reshape(len(draws), -1).astype(np.float32)

    def _holds(self, background_rows: np.ndarray, level: int, rng: np.random.Generator) -> Queries[float]:
        draws = {}
        for at, (group, (values, _)) in enumerate(self.columns.items()):
            turns, rows = (
                rng.permutation(len(background_rows)).astype(np.int32),
                np.zeros(len(background_rows), np.int32),
            )
            if ranges.draw_rows(self.choices, at, level, values.order, turns, rows):
                draws[group] = rows
        return float(((yield from self._ask(background_rows, [draws])) > 0).mean())

    def widen(self, background_rows: np.ndarray, goal: float, calls: int) -> Queries[None]:
        """Settle the ``level`` within this many calls. With too few, it stays 0."""
        trials = background_rows[: max(0, calls) // (1 + len(self.columns) + _STEPS)]
        if not self.columns or len(trials) < min(_FEWEST_TRIALS, len(background_rows)):
            return
        places = {group: values.survey_places(len(trials)) for group, (values, _) in self.columns.items()}
        surveys = [
            {group: values.order[places[group]]} if len(values.order) else {}
            for group, (values, _) in self.columns.items()
        ]
        margins, *surveyed = yield from self._ask(trials, [{}, *surveys])
        fit = ranges.fit_margins(margins)
        for at, (group, (values, key)) in enumerate(self.columns.items()):
            own, changes = values.places_of(key, key), surveyed[at] - margins
            ranges.choose_ranges(self.choices, at, values.edges, values.ordered, own, places[group], changes, fit)
        aim, too_wide = ranges.aim_of_rule(float((margins > 0).mean()), float(goal)), ranges.LEVELS
        while too_wide - self.level > 1:
            holds = yield from self._holds(trials, (self.level + too_wide) // 2, np.random.default_rng([self.seed, 0]))
            self.level, too_wide = ranges.narrow_levels(self.level, too_wide, holds, aim)

    def check(self, background_rows: np.ndarray) -> Queries[float]:
        return self._holds(background_rows, self.level, np.random.default_rng([self.seed, 1]))

    def selections(self) -> dict[int, tuple[int, int]]:
        """For each group, the last two arguments of ``BackgroundValues.condition``."""
        return {
            group: ranges.selection(self.choices, at, self.level, values.keys, values.ordered)
            for at, (group, (values, _)) in enumerate(self.columns.items())
        }
