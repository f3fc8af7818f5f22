"""The stages that fit a ``Stepwise`` model: predictor, policy, the choice against a fixed mask, and when to stop."""

import copy
import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from tellwhy.core import Amount, Budget, warn
from tellwhy.core.budget import ladder
from tellwhy.fitted.base import Batch, Network
from tellwhy.fitted.base.gates import Bernoulli
from tellwhy.fitted.methods.fixed import FixedMasks
from tellwhy.fitted.methods.selection.flips import search_by_flips
from tellwhy.fitted.methods.selection.model import Selection
from tellwhy.fitted.methods.sizing import SizeRule
from tellwhy.fitted.methods.stepwise.model import Stepwise, rounds
from tellwhy.fitted.methods.stepwise.policies import FineTuning, Imitation, JointTraining
from tellwhy.fitted.methods.surrogate import for_distillation, train_surrogate
from tellwhy.fitted.training.plan import TrainingContext

_BINS = 24
_MOST_SINGLE_STEPS = 32
_LEAST_USE = 0.03
"""A unit that the imitated selector keeps for a smaller share of the rows is taken for its noise."""
_FLOORS = (-4.0, -2.0, 0.0)
"""Log-odds that the imitated selector keeps a unit, above which it is revealed. The lowest is tried first: a policy
cannot see whether a hidden unit matters in this row, so it should reveal any that is likely to."""


def fit_stepwise(
    model: Stepwise, budget: Budget, training: TrainingContext, new_selector: Callable[[], Network]
) -> None:
    count = model.units.count or 1
    softened = train_surrogate(model.predictor, model.units, model.task, training)
    distillation = for_distillation(model.predictor, model.units, model.task, training)
    rule = SizeRule(model.task, training.val, model.task.output(distillation.val.y), budget.tolerance)
    model.policy.follow(model.predictor)
    size = _ceiling(budget, count)
    fixed = FixedMasks(model.predictor, model.units, model.task, distillation, size)
    most = size or rule.smallest(ladder(count), lambda k: _under(model, fixed.of_size(k), training)) or count
    if training.plan.cheap and _imitate(model, new_selector(), budget, rule, distillation, most):
        _prefer_fixed(model, fixed, rule, training)
        return
    _train_jointly(model, fixed, most, softened)
    if model.units.padded and budget.keep:
        model.tuning["keep"] = str(budget.keep)
    _prefer_fixed(model, fixed, rule, training)
    if size is None:
        size = rule.smallest(ladder(most), lambda k: _outputs(model, training, k)) or most
        model.tuning["ends"] = [*(end for end in model.tuning["ends"] if end < size), size]
        if size == count > 1:
            warn(f"No smaller selection kept the full-input score, so a row may keep all {model.units.plural}.")
    plan = training.plan
    training.loop(
        "practice", FineTuning(model, plan.whole), softened.train, softened.val, plan.fine_tuning or plan.joint
    )
    _prefer_fixed(model, fixed, rule, training)
    _learn_to_stop(model, budget, rule, distillation)


def _ceiling(budget: Budget, count: int) -> int | None:
    if budget.keep is not None:
        return budget.keep.ceiling(count)
    return None if budget.mean is None else min(count, math.ceil(1.5 * budget.mean.of(count)))


def _outputs(model: Stepwise, training: TrainingContext, size: int | None = None) -> Tensor:
    return training.over(
        training.val, lambda batch: model(batch.x, None if size is None else Amount(size, False)).output
    )


def _under(model: Stepwise, units: list[int], training: TrainingContext) -> Tensor:
    def read(batch: Batch) -> Tensor:
        mask = torch.zeros_like(model.units.present(batch.x))
        mask[:, units] = 1
        return model.read(batch.x, mask)

    return training.over(training.val, read)


def _train_jointly(model: Stepwise, fixed: FixedMasks, size: int, training: TrainingContext) -> None:
    plan = training.plan
    model.tuning = {"ends": rounds(size, plan.rounds)}
    fixed.start(model.policy)
    objective = JointTraining(model, plan.whole, fixed.of_size(size))
    training.loop("policy and predictor", objective, training.train, training.val, plan.paths or plan.joint)


def _kept(model: Stepwise, training: TrainingContext) -> Tensor:
    rows = training.val.sample(5000) if len(training.val) >= 500 else training.train.sample(2000)
    return training.over(rows, lambda batch: model(batch.x).mask.sum(1))


def _imitate(
    model: Stepwise, selector: Network, budget: Budget, rule: SizeRule, training: TrainingContext, to_beat: int
) -> bool:
    """Follow a simple REAL-X selector, and say whether that kept enough, in at most ``to_beat`` units on average.

    It finds which units matter to which rows, but fails where that depends on their own values. Then the policy is
    restored.
    """
    teacher = Selection(model.units, model.task, model.predictor, selector, Bernoulli()).to(training.loop.device)
    selector.follow(model.predictor)
    if not search_by_flips(teacher, rule, training, only_simple=True):
        return False
    masks = training.over(training.train, lambda batch: teacher(batch.x).mask)
    taught = training.train.with_targets(masks * (masks.mean(0) >= _LEAST_USE))
    sizes = taught.y.sum(1)
    most = to_beat if budget.keep else max(to_beat, int(sizes[:100_000].quantile(0.995)))
    wanted = budget.mean.of(model.units.count or 1) if budget.mean else to_beat
    if most > _MOST_SINGLE_STEPS or sizes.mean() > wanted + 1:
        return False
    start = copy.deepcopy(model.policy.state_dict())
    model.tuning = {"ends": rounds(most, most)}
    training.loop("policy by imitation", Imitation(model), taught, None, training.plan.selector)
    # Where evidence is unsteady, a selector's own choice of units must be clearly shorter than the fixed one.
    most_kept = 0.7 * to_beat if training.plan.steadiness and not budget.mean else to_beat + 0.5
    for floor in [_floor_for_mean(model, budget.mean, training)] if budget.mean else _FLOORS:
        model.tuning["floor"] = floor
        if rule.accepts(_outputs(model, training)) and _kept(model, training).mean() <= most_kept:
            return True
    model.policy.load_state_dict(start)
    return False


def _floor_for_mean(model: Stepwise, mean: Amount, training: TrainingContext) -> float:
    """The lowest floor at which rows keep no more than ``mean`` on average."""
    low, high = -32.0, 32.0
    for _ in range(14):
        middle = model.tuning["floor"] = (low + high) / 2
        low, high = (
            (low, middle) if _kept(model, training).mean() <= mean.of(model.units.count or 1) else (middle, high)
        )
    return high


def _learn_to_stop(model: Stepwise, budget: Budget, rule: SizeRule, training: TrainingContext) -> None:
    """A row stops where rows about as certain, after as many rounds, hardly changed afterwards."""
    ends, task = model.tuning["ends"], model.task
    if len(ends) == 1:
        return
    rows = training.train.sample(4000 if training.plan.cheap else 1500)
    paths = training.over(rows, lambda batch: torch.stack([step.output for step in model.walk(batch.x)][1:], 1))
    change = task.divergence(paths, task.mean(paths[:, -1:]))
    bins = min(_BINS, max(2, len(rows) // 30))
    edges, members, rates = [], [], []
    for index, end in enumerate(ends[:-1]):
        certainty = model.certainty(paths[:, index])
        edges.append(certainty.quantile(torch.arange(1, bins) / bins))
        members.append(model.bins(certainty, edges[-1]))
        total = torch.zeros(bins).index_add(0, members[-1], change[:, index])
        seen = members[-1].bincount(minlength=bins)
        # One imaginary typical row in each bin, so that a nearly empty bin cannot seem settled by accident.
        rates.append((total + change[:, index].mean()) / (seen + 1) / (ends[-1] - end))
    change_rates, member = torch.stack(rates), torch.stack(members, 1)
    for price in [-1.0, *change_rates.flatten().sort().values.tolist()]:
        settled = change_rates <= price
        stops = torch.cat([settled.T.gather(0, member), torch.ones(len(rows), 1, dtype=torch.bool)], 1).int().argmax(1)
        if budget.mean is None and change.gather(1, stops[:, None]).mean() > training.plan.lost_by_stopping * rule.gain:
            return
        model.tuning |= {"edges": torch.stack(edges).tolist(), "settled": settled.tolist()}
        if budget.mean and torch.tensor(ends)[stops].float().mean() <= budget.mean.of(model.units.count or 1):
            return


def _prefer_fixed(model: Stepwise, fixed: FixedMasks, rule: SizeRule, training: TrainingContext) -> None:
    """At each size, keep the policy only if it beats the best fixed mask on validation rows, by a standard error.

    Closeness to the full-input prediction decides, being far less noisy than the labels. Sizes between those tried
    follow the next one up. A policy with a floor stops by itself, so it also stays wherever it keeps enough.
    """
    chosen: dict[str, list[int]] = {}
    model.tuning["fixed"] = {}
    for done, size in pairwise([0, *ladder(model.most())]):
        outputs = _outputs(model, training, size)
        if "floor" in model.tuning and rule.accepts(outputs):
            break
        if not rule.is_closer(outputs, _under(model, fixed.of_size(size), training), training.plan.steadiness):
            chosen |= {str(k): fixed.of_size(k) for k in range(done + 1, size + 1)}
    model.tuning["fixed"] = chosen
