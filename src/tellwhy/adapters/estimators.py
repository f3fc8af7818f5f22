"""scikit-learn's estimators and pipelines, and whatever follows their conventions."""

from typing import Any

import numpy as np
import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError, Option
from tellwhy.options import TeacherOptions

_BY_LIKELIEST: tuple[str, ...] = (
    "xgboost.",
    "lightgbm.",
    "sklearn.linear_model.",
    "sklearn.tree.",
    "sklearn.neural_network.",
)
_BY_LIKELIEST += tuple(f"sklearn.ensemble.{kind}" for kind in ("_forest", "_gb", "_hist_gradient_boosting"))
"""Modules whose classifiers predict the likeliest class, so that one call gives both answers."""


def last_step(model: Any) -> Any:
    return last_step(model.steps[-1][1]) if hasattr(model, "steps") else model


class Estimator(Adapter):
    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        classes, names = getattr(model, "classes_", None), getattr(model, "feature_names_in_", None)
        self.columns = None if names is None else [str(name) for name in names]
        self.has_chances, self.part = hasattr(model, "predict_proba"), None
        if classes is not None and len(classes) and np.ndim(classes[0]):
            if str(options.output) not in map(str, range(len(classes))):
                raise InputError(f"The model has {len(classes)} targets. Pick one with {Option('output')}, from 0.")
            self.part = int(str(options.output))
            classes = classes[self.part]
        if classes is not None and len(classes):
            self.task, self.classes = "classification", np.asarray(classes).tolist()
            self.form = "probabilities" if self.has_chances else "labels"
        elif _is_regressor(model):
            self.task, self.form = "regression", "values"

    def in_its_form(self, table: Any) -> Any:
        if isinstance(table, pd.DataFrame) and self.columns is None:
            by_position = hasattr(self.model, "n_features_in_") and all(isinstance(name, str) for name in table.columns)
            return table.to_numpy() if by_position else table
        return super().in_its_form(table)

    def call(self, batch: Any) -> Any:
        reply = self.model.predict_proba(batch) if self.has_chances else self.model.predict(batch)
        return reply if self.part is None else tuple(reply if self.has_chances else reply.T)

    def decide(self, batch: Any) -> Any:
        plain = type(last_step(self.model)).__module__.startswith(_BY_LIKELIEST)
        if plain or self.form != "probabilities" or self.options.output or not hasattr(self.model, "predict"):
            return None
        return self.model.predict(batch)

    def codes(self) -> list[str] | None:
        try:
            return [str(name) for name in self.model[:-1].get_feature_names_out()]
        except (AttributeError, TypeError, ValueError, IndexError):
            return None


def _is_regressor(model: Any) -> bool:
    try:
        return bool(model.__sklearn_tags__().estimator_type == "regressor")
    except AttributeError:
        return getattr(model, "_estimator_type", None) == "regressor"
