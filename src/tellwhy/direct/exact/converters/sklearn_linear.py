"""scikit-learn's linear models, including linear support vector machines and generalized linear models."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from tellwhy.direct.exact import links
from tellwhy.direct.exact.converters import Converted, several_targets, unknown_model
from tellwhy.direct.exact.encoding import Encoder
from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.linear import Linear


def convert(model: Any, background: Any) -> Converted:
    """Read the coefficients, and choose the link that reproduces the model's predictions on the background."""
    if not hasattr(model, "coef_"):
        raise unknown_model(model)
    weights = np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_).T
    if weights.shape[1] > 1 and (not is_classifier(model) or len(model.classes_) == 2):
        raise several_targets()
    columns = np.flatnonzero(weights.any(axis=1))
    form = Linear(weights[columns].astype(np.float64), np.zeros(weights.shape[1]) + model.intercept_)
    encoder = Encoder(columns, absent=None)

    if hasattr(model, "predict_proba"):
        own, candidates = model.predict_proba, [links.SOFTMAX, links.NORMALIZED_ONE_VS_REST]
    elif is_classifier(model):
        own, candidates = model.decision_function, [links.SCORE]
    else:
        own, candidates = model.predict, [links.VALUE, links.LOG]
    output = form.output(encoder(background))
    expected = np.asarray(own(background)).reshape(len(output), -1)

    def error(link: links.Link) -> float:
        with np.errstate(all="ignore"):
            found = link.predict(output)
            return (
                np.nan_to_num(np.abs(found - expected).max(), nan=np.inf) if found.shape == expected.shape else np.inf
            )

    link = min(candidates, key=error)
    if error(link) > 1e-4 * np.abs(expected).max():
        raise Unsupported(f"the predictions of this {type(model).__name__} do not follow from its coefficients alone")
    return Converted(form, encoder, link)
