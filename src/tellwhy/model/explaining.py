"""From an explainer's tensors to an explanation's columns, in the target's own labels and units."""

from collections import defaultdict

import numpy as np
import torch

from tellwhy.core.budget import Amount
from tellwhy.core.errors import InputError
from tellwhy.core.explainer import Evidence, Explainer
from tellwhy.core.explanation import Explanation
from tellwhy.core.rows import Inputs, cut
from tellwhy.data.targets import Target
from tellwhy.methods.shapley import with_shapley
from tellwhy.options.explain import ExplainOptions

IN_TARGET_UNITS = ("effect", "contribution", "relevance")
_DISAGREEING_SPREAD = 0.5
"""Two values disagree where they differ by more than this many of the target's standard deviations."""


def device_of(explainer: Explainer) -> torch.device:
    return next(explainer.parameters()).device


def decide(mean: np.ndarray, threshold: float | None) -> np.ndarray:
    """[N] the class predicted from [N, K] probabilities."""
    return (mean[:, 1] >= threshold).astype(np.intp) if threshold is not None else mean.argmax(1)


def predictions(mean: np.ndarray, target: Target, threshold: float | None) -> np.ndarray:
    if target.task == "regression":
        return mean[:, 0].astype(np.float64) * target.scale + target.centre
    values = np.array(target.values, dtype=object)
    if all(type(value) is type(values[0]) and not isinstance(value, str) for value in values):
        values = np.array(target.values)
    return values[decide(mean, threshold)]


@torch.no_grad()
def means(explainer: Explainer, inputs: Inputs, *, full: bool = False) -> np.ndarray:
    """[N, K] probabilities or standardised values, from the evidence or from the whole input."""
    parts = [torch.zeros(0, explainer.task.outputs)]
    for rows in cut(np.arange(len(inputs)), inputs.read_rows, inputs.lengths):
        x = inputs.read(rows).to(device_of(explainer))
        parts.append(explainer.task.mean(explainer.full(x) if full else explainer(x).output).cpu())
    return torch.cat(parts).numpy()


def listing(mask: torch.Tensor, score: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """[B, U] each row's units, the kept ones first and by falling score; and which of those places are kept."""
    order = score.masked_fill(mask <= 0, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return order, mask.gather(1, order) > 0


@torch.no_grad()
def _evidence(explainer: Explainer, inputs: Inputs, options: ExplainOptions) -> dict[str, np.ndarray]:
    """Each row's ``mean``, ``count`` and ``base``, and for each kept unit, best first, its ``position`` and details."""
    keep = None if options.keep is None else Amount.parse(options.keep)
    if options.effects == "shapley" and explainer.claim != "subset":
        raise InputError("--effects shapley applies only to methods that select a subset. Leave it out.")
    parts: dict[str, list[torch.Tensor]] = defaultdict(list)
    for rows in cut(np.arange(len(inputs)), inputs.read_rows, inputs.lengths):
        x = inputs.read(rows).to(device_of(explainer))
        evidence: Evidence = explainer(x, keep)
        if options.effects == "shapley":
            evidence = with_shapley(explainer, x, evidence)
        order, listed = listing(evidence.mask, evidence.score)
        fields = {"mean": explainer.task.mean(evidence.output), "count": listed.sum(1), "position": order[listed]}
        fields |= {name: detail.gather(1, order)[listed] for name, detail in evidence.details.items()}
        for name, tensor in (fields | ({} if evidence.base is None else {"base": evidence.base})).items():
            parts[name].append(tensor.cpu())
    if not parts:
        return {"mean": np.zeros((0, explainer.task.outputs)), "count": np.zeros(0, int), "position": np.zeros(0, int)}
    return {name: torch.cat(tensors).numpy() for name, tensors in parts.items()}


def explain_inputs(
    explainer: Explainer,
    target: Target,
    kind: str,
    inputs: Inputs,
    names: dict[str, np.ndarray],
    options: ExplainOptions,
    other: np.ndarray | None = None,
) -> Explanation:
    """``names`` are the columns that say which row is which. ``other`` is the explained model's [N, K] prediction."""
    fields = _evidence(explainer, inputs, options)
    mean, counts, positions = fields.pop("mean"), fields.pop("count"), fields.pop("position")
    regression = target.task == "regression"
    columns = names | {"prediction": predictions(mean, target, options.threshold)}
    if not regression:
        columns["probabilities"] = mean
    if "base" in fields:
        columns["base"] = fields.pop("base").astype(np.float64) * target.scale + target.centre
        if not regression:
            towards = np.ones(len(mean), np.intp) if target.outputs == 2 else mean.argmax(1)
            columns["effects_on"] = np.array(target.labels, dtype=object)[towards]
    if options.full:
        prefix, other = ("full", means(explainer, inputs, full=True)) if other is None else ("model", other)
        columns[f"{prefix}_prediction"] = predictions(other, target, options.threshold)
        if regression:
            columns["disagrees"] = np.abs(other - mean)[:, 0] > _DISAGREEING_SPREAD
        else:
            columns[f"{prefix}_probabilities"] = other
            columns["disagrees"] = decide(other, options.threshold) != decide(mean, options.threshold)
    if (concepts := explainer.concepts()) is None:
        evidence = inputs.describe(np.repeat(np.arange(len(counts)), counts), positions)
    else:
        evidence = {"unit": np.array(concepts, dtype=object)[positions]}
    for name, values in fields.items():
        evidence[name] = values.astype(np.float64) * target.scale if name in IN_TARGET_UNITS else values
    return Explanation(
        explainer.claim,
        kind,
        explainer.units,
        inputs,
        columns,
        np.concatenate([[0], np.cumsum(counts)]),
        positions,
        {name: np.asarray(values) for name, values in evidence.items()},
        tuple(target.labels),
        most=len(concepts or []) or explainer.most(),
        of_concepts=concepts is not None,
        prototypes=explainer.prototypes(),
        order_free=options.effects == "shapley",
    )
