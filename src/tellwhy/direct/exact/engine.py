"""The explainer that joins a model's preprocessing, its array form and its link."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from tellwhy.direct.exact import pipelines
from tellwhy.direct.exact.converters import convert
from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.linear import Linear, LinearShapley
from tellwhy.direct.exact.tables import column_names, is_table, take_rows

BATCH_CELLS = 2**23  # Rows are processed in batches of about this many cells, which bounds the working memory.
BATCH_ROWS = (256, 2**15)


def exact_explainer(
    model: Any, background: Any, groups: Sequence[int] | np.ndarray | None = None, *, threads: int | None = None
) -> "ExactExplainer":
    """Prepare exact interventional Shapley values for a fitted model.

    Args:
        model: A tree or linear model, or a pipeline or fitted search that ends in one.
        background: The rows that stand in for absent columns, in the form that the model's ``predict`` takes.
        groups: An integer for each input column. Columns with the same integer act as one player, and results have
            one entry for each distinct integer, in ascending order. By default each column is a player.
        threads: The number of threads for tree models. By default it is ``NUMBA_NUM_THREADS``, or all cores.

    Raises:
        Unsupported: The model has no exact attributions.
    """
    if not is_table(background) or 0 in background.shape:
        raise Unsupported("the data is not a table with rows and columns")
    labels = np.arange(background.shape[1]) if groups is None else np.asarray(groups)
    if labels.shape != (background.shape[1],):
        raise ValueError(f"groups needs one integer for each of the table's {background.shape[1]} columns.")
    try:
        return ExactExplainer(model, background, np.unique(labels, return_inverse=True)[1], threads)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Unsupported(f"{type(model).__name__} could not be read with this background ({error})") from error


class ExactExplainer:
    """Exact Shapley values of one model against one background. Use ``exact_explainer`` to make one.

    Attributes:
        scale: The scale on which attributions add up: "log-odds", "probability", "value", "log-value" or "score".
        base: The mean output over the background, [outputs]. Regression and two classes have one output.
        form: The final estimator as arrays over features: a ``Forest`` or a ``Linear``.
        players: The player of each feature.
        background: The features of the background rows.
        background_outputs: Their outputs, [rows, outputs].
    """

    def __init__(self, model: Any, background: Any, groups: np.ndarray, threads: int | None) -> None:
        self.threads = threads
        self._groups, self._player_count = groups, int(groups.max()) + 1
        self._names = column_names(background)
        self._steps, estimator = pipelines.unwrap(model)
        transformed = pipelines.transform(self._steps, background)
        self.form, self._encoder, self._link = convert(estimator, transformed)
        self.scale = self._link.scale
        self.background = self._encoder(transformed)
        self.background_outputs = self.form.output(self.background)
        self.base = self.background_outputs.mean(axis=0)
        width = transformed.shape[1] + self._player_count * len(self.base)
        self._batch_rows = int(np.clip(BATCH_CELLS // width, *BATCH_ROWS))
        self._first_row = take_rows(background, np.zeros(1, np.int64))
        self._lock = threading.Lock()
        self.players, self._untraced = self._find_players(background)
        self._shapley: Callable[[Any, int | None], np.ndarray] | None = self._prepare()

    def features(self, table: Any) -> Any:
        """Return the numbers that the final estimator computes with, [rows, features]."""
        return self._encoder(pipelines.transform(self._steps, table))

    def output(self, table: Any) -> np.ndarray:
        """Return the model's output on ``scale``, [rows, outputs]."""
        return self._in_batches(table, self.base.shape, lambda batch: self.form.output(self.features(batch)))

    def link(self, outputs: np.ndarray) -> np.ndarray:
        """Return what ``predict`` makes of these outputs."""
        return self._link.predict(outputs)

    def predict(self, table: Any) -> np.ndarray:
        """Return class probabilities [rows, classes], values [rows, 1], or on the "score" scale the output itself."""
        return self._link.predict(self.output(table))

    def attributions(self, table: Any) -> np.ndarray:
        """Return the Shapley values [rows, players, outputs]. A row's values add up from ``base`` to its output.

        Raises:
            Unsupported: These rows show that a pipeline step combines columns, which the background did not show.
        """
        return self._in_batches(table, (self._player_count, len(self.base)), lambda rows: self.attribute(rows)[0])

    def attribute(self, batch: Any) -> tuple[np.ndarray, Any]:
        """Return the Shapley values of one batch that has the background's columns, and its features."""
        features = self.features(batch)
        with self._lock:
            self._trace_new_features(batch, features)
            shapley = self._shapley = self._shapley or self._prepare()
        return shapley(features, self.threads), features

    def _prepare(self) -> Callable[[Any, int | None], np.ndarray]:
        if isinstance(self.form, Linear):
            return LinearShapley(self.form.weights, self.background, self.players, self._player_count)
        from tellwhy.direct.exact.trees.shapley import TreeShapley  # It loads numba.

        return TreeShapley(self.form, self.background, self.players, self._player_count)

    def _in_batches(self, table: Any, shape: tuple[int, ...], compute: Callable[[Any], np.ndarray]) -> np.ndarray:
        if not is_table(table) or table.shape[1] != len(self._groups) or column_names(table) != self._names:
            raise ValueError("The table must have the same columns as the background, in the same order.")
        count = table.shape[0]
        if 0 < count <= self._batch_rows:
            return compute(table)
        table = table.tocsr() if sparse.issparse(table) else table
        result = np.empty((count, *shape))
        for start in range(0, count, self._batch_rows):
            rows = np.arange(start, min(start + self._batch_rows, count))
            result[rows] = compute(take_rows(table, rows))
        return result

    def _find_players(self, background: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's player, and the features for which that is only a guess.

        A feature that is constant in the background, such as the indicator of a rare category, cannot be traced. Its
        player has no effect until a row with another value comes, and that row is then used to trace it. A right guess
        only saves preparing the Shapley values again.
        """
        if not self._steps:
            return self._groups[self._encoder.columns], np.zeros(0, np.int64)
        players = pipelines.trace_background(self.features, background, self._groups)
        untraced = np.flatnonzero(players < 0)
        named = pipelines.guess_columns(self._steps, background, self._encoder.columns[untraced])
        for feature, column in zip(untraced, named, strict=True):
            players[feature] = self._groups[column] if column >= 0 else max(players[feature - 1], 0)
        return players, untraced

    def _trace_new_features(self, batch: Any, features: Any) -> None:
        if not len(self._untraced):
            return
        constant = self.background[:1][:, self._untraced][np.zeros(features.shape[0], np.int64)]
        rows, changed = pipelines.differences(features[:, self._untraced], constant).nonzero()
        if not len(rows):
            return
        rows = np.unique(rows[np.unique(changed, return_index=True)[1]])
        partners = take_rows(self._first_row, np.zeros_like(rows))
        found = pipelines.trace(self.features, take_rows(batch, rows), partners, self._groups)[self._untraced]
        players = self.players.copy()
        players[self._untraced[found >= 0]] = found[found >= 0]
        self._untraced = self._untraced[found < 0]
        if (players != self.players).any():
            self.players, self._shapley = players, None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the prepared tables, which are large. They are rebuilt when they are first needed."""
        return self.__dict__ | {"_shapley": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())
