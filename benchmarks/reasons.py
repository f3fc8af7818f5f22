"""Suggested changes for a boosted model, beside DiCE's.

python benchmarks/reasons.py

VALIDATE=1 uses validation rows in place of test rows. It needs dice-ml. Tables' reasons are in table_reasons.py.
"""

import logging
import os
import warnings

import numpy as np
import pandas as pd
from harness import DATA, show, timed
from xgboost import XGBClassifier

import tellwhy

SPLIT = "val" if os.environ.get("VALIDATE") else "test"
ROWS = int(os.environ.get("ROWS", 0))
TARGETS = {"credit": "default", "adult": "income"}


def boosted(name):
    """The model; a background; and rows of the rarer predicted class. Text is coded."""
    frame = pd.read_csv(DATA / "tables" / f"{name}.csv.gz")
    y, x = pd.factorize(frame[TARGETS[name]], sort=True)[0], frame.drop(columns=[TARGETS[name], "split"])
    coded = [column for column in x if x[column].dtype.kind == "O"]
    x = x.assign(**{column: pd.factorize(x[column].fillna("?"), sort=True)[0] for column in coded}).astype(float)
    train = np.flatnonzero(frame["split"] == "train")
    train, val = (train, frame["split"] == "val") if "val" in set(frame["split"]) else (train[:-5000], train[-5000:])
    trees = XGBClassifier(n_jobs=1, max_depth=4, learning_rate=0.1, n_estimators=100).fit(x.iloc[train], y[train])
    rows = x[frame["split"] == "test"] if SPLIT == "test" else x.loc[val]
    return trees, x.iloc[train[::2]], rows[trees.predict(rows) == 1][: ROWS or 500], coded


def change():
    import dice_ml

    for name in TARGETS:
        trees, background, rows, coded = boosted(name)
        with timed() as clock:
            changes = [one["change"] for one in tellwhy.explain(rows[:200], trees, background=background, change=True)]
        edited = rows[:200].copy()
        for at, one in enumerate(changes):
            for edit in one["edits"] if one else ():
                edited.iloc[at, edited.columns.get_loc(edit["unit"])] = edit["to"]
        found, sizes = np.array([one is not None for one in changes]), (edited != rows[:200]).sum(axis=1).to_numpy()
        valid = (trees.predict(edited)[found] == 0).mean()
        show(name, found=found.mean(), valid=valid, edits=sizes[found].mean(), rows_a_second=len(changes) / clock.cpu)

        class Numeric:
            def predict_proba(self, frame, trees=trees):
                return trees.predict_proba(np.asarray(frame, float))

            def predict(self, frame):
                return self.predict_proba(frame).argmax(1)

        numbers, as_text = [column for column in rows if column not in coded], dict.fromkeys(coded, str)
        known = dice_ml.Data(
            dataframe=background.astype(as_text).assign(y=trees.predict(background)),
            continuous_features=numbers,
            outcome_name="y",
        )
        peer, theirs = dice_ml.Dice(known, dice_ml.Model(Numeric(), backend="sklearn"), method="random"), []
        for at in range(40):
            # Its best: the fewest edits among five valid proposals.
            made = (
                peer.generate_counterfactuals(rows.iloc[[at]].astype(as_text), 5, random_seed=0)
                .cf_examples_list[0]
                .final_cfs_df
            )
            made = made[list(rows)].to_numpy(float)
            theirs.append((made != rows.to_numpy()[at]).sum(1)[trees.predict(made) == 0].min(initial=99))
        theirs = np.array(theirs)
        both = (theirs < 99) & found[:40]
        show(
            "  on 40 rows: ours, DiCE",
            edits=[sizes[:40][both].mean(), theirs[both].mean()],
            dice_found=(theirs < 99).mean(),
        )


if __name__ == "__main__":
    logging.getLogger("tellwhy").setLevel("ERROR")
    warnings.simplefilter("ignore")
    change()
