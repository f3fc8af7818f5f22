"""One row's reasons: a search on some perturbed inputs, and then a check on others, which are the ones reported."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tellwhy.core import Amount
from tellwhy.direct.effects import against, shapley
from tellwhy.direct.greedy import Greedy
from tellwhy.direct.oracle import OutOfCalls, Queries, Row
from tellwhy.direct.ranked import Ranked

_CHECKS = 3
"""Evidence that fails a check grows, and is checked afresh, at most this often."""
_MARGIN = 4
"""Calls for the second way to hide, and for the least that effects need under a low limit."""
_NO_BACKGROUND = np.array([-1])


class Evidence(NamedTuple):
    kept: np.ndarray
    holds: float
    flips: float
    searched: np.ndarray
    checked: np.ndarray
    """The background rows that guided the search, and the others from which ``holds`` and ``flips`` come."""
    estimates: np.ndarray
    """Roughly how far each unit raises the output."""


class Reasons(NamedTuple):
    """Evidence with its effects, for data whose units have no attributions."""

    evidence: Evidence
    effects: np.ndarray
    base: float
    against: dict[int, float]
    needless: np.ndarray | None
    """Where the decision holds with nothing kept, and mostly survives the loss of the evidence: in which trials."""
    fallback: tuple[float, float] | None
    """``holds`` and ``flips`` under the second way to hide."""


def _background_rows(row: Row) -> tuple[np.ndarray, list[np.ndarray]]:
    """Those for the search, and those for each check. No background row is in two."""
    effort, total = row.masker.effort, row.masker.background_size
    if not total:
        return _NO_BACKGROUND, [_NO_BACKGROUND]
    check = min(effort.check, total - total // 2, row.limit // 10)
    search = min(effort.search, total - check)
    checks = min(_CHECKS, (total - search) // check)
    drawn = row.rng.choice(total, search + checks * check, replace=False)
    return drawn[:search], np.split(drawn[search:], checks)


def find_evidence(
    row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None, reserved: int
) -> Queries[Evidence]:
    """``reserved`` calls are left for whatever follows."""
    effort, (background_rows, checks), limit = row.masker.effort, _background_rows(row), row.limit
    most = min(row.count, keep.ceiling(row.count)) if keep else row.count
    within = most if keep or effort.flips_within is None else min(most, effort.flips_within.ceiling(row.count))
    search = (Greedy if effort.flips_within is None else Ranked)(row, background_rows, most, within)
    last_calls = reserved + 2 * len(checks[0])
    # Evidence that only just meets the goal would fail half of all checks, so with fewer of them it aims higher.
    aim = goal + 0.3 * (_CHECKS - len(checks)) * (1 - goal)

    for number, fresh in enumerate(checks):
        before = search.kept
        row.limit = limit - last_calls - limit // 8
        with suppress(OutOfCalls):
            if not number and row.count:
                yield from search.survey()
                if proposal is not None and proposal.sum() <= most:
                    shares = (yield from row.ask(proposal, background_rows[: len(fresh)])).margin > 0
                    if shares.mean() >= goal:
                        yield from search.adopt(proposal)
                        search.within = 0
            if row.count:
                yield from search.grow(aim)
        row.limit = limit - last_calls
        with suppress(OutOfCalls):
            if search.kept.any():
                yield from search.prune(aim)
        row.limit = limit
        if number and (search.kept == before).all():
            break
        checked, margins = fresh, (yield from row.ask(search.kept, fresh)).margin[0]
        if (margins > 0).mean() >= goal or search.kept.sum() >= most or row.left < last_calls + limit // 6:
            break
        aim = max(aim, search.learn(fresh, margins) + 1e-6)

    flips = ((yield from row.ask(~search.kept, checked)).margin[0] <= 0) if search.kept.any() else np.zeros(1)
    return Evidence(
        search.kept, float((margins > 0).mean()), float(flips.mean()), background_rows, checked, search.estimates
    )


def find_reasons(
    row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None, *, is_value: bool
) -> Queries[Reasons]:
    effort = row.masker.effort
    effects_calls, against_calls = min(effort.effects, row.limit // 8), min(effort.effects // 2, row.limit // 10)
    evidence = yield from find_evidence(
        row, goal, keep, proposal, effects_calls + against_calls + against_calls // 8 + _MARGIN
    )
    kept, checked, fallback = evidence.kept, evidence.checked, None
    if row.masker.fallback and row.masker.background_size:
        held, rest = (yield from row.ask(np.stack([kept, ~kept]), _NO_BACKGROUND)).margin[:, 0]
        fallback = float(held > 0), float(rest <= 0)
    spare = max(against_calls // 8, row.left - effects_calls - against_calls - _MARGIN)
    needless = (
        (yield from _with_nothing(row, checked[:spare], against_calls // 8, goal)) if evidence.flips < 0.5 else None
    )
    effects, base = yield from shapley(row, kept, checked, effects_calls)
    others = yield from against(row, kept, evidence.estimates, checked, against_calls, is_value=is_value)
    return Reasons(evidence, effects, base, others, needless, fallback)


def _with_nothing(row: Row, background_rows: np.ndarray, first: int, goal: float) -> Queries[np.ndarray | None]:
    """Whether the decision holds in each trial, if that meets the goal. A ``first`` few settle it where it does not."""
    held = np.zeros(0, bool)
    for some in filter(len, np.split(background_rows, [max(1, first)])):
        held = np.append(held, (yield from row.ask(np.zeros(row.count, bool), some)).margin > 0)
        if held.mean() < goal:
            return None
    return held if len(held) else None
