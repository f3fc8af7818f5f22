"""From data, models and other people's explanations to a study's material."""

from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core.errors import InputError
from tellwhy.core.files import PathLike, check_output
from tellwhy.study.building import QUESTION, create
from tellwhy.study.material import Material


def new(
    data: Any,
    model: Any = None,
    *,
    out: PathLike,
    y: Any = None,
    masks: Any = None,
    scores: Any = None,
    cases: int = 50,
    readers: int | list[str] = 2,
    question: str | None = None,
    control: bool = False,
    repeats: int = 0,
    **options: Any,
) -> Path:
    """Write a study of held-out cases. The data and the explanations are given as to ``tellwhy.audit``."""
    check_output(out)
    material, seed = _material(data, y, model, masks, scores, options)
    design = {"cases": cases, "readers": readers, "control": control, "repeats": repeats, "seed": seed}
    return create(material, out, question=question or QUESTION, **design)  # type: ignore[arg-type]


def _material(data: Any, y: Any, model: Any, masks: Any, scores: Any, options: dict[str, Any]) -> tuple[Material, int]:
    # These import torch, which serving a study and reading its results do without.
    import torch

    from tellwhy.audits import candidates as subjects
    from tellwhy.audits.attributions import Outside
    from tellwhy.core.budget import Amount
    from tellwhy.data.splits import strata_of
    from tellwhy.data.tables import keys
    from tellwhy.model.kits import kit_for
    from tellwhy.model.model import Model, check_fits
    from tellwhy.training.plan import over

    chosen = subjects.audit_options(options)
    models, masks, scores = (
        subjects.named_models(model),
        subjects.named(masks, "masks"),
        subjects.named(scores, "scores"),
    )
    subjects.refuse_repeats([*models, *masks, *scores])
    for name, one in models.items():
        if not isinstance(one, Model) or one.explainer.concepts() is not None or len(one.heads) > 1:
            raise InputError(f"Readers rank highlights for one target, which {name!r} does not give. Leave it out.")
    found, settings = subjects.open_holdout(data, y, list(models.values()), options)
    holder, kit = found.holder.data, kit_for(found.encoder, settings)
    if not holder.labels:
        raise InputError(
            "Cases are drawn across the classes, so a study needs labels. Name their column with --target."
        )
    keep = None if chosen.keep is None else Amount.parse(chosen.keep)
    check_fits(keep, "--keep", kit)
    held = holder.rows(found.holder.inputs(found.encoder), holder.labels[0], found.held, holder.groups())
    present = over(held, lambda batch: kit.units.present(batch.x), torch.device("cpu"))
    outside = Outside(found, found.targets[0], held.index, settings.id, options.get("column_map"))
    shown = {name: torch.from_numpy(outside.masks(name, given)) for name, given in masks.items()}
    for name, given in scores.items():
        size = subjects.size_for_scores(chosen.keep, list(models.values()))
        shown[name] = subjects.cut_scores(outside.scores(name, given), present, size, chosen.rank)[0]
    for name, one in models.items():
        size = None if one.explainer.claim == "subset" else keep  # type: ignore[assignment]
        shown[name] = subjects.ModelAdapter.of(one, found, held, present.shape[1]).evidence(size).mask
    names = found.targets[0].labels or [f"fifth {number}" for number in range(1, 6)]
    ids = keys(holder.source, settings.id)[held.index] if settings.id else holder.numbers[held.index]
    assert held.groups is not None
    material = Material(
        found.encoder.kind,
        held.inputs,
        held.index,
        np.array(names, dtype=object)[strata_of(held.y.numpy())],
        held.groups,
        present.sum(1).long().numpy(),
        {name: (shown[name] > 0).numpy() for name in [*models, *masks, *scores]},
        ids,
    )
    return material, settings.seed
