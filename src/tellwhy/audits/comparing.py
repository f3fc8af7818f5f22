"""``compare``: fit several methods to one budget, or tune each by the paper's rule, and judge with one evaluator."""

from pathlib import Path
from typing import Any, Unpack

from tellwhy.audits.candidates import Lineup, refuse_repeats
from tellwhy.audits.result import Audit
from tellwhy.audits.run import assemble, audit_targets, refuse_early
from tellwhy.core import InputError, Option, PathLike, TrainingError, warn
from tellwhy.core.notices import as_shown
from tellwhy.data.request import Request
from tellwhy.fitted.methods import METHODS, spec_of
from tellwhy.fitted.model import Model
from tellwhy.fitted.pipeline import prepare, shared_stages
from tellwhy.fitted.searching import SizeSearch
from tellwhy.options import COLUMN_OPTIONS, AuditOptions, CompareOptions, FindingOptions, Settings, TrainingOptions
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import CompareKeywords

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
    with shared_stages(checkpoints) as folder:
        search, models, failures = SizeSearch(prepared, folder, {}, chosen.keeps, chosen.penalties), {}, {}
        for spec in specs:
            try:
                models[spec.name] = search.fit(spec)
            except TrainingError as error:
                failures[spec.name] = as_shown(error.message)
                warn(f"{spec.name} is left out: no setting gave a result. {error.message}")
        if not models:
            raise TrainingError(
                f"Every method collapsed, so there is nothing to compare. Give a budget with {Option('keep')}."
            )
        (report,) = audit_targets(
            Request(request.data, request.test, teacher, passed, request.model_options), Lineup(models), folder
        )
    context = report.audit.context
    whole = context.scorer.figures(context.training.over(context.held, lambda batch: search.whole.full(batch.x)))
    report.content.update(all_features=whole, tuning=search.trials, not_fitted=failures)
    comparison = Comparison(*assemble([report]))
    comparison.models = models
    return comparison
