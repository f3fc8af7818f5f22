"""scikit-learn estimators for tables, whose predictions come with the evidence for them."""

from dataclasses import replace
from typing import Any, Literal, Self, Unpack, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tellwhy.core import InputError
from tellwhy.core.notices import verbosity
from tellwhy.data.readers import in_memory
from tellwhy.data.tables import from_frame
from tellwhy.data.tables.cells import spelling
from tellwhy.data.targets import Target
from tellwhy.fitted.fitting import fit
from tellwhy.fitted.model import Model
from tellwhy.modalities.table.encoder import TableEncoder
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import ModelKeywords
from tellwhy.results.explanations import Explanations

_SINGLE_PRECISION_REACH = 100
"""Within this many of its spreads from zero, float32 holds a target as well as the network predicts it."""


class _EvidenceEstimator(BaseEstimator):
    model_: Model

    def __init__(
        self,
        *,
        method: str = "stepwise",
        keep: int | float | str | None = None,
        keep_mean: float | str | None = None,
        tolerance: float | str | None = None,
        epochs: int | None = None,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.keep = keep
        self.keep_mean = keep_mean
        self.tolerance = tolerance
        self.epochs = epochs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @shows_options
    def explain(self, X: Any, **options: Unpack[ModelKeywords]) -> Explanations:
        """Return one record for each row, with its prediction and the evidence that it came from."""
        table = self._table(X)
        with verbosity(self.verbose):
            return self.model_.explain(table, **options)

    def _table(self, X: Any, *, reset: bool = False) -> pd.DataFrame:
        """A DataFrame keeps its types. After ``fit``, columns go by position, once scikit-learn has checked names."""
        if not reset:
            check_is_fitted(self, "model_")
        cells = X = pd.DataFrame(held) if (held := in_memory(X)) is not X and isinstance(held, dict) else held
        if not hasattr(X, "columns") or 0 in X.shape:
            as_given = np.array(X, dtype=object) if isinstance(X, list) else X
            cells = check_array(as_given, dtype=None, ensure_all_finite=False, estimator=self, input_name="X")
        validate_data(self, X if hasattr(X, "columns") else cells, reset=reset, skip_check_array=True)
        table = from_frame(cells).frame
        return table if reset else table.set_axis(cast(TableEncoder, self.model_.modality.encoder).names, axis=1)

    def _targets(self, table: pd.DataFrame, y: Any, dtype: Any) -> tuple[np.ndarray, str]:
        """[N] and a name for them that no column has."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        name = y.name if isinstance(getattr(y, "name", None), str) else "target"
        values = column_or_1d(check_array(in_memory(y), ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
        check_consistent_length(table, values)
        if len(values) == 1:
            raise InputError("The data has 1 sample. Give more rows.")
        while name in table.columns:
            name += "_"
        return values, name

    def _fitted(
        self, table: pd.DataFrame, y: np.ndarray, name: str, weights: Any, task: Literal["classification", "regression"]
    ) -> Model:
        options = self.get_params()
        del options["verbose"]
        state = options.pop("random_state")
        seed = state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31 - 1)
        if weights is not None:
            options["weight"] = np.full(len(y), weights) if np.isscalar(weights) else np.asarray(weights, np.float64)
            if options["weight"].shape != y.shape:
                raise InputError(f"sample_weight has shape {options['weight'].shape}. Give one weight for each row.")
        with verbosity(self.verbose):
            return fit(table, y, target=name, task=task, holdout=0, seed=int(seed), **options)


class EvidenceClassifier(ClassifierMixin, _EvidenceEstimator):
    """A classifier that predicts each row from a few of its columns, and shows which.

    ``X`` may hold categories, text labels, dates and missing values. The parameters are ``tellwhy.fit``'s options, with
    ``random_state`` for ``seed``. It passes scikit-learn's estimator checks except one: a weight of 2 is not exactly a
    repeated row, since rows are drawn at random for validation and for batches.

    Attributes:
        model_: The ``tellwhy.Model``, to save, export or audit. No row is held out from it.
        classes_: The labels, sorted. Of two, the second is the positive one, which effects are for.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> from tellwhy import EvidenceClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> classifier = EvidenceClassifier(keep=2, epochs=2).fit(X, y)
        >>> classifier.predict_proba(X).shape, len(classifier.explain(X))
        ((150, 3), 150)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table = self._table(X, reset=True)
        labels, name = self._targets(table, y, None)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y has only one class, {spelling(classes[0])!r}. Give rows of at least two.")
        # Fitted on codes, since a label such as "NA" is a class here, and not a missing value.
        model = self._fitted(table, codes, name, sample_weight, "classification")
        values = [value if isinstance(value, int | float) else str(value) for value in classes.tolist()]
        spelt = [value if isinstance(value, str) else spelling(value) for value in values]
        target = Target(name=name, task="classification", labels=spelt, values=values)
        self.model_, self.classes_ = replace(model, heads=[replace(model.heads[0], target=target)]), classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return [rows, classes] float32 probabilities, from the evidence alone."""
        table = self._table(X)
        with verbosity(self.verbose):
            return np.asarray(self.model_.predict_proba(table), np.float32)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]


class EvidenceRegressor(RegressorMixin, _EvidenceEstimator):
    """A regressor that predicts each row from a few of its columns, and shows which.

    Its parameters, its ``model_`` and its one exception to scikit-learn's checks are those of ``EvidenceClassifier``.

    Example:
        >>> from sklearn.datasets import load_diabetes
        >>> from tellwhy import EvidenceRegressor
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> regressor = EvidenceRegressor(keep=2, epochs=2).fit(X, y)
        >>> regressor.predict(X).shape, len(regressor.explain(X))
        ((442,), 442)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table = self._table(X, reset=True)
        values, name = self._targets(table, y, np.float64)
        self.model_ = self._fitted(table, values, name, sample_weight, "regression")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return [rows] values from the evidence alone. They are float32, unless the target's size needs float64."""
        table = self._table(X)
        target = self.model_.target
        single = abs(target.centre) < _SINGLE_PRECISION_REACH * target.scale and 1e-20 < target.scale < 1e20
        with verbosity(self.verbose):
            return self.model_.predict(table).astype(np.float32 if single else np.float64)
