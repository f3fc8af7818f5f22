"""Other people's masks and scores, matched to the held-out rows. What does not fit is an error."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tellwhy.core import InputError, Inputs, Option, notice
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import is_path, load_numpy
from tellwhy.data.tables.frames import column_names
from tellwhy.data.targets import Target
from tellwhy.data.tensors import as_numpy


class Numbers(NamedTuple):
    values: np.ndarray
    """A line for each row of the user's file."""
    names: list[str] | None = None
    """Of the columns, where they have any."""
    predicted: np.ndarray | None = None
    """The class that a ``shap.Explanation`` itself predicts."""

    @classmethod
    def read(cls, label: str, given: Any) -> "Numbers":
        """From an .npy file, an array, a Captum tensor or a ``shap.Explanation``."""
        if is_path(given):
            return cls(load_numpy(Path(given)))
        if hasattr(given, "base_values"):
            values, base = np.asarray(given.values), np.asarray(given.base_values)
            by_class = values.ndim > 2 and base.ndim == 2 and base.shape[1] > 1 and base.shape[1] == values.shape[-1]
            totals = base + values.reshape(len(values), -1, base.shape[1]).sum(1) if by_class else None
            stored = () if given.feature_names is None else given.feature_names
            names = column_names([name for name in stored if isinstance(name, str)], label)
            return cls(
                values,
                names if names and names[0] != "Feature 0" else None,
                None if totals is None else totals.argmax(1),
            )
        try:
            return cls(as_numpy(given[0] if isinstance(given, tuple) and len(given) == 1 else given))
        except ValueError:
            raise InputError(f"{label} has the wrong shape: its rows differ in length. Give one array.") from None


@dataclass(frozen=True)
class HeldOut:
    """The rows that are scored, as a user's file about them may number them."""

    data: Dataset
    inputs: Inputs
    positions: np.ndarray
    """Of the scored rows, in ``data`` and ``inputs``."""
    offered: np.ndarray
    """Row numbers, in the data as it was given, of the rows marked as held out, before any were left out."""
    before: int
    """How many rows were given before these, in another file."""
    target: Target
    column_map: str | Mapping[Any, Any] | None = None
    predicted: np.ndarray | None = None
    """For each scored row, which of its own outputs the explained model predicts."""
    codes: list[str] | None = None
    """That model's own names for the columns that it makes of a table's."""
    findings: tuple[str, ...] = ()
    """The names of all the audit's targets."""

    def by_class(self, given: Any) -> Any:
        """SHAP's list with an array for each class, as one array with the classes last. Anything else as it is."""
        listed = isinstance(given, list) and len(given) in (1, self.target.outputs) and len(given) != len(self.offered)
        return (
            np.stack(given, -1)
            if listed and len({np.shape(one) for one in given}) == 1 and np.ndim(given[0]) > 1
            else given
        )

    def rows(self, label: str, count: int) -> np.ndarray:
        """Where the scored rows are in a file of ``count`` rows, which covers every row or the held-out rows alone."""
        total, numbers = self.data.total, self.data.numbers[self.positions]
        if count in (total, self.before + total):
            return numbers + count - total
        if count == len(self.offered):
            return np.searchsorted(self.offered, numbers)
        if count == len(numbers):
            return np.arange(count)
        raise InputError(
            f"{label} has the wrong shape: {count:,} rows. Give every row ({self.before + total:,}), "
            f"or the held-out rows alone ({len(self.offered):,}), in order."
        )

    def select(self, label: str, numbers: Numbers, *, masks: bool, axes: int) -> np.ndarray:
        """The scored rows' numbers. An array of more than ``axes`` axes has one for the classes, last."""
        values = numbers.values
        if values.ndim < 2 or values.dtype.kind not in "buif":
            raise InputError(
                f"{label} has the wrong shape or type: {values.dtype.name} {list(values.shape)}. Give numbers, "
                "a line for each row."
            )
        rows = self.rows(label, len(values))
        values = np.asarray(values[rows], np.float64)
        if len(wrong := np.argwhere(~np.isfinite(values))):
            raise InputError(f"{label} holds NaN or infinity in row {rows[wrong[0, 0]]}. Give every unit a number.")
        if masks and not np.isin(values, (0, 1)).all() and not np.isin(values := values / 255, (0, 1)).all():
            raise InputError(
                f"{label} holds values other than 0 and 1. Pass it as {Option('scores')}, with {Option('keep')}."
            )
        if numbers.predicted is None and values.ndim != axes + 1:
            return values
        return self._for_predicted_class(label, values, None if numbers.predicted is None else numbers.predicted[rows])

    def _for_predicted_class(self, label: str, values: np.ndarray, own_class: np.ndarray | None) -> np.ndarray:
        """Never the true label's scores: that choice would itself leak."""
        chosen = own_class if own_class is not None else self.predicted
        if values.shape[-1] == 1:
            return values[..., 0]
        if own_class is None and values.shape[-1] != self.target.outputs:
            raise InputError(
                f"{label} has the wrong shape: {list(values.shape[1:])} for each row. Give one number for each unit."
            )
        if chosen is None:
            raise InputError(
                f"{label} has scores for each class. Give the explained model's {Option('probabilities')}, or only "
                "the scores of its predicted class. They are never picked by the true label."
            )
        notice(
            f"{label} has scores for each class; each row uses those of the class that the explained model predicts."
        )
        return values[np.arange(len(values)), ..., chosen]
