"""Holds and flips: does the explained model itself keep its decision on the evidence, and lose it without?"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.checks import check_model
from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Entry, Findings
from tellwhy.core import InputError, figure, warn
from tellwhy.core.notices import as_shown
from tellwhy.direct.background import sample_rows
from tellwhy.direct.oracle import Oracle
from tellwhy.direct.scores import WithinBounds
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.options import DirectOptions
from tellwhy.reports.wording import Score, estimate

SHARE_NEEDED = 0.9
LEAST_ROWS = 30
_CHOSEN_AMONG = 5
"""Times as many rows as are checked, so that a rare decision is among them."""
_PROBES = 5000


class Trials(NamedTuple):
    oracle: Oracle
    rows: np.ndarray
    """Among the oracle's."""
    held: np.ndarray
    """The same, among the held-out rows."""
    background_rows: np.ndarray
    """[rows, trials]. Every explanation and control gets the same."""


def _columns_that_matter(oracle: Oracle, masker: TableMasker, rng: np.random.Generator) -> set[str]:
    """Those for which another row's value ever changes the model's output."""
    groups, each = masker.groups, int(np.clip(_PROBES // masker.groups.count, 4, 100))
    hidden = np.arange(groups.count).repeat(each)
    rows, others = rng.integers(masker.size, size=len(hidden)), rng.integers(masker.background_size, size=len(hidden))
    found = oracle.caller.perturbed(masker, rows, hidden[:, None] != groups.numbers, others)
    moved = ~np.isclose(found.values, oracle.own.values[rows], 1e-6, 1e-9).all(1)
    matters = (moved | (found.decided != oracle.own.decided[rows])).reshape(-1, each).any(1)
    return {name for name, group in zip(masker.names, groups.numbers, strict=True) if matters[group]}


class Holding(Check):
    key, tolerances = "holds", {"holds": SHARE_NEEDED, "holds_rows": LEAST_ROWS}

    @cached_property
    def _trials(self) -> Trials:
        audit, context, rng = self.audit, self.context, np.random.default_rng(self.audit.loop.seed)
        asked, modality, holdout = audit.asked, audit.modality, audit.holdout
        assert asked is not None and asked.teacher is not None
        drawn = sample_rows(len(context.training.train), modality.background_limits[1], rng)
        options = DirectOptions(**audit.options.chosen(["tie", "tolerance"]))
        background = modality.background(
            asked.teacher,
            holdout.main.data.take(context.training.train.index[drawn]),
            modality.settings,
            options,
            modality,
        )
        caller, first = ModelCaller(asked.teacher, recalling=True), background.own_masker()
        raw = caller.raw_own(first, np.arange(min(len(first.data), background.sample_size)))
        form, order, line = (
            caller.settle(raw, audit.target.task, bool(asked.class_match.logits)),
            asked.class_match.order,
            context.scorer.threshold,
        )
        if line is not None and order is not None and line != asked.threshold:
            form.choose_positive(form.classes[order[1]])
            form.set_threshold(line)
        check_model(caller, background)
        caller.processes = audit.loop.processes
        among = sample_rows(len(context.held), _CHOSEN_AMONG * first.effort.audited, rng)
        masker = background.masker(holdout.holder.data.take(context.held.index[among]), modality.settings)
        oracle = Oracle.of(caller, masker, options)
        kinds = [np.flatnonzero(oracle.own.decided == kind) for kind in np.unique(oracle.own.decided)]
        rows = np.sort(
            np.concatenate([rng.permutation(some)[: -(-first.effort.audited // len(kinds))] for some in kinds])
        )
        count = max(1, first.effort.check // 5)
        background_rows = (
            rng.integers(first.background_size, size=(len(rows), count))
            if first.background_size
            else np.full((len(rows), 1), -1)
        )
        if isinstance(masker, TableMasker):
            audit.unread = frozenset(masker.among) - _columns_that_matter(oracle, masker, rng)
        return Trials(oracle, rows, among[rows], background_rows)

    def _measure(self, masks: Tensor, bounds: np.ndarray | None) -> dict[str, Any]:
        """Each decision counts equally, or the commonest would hold by itself.

        ``bounds`` are those within which the reasons themselves claim that each held-out row's value stays.
        """
        oracle, rows, held, background_rows = self._trials
        if bounds is not None and isinstance(oracle.score, WithinBounds) and self.audit.options.tolerance is None:
            claimed = oracle.score.bounds.copy()
            claimed[rows] = bounds[held]
            oracle = Oracle(oracle.caller, oracle.masker, oracle.own, replace(oracle.score, bounds=claimed))
        kept, resampler, decided = (
            oracle.masker.places(masks.numpy()[held] > 0),
            self.resampler.take(held),
            oracle.own.decided[rows],
        )
        if (ties := oracle.masker.ties) is not None:  # Tied columns are kept together, or not at all.
            kept = (kept @ (ties[:, None] == ties)) > 0
        figures = {}
        for name, part in ("holds", kept), ("flips", ~kept):
            margin = oracle.ask(
                rows.repeat(background_rows.shape[1]), part.repeat(background_rows.shape[1], 0), background_rows.ravel()
            ).margin
            shares = ((margin > 0) == (name == "holds")).reshape(background_rows.shape).mean(1)
            draws = np.array(
                [resampler.ratios(shares * (decided == kind), decided == kind) for kind in np.unique(decided)]
            )
            figures[name] = figure(np.nansum(draws, 0) / np.isfinite(draws).sum(0).clip(1))
        return figures

    def examine(self, candidate: Candidate) -> Findings | None:
        audit = self.audit
        if candidate.evidence is None or audit.asked is None or audit.asked.teacher is None:
            return None
        sizes = candidate.evidence.masks.sum(1)
        try:
            figures = self._measure(candidate.evidence.masks, candidate.bounds)
            controls = {
                "random": self._measure(audit.controls.random(sizes), candidate.bounds),
                "fixed": self._measure(audit.controls.fixed(sizes), candidate.bounds),
            }
        except InputError as error:
            if (
                note := f"The evidence could not be checked on the explained model itself. {as_shown(error.message)}"
            ) not in audit.notes:
                audit.notes.append(note)
                warn(note)
            return None
        verdict, reason = self._judge(figures["holds"], controls["random"]["holds"])
        return Findings(figures | {"holds_controls": controls}, {"holds": verdict}, {"holds": reason})

    def _judge(self, holds: dict[str, float], random: dict[str, float]) -> tuple[str, str]:
        oracle, rows = self._trials[:2]
        if len(rows) < LEAST_ROWS:
            return (
                "inconclusive",
                f"There are {len(rows)} rows to check on the model, and a verdict needs {LEAST_ROWS}.",
            )
        if not oracle.caller.format.regression and len(set(oracle.own.decided)) < 2:
            return "inconclusive", "The model gives every row one decision, which would hold with any evidence."
        verdict = "pass" if holds["low"] >= SHARE_NEEDED else "fail" if holds["high"] < SHARE_NEEDED else "inconclusive"
        return verdict, (
            f"With the rest hidden, the model itself keeps its decision in {estimate(holds, '.0%', SHARE_NEEDED)} of "
            f"trials, where {SHARE_NEEDED:.0%} is asked for and each decision counts equally. "
            f"With random {self.context.units.plural}, in {random['value']:.0%}."
        )

    def describe(self) -> str:
        oracle, rows, _, background_rows = self._trials
        within = ""
        if isinstance(oracle.score, WithinBounds) and oracle.score.tolerances is not None:
            default = f"unless it moves towards the typical value by more than {oracle.score.tolerances[0]:g}"
            tolerance = self.audit.options.tolerance
            within = (
                f" A value holds within {tolerance}."
                if tolerance
                else f" A value holds {default}, or within the bounds that its record gives."
            )
        hiding = f"Hidden {oracle.masker.units.plural} are {oracle.masker.hiding}"
        return f"{hiding}: {background_rows.size:,} trials on {len(rows):,} rows.{within}"

    @staticmethod
    def lines(entry: Entry, headline: Score) -> Iterator[str]:
        yield f"With the evidence hidden, the model's decision flips in {estimate(entry['flips'], '.0%')} of trials."
