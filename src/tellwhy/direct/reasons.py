"""One row's reasons: a search on some perturbed inputs, and then a check on others, which are the ones reported."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tellwhy.core import Amount
from tellwhy.direct.effects import against, mask_of, shapley
from tellwhy.direct.greedy import Greedy
from tellwhy.direct.oracle import OutOfCalls, Queries, Row
from tellwhy.direct.ranked import Ranked
from tellwhy.direct.search import limits_of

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


Against = list[tuple[np.ndarray, float]]
"""Pieces that pull the other way, with their effects, hardest first."""


class Reasons(NamedTuple):
    """Checked evidence with its effects, for data whose units have no attributions."""

    pieces: list[np.ndarray]
    """The positions of the units of each region, span or window."""
    effects: np.ndarray
    """One for each piece. NaN where it was not valued by itself."""
    base: float
    against: Against
    facts: dict[str, Any]
    """For the record: ``holds``, ``flips``, ``trials``, ``checked_with``, ``holds_empty`` and so on."""
    heat: np.ndarray | None = None


def _background_rows(row: Row) -> tuple[np.ndarray, list[np.ndarray]]:
    """Those for the search, and those for each check. No background row is in two."""
    effort, others = row.masker.effort, row.masker.other_rows(row.number)
    if not (total := len(others)):
        return _NO_BACKGROUND, [_NO_BACKGROUND]
    check = min(effort.check, total - total // 2, max(1, row.limit // 10))
    search = min(effort.search, total - check)
    checks = min(_CHECKS, (total - search) // check)
    drawn = row.rng.choice(others, search + checks * check, replace=False)
    return drawn[:search], np.split(drawn[search:], checks)


def find_evidence(
    row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None, reserved: int
) -> Queries[Evidence]:
    """``reserved`` calls are left for whatever follows."""
    effort, (background_rows, checks), limit = row.masker.effort, _background_rows(row), row.limit
    most, within = limits_of(row, keep)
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


def reasons_by_background(row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None) -> Queries[Reasons]:
    """For units that are taken from background rows. Each is a piece of its own."""
    masker = row.masker
    effects_calls = min(masker.effort.effects, row.limit // 8)
    against_calls = min(masker.effort.effects // 2, row.limit // 10)
    evidence = yield from find_evidence(
        row, goal, keep, proposal, effects_calls + against_calls + against_calls // 8 + _MARGIN
    )
    kept, checked = evidence.kept, evidence.checked
    facts: dict[str, Any] = {"holds": evidence.holds, "flips": evidence.flips, "trials": len(checked)}
    facts["checked_with"] = [masker.hiding if checked[0] >= 0 else masker.fills[0]]
    facts["holds_empty"] = yield from _holds_empty(
        row, checked[: max(1, row.left - effects_calls - against_calls - _MARGIN)], goal
    )
    if masker.fills and masker.background_size:
        facts |= yield from _under_first_fill(row, kept)
    pieces = list(np.flatnonzero(kept)[:, None])
    effects, base = yield from shapley(row, pieces, checked, effects_calls)
    others: Against = []
    with suppress(OutOfCalls):
        others = yield from against(row, kept, evidence.estimates, checked, against_calls)
    return Reasons(pieces, effects, base, others, facts)


def calls_for_checks(row: Row) -> int:
    """What a search must leave for ``reasons_by_fills``. Under a low limit, effects get only what is left over."""
    return 2 * len(_check_fills(row)) + min(row.masker.effort.effects // 2, row.limit // 12)


def _check_fills(row: Row) -> np.ndarray:
    return row.masker.fill_numbers(checking=True)[: max(1, row.limit // 8)]


def reasons_by_fills(row: Row, pieces: list[np.ndarray], fill: int, others: Against, goal: float) -> Queries[Reasons]:
    """Check some evidence under fills that its search did not use. Effects are measured under the search's ``fill``."""
    kept, checks = mask_of(row, pieces), _check_fills(row)
    held, rest = (yield from row.ask(np.stack([kept, ~kept]), checks)).margin > 0
    facts: dict[str, Any] = {"holds": held.mean(), "flips": 1 - rest.mean(), "trials": len(checks)}
    facts["checked_with"] = list(map(row.masker.fill_name, checks.tolist()))
    facts |= yield from _under_first_fill(row, kept)
    effects, base = yield from shapley(row, pieces, np.array([fill]), row.masker.effort.effects)
    # An empty text is one input, and an empty image is as many as there are fills. The search's own costs no call.
    empties = np.array([-1] if -1 not in checks else checks if row.left >= len(checks) else [fill, *checks])
    facts["holds_empty"] = yield from _holds_empty(row, empties[: 1 + row.left], goal)
    return Reasons(pieces, effects, base, others, facts)


def _under_first_fill(row: Row, kept: np.ndarray) -> Queries[dict[str, dict[str, float] | None]]:
    """The record has these under that fill's name."""
    with suppress(OutOfCalls):
        held, rest = (yield from row.ask(np.stack([kept, ~kept]), _NO_BACKGROUND)).margin[:, 0]
        return {row.masker.fills[0]: {"holds": float(held > 0), "flips": float(rest <= 0 < row.own[0])}}
    return {row.masker.fills[0]: None}


def _holds_empty(row: Row, background_rows: np.ndarray, goal: float) -> Queries[bool]:
    """Whether the decision meets the goal with nothing kept. The first few trials settle it where it does not."""
    held = np.zeros(0, bool)
    for some in filter(len, np.split(background_rows, [max(1, len(background_rows) // 5)])):
        held = np.append(held, (yield from row.ask(mask_of(row, []), some)).margin > 0)
        if held.mean() < goal:
            return False
    return True
