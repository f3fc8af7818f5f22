"""From an explainer's tensors to an explanation's columns, in the target's own labels and units."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tellwhy.core import Amount, Explanation, InputError, Inputs, Option
from tellwhy.data.targets import Target
from tellwhy.fitted.base import Evidence, EvidenceNetwork
from tellwhy.fitted.base.rows import batch_positions, send
from tellwhy.fitted.methods.shapley import with_shapley
from tellwhy.fitted.training.devices import answering
from tellwhy.fitted.training.plan import join
from tellwhy.options.commands import ExplainOptions

IN_TARGET_UNITS = ("effect", "contribution", "relevance")
_DISAGREEING_SPREAD = 0.5
"""Two values disagree where they differ by more than this many of the target's standard deviations."""


def device_of(explainer: EvidenceNetwork) -> torch.device:
    return next(explainer.parameters()).device


def _batches(explainer: EvidenceNetwork, inputs: Inputs, rows: np.ndarray | None = None) -> Iterator[torch.Tensor]:
    rows, device = np.arange(len(inputs)) if rows is None else rows, device_of(explainer)
    return (send(torch.from_numpy(inputs.read(rows[run])), device) for run in batch_positions(inputs, rows, device))


@answering()
def means(explainer: EvidenceNetwork, inputs: Inputs, *, full: bool = False) -> np.ndarray:
    """[N, K] probabilities or standardised values, from the evidence or from the whole input."""
    parts = [torch.zeros(0, explainer.task.outputs)]
    for x in _batches(explainer, inputs):
        parts.append(explainer.task.mean(explainer.full(x) if full else explainer(x).output).cpu())
    return torch.cat(parts).numpy()


def listing(mask: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the unit of each piece of evidence: by row, and in a row by falling score."""
    order, kept = np.where(mask > 0, -score, np.inf).argsort(1, kind="stable"), (mask > 0).sum(1)
    rows, places = (np.arange(mask.shape[1]) < kept[:, None]).nonzero()
    return rows, order[rows, places]


@answering()
def _evidence(
    explainer: EvidenceNetwork, inputs: Inputs, rows: np.ndarray, options: ExplainOptions
) -> dict[str, np.ndarray]:
    """Each row's ``mean``, ``count`` and ``base``, and for each kept unit, best first, its ``position`` and details."""
    keep = None if options.keep is None else Amount.parse(options.keep)
    if options.effects == "shapley" and explainer.claim != "subset":
        raise InputError(f"{Option('effects', 'shapley')} applies only to methods that select a subset. Leave it out.")
    parts = []
    for x in _batches(explainer, inputs, rows):
        evidence: Evidence = explainer(x, keep)
        if options.effects == "shapley":
            evidence = with_shapley(explainer, x, evidence)
        owners, units = listing(evidence.mask.cpu().numpy(), evidence.score.cpu().numpy())
        fields = {"mean": explainer.task.mean(evidence.output).cpu().numpy(), "position": units}
        fields["count"] = np.bincount(owners, minlength=len(x))
        fields |= {name: detail.cpu().numpy()[owners, units] for name, detail in evidence.details.items()}
        parts.append(fields | ({} if evidence.base is None else {"base": evidence.base.cpu().numpy()}))
    if not parts:
        return {"mean": np.zeros((0, explainer.task.outputs)), "count": np.zeros(0, int), "position": np.zeros(0, int)}
    return {name: np.concatenate([fields[name] for fields in parts]) for name in parts[0]}


def answer_columns(
    mean: np.ndarray, target: Target, threshold: float | None, prefix: str = ""
) -> dict[str, np.ndarray]:
    probabilities = {} if target.task == "regression" else {f"{prefix}probabilities": mean}
    return {f"{prefix}prediction": target.predictions(mean, threshold)} | probabilities


def explain_rows(
    explainer: EvidenceNetwork,
    target: Target,
    inputs: Inputs,
    rows: np.ndarray,
    options: ExplainOptions,
    other: np.ndarray | None = None,
    decided: np.ndarray | None = None,
) -> Explanation:
    """``other`` is the explained model's [N, K] prediction, and ``decided`` its classes by a rule of its own.

    With ``full``, ``rows`` are all of the inputs.
    """
    details = _evidence(explainer, inputs, rows, options)
    mean, counts, positions = details.pop("mean"), details.pop("count"), details.pop("position")
    regression, columns = target.task == "regression", answer_columns(mean, target, options.threshold)
    if "base" in details:
        columns["base"] = details.pop("base").astype(np.float64) * target.scale + target.centre
        if not regression:
            towards = np.ones(len(mean), np.intp) if target.outputs == 2 else mean.argmax(1)
            columns["effects_on"] = np.array(target.labels, dtype=object)[towards]
    if explainer.units.glance:
        columns["glance"] = np.full(len(mean), explainer.units.glance)
    if options.full:
        prefix, other = ("full_", means(explainer, inputs, full=True)) if other is None else ("model_", other)
        columns |= answer_columns(other, target, options.threshold, prefix)
        columns[f"{prefix}prediction"] = target.predictions(other, options.threshold, decided)
        differs = columns[f"{prefix}prediction"] != columns["prediction"]
        columns["disagrees"] = np.abs(other - mean)[:, 0] > _DISAGREEING_SPREAD if regression else differs
    concepts, of_cells = explainer.concepts(), explainer.claim == "subset" and explainer.units.scalar
    listed = Explanation.of(inputs, rows, explainer.units, counts, positions, concepts)
    details |= {name: details[name].astype(np.float64) * target.scale for name in IN_TARGET_UNITS if name in details}
    details |= {"effect": details["contribution"]} if "contribution" in details else {}
    return replace(
        listed,
        columns=columns,
        evidence={**listed.evidence, **details},
        labels=tuple(target.labels),
        claim=explainer.claim,
        most=len(concepts or []) or explainer.most(),
        prototypes=explainer.prototypes(),
        order_free=options.effects == "shapley",
        shapley=partial(_shapley_of, explainer, target.scale) if of_cells else None,
    )


@answering()
def _shapley_of(explainer: EvidenceNetwork, scale: float, explanation: Explanation, rows: np.ndarray) -> np.ndarray:
    entries = np.isin(explanation.owners, rows)
    cells = np.searchsorted(rows, explanation.owners[entries]), explanation.positions[entries]
    x = torch.cat(list(_batches(explainer, explanation.inputs, explanation.rows[rows])))
    mask = np.zeros(x.shape, np.float32)
    mask[cells] = 1
    kept = send(torch.from_numpy(mask), x.device)
    effects = with_shapley(explainer, x, Evidence(explainer.read(x, kept), kept, kept, {})).details["effect"]
    return effects.numpy(force=True)[cells].astype(np.float64) * scale


@answering()
def masks_of(explainer: EvidenceNetwork, inputs: Inputs) -> np.ndarray:
    """[N, most units] booleans: what it keeps."""
    return join(explainer(x).mask.cpu() for x in _batches(explainer, inputs)).numpy() > 0
