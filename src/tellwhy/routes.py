"""``explain`` and ``overview``, which take the user's own model or a fitted one, and so stand above both routes.

The second route imports torch, so it is imported only where a fitted model is given.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tellwhy.core import InputError, Option, no_repeats
from tellwhy.core.processes import ALONE, ProcessGroup
from tellwhy.data.tables.cells import listed
from tellwhy.direct.explainer import Explainer
from tellwhy.direct.reader import CHUNK
from tellwhy.options import DirectOptions, TeacherOptions
from tellwhy.options.commands import ExplainOptions
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import ExplainKeywords, OverviewKeywords
from tellwhy.options.values import as_names
from tellwhy.results.explanations import Explanations

if TYPE_CHECKING:
    from tellwhy.direct.overviews.page import Overview
    from tellwhy.fitted.model import Model

_FOR_BOTH_ROUTES = {*ExplainOptions.model_fields, *TeacherOptions.model_fields}


@shows_options
@no_repeats()
def explain(
    data: Any,
    teacher: Any = None,
    *,
    background: Any = None,
    model: Any = None,
    device: str | None = None,
    **options: Unpack[ExplainKeywords],
) -> Explanations:
    """Find the evidence for each of a model's predictions, and check it on that model.

    Args:
        data: A path (table, image manifest, folder of images), a DataFrame, an array, or a list of texts or images.
        teacher: Your model, pipeline or function; or the name or folder of a Hugging Face classifier.
        background: The rows from which hidden units are taken, such as the training data. The default is ``data``.
        model: A fitted tellwhy model or its path. Alone, it is what is explained; with your model, its evidence is
            only tried first.
        device: Where a torch model runs.

    Returns:
        One record for each row, in order. To explain many batches, set up an ``Explainer`` once.

    Example:
        >>> import tellwhy
        >>> def angry(texts):
        ...     return [0.9 if "refund" in text else 0.1 for text in texts]
        >>> (record,) = tellwhy.explain(["I want a refund today"], angry)
        >>> [entry["unit"] for entry in record["evidence"]]
        ['refund']
    """
    (whole,) = explain_in_pieces(data, teacher, background, model, device, dict(options), rows=None)
    return whole


def explain_in_pieces(
    data: Any,
    teacher: Any,
    background: Any,
    model: Any,
    device: str | None,
    given: dict[str, Any],
    rows: int | None = CHUNK,
    processes: ProcessGroup = ALONE,
    answers: Path | None = None,
) -> Iterator[Any]:
    """Yield explanations in chunks of rows. ``processes`` divide the work on the user's own model.

    A command keeps that model's ``answers`` in a folder, from which it resumes.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if teacher is not None and not given.get("full"):
        proposer = (
            None
            if model is None
            else _with_units(model, device, f"so it has none to propose. Leave out {Option('model')}")
        )
        if proposer is not None and proposer.explainer.concepts() is not None:
            raise InputError(
                f"That model selects no units of its input, so it has none to propose. Leave out {Option('model')}."
            )
        explainer = Explainer.for_one_call(teacher, background, device, given, proposer, answers)
        return explainer.chunks(data, {}, rows, processes)
    if model is None:
        needed = f" {Option('full')} needs {Option('model')}." * bool(given.get("full"))
        raise InputError(
            f"Name your own model with {Option('teacher')}, or a fitted one with {Option('model')}.{needed}"
        )
    only_direct = (name for name in given if name in DirectOptions.model_fields and name not in _FOR_BOTH_ROUTES)
    if wrong := next(only_direct, background is not None and "background"):
        raise InputError(
            f"{Option(wrong)} applies only to reasons from {Option('teacher')}, without {Option('full')}. Leave it out."
        )
    from tellwhy.fitted.loading import as_model
    from tellwhy.fitted.model import Model

    if not isinstance(fitted := as_model(model, device, f"Pass it as {Option('teacher')}."), Model):
        return iter([fitted.explain(data, **given)])
    return fitted.explain_in_pieces(data, teacher=teacher, **(given if rows == CHUNK else given | {"rows": rows}))


@shows_options
def overview(
    data: Any,
    teacher: Any = None,
    *,
    model: Any = None,
    y: Any = None,
    device: str | None = None,
    **options: Unpack[OverviewKeywords],
) -> "Overview":
    """Find the patterns that a model's decisions rest on, and test each on that model.

    Args:
        data: A path (table, image manifest, folder of images), a DataFrame, an array, or a list of texts or images.
        teacher: Your model, pipeline or function; or the name or folder of a Hugging Face classifier.
        model: In its place, a fitted tellwhy model or its path.
        y: Labels, or the name of their column. They are optional.
        device: Where a torch model runs.

    Returns:
        A mapping with the keys of ``overview.json``. Its ``save(folder)`` writes that file and a report.

    Example:
        >>> import numpy as np, pandas as pd, tellwhy
        >>> rows = pd.DataFrame(np.random.default_rng(0).integers(10, size=(300, 2)), columns=["late", "visits"])
        >>> tellwhy.overview(rows, lambda rows: rows["late"] >= 7)["units"][0]["unit"]
        'late'
    """
    return overview_by(ALONE, data, teacher, model, device, {**options, "target" if isinstance(y, str) else "y": y})


def overview_by(
    processes: ProcessGroup,
    data: Any,
    teacher: Any,
    model: Any,
    device: str | None,
    options: dict[str, Any],
    answers: Path | None = None,
) -> "Overview":
    from tellwhy.direct.overviews.run import make_overview

    fitted_module = sys.modules.get("tellwhy.fitted.model")
    if model is None and fitted_module and isinstance(getattr(teacher, "model_", teacher), fitted_module.Model):
        teacher, model = None, teacher
    if (teacher is None) == (model is None):
        raise InputError(f"Name one model: your own with {Option('teacher')}, or a fitted one with {Option('model')}.")
    if model is None:
        return make_overview(processes, data, teacher, None, device, options, answers)
    fitted = _with_units(model, device, "so it has no overview. Use tellwhy audit")
    names, wanted = [head.target.name for head in fitted.heads], as_names(options.get("target"))
    if len(names) > 1 and not set(wanted) & set(names):
        raise InputError(f"The model has several targets. Name one with {Option('target')}: {listed(names, 20)}.")
    return make_overview(
        processes, data, None, fitted.for_target(names.index(wanted[0]) if len(names) > 1 else 0), device, options
    )


def _with_units(given: Any, device: str | None, consequence: str) -> "Model":
    from tellwhy.fitted.loading import as_model
    from tellwhy.fitted.model import Model

    if not isinstance(model := as_model(given, device, f"Pass it as {Option('teacher')}."), Model):
        raise InputError(f"A {model.noun} selects no units of its input, {consequence}.")
    return model
