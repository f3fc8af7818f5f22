"""Small made-up data sets with a known answer."""

import numpy as np
import pandas as pd
from PIL import Image

FILLER = ["the", "film", "was", "a", "plot", "and", "très", "actor", "of", "scene"]


def customers(rows=400, seed=0):
    """``churn`` depends on ``spend`` and ``plan`` alone. There are blanks, a date and a rare category."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "spend": rng.normal(50, 20, rows).round(2),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 80, rows)),
            "region": rng.choice(["north", "south", None], rows),
            "joined": (pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D")).astype(str),
        }
    )
    logit = (frame["spend"] - 50) / 7 + 2 * (frame["plan"] == "basic") - 0.7
    frame["churn"] = np.where(rng.random(rows) < 1 / (1 + np.exp(-logit)), "yes", "no")
    return frame


def squares(rows=120, side=32, seed=0):
    """Noisy uint8 images. Class 1 has a bright square in the upper left quarter, class 0 a dark one."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 2
    pictures = rng.integers(90, 160, (rows, side, side), dtype=np.uint8)
    pictures[:, side // 4 : side // 2, side // 4 : side // 2] = np.where(labels, 240, 10)[:, None, None]
    return pictures, labels


def manifest(folder, rows=60, side=32):
    pictures, labels = squares(rows, side)
    for row, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{row}.png")
    frame = pd.DataFrame({"image": [f"{row}.png" for row in range(rows)], "finding": np.where(labels, "yes", "no")})
    frame["patient"] = np.arange(rows) // 2
    frame["split"] = np.where(frame["patient"] % 3 == 0, "test", "train")
    frame.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def reviews(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 2
    texts = [
        " ".join(rng.permutation([*rng.choice(FILLER, rng.integers(3, 12)), "superb" if label else "awful"]))
        for label in labels
    ]
    return pd.DataFrame({"text": texts, "mood": np.where(labels, "positive", "negative")})


def masks_of(explanations, units):
    (part,) = explanations.targets.values()
    masks = np.zeros((len(part), units), bool)
    masks[part.owners, part.positions] = True
    return masks


def beats(rows=200, samples=80, seed=0):
    """[N, 2, samples] waves, half with a spike in the second channel; their labels; and where each spike is, or -1."""
    rng = np.random.default_rng(seed)
    x = np.sin(np.arange(samples) / 2 + rng.uniform(0, 6, (rows, 2, 1))) + rng.normal(0, 0.1, (rows, 2, samples))
    at = np.where(np.arange(rows) % 2, 10 * rng.integers(samples // 10, size=rows) + 5, -1)
    x[at >= 0, 1, at[at >= 0]] += 8
    return x.astype(np.float32), np.where(at >= 0, "spike", "calm"), at
