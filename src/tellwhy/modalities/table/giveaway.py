"""A quick look for a column that gives the target away. Such a column makes any explanation look perfect."""

import numpy as np

from tellwhy.core import Option, notice, warn
from tellwhy.data.tables.cells import listed
from tellwhy.modalities.table.encoder import TableEncoder, TableInputs

_FEWEST_ROWS, _MOST_ROWS = 20, 10_000
_EXPLAINED = 0.9
_NOTABLE = 0.1


def _guesses(x: np.ndarray, x_known: np.ndarray, y_known: np.ndarray, ordered: bool) -> np.ndarray:
    """For each x, the mean target of the known rows that have the same value or, for a number, the nearest."""
    values, group, sizes = np.unique(x_known, return_inverse=True, return_counts=True)
    means = np.zeros((len(values), y_known.shape[1]))
    np.add.at(means, group, y_known)
    means /= sizes[:, None]
    nearest = np.searchsorted((values[1:] + values[:-1]) / 2, x)
    return means[nearest] if ordered else np.where((values[nearest] == x)[:, None], means[nearest], y_known.mean(0))


def _explained(x: np.ndarray, y: np.ndarray, ordered: bool) -> float:
    """The share of the target's variance that one column explains on held-out rows (for classes, the Brier skill)."""
    x = np.nan_to_num(x.astype(np.float64), nan=1e30)  # Being missing can give the target away too.
    part = np.arange(len(x)) % 5
    error = sum(
        ((y[part == k] - _guesses(x[part == k], x[part != k], y[part != k], ordered)) ** 2).sum() for k in range(5)
    )
    return float(1 - error / ((y - y.mean(0)) ** 2).sum())


def _in_bins(x: np.ndarray) -> np.ndarray:
    """A noisy trend shows only in the means of many rows. Missing cells get a bin of their own."""
    edges = np.quantile(np.nan_to_num(x), [0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95])
    return np.where(np.isnan(x), -1, np.searchsorted(edges, x))


def _name_the_strongest(encoder: TableEncoder, x: np.ndarray, y: np.ndarray, unbinned: list[float]) -> None:
    """No test can tell a partial giveaway from a good predictor. The user can, if told where to look."""
    shares = {
        column.name: unbinned[at] if column.levels else _explained(_in_bins(x[:, at]), y, ordered=False)
        for at, column in enumerate(encoder.columns)
    }
    if strongest := [name for name in sorted(shares, key=lambda name: -shares[name])[:3] if shares[name] >= _NOTABLE]:
        told = ", ".join(f"{name!r} {shares[name]:.0%}" for name in strongest)
        notice(
            f"The strongest single columns, by the share of the target's variance that each explains: {told}. If one "
            f"is known only after the outcome, leave it out with {Option('ignore')}."
        )


def warn_of_giveaways(encoder: TableEncoder, inputs: TableInputs, rows: np.ndarray, y: np.ndarray) -> list[str]:
    """Warn of columns that alone all but fix the target, and return their names. ``y`` is [N, K]."""
    target = y[rows]
    labelled = np.flatnonzero(~np.isnan(target).any(axis=1))
    most = max(200, min(_MOST_ROWS, 5_000_000 // (len(encoder.columns) * target.shape[1])))
    chosen = np.random.default_rng(0).permutation(labelled)
    if len(chosen) > most and target.shape[1] > 1:
        # A rare class must be in the sample: take its first rows before any others.
        classes = target[chosen].argmax(axis=1)
        firsts = np.concatenate([np.flatnonzero(classes == k)[:20] for k in np.unique(classes)])
        chosen = chosen[np.union1d(firsts, np.arange(most))]
    else:
        chosen = chosen[:most]
    target = target[chosen].astype(np.float64)
    if len(chosen) < _FEWEST_ROWS or not np.ptp(target, axis=0).any():
        return []
    x = inputs.matrix[rows[chosen]]
    shares = [_explained(x[:, at], target, ordered=not column.levels) for at, column in enumerate(encoder.columns)]
    names = [column.name for column, share in zip(encoder.columns, shares, strict=True) if share >= _EXPLAINED]
    if names:
        subject = f"Column {listed(names)}" if len(names) == 1 else f"Each of the columns {listed(names)}"
        warn(
            f"{subject} alone all but gives the target away. If it is a copy of the target, or is known only "
            f"afterwards, leave it out with {Option('ignore')}."
        )
    else:
        _name_the_strongest(encoder, x, target, shares)
    return names
