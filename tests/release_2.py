"""What the second release added: ``explain`` with the user's own model, ``overview``, signals and output formats.

``tests/stored/release-2`` was written by ``tests/stored/write_release_2.py``, run against that release, and is never
rewritten. For the user's own model it holds keys and that model's predictions, but no evidence, effect or sentence.
"""

import json
import re

import numpy as np
import pandas as pd
import torch
from release import NEW_ROWS, csv_header, numbers, paths, stored, table, texts, unpacked
from samples import beats, manifest, reviews, squares
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tellwhy

COLUMNS = ["spend", "plan", "age", "region"]
SIGNALS = {"kind": "signal", "window": 10}


def with_additions(name):
    """The first release's ``surface`` or ``keys``, with what the second added."""

    def merged(first, added):
        if isinstance(first, dict):
            return first | {key: merged(first.get(key), value) for key, value in added.items()}
        return first + [item for item in added if item not in first] if isinstance(first, list) else added

    return merged(stored(name), stored(name, "release-2"))


def churn(rows):
    return expit((rows["spend"].to_numpy(float) - 50) / 7 + 2 * (rows["plan"] == "basic").to_numpy() - 0.7)


def bill(rows):
    return 3 * rows["spend"].to_numpy(float) + 60 * (rows["plan"] == "pro").to_numpy()


def tier(rows):
    return softmax(np.outer(rows["spend"].to_numpy(float) - 50, [-0.3, 0, 0.3]) + np.array([0, 3, 0]), axis=1)


def both_or_neither(rows):
    return np.where((rows["spend"] > 50) == (rows["age"] > 45), 0.9, 0.1)


def mood(some):
    return expit([3 * text.count("superb") - 3 * text.count("awful") + 0.5 * text.count("plot") - 1 for text in some])


def bright(images):
    return expit((np.stack([np.asarray(image, float) for image in images])[:, 8:16, 8:16].mean((1, 2)) - 125) / 30)


def bright_and_dark(images):
    return np.stack([bright(images), 0.9 * (1 - bright(images))], 1)


def spike(signals):
    return expit(np.asarray(signals, float)[:, 1].max(1) - 4)


def image_network():
    """The logits of two classes, from the patch of ``squares`` that tells them apart."""
    network = torch.nn.Sequential(torch.nn.AvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(16, 2))
    weight = torch.zeros(2, 16)
    weight[1, 5] = 8
    network[2].load_state_dict({"weight": weight, "bias": torch.tensor([4.0, 0])})
    return network


def pipeline():
    return make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)).fit(numbers(), table()["churn"])


def _table(model, **options):
    rows = table(12, seed=9)[COLUMNS].assign(customer=list("abcdefghijkl"))
    return tellwhy.explain(rows, model, background=table()[COLUMNS], id="customer", **options)


def _images(model, **options):
    return tellwhy.explain(NEW_ROWS["image"](), model, background=squares(80)[0], grid=4, **options)


def _image_files(folder):
    every = pd.read_csv(background := manifest(folder, 80))[["image"]]
    pd.concat([every[:3], pd.DataFrame({"image": ["absent.png"]})]).to_csv(folder / "new.csv", index=False)
    every.to_csv(background, index=False)
    options = {"image": "image", "grid": 4, "preprocess": np.asarray, "skip_unreadable": True}
    return tellwhy.explain(folder / "new.csv", bright, background=background, **options)


def _network(folder):
    new, background = (np.float32(squares(rows, seed=seed)[0][:, None] / 255) for rows, seed in ((4, 9), (80, 0)))
    return tellwhy.explain(new, image_network(), background=background, grid=4)


def _signals(**options):
    return tellwhy.explain(beats(4, seed=9)[0], spike, background=beats(80)[0], **SIGNALS, **options)


def _fitted(name, source="release-1", **options):
    def explain(folder):
        rows = beats(4, seed=9)[0] if name == "signal" else NEW_ROWS[name.partition("-")[0]]()
        return tellwhy.explain(rows, model=unpacked(f"{name}.tellwhy", folder, source), **options)

    return explain


EXPLANATIONS = {
    "table": lambda folder: _table(churn, classes="no,yes", change=True, display_names={"spend": "Spending"}),
    "table with a threshold": lambda folder: _table(churn, threshold=0.2),
    "table of three classes": lambda folder: _table(tier, classes="low,middle,top"),
    "table of values": lambda folder: _table(bill, task="regression", tolerance=20, change=True),
    "pipeline": lambda folder: tellwhy.explain(numbers(12, seed=9), pipeline(), background=numbers()),
    "text": lambda folder: tellwhy.explain(list(reviews(8, seed=9)["text"]), mood, unit="words"),
    "images": lambda folder: _images(bright),
    "images with two outputs": lambda folder: _images(bright_and_dark, classes="light,dark", output=["light", "dark"]),
    "image files": _image_files,
    "image network": _network,
    "signals": lambda folder: _signals(),
    "signals by channel": lambda folder: _signals(by_channel=True),
    "fitted table": _fitted("table-stepwise", full=True),
    "fitted values": _fitted("table-regression"),
    "fitted targets": _fitted("table-targets"),
    "fitted images": _fitted("image-realx"),
    "fitted attention": _fitted("text-attention"),
    "fitted signals": _fitted("signal", "format-3"),
}
"""Each makes ``Explanations``, of the user's own model unless its name says otherwise."""


def predictions(records):
    """Of each record, only what names the row and what the model answered."""

    def answer(record):
        kept = {key: record[key] for key in ("row", "id", "prediction", "probabilities") if key in record}
        return kept | {name: answer(part) for name, part in record.get("targets", {}).items()}

    return [answer(record) for record in records]


def output_keys(explanations, folder):
    """The keys and columns of every format. Of the numbered columns, which depend on the evidence, only the first."""
    for suffix in ("jsonl", "parquet", "npz"):
        explanations.save(folder / f"why.{suffix}")
    lines = [json.loads(line) for line in (folder / "why.jsonl").read_text(encoding="utf-8").splitlines()]
    with np.load(folder / "why.npz", allow_pickle=False) as file:
        arrays = [f"{name}: {file[name].dtype.kind}{list(file[name].shape)}" for name in file]
    tables = {"csv": csv_header(explanations, folder), "parquet": pd.read_parquet(folder / "why.parquet")}
    keys = {"records": paths(list(explanations)), "jsonl": paths(lines), "npz": arrays}
    keys |= {
        name: [one for one in columns if not re.search(r"(?<!probability)_([2-9]|\d\d)$", one)]
        for name, columns in tables.items()
    }
    keys |= {"to_frame": explanations.to_frame(), "summary": explanations.summary()}
    return {name: sorted(found) for name, found in keys.items()}


def mask_shapes(explanations):
    target = next(iter(explanations[0].get("targets", [None])))
    return {shape: list(explanations.masks(shape, target).shape) for shape in ("units", "grid", "original")}


def _table_overview(model, **options):
    return tellwhy.overview(table(400)[[*COLUMNS, "churn"]], model, calls=20_000, **options)


def _image_overview(folder):
    options = {"image": "image", "target": "finding", "ignore": ["patient", "split"], "classes": "no,yes"}
    return tellwhy.overview(manifest(folder, 80), bright, suspect="8,8,8,8", grid=4, calls=4000, **options)


OVERVIEWS = {
    "table": lambda folder: _table_overview(churn, target="churn", classes="no,yes", subgroup="plan"),
    "combination": lambda folder: _table_overview(both_or_neither, ignore="churn"),
    "values": lambda folder: _table_overview(bill, ignore="churn", task="regression", suspect="spend"),
    "text": lambda folder: tellwhy.overview(list(reviews(80)["text"]), mood, calls=2000),
    "images": _image_overview,
    "signals": lambda folder: tellwhy.overview(beats(80)[0], spike, suspect="0:40", calls=4000, **SIGNALS),
    "fitted": lambda folder: tellwhy.overview(
        texts(80, seed=9), model=unpacked("text-realx.tellwhy", folder), suspect="superb", calls=1000
    ),
}


def overview_facts(overview):
    """The values that do not depend on what the search finds."""
    return {key: overview[key] for key in ("format", "kind", "model", "rows", "seed", "suspected", "effects_in")}


def _signal_audit(folder):
    x, labels, at = beats(120, seed=3)
    pd.DataFrame({"row": np.arange(120), "start": at - 2, "end": at + 3})[at >= 0].to_csv(
        folder / "spans.csv", index=False
    )
    model = unpacked("signal.tellwhy", folder, "format-3")
    return dict(tellwhy.audit(x, model, y=labels, finding="spike", spans=folder / "spans.csv", epochs=1))


def _own_model_audit(folder):
    rows, split = table()[COLUMNS], np.where(np.arange(240) < 180, "train", "test")
    masks = {"own": tellwhy.explain(rows[180:], churn, background=rows[:180])}
    return dict(tellwhy.audit(rows, y=table()["churn"] == "yes", split=split, teacher=churn, masks=masks, epochs=1))


def _surrogate_audit(folder):
    return dict(tellwhy.audit(table(), unpacked("table-teacher.tellwhy", folder), teacher=churn, epochs=1))


OUTPUTS = {
    "signal audit": _signal_audit,
    "audit of your own model": _own_model_audit,
    "audit of a surrogate model": _surrogate_audit,
}
"""Each makes some JSON whose keys are released."""
