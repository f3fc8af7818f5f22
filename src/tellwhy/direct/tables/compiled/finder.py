"""The ``RuleFinder`` for models that the exact engine reads."""

import itertools
from typing import Any

import numpy as np
import scipy

from tellwhy.direct.exact.threads import in_threads, thread_count
from tellwhy.direct.reasoner import Job
from tellwhy.direct.scores import WithinBounds
from tellwhy.direct.tables.attributions import Attributions, Exact
from tellwhy.direct.tables.compiled.bits import TRIALS, WORDS
from tellwhy.direct.tables.compiled.evidence import Blocks, Search
from tellwhy.direct.tables.compiled.layout import LARGEST_SUM, ArrayModel
from tellwhy.direct.tables.compiled.trials import draw_player, new_trials
from tellwhy.direct.tables.compiled.widening import Columns, Found, Rows, find_rules
from tellwhy.direct.tables.conditions import MOST_PARTS, BackgroundValues
from tellwhy.direct.tables.ranges import new_choices
from tellwhy.direct.tables.search import Rule, RuleFinder
from tellwhy.modalities.table.groups import ColumnGroups
from tellwhy.modalities.table.masker import TableMasker

_MOST_CHECKS = 5
_ROWS_FOR_A_TASK = (4, 64)
_NARROWEST_BOUNDS = 50
"""Bounds that are closer than this many rounding errors are left to the model itself."""


class Compiled(RuleFinder):
    """Every row gets the same background rows and random numbers, in any batch and with any number of threads.

    Rows whose decision it cannot reproduce go to the ``fallback``.
    """

    def __init__(
        self, exact: Exact, values: BackgroundValues, groups: ColumnGroups, seed: int, fallback: RuleFinder
    ) -> None:
        engine, rng = exact.engine, np.random.default_rng(seed)
        self.exact, self.values, self.fallback, self.traced = exact, values, fallback, engine.players
        self.model = model = ArrayModel(engine.form, engine.background, engine.players)
        self.column_of = [int(groups.members[one][0]) if groups.sizes[one] == 1 else None for one in model.players]
        blocks, for_a_check = _deal(engine.background_outputs, rng)
        tables = np.stack([self._table([rows] * len(model.players)) for rows in blocks])
        self.blocks = Blocks(tables, np.array(list(map(len, blocks))), for_a_check)
        self.columns = self._columns(rng)

    def _table(self, rows_by_player: list[np.ndarray]) -> np.ndarray:
        table, by_bin = np.empty((self.model.layout.start[-1], WORDS), np.int32), new_trials(self.model).by_bin
        for player, rows in enumerate(rows_by_player):
            draw_player(self.model.layout, player, np.resize(rows, TRIALS).astype(np.int32), table, by_bin)
        return table

    def _columns(self, rng: np.random.Generator) -> Columns:
        players, sizes = len(self.column_of), self.blocks.sizes[: 1 + self.blocks.for_a_check]
        keys, order = np.full((players, self.values.size), np.inf), np.zeros((players, self.values.size), np.int32)
        edges, places = np.zeros((players, MOST_PARTS + 1), np.intp), np.zeros((players, sizes[0]), np.intp)
        ordered, turns = np.zeros(players, bool), np.zeros((len(sizes), players, TRIALS), np.int32)
        for player, column in enumerate(self.column_of):
            if column is not None:
                one = self.values[column]
                keys[player, : len(one.keys)], order[player, : len(one.keys)] = one.keys, one.order
                edges[player] = np.pad(one.edges, (0, MOST_PARTS + 1 - len(one.edges)), "edge")
                ordered[player], places[player] = one.ordered, one.survey_places(sizes[0])
            for at, size in enumerate(sizes):
                turns[at, player, :size] = rng.permutation(size)
        survey = self._table(list(np.take_along_axis(order, places, 1)))
        return Columns(keys, order, edges, ordered, places, survey, turns)

    def rules(self, job: Job, rows: np.ndarray, support: np.ndarray, found: Attributions) -> list[Rule]:
        masker, model = job.oracle.masker, self.model
        assert isinstance(masker, TableMasker)
        inputs, usable = model.inputs(found.features)
        winner, limits = self._decisions(job, rows)
        outputs = self.exact.engine.base + found.values.sum(1) * (-1 if self.exact.format.swapped else 1)
        own = _margins((outputs - model.offset) / model.unit, winner, limits)
        # A row that only rounding puts on the wrong side of a limit has that limit eased.
        limits[own <= 0] -= 2 * model.rounding * (np.array([1, -1]) if model.outputs == 1 else 1)
        usable &= own > -model.rounding
        if model.outputs == 1:
            usable &= limits[:, 1] - limits[:, 0] > _NARROWEST_BOUNDS * model.rounding
        average = np.broadcast_to((self.exact.engine.base - model.offset) / model.unit, (len(rows), model.outputs))
        keys = self.values.keys(masker, rows, self.column_of)
        shortfall = -model.unit * _margins(average, winner, limits)
        given = Rows(
            inputs,
            keys,
            support[:, model.players],
            shortfall,
            winner,
            _whole(limits, model.outputs),
            own < model.roughness,
        )
        most = (
            len(model.players) if job.keep is None else min(len(model.players), job.keep.ceiling(masker.groups.count))
        )
        searched = self._search(
            Rows._make(np.ascontiguousarray(part[usable]) for part in given), job.options.goal, most
        )
        ours = iter(self._as_rules(masker, rows[usable], keys[usable], searched))
        theirs = iter(() if usable.all() else self.fallback.rules(job, rows[~usable], support[~usable], found[~usable]))
        return [next(ours if one else theirs) for one in usable.tolist()]

    def _decisions(self, job: Job, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the fields of each row's ``evidence.Decision``. Outputs within rounding of each other are a tie."""
        model, score, form = self.model, job.oracle.score, self.exact.format
        winner = job.oracle.own.decided[rows] ^ form.swapped
        if model.outputs > 1:  # A tie goes to the earlier class.
            ties = np.where(np.arange(model.outputs) < winner[:, None], model.rounding, -model.rounding)
            return winner, (model.offset - model.offset[winner, None]) / model.unit + ties
        if isinstance(score, WithinBounds):
            bounds = score.bounds[rows] + np.broadcast_to(score.slack, len(score.bounds))[rows, None] * [-1, 1]
            ties = np.array([-1, 1 if form.threshold is None else -1])
        else:
            line = 0.0 if form.labels_only else 1 - form.line if form.swapped else form.line
            bounds = np.where(winner[:, None] == 1, [line, np.inf], [-np.inf, line])
            # A tie meets a threshold, and otherwise goes to the model's first class.
            ties = np.full(2, -1 if form.threshold is not None and not form.swapped else 1)
        with np.errstate(divide="ignore"):
            if self.exact.scale == "log-odds" and not form.labels_only:
                bounds = scipy.special.logit(bounds.clip(0, 1))
            elif self.exact.scale == "log-value":
                bounds = np.log(bounds.clip(0))
        limits = (bounds - model.offset) / model.unit
        return np.zeros_like(winner), limits + ties * model.rounding

    def _search(self, rows: Rows, goal: float, most: int) -> Found:
        count, players = rows.keys.shape
        found = Found(
            np.zeros((count, players), bool), np.zeros((count, players, 2), np.int32), np.zeros((count, 4), int)
        )

        def work(some: slice) -> None:
            spaces = (
                np.zeros(players, bool),
                np.zeros(players),
                np.zeros(players, int),
                np.zeros((2, TRIALS), np.float32),
            )
            find_rules(
                Search(self.model.layout, self.blocks, new_trials(self.model), *spaces),
                self.columns,
                new_choices(players),
                np.zeros(TRIALS, np.int32),
                Rows._make(part[some] for part in rows),
                float(goal),
                most,
                Found._make(part[some] for part in found),
            )

        threads = thread_count(self.exact.engine.threads)
        in_threads(work, count, int(np.clip(count // (4 * threads), *_ROWS_FOR_A_TASK)), threads)
        return found

    def _as_rules(self, masker: TableMasker, rows: np.ndarray, keys: np.ndarray, found: Found) -> list[Rule]:
        owners, players = found.kept.nonzero()
        columns, cells = [self.column_of[player] for player in players.tolist()], masker.inputs.cells
        entries: Any = zip(
            columns,
            rows[owners].tolist(),
            keys[found.kept].tolist(),
            *found.selections[found.kept].T.tolist(),
            strict=True,
        )
        conditions = (
            None if column is None else self.values.condition(column, cells[row, column], *rest)
            for column, row, *rest in entries
        )
        by_group = zip(self.model.players[players].tolist(), conditions, strict=True)
        return [
            Rule(dict(itertools.islice(by_group, count)), held / trials, flips / trials, trials, within / trials)
            for count, (held, flips, trials, within) in zip(
                found.kept.sum(1).tolist(), found.counts.tolist(), strict=True
            )
        ]


def _whole(limits: np.ndarray, outputs: int) -> np.ndarray:
    """Whole numbers that the same sums lie beyond."""
    limits = np.floor(limits) if outputs > 1 else np.column_stack([np.floor(limits[:, 0]), np.ceil(limits[:, 1])])
    return limits.clip(-4 * LARGEST_SUM, 4 * LARGEST_SUM).astype(np.int32)


def _margins(sums: np.ndarray, winner: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """[rows] margins, of one set of outputs for each row."""
    if sums.shape[1] == 1:
        return np.minimum(sums[:, 0] - limits[:, 0], limits[:, 1] - sums[:, 0])
    is_winner = np.arange(sums.shape[1]) == winner[:, None]
    return np.where(is_winner, np.inf, sums[is_winner][:, None] - sums - limits).min(1)


def _deal(outputs: np.ndarray, rng: np.random.Generator) -> tuple[list[np.ndarray], int]:
    """Return the background rows of each block, and how many blocks a check takes. No row is in two blocks.

    Each block gets an even share of the model's outputs, which leaves less sampling error than a random deal does.
    """
    total = len(outputs)
    size = min(TRIALS, total // 2)
    for_a_check = 2 if total >= 7 * TRIALS else 1
    count = 1 + for_a_check * min(_MOST_CHECKS, (total // size - 1) // for_a_check)
    ranked = np.lexsort([rng.random(total), outputs.max(1), outputs.argmax(1)])
    if total < 2 * TRIALS and total % 2:  # The check gets the odd row.
        blocks = [ranked[1::2], ranked[::2]]
    else:
        blocks = list(np.stack([rng.permutation(alike)[:count] for alike in np.array_split(ranked, size)], 1))
    return list(map(rng.permutation, blocks)), for_a_check
