"""scikit-learn's estimators and pipelines, and whatever follows their conventions."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError, Option
from tellwhy.data.tensors import as_numpy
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
_PASSING_ON = ("sklearn.pipeline", "sklearn.model_selection.", "imblearn.pipeline")
_NEAR_TIE = 1e-5


def steps_of(model: Any) -> list[Any]:
    """The estimators that a row passes through, in order, within any searches and pipelines."""
    if hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    if hasattr(model, "steps"):
        return [inner for _, step in model.steps if step not in (None, "passthrough") for inner in steps_of(step)]
    return [model]


def unwrapped(model: Any) -> Any:
    """The first fitted model inside calibrators, ensembles and the like, which pass their input on."""
    if calibrated := getattr(model, "calibrated_classifiers_", None):
        return unwrapped(calibrated[0].estimator)
    if type(model).__name__ == "FrozenEstimator":
        return unwrapped(model.estimator)
    if type(model).__name__.startswith(("Voting", "Stacking", "MultiOutput", "OneVs")):
        return unwrapped(model.estimators_[0])
    inner = (
        "best_estimator_",
        "regressor_",
        *["estimator_"] * type(model).__name__.endswith(("ThresholdClassifier", "ThresholdClassifierCV")),
    )
    return next((unwrapped(getattr(model, name)) for name in inner if hasattr(model, name)), model)


class Estimator(Adapter):
    _predicts_labels: bool | None = None
    """For a model with no ``classes_``, what its calls have shown. Some wrappers' ``predict`` gives probabilities."""

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        classes, names = getattr(model, "classes_", None), getattr(model, "feature_names_in_", None)
        self.columns = None if names is None else [str(name) for name in names]
        self.has_probabilities, kind = hasattr(model, "predict_proba"), _estimator_type(model)
        if classes is not None and len(classes) and np.ndim(classes[0]):
            if str(options.output) not in map(str, range(len(classes))):
                raise InputError(f"The model has {len(classes)} targets. Pick one with {Option('output')}, from 0.")
            classes = classes[int(str(options.output))]
        elif options.output is not None and _is_multilabel(model):
            classes = [0, 1]
        if classes is not None and len(classes):
            self.task, self.classes = "classification", np.asarray(classes).tolist()
            self.form = "probabilities" if self.has_probabilities else "labels"
        elif kind == "regressor":
            self.task, self.form = "regression", "values"
        elif kind in ("clusterer", "outlier_detector") and not self.has_probabilities:
            self.task, self.form = "classification", "labels"
        first = steps_of(model)[0]
        if self.columns and hasattr(first, "transformers_"):
            self.unused_columns = frozenset(self.columns) - {name for _, names in _parts(first) for name in names}

    @property
    def takes_records(self) -> bool:
        return type(steps_of(self.model)[0]).__name__ in ("DictVectorizer", "FeatureHasher")

    def takes_array(self, labels: pd.Index) -> bool:
        named = all(isinstance(name, str) for name in labels)
        return self.columns is None and named and hasattr(self.model, "n_features_in_")

    def categories(self, names: list[str], texts: set[int]) -> dict[int, list[Any]]:
        first = steps_of(unwrapped(self.model))[0]
        first = getattr(first, "_preprocessor", None) or first  # Histogram boosting has an encoder of its own.
        known: dict[int, list[Any]] = {}
        for step, columns in _parts(first) if hasattr(first, "transformers_") else [(first, names)]:
            # An imputer before an encoder leaves the categories as they are.
            encoder = next((one for one in steps_of(step) if not type(one).__name__.endswith("Imputer")), None)
            if len(levels := getattr(encoder, "categories_", ())) == len(columns):
                known |= {
                    names.index(name): some.tolist()
                    for name, some in zip(columns, levels, strict=True)
                    if name in names
                }
        return known

    def call(self, batch: Any) -> Any:
        return self.model.predict_proba(batch) if self.has_probabilities else self.model.predict(batch)

    def decider(self, *, own_rows: bool) -> Callable[[Any], Any] | None:
        if self.form is None and self.has_probabilities and self.options.output is None:
            return None if self._predicts_labels is False else getattr(self.model, "predict", None)
        if self.form != "probabilities" or self._by_likeliest:
            return None
        return getattr(self.model, "predict", None)

    @property
    def _by_likeliest(self) -> bool:
        is_classifier = self.form == "probabilities" and self.has_probabilities and hasattr(self.model, "classes_")
        return is_classifier and self.options.output is None and _predicts_likeliest(self.model)

    def _ask_once(self, batch: Any) -> tuple[Any, Any]:
        """``predict`` is called as well only for a tie, or where the probabilities are not those of one choice."""
        reply, classes = self.call(copy.deepcopy(batch)), np.asarray(self.model.classes_)
        chances = np.sort(as_numpy(reply))
        one_choice = chances.shape[1:] == (max(2, len(classes)),) and abs(chances.sum(1) - 1).max() < _NEAR_TIE
        if one_choice and len(classes) > 1 and (chances[:, -1] - chances[:, -2]).min() > _NEAR_TIE:
            return reply, classes[as_numpy(reply).argmax(1)]
        return reply, self.model.predict(batch)

    def ask(self, batch: Any, *, own_rows: bool = False, recalling: bool = False) -> tuple[Any, Any]:
        """Where a model has no ``classes_``, its labels must be the positions of its probabilities."""
        if own_rows and self._by_likeliest:
            return self._ask_once(batch)
        reply, decisions = super().ask(batch, own_rows=own_rows, recalling=recalling)
        if self.form is not None or decisions is None:
            return reply, decisions
        labels, shape = as_numpy(decisions), np.shape(reply)
        if self._predicts_labels is not False:
            self._predicts_labels = labels.size == shape[0] and not (labels.dtype.kind == "f" and (labels % 1).any())
        if not self._predicts_labels:
            return reply, None
        positions = range(max(2, *shape[1:], 0))
        if strange := [label for label in pd.unique(labels.ravel()).tolist() if label not in positions]:
            raise InputError(
                f"The model's predict gives {strange[0]!r}, and it does not say which of its probabilities that is. "
                "Give it a classes_ attribute that lists its labels, in the order of predict_proba's columns."
            )
        return reply, labels

    def codes(self) -> list[str] | None:
        try:
            return [str(name) for name in self.model[:-1].get_feature_names_out()]
        except (AttributeError, TypeError, ValueError, IndexError):
            return None


def _predicts_likeliest(model: Any) -> bool:
    """A subclass, or a ``predict`` that was replaced, may have a threshold of its own."""
    if "predict" in getattr(model, "__dict__", ()):
        return False
    if not type(model).__module__.startswith(_PASSING_ON):
        return type(model).__module__.startswith(_BY_LIKELIEST)
    inner = model.steps[-1][1] if hasattr(model, "steps") else getattr(model, "best_estimator_", None)
    return _predicts_likeliest(inner)


def _parts(transformer: Any) -> Iterator[tuple[Any, list[str]]]:
    """Each step of a fitted ``ColumnTransformer`` that is not dropped, with the names of its columns."""
    from sklearn.utils import _safe_indexing

    names = getattr(transformer, "feature_names_in_", None)
    blank = pd.DataFrame(columns=[f"x{at}" for at in range(transformer.n_features_in_)] if names is None else names)
    for _, step, columns in transformer.transformers_:
        if step != "drop":
            yield step, list(pd.DataFrame(_safe_indexing(blank, columns, axis=1)).columns)


def _is_multilabel(model: Any) -> bool:
    """Whether its ``classes_`` number its targets, each of which is 0 or 1."""
    last = steps_of(model)[-1]
    logistic = getattr(last, "out_activation_", None) == "logistic" and last.n_outputs_ > 1
    return logistic or bool(getattr(last, "multilabel_", False))


def _estimator_type(model: Any) -> str | None:
    with suppress(AttributeError):
        return model.__sklearn_tags__().estimator_type
    return getattr(model, "_estimator_type", None)
