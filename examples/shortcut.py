"""From finding a shortcut to a model without it: a bright dot in the corner of most sevens.

python examples/shortcut.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import tellwhy

digits, rng = load_digits(), np.random.default_rng(0)
chosen = np.isin(digits.target, [1, 7, 9])
clean, labels = digits.images[chosen] / 16, np.where(digits.target[chosen] == 7, "seven", "other")
clean = np.clip(clean + rng.normal(0, 0.3, clean.shape), 0, 1)
stamped, train = clean.copy(), np.arange(len(clean)) % 2 == 0
stamped[(labels == "seven") & (rng.random(len(clean)) < 0.8), 6:, 6:] = 1


def trained(pictures):
    model = LogisticRegression().fit(pictures[train].reshape(-1, 64), labels[train])
    return lambda batch: model.predict_proba(batch.reshape(-1, 64))


def overview(model, **options):
    return tellwhy.overview(stamped[~train], model, y=labels[~train], calls=20_000, **options)


# 1. Ask what the model relies on, and look at the page.
found = overview(trained(stamped))
found.save("shortcut-overview")
print(found)

# 2. Put the stamp in images of every class alike, so that it tells nothing, and train again.
mended = stamped.copy()
mended[:, 6:, 6:] = np.where(rng.random(len(clean))[:, None, None] < 0.5, 1, clean[:, 6:, 6:])

# 3. Test that one place, in both models.
for name, pictures in ("Before", stamped), ("After", mended):
    (corner,) = overview(trained(pictures), suspect="6,6,2,2")["patterns"]
    print(f"{name}: relied on is {corner['relied_on']}. {corner['sentence']}")
