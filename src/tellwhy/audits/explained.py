"""The predictions of the model that is being explained, on an audit's rows."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.families import teacher_of
from tellwhy.adapters.matching import ClassMatch, ModelPredictions
from tellwhy.audits.holdout import Holdout, Part
from tellwhy.core import InputError, Option, warn
from tellwhy.data import splits
from tellwhy.data.request import Request
from tellwhy.data.tensors import as_numpy
from tellwhy.fitted.model import Model
from tellwhy.options import AuditOptions


class Explained(NamedTuple):
    """[N, K] the model's predictions for the training data and the held-out rows. NaN where there are none."""

    main: np.ndarray
    holder: np.ndarray
    class_match: ClassMatch
    threshold: float | None
    """The explained model's own threshold for the positive class."""
    teacher: Adapter | None
    """The model itself, where it can be called."""


def ask_explained(
    holdout: Holdout, request: Request[AuditOptions], models: Collection[Model]
) -> tuple[Holdout, Explained | None]:
    """Get the explained model's predictions. If there are no labels, they become the holdout's target."""
    modality, main, holder = holdout.modality, holdout.main, holdout.holder
    surrogates = [model for model in models if model.facts.explains_a_model]
    surrogate = max(surrogates, key=lambda model: model.teacher is not None, default=None)
    find = teacher_of if surrogate is None else surrogate.teacher_for
    settings = modality.settings.present_in(holder.data.source.names)
    teacher: Any = find(request.teacher, settings, request.model_options, request.options.device)

    def ask(part: Part, given: object, earlier: ClassMatch | None) -> ModelPredictions | None:
        task = holdout.targets[0].task if holdout.targets else settings.task or (settings.positive and "classification")
        return modality.predictions_of(given, part.data, task, earlier)

    given_main = given_holder = teacher
    alone = False
    if teacher is not None and not isinstance(teacher, Adapter):
        teacher = teacher if hasattr(teacher, "iloc") else as_numpy(teacher)
        by_row = getattr(teacher, "iloc", teacher)
        if holder is not main and len(teacher) == main.data.total + holder.data.total:
            given_main, given_holder = by_row[: main.data.total], by_row[main.data.total :]
        elif alone := len(teacher) == len(holdout.offered) and (holder is not main or len(teacher) != main.data.total):
            places = np.searchsorted(holdout.offered, np.arange(holder.data.total)).clip(max=len(teacher) - 1)
            given_main, given_holder = None, by_row[places]
    if (answers := ask(holder, given_holder, surrogate.facts.class_match if surrogate else None)) is None:
        if not main.data.labels:
            raise InputError(
                f"There is nothing to score against. Give the labels with {Option('target')}, or the explained "
                f"model's predictions with {Option('probabilities')} or {Option('teacher')}."
            )
        if surrogate is not None:
            warn(
                "A surrogate model was fitted to predictions that are not available here, so its fidelity is not "
                f"measured. Give them with {Option('probabilities')}, or give your model again as {Option('teacher')}."
            )
        return holdout, None
    of_main = (
        answers
        if holder is main
        else None
        if alone
        else ask(main, given_main, ClassMatch(None, answers.format.kind == "logits"))
    )
    if not holdout.targets:
        basis = (answers, holdout.held) if of_main is None else (of_main, holdout.parts != splits.TEST)
        holdout = replace(holdout, targets=[basis[0].target(modality.settings, basis[1])])
    target, labels = holdout.targets[0], holder.data.labels[0] if holder.data.labels else None
    if alone and labels is not None:
        labels = np.where(holdout.held[:, None], labels, np.nan)
    on_holder, class_match = answers.as_target(
        target, labels, surrogate.facts.class_match if surrogate else ClassMatch()
    )
    threshold = answers.own_threshold(class_match)
    if holder is main and not alone:
        on_main = on_holder
    elif not alone and of_main is not None:
        on_main = of_main.as_target(target, None, class_match)[0]
    elif main.data.labels:
        on_main = np.full((len(main.data), target.outputs), np.nan, np.float32)
    else:
        raise InputError("With no labels, the explained model's predictions must cover the training rows too.")
    return holdout, Explained(
        on_main, on_holder, class_match, threshold, teacher if isinstance(teacher, Adapter) else None
    )
