"""The steps of a fit: prepare the data, train a method on it, and assemble the model."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.families import teacher_of
from tellwhy.adapters.matching import ClassMatch
from tellwhy.core import InputError, Inputs, Option, PathLike, check_fits, notice, warn
from tellwhy.data import splits
from tellwhy.data.dataset import Dataset, fit_targets
from tellwhy.data.labels import warn_of_ungathered
from tellwhy.data.request import Request
from tellwhy.data.targets import Target
from tellwhy.fitted import sharing
from tellwhy.fitted.base import EvidenceNetwork, Network
from tellwhy.fitted.base.rows import rows_of
from tellwhy.fitted.fingerprints import Presented, TrainingFingerprints, digest_of, pack_parts
from tellwhy.fitted.methods import MethodSpec, spec_of
from tellwhy.fitted.methods.mil import train_scorer
from tellwhy.fitted.methods.surrogate import train_whole
from tellwhy.fitted.model import FitFacts, Head, Model, build_explainer, train_explainer
from tellwhy.fitted.networks.factory import NetworkFactory, Networks, factory_of
from tellwhy.fitted.networks.mil import MIL, UnitScorer
from tellwhy.fitted.training.loop import Trainer
from tellwhy.fitted.training.plan import TrainingContext
from tellwhy.fitted.validation import validate
from tellwhy.modalities import recognise, refuse_options_of_others
from tellwhy.modalities.base import Modality
from tellwhy.options import Settings


@dataclass(frozen=True)
class TrainingData:
    """Data that is read, checked, split and encoded, and ready for any method."""

    factory: NetworkFactory
    data: Dataset
    inputs: Inputs
    targets: list[Target]
    training_targets: list[np.ndarray]
    """For each target, what to learn: the labels, or the explained model's predictions."""
    parts: np.ndarray
    teacher: Adapter | None
    facts: FitFacts


def prepare(request: Request[Settings], methods: Sequence[MethodSpec] = ()) -> TrainingData:
    """``methods`` are those of a comparison, each of which takes only the options that apply to it."""
    source, settings = request.open()
    kind = recognise(source, settings)
    refuse_options_of_others(kind.kind, [*settings.given(), *request.model_options.given()])
    if settings.task == "retrieval" and "query" not in kind.options and not settings.group:
        warn(
            f"{Option('task', 'retrieval')} has no queries to rank these rows for, so they are only classified. Leave "
            "it out."
        )
    teacher = teacher_of(request.teacher, settings, request.model_options, settings.device)
    settings = _with_method(settings, kind, teacher, methods)
    if isinstance(teacher, Adapter):
        settings = kind.suited_to(settings, source, teacher)
    elif given := next(iter(request.model_options.given()), None):
        raise InputError(
            f"{Option(given)} applies only when {Option('teacher')} is a model that can be called. Leave it out."
        )
    explaining = teacher is not None or bool(settings.probabilities)
    if not settings.target and not explaining:
        raise InputError(
            f"Name the column to predict with {Option('target')}, or give an existing model's "
            f"{Option('probabilities')}."
        )
    targets = fit_targets(source.unreported(), settings)
    if explaining and len(targets) > 1:
        raise InputError(
            f"An existing model is explained one target at a time. Give one {Option('target')}, or "
            f"{Option('positive')}."
        )
    warn_of_ungathered(source, settings)
    data = Dataset.read(source, settings, targets, kind, labels_needed=not explaining or settings.negative is not None)
    if settings.split is None:
        splits.warn_of_unused_split(data.source, settings.roles())
    parts = data.split(settings, kind.copies_in, splits.TEST)
    data, targets = data.with_targets(settings, parts)
    parts = data.with_validation(parts, settings, kind.copies_in)
    train = np.flatnonzero(parts == splits.TRAIN)
    factory = factory_of(kind.kind).fit(data.source, train, settings)
    check_fits(settings.budget().keep, Option("keep"), factory.units)
    check_fits(settings.budget().mean, Option("keep_mean"), factory.units)
    inputs = factory.modality.encoder.encode_own(data.source)

    training_targets, class_match, threshold = data.labels, ClassMatch(), None
    task = targets[0].task if targets else settings.task or (settings.positive and "classification")
    if (answers := factory.modality.predictions_of(teacher, data, task)) is not None:
        targets = targets or [answers.target(settings, parts != splits.TEST)]
        y, class_match = answers.as_target(targets[0], data.labels[0] if data.labels else None, class_match)
        training_targets, threshold = [y], answers.own_threshold(class_match)
    if threshold is not None and settings.threshold is None:
        notice(
            f"The model to explain predicts {targets[0].labels[1]!r} from {threshold:g} up, and so does the surrogate "
            "model."
        )
        factory = factory.with_settings(factory.settings.model_copy(update={"threshold": threshold}), {})
    if settings.threshold is not None and any(target.outputs != 2 for target in targets):
        raise InputError(f"{Option('threshold')} applies only to two classes. Leave it out.")
    factory = factory.sized(len(train), [target.outputs for target in targets])
    for labels in data.labels:
        factory.modality.inspect(inputs, train, labels)
    prints, groups = factory.modality.copies(inputs), data.group_names
    for part, name in (splits.TEST, "held-out"), (splits.VAL, "validation"):
        sides = [
            [None if role is None else role[side] for role in (prints, groups)]
            for side in (parts < part, parts == part)
        ]
        _warn_of_overlap(name, *sides)
    # The held-out rows' faults are found now, and not after training. Rows in memory may yet be fixed for the audit.
    with suppress(InputError) if request.test_in_memory and not methods else nullcontext():
        if (test := request.open_test(settings)) is not None:
            apart = Dataset.read(test, settings.present_in(test.names), targets if data.labels else [], kind)
            theirs = factory.modality.encoder.encode_own(apart.source).fingerprints(), apart.group_names
            _warn_of_overlap("held-out", (prints, groups), theirs)
    if settings.test is not None:
        factory = factory.with_settings(
            factory.settings.model_copy(update={"test": os.path.abspath(settings.test)}), {}
        )

    counts = [int((parts == part).sum()) for part in range(3)]
    notice("Rows: {:,} to train on, {:,} to validate, {:,} held out.".format(*counts))
    digest, packed = digest_of(prints := inputs.fingerprints()), pack_parts(parts, prints)
    facts = FitFacts(
        explaining,
        *class_match,
        counts[0],
        counts[1],
        counts[2],
        digest,
        packed,
        request.test_in_memory or None,
        request.model_options.output,
        threshold,
    )
    kept = teacher if isinstance(teacher, Adapter) and request.teacher is not None else None
    return TrainingData(factory, data, inputs, targets, training_targets, parts, kept, facts)


def _with_method(settings: Settings, kind: type[Modality], teacher: object, methods: Sequence[MethodSpec]) -> Settings:
    """The settings with the method and the task chosen. What does not apply to them, or to the data, is refused."""
    is_mil = settings.network == MIL
    chosen = spec_of(settings.method or ("realx" if is_mil else factory_of(kind.kind).default_method))
    for spec in methods or [chosen]:
        spec.check_kind(kind.kind)
        if is_mil and spec.name != "realx":
            raise InputError(f"{Option('network', MIL)} applies only to realx. Leave it out, or choose that method.")
    if is_mil and (name := next((name for name in ("recipe", "penalty", "glance") if name in settings.given()), None)):
        raise InputError(f"{Option(name)} does not apply to {Option('network', MIL)}. Leave out one of them.")
    if not methods:
        chosen.check_options(settings)
    task = settings.task or (teacher.task if isinstance(teacher, Adapter) and settings.positive is None else None)
    return settings.model_copy(update={"method": chosen.name, "task": task})


def _warn_of_overlap(name: str, learnt: Sequence[np.ndarray | None], others: Sequence[np.ndarray | None]) -> None:
    """Each side is its rows' fingerprints, and their groups. The ``others`` should be new to the model."""
    before = "training or validation" if name == "held-out" else "training"
    effect = (
        "An audit leaves them out"
        if name == "held-out"
        else "They inflate the validation scores, so move them to one split"
    )
    for known, new, fault in zip(learnt, others, ("are duplicates of", "share a group with"), strict=True):
        if known is not None and new is not None and (count := pd.Series(new).dropna().isin(known).sum()):
            warn(f"{count:,} {name} rows {fault} {before} rows. {effect}.")


def training_contexts(
    prepared: TrainingData, factory: NetworkFactory, checkpoints: PathLike | None
) -> list[TrainingContext]:
    """For each target, its training and validation rows."""
    settings = factory.settings
    loop = Trainer(settings.seed, factory.device(settings.device), checkpoints, settings.overrides())
    data, parts, groups, contexts = prepared.data, prepared.parts, prepared.data.groups(), []
    for target, y in zip(prepared.targets, prepared.training_targets, strict=True):
        train, val = (rows_of(data, prepared.inputs, y, parts == part, groups) for part in (splits.TRAIN, splits.VAL))
        _check_learnable(target, train.y)
        if len(val) < 2:
            warn(
                "There are too few rows to validate on, so the training rows are used instead. The validation scores "
                "will be too high."
            )
            val = train
        contexts.append(TrainingContext(train, val, loop, factory.plan(train)))
    return contexts


@contextmanager
def shared_stages(checkpoints: PathLike | None) -> Iterator[PathLike]:
    """A folder for checkpoints, temporary if none is given, through which fits that begin alike share that work."""
    with nullcontext(checkpoints) if checkpoints else tempfile.TemporaryDirectory(prefix="tellwhy-") as folder:
        yield folder


def whole_input_model(factory: NetworkFactory, outputs: int, training: TrainingContext) -> EvidenceNetwork:
    """A method after its first stage, so that only its ``full`` is trained."""
    explainer = training.loop.seeded("model", lambda: build_explainer(factory, outputs, training.train))
    predictor = explainer.get_submodule("predictor")
    assert isinstance(predictor, Network)
    if isinstance(predictor, UnitScorer):
        train_scorer(predictor, explainer.task, training, "predictor", None)
    else:
        train_whole(predictor, explainer.units, explainer.task, training)
    return explainer.to(training.loop.device).eval()


def train_model(prepared: TrainingData, settings: Settings, networks: Networks, checkpoints: PathLike | None) -> Model:
    factory = prepared.factory.with_settings(settings, networks)
    contexts = training_contexts(prepared, factory, checkpoints)
    trained, count = [], len(contexts)
    starts = sharing.train_trunk(factory, contexts) if sharing.shares(factory, count) else [None] * count
    for target, training, start in zip(prepared.targets, contexts, starts, strict=True):
        training = training if start is None else sharing.after_trunk(training, count)
        trained.append((train_explainer(factory, target.outputs, training, start), training))
    return assemble(prepared, factory, trained)


def assemble(
    prepared: TrainingData, factory: NetworkFactory, trained: Sequence[tuple[EvidenceNetwork, TrainingContext]]
) -> Model:
    """The model of each target's explainer. The user is told how each does on validation rows."""
    data, parts = prepared.data, prepared.parts
    heads = [
        Head(target, explainer, validate(explainer, target, training, factory, prepared.facts.explains_a_model))
        for target, (explainer, training) in zip(prepared.targets, trained, strict=True)
    ]
    rows = Presented(prepared.inputs.fingerprints(), data.group_names)
    fingerprints = TrainingFingerprints.at_fit(rows, parts != splits.TEST)
    model = Model(factory, heads, fingerprints, prepared.facts, prepared.teacher)
    if model.caveat:
        notice(model.caveat)
    return model


def _check_learnable(target: Target, y: torch.Tensor) -> None:
    if len(y) < 2 or bool((y == y[0]).all()):
        raise InputError(
            f"The training rows have only one class or value of {target.name!r}. Check the split, or add rows."
        )
    if unseen := [label for label, count in zip(target.labels, y.sum(0), strict=False) if count == 0]:
        warn(f"No training row has the label {', '.join(map(repr, unseen[:5]))}, so it will not be predicted.")
