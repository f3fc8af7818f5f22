"""Holds and flips: does the explained model itself keep its decision on the evidence, and lose it without?"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tellwhy.adapters.reading import Reading
from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Entry, Findings
from tellwhy.core import InputError, figure, warn
from tellwhy.core.messages import with_flags
from tellwhy.direct.background import sample_rows
from tellwhy.direct.oracle import Oracle
from tellwhy.options import DirectOptions
from tellwhy.reports.wording import Score, estimate

SHARE_NEEDED = 0.9
LEAST_ROWS = 30
_CHOSEN_AMONG = 5
"""Times as many rows as are checked, so that a rare decision is among them."""


class Trials(NamedTuple):
    oracle: Oracle
    rows: np.ndarray
    """Among the oracle's."""
    held: np.ndarray
    """The same, among the held-out rows."""
    donors: np.ndarray
    """[rows, trials]. Every explanation and control gets the same."""


class Holding(Check):
    key, tolerances = "holds", {"holds": SHARE_NEEDED, "holds_rows": LEAST_ROWS}

    @cached_property
    def _trials(self) -> Trials:
        audit, context, rng = self.audit, self.context, np.random.default_rng(self.audit.loop.seed)
        asked, modality, holdout = audit.asked, audit.modality, audit.holdout
        assert asked is not None and asked.teacher is not None
        background = holdout.main.data.take(
            context.training.train.index[sample_rows(len(context.training.train), modality.background_rows[1], rng)]
        )
        fills_of = modality.fill_ins(asked.teacher, background, modality.settings, DirectOptions(), modality)
        first = fills_of(holdout.holder.data.take(context.held.index[:1]))
        order, line = asked.reading.order, context.scorer.threshold
        if line is not None:
            line = None if order is None or line == asked.threshold else line if order[1] else 1 - line
        reading = Reading(
            asked.teacher, first.sample(), audit.target.task, [], line, asked.reading.logits, recalling=True
        )
        reading.processes = audit.loop.processes
        among = sample_rows(len(context.held), _CHOSEN_AMONG * first.effort.audited, rng)
        oracle = Oracle(reading, fills_of(holdout.holder.data.take(context.held.index[among])), None)
        kinds = [np.flatnonzero(oracle.own.decided == kind) for kind in np.unique(oracle.own.decided)]
        rows = np.sort(
            np.concatenate([rng.permutation(some)[: -(-first.effort.audited // len(kinds))] for some in kinds])
        )
        count = max(1, first.effort.check // 5)
        donors = rng.integers(first.donors, size=(len(rows), count)) if first.donors else np.full((len(rows), 1), -1)
        return Trials(oracle, rows, among[rows], donors)

    def _measure(self, masks: Tensor) -> dict[str, Any]:
        """Each decision counts equally, or the commonest would hold by itself."""
        oracle, rows, held, donors = self._trials
        kept, resampler, decided = (
            oracle.fills.places(masks.numpy()[held] > 0),
            self.resampler.take(held),
            oracle.own.decided[rows],
        )
        figures = {}
        for name, part in ("holds", kept), ("flips", ~kept):
            margin = oracle.ask(rows.repeat(donors.shape[1]), part.repeat(donors.shape[1], 0), donors.ravel()).margin
            shares = ((margin > 0) == (name == "holds")).reshape(donors.shape).mean(1)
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
            figures = self._measure(candidate.evidence.masks)
            controls = {
                "random": self._measure(audit.controls.random(sizes)),
                "fixed": self._measure(audit.controls.fixed(sizes)),
            }
        except InputError as error:
            if (
                note := f"The evidence could not be checked on the explained model itself. {with_flags(error.message)}"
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
        if not oracle.reading.regression and len(set(oracle.own.decided)) < 2:
            return "inconclusive", "The model gives every row one decision, which would hold with any evidence."
        verdict = "pass" if holds["low"] >= SHARE_NEEDED else "fail" if holds["high"] < SHARE_NEEDED else "inconclusive"
        return verdict, (
            f"With the rest hidden, the model itself keeps its decision in {estimate(holds, '.0%')} of trials, where "
            f"{SHARE_NEEDED:.0%} is asked for and each decision counts equally. "
            f"With random {self.context.units.plural}, in {random['value']:.0%}."
        )

    def describe(self) -> str:
        oracle, rows, _, donors = self._trials
        within = "" if oracle.tolerances is None else f" A value holds within {oracle.tolerances[0]:g}."
        hiding = f"Hidden {oracle.fills.units.plural} are {oracle.fills.hiding}"
        return f"{hiding}: {donors.size:,} trials on {len(rows):,} rows.{within}"

    @staticmethod
    def lines(entry: Entry, headline: Score) -> Iterator[str]:
        yield f"With the evidence hidden, the model's decision flips in {estimate(entry['flips'], '.0%')} of trials."
