"""``audit``: from the user's data and explanations to findings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.candidates import (
    audit_options,
    named,
    named_models,
    open_holdout,
    refuse_repeats,
    warn_unless_marked,
)
from tellwhy.audits.context import AuditContext
from tellwhy.audits.holdout import Holdout, Part, with_training_rows
from tellwhy.audits.result import Audit
from tellwhy.audits.scores import Scorer
from tellwhy.audits.target import Examination
from tellwhy.core.errors import InputError
from tellwhy.core.explainer import Explainer
from tellwhy.core.files import PathLike
from tellwhy.core.intervals import Resampler
from tellwhy.core.notices import notice, warn
from tellwhy.data import splits
from tellwhy.data.readers import is_path
from tellwhy.data.targets import Target
from tellwhy.model.dataset import ask_teacher
from tellwhy.model.kits import kit_for
from tellwhy.model.kits.image import default_network
from tellwhy.model.model import Model
from tellwhy.options import Settings
from tellwhy.options.audit import AuditOptions
from tellwhy.teachers import asking as teachers
from tellwhy.training.loop import Trainer
from tellwhy.training.plan import TrainingContext


def audit(
    data: Any,
    model: Any = None,
    *,
    y: Any = None,
    masks: Any = None,
    scores: Any = None,
    attention: Any = None,
    teacher: Any = None,
    checkpoints: PathLike | None = None,
    **options: Any,
) -> Audit:
    """Test explanations on held-out rows, with an evaluator that the audit trains for itself.

    Args:
        data: As for ``fit``, with both training and held-out rows, unless ``test=`` gives the latter.
        model: A tellwhy model or its path; or several, as a list or a dict by name.
        y: The labels, where ``data`` is an array.
        masks: Anyone's masks, or a dict of them by name: files, arrays or DataFrames.
        scores: Anyone's scores, likewise; also ``shap.Explanation`` objects and Captum tensors. Cut to ``keep``.
        attention: Anyone's attention model, likewise.
        teacher: The model that was explained, or its predictions, for fidelity.
        checkpoints: A folder in which training keeps its state, so that the same call resumes.
        options: The flags of ``tellwhy audit``, with underscores.
    """
    outside = {
        "masks": named(masks, "masks"),
        "scores": named(scores, "scores"),
        "attention": named(attention, "attention"),
    }
    return run_audit(data, y, named_models(model, options.get("device")), outside, teacher, checkpoints, options)


def run_audit(
    data: Any,
    y: Any,
    models: dict[str, Any],
    outside: dict[str, dict[str, Any]],
    teacher: Any,
    checkpoints: PathLike | None,
    options: dict[str, Any],
    additions: dict[str, Any] | None = None,
    whole: Explainer | None = None,
) -> Audit:
    """``additions`` go into audit.json beside the findings. ``whole``, trained on all features, is scored too."""
    options = {name: value for name, value in options.items() if value is not None}
    if is_path(teacher):
        options["teacher"], teacher = teacher, None
    if teachers.is_array(options.get("probabilities")):
        teacher = options.pop("probabilities")
    chosen = audit_options(options)
    names = [*models, *(name for given in outside.values() for name in given)]
    if not names:
        raise InputError("There is nothing to audit. Give --model, --masks or --scores.")
    refuse_repeats(names)
    if any(not isinstance(model, Model) for model in models.values()):
        return _audit_translators(data, models, names, chosen)
    found, settings = open_holdout(data, y, list(models.values()), options)
    if teacher is None:
        teacher = next((model.teacher for model in models.values() if teachers.is_model(model.teacher)), None)
    if any(outside.values()):
        warn_unless_marked(settings, found)
    found = with_training_rows(found, settings)
    facts: dict[str, Any] = next((model.facts for model in models.values() if model.facts["explains_a_model"]), {})
    found, explained = _explained(found, settings, teacher, facts)
    if found.encoder.kind == "image" and settings.network is None:
        settings = settings.model_copy(
            update={"network": default_network(found.encoder, settings, len(found.main.data))}
        )
    kit = kit_for(found.encoder, settings)
    loop = Trainer(settings.seed, chosen.device, checkpoints, chosen.overrides())
    results = {}
    for number, target in enumerate(found.targets):
        if settings.target and len(found.targets) > 1 and target.name not in settings.target:
            continue
        context, reference = _context(found, number, kit, settings, loop, explained)
        examination = Examination(found, target, context, kit, settings, chosen, options.get("column_map"), *reference)
        results[target.name] = examination.run(
            {name: model.for_target(number) for name, model in models.items()}, outside
        )
        if whole is not None:
            outputs = context.training.over(context.held, lambda batch: whole.full(batch.x))
            results[target.name][0]["all_features"] = context.scorer.figures(outputs)
    return _result(results, additions or {})


def _audit_translators(data: Any, models: dict[str, Any], names: list[str], options: AuditOptions) -> Audit:
    from tellwhy.translation import audit_translators

    if len(names) > len(models) or any(isinstance(model, Model) for model in models.values()):
        raise InputError("Translators can be audited only beside other translators. Audit the rest apart.")
    content, page = audit_translators(data, models, options)
    return Audit(content, lambda: page)


def _result(results: dict[str, tuple[dict[str, Any], dict[str, Any]]], additions: dict[str, Any]) -> Audit:
    contents = {name: content for name, (content, _) in results.items()}
    content = next(iter(contents.values())) if len(contents) == 1 else {"targets": contents}

    def draw() -> str:
        from tellwhy.audits.report import report

        return report([(found | additions, exhibits) for found, exhibits in results.values()])

    return Audit(content | additions, draw)


@dataclass(frozen=True)
class _Explained:
    """The explained model's [N, K] predictions for the main and the holder's rows. NaN where there are none."""

    main: np.ndarray
    holder: np.ndarray
    order: list[int] | None
    """Which of that model's own outputs is for each class."""


def _explained(
    found: Holdout, settings: Settings, teacher: Any, facts: dict[str, Any]
) -> tuple[Holdout, _Explained | None]:
    def ask(part: Part, given: Any) -> teachers.Answers | None:
        return ask_teacher(
            given,
            part.given,
            part.data,
            settings.present_in(part.data.source.names),
            found.encoder,
            part.inputs(found.encoder),
        )

    main, holder = found.main, found.holder
    given_main = given_holder = teacher
    alone = False
    if teacher is not None and not teachers.is_model(teacher):
        teacher = teacher if hasattr(teacher, "iloc") else teachers.as_numpy(teacher)
        by_row = getattr(teacher, "iloc", teacher)
        if holder is not main and len(teacher) == main.data.total + holder.data.total:
            given_main, given_holder = by_row[: main.data.total], by_row[main.data.total :]
        elif alone := len(teacher) == len(found.offered) and (holder is not main or len(teacher) != main.data.total):
            places = np.searchsorted(found.offered, np.arange(holder.data.total)).clip(max=len(teacher) - 1)
            given_main, given_holder = None, by_row[places]
    answers = ask(holder, given_holder)
    if answers is None:
        if not main.data.labels:
            raise InputError(
                "There is nothing to score against. Give the labels with --target, "
                "or the explained model's predictions with --probabilities (from Python, teacher=)."
            )
        return found, None
    if not found.targets:
        found = replace(found, targets=[teachers.target_from(answers, settings)])
    target, labels = found.targets[0], holder.data.labels[0] if holder.data.labels and not alone else None
    if alone and holder.data.labels:
        labels = np.where(found.held[:, None], holder.data.labels[0], np.nan)
    on_holder, facts = teachers.as_targets(answers, target, labels, facts)
    order = facts.get("teacher_order")
    if holder is main and not alone:
        return found, _Explained(on_holder, on_holder, order)
    if alone or (answers := ask(main, given_main)) is None:
        if not main.data.labels:
            raise InputError("With no labels, the explained model's predictions must cover the training rows too.")
        return found, _Explained(np.full((len(main.data), target.outputs), np.nan, np.float32), on_holder, order)
    return found, _Explained(teachers.as_targets(answers, target, None, facts)[0], on_holder, order)


def _context(
    found: Holdout, number: int, kit: Any, settings: Settings, loop: Trainer, explained: _Explained | None
) -> tuple[AuditContext, tuple[Tensor | None, Tensor | None, list[int] | None]]:
    """One target's context, and the explained model's predictions on its training and held-out rows, and order."""
    main, holder, target = found.main, found.holder, found.targets[number]
    if main.data.labels:
        y_main, y_holder = main.data.labels[number], holder.data.labels[number]
    else:
        assert explained is not None
        y_main, y_holder = explained.main, explained.holder
        notice("There are no labels, so every score is against the explained model's predictions.")
    groups = main.data.groups()
    train, val = (
        main.data.rows(main.inputs(found.encoder), y_main, found.parts == part, groups)
        for part in (splits.TRAIN, splits.VAL)
    )
    held = holder.data.rows(holder.inputs(found.encoder), y_holder, found.held, holder.data.groups())
    _check_rows(target, train.y, held.y)
    assert held.groups is not None
    resampler = Resampler(held.groups, None if held.weight is None else held.weight.numpy(), settings.seed)
    task, queries = kit.task(target.outputs), held.groups if settings.task == "retrieval" else None
    scorer = Scorer(task, held.y, resampler, settings.threshold, target.scale, queries)
    context = AuditContext(
        TrainingContext(train, val if len(val) > 1 else train, loop, kit.plan(train)), held, kit.units, task, scorer
    )
    if explained is None:
        return context, (None, None, None)
    on_train = torch.from_numpy(explained.main[train.index])
    on_held = torch.from_numpy(explained.holder[held.index])
    return context, (None if on_train.isnan().any() else on_train, on_held, explained.order)


def _check_rows(target: Target, train: Tensor, held: Tensor) -> None:
    if len(train) < 2 or not len(held):
        raise InputError(f"Too few training or held-out rows have a label for {target.name!r}. Check the split.")
    if bool((held == held[0]).all()):
        warn(f"Every held-out row has the same {target.name!r}, so most scores are undefined.")
