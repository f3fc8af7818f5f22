"""A reason's check, and a table's rule, in plain words."""

from typing import Any

from tellwhy.reports.attributions import value_of
from tellwhy.reports.cases import Case
from tellwhy.reports.wording import (
    asks_about_another_class,
    in_a_list,
    joined,
    range_in_words,
    readable,
    share,
    staying,
)

_FEW_CHECKS = 20
_MOST_VALUES = 6


def goal_of(case: Case) -> str:
    """The share of checks that a reason must pass."""
    return f"{100 * case.record['settings']['holds']:.6g}%"


def verdict_on(case: Case) -> str:
    return f"{'Meets' if case.record['held'] else 'Below'} the {goal_of(case)} goal"


def tone_of(case: Case) -> str:
    """A pass is not shown as one where there were very few checks, or where no evidence would pass as well."""
    is_weak = _is_few(case) or (case.entries and case.record.get("holds_empty"))
    return "fail" if not case.record["held"] else "inconclusive" if is_weak else "pass"


def _is_few(case: Case) -> bool:
    """Background rows are a sample, which may be too small. Named fills are none."""
    return len(case.record.get("checked_with", ())) < 2 and case.record["trials"] < _FEW_CHECKS


def check_of(case: Case) -> str:
    record, checks = case.record, case.record["trials"]
    kept = "only the evidence" if case.entries else "nothing"
    ways = f" (fills: {', '.join(record['checked_with'])})" if "checked_with" in record else ""
    counted = f"{checks:,} check{'s' * (checks != 1)}{ways}{', which is too few to be sure' * _is_few(case)}"
    needless = f" It {staying(record)} with nothing kept, too." * bool(case.entries and record.get("holds_empty"))
    return f"With {kept} kept, the prediction {staying(record)} in {share(record['holds'])} of {counted}.{needless}"


def flips_of(case: Case) -> str:
    if not case.entries or asks_about_another_class(case.record):
        return ""
    outcome = (
        "leaves that range" if "bounds" in case.record else "loses that lead" if "versus" in case.record else "changes"
    )
    return f"With only the evidence hidden, it {outcome} in {share(case.record['flips'])} of them."


def conditions_of(case: Case) -> list[tuple[str, str]]:
    """Each of the rule's factors, and what it must be: ``("age", "60 or more")``."""
    entries = dict(zip(case.positions, case.entries, strict=True))
    return [
        (one.title, _limits(entries[one.columns[0]]) if len(one.columns) == 1 else value_of(one, case.cells))
        for one in case.kept_factors
    ]


def _limits(entry: dict[str, Any]) -> str:
    if "range" in entry:
        low, high = entry["range"]
        words = range_in_words(low, high, isinstance(entry["value"], str))
        return words or ("any value" if low is None else readable(low, 8))
    values = [in_a_list(value, 8) for value in entry["values"]]
    more = len(values) - _MOST_VALUES
    return joined([*values[:_MOST_VALUES], f"one of {more:,} others"] if more > 1 else values, "or")


def conclusion_of(case: Case) -> str:
    if "bounds" in case.record:
        return f"the prediction {staying(case.record)}"
    return f"your model predicts {case.prediction()}"


def rule_check_of(case: Case) -> str:
    holds = share(case.record["rule"]["holds"])
    return f"That held in {holds} of checks, made with values that meet the rule and the rest from background rows."


def coverage_of(case: Case) -> str:
    coverage = case.record["rule"]["coverage"]
    if not coverage:
        return "No background row meets the rule."
    amount = "Under 0.1%" if coverage < 0.001 else f"{coverage:.1%}" if coverage < 0.1 else share(coverage)
    return f"{amount} of background rows meet the rule."
