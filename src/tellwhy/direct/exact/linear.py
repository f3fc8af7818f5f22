"""Shapley values of a linear model: each weight times the feature's distance from its background mean."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Linear(NamedTuple):
    """A linear model, with ``weights`` [features, outputs] and ``offset`` [outputs]."""

    weights: np.ndarray
    offset: np.ndarray

    def output(self, features: Any) -> np.ndarray:
        """Return the model's additive output, [rows, outputs]."""
        # A sparse product adds in a fixed order, so a row's result does not depend on its batch as it does with BLAS.
        return _dense(features @ sparse.csc_array(self.weights)) + self.offset


class LinearShapley:
    """A function from features [rows, features], dense or sparse, to Shapley values [rows, players, outputs]."""

    def __init__(self, weights: np.ndarray, background: Any, players: np.ndarray, player_count: int) -> None:
        self.shape = (player_count, weights.shape[1])
        feature, output = np.nonzero(weights)
        self.to_players = sparse.csc_array(
            (weights[feature, output], (feature, players[feature] * weights.shape[1] + output)),
            shape=(len(weights), player_count * weights.shape[1]),
        )
        self.mean = np.asarray(background.mean(axis=0)).reshape(1, -1) @ self.to_players

    def __call__(self, features: Any, threads: int | None) -> np.ndarray:
        return (_dense(features @ self.to_players) - self.mean).reshape(-1, *self.shape)


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
