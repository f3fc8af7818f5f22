"""The explanations that an audit or a study is about: named as the user gave them, then as masks of held-out rows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.audits.context import AuditContext
from tellwhy.audits.holdout import Holdout
from tellwhy.audits.reasons import bounds_from, direct_records, masks_from
from tellwhy.core import Amount, Claim, InputError, Option, check_fits, notice, warn
from tellwhy.data.readers import is_path
from tellwhy.fitted.base import Batch, MaskSet, Rows, top
from tellwhy.fitted.base.units import ceilings
from tellwhy.fitted.explaining import device_of
from tellwhy.fitted.loading import as_model
from tellwhy.fitted.model import Model
from tellwhy.fitted.standalone import StandaloneModel
from tellwhy.fitted.training.loop import Trainer
from tellwhy.fitted.training.plan import join
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Modality
from tellwhy.options import AuditOptions

if TYPE_CHECKING:
    from tellwhy.audits.checks.attention.subject import Subject
DEFAULT_KEEP = Amount(0.2, True)
"""Used for methods that weigh every unit, such as attention, when neither the audit nor the fit was given ``keep``."""


@dataclass(frozen=True)
class Lineup:
    """Explanations by name: tellwhy's models, and masks, scores and attention from other tools."""

    models: dict[str, Model]
    standalone: dict[str, StandaloneModel] = field(default_factory=dict)
    masks: dict[str, object] = field(default_factory=dict)
    scores: dict[str, object] = field(default_factory=dict)
    attention: dict[str, object] = field(default_factory=dict)

    @classmethod
    def parse(cls, model: object, device: str | None, **others: object) -> Lineup:
        """Each is one, or a dict by name. ``model`` may also be a list, of models or of (name, model) pairs."""
        listed = model.items() if isinstance(model, Mapping) else model if isinstance(model, list | tuple) else [model]
        ours = []
        for entry in () if model is None else listed:
            name, given = entry if isinstance(entry, tuple) else (None, entry)
            loaded = as_model(
                given,
                device,
                f"Audit its explanations with {Option('scores')} or {Option('masks')}, or fit a surrogate model to it.",
            )
            ours.append((str(name or loaded.settings.method), loaded))
        theirs = {
            option: dict(given) if isinstance(given, Mapping) else {option: given}
            for option, given in others.items()
            if given is not None
        }
        refuse_repeats([*(name for name, _ in ours), *(name for named in theirs.values() for name in named)])
        models = {name: one for name, one in ours if isinstance(one, Model)}
        return cls(models, {name: one for name, one in ours if not isinstance(one, Model)}, **theirs)

    def threshold(self, options: AuditOptions) -> float | None:
        """The threshold for explanations that have no model: the audit's own, or else the models' if they agree."""
        thresholds = {model.settings.threshold for model in self.models.values()}
        return options.threshold or (thresholds.pop() if len(thresholds) == 1 else None)

    @property
    def has_others(self) -> bool:
        return bool(self.masks or self.scores or self.attention)


def refuse_repeats(names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two explanations are named {repeated[0]!r}. Give each its own name, as NAME=FILE.")


@dataclass(frozen=True)
class ModelAdapter:
    """A model, and the held-out rows as it encodes them."""

    model: Model
    rows: Rows
    places: list[int] | None
    """Where its units lie among the audit's, if they differ."""
    width: int
    loop: Trainer | None
    """The trainer, whose processes divide the rows."""

    def over(self, function: Callable[[Batch], Sequence[Tensor]]) -> list[Tensor]:
        """Each of the function's results, for all the rows."""

        @torch.no_grad()
        def parts(batch: Batch) -> list[Tensor]:
            return [part.float().cpu() for part in function(batch)]

        rows, device = self.rows, device_of(self.model.explainer)
        batches = self.loop.each_batch(rows, parts, device) if self.loop else map(parts, rows.batches(device))
        return list(map(join, zip(*batches, strict=True)))

    def explain(self, size: Amount | None) -> tuple[Tensor, MaskSet]:
        """Its output, and its evidence over the audit's units."""
        explainer = self.model.explainer
        output, masks, scores = self.over(lambda batch: explainer(batch.x, size)[:3])
        if self.places is not None and explainer.concepts() is None:
            blank, places = torch.zeros(len(masks), self.width), torch.tensor(self.places)
            masks, scores = blank.index_copy(1, places, masks), (blank - 1e30).index_copy(1, places, scores)
        elif explainer.units.padded:
            rest = 0, self.width - masks.shape[1]
            masks, scores = functional.pad(masks, rest), functional.pad(scores, rest, value=-1e30)
        return output, MaskSet(masks, scores)


@dataclass(frozen=True, eq=False)
class Candidate:
    """One explanation of the held-out rows."""

    name: str
    method: str
    claim: Claim
    evidence: MaskSet | None
    """None where it points at learnt concepts, and not at the input's own units."""
    size: Amount | None = None
    """How many units its scores were cut to. None if it selects its own."""
    setting: str | None = None
    threshold: float | None = None
    """The probability from which it predicts the positive class."""
    adapter: ModelAdapter | None = None
    output: Tensor | None = None
    """[n, K] a tellwhy model's own output."""
    attention: Subject | None = None
    """An attention model from another tool."""
    values: np.ndarray | None = None
    """[n, most units] scores from another tool, with their signs."""
    bounds: np.ndarray | None = None
    """[n, 2] for reasons from ``explain``: the bounds within which each row's value is claimed to stay."""


def candidates_of(
    lineup: Lineup,
    holdout: Holdout,
    rows: Rows,
    held: HeldOut,
    present: Tensor,
    options: AuditOptions,
    loop: Trainer | None = None,
) -> list[Candidate]:
    """The models, which have one target each; then the masks and the scores, whose files are read first."""
    modality, keep = holdout.modality, None if options.keep is None else Amount.parse(options.keep)
    check_fits(keep, Option("keep"), modality.units)
    threshold, others = lineup.threshold(options), []
    for name, given in lineup.masks.items():
        if (records := direct_records(given)) is not None:
            masks = torch.from_numpy(masks_from(records, _label("masks", name, given), held, present.numpy()))
            others.append(
                Candidate(
                    name,
                    "reasons",
                    "decision",
                    MaskSet(masks),
                    threshold=threshold,
                    bounds=bounds_from(records, _label("masks", name, given), held),
                )
            )
            continue
        masks = _read_masks(modality, _label("masks", name, given), given, held)
        others.append(Candidate(name, "masks", "subset", MaskSet(masks * present), threshold=threshold))
    for name, given in lineup.scores.items():
        size = keep or _size_of_first(lineup.models.values())
        scores = _read_scores(modality, _label("scores", name, given), given, held)
        evidence = cut_scores(np.abs(scores) if options.rank == "magnitude" else scores, present, size)
        setting = f"top {size} by {options.rank}"
        others.append(Candidate(name, "scores", "subset", evidence, size, setting, threshold, values=scores))

    def ours(name: str, model: Model) -> Candidate:
        explainer, settings = model.explainer, model.settings
        own_rows = replace(rows, inputs=holdout.holder.inputs(model.modality))
        adapter = ModelAdapter(model, own_rows, model.modality.places_among(modality), present.shape[1], loop)
        size = None if explainer.claim == "subset" else keep or settings.budget().keep or DEFAULT_KEEP
        output, evidence = adapter.explain(size)
        setting = settings.size_in_words() if size is None else f"top {size}"
        method, threshold = str(settings.method), options.threshold or settings.threshold
        if explainer.concepts() is not None:
            return Candidate(name, method, explainer.claim, None, None, None, threshold, adapter, output)
        return Candidate(name, method, explainer.claim, evidence, size, setting, threshold, adapter, output)

    return [*itertools.starmap(ours, lineup.models.items()), *others]


def cut_scores(scores: np.ndarray, present: Tensor, size: Amount) -> MaskSet:
    ranked = torch.from_numpy(scores)
    ranked = (ranked / ranked.abs().amax(1, keepdim=True).clamp_min(1e-300)).float()
    return MaskSet(top(ranked, ceilings(size, present), present), ranked)


def _size_of_first(models: Iterable[Model]) -> Amount:
    if (keep := next((model.settings.keep for model in models), None)) is None:
        raise InputError(f"{Option('scores')} need {Option('keep')}: how many units to highlight, such as 4 or 10%.")
    notice(f"The scores are cut to the model's own budget, {Option('keep', keep)}.")
    return Amount.parse(keep)


def _read_masks(modality: Modality, label: str, given: object, held: HeldOut) -> Tensor:
    if not (values := modality.attributions(label, given, held, masks=True)).any():
        raise InputError(f"{label} keeps nothing in any held-out row. Mark kept units with 1.")
    return torch.from_numpy(values > 0.5).float()


def _read_scores(modality: Modality, label: str, given: object, held: HeldOut) -> np.ndarray:
    values = modality.attributions(label, given, held, masks=False)
    flat = np.ptp(values, axis=1) <= 1e-9 * np.abs(values).max(axis=1)
    if flat.all():
        raise InputError(f"{label} are all equal within each row, so they rank nothing. Check how they were made.")
    if flat.any() and modality.units.count is not None:  # Otherwise a row may have but one unit.
        warn(f"{label} are all equal in {flat.sum():,} held-out rows, where the first units are therefore kept.")
    return values


def _label(option: str, name: str, given: object) -> str:
    return f"{Option(option)} {name}" + (f" ({given})" if is_path(given) else "")


def attention_candidate(name: str, given: object, context: AuditContext, options: AuditOptions) -> Candidate:
    from tellwhy.audits.checks.attention.external import read_attention

    weights, subject = read_attention(given, context, options)
    size = DEFAULT_KEEP if options.keep is None else Amount.parse(options.keep)
    evidence, threshold = cut_scores(weights.numpy(), context.present, size), context.scorer.threshold
    return Candidate(name, "attention", "attention", evidence, size, f"top {size}", threshold, attention=subject)
