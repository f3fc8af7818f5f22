"""``fit``: from the user's data and options to a model."""

from typing import TYPE_CHECKING, Any, Unpack, overload

from tellwhy.core import InputError, Option, PathLike, notice
from tellwhy.data.request import Request
from tellwhy.fitted.choosing import alternative, fit_better_design
from tellwhy.fitted.methods import StandaloneMethod, spec_of
from tellwhy.fitted.model import Model
from tellwhy.fitted.networks.factory import Networks
from tellwhy.fitted.pipeline import TrainingData, prepare, shared_stages, train_model
from tellwhy.fitted.searching import SizeSearch
from tellwhy.fitted.standalone import StandaloneModel, family_of
from tellwhy.options import Settings
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import FitKeywords

if TYPE_CHECKING:
    from tellwhy.fitted.methods import Standalone

_ROLES = ("predictor", "selector", "aggregator")


@overload
def fit(
    data: Any,
    y: Any = None,
    *,
    method: StandaloneMethod,
    checkpoints: PathLike | None = None,
    **options: Unpack[FitKeywords],
) -> "Standalone": ...
@overload
def fit(
    data: Any,
    y: Any = None,
    *,
    method: str | None = None,
    teacher: Any = None,
    networks: dict[str, Any] | None = None,
    checkpoints: PathLike | None = None,
    **options: Unpack[FitKeywords],
) -> Model: ...
@shows_options
def fit(
    data: Any,
    y: Any = None,
    *,
    method: str | None = None,
    teacher: Any = None,
    networks: dict[str, Any] | None = None,
    checkpoints: PathLike | None = None,
    **options: Unpack[FitKeywords],
) -> Model | StandaloneModel:
    """Train a model that predicts each row from a small part of it, and shows that part as its evidence.

    Args:
        data: A path (table, image manifest, class folders, .npz), a DataFrame, an array, or a list of texts.
        y: Labels, or the name of their column; or a model or function whose predictions are to be explained.
        method: How evidence is selected. The default is stepwise for tables, and realx for text and signals. For
            images, validation rows choose between the two. The others are l2x, invase, basex, senn, and for text
            rationale, hardkuma, attention and osnmt.
        teacher: Your own model, or its predictions, where there are labels too. The result is a surrogate for it.
        networks: Your own ``predictor``, ``selector`` or ``aggregator``. Pass them again to ``load``.
        checkpoints: A folder in which training keeps its state, so that the same call resumes.

    Returns:
        A ``Model``, with ``predict``, ``explain`` and ``save``. For ``method="osnmt"``, a translator.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = tellwhy.fit(X, y, keep=2, epochs=2)
        >>> len(model.explain(X)[0]["evidence"]) <= 2
        True
    """
    request = Request.parse(Settings, data, y, teacher, {**options, "method": method})
    if request.test_in_memory:
        notice(
            f"The held-out rows are not in a file, so the model cannot remember them. Pass {Option('test')} again to "
            "audit."
        )
    if request.options.method is not None and (spec := spec_of(request.options.method)).family:
        spec.check_options(request.options)
        return family_of(spec.family).fit(request, checkpoints)
    networks = networks or {}
    if not isinstance(networks, dict) or set(networks) - set(_ROLES):
        raise InputError(f"`networks` must be a dict with keys among {', '.join(_ROLES)}.")
    prepared = prepare(request)
    settings = prepared.factory.settings
    if settings.recipe == "paper" and settings.tolerance is not None:
        return _fit_by_the_papers_rule(prepared, networks, checkpoints)
    if not networks and (mil := alternative(request.options, prepared)) is not None:
        return fit_better_design(prepared, mil, checkpoints)
    return train_model(prepared, settings, networks, checkpoints)


def _fit_by_the_papers_rule(prepared: TrainingData, networks: Networks, checkpoints: PathLike | None) -> Model:
    if len(prepared.targets) > 1:
        raise InputError(
            f"{Option('recipe', 'paper')} with {Option('tolerance')} takes one target at a time. Give one "
            f"{Option('target')}, or one finding as {Option('positive')}."
        )
    with shared_stages(checkpoints) as folder:
        return SizeSearch(prepared, folder, networks).fit(spec_of(prepared.factory.settings.method))
