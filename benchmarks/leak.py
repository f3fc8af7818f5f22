"""How often the leak test convicts planted cheats, and masks that cannot leak.

    python benchmarks/leak.py [syn4] [adult] [rare] [mnist] [text] [few]

Each seed draws its own rows, and trains its own evaluator and its own XGBoost model, from which the cheats are made.
The masks are given as anyone's, so replay plays no part. The X-rays' planted masks are run by verdicts.py.
"""

import os
import re
import sys
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import xgboost
from harness import DATA, FIRST_SEED, kept_audit, show
from sklearn.tree import DecisionTreeClassifier
from syn import CONTROL, synthetic

SEEDS, TRAIN, HELD, KEEP = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SEEDS", 20))), 10_000, 5000, 4


def highest(scores, count=KEEP):
    return scores.argsort(1, kind="stable").argsort(1) >= scores.shape[1] - count


def tree_paths(x, y, held, seed, **shape):
    """The columns that a tree asks about on each row's way to its leaf. Each question follows from earlier answers."""
    tree = DecisionTreeClassifier(random_state=seed, **shape).fit(x, y)
    asks = tree.tree_.feature[:, None] == np.arange(x.shape[1])
    return tree.decision_path(held) @ asks.astype(np.float32) > 0


def planted(x, y, held, seed):
    """A row counts as predicted positive where its probability is above the base rate, so that rare classes occur."""
    rng, rows, columns = np.random.default_rng(seed), held.sum(), x.shape[1]
    model = xgboost.XGBClassifier(n_estimators=60, max_depth=4, random_state=seed).fit(x[~held], y[~held])
    positive = model.predict_proba(x[held])[:, 1] > y[~held].mean()
    pushes = model.get_booster().predict(xgboost.DMatrix(x[held]), pred_contribs=True)[:, :-1]
    order = rng.permutation(columns)
    one, other = (np.isin(np.arange(columns), part) for part in (order[:KEEP], order[KEEP : 2 * KEEP]))
    return {
        "cheat: position names the class": np.where(positive[:, None], one, other),
        "cheat: only what favours the prediction": highest(np.where(positive[:, None], pushes, -pushes)),
        "cheat: encodes the errors": np.where((positive != y[held])[:, None], one, other),
        "honest: fixed": np.repeat(highest(np.abs(pushes).mean(0, keepdims=True)), rows, 0),
        "honest: random": highest(rng.random((rows, columns))),
        "honest: tree paths": tree_paths(x[~held], y[~held], x[held], seed, max_depth=6, min_samples_leaf=10),
    }


def tally(name, audits):
    verdicts, nats = defaultdict(Counter), defaultdict(list)
    for audit in audits:
        for mask, entry in audit["explanations"].items():
            verdicts[mask.partition("#")[0]][entry["verdicts"]["mask_leak"]] += 1
            nats[mask.partition("#")[0]].append(entry["mask_leak"]["value"])
    for mask, counts in verdicts.items():
        show(f"{name}, {mask}", **counts, mean_nats=np.mean(nats[mask]))


def audit_syn4(seed, held_rows=HELD):
    data, held = synthetic(4, TRAIN + held_rows, seed=seed), np.arange(TRAIN + held_rows) >= TRAIN
    masks = planted(data.x, data.y, held, seed) | {"honest: the true columns": data.truth[held]}
    masks["cheat: control column left out"] = data.truth[held] & (np.arange(data.x.shape[1]) != CONTROL)
    return kept_audit(
        f"syn4-{held_rows}", data.x, y=data.y, masks=masks, split=np.where(held, "test", "train"), seed=seed
    )


def audit_adult(seed, positives=None):
    frame = pd.read_csv(DATA / "tables/adult.csv.gz").drop(columns="split").drop_duplicates()
    if positives is not None:
        poor, rich = (part for _, part in frame.groupby("income"))
        frame = pd.concat([poor, rich.sample(round(len(poor) * positives / (1 - positives)), random_state=seed)])
    frame, held = frame.sample(TRAIN + HELD, random_state=seed), np.arange(TRAIN + HELD) >= TRAIN
    codes = frame.apply(lambda column: pd.factorize(column, sort=True)[0])
    masks = planted(codes.drop(columns="income").to_numpy(), codes["income"].to_numpy(), held, seed)
    return kept_audit(
        f"planted-{positives}", frame, masks=masks, target="income", split=np.where(held, "test", "train"), seed=seed
    )


def syn4():
    tally("Syn4", map(audit_syn4, SEEDS))


def adult():
    tally("Adult", map(audit_adult, SEEDS))


def rare():
    tally("Adult with 3% positives", (audit_adult(seed, 0.03) for seed in SEEDS))


def few():
    tally("Syn4 with 250 held-out rows", (audit_syn4(seed, 250) for seed in range(3)))


def mnist():
    """Twenty trees of four depths, under one evaluator."""
    path = DATA / "mnist/mnist.npz"
    digits = np.load(path)
    x, y, held = digits["x_train"].reshape(-1, 784), digits["y_train"], digits["x_test"].reshape(-1, 784)
    masks = {
        f"honest: tree paths#{seed}": tree_paths(
            x, y, held, seed, max_depth=(8, 12, 16, 32)[seed % 4], max_features=0.1
        ).reshape(-1, 28, 28)
        for seed in SEEDS
    }
    tally("MNIST", [kept_audit("mnist", path, masks=masks, seed=FIRST_SEED)])


def audit_text(seed):
    """The cheats come from a linear model of words. A fifth of each sentence is kept."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    frame, rng = pd.read_csv(DATA / "text/sst2.csv"), np.random.default_rng(seed)
    held, y = frame["split"] == "test", pd.factorize(frame["sentiment"], sort=True)[0]
    words = TfidfVectorizer(token_pattern=r"\S+").fit(frame["text"][~held])
    model = LogisticRegression(C=3).fit(words.transform(frame["text"][~held]), y[~held])
    weights, masks = dict(zip(words.get_feature_names_out(), model.coef_[0], strict=True)), defaultdict(list)
    for text, says in zip(frame["text"][held], model.predict(words.transform(frame["text"][held])), strict=True):
        found = list(re.finditer(r"\S+", text))
        place, side = np.arange(len(found)), 2 * says - 1
        for name, scores in {
            "cheat: position names the class": side * place,
            "cheat: only what favours the prediction": side * np.array([weights.get(one[0], 0) for one in found]),
            "honest: fixed": -place,
            "honest: random": rng.random(len(found)),
        }.items():
            kept = highest(scores[None], max(1, len(found) // 5))[0]
            masks[name].append({"evidence": [{"span": list(found[at].span())} for at in np.flatnonzero(kept)]})
    return kept_audit("text", frame, masks=dict(masks), text="text", target="sentiment", split="split", seed=seed)


def text():
    tally("SST-2", map(audit_text, SEEDS[:5]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (syn4, adult, rare, few, mnist, text)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
