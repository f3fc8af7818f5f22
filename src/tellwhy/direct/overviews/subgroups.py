"""Where reliance differs between groups of rows, such as hospitals."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tellwhy.core.intervals import Mean, holm
from tellwhy.direct.overviews.group_rates import compared_groups
from tellwhy.direct.overviews.records import as_share, percent, rightness, share_among
from tellwhy.direct.overviews.subject import Subject
from tellwhy.direct.overviews.testing import ALPHA, LEAST_EFFECT, Tested

_WORDS = {
    "share": "is seen in {} of the decisions for {label}",
    "removed": "changes {} of the decisions that show it when it is removed",
    "pasted": "turns {} of other decisions to {label} when it is pasted",
}


def _means(subject: Subject, tested: Tested, inside: np.ndarray) -> dict[str, Mean | None]:
    """``inside`` is [N]."""
    means = {"share": share_among(subject, tested.pattern.shown, tested.decisions[inside[tested.decisions]])}
    for key, moves in ("removed", tested.removed), ("pasted", tested.pasted):
        means[key] = moves and moves.mean(moves.real, inside[moves.rows])
    return means


def _comparisons(subject: Subject, tested: Tested, inside: np.ndarray) -> Iterator[tuple[str, Mean, Mean]]:
    ours, rest = _means(subject, tested, inside), _means(subject, tested, ~inside)
    return ((key, first, second) for key in ours if (first := ours[key]) and (second := rest[key]))


def _figures(subject: Subject, tested: list[Tested], inside: np.ndarray) -> dict[str, Any]:
    means = (_means(subject, one, inside) for one in tested)
    patterns: list[Any] = [{key: as_share(mean) for key, mean in some.items()} | {"differs": []} for some in means]
    figures: dict[str, Any] = {"rows": int(inside[subject.testing].sum()), "patterns": patterns}
    if subject.truth is not None:
        right, rows = rightness(subject, subject.truth)
        figures["accuracy"] = as_share(share_among(subject, right, rows[inside[rows]]))
    return figures


def _cited(at: int, name: str, tested: Tested) -> str:
    return name if tested.pattern.lettered else f"pattern {at + 1} ({name})"


def subgroups_of(subject: Subject, tested: list[Tested], names: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Each group's figures for each pattern; and a sentence for each that clearly differs from the other rows'."""
    figures: dict[str, Any] = {}
    compared: list[tuple[str, str, str, int, str, Mean, Mean]] = []
    for column, values in subject.subgroups.items():
        groups = sorted(set(values))
        figures[column] = {value: _figures(subject, tested, values == value) for value in groups}
        asked, others = compared_groups(groups)
        # A pattern that is made of the column itself differs between its groups by definition.
        compared_patterns = [at for at, one in enumerate(tested) if one.relied_on and not one.pattern.reads(column)]
        for value, at in itertools.product(asked, compared_patterns):
            compared += [
                (column, value, others, at, *one) for one in _comparisons(subject, tested[at], values == value)
            ]
    sentences, allowed = [], holm(np.array([ours.p_of_equal_share(rest) for *_, ours, rest in compared]))
    for (column, value, others, at, key, ours, rest), p in zip(compared, allowed, strict=True):
        if p < ALPHA and abs(ours.value - rest.value) >= LEAST_EFFECT:
            figures[column][value]["patterns"][at]["differs"].append(key)
            words = _WORDS[key].format(percent(ours.share()), label=subject.class_names[tested[at].pattern.label])
            sentences.append(
                f"Where {column} is {value}, {_cited(at, names[at], tested[at])} {words}, "
                f"against {percent(rest.share())} {others}."
            )
    return figures, sentences
