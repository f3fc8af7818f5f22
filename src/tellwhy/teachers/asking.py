"""Asking a model that the user already has. It is never changed, and only its public prediction methods are called."""

import copy
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from tellwhy.core import InputError, blaming
from tellwhy.data.readers import as_numpy
from tellwhy.data.request import is_model
from tellwhy.data.source import Source
from tellwhy.data.tables import ordinals
from tellwhy.options import DataOptions
from tellwhy.teachers.answers import Answers

_MOST_CLASSES = 20
"""With more distinct whole numbers than this, a function's answers are values."""


def columns_of(model: Any) -> list[str] | None:
    """The columns that a model was fitted on, where it says."""
    names = model.feature_names if _is_booster(model) else getattr(model, "feature_names_in_", None)
    return None if names is None or not is_model(model) else [str(name) for name in names]


def task_of(model: Any) -> str | None:
    """What a model that follows scikit-learn's conventions says that it does."""
    if not is_model(model):
        return None
    if getattr(model, "classes_", None) is not None:
        return "classification"
    try:
        return "regression" if model.__sklearn_tags__().estimator_type == "regressor" else None
    except AttributeError:
        return None


def _is_booster(model: Any) -> bool:
    return isinstance(model, getattr(sys.modules.get("xgboost"), "Booster", ()))


def in_its_form(model: Any, table: Any) -> Any:
    """A batch of a table with names or without, as the model was fitted. XGBoost reads text only as categories."""
    names = columns_of(model)
    if not isinstance(table, pd.DataFrame):
        return table if names is None else pd.DataFrame(as_numpy(table), columns=names).infer_objects()
    if names is None:
        by_position = hasattr(model, "n_features_in_") and all(isinstance(name, str) for name in table.columns)
        return table.to_numpy() if by_position else table
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    # Before XGBoost kept its categories, it trusted the codes, which a new column would not share.
    if _is_booster(booster) and hasattr(booster, "get_categories"):
        kinds = zip(table.columns, booster.feature_types or (), strict=False)
        return table.astype({name: "category" for name, kind in kinds if kind == "c"})
    return table


def ask(model: Any, batches: Iterable[Any]) -> Answers:
    replies, sizes = [], []
    with blaming("The model to explain failed on this data", "Pass the data as it expects, or wrap it in a function."):
        call = _caller(model)
        for batch in batches:
            sizes.append(len(batch))
            replies.append(call(batch))
    values = np.concatenate([_rows(reply, size) for reply, size in zip(replies, sizes, strict=True)])
    classes = replies[0].columns if isinstance(replies[0], pd.DataFrame) else getattr(model, "classes_", None)
    return _answers(values, classes, task_of(model) == "regression")._replace(asked=True)


def from_predictions(predictions: Any, rows: np.ndarray, total: int) -> Answers:
    """Some ``rows`` of the predictions that the user made for all ``total``."""
    values = _rows(predictions, total)[rows]
    return _answers(values, predictions.columns if isinstance(predictions, pd.DataFrame) else None, False)


def _caller(model: Any) -> Callable[[Any], Any]:
    if not isinstance(model, torch.nn.Module):
        if _is_booster(model):
            return model.inplace_predict
        return getattr(model, "predict_proba", None) or getattr(model, "predict", model)
    twin = copy.deepcopy(model).eval()
    like = next(twin.parameters(), torch.zeros(()))
    takes_codes = any(isinstance(part, torch.nn.Embedding | torch.nn.EmbeddingBag) for part in twin.modules())

    @torch.no_grad()
    def call(batch: Any) -> Any:
        if not isinstance(batch, torch.Tensor):
            array = np.array(batch)
            batch = torch.from_numpy(array.astype(np.int64 if array.dtype.kind in "iu" else np.float64))
        return twin(batch.to(like.device, torch.long if takes_codes and not batch.is_floating_point() else like.dtype))

    return call


def _rows(reply: Any, count: int) -> np.ndarray:
    """[count, outputs] from what a model returned."""
    if not hasattr(reply, "shape"):
        reply = reply.get("logits", reply) if isinstance(reply, Mapping) else getattr(reply, "logits", reply)
    try:
        whole = isinstance(reply, torch.Tensor) and not reply.is_floating_point()
        values = np.atleast_1d(reply.cpu().numpy() if whole else as_numpy(reply))
    except (ValueError, TypeError, RuntimeError):
        values = np.empty(0)
    if count == 1 and values.ndim == 1:
        values = values[None]
    if len(values) != count or values.size != count * max(values.shape[1:], default=1):
        raise InputError(
            f"The predictions to explain are a {type(reply).__name__} of shape {list(values.shape)}, for {count:,} "
            "rows. Give, for each row, one label, one number, or one number for each class."
        )
    return values.reshape(count, -1)


def _answers(values: np.ndarray, classes: Any, is_value: bool) -> Answers:
    if values.dtype == object:
        values = pd.DataFrame(values).infer_objects().to_numpy()
    names = None if classes is None or len(classes) < 2 else np.asarray(classes).tolist()
    numeric = values.dtype.kind in "biuf"
    if values.shape[1] > 1:
        if not numeric or (names is not None and len(names) != values.shape[1]):
            raise InputError(
                "The model to explain gives several labels for a row. Wrap it in a function that gives one."
            )
        return Answers(values.astype(np.float64), names)
    if names is not None and np.isin(values, names).all():
        return Answers((values == np.array(names)).astype(np.float64), names)
    if is_value or values.dtype.kind == "f":
        return Answers(values.astype(np.float64), None, is_value)
    codes, labels = pd.factorize(values[:, 0], sort=True)
    if (codes < 0).any():
        raise InputError(f"The model to explain gives no label for row {codes.argmin()}. Mend that row, or the model.")
    if numeric and len(labels) > max(_MOST_CLASSES, len(values) ** 0.5):
        return Answers(values.astype(np.float64))
    return Answers((codes[:, None] == np.arange(len(labels))).astype(np.float64), labels.tolist(), partial=True)


def from_columns(source: Source, options: DataOptions) -> Answers:
    """The predictions in the columns that ``--probabilities`` names."""
    columns = options.probability_columns()
    values = np.stack([ordinals(source, column, options.dialect()) for column in columns], 1)
    if len(blank := np.argwhere(np.isnan(values))):
        raise InputError(
            f"{source.where(blank[0, 0])}: {columns[blank[0, 1]]!r} is blank. Give a prediction for every row."
        )
    named = [entry.rpartition("=")[0] or column for entry, column in zip(options.probabilities, columns, strict=True)]
    if len(columns) > 1 and len(wrong := np.flatnonzero((abs(values.sum(1) - 1) > 0.02) | (values < 0).any(1))):
        raise InputError(
            f"{source.where(wrong[0])}: the probabilities do not sum to 1. Name one column for each class."
        )
    if len(columns) == 1 and "=" in options.probabilities[0]:
        return Answers(np.concatenate([1 - values, values], 1), [f"not {named[0]}", named[0]])
    return Answers(values, named if len(columns) > 1 else None)
