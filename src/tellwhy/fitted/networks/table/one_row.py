"""The table networks for one row, in NumPy. With so little to compute, torch spends its time starting operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def embedded(embedding: Any, cells: np.ndarray) -> np.ndarray:
    """As ``ColumnEmbedding.forward``, from [D] cells that are in its order to [width, D]."""
    count, missing = embedding.numbers, np.isnan(cells)
    features = np.empty((embedding.width, len(cells)), np.float32)
    if count:
        values, common = _within(np.where(missing, 0, cells)[:count], 1e6), array(embedding.common)
        ramps = _within((values[:, None, None] - array(embedding.middles)) * array(embedding.steepness), 0.5)
        curves = (array(embedding.slopes) @ ramps)[..., 0]
        columns, places = (common == values[:, None]).nonzero()
        curves[columns] += array(embedding.exact)[columns * common.shape[1] + places]
        features[0, :count], features[1:, :count] = 4 * np.tanh(values / 4), curves.T
        if missing[:count].any():
            np.copyto(features[:, :count], array(embedding.blanks), where=missing[:count])
    if count < len(cells):
        codes = np.where(missing, -1, cells)[count:].astype(np.intp) + array(embedding.first_code)
        features[:, count:] = array(embedding.vectors)[codes].T
    return features


def evaluator(body: Any, features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """As ``TableNetwork.read``, from [n, D] masks that are in the embedding's order to [n, outputs]."""
    first, *others, last = [(array(layer.weight).T, array(layer.bias)) for layer in (*body.layers, body.last)]
    hidden, (width, columns) = len(last[0]), features.shape

    def gated(state: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
        both = state @ weights + biases
        half = both[:, hidden:] / 2
        return (np.tanh(half) + 1) * half * both[:, :hidden]  # The first two are silu, and cannot overflow.

    def read(masks: np.ndarray) -> np.ndarray:
        inputs = np.empty((len(masks), width + 1, columns), np.float32)
        inputs[:, :width] = features * masks[:, None]
        inputs[:, width] = masks - masks.sum(1, keepdims=True) * (0.9 / columns)
        state = gated(inputs.reshape(len(masks), -1), *first)
        for layer in others:
            state -= state.sum(1, keepdims=True) / hidden
            state /= np.sqrt((state * state).sum(1, keepdims=True) / hidden + 1)
            state += gated(state, *layer)
        return state @ last[0] + last[1]

    return read


def _within(values: np.ndarray, bound: float) -> np.ndarray:
    return np.minimum(np.maximum(values, -bound), bound)
