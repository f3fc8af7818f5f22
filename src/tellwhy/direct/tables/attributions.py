"""Interventional Shapley values of all a table's columns, against the background.

They are exact where ``direct.exact`` can read the model, and are otherwise estimated by calling it.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.outputs import Predictions
from tellwhy.core import InputError, Option, cut, notice
from tellwhy.core.shapley import Permutations
from tellwhy.direct.background import sample_rows
from tellwhy.direct.exact import Unsupported, exact_explainer
from tellwhy.modalities.table.masker import TableMasker

_SHARE_OF_CALLS = 0.35
_CALLS_FOR_A_PAIR = 40
"""A narrow table gains little from more orders than a table of about ten columns gets."""
_LEAST_CALLS = 100
"""With fewer, what the attributions leave is too little to find a rule and check it."""
_MIXED_ROWS = 400
_AGREEMENT = 1e-4
_CELLS_AT_ONCE = 1 << 22
_MATCHED_COLUMNS = 300


@dataclass(frozen=True)
class Attributions:
    values: np.ndarray
    """[rows, groups of columns, outputs]. Two classes have one output, which is the positive class's."""
    errors: np.ndarray | None = None
    """The standard errors of estimates."""
    features: Any = None
    """The rows as the exact engine reads them."""

    def __getitem__(self, rows: np.ndarray) -> "Attributions":
        errors, features = (None if part is None else part[rows] for part in (self.errors, self.features))
        return Attributions(self.values[rows], errors, features)


class Attributor(ABC):
    scale: str
    base: np.ndarray
    """[outputs] the mean output over the background."""

    @abstractmethod
    def __call__(self, masker: TableMasker, rows: np.ndarray, own: Predictions) -> Attributions:
        """``own`` has the model's predictions for all the masker's rows."""

    def calls(self, groups: int) -> int:
        """How many inputs the model is asked about for one row."""
        return 0

    def for_classes(self, values: np.ndarray, classes: np.ndarray, two_classes: bool) -> tuple[np.ndarray, np.ndarray]:
        """[rows, groups] values and [rows] bases, of each row's output for one class."""
        if not two_classes:
            return values[np.arange(len(values)), :, classes], self.base[classes]
        return values[..., 0] * (2 * classes[:, None] - 1) + 0.0, np.where(
            classes == 1, self.base[0], self._opposite(self.base[0])
        )

    def _opposite(self, output: Any) -> Any:
        """The output for the other of two classes."""
        return 1 - output if self.scale in ("probability", "decision") else -output


class Exact(Attributor):
    def __init__(self, caller: ModelCaller, masker: TableMasker) -> None:
        """Raises ``Unsupported`` unless the engine agrees with the model's own calls on mixtures of background rows."""
        form, rng = caller.format, np.random.default_rng(0)
        if caller.adapter.options.output is not None:
            raise Unsupported("one of several outputs was picked")
        (background,) = masker.whole(np.arange(masker.size), at_once=True)
        self.engine = exact_explainer(caller.adapter.model, background, masker.groups.numbers)
        self.format, self.scale = form, self.engine.scale
        self.base = self._opposite(self.engine.base) if form.swapped else self.engine.base
        rows, others = rng.integers(masker.size, size=(2, _MIXED_ROWS))
        masks = (rng.random((_MIXED_ROWS, masker.groups.count)) < rng.random((_MIXED_ROWS, 1)))[
            :, masker.groups.numbers
        ]
        mixed = caller.perturbed(masker, rows, masks, others)
        self.compare(np.concatenate(list(map(self.engine.output, masker.batches(rows, masks, others)))), mixed)
        self.has_own_rule = form.threshold is None and (form.own_threshold is not None or _overrules(mixed))
        """Whether the model chooses a class by a rule that its outputs do not show."""

    def compare(self, outputs: np.ndarray, own: Predictions) -> None:
        """``outputs`` are the engine's, for the inputs that the model gave these predictions for."""
        form, predicted = self.format, self.engine.link(outputs)
        if form.labels_only:
            chosen = predicted.argmax(1) if predicted.shape[1] > 1 else (predicted[:, 0] > 0).astype(np.intp)
            agrees = (chosen ^ form.swapped != own.decided).mean() <= 0.005
        else:
            predicted = predicted[:, ::-1] if form.swapped else predicted
            allowed = _AGREEMENT * (form.spread + 0.1 * np.abs(own.values) if form.regression else 1)
            agrees = predicted.shape == own.values.shape and (np.abs(predicted - own.values) <= allowed).all()
        if not agrees:
            raise Unsupported("its own predictions differ from those that its trees or coefficients give")

    def __call__(self, masker: TableMasker, rows: np.ndarray, own: Predictions) -> Attributions:
        parts, features = zip(*map(self.engine.attribute, masker.whole(rows)), strict=True)
        values, stack = np.concatenate(parts), sparse.vstack if sparse.issparse(features[0]) else np.vstack
        self.compare(self.engine.base + values.sum(1), Predictions(own.values[rows], own.decided[rows]))
        return Attributions(-values if self.format.swapped else values, None, stack(features))


def _overrules(predictions: Predictions) -> bool:
    """Whether a class was ever chosen that is not the likeliest."""
    values, decided = predictions
    return values.shape[1] > 1 and bool((values[np.arange(len(values)), decided] < values.max(1) - 1e-6).any())


class Estimated(Attributor):
    """Each pair of orders has its own background row. The orders and those rows are the same for every row explained.

    So the values add up exactly, are exact for an additive model on those rows, and are alike for similar rows.
    """

    @classmethod
    def within(cls, caller: ModelCaller, masker: TableMasker, calls: int, seed: int) -> Self:
        """With its share of the ``calls`` that one row's whole record may take."""
        return cls(caller, masker, cls.pairs_within(masker.groups.count, calls), seed)

    @staticmethod
    def pairs_within(count: int, calls: int) -> int:
        pairs = min(int(_SHARE_OF_CALLS * calls) // max(1, 2 * (count - 1)), calls // _CALLS_FOR_A_PAIR)
        if pairs < 2 or calls < _LEAST_CALLS:
            least = max(math.ceil(4 * (count - 1) / _SHARE_OF_CALLS) + _CALLS_FOR_A_PAIR, _LEAST_CALLS)
            raise InputError(f"{Option('calls', calls)} is too few for {count:,} columns. Give at least {least:,}.")
        return pairs

    def __init__(
        self, caller: ModelCaller, masker: TableMasker, pairs: int, seed: int, scale: str | None = None
    ) -> None:
        count, rng, form = masker.groups.count, np.random.default_rng(seed), caller.format
        seen = sample_rows(masker.size, caller.set_up_rows or masker.size, np.random.default_rng(0))
        self.caller, whole = caller, caller.own(masker, seen)
        certain = np.isin(whole.values, (0, 1)).any(1).mean() > 0.01
        self.scale = scale or (
            "value" if form.regression else "decision" if form.labels_only else "probability" if certain else "log-odds"
        )
        outputs = self._outputs(whole)
        if pairs >= len(seen):
            chosen = np.tile(np.arange(len(seen)), pairs // len(seen))
        else:
            chosen = _representative_rows(masker.frame.take(seen), outputs, pairs)
        self.background_rows, self.starts = seen[chosen], outputs[chosen]
        self.orders = Permutations.draw(count, len(chosen), rng)
        self.base = self.starts.mean(0)

    def calls(self, groups: int) -> int:
        return 2 * len(self.background_rows) * (groups - 1)

    def _outputs(self, predictions: Predictions) -> np.ndarray:
        """[n, outputs] on ``scale``. A function of labels gains an output for any class that it gives later."""
        values, classes = predictions.values, max(2, len(self.caller.format.classes))
        if self.scale == "decision":
            return (predictions.decided[:, None] == np.arange(classes)) * 1.0
        if self.scale == "log-odds":
            values = values.clip(1e-12, 1)
            rest = values[:, ::-1] if classes == 2 else (1 - values).clip(1e-12)
            values = np.log(values / rest)
        return values[:, 1:] if values.shape[1] == 2 else values

    def __call__(self, masker: TableMasker, rows: np.ndarray, own: Predictions) -> Attributions:
        inner = self.orders.masks.reshape(len(self.orders.steps), self.orders.length, -1)[:, 1:-1]
        masks = inner.reshape(-1, inner.shape[2])[:, masker.groups.numbers]
        others = np.tile(self.background_rows, 2).repeat(inner.shape[1])
        estimates, cells = [], len(masks) * max(masks.shape[1], 2 * self.starts.shape[1])
        for run in cut(rows, max(1, _CELLS_AT_ONCE // max(1, cells)), None):
            ends = Predictions(own.values[run], own.decided[run])
            asked = (
                self.caller.perturbed(
                    masker, run.repeat(len(masks)), np.tile(masks, (len(run), 1)), np.tile(others, len(run))
                )
                if len(masks)
                else Predictions(ends.values[:0], ends.decided[:0])
            )
            between = self._outputs(asked)
            between = between.reshape(len(run), *inner.shape[:2], between.shape[1])
            starts = np.tile(_widened(self.starts, between.shape[3]), (2, 1))[:, None]
            for steps, end in zip(between, self._outputs(ends), strict=True):
                values = np.concatenate([starts, steps, np.broadcast_to(end, starts.shape)], 1)
                by_pair = self.orders.by_pair(values.reshape(-1, values.shape[2]))
                estimates.append([by_pair.mean(0), by_pair.std(0, ddof=1) / len(by_pair) ** 0.5])
        width = estimates[-1][0].shape[1]
        self.base = _widened(self.base, width)
        # A model's last digits may depend on what else is in its batch, and a record must not.
        decimals = 9 - math.ceil(math.log10(self.starts.std() or 1))
        return Attributions(*np.stack([_widened(np.array(one), width) for one in estimates], 1).round(decimals) + 0.0)

    def for_classes(self, values: np.ndarray, classes: np.ndarray, two_classes: bool) -> tuple[np.ndarray, np.ndarray]:
        return super().for_classes(values, classes, two_classes and self.scale != "decision")


def _widened(values: np.ndarray, outputs: int) -> np.ndarray:
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, outputs - values.shape[-1])])


def _representative_rows(frame: pd.DataFrame, outputs: np.ndarray, count: int) -> np.ndarray:
    """Rows whose means, quartiles, common categories and mean output are near the whole background's.

    Each is the row that best corrects those before it, as in kernel herding (Chen, Welling and Smola, 2010). That
    leaves far less sampling error than a random draw does.
    """
    features = [3 * _standardised(outputs[:, :_MATCHED_COLUMNS])]
    for _, column in list(frame.items())[:_MATCHED_COLUMNS]:
        if column.dtype.kind in "biuf":
            numbers = column.to_numpy(np.float64, na_value=np.nan)
            features.append(
                _standardised(np.nan_to_num(numbers - np.nanmedian(np.append(numbers, 0)), posinf=0, neginf=0)[:, None])
            )
            column = pd.Series(np.ceil(4 * column.rank(pct=True)))
        codes = pd.factorize(column.astype(str))[0]
        features.append(codes[:, None] == np.argsort(-np.bincount(codes + 1)[1:], kind="stable")[:8])
    centred = np.hstack(features).astype(np.float32)
    centred -= centred.mean(0)
    excess, cost, chosen = np.zeros(centred.shape[1], np.float32), np.square(centred).sum(1), []
    for _ in range(count):
        chosen.append(best := int((cost + 2 * centred @ excess).argmin()))
        excess, cost[best] = excess + centred[best], np.inf
    return np.array(chosen)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / np.where(values.std(0) > 0, values.std(0), 1)


def most_set_up_calls(caller: ModelCaller, background_rows: int) -> int:
    """That an attributor takes. A plain function is never compared with an exact engine."""
    compared = 0 if type(caller.adapter) is Adapter else _MIXED_ROWS
    return compared + min(background_rows, caller.set_up_rows or background_rows)


def attributor_for(caller: ModelCaller, masker: TableMasker, calls: int, seed: int) -> Attributor:
    """``masker`` is the background's own."""
    try:
        return Exact(caller, masker)
    except Unsupported as reason:
        if type(caller.adapter) is not Adapter:
            notice(f"Attributions are estimated by calling the model, and are not exact: {reason}.")
        return Estimated.within(caller, masker, calls, seed)
