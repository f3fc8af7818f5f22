"""What an audit or a study is about: named models, masks and scores, and the held-out rows that they share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.holdout import Holdout, hold_out, remembered_test
from tellwhy.core.budget import Amount
from tellwhy.core.errors import InputError
from tellwhy.core.explainer import Evidence
from tellwhy.core.notices import notice, warn
from tellwhy.core.rows import Batch, Rows
from tellwhy.core.units import top
from tellwhy.data.readers import is_path, take_arrays
from tellwhy.model.explaining import device_of
from tellwhy.model.fitting import gather
from tellwhy.model.loading import load
from tellwhy.model.model import Model
from tellwhy.options import Settings
from tellwhy.options.audit import AuditOptions
from tellwhy.options.data import DataOptions
from tellwhy.options.group import flag
from tellwhy.options.text import TextOptions
from tellwhy.training.plan import join

DEFAULT_KEEP = Amount(0.2, True)
"""For methods that weigh every unit, such as attention, where no ``--keep`` is given."""
_SHARED = {*DataOptions.model_fields, *TextOptions.model_fields, "network", "pretrained", "augment"}
_SETTLED_AT_FIT = ("size", "grid", "patch", "unit", "task", "positive", "negative", "type", "ignore")


def named(given: Any, default: str) -> dict[str, Any]:
    """One thing, or a dict of them, as a dict."""
    return {} if given is None else dict(given) if isinstance(given, Mapping) else {default: given}


def audit_options(options: Mapping[str, Any]) -> AuditOptions:
    """Check the options, apart from the arrays and tables that Python may pass in place of a column or a file."""
    plain = {name: value for name, value in options.items() if name not in ("test", "column_map") or is_path(value)}
    take_arrays(plain)
    return AuditOptions.of({name: str(value) if is_path(value) else value for name, value in plain.items()})


def named_models(given: Any, device: str | None = None) -> dict[str, Any]:
    """From a model or a path, a list of those or of (name, model) pairs, or a dict. The default name is the method."""
    listed = given.items() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    models: dict[str, Any] = {}
    for entry in () if given is None else listed:
        name, model = entry if isinstance(entry, tuple) else (None, entry)
        model = load(model, device=device) if is_path(model) else model
        model = getattr(model, "model_", model)
        if (settings := getattr(model, "settings", None)) is None:
            raise InputError(
                f"A {type(model).__name__} is not a tellwhy model. Audit its explanations with scores= or masks=, "
                "or fit on it."
            )
        refuse_repeats([*models, name := str(name or settings.method)])
        models[name] = model
    return models


def refuse_repeats(names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two explanations are named {repeated[0]!r}. Give each its own name, as NAME=FILE.")


def open_holdout(data: Any, y: Any, models: list[Model], options: dict[str, Any]) -> tuple[Holdout, Settings]:
    """``options`` may hold any data option; the first model supplies those that are left out."""
    options = {name: value for name, value in options.items() if name in _SHARED}
    test = options.pop("test", None)
    remembered = models[0].settings if models else None
    source, options = gather(data, y, options, remembered)
    asked = Settings.of(options)
    if remembered is None:
        settings = asked
    else:
        changes = {name: getattr(asked, name) for name in options}
        if clash := [
            name for name in _SETTLED_AT_FIT if name in changes and changes[name] != getattr(remembered, name)
        ]:
            raise InputError(f"{flag(clash[0])} was settled when the model was fitted. Leave it out.")
        if asked.target and remembered.target and not set(asked.target) <= set(remembered.target):
            raise InputError(
                f"The model predicts {remembered.target[0]!r}, not {asked.target[0]!r}. Leave out --target."
            )
        settings = remembered.present_in(source.names).model_copy(update=changes)
        if test is None and asked.split is None:
            test = remembered_test(data, remembered)
        if not models[0].facts["explains_a_model"]:
            for name in settings.target:
                source.column(name)
    for name in asked.roles():
        if not (name == asked.group == "PatientID"):
            source.column(name)
    held_out = None
    if test is not None:
        x, labels = test if isinstance(test, tuple) else (test, None)
        held_out = x, gather(x, labels, {"target": settings.target} if labels is not None else {}, settings)[0]
    found = hold_out(data, source, held_out, settings, models)
    for model in models:
        _check_comparable(model, found)
    return found, settings


def _check_comparable(model: Model, found: Holdout) -> None:
    ours, theirs = found.encoder, model.kit.encoder
    if ours.kind != theirs.kind or not set(getattr(theirs, "names", ())) <= set(getattr(ours, "names", ())):
        raise InputError("The models do not read the same input, so one evaluator cannot judge them. Audit them apart.")
    if any(getattr(ours, name, None) != getattr(theirs, name, None) for name in ("grid", "unit")):
        raise InputError(
            "The models point at different units. Fit them with the same --grid or --unit, or audit them apart."
        )
    if [head.target.labels for head in model.heads] != [target.labels for target in found.targets]:
        raise InputError("The models have different targets, classes or positive classes. Audit them apart.")


@dataclass(frozen=True)
class ModelAdapter:
    """A model, and the held-out rows as it encodes them."""

    model: Model
    rows: Rows
    columns: list[int] | None
    """Where its columns lie among the audit's, if they differ."""
    width: int

    @classmethod
    def of(cls, model: Model, found: Holdout, held: Rows, width: int) -> ModelAdapter:
        encoder, names = model.kit.encoder, getattr(found.encoder, "names", None)
        columns = None if names is None or encoder.names == names else [names.index(name) for name in encoder.names]
        return cls(model, replace(held, inputs=found.holder.inputs(encoder)), columns, width)

    def spread(self, values: Tensor, fill: float = 0.0) -> Tensor:
        if self.columns is None:
            return values
        return torch.full((len(values), self.width), fill).index_copy(1, torch.tensor(self.columns), values)

    @torch.no_grad()
    def evidence(self, keep: Amount | None = None) -> Evidence:
        """Over the audit's units. A method that weighs every unit is cut to ``keep``."""
        explainer = self.model.explainer

        def speak(batch: Batch) -> tuple[Tensor, ...]:
            if explainer.claim == "subset":
                return explainer(batch.x, keep)[:3]
            output, mask, score = explainer(batch.x)[:3]
            if explainer.concepts() is None:
                mask = top(score, (keep or DEFAULT_KEEP).ceilings(explainer.units.present(batch.x)), mask)
            return output, mask, score

        batches = [speak(batch) for batch in self.rows.batches(device_of(explainer))]
        output, mask, score = (join(part.float().cpu() for part in parts) for parts in zip(*batches, strict=True))
        return Evidence(output, self.spread(mask), self.spread(score, -1e30), {})


def cut_scores(scores: np.ndarray, present: Tensor, keep: Amount, rank: str) -> tuple[Tensor, Tensor]:
    """Outside scores to a mask of the highest, and the scores as they were ranked."""
    ranked = torch.from_numpy(np.abs(scores) if rank == "magnitude" else scores)
    ranked = (ranked / ranked.abs().amax(1, keepdim=True).clamp_min(1e-300)).float()
    return top(ranked, keep.ceilings(present), present), ranked


def size_for_scores(keep: str | None, models: list[Model]) -> Amount:
    if keep is None and models and (keep := models[0].settings.keep):
        notice(f"The scores are cut to the model's own budget, --keep {keep}.")
    if keep is None:
        raise InputError("--scores need --keep: how many units to highlight, such as 4 or 10%.")
    return Amount.parse(keep)


def warn_unless_marked(settings: Settings, found: Holdout) -> None:
    if not (settings.split or settings.time or found.holder is not found.main):
        warn(
            "The held-out rows are those that our model left out. "
            "Make sure the other explained models never saw them either."
        )
