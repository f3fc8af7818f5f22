"""Reasons and changes for users' own models, checked here with perturbed inputs that tellwhy never saw.

python benchmarks/reasons.py [change] [text] [xrays]

VALIDATE=1 uses validation rows in place of test rows. `change` needs dice-ml. Tables' reasons are in table_reasons.py.
"""

import itertools
import logging
import os
import sys
import warnings

import numpy as np
import pandas as pd
import torch
from harness import DATA, WORK, show, timed
from PIL import Image, ImageFilter
from torch import nn
from xgboost import XGBClassifier

import tellwhy

SPLIT = "val" if os.environ.get("VALIDATE") else "test"
ROWS = int(os.environ.get("ROWS", 0))
TARGETS = {"credit": "default", "adult": "income"}
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def mean(values):
    values = np.asarray(values, float)
    reach = 1.96 * values.std() / np.sqrt(len(values))
    return {"value": values.mean(), "low": values.mean() - reach, "high": values.mean() + reach}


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


def text():
    from transformers import pipeline

    frame = pd.read_csv(DATA / "text/sst2.csv")
    texts = frame["text"][frame["split"] == SPLIT].sample(ROWS or 200, random_state=0).tolist()
    with timed() as clock:
        found = tellwhy.explain(texts, DISTILBERT, keep="20%")
    spans = [sorted(entry["span"] for entry in one["evidence"]) for one in found]
    kept = [" ".join(text[start:end] for start, end in some) for text, some in zip(texts, spans, strict=True)]
    rest = [
        " ".join(text[end:start] for (_, end), (start, _) in itertools.pairwise([(0, 0), *some, (len(text), 0)]))
        for text, some in zip(texts, spans, strict=True)
    ]
    classify = pipeline("text-classification", DISTILBERT)
    whole, kept, rest = (np.array([one["label"] for one in classify(some)]) for some in (texts, kept, rest))
    share = np.mean([len(some) / len(text.split()) for text, some in zip(texts, spans, strict=True)])
    printed = [np.mean([one[key] for one in found]) for key in ("holds", "flips")]
    same = np.mean(whole == [one["prediction"] for one in found])
    show(
        "distilbert",
        holds=mean(kept == whole),
        flips=mean(rest != whole),
        printed=printed,
        words=share,
        same=same,
        seconds=clock.cpu / len(texts),
    )


def preprocess(picture):
    return torch.from_numpy(np.asarray(picture.convert("L").resize((64, 64)), np.float32))[None] / 64 - 2


def cnn(pictures, labels, name="cnn", seed=0):
    def block(before, after):
        return nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)

    torch.manual_seed(seed)
    network = nn.Sequential(*block(1, 8), *block(8, 16), *block(16, 32), *block(32, 32)[:3])
    network = network.extend(
        [nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2)]
    )
    if not (path := WORK / f"{name}.pt").exists():
        x, y = torch.stack(list(map(preprocess, pictures))), torch.tensor(labels).long()
        optimiser = torch.optim.AdamW(network.to(memory_format=torch.channels_last).parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=900)
        for batch in torch.randint(len(x), (900, 48)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimiser.step()
            schedule.step()
        WORK.mkdir(exist_ok=True)
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path))
    return network.eval()


def xrays():
    from captum.attr import IntegratedGradients, LayerGradCam
    from sklearn.metrics import roc_auc_score

    frame = pd.read_csv(DATA / "cxr/labels.csv").sample(frac=1, random_state=0)
    (train, labels), (rows, truth) = (
        (
            [Image.open(DATA / "cxr" / name).convert("L") for name in part["image"]],
            part["finding"].to_numpy() == "cardiomegaly",
        )
        for part in (frame[frame["split"] == "train"], frame[frame["split"] == SPLIT])
    )
    network = cnn(train, labels)

    @torch.no_grad()
    def outputs(pictures):
        return network(torch.stack(list(map(preprocess, pictures))))

    show("cnn", auroc=roc_auc_score(truth, outputs(rows).softmax(1)[:, 1]))
    rows = rows[: ROWS or 60]
    x, decided = torch.stack(list(map(preprocess, rows))), outputs(rows).argmax(1)
    with timed() as clock:
        found = tellwhy.explain(rows, network, preprocess=preprocess, background=train[:256], keep="10%")
    printed = [np.mean([one[key] for one in found]) for key in ("holds", "flips")]
    show("ours", printed=printed, patches=found.masks().sum(1).mean(), seconds=clock.cpu / len(rows))

    gradients, middle = IntegratedGradients(network), torch.stack(list(map(preprocess, train[:256]))).mean(0, True)
    maps = {f"Grad-CAM, layer {at}": LayerGradCam(network, network[at]).attribute(x, decided) for at in (10, 14, 16)}
    for name, start in ("black", 0 * middle - 2), ("grey", 0 * middle), ("the mean image", middle):
        maps[f"integrated gradients from {name}"] = gradients.attribute(x, start, decided, internal_batch_size=len(x))
    masks = {"ours": found.masks()}
    for name, values in maps.items():
        values = nn.functional.interpolate(values.detach().float(), 64, mode="bilinear")
        masks[name] = ((-nn.functional.adaptive_avg_pool2d(values, 16).flatten(1)).argsort(1).argsort(1) < 25).numpy()
    masks["random"] = np.random.default_rng(0).random((len(rows), 256)).argsort(1) < 25

    def figures(at, mask):
        """Holds and flips with 60 other images, and then with a blur."""
        own, kept = np.asarray(rows[at]), np.kron(mask.reshape(16, 16), np.ones((8, 8))) > 0
        fills = [*train[300 + 60 * (at % 60) :][:60], rows[at].filter(ImageFilter.GaussianBlur(16))]
        same = [
            (outputs([Image.fromarray(np.where(part, own, fill)) for fill in fills]).argmax(1) == decided[at]).numpy()
            for part in (kept, ~kept)
        ]
        return same[0][:-1].mean(), 1 - same[1][:-1].mean(), same[0][-1], 1 - same[1][-1]

    measured = {name: np.array(list(itertools.starmap(figures, enumerate(some)))) for name, some in masks.items()}
    for name, values in measured.items():
        lead = [mean(column) for column in (measured["ours"] - values).T[:2]]
        show(
            name,
            **dict(zip(("holds", "flips", "holds_blurred", "flips_blurred"), values.mean(0), strict=True)),
            our_lead=lead,
        )


if __name__ == "__main__":
    logging.getLogger("tellwhy").setLevel("ERROR")
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["change"]:
        globals()[part]()
