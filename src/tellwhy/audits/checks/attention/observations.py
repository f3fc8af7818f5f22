"""Algorithms 1 to 3 over the held-out rows. No weight changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.checks.attention import algorithms
from tellwhy.audits.checks.attention.subject import Subject, token_counts
from tellwhy.core import progress
from tellwhy.fitted.base import Rows, frozen
from tellwhy.fitted.methods.attention.attender import attendable

_READABLE = (6, 40)


@dataclass(frozen=True)
class Text:
    """What the tests found for one text. A figure that is undefined, or does not apply, is NaN."""

    allowed: np.ndarray
    attention: np.ndarray
    prediction: np.ndarray
    rival: np.ndarray
    """The adversarial attention."""
    rival_prediction: np.ndarray
    figures: dict[str, float]


def observe(subject: Subject, rows: Rows, epsilon: float) -> list[Text]:
    texts: dict[int, Text] = {}
    with frozen(subject.network), progress("attention tests", int(token_counts(rows).sum())) as advance:
        for batch in subject.batches(rows):
            texts |= zip(batch.index.tolist(), _observe(subject, batch.x, epsilon), strict=True)
            advance(int(token_counts(rows)[batch.index.cpu().numpy()].sum()))
    return [texts[row] for row in range(len(rows))]


@torch.no_grad()
def _observe(subject: Subject, x: Tensor, epsilon: float) -> list[Text]:
    network, task, effort, allowed = subject.network, subject.task, subject.effort, attendable(x)
    states = network.encode(network.embed(x), x)
    attention = rival = network.attend(states)

    def predict(attentions: Tensor) -> Tensor:
        return algorithms.precise_mean(task, network.decode(states, attentions))

    shuffled = apart = torch.full((len(x),), torch.nan, device=x.device)
    if network.swappable:
        movable = allowed.sum(1) > 1
        rival = algorithms.adversarial(predict, attention, allowed, epsilon, effort.steps)
        shuffled = algorithms.permuted(predict, attention, allowed).where(movable, torch.nan)
        apart = algorithms.jsd(rival.sum(1), attention.sum(1)).where(movable, torch.nan)
    gradient = algorithms.gradient_importance(network, task, x).where(allowed, torch.nan)
    change = algorithms.leave_one_out(network, task, x, effort.deletions, effort.at_once)
    means = predict(torch.stack([attention, rival], 1))
    columns = allowed, attention.sum(1), rival.sum(1), means, gradient, change, shuffled, apart
    return [_text(*row) for row in zip(*(column.cpu().numpy() for column in columns), strict=True)]


def _text(*row: np.ndarray) -> Text:
    allowed, attention, rival, means, gradient, change, shuffled, apart = row
    figures = {
        "tau_gradient": algorithms.kendall(attention, gradient),
        "tau_loo": algorithms.kendall(attention, change),
        "tau_gradient_loo": algorithms.kendall(gradient, change),
        "same_top": algorithms.same_top(attention[allowed], change[allowed]),
        "permuted_tvd": float(shuffled),
        "adversarial_jsd": float(apart),
        "adversarial_tvd": np.nan if np.isnan(apart) else float(algorithms.tvd(*torch.from_numpy(means))),
        "max_attention": float(attention.max()) if allowed.any() else np.nan,
    }
    return Text(allowed, attention, means[0], rival, means[1], figures)


def spread(texts: list[Text]) -> np.ndarray:
    """[n] the TVD of each prediction from the average one: what reading the text changes."""
    predictions = torch.from_numpy(np.stack([text.prediction for text in texts]))
    return algorithms.tvd(predictions, predictions.mean(0)).numpy()


def example(subject: Subject, rows: Rows, texts: list[Text]) -> dict[str, Any] | None:
    """Two attentions with one prediction. Of the texts that are short enough to read, it is the one of median JSD."""
    apart = np.array([text.figures["adversarial_jsd"] for text in texts])
    sizes = np.array([text.allowed.sum() for text in texts])
    if not len(moved := np.flatnonzero(apart > 1e-3)):
        return None
    misfit = np.abs(sizes[moved] - sizes[moved].clip(*_READABLE))
    moved = moved[misfit == misfit.min()]
    row = moved[np.argsort(apart[moved], kind="stable")[len(moved) // 2]]
    text, tokens = texts[row], np.array(subject.spell(int(rows.index[row])), object)
    allowed, chosen = text.allowed[: len(tokens)], int(text.prediction.argmax())
    return {
        "tokens": tokens[allowed].tolist(),
        "query": " ".join(tokens[~allowed]) if subject.network.queried else None,
        "label": subject.labels[chosen] if subject.labels else None,
        "jsd": float(apart[row]),
        "attentions": [weights[text.allowed].tolist() for weights in (text.attention, text.rival)],
        "predictions": [float(mean[chosen]) for mean in (text.prediction, text.rival_prediction)],
    }
