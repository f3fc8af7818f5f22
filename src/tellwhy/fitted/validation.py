"""What ``fit`` says of a finished model: its score on validation rows, where it is weak, and what to try."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import Option, decide, notice, warn
from tellwhy.data.targets import Target
from tellwhy.fitted.base import Batch, EvidenceNetwork
from tellwhy.fitted.base.units import NEARLY_ALL, sameness
from tellwhy.fitted.methods.auroc import Auroc
from tellwhy.fitted.methods.sizing import SizeRule
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.training.plan import TrainingContext

_MUCH_LOST = 0.1
"""The share of the whole input's gain whose loss is reported as large."""
_LITTLE_LEARNT = 0.1
"""The share of the base rate's loss that the whole input saves."""
_FEW_ROWS = 30


def validate(
    explainer: EvidenceNetwork, target: Target, training: TrainingContext, factory: NetworkFactory, explaining: bool
) -> dict[str, float]:
    """These rows tuned the model, so only an audit is proof."""
    val, task, threshold = training.val.sample(5000), explainer.task, factory.settings.threshold
    rule = SizeRule(task, val, training.over(val, lambda batch: explainer.full(batch.x)))

    def observe(batch: Batch) -> Tensor:
        evidence, units = explainer(batch.x), explainer.units.present(batch.x).sum(1, keepdim=True)
        return torch.cat([units.clamp_min(1), evidence.output, evidence.mask], 1)

    units, output, masks = training.over(val, observe).tensor_split([1, 1 + task.outputs], 1)
    kept = masks.sum(1, keepdim=True)
    validation = {
        "score": rule.accuracy(output),
        "score_full": rule.accuracy(rule.whole),
        "kept_units": float(kept.mean()),
        "kept": float((kept / units).mean()),
    }
    if explaining and threshold is not None:
        for key, outputs in ("score", output), ("score_full", rule.whole):
            agrees = decide(task.mean(outputs).numpy(), threshold) == decide(val.y.numpy(), threshold)
            validation[key] = float(agrees.mean())
    measure = "R²" if task.regression else "agreement with the model" if explaining else "accuracy"
    message = f"Validation {measure} for {target.name!r}: {validation['score']:.3f}"
    if explainer.claim == "subset":
        glance = f" and {explainer.units.a_glance}" if explainer.units.glance else ""
        size = f"{validation['kept_units']:.3g}"
        message += (
            f" from {size} {explainer.units.noun if size == '1' else explainer.units.plural} a row{glance}, "
            f"{validation['score_full']:.3f} from the whole input"
        )
    notice(message + (f", on only {len(val)} rows." if len(val) < _FEW_ROWS else "."))

    if not task.regression and factory.settings.task != "retrieval":
        _warn_of_one_class(decide(task.mean(output).numpy(), threshold), Auroc.of(output, val), target)
    base = rule.loss(task.base(training.train).expand_as(output))
    # A predictor that has only ever seen evidence may do worse on the whole input.
    learnt = 1 - min(rule.loss(rule.whole), rule.loss(output)) / max(base, 1e-12)
    handicap = factory.handicap(training.train) if learnt < _LITTLE_LEARNT else None
    remarks = [handicap] if handicap else []
    if learnt < 0.005:
        warn(
            f"Even from the whole input, this model predicts {target.name!r} no better than the base rate, so its "
            "evidence means little."
        )
    elif rule.loss(output) > base:
        remedy = "" if handicap else f" Keep more, or try another {Option('method')}."
        warn(f"The evidence predicts {target.name!r} no better than the base rate.{remedy}")
    elif explainer.claim == "subset" and explainer.units.count and not handicap:
        remarks += _glance_suffices(explainer, rule, output, training) or _weaknesses(
            explainer, factory, masks, output, rule
        )
        remarks += factory.alternatives(training.train, masks.mean(0))
    for remark in remarks:
        notice(remark)
    return validation


def _warn_of_one_class(decisions: np.ndarray, auroc: Auroc, target: Target) -> None:
    if auroc.beats_chance and len(set(decisions)) == 1:
        remedy = f", or set {Option('threshold')}" if target.outputs == 2 else ""
        warn(
            f"Every validation row is predicted to be {target.labels[decisions[0]]!r}, although their AUROC is "
            f"{auroc}. That can be right where the other classes are rare. Go by the probabilities{remedy}."
        )


def _glance_suffices(
    explainer: EvidenceNetwork, rule: SizeRule, output: Tensor, training: TrainingContext
) -> list[str]:
    if not (side := explainer.units.glance):
        return []
    alone = training.over(rule.val, lambda batch: explainer.read(batch.x, 0 * explainer.units.present(batch.x)))
    if rule.loss(alone) - rule.loss(output) > _MUCH_LOST * rule.gain:
        return []
    smaller = f"{Option('glance', side // 2)}, or " if side > 3 else ""
    return [
        f"The glance alone scores {rule.accuracy(alone):.3f}, so the highlight adds little and need not show the "
        f"finding. Try {smaller}no {Option('glance')}."
    ]


def _weaknesses(
    explainer: EvidenceNetwork, factory: NetworkFactory, masks: Tensor, output: Tensor, rule: SizeRule
) -> Iterator[str]:
    plural, same, size = explainer.units.plural, sameness(masks), int(masks.sum(1).max())
    lost = (rule.loss(output) - rule.loss(rule.whole)) / rule.gain
    loses_much = min(lost, rule.drift(output) / rule.gain) > _MUCH_LOST
    ways = []
    if explainer.leak_free:
        sight = factory.further_sight()
        ways += [f"{sight}, which still cannot leak"] if sight else []
        ways.append(f"{Option('method', 'realx')}, which looks at everything before it chooses, and so needs an audit")
    if size < masks.shape[1] and loses_much:
        option = Option("keep_mean") if factory.settings.keep_mean else Option("keep")
        ways.append(f"{option} {min(masks.shape[1], 2 * size)}")
    remedy = f" Try {'; or '.join(ways)}." if ways else ""
    if size < masks.shape[1] and max(same.values()) >= NEARLY_ALL:
        rows = "Nearly all rows get" if same["same_rows"] >= NEARLY_ALL else "Rows get nearly"
        yield (
            f"{rows} the same {plural}, so the evidence says what matters in general, and little about any one row."
            f"{'' if loses_much else remedy}"
        )
    if loses_much:
        yield f"The evidence loses {min(lost, 1):.0%} of the information in the whole input.{remedy}"
