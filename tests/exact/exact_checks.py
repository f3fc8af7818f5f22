"""Shapley values by their definition, small generated tables, and the check that every supported model must pass."""

from math import comb

import numpy as np
import pandas as pd
from scipy import special

from tellwhy.direct.exact import exact_explainer
from tellwhy.direct.exact.tables import mix_columns, take_rows


def shapley_by_definition(output, rows, background, groups):
    """Evaluate ``output`` on every coalition of players, for every row and background row."""
    count, n, m = max(groups) + 1, rows.shape[0], background.shape[0]
    pairs = take_rows(background, np.tile(np.arange(m), n)), take_rows(rows, np.repeat(np.arange(n), m))
    worth = [
        output(mix_columns(*pairs, (coalition >> np.asarray(groups)) & 1 == 1)).reshape(n, m, -1).mean(axis=1)
        for coalition in range(2**count)
    ]
    values = np.zeros((n, count, worth[0].shape[1]))
    for coalition in range(2**count):
        for player in range(count):
            if not coalition >> player & 1:
                gain = worth[coalition | 1 << player] - worth[coalition]
                values[:, player] += gain / (count * comb(count - 1, coalition.bit_count()))
    return values


def own_prediction(model, table):
    """What the model itself predicts, as [rows, outputs]."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(table)
    return np.asarray(getattr(model, "decision_function", model.predict)(table)).reshape(table.shape[0], -1)


def check(model, table, scale, predict=None, groups=None, rows=None):
    """Compare the explainer with the model's own predictions, and with Shapley values by their definition."""
    background = take_rows(table, np.arange(20))
    rows = take_rows(table, np.arange(20, 26)) if rows is None else rows
    engine = exact_explainer(model, background, groups)
    assert engine.scale == scale
    for some in (table, rows):
        expected = predict(some) if predict else own_prediction(model, some)
        np.testing.assert_allclose(engine.predict(some), expected, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(engine.base + engine.attributions(some).sum(axis=1), engine.output(some), atol=1e-9)
    groups = range(table.shape[1]) if groups is None else groups
    expected = shapley_by_definition(engine.output, rows, background, groups)
    np.testing.assert_allclose(engine.attributions(rows), expected, atol=1e-9)
    assert np.abs(expected).max() > 0
    if scale == "log-odds" and len(engine.base) == 1:
        np.testing.assert_allclose(special.expit(engine.output(rows))[:, 0], engine.predict(rows)[:, -1])
    return engine


def numbers(task, missing=True, rows=300):
    """An array of four columns and a target with ``task`` classes. With 0 classes, the target is a positive number."""
    random = np.random.default_rng(0)
    table = random.normal(size=(rows, 4)).round(1)
    signal = table[:, 0] * table[:, 1] + np.sin(2 * table[:, 2]) + table[:, 3] + 0.3 * random.normal(size=rows)
    if missing:
        table[:, :2][random.random((rows, 2)) < 0.15] = np.nan
    return table, _target(signal, task)


def frame(task, rows=300):
    """A frame with numbers, categories that are words, categories that are integers, and missing values."""
    table, signal = numbers(0, rows=rows)
    random = np.random.default_rng(1)
    word, code = random.integers(0, 6, rows), random.integers(0, 3, rows)
    columns = {
        "amount": table[:, 0],
        "word": pd.Categorical(np.array(["pear", "fig", "apple", "lime", "date", None])[word]),
        "size": table[:, 3],
        "code": pd.Categorical(np.array([70, 5, 1000])[code]),
    }
    signal = np.log(signal) + word % 2 + (word == 4) * table[:, 3] - (code == 1)
    return pd.DataFrame(columns, index=random.permutation(rows)), _target(signal, task)


def _target(signal, task):
    return np.searchsorted(np.quantile(signal, np.arange(1, task) / task), signal) if task else np.exp(signal / 4)
