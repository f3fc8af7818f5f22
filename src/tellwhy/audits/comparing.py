"""``compare``: fit several methods to one budget, or tune each by the paper's rule, and judge with one evaluator."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import Tensor

from tellwhy.audits.annotations import check_findings
from tellwhy.audits.candidates import refuse_repeats
from tellwhy.audits.result import Audit
from tellwhy.audits.run import run_audit
from tellwhy.core.errors import InputError, TrainingError
from tellwhy.core.files import PathLike
from tellwhy.core.network import adapt_networks
from tellwhy.core.notices import notice, warn
from tellwhy.methods.sizing import SizeRule
from tellwhy.methods.surrogate import train_whole
from tellwhy.model.families import family_of
from tellwhy.model.fitting import TrainingData, prepare, train_model, training_contexts
from tellwhy.model.kits import kit_for
from tellwhy.model.model import Model
from tellwhy.options import METHODS, Settings, TrainingOptions
from tellwhy.options.audit import PAPER_KEEPS, PAPER_PENALTIES, CompareOptions, FindingOptions
from tellwhy.teachers.asking import is_model

_PAPER_TOLERANCE = "5%"
_FURTHER_PENALTIES = (0.03, 0.01, 0.003)
"""Tried where none of the paper's values meets its rule: they suit 256 patches, and can be too harsh elsewhere."""
_BY_PENALTY = ("realx", "invase", "basex")
_FOR_THE_AUDIT = (*TrainingOptions.model_fields, "test", "group", "split", "time", "weight", "id")


class Comparison(Audit):
    """An audit, with the ``models`` that were fitted for it."""

    models: dict[str, Model]

    def save(self, folder: PathLike) -> None:
        """Write the audit, and each model as METHOD.tellwhy."""
        for method, model in self.models.items():
            model.save(Path(folder) / f"{method}.tellwhy")
        super().save(folder)


def compare(
    data: Any, y: Any = None, *, teacher: Any = None, checkpoints: PathLike | None = None, **options: Any
) -> Comparison:
    """Fit ``methods`` and audit them together. It takes ``fit``'s arguments and ``tellwhy compare``'s flags."""
    own = {name: options.pop(name) for name in list(options) if name in CompareOptions.model_fields}
    chosen = CompareOptions.of({name: value for name, value in own.items() if value is not None})
    if unknown := [name for name in chosen.methods if name not in METHODS or name == "osnmt"] or not chosen.methods:
        found = f"has {unknown[0]!r}" if chosen.methods else "is empty"  # type: ignore[index]
        raise InputError(f"--methods {found}. Choose from {', '.join(METHODS[:-1])}.")
    refuse_repeats(chosen.methods)
    if options.get("method") is not None:
        raise InputError("compare takes --methods, not --method.")
    prepared = prepare(data, y, teacher, options, chosen.methods)
    if len(prepared.targets) > 1:
        raise InputError("compare takes one target at a time. Give one --target.")
    if not prepared.facts["test"] and options.get("test") is None:
        raise InputError(
            "No rows are held out, so nothing could be judged. Raise --holdout, or give --split or --test."
        )
    check_findings(chosen, prepared.data.source, prepared.encoder.kind)
    with ExitStack() as stack:
        # Stages are stored under what decides their result, so that methods which begin alike share that work.
        folder = checkpoints or stack.enter_context(tempfile.TemporaryDirectory(prefix="tellwhy-"))
        tuner = _Tuner(prepared, chosen, folder)
        models = {method: model for method in chosen.methods if (model := tuner.fit(method)) is not None}
        if not models:
            raise TrainingError("Every method collapsed, so there is nothing to compare. Give a budget with --keep.")
        passed = {name: value for name, value in options.items() if name in _FOR_THE_AUDIT}
        passed |= {name: value for name, value in chosen.given().items() if name in FindingOptions.model_fields}
        additions = {"tuning": tuner.trials, "not_fitted": tuner.failures}
        result = run_audit(
            data, None if is_model(y) else y, models, {}, prepared.teacher, folder, passed, additions, tuner.whole
        )
    comparison = Comparison(dict(result), result._draw)
    comparison.models = models
    return comparison


class _Tuner:
    def __init__(self, prepared: TrainingData, options: CompareOptions, folder: PathLike) -> None:
        self.prepared, self.options, self.folder = prepared, options, folder
        self.trials: dict[str, list[dict[str, Any]]] = {}
        self.failures: dict[str, str] = {}
        settings = prepared.settings.for_method("realx")
        kit = kit_for(prepared.encoder, settings)
        (self.training,) = training_contexts(prepared, settings, kit, folder)

        def build() -> Any:
            explainer = family_of("realx").build(kit, kit.task(prepared.targets[0].outputs), settings, {})
            adapt_networks(explainer, self.training.train)
            return explainer

        explainer = self.training.loop.seeded("model", build)
        train_whole(explainer.predictor, explainer.units, explainer.task, self.training)
        self.whole = explainer.to(self.training.loop.device).eval()
        """Its predictor is the model trained on all features: the yardstick of the paper's rule."""
        tolerance = settings.budget().tolerance or 0.05
        outputs = self.training.over(self.training.val, lambda batch: self.whole.full(batch.x))
        self.rule = SizeRule(explainer.task, self.training.val, outputs, tolerance)

    def _candidates(self, method: str) -> Iterator[Settings]:
        """From the simplest explanation to the largest."""
        settings, count = self.prepared.settings.for_method(method), self.whole.units.count
        plain = settings.model_copy(update={"tolerance": None})
        if settings.budget().amount is not None or settings.penalty is not None or method in ("senn", "attention"):
            yield settings
        elif method == "l2x":
            sizes = {min(k, count or k) for k in self.options.keeps or PAPER_KEEPS}
            yield from (plain.model_copy(update={"keep": str(k)}) for k in sorted(sizes))
        elif method in _BY_PENALTY:
            weights = self.options.penalties or (*PAPER_PENALTIES, *_FURTHER_PENALTIES)
            yield from (plain.model_copy(update={"penalty": weight}) for weight in sorted(set(weights), reverse=True))
        else:
            yield settings.model_copy(update={"tolerance": settings.tolerance or _PAPER_TOLERANCE})

    def _on_validation_rows(self, model: Model) -> Tensor:
        return self.training.over(self.training.val, lambda batch: model.explainer(batch.x).output)

    def fit(self, method: str) -> Model | None:
        """The first candidate that meets the rule; failing that, the most accurate."""
        candidates, fitted = list(self._candidates(method)), []
        trials = self.trials[method] = []
        for settings in candidates:
            notice(f"Fitting {method}: {settings.size_in_words()}.")
            trials.append({"setting": settings.size_in_words(), "kept": None, "accuracy": None, "chosen": False})
            try:
                model = train_model(self.prepared, settings, {}, self.folder)
            except TrainingError as error:
                trials[-1]["error"] = str(error)
                notice(str(error))
                continue
            output = self._on_validation_rows(model)
            trials[-1] |= {"kept": model.heads[0].validation["kept"], "accuracy": self.rule.accuracy(output)}
            fitted.append((model, trials[-1]))
            if self.rule.accepts(output):
                fitted = fitted[-1:]
                break
        else:
            if not fitted:
                self.failures[method] = trials[-1]["error"]
                warn(f"{method} is left out: no setting gave a result.")
                return None
            if len(candidates) > 1:
                warn(
                    f"No setting of {method} came within the tolerance of the full-input model, "
                    "so the most accurate is used."
                )
        model, trial = max(fitted, key=lambda pair: pair[1]["accuracy"])
        trial["chosen"] = True
        return model
