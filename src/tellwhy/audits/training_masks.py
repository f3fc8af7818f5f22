"""The masks that the evaluator is fine-tuned on, once the explanations and their fixed controls are known.

Where a mask's choice depends only on the values that it keeps, F(y | x_S, S) = F(y | x_S). So the evaluator may learn
from fixed masks, from those of a model that passes replay, and from any masks that are shuffled between rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.controls import Controls
from tellwhy.audits.evaluator import TrainingMasks
from tellwhy.audits.holdout import Part
from tellwhy.fitted.base import Rows


def fine_tune_evaluator(
    controls: Controls, candidates: Sequence[Candidate], replays: Callable[[Candidate], bool], main: Part, rests: bool
) -> None:
    """Fine-tune the evaluator. With ``rests``, it also learns to predict from what the evidence leaves out."""
    evaluator, context = controls.evaluator, controls.context
    masks = {one: one.evidence.masks for one in candidates if one.evidence is not None}
    sizes = list({round(float(some.sum(1).mean())): some.sum(1) for some in masks.values()}.values())
    rng = np.random.default_rng(context.training.loop.seed)

    def fixed(rows: Rows) -> Tensor:
        chosen, result = rng.integers(len(sizes), size=len(rows)), controls.fixed(sizes[0], rows)
        for number, others in enumerate(sizes[1:], 1):
            result[chosen == number] = controls.fixed(others, rows)[chosen == number]
        return result

    def own(candidate: Candidate, rows: Rows) -> Tensor:
        assert candidate.adapter is not None
        encoded = replace(rows, inputs=main.inputs(candidate.adapter.model.modality))
        return replace(candidate.adapter, rows=encoded).explain(candidate.size)[1].masks

    replaying = list(filter(replays, masks))
    training_masks = [
        TrainingMasks(fixed),
        *(TrainingMasks(partial(own, one), follows_values=True) for one in replaying),
    ]
    lent = [some for one, some in masks.items() if one not in replaying]
    lent += [context.present - some for some in masks.values() if rests]
    if lent and context.units.count is not None:  # A text's places mean nothing in another text.
        stock = torch.cat(lent)
        training_masks.append(TrainingMasks(lambda rows: stock[rng.integers(len(stock), size=len(rows))]))
    evaluator.fine_tune(training_masks)
    if evaluator.forests is not None:
        evaluator.forests.learn(list(map(controls.fixed_units, sizes)), list(masks.values()))
