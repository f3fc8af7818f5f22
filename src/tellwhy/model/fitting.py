"""``fit``: from the user's data and options to a model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tellwhy.core.errors import InputError
from tellwhy.core.explainer import Explainer
from tellwhy.core.files import PathLike
from tellwhy.core.notices import notice, warn
from tellwhy.core.rows import Inputs
from tellwhy.data import splits
from tellwhy.data.fingerprints import TrainingFingerprints, digest_of, pack_parts
from tellwhy.data.readers import implied_options, is_path, open_source, take_arrays, with_column
from tellwhy.data.source import Source
from tellwhy.data.tables import from_frame
from tellwhy.data.tables.frames import column_names
from tellwhy.data.tables.giveaway import warn_of_giveaways
from tellwhy.data.targets import Target
from tellwhy.methods.sizing import SizeRule
from tellwhy.model.dataset import Dataset, ask_teacher, copies_of, fit_encoder, fit_targets, kind_of, raw_copies
from tellwhy.model.kits import Kit, kit_for
from tellwhy.model.kits.image import default_network
from tellwhy.model.model import Head, Model, check_fits, train_explainer
from tellwhy.options import Settings
from tellwhy.teachers import asking as teachers
from tellwhy.training.loop import Trainer
from tellwhy.training.plan import TrainingContext

_ROLES = ("predictor", "selector", "aggregator")


def fit(
    data: Any,
    y: Any = None,
    *,
    teacher: Any = None,
    networks: dict[str, Any] | None = None,
    checkpoints: PathLike | None = None,
    **options: Any,
) -> Any:
    """Train a model that shows its evidence.

    Args:
        data: A path (table, image manifest, class folders, .npz), a DataFrame, an array, or a list of texts.
        y: Labels, or the name of their column; or a model or function whose predictions are to be explained.
        teacher: Such a model (or its predictions) where there are labels too.
        networks: Your own ``predictor``, ``selector`` or ``aggregator``. Pass them again to ``load``.
        checkpoints: A folder in which training keeps its state, so that the same call resumes.
        options: The flags of ``tellwhy fit``, with underscores.
    """
    if options.get("method") == "osnmt":
        from tellwhy.translation import fit_translator

        settings = Settings.of(options)
        settings.check_method("text")
        return fit_translator(data, settings, None if checkpoints is None else Path(checkpoints))
    study = prepare(data, y, teacher, options)
    return train_model(study, study.settings, networks or {}, checkpoints)


@dataclass(frozen=True)
class TrainingData:
    """Data that is read, checked, split and encoded, and ready for any method."""

    settings: Settings
    data: Dataset
    encoder: Any
    inputs: Inputs
    targets: list[Target]
    training_targets: list[np.ndarray]
    """For each target, what to learn: the labels, or the explained model's predictions."""
    parts: np.ndarray
    teacher: Any
    facts: dict[str, Any]


def gather(
    data: Any, y: Any, options: dict[str, Any], remembered: Settings | None = None
) -> tuple[Source, dict[str, Any]]:
    """The source with any arrays added as columns, and the options with those columns named."""
    options = dict(options)
    arrays = take_arrays(options)
    known = {name: value for name, value in options.items() if name in Settings.model_fields and name != "test"}
    early = Settings.of(known)
    dialects = [early.dialect()] if remembered is None else remembered.for_another_file(early.layout())
    named = (remembered or early).target
    source = open_source(data, dialects, [*named, *filter(None, [early.image, early.text])])
    if y is not None:
        if hasattr(y, "columns") or (np.ndim(y) == 2 and np.shape(y)[1] > 1):
            frame = from_frame(y).frame
            columns = {name if hasattr(y, "columns") else f"y{name[1:]}": frame[name] for name in frame.columns}
        else:
            name = named[0] if named else y.name if isinstance(getattr(y, "name", None), str) else "target"
            columns = {name: y}
        if not named and (clash := next(filter(source.has, columns), None)):
            raise InputError(
                f"The data already has a column {clash!r}. Pass target={clash!r} in place of y, or drop it."
            )
        arrays |= columns
        options["target"] = list(columns)
    for name, values in arrays.items():
        source = with_column(source, name, values)
    implied = implied_options(data, source)
    if "time" in options or "test" in options:
        implied.pop("split", None)
    return source, implied | options


def prepare(given: Any, y: Any, teacher: Any, options: dict[str, Any], methods: Sequence[str] = ()) -> TrainingData:
    """``methods`` are those of a comparison, each of which takes only the options that apply to it."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(y, str) and "target" not in options:
        options["target"], y = y, None
    if teachers.is_model(options.get("target")):
        teacher = options.pop("target")
    if teachers.is_model(y):
        teacher, y = y, None
    if teachers.is_array(options.get("probabilities")):
        teacher = options.pop("probabilities")
    if is_path(teacher):
        options["teacher"], teacher = teacher, None
    if "test" in options and not is_path(options["test"]):
        notice("The held-out rows are no file, so the model cannot remember them: pass test= again to audit.")
        options = {name: value for name, value in options.items() if name != "test"} | {"holdout": 0}
    Settings.of({name: value for name, value in options.items() if np.ndim(value) == 0 or isinstance(value, dict)})
    source, options = gather(given, y, options)
    settings = _settled(Settings.of(options), source, teacher, methods)
    kind, explaining = (
        kind_of(source, settings),
        teacher is not None or bool(settings.probabilities or settings.teacher),
    )
    if not settings.target and not explaining:
        raise InputError("Name the column to predict with --target, or give an existing model's --probabilities.")
    if explaining and len(settings.target) > 1:
        raise InputError("An existing model is explained one target at a time. Give one --target.")
    targets = fit_targets(source, settings)
    data = Dataset.read(source, settings, targets, labels_needed=not explaining or settings.negative is not None)
    strata = splits.strata_of(data.labels[0]) if targets else np.zeros(len(data), int)
    if settings.split is None:
        splits.warn_of_unused_split(data.source, settings.roles())
    parts = data.split(settings, strata, raw_copies(data.source, settings))
    encoder = fit_encoder(data.source, np.flatnonzero(parts == splits.TRAIN), settings)
    if kind == "image" and settings.network is None:
        settings = settings.model_copy(update={"network": default_network(encoder, settings, len(data))})
    kit = kit_for(encoder, settings)
    check_fits(settings.budget().keep, "--keep", kit)
    check_fits(settings.budget().mean, "--keep-mean", kit)
    inputs = encoder.encode(data.source)
    facts: dict[str, Any] = {"explains_a_model": explaining}
    training_targets = data.labels
    if (answers := ask_teacher(teacher, given, data, settings, encoder, inputs)) is not None:
        targets = targets or [teachers.target_from(answers, settings)]
        y, reading = teachers.as_targets(answers, targets[0], data.labels[0] if data.labels else None, {})
        training_targets, facts = [y], facts | reading
    if settings.threshold is not None and any(target.outputs != 2 for target in targets):
        raise InputError("--threshold applies only to two classes. Leave it out.")
    if kind == "table":
        for labels in data.labels:
            warn_of_giveaways(encoder, inputs, np.flatnonzero(parts == splits.TRAIN), labels)
    if settings.test is not None:
        _check_test_file(settings, encoder, targets if data.labels else [])
        settings = settings.model_copy(update={"test": os.path.abspath(settings.test)})
    _report_split(data, parts, copies_of(inputs, kind))
    facts |= {name: int((parts == part).sum()) for name, part in [("train", 0), ("val", 1), ("test", 2)]}
    facts |= {"data": digest_of(inputs.fingerprints()), "parts": pack_parts(parts)}
    return TrainingData(
        settings,
        data,
        encoder,
        inputs,
        targets,
        training_targets,
        parts,
        teacher if teachers.is_model(teacher) else None,
        facts,
    )


def _settled(settings: Settings, source: Source, teacher: Any, methods: Sequence[str]) -> Settings:
    """The settings with the method chosen, and every named column found."""
    kind = kind_of(source, settings)
    changes: dict[str, Any] = {"method": settings.method or ("realx" if kind == "text" else "stepwise")}
    for name in [*settings.roles(), *filter(None, [settings.query])]:
        if not (name == settings.group == "PatientID" and kind == "image"):
            source.column(name)
    if settings.task is None and settings.positive is None and (task := teachers.task_of(teacher)):
        changes["task"] = task
    theirs = column_names(teachers.columns_of(teacher) or [], "The model")
    if kind == "table" and theirs and (source.has(theirs[0]) or not source.has("x0")):
        used = {source.column(name).name for name in theirs} | set(settings.roles())
        if unused := [name for name in source.frame.columns if name not in used]:
            notice(
                f"The model to explain does not use {', '.join(map(repr, unused[:8]))}, so neither does the evidence."
            )
            changes["ignore"] = [*settings.ignore, *unused]
    settings = settings.model_copy(update=changes)
    for one in [settings.for_method(method) for method in methods] or [settings]:
        one.check_method(kind)
    return settings


def _check_test_file(settings: Settings, encoder: Any, targets: list[Target]) -> None:
    """Find its faults now, and not after training."""
    source = open_source(settings.test, settings.for_another_file({}), settings.target)
    encoder.encode(Dataset.read(source, settings.present_in(source.names), targets).source)


def _report_split(data: Dataset, parts: np.ndarray, copies: np.ndarray | None) -> None:
    train, val, test = (int((parts == part).sum()) for part in range(3))
    notice(f"Rows: {train:,} to train on, {val:,} to validate, {test:,} held out.")
    held = parts == splits.TEST
    if copies is not None and (count := np.isin(copies[held], copies[~held]).sum()):
        warn(f"{count:,} held-out rows are duplicates of training or validation rows. An audit leaves them out.")
    groups = data.groups()
    if count := np.isin(groups[held], groups[~held]).sum():
        warn(f"{count:,} held-out rows share a group with training or validation rows. An audit leaves them out.")


def training_contexts(
    prepared: TrainingData, settings: Settings, kit: Kit, checkpoints: PathLike | None
) -> list[TrainingContext]:
    """For each target, its training and validation rows."""
    loop = Trainer(settings.seed, settings.device, checkpoints, settings.overrides())
    data, parts, groups, contexts = prepared.data, prepared.parts, prepared.data.groups(), []
    for target, y in zip(prepared.targets, prepared.training_targets, strict=True):
        train, val = (data.rows(prepared.inputs, y, parts == part, groups) for part in (splits.TRAIN, splits.VAL))
        _check_learnable(target, train.y)
        if len(val) < 2:
            warn("There are too few rows to validate on, so the training rows stand in. Treat the result with doubt.")
            val = train
        contexts.append(TrainingContext(train, val, loop, kit.plan(train)))
    return contexts


def train_model(
    prepared: TrainingData, settings: Settings, modules: dict[str, Any], checkpoints: PathLike | None
) -> Model:
    if not isinstance(modules, dict) or set(modules) - set(_ROLES):
        raise InputError(f"networks must be a dict with keys among {', '.join(_ROLES)}.")
    data, parts = prepared.data, prepared.parts
    kit = kit_for(prepared.encoder, settings, modules)
    contexts = training_contexts(prepared, settings, kit, checkpoints)
    heads = []
    for target, training in zip(prepared.targets, contexts, strict=True):
        explainer = train_explainer(kit, target.outputs, settings, modules, training)
        heads.append(
            Head(target, explainer, _validate(explainer, target, training, prepared.facts["explains_a_model"]))
        )
    learnt = parts != splits.TEST
    fingerprints = TrainingFingerprints.of(
        prepared.inputs.fingerprints()[learnt], None if data.group_names is None else data.group_names[learnt]
    )
    return Model(settings, kit, heads, fingerprints, prepared.facts, modules, prepared.teacher)


def _check_learnable(target: Target, y: torch.Tensor) -> None:
    if len(y) < 2 or bool((y == y[0]).all()):
        raise InputError(
            f"The training rows have only one class or value of {target.name!r}. Check the split, or add rows."
        )
    if unseen := [label for label, count in zip(target.labels, y.sum(0), strict=False) if count == 0]:
        warn(f"No training row has the label {', '.join(map(repr, unseen[:5]))}, so it will not be predicted.")


def _validate(explainer: Explainer, target: Target, training: TrainingContext, explaining: bool) -> dict[str, float]:
    """Score the finished model on validation rows, and say so. These rows tuned it, so only an audit is proof."""
    val, task = training.val.sample(5000), explainer.task
    rule = SizeRule(task, val, training.over(val, lambda batch: explainer.full(batch.x)))

    def observe(batch: Any) -> torch.Tensor:
        evidence = explainer(batch.x)
        sizes = torch.stack([evidence.mask.sum(1), explainer.units.present(batch.x).sum(1).clamp_min(1)], 1)
        return torch.cat([sizes, evidence.output], 1)

    kept, units, output = training.over(val, observe).split([1, 1, task.outputs], 1)
    found = {"score": rule.accuracy(output), "score_full": rule.accuracy(rule.whole), "kept_units": float(kept.mean())}
    found["kept"] = float((kept / units).mean())
    measure = "R²" if task.regression else "agreement with the model" if explaining else "accuracy"
    message = f"Validation {measure} for {target.name!r}: {found['score']:.3f}"
    if explainer.claim == "subset":
        message += (
            f" from {found['kept_units']:.3g} {explainer.units.plural} a row, "
            f"{found['score_full']:.3f} from the whole input"
        )
    notice(message + ".")
    base = rule.loss(task.base(training.train).expand_as(output))
    if rule.loss(rule.whole) > 0.995 * base:
        warn(
            f"Even the whole input predicts {target.name!r} no better than the base rate, so the evidence means little."
        )
    elif rule.loss(output) > base:
        warn(f"The evidence predicts {target.name!r} no better than the base rate. Keep more, or try another --method.")
    return found
