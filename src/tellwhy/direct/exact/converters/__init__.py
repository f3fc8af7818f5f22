"""One converter for each library, from a fitted estimator to the array form that the explainer works on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from tellwhy.direct.exact.encoding import Encoder
from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.linear import Linear
from tellwhy.direct.exact.links import Link

if TYPE_CHECKING:
    from tellwhy.direct.exact.trees.forest import Forest

# The converter for estimators that inherit from a class in each of these modules.
CONVERTERS = {
    "xgboost.": "xgboost_trees",
    "lightgbm.": "lightgbm_trees",
    "catboost.": "catboost_trees",
    "sklearn.tree.": "sklearn_trees",
    "sklearn.ensemble.": "sklearn_trees",
    "sklearn.linear_model.": "sklearn_linear",
    "sklearn.svm.": "sklearn_linear",
}


class Converted(NamedTuple):
    """An estimator's prediction is ``link.predict(form.output(encoder(table)))``."""

    form: "Forest | Linear"
    encoder: Encoder
    link: Link


def convert(estimator: Any, background: Any) -> Converted:
    """Convert an estimator, given background rows in the form that it takes. Only its own library is imported."""
    for ancestor in type(estimator).__mro__:
        for prefix, converter in CONVERTERS.items():
            if ancestor.__module__.startswith(prefix):
                return import_module(f"{__name__}.{converter}").convert(estimator, background)
    raise unknown_model(estimator)


def unknown_model(estimator: Any) -> Unsupported:
    """Return the error for an estimator that no converter reads."""
    return Unsupported(f"{type(estimator).__name__} is not one of the supported tree or linear models")


def several_targets() -> Unsupported:
    """Return the error for multi-output regression and multi-label classification."""
    return Unsupported("the model predicts several targets at once")
