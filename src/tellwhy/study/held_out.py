"""From data, models and other people's explanations to a study's material."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tellwhy.audits.candidates import Lineup, candidates_of
from tellwhy.audits.holdout import hold_out
from tellwhy.core import InputError, Option, warn
from tellwhy.data.request import Request
from tellwhy.data.splits import strata_of
from tellwhy.data.tables import keys
from tellwhy.fitted.training.plan import over
from tellwhy.options import AuditOptions
from tellwhy.study.material import Material


def held_out_material(
    data: object, y: object, model: object, masks: object, scores: object, options: Mapping[str, Any]
) -> tuple[Material, int]:
    """The material, and the seed."""
    request = Request.parse(AuditOptions, data, y, None, options)
    if unused := next(iter(request.model_options.given()), None):
        raise InputError(f"There is no option {unused!r}: a study does not call your model.")
    lineup = Lineup.parse(model, request.options.device, masks=masks, scores=scores)
    unfit = [name for name, one in lineup.models.items() if one.explainer.concepts() or len(one.heads) > 1]
    for name in [*lineup.standalone, *unfit]:
        raise InputError(f"Readers rank highlights for one target, which {name!r} does not give. Leave it out.")
    holdout = hold_out(request, list(lineup.models.values()))
    holder, modality, settings = holdout.holder.data, holdout.modality, holdout.modality.settings
    if not holder.labels:
        raise InputError(
            f"Cases are drawn across the classes, so a study needs labels. Name their column with {Option('target')}."
        )
    if modality.units.glance:
        warn("Readers are shown the highlights alone, and not the glance that the models also had.")
    rows, target = holdout.rows(holder.labels[0]), holdout.targets[0]
    present = over(rows, lambda batch: holdout.factory.units.present(batch.x), torch.device("cpu"))
    candidates = candidates_of(
        lineup, holdout, rows, holdout.for_files(rows, target, request.options), present, request.options
    )
    classes = np.array(target.labels or [f"fifth {number}" for number in range(1, 6)], dtype=object)
    assert rows.groups is not None
    material = Material(
        modality.kind,
        rows.inputs,
        rows.index,
        classes[strata_of(rows.y.numpy())],
        rows.groups,
        present.sum(1).long().numpy(),
        {one.name: (one.evidence.masks > 0).numpy() for one in candidates if one.evidence is not None},
        (keys(holder.source, settings.id) if settings.id else holder.numbers)[rows.index],
    )
    return material, settings.seed
