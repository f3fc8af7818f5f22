"""One row's reasons: a search on some fill-ins, and then a check on others, which are the ones reported."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tellwhy.core import Amount
from tellwhy.direct.effects import against, shapley
from tellwhy.direct.greedy import Greedy
from tellwhy.direct.oracle import Asking, OutOfCalls, Row
from tellwhy.direct.ranked import Ranked

_CHECKS = 3
"""Evidence that fails a check grows, and is checked afresh, at most this often."""
_MARGIN = 4
"""Calls for the second way to hide, and for the least that effects need under a low limit."""
_NO_DONOR = np.array([-1])


class Reasons(NamedTuple):
    kept: np.ndarray
    effects: np.ndarray
    base: float
    against: dict[int, float]
    holds: float
    flips: float
    trials: int
    needless: np.ndarray | None
    """Where the decision holds with nothing kept, and mostly survives the loss of the evidence: in which trials."""
    fallback: tuple[float, float] | None
    """``holds`` and ``flips`` under the second way to hide."""


def _donors(row: Row) -> tuple[np.ndarray, list[np.ndarray]]:
    """Those for the search, and those for each check. No background row is in two."""
    effort, total = row.fills.effort, row.fills.donors
    if not total:
        return _NO_DONOR, [_NO_DONOR]
    check = min(effort.check, total - total // 2, row.limit // 10)
    search = min(effort.search, total - check)
    checks = min(_CHECKS, (total - search) // check)
    drawn = row.rng.choice(total, search + checks * check, replace=False)
    return drawn[:search], np.split(drawn[search:], checks)


def find_reasons(
    row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None, *, is_value: bool
) -> Asking[Reasons]:
    effort, (donors, checks), limit = row.fills.effort, _donors(row), row.limit
    most = min(row.count, keep.ceiling(row.count)) if keep else row.count
    within = most if keep or effort.flips_within is None else min(most, effort.flips_within.ceiling(row.count))
    second_way = bool(row.fills.fallback and row.fills.donors)
    search = (Greedy if effort.flips_within is None else Ranked)(row, donors, most, within)
    effects_calls, against_calls = min(effort.effects, limit // 8), min(effort.effects // 2, limit // 10)
    last_calls = effects_calls + against_calls + 2 * len(checks[0]) + against_calls // 8 + _MARGIN
    # Evidence that only just meets the goal would fail half of all checks, so with fewer of them it aims higher.
    aim = goal + 0.3 * (_CHECKS - len(checks)) * (1 - goal)

    for number, fresh in enumerate(checks):
        before = search.kept
        row.limit = limit - last_calls - limit // 8
        with suppress(OutOfCalls):
            if not number and row.count:
                yield from search.survey()
                if proposal is not None and proposal.sum() <= most:
                    shares = (yield from row.ask(proposal, donors[: len(fresh)])).margin > 0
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

    kept, fallback = search.kept, None
    flips = ((yield from row.ask(~kept, checked)).margin[0] <= 0) if kept.any() else np.zeros(1)
    if second_way:
        held, rest = (yield from row.ask(np.stack([kept, ~kept]), _NO_DONOR)).margin[:, 0]
        fallback = float(held > 0), float(rest <= 0)
    spare = max(against_calls // 8, row.left - effects_calls - against_calls - _MARGIN)
    needless = (
        (yield from _with_nothing(row, checked[:spare], against_calls // 8, goal)) if flips.mean() < 0.5 else None
    )
    effects, base = yield from shapley(row, kept, checked, effects_calls)
    others = yield from against(row, kept, search.lean, checked, against_calls, is_value=is_value)
    return Reasons(
        kept, effects, base, others, float((margins > 0).mean()), float(flips.mean()), len(checked), needless, fallback
    )


def _with_nothing(row: Row, donors: np.ndarray, first: int, goal: float) -> Asking[np.ndarray | None]:
    """Whether the decision holds in each trial, if that meets the goal. A ``first`` few settle it where it does not."""
    held = np.zeros(0, bool)
    for some in filter(len, np.split(donors, [max(1, first)])):
        held = np.append(held, (yield from row.ask(np.zeros(row.count, bool), some)).margin > 0)
        if held.mean() < goal:
            return None
    return held if len(held) else None
