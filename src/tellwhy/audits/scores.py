"""How good predictions are, on the rows and on every resample of them."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from tellwhy.audits.ranking import ranking_scores
from tellwhy.core import Figure, Resampler, decide, figure
from tellwhy.fitted.base import Task

Draws = dict[str, np.ndarray]
_CALIBRATION_BINS = 10
_MOST_CLASSES_RANKED = 50
_RANGES = {"r2": (-np.inf, 1), "rmse": (0, np.inf), "log_loss": (0, np.inf)}


@dataclass(frozen=True)
class Scorer:
    """Scores [n, K] outputs against ``y``. Where ``y`` is a model's probabilities, its likeliest class is the label."""

    task: Task
    y: Tensor
    resampler: Resampler
    threshold: float | None = None
    scale: float = 1.0
    """The target's standard deviation, so that RMSE is in its own units."""
    queries: np.ndarray | None = None
    """For retrieval, the query that each row belongs to."""

    @property
    def headline(self) -> str:
        if self.queries is not None:
            return "map"
        return {1: "r2", 2: "auroc"}.get(self.task.outputs, "accuracy")

    def take(self, positions: np.ndarray) -> "Scorer":
        queries = None if self.queries is None else self.queries[positions]
        return replace(self, y=self.y[positions], resampler=self.resampler.take(positions), queries=queries)

    def draws(self, output: Tensor, *, brief: bool = False) -> Draws:
        """With ``brief``, at least the headline score. An evaluator's [3, n, K] outputs add its training variance."""
        if output.dim() == 3:
            alone = replace(self, resampler=self.resampler.unresampled())
            first, second = (alone.draws(one, brief=brief) for one in output[1:])
            return {
                name: self.resampler.with_training_variance(draws, first[name][0] - second[name][0]).clip(
                    *_RANGES.get(name, (0, 1))
                )
                for name, draws in self.draws(output[0], brief=brief).items()
            }
        resampler, y = self.resampler, self.y.double().numpy()
        if self.task.regression:
            error = resampler.means((output.double().numpy() - y)[:, 0] ** 2)
            spread = resampler.means(y[:, 0] ** 2) - resampler.means(y[:, 0]) ** 2
            return {"r2": 1 - error / np.where(spread > 1e-12, spread, np.nan), "rmse": np.sqrt(error) * self.scale}
        log_p = output.double().log_softmax(1).numpy()
        p, labels = np.exp(log_p), decide(y, self.threshold)
        scores = {"accuracy": resampler.means(decide(p, self.threshold) == labels)}
        if self.queries is not None:
            ranked = ranking_scores(log_p[:, 1] - log_p[:, 0], labels, self.queries)
            scores |= {name: resampler.means(values) for name, values in ranked.items()}
        if brief and self.headline in scores:
            return scores
        return self._ranked(log_p, labels) | scores | self._calibration(p, log_p, y)

    def _ranked(self, log_p: np.ndarray, labels: np.ndarray) -> Draws:
        """With more than two classes, the mean over classes of each against the rest."""
        weights, classes = self.resampler.weights, np.unique(labels)
        if self.task.outputs == 2:
            curves = np.array([_areas(log_p[:, 1] - log_p[:, 0], labels == 1, weights)])
        elif 1 < len(classes) <= _MOST_CLASSES_RANKED:
            curves = np.array([_areas(log_p[:, k], labels == k, weights) for k in classes])
        else:
            curves = np.full((1, 2, len(weights)), np.nan)
        with np.errstate(invalid="ignore"):
            auroc, precision = np.nansum(curves, 0) / np.isfinite(curves).sum(0)
        return {"auroc": auroc, "average_precision": precision}

    def _calibration(self, p: np.ndarray, log_p: np.ndarray, y: np.ndarray) -> Draws:
        """Log loss, and the expected calibration error over bins of equally many rows."""
        rows = np.arange(len(p))
        watched = np.ones(len(p), int) if p.shape[1] == 2 else p.argmax(1)
        claimed = p[rows, watched]
        edges = np.quantile(claimed, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
        gaps = np.zeros((len(p), _CALIBRATION_BINS), np.float32)
        gaps[rows, np.searchsorted(edges, claimed)] = claimed - y[rows, watched]
        weights = self.resampler.weights
        with np.errstate(invalid="ignore"):
            error = np.abs(weights @ gaps).sum(1) / weights.sum(1)
        return {"log_loss": self.resampler.means(-(y * log_p).sum(1)), "calibration": error}

    def figures(self, output: Tensor) -> dict[str, Figure]:
        return figures(self.draws(output))

    def brief(self, output: Tensor) -> Figure:
        return figure(self.draws(output, brief=True)[self.headline])


def figures(draws: Draws) -> dict[str, Figure]:
    return {name: figure(values) for name, values in draws.items()}


def difference(first: Draws, second: Draws) -> dict[str, Figure]:
    """First minus second, resample by resample."""
    return figures({name: first[name] - second[name] for name in first})


def _areas(score: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AUROC and average precision under each line of [R, n] weights. Tied scores count as half in order."""
    order = np.argsort(-score[~positive], kind="stable")
    levels, level_of = np.unique(-score[positive], return_inverse=True)
    by_level = np.argsort(level_of, kind="stable")
    if not len(levels) or not len(order):
        return np.full(len(weights), np.nan), np.full(len(weights), np.nan)
    starts = np.searchsorted(level_of[by_level], np.arange(len(levels)))
    hits = np.add.reduceat(weights.take(np.flatnonzero(positive)[by_level], 1), starts, 1).astype(np.float64)
    misses = np.pad(weights.take(np.flatnonzero(~positive)[order], 1).cumsum(1), ((0, 0), (1, 0)))
    above, from_above = (
        misses[:, np.searchsorted(-score[~positive][order], levels, side)] for side in ("left", "right")
    )
    recalled = hits.cumsum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        auroc = 1 - (hits * (above + from_above)).sum(1) / (2 * recalled[:, -1] * misses[:, -1])
        precision = (hits * recalled / np.maximum(recalled + from_above, 1e-30)).sum(1) / recalled[:, -1]
    return auroc, precision
