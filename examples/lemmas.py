"""Build, by hand, the two cheats that Jethani et al. (2021) prove possible, and let the audit catch them.

    python examples/lemmas.py

In both, the label depends on the last two of ten columns, and the "evidence" never includes either.
"""

from itertools import combinations

import numpy as np

import tellwhy

ROWS, COLUMNS = 3000, 10
rng = np.random.default_rng(0)
x = rng.standard_normal((ROWS, COLUMNS))
split = np.where(np.arange(ROWS) < 2000, "train", "test")


def audit(masks, y):
    findings = tellwhy.audit(x, y=y, masks={"cheat": masks}, split=split)["explanations"]["cheat"]
    print(f"  The kept values alone give {findings['evaluated']['accuracy']['value']:.0%}.")
    print(f"  Leak test: {findings['verdicts']['mask_leak']}. {findings['reasons']['mask_leak']}")


# Lemma 1. Where the class is a function of the input, one kept column is enough: keep column k to say "class k".
quadrant = 2 * (x[:, -1] > 0) + (x[:, -2] > 0)
masks = np.eye(COLUMNS, dtype=bool)[quadrant]
print(f"Lemma 1: one column's position gives an accuracy of {np.mean(masks.argmax(1) == quadrant):.0%}.")
audit(masks, quadrant)

# Lemma 2. Masks of at most J among D columns number C(D, 0) + ... + C(D, J), and each can stand for one probability.
# Two of the eight useless columns make 1 + 8 + 28 = 37 code words.
chance = 1 / (1 + np.exp(-2 * (x[:, -1] + x[:, -2])))
words = np.array([np.isin(range(COLUMNS), kept) for size in range(3) for kept in combinations(range(8), size)])
meanings = np.linspace(0, 1, len(words))
masks = words[np.abs(chance[:, None] - meanings).argmin(1)]
decoded = meanings[(masks[:, None] == words).all(2).argmax(1)]
print(f"Lemma 2: two columns' positions give every probability to within {np.abs(decoded - chance).max():.3f}.")
audit(masks, rng.random(ROWS) < chance)
