"""A small table of borrowers, and models of it whose reasons are known."""

from functools import cache

import numpy as np
import pandas as pd

import tellwhy


def _borrowers(count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "late": rng.poisson(1, count),
            "income": rng.normal(50, 15, count).round(1),
            "sex": rng.choice(["Male", "Female"], count),
            "contract": rng.choice(["Two year", "One year", "=Monthly"], count),
            "unused": rng.normal(size=count).round(2),
            "plan": rng.choice(["basic", "gold", "plus"], count),
        },
        index=[f"A-{at}" for at in range(count)],
    )
    return pd.get_dummies(frame, columns=["plan"], dtype=int)


BACKGROUND, NEW = _borrowers(500, 0), _borrowers(60, 1)


def risk(rows):
    odds = 1.2 * rows["late"] - 0.05 * rows["income"] + 1.5 * rows["plan_basic"] - 2 * (rows["contract"] == "Two year")
    odds += 1e-5 * (rows["sex"] == "Male")  # A page has only the columns that the model reads.
    return 1 / (1 + np.exp(-(odds + 0.8).to_numpy(float)))


def score(rows):
    return (680.5 - 20 * rows["late"] + 0.3 * rows["income"]).to_numpy(float)


@cache
def explained():
    """Customers' ids are numbers, some of which are also other rows' numbers."""
    rows = NEW.assign(customer=range(40, 100))
    background = BACKGROUND.assign(customer=0)
    return tellwhy.explain(rows, risk, background=background, classes="good,bad", id="customer", keep=2, calls=2000)
