"""statsmodels' results, Keras 3 models and ONNX Runtime sessions."""

from typing import Any

import numpy as np
import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.data.tensors import as_numpy
from tellwhy.options import TeacherOptions

_ONNX_TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "string": object}


class Statsmodels(Adapter):
    """A constant that was added for the fit is added again, where the rows lack it."""

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        fitted = model.model
        kinds = {base.__name__ for one in (fitted, getattr(fitted, "family", None)) for base in type(one).__mro__}
        classifies = kinds & {"BinaryModel", "Binomial", "OrderedModel"}
        self.task, self.form = ("classification", "probabilities") if classifies else ("regression", "values")
        if "OrderedModel" in kinds:
            self.classes = np.asarray(fitted.labels).tolist()
        elif "MultinomialModel" in kinds:
            self.classes = _levels(list(fitted._ynames_map.values()))
        elif classifies and isinstance(names := fitted.endog_names, list) and all("[" in name for name in names):
            self.classes = _levels(names)
        self._constant: int | None = None
        if not hasattr(fitted, "formula") or fitted.formula is None:
            self._constant, self._width = fitted.data.const_idx, fitted.exog.shape[1]
            if isinstance(fitted.data.orig_exog, pd.DataFrame):
                self.columns = [str(name) for at, name in enumerate(fitted.data.orig_exog) if at != self._constant]

    def call(self, batch: Any) -> Any:
        if self._constant is not None and batch.shape[1] < self._width:
            batch = np.insert(
                as_numpy(batch).astype(float), self._constant, self.model.model.exog[0, self._constant], axis=1
            )
        reply = self.model.predict(batch)
        values = np.asarray(getattr(reply, "predicted_values", reply))
        # Of a formula's two levels, it models the probability of the first.
        return np.stack([values, 1 - values], 1) if self.classes and values.ndim == 1 else values


def _levels(names: list[str]) -> list[Any]:
    """statsmodels writes a level as text, and a formula's as ``outcome[level]``."""
    levels = pd.Series([name[name.rfind("[") + 1 :].removesuffix("]") for name in names])
    numbers = pd.to_numeric(levels, errors="coerce")
    if numbers.notna().all():
        return [int(number) if number % 1 == 0 else number for number in numbers.tolist()]
    return [{"False": False, "True": True}.get(level, level) for level in levels]


class Keras(Adapter):
    takes_images, is_network = False, True

    def call(self, batch: Any) -> Any:
        return self.model.predict_on_batch(as_numpy(batch))


class OnnxSession(Adapter):
    """It has one input for the whole batch, or one for each column. A classifier may give labels and probabilities."""

    takes_images, is_network = False, True

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        inputs, self._outputs = model.get_inputs(), [one.name for one in model.get_outputs()]
        kinds = (one.type.removeprefix("tensor(").removesuffix(")") for one in inputs)
        self._types = {one.name: _ONNX_TYPES.get(kind, kind) for one, kind in zip(inputs, kinds, strict=True)}
        self._one_at_a_time = inputs[0].shape[:1] == [1]
        self.columns = list(self._types) if len(inputs) > 1 else None
        self._gives_labels = len(self._outputs) == 2 and "label" in self._outputs[0]
        if self._gives_labels:
            self.task = "classification"
        elif self._outputs == ["variable"]:  # The name that scikit-learn's converter gives a regressor's output.
            self.task, self.form = "regression", "values"

    def _run(self, batch: Any) -> list[Any]:
        if self.columns is None:
            feed = {name: as_numpy(batch).astype(kind) for name, kind in self._types.items()}
        else:
            feed = {
                name: batch.iloc[:, [at]].to_numpy().astype(kind) for at, (name, kind) in enumerate(self._types.items())
            }
        if not self._one_at_a_time:
            return self.model.run(None, feed)
        rows = [self.model.run(None, {name: one[[row]] for name, one in feed.items()}) for row in range(len(batch))]
        return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def ask(self, batch: Any, *, own_rows: bool = False, recalling: bool = False) -> tuple[Any, Any]:
        outputs = self._run(batch)
        if not self._gives_labels:
            return outputs[0] if len(outputs) == 1 else dict(zip(self._outputs, outputs, strict=True)), None
        labels, scores = outputs
        if isinstance(scores[0], dict):
            return pd.DataFrame(list(scores)), labels
        # Bare scores do not name their classes, so labels other than their positions are all that can be shown.
        by_position = labels.dtype.kind in "iu" and labels.min() >= 0 and (labels.ravel() == scores.argmax(1)).all()
        return (scores, None) if by_position else (labels, None)
