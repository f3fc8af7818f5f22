"""Small marks, and whether the network that reads details costs anything where there are none.

python benchmarks/marks.py [whole] [evidence] [real] [tumours]

The parts are drawn here: 300 discs of 256 px, half with a thin scratch at any place. VALIDATE=1 scores validation rows.
"""

import os
import sys

import numpy as np
from harness import DATA, WORK, show, timed
from PIL import Image, ImageDraw

import tellwhy
from tellwhy.data.request import Request
from tellwhy.data.splits import TEST
from tellwhy.fitted.methods.surrogate import train_whole
from tellwhy.fitted.pipeline import prepare, training_contexts
from tellwhy.options import Settings

SIDE = 256
REAL = {"cxr": "finding", "brain": "tumour"}


def parts(rows, seed):
    """The images, whether each is scratched, and where."""
    rng, (down, across) = np.random.default_rng(seed), np.indices((SIDE, SIDE)) - SIDE / 2
    pictures, marks = [], []
    for row in range(rows):
        radius = np.hypot(down - rng.integers(-6, 7), across - rng.integers(-6, 7))
        colour = np.where((abs(radius - 65) < 47)[..., None], rng.normal([150, 135, 100], 10), [40, 70, 50])
        light = rng.normal(0, 0.08) * down + rng.normal(0, 0.08) * across
        middle = SIDE / 2 * (1 + 1j) + rng.uniform(35, 90) * np.exp(2j * np.pi * rng.random())
        ends = middle + np.array([-11, 11]) * np.exp(1j * np.pi * rng.random())
        ImageDraw.Draw(mark := Image.new("1", (SIDE, SIDE))).line([(end.real, end.imag) for end in ends], row % 2)
        picture = np.where(np.array(mark)[..., None], [225, 220, 205], colour + light[..., None])
        pictures.append(rng.normal(picture, 7).clip(0, 255).astype(np.uint8))
        marks.append(np.array(mark))
    return np.stack(pictures), np.arange(rows) % 2 == 1, np.stack(marks)


def whole_accuracy(data, y=None, **options):
    """Of the first stage alone."""
    prepared = prepare(Request.parse(Settings, data, y, None, options))
    (training,), factory = training_contexts(prepared, prepared.factory, None), prepared.factory
    outputs = training.train.y.shape[1]
    network = training.loop.seeded("model", lambda: factory.predictor(outputs)).eval()
    network.adapt(training.train)
    train_whole(network, factory.units, factory.task(outputs), training)
    held = prepared.data.rows(prepared.inputs, prepared.data.labels[0], prepared.parts == TEST, prepared.data.groups())
    held = training.val if os.environ.get("VALIDATE") else held
    chosen = training.over(held, lambda batch: network(batch.x, factory.units.present(batch.x))).argmax(1)
    return (chosen == held.y.argmax(1)).float().mean()


def whole():
    x, y, _ = parts(300, 0)
    for size, network in (64, "conv"), (128, "conv"), (128, "detail"), (256, "detail"):
        show(network, size=size, accuracy=whole_accuracy(x, y, size=size, network=network))


def real():
    for name, target in REAL.items():
        options = {"image": "image", "target": target, "group": "patient", "split": "split", "size": 128}
        for network in "conv", "detail":
            show(f"{name}, {network}", accuracy=whole_accuracy(DATA / name / "labels.csv", network=network, **options))


def evidence():
    """Scored on new images."""
    x, y, marks = parts(400, 100 if os.environ.get("VALIDATE") else 1)
    for method in os.environ.get("METHODS", "realx,stepwise").split(","):
        with timed() as clock:
            model = tellwhy.fit(*parts(300, 0)[:2], size=128, method=method, keep=4)
        found = model.explain(x, full=True)
        model.explain(x[:24]).save(WORK / f"marks-{method}.html")
        scratched = marks.reshape(len(x), 16, 16, 16, 16).any((2, 4)).reshape(len(x), -1)
        right = {key: np.mean([one[key] for one in found] == y) for key in ("full_prediction", "prediction")}
        show(method, cpu=clock.cpu, **right, shows_the_scratch=(found.masks() & scratched).any(1)[y].mean())


def tumours():
    """NETWORKS=conv runs one of the two."""
    from brain import MANIFEST, OPTIONS, scored

    for network in os.environ.get("NETWORKS", "conv,detail").split(","):
        scored(f"realx-{network}", tellwhy.fit(MANIFEST, method="realx", size=128, network=network, **OPTIONS))


if __name__ == "__main__":
    runs = {run.__name__: run for run in (whole, evidence, real, tumours)}
    for chosen in sys.argv[1:] or runs:
        runs[chosen]()
