"""A table's attributions as SHAP's own ``Explanation``, which its plots take."""

from typing import Any

import numpy as np

from tellwhy.core import Explanation, InputError
from tellwhy.reports.attributions import Attributions, as_numbers


def as_shap(explanation: Explanation) -> Any:
    try:
        import shap
    except ImportError as error:
        raise InputError(f"This needs shap, which could not be imported ({error}). Run: pip install shap") from None
    attributions = Attributions(explanation)
    values = attributions.values(np.arange(len(explanation)))
    numbers = [as_numbers(column) for column in values.T]
    columns = [_as_text(cells) if some is None else some for cells, some in zip(values.T, numbers, strict=True)]
    data = np.stack(columns, 1)
    return shap.Explanation(
        values=attributions.effects,
        base_values=attributions.bases,
        data=data,
        feature_names=[factor.title for factor in attributions.factors],
    )


def _as_text(cells: np.ndarray) -> np.ndarray:
    """SHAP sorts a column's categories, and so needs them all to be of one type."""
    return np.array(["(blank)" if cell is None else str(cell) for cell in cells], object)
