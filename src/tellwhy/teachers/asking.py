"""Asking a model that the user already has. It is never changed, and only its public prediction methods are called."""

import copy
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax

from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice, warn
from tellwhy.data.readers import as_numpy
from tellwhy.data.source import Source
from tellwhy.data.tables import ordinals
from tellwhy.data.tables.cells import fold, listed, spelling
from tellwhy.data.targets import Target
from tellwhy.options.data import DataOptions

_MOST_CLASSES = 20
"""With more distinct whole numbers than this, a function's answers are values."""
_ROWS_TO_TELL = 100
"""Fewer rows cannot show that numbers between 0 and 1 are not logits."""


class Answers(NamedTuple):
    """An existing model's output, before it is matched to the target."""

    values: np.ndarray
    """[N, K] probabilities or logits, or [N, 1] a probability, a logit or a value."""
    classes: list[Any] | None = None
    is_value: bool = False
    partial: bool = False
    """``classes`` are only those that were predicted for these rows."""
    asked: bool = False
    """The model itself gave them. Stored predictions may have another form."""


def is_model(thing: Any) -> bool:
    """A DataFrame's columns are attributes too, and one may be called predict."""
    return callable(thing) or any(callable(getattr(thing, name, None)) for name in ("predict", "predict_proba"))


def is_array(given: Any) -> bool:
    """Whether ``probabilities=`` holds the predictions themselves, and not the names of columns."""
    return hasattr(given, "iloc") or (np.ndim(given) > 0 and len(given) > 0 and not isinstance(given[0], str))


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
    try:
        call = _caller(model)
        for batch in batches:
            sizes.append(len(batch))
            replies.append(call(batch))
    except InputError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"The model to explain failed on this data: {type(error).__name__}: {reason}. "
            "Pass the data as that model expects it, or wrap the model in a function."
        ) from error
    values = np.concatenate([_rows(reply, size) for reply, size in zip(replies, sizes, strict=True)])
    classes = replies[0].columns if isinstance(replies[0], pd.DataFrame) else getattr(model, "classes_", None)
    return _answers(values, classes, task_of(model) == "regression")._replace(asked=True)


def from_array(predictions: Any, rows: np.ndarray, total: int) -> Answers:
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
    codes, found = pd.factorize(values[:, 0], sort=True)
    if (codes < 0).any():
        raise InputError(f"The model to explain gives no label for row {codes.argmin()}. Mend that row, or the model.")
    if numeric and len(found) > max(_MOST_CLASSES, len(values) ** 0.5):
        return Answers(values.astype(np.float64))
    return Answers((codes[:, None] == np.arange(len(found))).astype(np.float64), found.tolist(), partial=True)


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


def target_from(answers: Answers, options: DataOptions) -> Target:
    """The target, where there are no labels beside the model's predictions."""
    if options.task == "regression" or (answers.is_value and options.task is None):
        return _value_target(answers)
    values, positive = _finite(answers.values), options.positive
    single = values.shape[1] == 1 and answers.classes is None
    if single and options.task is None:
        if positive is None and not _are_shares(values):
            notice("The model's one output is taken as a value. If it is a class's logit, pass --task classification.")
            return _value_target(answers)
        notice("The model's one output is taken as class 1's. If it is a value, pass --task regression.")
    classes = answers.classes or list(range(max(2, values.shape[1])))
    if len(classes) < 2:
        raise InputError(f"The model to explain predicts {classes[0]!r} for every row, so there is nothing to explain.")
    if positive is not None:
        chosen = [name for name in classes if _key(name) == _key(positive)]
        if not chosen and not single:
            raise InputError(f"--positive is {positive!r}, but the model's classes are {listed(classes, 20)}.")
        rest = [name for name in classes if name not in chosen]
        classes = rest + chosen if len(rest) == 1 else [f"not {positive}", positive]
    return Target(name="prediction", task="classification", labels=[spelling(c) for c in classes], values=classes)


def _value_target(answers: Answers) -> Target:
    values = _as_values(answers, "the target")
    return Target(name="prediction", task="regression", centre=values.mean(), scale=values.std() or 1.0)


def _as_values(answers: Answers, name: str) -> np.ndarray:
    """[N, 1]. Whole numbers that looked like labels are values after all."""
    if answers.partial and all(isinstance(found, int) for found in answers.classes or ()):
        return answers.values @ np.array(answers.classes, np.float64)[:, None]
    if answers.values.shape[1] != 1 or answers.partial:
        raise InputError(f"The model gives classes or several outputs, and {name} is one number. Check --task.")
    return _finite(answers.values)


def _finite(values: np.ndarray) -> np.ndarray:
    if len(wrong := np.argwhere(~np.isfinite(values))):
        raise InputError(
            f"The model to explain gives NaN or infinity for row {wrong[0, 0]}. Mend that row, or the model."
        )
    return values


def _are_shares(values: np.ndarray) -> bool:
    sums_to_one = values.shape[1] == 1 or abs(values.sum(1) - 1).max() <= 0.02
    return bool(sums_to_one and values.min() >= 0 and values.max() <= 1 + 1e-6)


def _key(name: Any) -> str:
    return fold(spelling(name))


def as_targets(
    answers: Answers, target: Target, labels: np.ndarray | None, facts: Mapping[str, Any]
) -> tuple[np.ndarray, dict[str, Any]]:
    """[N, K] in the target's own order and scale, and how the outputs were read, which ``facts`` hold from earlier.

    ``teacher_order`` is the output for each of the target's classes, and ``teacher_logits`` whether they are logits.
    """
    if target.task == "regression":
        return ((_as_values(answers, repr(target.name)) - target.centre) / target.scale).astype(np.float32), {}
    values, classes = _finite(answers.values), answers.classes
    ours = [_key(label) for label in target.labels]
    logits = not answers.is_value and not _are_shares(values)
    if logits and not facts.get("teacher_logits"):
        if values.min() >= 0 and (values.shape[1] == 1 or _are_shares(values / 100)):
            raise InputError(
                f"The model's outputs run from {values.min():.4g} to {values.max():.4g}, so they are neither "
                "probabilities nor logits. Divide percentages by 100, or for a value give --task regression."
            )
        notice("The model's outputs are not probabilities, so they are taken as logits.")
    logits |= answers.asked and len(values) < _ROWS_TO_TELL and facts.get("teacher_logits", False)
    if answers.partial:
        values, classes = _with_every_class(values, classes or [], ours)
    elif values.shape[1] == 1:
        positive = expit(values) if logits else values.clip(0, 1)
        values = np.concatenate([1 - positive, positive], 1)
        classes = [0, 1] if labels is None and "teacher_order" not in facts else None
    else:
        values, classes = softmax(values, 1) if logits else values, classes or list(range(values.shape[1]))
    theirs = [_key(name) for name in classes or []]
    values = values / values.sum(1, keepdims=True)
    if len(ours) == 2 and ours[0] == f"not {ours[1]}" and ours[1] in theirs and ours[0] not in theirs:
        positive = values[:, [theirs.index(ours[1])]]
        return np.concatenate([1 - positive, positive], 1).astype(np.float32), {"teacher_logits": logits}
    if values.shape[1] != target.outputs:
        raise InputError(
            f"The model gives {values.shape[1]} classes ({listed(classes or [0, 1])}), and {target.name!r} has "
            f"{target.outputs} ({listed(target.labels)}). Give one output for each."
        )
    order = _by_name(theirs, ours)
    if order is None and labels is not None and len(np.flatnonzero(np.nansum(labels, 0))) > 1:
        order = _by_agreement(values, labels, classes or [0, 1], target)
    order = order or facts.get("teacher_order")
    if order is None:
        order = list(range(len(ours)))
        if answers.values.shape[1] > 1:
            warn(
                f"The model's outputs are taken to be for {listed(target.labels)}, in that order. Check that they are."
            )
    return values[:, order].astype(np.float32), {"teacher_order": order, "teacher_logits": logits}


def _with_every_class(values: np.ndarray, found: list[Any], ours: list[str]) -> tuple[np.ndarray, list[Any]]:
    """A column of zeros for each class that the model predicted for none of these rows."""
    names = [_key(name) for name in found]
    for every in ours, [str(code) for code in range(len(ours))], ["false", "true"], ["-1", "1"]:
        if set(names) <= set(every):
            return values @ np.equal.outer(names, every), every
    if len(ours) == 2 and ours[0] == f"not {ours[1]}" and ours[1] not in names:
        return np.pad(values, ((0, 0), (0, 1))), [*found, ours[1]]
    return values, found


def _by_name(theirs: list[str], ours: list[str]) -> list[int] | None:
    """Of two classes one name is enough, unless it is a position: output 1 need not be for the label 1."""
    if sorted(theirs) == sorted(ours):
        return [theirs.index(label) for label in ours]
    if len(ours) == 2 and theirs != ["0", "1"] and (shared := set(theirs) & set(ours)):
        name = shared.pop()
        return [0, 1] if theirs.index(name) == ours.index(name) else [1, 0]
    return None


def _by_agreement(values: np.ndarray, labels: np.ndarray, classes: list[Any], target: Target) -> list[int]:
    """Each class counts equally, or the commonest would take whichever output is largest on average."""
    from scipy.optimize import linear_sum_assignment

    known = np.nan_to_num(labels)
    order = linear_sum_assignment((known / known.sum(0).clip(1)).T @ values, maximize=True)[1].tolist()
    pairs = ", ".join(f"{classes[at]} is {label!r}" for at, label in zip(order[:6], target.labels, strict=False))
    notice(f"The model's outputs were matched to the labels by agreement: {pairs}.")
    return order
