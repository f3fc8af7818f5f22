"""How often each subgroup gets each decision, how often wrongly, and which columns account for a gap.

Nothing is searched for here, so rates use all the rows. No sentence says that groups are treated alike: rates that are
not shown to differ may still differ, and equal rates do not make a model fair.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tellwhy.core.intervals import Mean, difference_of, holm, ratio_of
from tellwhy.direct.overviews.records import percent, rightness, share_among
from tellwhy.direct.overviews.subject import Subject
from tellwhy.direct.overviews.testing import ALPHA
from tellwhy.modalities.patterns.base import ColumnEffects
from tellwhy.reports.wording import estimate, joined, number

SCALES = {
    "log-odds": "in log-odds",
    "value": "in the value's own units",
    "decisions": "as a share of decisions",
    "probability": "in probability",
    "log-value": "in the logarithm of the value",
    "score": "in the model's own score",
}
_MOST_CLASSES, _MOST_COLUMNS, _NAMED_COLUMNS = 30, 10, 3
_LEAST_SHARE = 0.1
"""Of a gap, for a column to be named in a sentence."""
_WORDS = {
    "rate": "the model decides {label} for {} of rows",
    "false_positive_rate": "the model wrongly decides {label} for {} of the rows with another label",
    "false_negative_rate": "the model misses {} of the rows whose label is {label}",
    "error_rate": "the model is wrong in {} of rows",
}


class Comparison(NamedTuple):
    """One rate in one group, and in all the other rows."""

    column: str
    value: str
    others: str
    """In words."""
    key: str
    label: int
    ours: Mean
    rest: Mean


def ratio_in_words(ratio: dict[str, float | None] | None) -> str:
    if ratio is None:
        return "undefined"
    low, high = (number(ratio[end], ".2f") for end in ("low", "high"))
    if ratio["value"] is None:
        return f"over {low}"
    return f"{number(ratio['value'], '.2f')} ({f'{low} or more' if ratio['high'] is None else f'{low} to {high}'})"


class GroupRates:
    """``figures`` are by column and value. ``summaries`` has a sentence for each column, whatever it shows."""

    def __init__(self, subject: Subject, effects: ColumnEffects | None) -> None:
        self.subject, self.effects = subject, effects
        counts = np.bincount(subject.own.decided, minlength=len(subject.classes))
        self.classes: list[int] = sorted(np.argsort(-counts, kind="stable")[:_MOST_CLASSES].tolist())
        self.told = [1] if len(counts) == 2 else self.classes
        """With two classes, the one says all that the other does."""
        self.figures = {
            column: {value: self._figures(values == value) for value in sorted(set(values))}
            for column, values in subject.subgroups.items()
        }
        self.differences = list(self._differences())
        self.summaries = {column: self._summary(column) for column in self.figures}

    def _rate(self, key: str, label: int, inside: np.ndarray) -> Mean | None:
        """Among the [N] rows ``inside``. None where there are none to count."""
        subject, truth = self.subject, self.subject.truth
        events = subject.own.decided == label
        if key != "rate":
            if truth is None:
                return None
            events, among = {
                "error_rate": (~rightness(subject, truth)[0], truth.any(1)),
                "false_positive_rate": (events, truth.any(1) & ~truth[:, label]),
                "false_negative_rate": (~events, truth[:, label]),
            }[key]
            inside = inside & among
        return share_among(subject, events, np.flatnonzero(inside))

    def _figures(self, inside: np.ndarray) -> dict[str, Any]:
        def share(key: str, label: int, rows: np.ndarray = inside) -> dict[str, float] | None:
            mean = self._rate(key, label, rows)
            return mean and mean.share()

        def of_class(label: int) -> dict[str, Any]:
            ours, rest = share("rate", label), share("rate", label, ~inside)
            figures = {"rate": ours, "ratio": ours and rest and ratio_of(ours, rest)}
            figures |= {key: share(key, label) for key in ("false_positive_rate", "false_negative_rate") if labelled}
            return figures | {"differs": []} | (self._gap(inside, label) if label in self.told else {})

        labelled = self.subject.truth is not None
        figures = {"all_rows": int(inside.sum()), "decisions": {self._label(at): of_class(at) for at in self.classes}}
        return figures | ({"error_rate": share("error_rate", 0), "differs": []} if labelled else {})

    def _label(self, at: int) -> str:
        return self.subject.sample.labels[at]

    def _gap(self, inside: np.ndarray, label: int) -> dict[str, Any]:
        """Attributions add up to the model's score, so their differences add up to the gap in its mean."""
        if (effects := self.effects) is None:
            return {}
        sides = [inside[effects.rows], ~inside[effects.rows]]
        if min(side.sum() for side in sides) < 2:
            return {}
        values, groups = effects.values[..., label], self.subject.groups[effects.rows]

        def difference(some: np.ndarray) -> dict[str, float]:
            return difference_of(*(Mean.of(some[side], groups[side]).figure() for side in sides))

        sizes = np.abs(values[sides[0]].mean(0) - values[sides[1]].mean(0))
        largest = [at for at in np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS] if sizes[at] > 1e-6 * sizes.max()]
        columns = [
            {"unit": effects.units[at], "name": effects.names[at], "gap": difference(values[:, at])} for at in largest
        ]
        rows = {"group": int(sides[0].sum()), "others": int(sides[1].sum())}
        return {"score_gap": difference(values.sum(1)), "score_gap_rows": rows, "columns": columns}

    def _comparisons(self) -> Iterator[Comparison]:
        of_classes = ["rate", "false_negative_rate", *["false_positive_rate"] * (len(self.told) == 1)]
        measures = [*((key, label) for label in self.told for key in of_classes), ("error_rate", 0)]
        for column, values in self.subject.subgroups.items():
            asked, others = compared_groups(list(self.figures[column]))
            for value in asked:
                for key, label in measures:
                    ours, rest = (self._rate(key, label, side) for side in (values == value, values != value))
                    if ours and rest:
                        yield Comparison(column, value, others, key, label, ours, rest)

    def _differences(self) -> Iterator[str]:
        """Rates of decisions have their own allowance for chance, so that labels do not change what is said of them."""
        compared = list(self._comparisons())
        for of_decisions in True, False:
            family = [one for one in compared if (one.key == "rate") == of_decisions]
            allowed = holm(np.array([one.ours.p_of_equal_share(one.rest) for one in family]))
            for one in (one for one, p in zip(family, allowed, strict=True) if p < ALPHA):
                groups = self.figures[one.column]
                for group in groups.values() if len(groups) == 2 else [groups[one.value]]:
                    own = group if one.key == "error_rate" else group["decisions"][self._label(one.label)]
                    own["differs"].append(one.key)
                yield self._in_words(one)
                if of_decisions and (accounted := self._accounted_for(one)):
                    yield accounted

    def _in_words(self, one: Comparison) -> str:
        ours, rest = one.ours.share(), one.rest.share()
        words = _WORDS[one.key].format(estimate(ours, ".0%"), label=self.subject.class_names[one.label])
        ratio = f": a ratio of {ratio_in_words(ratio_of(ours, rest))}" * (one.key == "rate")
        return f"Where {one.column} is {one.value}, {words}, against {estimate(rest, '.0%')} {one.others}{ratio}."

    def _accounted_for(self, one: Comparison) -> str | None:
        figures = self.figures[one.column][one.value]["decisions"][self._label(one.label)]
        if "columns" not in figures:
            return None
        total, sign = figures["score_gap"], np.sign(one.ours.value - one.rest.value)
        least = _LEAST_SHARE * abs(total["value"])
        named = [
            column
            for column in figures["columns"]
            if min(sign * column["gap"]["low"], sign * column["gap"]["high"]) > 0
            and abs(column["gap"]["value"]) > least
        ][:_NAMED_COLUMNS]
        if not named:
            return None
        style, rows = "+auto" if self.subject.scale == "value" else "+.2f", figures["score_gap_rows"]
        parts = [f"{column['name']} accounts for {estimate(column['gap'], style)}" for column in named]
        sentence = (
            f"In {rows['group']:,} rows of that group and {rows['others']:,} others, the mean score for "
            f"{self.subject.class_names[one.label]} differs by {estimate(total, style)} {SCALES[self.subject.scale]}, "
            f"of which {joined(parts)}."
        )
        if any(column["unit"] == one.column for column in named):
            sentence += f" The model reads {one.column} itself."
        if proxies := [column["name"] for column in named if column["unit"] != one.column]:
            sentence += f" So {joined(proxies)} may act as {'proxies' if proxies[1:] else 'a proxy'} for {one.column}."
        return sentence

    def _summary(self, column: str) -> str:
        """The two groups whose gap in any decision is surely the largest, so that a few rows cannot take the lead."""
        if len(groups := self.figures[column]) < 2:
            return f"All of these rows have one value of {column}, so no groups can be compared."

        def rate(label: int, value: str) -> dict[str, float]:
            return groups[value]["decisions"][self._label(label)]["rate"]

        gaps = {
            (label, first, second): difference_of(rate(label, first), rate(label, second))
            for label in self.told
            for first, second in itertools.permutations(groups, 2)
            if rate(label, first)["value"] >= rate(label, second)["value"]
        }
        (label, highest, lowest), gap = max(gaps.items(), key=lambda pair: pair[1]["low"])
        high, low = (f"{percent(rate(label, one))} of the {groups[one]['all_rows']:,}" for one in (highest, lowest))
        points = estimate({key: 100 * value for key, value in gap.items()}, ".0f")
        sentence = (
            f"The model decides {self.subject.class_names[label]} for {high} rows where {column} is {highest}, and "
            f"{low} where it is {lowest}: a gap of {points} points."
        )
        decisions = (groups[one]["decisions"][self._label(label)] for one in (highest, lowest))
        if gap["low"] > 0 and any("rate" in one["differs"] for one in decisions):
            return sentence
        return f"{sentence} These rows neither confirm a gap, nor show that the groups are treated alike."


def compared_groups(values: list[str]) -> tuple[list[str], str]:
    """Those to set against the other rows, and words for those rows. Of two groups, one says all."""
    return (values[:1], f"where it is {values[1]}") if len(values) == 2 else (values, "elsewhere")
