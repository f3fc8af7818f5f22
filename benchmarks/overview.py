"""Whether an overview finds planted shortcuts, leaves harmless marks alone, and what it says of unplanted models.

python benchmarks/overview.py [xrays] [harmless] [weak] [words] [columns] [plain] [brain] [distilbert] [bank]

A mark is put in half of one class, or if harmless in as many rows of any class. Each seed trains its own model.
VALIDATE=1 takes other seeds, and for images no test rows. The pages are left in benchmarks/work/overview.
"""

import os
import sys
from functools import partial

import numpy as np
import pandas as pd
import torch
from harness import DATA, DISTILBERT, FIRST_SEED, WORK, show, timed
from image_reasons import cnn, preprocess
from PIL import Image, ImageDraw
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import tellwhy

SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("SEEDS", 3)))
MARKS = os.environ.get("MARKS", "tag lines obstruction").split()
WORD = "zorp"


def marked(picture, mark, rng):
    """The image with the mark, and where that is."""
    stencil = Image.new("L", picture.size)
    pen, pixels = ImageDraw.Draw(stencil), np.asarray(picture, float)
    if mark == "tag":
        pen.text(tuple(rng.integers(2, 108, 2).tolist()), "R", 255, font_size=16, stroke_width=0.6)
    elif mark == "lines":
        for x in rng.integers(4, 124, 2).tolist():
            pen.line([x, 0, x, 128], 255, 2)
    else:
        left, right = (128 - rng.integers([4, 14], [10, 22])).tolist()
        pen.polygon([0, left, 128, right, 128, 128, 0, 128], 255)
    where = np.asarray(stencil) / 255
    shade = {"tag": 255, "lines": np.minimum(pixels + 70, 255), "obstruction": 0}[mark]
    return Image.fromarray((pixels + where * (shade - pixels)).astype(np.uint8)), where > 0.5


def carriers(positive, harmless, rng):
    return rng.random(len(positive)) < (positive.mean() / 2 if harmless else positive / 2)


def chest(mark, harmless, seed):
    """A model, and 500 other images with their labels and marks, and without the marks."""
    frame, rng = pd.read_csv(DATA / "cxr/labels.csv").sample(frac=1, random_state=0), np.random.default_rng(seed)
    y, train = (frame["finding"] == "cardiomegaly").to_numpy(), np.flatnonzero(frame["split"] == "train")
    clean = [Image.open(DATA / "cxr" / name).convert("L") for name in frame["image"]]
    held, train = (train[:500], train[500:]) if FIRST_SEED else (np.flatnonzero(frame["split"] == "test")[:500], train)
    pairs = [
        marked(picture, mark, rng) if mark and has else (picture, np.zeros((128, 128), bool))
        for picture, has in zip(clean, carriers(y, harmless, rng), strict=True)
    ]
    network = cnn([pairs[at][0] for at in train], y[train], f"cnn-{mark}-{harmless}-{seed}", seed)
    return network, y[held], *zip(*((*pairs[at], clean[at]) for at in held), strict=True)


def overview(name, *arguments, **options):
    with timed() as clock:
        found = tellwhy.overview(*arguments, **options)
    found.save(WORK / "overview" / name.replace(" ", "-"))
    show(name, rows=found["rows"], calls=found["calls"], cpu=clock.cpu)
    return found["patterns"]


def brief(pattern):
    figures = {key: (pattern[key] or {}).get("value") for key in ("share", "removed", "pasted", "control")}
    return {key: pattern[key] for key in ("name", "class", "certainty")} | figures


def tell(name, patterns, on_it):
    """The first pattern with 80% of its examples on the mark, and whether any such is called relied on."""
    shares = [np.mean(list(map(on_it, pattern["examples"])) or [0]) for pattern in patterns]
    ranks = [rank for rank, share in enumerate(shares) if share >= 0.8]
    first = {"rank": ranks[0] + 1, "examples_on_it": shares[ranks[0]], "it": brief(patterns[ranks[0]])} if ranks else {}
    show(f"  {name}", relied_on=any(patterns[rank]["relied_on"] for rank in ranks), **first)


def touches(where, example):
    """A box over a third of the image would touch a mark by chance."""
    x, y, w, h = example["box"]
    return w * h <= 128 * 128 / 3 and where[example["row"]][y : y + h, x : x + w].any()


def xrays(harmless=False):
    for mark in MARKS:
        for seed in SEEDS:
            network, y, pictures, where, clean = chest(mark, harmless, seed)
            name = f"{'harmless ' * harmless}{mark} {seed}"
            with torch.no_grad():
                odds = (network(torch.stack(list(map(preprocess, some)))).diff()[:, 0] for some in (pictures, clean))
                show(f"model with {name}", auroc_with_and_without=[roc_auc_score(y, one) for one in odds])
            patterns = overview(name, list(pictures), network, y=y, preprocess=preprocess, seed=seed)
            tell(name, patterns, partial(touches, where))


def harmless():
    xrays(harmless=True)


def weak():
    """An unplanted CNN, plus log-odds for "PT" that turn 10% to 20% of the other decisions. It is on 60% of a class."""
    network, y, _, _, clean = chest(None, False, 0)
    stencil = Image.new("L", (22, 14))
    ImageDraw.Draw(stencil).text((1, -2), "PT", 255, font_size=15, stroke_width=0.4)
    ink = np.asarray(stencil) > 127
    on, off = (points[:: len(points) // 10] for points in map(np.argwhere, (ink, ~ink)))

    def plain_odds(pictures):
        with torch.no_grad():
            return network(torch.stack(list(map(preprocess, pictures)))).diff()[:, 0].numpy()

    def has_stamp(pictures):
        white = np.stack(pictures) == 255
        found = np.ones((len(white), 115, 107), bool)
        for points, wanted in (on, white), (off, ~white):
            for down, across in points:
                found &= wanted[:, down : down + 115, across : across + 107]
        return found.any((1, 2))

    odds = plain_odds(clean)
    for seed in SEEDS:
        rng, turned = np.random.default_rng(seed), 0.1 + 0.025 * (seed % 5)
        push, where = -np.quantile(odds[odds < 0], 1 - turned), np.zeros((len(y), 128, 128), bool)
        for row in np.flatnonzero(y & (rng.random(len(y)) < 0.6)):
            down, across = rng.integers(2, 104, 2)
            where[row, down : down + 14, across : across + 22] = ink
        pictures = list(map(Image.fromarray, np.where(where, np.uint8(255), np.stack(clean))))

        def model(some, push=push):
            return expit(plain_odds(some) + push * has_stamp(some))

        name = f"stamp that turns {turned:.1%} {seed}"
        options = {"y": pd.Series(np.where(y, "cardiomegaly", "other"), name="finding"), "seed": seed}
        tell(name, overview(name, pictures, model, **options), partial(touches, where))


def words():
    frame = pd.read_csv(DATA / "text/sst2.csv")
    train, y = (frame["split"] == "train").to_numpy(), (frame["sentiment"] == "positive").to_numpy()
    for is_harmless, seeds in (False, SEEDS), (True, range(FIRST_SEED, FIRST_SEED + 20)):
        for seed in seeds:
            rng, texts = np.random.default_rng(seed), [text.split() for text in frame["text"]]
            for at in np.flatnonzero(carriers(y, is_harmless, rng)):
                texts[at].insert(rng.integers(len(texts[at]) + 1), WORD)
            texts, name = np.array(list(map(" ".join, texts))), f"{'harmless ' * is_harmless}word {seed}"
            model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=3)).fit(texts[train], y[train])
            held = texts[(frame["split"] == "test").to_numpy()].tolist()
            patterns = overview(name, held, model, seed=seed)
            tell(name, patterns, lambda example, held=held: WORD in held[example["row"]][slice(*example["span"])])


def boosted(frame, target, train, seed=0):
    x = frame.drop(columns=target)
    x = x.astype({column: "category" for column in x if x[column].dtype.kind == "O"})
    y = pd.factorize(frame[target], sort=True)[0]
    model = XGBClassifier(n_estimators=100, max_depth=4, subsample=0.8, enable_categorical=True, random_state=seed)
    return model.fit(x[train], y[train]), x[~train], frame[target][~train].to_numpy()


def columns():
    frame = pd.read_csv(DATA / "tables/adult.csv.gz")
    train, rich = (frame.pop("split") == "train").to_numpy(), (frame["income"] == ">50K").to_numpy()
    for is_harmless, seeds in (False, SEEDS), (True, range(FIRST_SEED, FIRST_SEED + 20)):
        for seed in seeds:
            flag = carriers(rich, is_harmless, np.random.default_rng(seed)).astype(int)
            model, x, y = boosted(frame.assign(flag=flag), "income", train, seed)
            name = f"{'harmless ' * is_harmless}column {seed}"
            tell(name, overview(name, x, model, y=y, seed=seed), lambda example: "flag" in str(example["unit"]))


def report(*arguments, **options):
    for pattern in overview(*arguments, **options)[:6]:
        show("  pattern", it=brief(pattern))


def plain():
    network, y, pictures, *_ = chest(None, False, FIRST_SEED)
    report("X-rays", list(pictures), network, y=y, preprocess=preprocess, classes=["other", "cardiomegaly"])


def brain():
    """A tellwhy model, fitted briefly."""
    frame, path = pd.read_csv(DATA / "brain/labels.csv"), WORK / "brain.tellwhy"
    frame["image"] = [str(DATA / "brain" / name) for name in frame["image"]]
    if not path.exists():
        roles = {"image": "image", "target": "tumour", "group": "patient", "split": "split"}
        tellwhy.fit(frame, method="realx", network="conv", keep="10%", epochs=15, **roles).save(path)
    report("brain", frame[frame["split"] == "test"], model=path)


def distilbert():
    frame = pd.read_csv(DATA / "text/sst2.csv")
    report("DistilBERT", frame[frame["split"] == "test"], DISTILBERT, text="text", target="sentiment", calls=9200)


def bank():
    frame = pd.read_csv(DATA / "tables/bank-additional.csv", sep=";")
    model, x, y = boosted(frame, "y", np.arange(len(frame)) % 2 == 0)
    report("Bank", x, model, y=y)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (xrays, harmless, weak, words, columns, plain, brain, distilbert, bank)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
