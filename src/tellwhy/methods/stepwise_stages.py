"""The stages that fit a ``Stepwise`` model: predictor, policy, when to stop, and where a fixed mask does better."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from tellwhy.core.budget import Amount, Budget
from tellwhy.core.gates import Bernoulli
from tellwhy.core.network import Network
from tellwhy.core.notices import notice, warn
from tellwhy.core.rows import Batch, Rows
from tellwhy.methods.fixed import FixedMasks
from tellwhy.methods.plan import Course
from tellwhy.methods.policies import EndToEnd
from tellwhy.methods.reader import aimed_at_whole, train_reader
from tellwhy.methods.selection import PRESETS, Selection
from tellwhy.methods.selection_stages import search_penalty
from tellwhy.methods.sizing import SizeRule, ladder
from tellwhy.methods.stepwise import Stepwise, rounds
from tellwhy.methods.table_policies import Imitation, Lookahead

_BINS = 24
_LOST_BY_STOPPING = 0.004
"""The share of the whole input's gain that stopping early may cost."""
_MOST_SINGLE_STEPS = 32


def fit_stepwise(model: Stepwise, budget: Budget, course: Course, new_selector: Callable[[], Network]) -> None:
    count = model.units.count or 1
    train_reader(model.predictor, model.units, model.task, course)
    aimed = aimed_at_whole(model.predictor, model.units, model.task, course)
    rule = SizeRule(model.task, course.val, model.task.output(aimed.val.y), budget.tolerance)
    size = _ceiling(budget, count)
    fixed = FixedMasks(model.predictor, model.units, model.task, aimed, size)
    fixed.start(model.policy)
    if size is None:
        enough = rule.smallest(ladder(count), lambda k: _under(model, fixed.of_size(k), course)) or count
        if not (course.plan.cheap and _imitate(model, new_selector(), rule, aimed, enough)):
            _train_policy(model, enough, rule, aimed)
            _prefer_fixed(model, fixed, rule, course)
            size = rule.smallest(ladder(enough), lambda k: _outputs(model, course, k)) or enough
            model.tuning["ends"] = [*(end for end in model.tuning["ends"] if end < size), size]
            if size == count > 1:
                warn(f"No smaller selection kept the full-input score, so a row may keep all {model.units.plural}.")
    else:
        _train_policy(model, size, rule, aimed)
    model.tuning.pop("fixed", None)
    if size is not None:
        _learn_to_stop(model, budget, rule, aimed)
    _prefer_fixed(model, fixed, rule, course, spare_own=size is None or budget.mean is not None)
    if str(model.tuning["ends"][-1]) in model.tuning["fixed"]:
        notice(
            f"On validation rows one set of {model.units.plural} did better than choosing row by row, so all rows keep it."
        )


def _ceiling(budget: Budget, count: int) -> int | None:
    if budget.keep is not None:
        return budget.keep.ceiling(count)
    return None if budget.mean is None else min(count, math.ceil(1.5 * budget.mean.of(count)))


def _outputs(model: Stepwise, course: Course, size: int | None = None) -> Tensor:
    return course.over(course.val, lambda batch: model(batch.x, None if size is None else Amount(size, False)).output)


def _under(model: Stepwise, units: list[int], course: Course) -> Tensor:
    def read(batch: Batch) -> Tensor:
        mask = torch.zeros_like(model.units.present(batch.x))
        mask[:, units] = 1
        return model.read(batch.x, mask)

    return course.over(course.val, read)


def _train_policy(model: Stepwise, size: int, rule: SizeRule, course: Course) -> None:
    plan = course.plan
    model.tuning = {"ends": rounds(size, plan.rounds)}
    objective = Lookahead(model, rule.gain) if plan.cheap and size <= plan.rounds else EndToEnd(model)
    course.loop("policy", objective, course.train, course.val, plan.selector)


def _imitate(model: Stepwise, selector: Network, rule: SizeRule, course: Course, to_beat: int) -> bool:
    """Follow a REAL-X selector. That finds which units matter to which rows, but fails where it takes a look to know."""
    teacher = Selection(model.units, model.task, model.predictor, selector, Bernoulli()).to(course.loop.device)
    if not search_penalty(teacher, replace(PRESETS["realx"], estimator=course.plan.estimator), rule, course):
        return False

    def taught(rows: Rows) -> Rows:
        return rows.aimed_at(course.over(rows, lambda batch: teacher(batch.x).mask))

    most = min(model.units.count or 1, _MOST_SINGLE_STEPS)
    model.tuning = {"ends": rounds(most, most), "floor": 0.0}
    course.loop("policy by imitation", Imitation(model), taught(course.train), taught(course.val), course.plan.selector)
    kept = course.over(course.val, lambda batch: model(batch.x).mask.sum(1))
    return rule.accepts(_outputs(model, course)) and float(kept.mean()) <= to_beat + 0.5


def _learn_to_stop(model: Stepwise, budget: Budget, rule: SizeRule, course: Course) -> None:
    """A row stops where rows about as certain, after as many rounds, hardly changed afterwards."""
    ends, task = model.tuning["ends"], model.task
    if len(ends) == 1:
        return
    rows = course.train.sample(4000 if course.plan.cheap else 1500)
    paths = course.over(rows, lambda batch: torch.stack([step.output for step in model.walk(batch.x)][1:], 1))
    change = task.divergence(paths, task.mean(paths[:, -1:]))
    bins = min(_BINS, max(2, len(rows) // 30))
    edges, members, worth = [], [], []
    for index, end in enumerate(ends[:-1]):
        certainty = model.certainty(paths[:, index])
        edges.append(certainty.quantile(torch.arange(1, bins) / bins))
        members.append((certainty[:, None] > edges[-1]).sum(1))
        total = torch.zeros(bins).index_add(0, members[-1], change[:, index])
        seen = members[-1].bincount(minlength=bins)
        # One imaginary typical row in each bin, so that a nearly empty bin cannot look settled by luck.
        worth.append((total + change[:, index].mean()) / (seen + 1) / (ends[-1] - end))
    worths, member = torch.stack(worth), torch.stack(members, 1)
    for price in [-1.0, *worths.flatten().sort().values.tolist()]:
        settled = worths <= price
        stops = torch.cat([settled.T.gather(0, member), torch.ones(len(rows), 1, dtype=torch.bool)], 1).int().argmax(1)
        if budget.mean is None and change.gather(1, stops[:, None]).mean() > _LOST_BY_STOPPING * rule.gain:
            return
        model.tuning |= {"edges": torch.stack(edges).tolist(), "settled": settled.tolist()}
        if budget.mean and torch.tensor(ends)[stops].float().mean() <= budget.mean.of(model.units.count or 1):
            return


def _prefer_fixed(model: Stepwise, fixed: FixedMasks, rule: SizeRule, course: Course, spare_own: bool = False) -> None:
    """At each size, keep the policy only if it beats the best fixed mask on validation rows.

    Closeness to the full-input prediction decides, being far less noisy than the labels. Sizes between those tried follow
    the next one up.
    """
    own, chosen, done = model.tuning["ends"][-1], {}, 0
    for size in ladder(own):
        if size < own or not spare_own:
            if (
                rule.drift(_under(model, fixed.of_size(size), course))
                < rule.drift(_outputs(model, course, size)) - 1e-6
            ):
                chosen |= {str(k): fixed.of_size(k) for k in range(done + 1, size + 1)}
        done = size
    model.tuning["fixed"] = chosen
