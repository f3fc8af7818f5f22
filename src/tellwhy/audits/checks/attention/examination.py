"""Running the attention tests, and summing them up."""

from typing import Any

import numpy as np

from tellwhy.audits.checks.attention import answer, observations, retraining
from tellwhy.audits.checks.attention.subject import Choices, Subject, token_counts
from tellwhy.audits.context import Findings
from tellwhy.core.intervals import Resampler
from tellwhy.core.notices import notice

_LEAST_TEXTS = 40
_TAUS = ("tau_gradient", "tau_loo", "tau_gradient_loo")


def examine(subject: Subject, resampler: Resampler, choices: Choices) -> Findings:
    """``resampler`` is that of all the held-out rows."""
    positions = _sample(subject, choices.attention_rows)
    rows, some = subject.held.take(positions), resampler.take(positions)
    texts = subject.training.loop.seeded(
        "attention tests", lambda: observations.observe(subject, rows, choices.epsilon)
    )
    columns = {name: np.array([text.figures[name] for text in texts]) for name in texts[0].figures}
    predicted, spread = np.array([text.prediction.argmax() for text in texts]), observations.spread(texts)
    figures: dict[str, Any] = {
        "about": subject.about,
        "rows": len(rows),
        "epsilon": choices.epsilon,
        "swappable": subject.network.swappable,
        **{name: some.mean(values) for name, values in columns.items()},
        "undefined": {name: int(np.isnan(columns[name]).sum()) for name in (*_TAUS, "same_top")},
        "partly_deleted": sum(int(text.allowed.sum()) > subject.effort.deletions for text in texts),
        "by_prediction": {
            label: {"rows": int(among.sum())} | {name: _moments(columns[name][among]) for name in _TAUS}
            for number, label in enumerate(subject.labels)
            if (among := predicted == number).any()
        },
        "spread": some.mean(spread),
        "permuted_share": some.ratio(columns["permuted_tvd"], spread),
        "retrained": _retrained(subject, resampler, choices),
        "thresholds": answer.THRESHOLDS,
    }
    figures["checks"] = answer.checks(figures)
    verdict, sentence = answer.answer(figures)
    exhibits = {
        "columns": columns,
        "example": observations.example(subject, rows, texts),
        "can_retrain": subject.fresh is not None,
        "regression": subject.task.regression,
    }
    return Findings({"attention": figures}, {"attention": verdict}, {"attention": sentence}, exhibits)


def _sample(subject: Subject, wanted: int | None) -> np.ndarray:
    counts = token_counts(subject.held)
    order = np.random.default_rng(0).permutation(len(counts))
    count = wanted or max(_LEAST_TEXTS, int((counts[order].cumsum() <= subject.effort.tokens).sum()))
    if wanted is None and count < len(counts):
        notice(f"The attention tests use {count:,} of the {len(counts):,} held-out texts. --attention-rows sets that.")
    return np.sort(order[:count])


def _moments(values: np.ndarray) -> dict[str, float] | None:
    values = values[~np.isnan(values)]
    return {"mean": float(values.mean()), "sd": float(values.std())} if len(values) else None


def _retrained(subject: Subject, resampler: Resampler, choices: Choices) -> dict[str, Any] | None:
    if subject.fresh is None:
        return None
    models, seconds = retraining.cost(subject, choices)
    takes = f"{models} models, in roughly " + (f"{seconds / 60:.0f} minutes" if seconds > 90 else "a minute or less")
    if not choices.retrain:
        notice(f"--retrain would add Wiegreffe and Pinter's attention tests. They train {takes}.")
        return None
    notice(f"--retrain trains {takes}. For fewer, give --retrain-seeds or --adversary-lambda.")
    return retraining.retrain(subject, resampler, choices)
