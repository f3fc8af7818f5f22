"""The synthetic sets, where each row's true evidence is known. No budget is given.

    python benchmarks/synthetic.py [realx] [stepwise] [simple] [wide] [evaluator]

Each seed draws its own 10,000 rows to fit on, validation included, and 10,000 others to score.
SEEDS=1 runs only the first.
"""

import os
import sys

import numpy as np
import torch
from harness import show, timed
from syn import CONTROL, probability, synthetic

import tellwhy
from tellwhy.audits.context import AuditContext
from tellwhy.audits.evaluator import Evaluator
from tellwhy.audits.scores import Scorer
from tellwhy.core.intervals import Resampler
from tellwhy.data.request import Request
from tellwhy.data.splits import TEST
from tellwhy.fitted.pipeline import prepare, training_contexts
from tellwhy.options import Settings

ROWS = 10_000


def recovery(masks, truth):
    """The mean over rows of the true positive and false discovery rates, and how often the control column is kept."""
    found = (masks & truth).sum(1)
    return {
        "tpr": 100 * np.mean(found / truth.sum(1)),
        "fdr": 100 * np.mean(1 - found / masks.sum(1).clip(1)),
        "control": 100 * masks[:, CONTROL].mean(),
    }


def run(method, number, seed, columns=11):
    train, test = (synthetic(number, ROWS, columns, 2 * seed + part) for part in (0, 1))
    with timed() as clock:
        model = tellwhy.fit(train.x, train.y, method=method, holdout=0, seed=seed)
    return recovery(model.explain(test.x).masks(), test.truth) | {"cpu": clock.cpu}


def over_seeds(method, number, seeds, columns=11):
    runs = [run(method, number, seed, columns) for seed in seeds[: int(os.environ.get("SEEDS", len(seeds)))]]
    each = {key: [found[key] for found in runs] for key in runs[0]}
    medians = {key: np.median(values) for key, values in each.items()}
    show(f"{method}, Syn{number}, {columns} columns", **medians, each=each)


def realx():
    for number in (4, 5, 6):
        over_seeds("realx", number, range(3))


def stepwise():
    for number in (4, 5, 6):
        over_seeds("stepwise", number, range(5))


def simple():
    for number in (1, 2, 3):
        over_seeds("stepwise", number, range(3))


def wide():
    over_seeds("stepwise", 4, range(3), columns=100)


def evaluator(rows=1000, draws=2000):
    """The audit's evaluator against the true F(y | kept values), found by drawing the hidden columns anew."""
    data = synthetic(4, ROWS + rows)
    prepared = prepare(
        Request.parse(
            Settings, data.x, data.y, None, {"split": np.where(np.arange(len(data.y)) < ROWS, "train", "test")}
        )
    )
    factory = prepared.factory
    (training,) = training_contexts(prepared, factory, None)
    held = prepared.data.rows(
        prepared.inputs, prepared.training_targets[0], prepared.parts == TEST, prepared.data.groups()
    )
    scorer = Scorer(factory.task(2), held.y, Resampler(held.groups))
    reader = Evaluator(
        AuditContext(training, held, factory.units, factory.task(2), scorer), factory.predictor, focus=0.4
    )
    rng, x = np.random.default_rng(0), data.x[held.index]
    for name, masks in {"half": rng.random(x.shape) < 0.5, "true": data.truth[held.index]}.items():
        truth = probability(4, np.where(masks, x, rng.standard_normal((draws, 1, x.shape[1])))).mean(0)
        found = reader.read(torch.from_numpy(masks).float()).labels[0].softmax(1)[:, 1].numpy()
        show(f"evaluator, {name} masks", mean_error=np.abs(found - truth).mean())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (realx, stepwise, simple, wide, evaluator)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
