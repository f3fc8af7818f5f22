"""Explanations as frozen columns: no Python object for each row until somebody asks for one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from tellwhy.core.inputs import Inputs
from tellwhy.core.units import Units

Claim = Literal["subset", "additive", "attention", "alignment", "decision"]
"""What an explanation asserts, which decides the audits that apply to it."""
Prototypes = dict[str, list[dict[str, Any]]]
"""For each concept, strongest first: ``activation``, and ``text`` or ``png`` (base 64). It is plain JSON."""

_OPTIONAL = {"range", "values", "group", "effect", "passage"}
"""An entry has these only where they apply. Elsewhere their columns hold None or NaN."""


def decide(mean: np.ndarray, threshold: float | None) -> np.ndarray:
    """[N] the class predicted from [N, K] probabilities."""
    return (mean[:, 1] >= threshold).astype(np.intp) if threshold is not None else mean.argmax(1)


class Factor(NamedTuple):
    """A column, or columns that act as one: a one-hot group, or those that the user tied."""

    name: str
    title: str
    """What a reader is shown in place of the name."""
    columns: tuple[int, ...]
    categories: tuple[str, ...] = ()
    """Of a one-hot group, one for each column."""


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    inputs: Inputs
    rows: np.ndarray
    """Which of ``inputs`` are explained."""
    units: Units
    offsets: np.ndarray
    """[N + 1] row i's evidence is entries ``offsets[i]`` to ``offsets[i + 1]``."""
    positions: np.ndarray
    """Each entry's unit, by number."""
    evidence: Mapping[str, np.ndarray]
    """One value for each entry: ``unit``, and where they apply ``value``, ``box``, ``span``, ``step``, ``effect``..."""
    of_concepts: bool = False
    """The entries are learnt concepts, and not ``units``."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By row: ``row``, ``prediction``, and where they apply ``id``, ``probabilities`` [N, K], ``base``..."""
    labels: tuple[str, ...] = ()
    claim: Claim = "subset"
    most: int | None = None
    """The most entries that a row can have, where that is known."""
    prototypes: Prototypes | None = None
    unit_names: tuple[str, ...] = ()
    """Of all the units, where ``columns`` has a number for each."""
    factors: tuple[Factor, ...] = ()
    """The same units, as readers are shown them."""
    unread: frozenset[str] = frozenset()
    """A table's columns that have no effect on the model in any row. They may be private, so pages omit their
    values."""
    extents: np.ndarray | None = None
    """How many units each entry covers from its position on, where that may be several, as in a phrase."""
    heat: np.ndarray | None = None
    """[N, units] from 0 to 1: how strongly each patch of an image supports the decision, whether or not it is kept."""
    order_free: bool = False
    """The effects are Shapley values, and so do not follow the steps."""
    shapley: Callable[["Explanation", np.ndarray], np.ndarray] | None = None
    """Where they are not, and it costs little: the way to those of the entries of some rows, in rising order."""
    about: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By row, for pages and figures and for no record: where they are known, its ``file``, ``group`` and ``label``,
    and the ``error``, which is 0 or 1 for a class, and NaN without a label."""

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        rows: np.ndarray,
        units: Units,
        counts: np.ndarray,
        positions: np.ndarray,
        concepts: list[str] | None = None,
    ) -> Self:
        """From how many units each row keeps, and which."""
        named = None if concepts is None else {"unit": np.array(concepts, dtype=object)[positions]}
        evidence = {
            key: np.asarray(one) for key, one in (named or inputs.describe(rows.repeat(counts), positions)).items()
        }
        return cls(inputs, rows, units, np.concatenate([[0], counts.cumsum()]), positions, evidence, bool(named))

    def named(self, columns: Mapping[str, np.ndarray]) -> Self:
        """With columns that say which row is which, before its own."""
        return replace(self, columns={**columns, **self.columns})

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for start in range(0, len(self), 4096):
            yield from self._records(start, min(start + 4096, len(self)))

    def __getitem__(self, row: int) -> dict[str, Any]:
        """One row, as ``explain`` writes it in JSON Lines."""
        at = range(len(self))[row]
        return next(self._records(at, at + 1))

    def records(self, rows: list[int]) -> Iterator[dict[str, Any]]:
        """Of some rows, in rising order. Neighbours are made together, which is much quicker."""
        for _, some in groupby(rows, lambda row: row // 64):
            first, *_ = near = list(some)
            made = list(self._records(first, near[-1] + 1))
            yield from (made[row - first] for row in near)

    def _records(self, start: int, stop: int) -> Iterator[dict[str, Any]]:
        first, last = self.offsets[start], self.offsets[stop]
        fields = {name: column[first:last].tolist() for name, column in self.evidence.items()}
        entries = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
        for name in _OPTIONAL & fields.keys():
            for entry in entries:
                if entry[name] is None or entry[name] != entry[name]:
                    del entry[name]
        bounds = (self.offsets[start : stop + 1] - first).tolist()
        columns = {name: column[start:stop].tolist() for name, column in self.columns.items()}
        keys = {name: self.keys_of(name) for name, column in self.columns.items() if column.ndim == 2}
        for i in range(stop - start):
            record = {
                name: dict(zip(keys[name], column[i], strict=True)) if name in keys else column[i]
                for name, column in columns.items()
            }
            yield record | {"evidence": entries[bounds[i] : bounds[i + 1]]}

    def keys_of(self, column: str) -> tuple[str, ...]:
        """For a column that has a number for each class, or for each unit."""
        return self.labels if column.endswith("probabilities") else self.unit_names

    @property
    def owners(self) -> np.ndarray:
        """The row that each entry belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def units_kept(self) -> int:
        """In all rows together."""
        return len(self.positions) if self.extents is None else int(self.extents.sum())

    @property
    def signs(self) -> np.ndarray:
        """[N] -1 where a row's effects are on the first of two classes, and otherwise 1."""
        if self.claim == "decision" and len(self.labels) == 2 and "effects_on" in self.columns:
            return np.where(self.columns["effects_on"] == self.labels[1], 1, -1).astype(np.int8)
        return np.ones(len(self), np.int8)

    def by_unit(self, values: np.ndarray | bool) -> np.ndarray:
        """[N, units] each entry's value in its place, and zero elsewhere. A phrase's words share its number."""
        count, lengths = self.units.count or 0, self.inputs.lengths
        width = self.most if self.of_concepts else count if lengths is None else lengths.max(initial=count)
        spread = np.zeros((len(self), width or 0), np.asarray(values).dtype)
        if (extents := self.extents) is None:
            spread[self.owners, self.positions] = values
            return spread
        values = np.broadcast_to(values / extents if spread.dtype.kind == "f" else values, extents.shape)
        units = np.arange(extents.sum()) + (self.positions - extents.cumsum() + extents).repeat(extents)
        spread[self.owners.repeat(extents), units] = values.repeat(extents)
        return spread

    def usage(self) -> dict[str, np.ndarray]:
        """For each unit that is ever kept, most used first: the ``share`` of rows that keep it."""
        import pandas as pd

        entries = pd.DataFrame({"unit": self.evidence["unit"], "owner": self.owners})
        table = (entries.groupby("unit")["owner"].nunique() / max(len(self), 1)).to_frame("share")
        table = table.sort_values("share", ascending=False, kind="stable").reset_index()
        return {name: table[name].to_numpy() for name in table.columns}
