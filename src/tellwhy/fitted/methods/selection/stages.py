"""The stages that fit a ``Selection`` to the user's budget."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from tellwhy.core import Amount, Budget, Option, TrainingError, decide, notice, warn
from tellwhy.core.budget import ladder
from tellwhy.fitted.base import Placed, Rows
from tellwhy.fitted.base.gates import Bernoulli
from tellwhy.fitted.methods.auroc import Auroc
from tellwhy.fitted.methods.calibration import calibration, platt_scaling
from tellwhy.fitted.methods.fixed import FixedMasks
from tellwhy.fitted.methods.mil import learn_places, train_scorer, usual_size
from tellwhy.fitted.methods.selection.flips import search_by_flips, train_by_flips
from tellwhy.fitted.methods.selection.model import Preset, Selecting, Selection, under_ceiling
from tellwhy.fitted.methods.selection.size_control import EachRow, OnAverage, Penalty, Size
from tellwhy.fitted.methods.sizing import SizeRule
from tellwhy.fitted.methods.surrogate import for_distillation, out_of_fold, train_surrogate, train_whole
from tellwhy.fitted.networks.mil import UnitScorer
from tellwhy.fitted.training.plan import TrainingContext

UNIT_GAINS = (0.02, 0.006, 0.002)
"""With no budget: the shares of the whole input's gain that a unit must add to be kept, tried in turn."""
PAPER_UNIT_GAINS = (0.3, 0.1, 0.05, *UNIT_GAINS)
"""The paper's rule allows more loss, so its search starts from smaller selections."""
_CHANCE_IS_KNOWN = 0.65
"""Where a guess may reach a higher AUROC than this, the validation rows are too few to call a fit a failure."""
_SHARES = (1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 80)


class KeptEverything(TrainingError):
    """The penalty was too weak to hide anything."""


def fit_selection(
    model: Selection, preset: Preset, budget: Budget, training: TrainingContext, size: Size | None = None
) -> None:
    """Train, and settle ``model.tuning``. A given ``size`` replaces the one that the budget implies."""
    preset = replace(preset, estimator=preset.estimator or training.plan.estimator)
    distillation = training
    if preset.predictor == "first":
        train_surrogate(model.predictor, model.units, model.task, training)
        distillation = for_distillation(model.predictor, model.units, model.task, training)
        if isinstance(model.selector, Placed):
            focus = None if budget.amount is None else budget.amount.ceiling(model.units.count or 1)
            FixedMasks(model.predictor, model.units, model.task, distillation, focus).start(model.selector)
    elif preset.predictor == "joint" and training.plan.warm_start:
        train_whole(model.predictor, model.units, model.task, training)
    model.selector.follow(model.predictor)
    if budget.amount is not None or (size is not None and not size.ranks):
        size = size or (OnAverage(budget.mean) if budget.mean else EachRow(budget.keep))
        train_selector(model, preset, size, distillation)
        model.tuning = {"keep": str(budget.keep)} if budget.keep else {}
        if budget.mean:
            _meet_mean(model, budget, training)
        elif not size.ranks:
            model.tuning["threshold"] = 0.0
        _refuse_collapse(model, budget, training)
        return
    reference = copy.deepcopy(model.predictor)
    if preset.predictor != "first" and not training.plan.warm_start:
        train_whole(reference, model.units, model.task, training)
    whole = training.over(training.val, lambda batch: reference(batch.x, model.units.present(batch.x)).float())
    rule = SizeRule(model.task, training.val, whole, budget.tolerance)
    searchable = size is None and training.plan.cheap and type(model.gate) is Bernoulli
    if not (searchable and search_penalty(model, preset, rule, distillation)):
        train_selector(model, preset, size or EachRow(None), distillation)
        _choose_ceiling(model, rule, training)


def fit_by_scores(model: Selection, scorer: UnitScorer, budget: Budget, training: TrainingContext) -> None:
    """For a predictor whose own scores of the units are the selector."""
    train_scorer(scorer, model.task, training, "predictor", None)
    count = model.units.count or 1
    model.tuning = {"keep": str(budget.keep)} if budget.keep else {}
    if places := learn_places(scorer, training):
        model.tuning["places"] = places
        notice(f"Where {model.units.plural} score nearly alike, those at the finding's usual places are preferred.")
    if budget.mean:
        _meet_mean(model, budget, training)
    elif budget.tolerance is not None:
        rule = SizeRule(
            model.task, training.val, training.over(training.val, lambda b: model.full(b.x)), budget.tolerance
        )
        _choose_ceiling(model, rule, training, calibrated=True)
    elif budget.keep is None:
        model.tuning["keep"] = str(usual_size(count))
    calibrate(model, training)


def calibrate(model: Selection, training: TrainingContext) -> None:
    """Fit the scale and the biases of the logits from the evidence."""
    model.tuning.pop("calibration", None)
    model.tuning["calibration"] = list(calibration(lambda batch: model(batch.x).output, training))


def rescue_predictions(model: Selection, training: TrainingContext, threshold: float | None, strict: bool) -> None:
    """Recalibrate a model that ranks the rows well and yet gives them all one class. A predictor that learnt on larger
    masks than the evidence can do that. If ``strict``, one that cannot rank them either is an error.
    """
    val = training.val.sample(5000)
    output = training.over(val, lambda batch: model(batch.x).output)
    is_one_class = len(set(decide(model.task.mean(output).numpy(), threshold))) == 1
    auroc = Auroc.of(output, val)
    if strict and not auroc.beats_chance and auroc.chance < _CHANCE_IS_KNOWN:
        raise TrainingError(
            f"The evidence predicts no better than a guess: its AUROC on validation rows is {auroc}. Keep more, with a "
            f"lower {Option('penalty')} or a larger {Option('keep')}, or give more {Option('epochs')}."
        )
    if is_one_class and auroc.beats_chance:
        calibrate(model, training)
        notice(
            f"Every validation row got the same class, although their AUROC is {auroc}. So the predictions from the "
            "evidence are recalibrated."
        )


def _flips(model: Selection, preset: Preset, training: TrainingContext) -> bool:
    return training.plan.cheap and preset.predictor == "first" and type(model.gate) is Bernoulli


def train_selector(model: Selection, preset: Preset, size: Size, training: TrainingContext) -> None:
    if _flips(model, preset, training):
        train_by_flips(model, size, training)
        return
    control = copy.deepcopy(model.predictor) if preset.control else None
    schedule = training.plan.selector if preset.predictor == "first" else training.plan.joint
    # Algorithm 1 runs its full length: picking an epoch by the selector's loss would let it steer the predictor.
    val = None if preset.predictor == "beside" else training.val
    stage = "selector" if preset.predictor == "first" else "selector and predictor"
    with out_of_fold(model):
        training.loop(stage, Selecting(model, preset, size, control), training.train, val, schedule)


def search_penalty(model: Selection, preset: Preset, rule: SizeRule, training: TrainingContext) -> bool:
    """Lower λ until the rule accepts the selection, and say whether it ever does."""
    if _flips(model, preset, training):
        return search_by_flips(model, rule, training)
    start = copy.deepcopy(model.state_dict())
    for unit_gain in UNIT_GAINS if rule.tolerance is None else PAPER_UNIT_GAINS:
        weight = unit_gain * rule.gain * (model.units.count or 1)
        train_selector(model, preset, Penalty(weight), training)
        model.tuning = {"threshold": 0.0, "least": 1, "penalty": weight}
        if rule.accepts(training.over(training.val, lambda batch: model(batch.x).output)):
            return True
        model.load_state_dict(start)
    model.tuning = {}
    return False


def _scores(model: Selection, rows: Rows, training: TrainingContext) -> tuple[Tensor, Tensor]:
    scores = training.over(rows, lambda batch: model.scores(batch.x, model.units.present(batch.x)))
    return scores, training.over(rows, lambda batch: model.units.present(batch.x))


def _meet_mean(model: Selection, budget: Budget, training: TrainingContext) -> None:
    """Set the threshold at which validation rows keep the asked-for average.

    A gate that feeds its decisions back scores differently at each threshold, so this repeats until the threshold
    settles.
    """
    assert budget.mean is not None
    rows = training.val.sample(5000) if len(training.val) >= 100 else training.train.sample(5000)
    model.tuning |= {"threshold": 0.0, "least": 1}
    last = None
    for attempt in range(8):
        scores, present = _scores(model, rows, training)
        allowed = under_ceiling(scores, present, budget.keep)
        threshold = OnAverage(budget.mean).threshold(scores, present, allowed)
        settled = last is not None and torch.equal(scores, last)
        model.tuning["threshold"] = threshold if settled or not attempt else (threshold + model.tuning["threshold"]) / 2
        if settled:
            return
        last = scores


def _choose_ceiling(model: Selection, rule: SizeRule, training: TrainingContext, calibrated: bool = False) -> None:
    count = model.units.count
    sizes = ladder(count) if count else [*_SHARES, 100]

    def amount(size: int) -> Amount:
        return Amount(size, False) if count else Amount(size / 100, True)

    def output_at(size: int) -> Tensor:
        output = training.over(training.val, lambda batch: model(batch.x, amount(size)).output)
        scale, bias = platt_scaling(output, training.val) if calibrated else (1.0, [0.0])
        return scale * output + torch.tensor(bias)

    chosen = rule.smallest(sizes, output_at)
    if chosen is None or (chosen == sizes[-1] and len(sizes) > 1):
        warn(
            f"No smaller selection kept the full-input score, so all {model.units.plural} are evidence. Give "
            f"{Option('keep')}."
        )
    model.tuning["keep"] = str(amount(chosen or sizes[-1]))


def _refuse_collapse(model: Selection, budget: Budget, training: TrainingContext) -> None:
    rows = training.val.sample(2000)
    kept = training.over(rows, lambda batch: model(batch.x).mask.sum(-1))
    units = training.over(rows, lambda batch: model.units.present(batch.x).sum(-1))
    if (kept == 0).float().mean() > 0.99:
        raise TrainingError(
            f"The selector collapsed: it keeps no {model.units.plural}. Lower {Option('penalty')}, or give "
            f"{Option('keep')} in its place."
        )
    if budget.amount is None and kept.sum() >= 0.99 * units.sum():
        raise KeptEverything(
            f"The selector collapsed: it keeps all {model.units.plural}. Raise {Option('penalty')}, or give "
            f"{Option('keep')} in its place."
        )
