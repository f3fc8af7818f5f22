"""``audit``: from the user's data and explanations to findings."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from tellwhy.audits.candidates import Lineup
from tellwhy.audits.checks import CHECKS
from tellwhy.audits.explained import ask_explained
from tellwhy.audits.holdout import hold_out, with_training_rows
from tellwhy.audits.report import TargetReport, report_page
from tellwhy.audits.result import Audit
from tellwhy.audits.target import TargetAudit
from tellwhy.core import InputError, Option, PathLike, notice, warn
from tellwhy.data.request import Request
from tellwhy.data.source import Source
from tellwhy.fitted.training.loop import Trainer
from tellwhy.modalities import refuse_options_of_others
from tellwhy.options import AuditOptions, FindingOptions
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import AuditKeywords

_BLANK: dict[str, Any] = dict.fromkeys(("kept", "own", "own_full", "evaluated", "mask_leak", "replay", "controls"))


@shows_options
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
    **options: Unpack[AuditKeywords],
) -> Audit:
    """Test on held-out rows whether explanations are enough to predict from, and whether they leak the answer.

    The audit trains its own evaluator for this. Data options that a model remembers need not be repeated, and training
    options apply to the evaluator.

    Args:
        data: As for ``fit``, with both training and held-out rows, unless ``test`` gives the latter.
        model: A tellwhy model or its path; or several, as a list or a dict by name.
        y: The labels, if they are not a column of ``data``.
        masks: Masks from any tool, or a dict of them by name: files, arrays or DataFrames.
        scores: Scores from any tool, in the same forms; also ``shap.Explanation`` objects and Captum tensors. The top
            ``keep`` units of each row are its evidence.
        attention: A Hugging Face classifier whose attention is to be tested, or a dict of them by name.
        teacher: The model that was explained, or its predictions, to measure fidelity to it.
        checkpoints: A folder in which training keeps its state, so that the same call resumes.

    Returns:
        An ``Audit``: a mapping with the keys of ``audit.json``, with ``verdict`` and ``save(folder)``.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> result = tellwhy.audit(X, tellwhy.fit(X, y, keep=2, epochs=2), y=y, epochs=2)
        >>> list(result["explanations"])
        ['stepwise']
    """
    request = Request.parse(AuditOptions, data, y, teacher, options)
    lineup = Lineup.parse(model, request.options.device, masks=masks, scores=scores, attention=attention)
    if lineup.standalone:
        first = next(iter(lineup.standalone.values()))
        if lineup.models or lineup.has_others:
            raise InputError(
                f"A {first.noun} can be audited only beside other {first.noun}s. Audit the rest separately."
            )
        content, page = first.audit(request, lineup.standalone)
        return Audit(content, lambda: page)
    if not (lineup.models or lineup.has_others):
        raise InputError(f"There is nothing to audit. Give {Option('model')}, {Option('masks')} or {Option('scores')}.")
    return Audit(*assemble(list(audit_targets(request, lineup, checkpoints))))


def audit_targets(
    request: Request[AuditOptions], lineup: Lineup, checkpoints: PathLike | None
) -> Iterator[TargetReport]:
    options, models = request.options, list(lineup.models.values())
    findings = {head.target.name for model in models for head in model.heads if head.target.among}
    if picked := findings & set(options.target):
        others = options.chosen(AuditOptions.model_fields.keys() - {"target"})
        request = replace(request, options=AuditOptions.of(others))
    holdout = hold_out(request, models)
    settings = holdout.modality.settings
    refuse_early(options, holdout.holder.data.source, holdout.modality.kind)
    if lineup.has_others and not (settings.split or settings.time or holdout.holder is not holdout.main):
        warn(
            "The held-out rows are those that the tellwhy model left out. Make sure the other explained models never "
            "saw them either."
        )
    holdout, explained = ask_explained(with_training_rows(holdout), request, models)
    loop = Trainer(settings.seed, holdout.factory.device(options.device), checkpoints, options.overrides())
    for number, target in enumerate(holdout.targets):
        if len(holdout.targets) == 1 or (target.name in options.target if picked else target.column in settings.target):
            yield _examine(TargetAudit(holdout, number, lineup, explained, loop, options))


def refuse_early(options: FindingOptions, source: Source, kind: str) -> None:
    """Raise the errors that can be found before any training."""
    refuse_options_of_others(kind, (name for name in options.given() if name in FindingOptions.model_fields))
    in_a_table = options.spans is None or Path(options.spans).is_file()
    for name in [*options.subgroup, *([] if in_a_table else [str(options.spans)])]:
        source.column(name)
    for path in filter(None, [options.boxes, options.regions]):
        if not Path(path).is_file():
            raise InputError(f"There is no file at {path}. Check the path.")


def _examine(audit: TargetAudit) -> TargetReport:
    checks, entries = [check(audit) for check in CHECKS], {}
    for candidate in audit.candidates:
        notice(f"Testing {candidate.name}.")
        made = [findings for check in checks if (findings := check.examine(candidate))]
        verdicts = {test: verdict for findings in made for test, verdict in findings.verdicts.items()}
        remarks = [*(check.afterthoughts(candidate, verdicts) for check in checks), *(one.remarks for one in made)]
        entries[candidate.name] = {
            **_BLANK,
            **{"method": candidate.method, "claim": candidate.claim, "setting": candidate.setting},
            **{key: figure for findings in made for key, figure in findings.figures.items()},
            "verdicts": verdicts,
            "reasons": {test: reason for findings in made for test, reason in findings.reasons.items()},
            "remarks": [remark for some in remarks for remark in some],
        }
    content = audit.description() | {
        "tolerances": {name: line for check in checks for name, line in check.tolerances.items()}
    }
    for check in checks:
        content |= check.overall()
    return TargetReport(audit, checks, content | {"notes": audit.notes, "explanations": entries})


def assemble(reports: list[TargetReport]) -> tuple[dict[str, Any], Callable[[], str]]:
    """What ``audit.json`` holds, and the way to draw its page."""
    contents = {report.audit.target.name: report.content for report in reports}
    return reports[0].content if len(reports) == 1 else {"targets": contents}, partial(report_page, reports)
