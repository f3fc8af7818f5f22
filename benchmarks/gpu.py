"""All that needs a GPU: the tests, speed, every kind of data, and the paper's experiment with its own networks.

python benchmarks/gpu.py [tests] [speed] [table] [text] [xrays] [signals] [translation] [paper]

Times are on the clock. `paper` resumes if it is stopped, and EPOCHS=n shortens it.
"""

import copy
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import DATA, WORK, show, timed
from PIL import Image
from torch import nn

import tellwhy
from tellwhy.audits.scores import Scorer
from tellwhy.core import Resampler
from tellwhy.data.request import Request
from tellwhy.data.splits import TEST
from tellwhy.fitted.methods.surrogate import SurrogateObjective, train_whole
from tellwhy.fitted.model import build_explainer
from tellwhy.fitted.pipeline import prepare, training_contexts
from tellwhy.fitted.training.devices import precision
from tellwhy.options import Settings

GPU = os.environ.get("DEVICE", "cuda")
FOLDER = WORK / "gpu"
MANIFEST = DATA / "cxr/labels.csv"
XRAYS = {"image": "image", "target": "finding", "group": "patient", "split": "split"}
PAPER = XRAYS | {"network": "densenet121", "size": 224, "recipe": "paper", "device": GPU}
PAPER["checkpoints"] = FOLDER / "checkpoints"
EPOCHS = int(os.environ.get("EPOCHS", 50))


def tests():
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "auto"], cwd=Path(__file__).parents[1], check=True)


def seconds(work, repeats=3):
    """The median, after one run to warm up."""
    taken = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        torch.zeros(1, device=GPU).cpu()
        taken.append(time.perf_counter() - start)
    return np.median(taken[1:])


def pictures_a_second(network, size, batch, steps):
    """The predictor's stage, beside the same network and optimiser on one batch that stays on the GPU."""
    pixels = np.random.default_rng(0).integers(0, 256, (batch * steps + 64, size, size), np.uint8)
    split = np.where(np.arange(len(pixels)) < 64, "val", "train")
    options = {"network": network, "size": size, "split": split, "holdout": 0, "device": GPU}
    prepared = prepare(Request.parse(Settings, pixels, np.arange(len(pixels)) % 2, None, options))
    (training,), factory = training_contexts(prepared, prepared.factory, None), prepared.factory
    predictor, schedule = factory.predictor(2).to(GPU), replace(training.plan.masked, epochs=1, batch=batch)
    objective, body = (
        SurrogateObjective(predictor, factory.units, factory.task(2), "mixed"),
        copy.deepcopy(predictor.body),
    )
    x, y, *_ = training.train.batch(np.arange(batch), GPU)
    x = torch.cat([x, torch.ones_like(x)], 1).contiguous(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(body.parameters(), fused=True)

    def bare():
        for _ in range(steps):
            with precision(training.loop.device, schedule.bf16):
                loss = nn.functional.cross_entropy(body(x), y)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    ours = seconds(lambda: training.loop("step", objective, training.train, None, schedule))
    show(f"{network} at {size} px", batch=batch, ours=batch * steps / ours, bare=batch * steps / seconds(bare))


def speed():
    for setting in ("conv", 64, 64, 100), ("resnet18", 128, 32, 40), ("resnet18", 128, 128, 40):
        pictures_a_second(*setting)
    for batch in 32, 128:
        pictures_a_second("densenet121", 224, batch, 12)


def through(name, data, rows, devices, beside=None, **options):
    """Fit on each device, explain on both from the file, and audit on the GPU. ``beside`` go with an array."""
    beside = beside or {}
    for device in devices:
        with timed() as clock:
            tellwhy.fit(data, device=device, **beside, **options).save(FOLDER / f"{name}.tellwhy")
        here, there = (tellwhy.load(FOLDER / f"{name}.tellwhy", device=one) for one in ("cpu", GPU))
        pairs = list(zip(here.explain(rows), there.explain(rows), strict=True))
        show(
            f"{name}, fitted on {device}",
            seconds=clock.wall,
            validation=here.heads[0].validation["score"],
            same_evidence=np.mean(
                [{str(u["unit"]) for u in a["evidence"]} == {str(u["unit"]) for u in b["evidence"]} for a, b in pairs]
            ),
            same_prediction=np.mean([a["prediction"] == b["prediction"] for a, b in pairs]),
            largest_gap=max(
                abs(a["probabilities"][label] - chance)
                for a, b in pairs
                for label, chance in b["probabilities"].items()
            ),
            rows=len(pairs),
            ms_to_explain={
                key: 1000 * seconds(lambda m=m: m.explain(rows), 1) for key, m in {"cpu": here, "gpu": there}.items()
            },
        )
    with timed() as clock:
        audit = tellwhy.audit(data, there, device=GPU, **beside)
    ((_, entry),), score = audit["explanations"].items(), audit["headline"]
    found = {"whole": audit["full"][score], "evaluated": entry["evaluated"][score], "replay": entry["replay"]}
    found["over_fixed"] = entry["versus"].get("fixed", {}).get(score)
    show(f"{name}, audited", seconds=clock.wall, **found, verdicts=entry["verdicts"])


def directly(name, rows, teacher, **options):
    for device in "cpu", GPU:
        with timed() as clock:
            found = tellwhy.explain(rows, teacher, device=device, **options)
        show(f"{name}, reasons on {device}", seconds=clock.wall, holds=np.mean([one["holds"] for one in found]))


def table():
    frame = pd.read_csv(DATA / "tables/adult.csv.gz")
    through("Adult", frame, frame[frame["split"] == "test"], ["cpu", GPU], target="income", split="split", keep=4)
    numbers = frame.select_dtypes("number").apply(lambda column: (column - column.mean()) / column.std()).to_numpy()
    network = nn.Sequential(nn.Linear(numbers.shape[1], 32), nn.ReLU(), nn.Linear(32, 2))
    x, y = torch.tensor(numbers[:5000]).float(), torch.tensor(pd.factorize(frame["income"])[0][:5000])
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x), y).backward()
        optimiser.step()
    directly("Adult", numbers[-200:], network, background=numbers[:5000])


def text():
    """TEACHER names another Hugging Face classifier than DistilBERT."""
    from harness import DISTILBERT

    frame = pd.read_csv(DATA / "text/sst2.csv")
    held, options = frame[frame["split"] == "test"], {"text": "text", "target": "sentiment", "split": "split"}
    through("SST-2", frame, held, ["cpu", GPU], keep_mean="20%", **options)
    directly("SST-2", held["text"][:20].tolist(), os.environ.get("TEACHER", DISTILBERT))


def xrays():
    from image_reasons import cnn, preprocess

    frame = pd.read_csv(MANIFEST).assign(image=lambda frame: [str(MANIFEST.parent / name) for name in frame["image"]])
    train, held = (frame[frame["split"] == part] for part in ("train", "test"))
    through("X-rays", MANIFEST, held, [GPU], method="stepwise", keep="10%", **XRAYS)
    known, asked = ([Image.open(path).convert("L") for path in part["image"]] for part in (train, held[:20]))
    network = cnn(known, (train["finding"] == "cardiomegaly").to_numpy())
    directly("X-rays", asked, network, preprocess=preprocess, background=known[::16], keep="10%")


def signals():
    from findings import BEATS, strips

    x, labels, roles = strips()
    held, beside = x[labels["split"] == "test"], roles | {"y": labels[BEATS[:1]]}
    through("ECG", x, held, [GPU], beside, kind="signal", network="conv", rate=100, keep=2)


def translation():
    from sacrebleu import corpus_bleu
    from translation import multi30k

    frame = multi30k()
    with timed() as clock:
        model = tellwhy.fit(frame, method="osnmt", text="de", target="en", split="split", epochs=3, device=GPU)
    model.save(path := FOLDER / "Multi30k.tellwhy")
    held = frame.query("split == 'test'")[:200]
    here, there = ([one["prediction"] for one in tellwhy.load(path, device=on).explain(held)] for on in ("cpu", GPU))
    bleu = corpus_bleu(there, [held["en"].tolist()], tokenize="none", force=True).score
    show("Multi30k, 3 epochs", seconds=clock.wall, bleu=bleu, same_prediction=np.mean(np.array(here) == there))


def _paper_fit(method):
    """REAL-X's λ is found by the paper's rule. L2X has the 10 patches of its Table 1."""
    size = {"tolerance": "5%"} if method == "realx" else {"keep": 10}
    try:
        with timed() as clock:
            model = tellwhy.fit(MANIFEST, method=method, epochs=EPOCHS, batch_size=64, **size, **PAPER)
    except tellwhy.TrainingError as error:
        return show(method, epochs=EPOCHS, error=str(error))
    model.save(FOLDER / f"paper-{method}.tellwhy")
    show(f"fitted {method}", epochs=EPOCHS, seconds=clock.wall)


def _paper_whole():
    options = {name: value for name, value in PAPER.items() if name != "checkpoints"}
    prepared = prepare(Request.parse(Settings, MANIFEST, None, None, options | {"method": "realx"}))
    (training,), factory = training_contexts(prepared, prepared.factory, PAPER["checkpoints"]), prepared.factory
    model = training.loop.seeded("model", lambda: build_explainer(factory, 2, training.train)).to(GPU).eval()
    train_whole(model.predictor, model.units, model.task, training)
    held = prepared.data.rows(prepared.inputs, prepared.data.labels[0], prepared.parts == TEST, prepared.data.groups())
    scorer = Scorer(model.task, held.y, Resampler(held.groups))
    show("all features, own", **_scores(scorer.figures(training.over(held, lambda batch: model.full(batch.x)))))


def _paper_evaluator():
    """An audit of any model of this design leaves the evaluator in the checkpoints."""
    _paper_audit(tellwhy.fit(MANIFEST, method="l2x", keep=10, epochs=1, batch_size=64, **PAPER))


def _paper_audit(models):
    return tellwhy.audit(MANIFEST, models, **{key: PAPER[key] for key in ("recipe", "device", "checkpoints")})


def _scores(figures):
    return {key: figures[key] for key in ("accuracy", "auroc")}


def paper():
    """One process cannot keep a large GPU busy with these networks, so four train side by side."""
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        fits = [pool.submit(_paper_fit, method) for method in ("realx", "l2x")]
        for job in pool.submit(_paper_whole), pool.submit(_paper_evaluator), *fits:
            job.result()
    found = _paper_audit(sorted(FOLDER.glob("paper-*.tellwhy")))
    found.save(FOLDER / "paper")
    show("all features, evaluated", **_scores(found["full"]))
    for method, entry in found["explanations"].items():
        figures = {key: _scores(entry[key]) for key in ("own", "evaluated")}
        figures |= {key: entry[key] for key in ("kept_units", "controls", "mask_leak", "verdicts")}
        show(method, **figures)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tests, speed, table, text, xrays, signals, translation, paper)}
    FOLDER.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
