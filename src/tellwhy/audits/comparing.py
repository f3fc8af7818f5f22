"""``compare``: fit several methods to one budget, or tune each by the paper's rule, and judge with one evaluator."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

from torch import Tensor

from tellwhy.audits.candidates import Lineup, refuse_repeats
from tellwhy.audits.result import Audit
from tellwhy.audits.run import assemble, audit_targets, refuse_early
from tellwhy.core import InputError, Option, PathLike, TrainingError, notice, warn
from tellwhy.core.messages import with_flags
from tellwhy.data.request import Request
from tellwhy.fitted.fitting import TrainingData, prepare, train_model, training_contexts
from tellwhy.fitted.methods import METHODS, MethodSpec, spec_of
from tellwhy.fitted.methods.selection.model import Selection
from tellwhy.fitted.methods.sizing import SizeRule
from tellwhy.fitted.methods.surrogate import train_whole
from tellwhy.fitted.model import Model, build_explainer
from tellwhy.options import COLUMN_OPTIONS, AuditOptions, CompareOptions, FindingOptions, Settings, TrainingOptions
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import CompareKeywords

PAPER_KEEPS = (1, 5, 15, 50, 100)
PAPER_PENALTIES = (0.1, 1.0, 2.5, 5.0, 50.0)
_PAPER_TOLERANCE = "5%"
_FURTHER_PENALTIES = (0.03, 0.01, 0.003)
"""Tried where none of the paper's values meets its rule: they suit 256 patches, and can be too harsh elsewhere."""
_FOR_THE_AUDIT = (*TrainingOptions.model_fields, "test", *COLUMN_OPTIONS)


class Comparison(Audit):
    """An audit, with the ``models`` that were fitted for it."""

    models: dict[str, Model]

    def save(self, folder: PathLike) -> None:
        """Write the audit, and each model as METHOD.tellwhy."""
        for method, model in self.models.items():
            model.save(Path(folder) / f"{method}.tellwhy")
        super().save(folder)


@shows_options
def compare(
    data: Any,
    y: Any = None,
    *,
    teacher: Any = None,
    checkpoints: PathLike | None = None,
    **options: Unpack[CompareKeywords],
) -> Comparison:
    """Fit several methods, and audit them all with one evaluator.

    Args:
        data: As for ``fit``.
        y: Labels, or the name of their column; or a model or function whose predictions are to be explained.
        teacher: Your own model, or its predictions, where there are labels too.
        checkpoints: A folder in which training keeps its state, so that the same call resumes.

    Returns:
        An ``Audit`` that also has ``models``, a dict of the fitted models by method.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> result = tellwhy.compare(X, y, methods=["realx", "l2x"], keep=2, epochs=2)
        >>> list(result.models)
        ['realx', 'l2x']
    """
    given = dict(options)
    chosen = CompareOptions.taken_from(given)
    offered = [name for name, spec in METHODS.items() if spec.package]
    if (unknown := next((name for name in chosen.methods if name not in offered), None)) or not chosen.methods:
        raise InputError(
            f"{Option('methods')} {f'has {unknown!r}' if unknown else 'is empty'}. Choose from {', '.join(offered)}."
        )
    refuse_repeats(chosen.methods)
    request, specs = Request.parse(Settings, data, y, teacher, given), list(map(spec_of, chosen.methods))
    if request.options.method is not None:
        raise InputError(f"compare takes {Option('methods')}, not {Option('method')}.")
    prepared = prepare(request, specs)
    if len(prepared.targets) > 1:
        raise InputError(
            f"compare takes one target at a time. Give one {Option('target')}, or one finding as {Option('positive')}."
        )
    if not prepared.facts.test and request.test is None:
        raise InputError(
            f"No rows are held out, so nothing could be judged. Raise {Option('holdout')}, or give {Option('split')} "
            f"or {Option('test')}."
        )
    # Stored predictions are for the data's own rows, and say nothing of rows that are held out apart.
    teacher = prepared.teacher or (request.teacher if request.test is None else None)
    refuse_early(chosen, prepared.data.source, prepared.factory.modality.kind)
    if chosen.finding is not None:
        prepared.targets[0].place_of(chosen.finding, Option("finding"))
    passed = AuditOptions.of(request.options.chosen(_FOR_THE_AUDIT) | chosen.chosen(FindingOptions.model_fields))
    with ExitStack() as stack:
        # Stages are stored under what decides their result, so that methods which begin alike share that work.
        folder = checkpoints or stack.enter_context(tempfile.TemporaryDirectory(prefix="tellwhy-"))
        tuner = _Tuner(prepared, chosen, folder)
        models = {spec.name: model for spec in specs if (model := tuner.fit(spec)) is not None}
        if not models:
            raise TrainingError(
                f"Every method collapsed, so there is nothing to compare. Give a budget with {Option('keep')}."
            )
        (report,) = audit_targets(
            Request(request.data, request.test, teacher, passed, request.model_options), Lineup(models), folder
        )
    context = report.audit.context
    whole = context.scorer.figures(context.training.over(context.held, lambda batch: tuner.whole.full(batch.x)))
    report.content.update(all_features=whole, tuning=tuner.trials, not_fitted=tuner.failures)
    comparison = Comparison(*assemble([report]))
    comparison.models = models
    return comparison


class _Tuner:
    def __init__(self, prepared: TrainingData, options: CompareOptions, folder: PathLike) -> None:
        self.prepared, self.options, self.folder = prepared, options, folder
        self.trials: dict[str, list[dict[str, Any]]] = {}
        self.failures: dict[str, str] = {}
        settings = METHODS["realx"].own_settings(prepared.factory.settings)
        factory = prepared.factory.with_settings(settings, {})
        (self.training,) = training_contexts(prepared, factory, folder)

        explainer = self.training.loop.seeded(
            "model", lambda: build_explainer(factory, prepared.targets[0].outputs, self.training.train)
        )
        assert isinstance(explainer, Selection)
        train_whole(explainer.predictor, explainer.units, explainer.task, self.training)
        self.whole = explainer.to(self.training.loop.device).eval()
        """Its predictor is the model trained on all features, which the paper's rule compares against."""
        tolerance = settings.budget().tolerance or 0.05
        outputs = self.training.over(self.training.val, lambda batch: self.whole.full(batch.x))
        self.rule = SizeRule(explainer.task, self.training.val, outputs, tolerance)

    def _attempts(self, spec: MethodSpec) -> Iterator[Settings]:
        """The settings to try, from the smallest explanation to the largest."""
        settings, count = spec.own_settings(self.prepared.factory.settings), self.whole.units.count
        plain = settings.model_copy(update={"tolerance": None})
        if settings.budget().amount is not None or settings.penalty is not None or spec.sized_by is None:
            yield settings
        elif spec.sized_by == "keep":
            sizes = {min(k, count or k) for k in self.options.keeps or PAPER_KEEPS}
            yield from (plain.model_copy(update={"keep": str(k)}) for k in sorted(sizes))
        elif spec.sized_by == "penalty":
            weights = self.options.penalties or (*PAPER_PENALTIES, *_FURTHER_PENALTIES)
            yield from (plain.model_copy(update={"penalty": weight}) for weight in sorted(set(weights), reverse=True))
        else:
            yield settings.model_copy(update={"tolerance": settings.tolerance or _PAPER_TOLERANCE})

    def _on_validation_rows(self, model: Model) -> Tensor:
        return self.training.over(self.training.val, lambda batch: model.explainer(batch.x).output)

    def fit(self, spec: MethodSpec) -> Model | None:
        """The first attempt that meets the rule; failing that, the most accurate."""
        method, attempts, fitted = spec.name, list(self._attempts(spec)), []
        trials = self.trials[method] = []
        for settings in attempts:
            notice(f"Fitting {method}: {settings.size_in_words()}.")
            trials.append({"setting": settings.size_in_words(), "kept": None, "accuracy": None, "chosen": False})
            try:
                model = train_model(self.prepared, settings, {}, self.folder)
            except TrainingError as error:
                trials[-1]["error"] = with_flags(error.message)
                notice(error.message)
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
            if len(attempts) > 1:
                warn(
                    f"No setting of {method} came within the tolerance of the full-input model, "
                    "so the most accurate is used."
                )
        model, trial = max(fitted, key=lambda pair: pair[1]["accuracy"])
        trial["chosen"] = True
        return model
