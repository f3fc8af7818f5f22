"""Speed beside the peers. Each ratio comes from one process, with the same rows and threads on both sides.

python benchmarks/speed.py [row] [batch] [kernel] [command] [xrays] [sst2] [teacher] [syn4] [tabnet] [step]

``xrays`` reads the models that xrays.py saves. ``tabnet`` needs ``pip install pytorch-tabnet``.
"""

import copy
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import algorithm1
import numpy as np
import pandas as pd
import torch
from harness import DATA, WORK, show, timed
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from syn import synthetic
from synthetic import ROWS, recovery
from tables import INCOME, divided, table
from torch.nn import functional
from xrays import MANIFEST, OPTIONS

import tellwhy
from tellwhy.adapters.huggingface import Classifier
from tellwhy.data.readers import open_source
from tellwhy.data.request import Request
from tellwhy.fitted.methods.surrogate import SurrogateObjective
from tellwhy.fitted.pipeline import prepare, training_contexts
from tellwhy.fitted.training.devices import precision
from tellwhy.options import Settings


def fastest(function, repeats=5):
    """CPU seconds: the least of several runs."""
    seconds = []
    for _ in range(repeats):
        with timed() as clock:
            function()
        seconds.append(clock.cpu)
    return min(seconds)


def in_turn(repeats, **works):
    """CPU seconds: each one's median, over turns that they take together, so that a busy machine slows all alike."""
    turns = [[fastest(work, 1) for work in works.values()] for _ in range(1 + repeats)]
    return dict(zip(works, np.median(turns[1:], 0), strict=True))


TABLES = {"adult": "income", "housing": "median_house_value", "letter": "letter"}


def with_four(name):
    """Its parts, and a default model of at most four columns, which is kept for the next run."""
    if "split" not in (frame := table(f"{name}.csv.gz")):
        frame["split"] = np.where(np.random.default_rng(0).random(len(frame)) < 0.2, "test", "train")
    x, y, x_test, _ = divided(frame, TABLES[name])
    if not (path := WORK / f"speed/{name}.tellwhy").exists():
        tellwhy.fit(frame, target=TABLES[name], split="split", keep=4).save(path)
    return x, (y.cat.codes if y.dtype == "category" else y), x_test, tellwhy.load(path)


def booster_for(model, **options):
    from xgboost import XGBClassifier, XGBRegressor

    return (XGBClassifier if model.classes else XGBRegressor)(n_jobs=1, **options)


def row():
    """The pipeline needs a DataFrame, whose making is off its clock."""
    for name in TABLES:
        x, y, x_test, model = with_four(name)
        codes = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), list(x.select_dtypes("category"))), remainder="passthrough"
        )
        pipeline = make_pipeline(codes, booster_for(model)).fit(x, y)
        predict, rows = getattr(pipeline, "predict_proba", pipeline.predict), x_test[:100].to_dict("records")
        frames = [x_test[at : at + 1] for at in range(len(rows))]
        seconds = in_turn(
            7,
            from_a_dict=lambda model=model, rows=rows: [model.explain(one)[0] for one in rows],
            from_a_frame=lambda model=model, frames=frames: [model.explain(one)[0] for one in frames],
            pipeline=lambda predict=predict, frames=frames: list(map(predict, frames)),
        )
        ms = {key: 1000 * value / len(rows) for key, value in seconds.items()}
        show(f"one row of {name}, ms", **ms, ratio=ms["from_a_dict"] / ms["pipeline"])


def batch():
    """Adult's rows often show the same cells, and are then read once. Housing's seldom do."""
    from xgboost import DMatrix

    for name in "adult", "housing":
        x, y, x_test, model = with_four(name)
        booster = booster_for(model, enable_categorical=True).fit(x, y).get_booster()
        few = DMatrix(x_test[:2000], enable_categorical=True, nthread=1)
        seconds = in_turn(
            5, ours=partial(model.explain, x_test), tree=partial(booster.predict, few, pred_contribs=True)
        )
        ours, tree = len(x_test) / seconds["ours"], few.num_row() / seconds["tree"]
        show(f"explain {name}, rows a second", stepwise=ours, tree_shap=tree, ratio=ours / tree)


def kernel():
    import shap

    x, y, x_test, model = with_four("adult")
    codes = pd.concat([x, x_test]).apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    coded = booster_for(model).fit(codes[: len(x)].to_numpy(), y)
    peer = shap.KernelExplainer(lambda rows: coded.predict_proba(rows)[:, 1], shap.kmeans(codes[:5000].to_numpy(), 10))
    theirs = 40 / fastest(lambda: peer.shap_values(codes[-40:].to_numpy(), silent=True), 1)
    show(
        "explain adult, rows a second",
        kernel_shap=theirs,
        ratio=len(x_test) / fastest(lambda: model.explain(x_test)) / theirs,
    )


def process_seconds(*arguments, **environment):
    """The CPU time of a whole Python process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, env=os.environ | environment
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def command():
    one, model = WORK / "speed/row.csv", WORK / "speed/adult.tellwhy"
    with_four("adult")[2][:1].to_csv(one, index=False)
    commands = (
        ["-m", "tellwhy", "explain", one, "--model", model, "--out", one.with_suffix(".jsonl")],
        ["-c", "import torch"],
    )
    ours, theirs = np.median([[process_seconds(*words) for words in commands] for _ in range(5)], 0)
    show("tellwhy explain on one row, seconds", ours=ours, import_torch=theirs, ratio=ours / theirs)


@torch.no_grad()
def passes(explainer, batches):
    """Seconds for the evidence and the prediction, and for the predictor's one pass over the whole input."""
    work = {"ours": lambda: list(map(explainer, batches)), "once": lambda: list(map(explainer.full, batches))}
    return in_turn(7, **work).values()


def xrays():
    """From files, both sides read and shrink the image, and the one pass is ``predict_proba(full=True)``."""
    from captum.attr import IntegratedGradients, Occlusion

    frame = pd.read_csv(MANIFEST)
    test = np.flatnonzero(frame["split"] == "test")
    files = [str(MANIFEST.parent / name) for name in frame["image"][test[:60]]]
    for method in "realx", "stepwise":
        model = tellwhy.load(WORK / f"xrays/{method}-0.tellwhy")
        x = torch.from_numpy(model.modality.encoder.encode(open_source(MANIFEST).take(test)).read(np.arange(len(test))))
        explainer, few, patch = model.explainer, x[:60], (1, x.shape[2] // 16, x.shape[3] // 16)
        ours, once = (seconds / len(x) for seconds in passes(explainer, x.split(120)))
        alone, alone_once = passes(explainer, few.split(1))
        from_files = in_turn(
            5,
            ours=lambda model=model: [model.explain(file)[0] for file in files],
            once=lambda model=model: [model.predict_proba(file, full=True) for file in files],
        )
        show(
            f"one X-ray, {method}",
            ms_from_its_file=1000 * from_files["ours"] / len(files),
            passes_from_its_file=from_files["ours"] / from_files["once"],
            ms_from_a_tensor=1000 * alone / len(few),
            passes_from_a_tensor=alone / alone_once,
        )
        peers = {
            "integrated_gradients": (IntegratedGradients(explainer.full), {"internal_batch_size": 120}),
            "occlusion": (Occlusion(explainer.full), {"sliding_window_shapes": patch, "strides": patch}),
        }
        ratios = {}
        for name, (peer, options) in peers.items():
            with timed() as clock:
                peer.attribute(few, target=1, **options)
            ratios[f"faster_than_{name}"] = clock.cpu / len(few) / ours
        show(f"explain X-rays, {method}", images_a_second=1 / ours, forward_passes=ours / once, **ratios)


def sst2():
    frame = pd.read_csv(DATA / "text/sst2.csv")
    model = tellwhy.fit(frame, text="text", target="sentiment", split="split", keep_mean="20%")
    test = frame[frame["split"] == "test"]
    inputs = model.modality.encoder.encode(open_source(test))
    ours, once = passes(
        model.explainer, [torch.from_numpy(inputs.read(rows)) for rows in np.array_split(np.arange(len(test)), 8)]
    )
    explain, predict = fastest(lambda: model.explain(test)), fastest(lambda: model.predict(test, full=True))
    show("explain SST-2", forward_passes=ours / once, from_strings=explain / predict, rows_a_second=len(test) / explain)


def teacher():
    """Texts that DistilBERT reads, on 1,500 rows of SST-2. An audit's trials, with words deleted, are new texts."""
    from harness import DISTILBERT

    frame, read = pd.read_csv(DATA / "text/sst2.csv").sample(1500, random_state=0), []
    options = {"text": "text", "target": "sentiment", "split": "split", "keep_mean": "20%", "epochs": 2}
    of_texts = Classifier._of_texts
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TELLWHY_CACHE=folder),
        mock.patch.object(Classifier, "_of_texts", lambda self, texts: read.extend(texts) or of_texts(self, texts)),
    ):
        path = Path(folder) / "model.tellwhy"
        for name, work in {
            "fit": lambda: tellwhy.fit(frame, teacher=DISTILBERT, **options).save(path),
            "audit": lambda: tellwhy.audit(frame, path, teacher=DISTILBERT, epochs=2),
        }.items():
            read.clear()
            with timed() as clock:
                work()
            whole = int(pd.Series(read).isin(frame["text"]).sum())
            show(f"{name} with a teacher", cpu=clock.cpu, whole_texts=whole, trials=len(read) - whole)


def syn4(limit=90):
    """The plain loop stops once it meets the target, or after ``limit`` seconds. Scoring is off its clock."""
    train, test = (synthetic(4, ROWS, seed=seed) for seed in (0, 1))
    tellwhy.fit(train.x[:200], train.y[:200], method="realx", epochs=1)  # Imports are on neither clock.
    with timed() as clock:
        model = tellwhy.fit(train.x, train.y, method="realx", holdout=0)
    show("fit Syn4, realx", cpu=clock.cpu, **recovery(model.explain(test.x).masks(), test.truth))
    torch.manual_seed(0)
    x, y, spent, closest = torch.tensor(train.x).float(), torch.tensor(train.y).long(), 0.0, None
    loop = algorithm1.epochs(x, y, penalty=0.02)
    while spent < limit:
        start, selector = time.process_time(), next(loop)
        spent += time.process_time() - start
        found = recovery((selector(torch.tensor(test.x).float()) > 0).numpy(), test.truth)
        short = max(98 - found["tpr"], 0) + max(found["fdr"] - 6, 0)
        if closest is None or short < closest[0]:
            closest = short, found | {"after": spent}
        if not short:
            break
    show("fit Syn4, Algorithm 1", cpu=spent, met=bool(not short), closest=closest[1], ratio=spent / clock.cpu)


def tabnet():
    """TabNet as in its own census example, but for its default sparsemax; timed up to its best validation epoch.

    That epoch varies widely, so the ratios are to the median of three seeds.
    """
    from pytorch_tabnet.tab_model import TabNetClassifier

    frame = table("adult.csv.gz")
    x, y, x_test, y_test = divided(frame, "income")
    both = pd.concat([x, x_test])
    kinds = {n: len(both[name].cat.categories) + 1 for n, name in enumerate(both) if both[name].dtype == "category"}
    codes = both.apply(lambda c: c.cat.codes + 1 if c.dtype == "category" else c).to_numpy(np.float32)
    val, labels = np.random.default_rng(0).random(len(x)) < 0.1, y.cat.codes.to_numpy()
    known, to_best = codes[: len(x)], []
    for seed in range(3):
        peer = TabNetClassifier(
            cat_idxs=list(kinds),
            cat_dims=list(kinds.values()),
            cat_emb_dim=2,
            scheduler_fn=torch.optim.lr_scheduler.StepLR,
            scheduler_params={"step_size": 50, "gamma": 0.9},
            seed=seed,
            verbose=0,
        )
        with timed() as clock:
            peer.fit(known[~val], labels[~val], [(known[val], labels[val])], max_epochs=200, patience=20, num_workers=0)
        to_best.append(clock.cpu * (peer.best_epoch + 1) / len(peer.history["loss"]))
        auroc = roc_auc_score(y_test, peer.predict_proba(codes[len(x) :])[:, 1])
        show("fit Adult, TabNet", seed=seed, cpu=clock.cpu, cpu_to_best=to_best[-1], auroc=auroc)
    with timed() as clock:
        model = tellwhy.fit(frame, keep=4, **INCOME)
    scores = {
        name: roc_auc_score(y_test, model.predict_proba(x_test, full=full)[:, 1])
        for name, full in (("auroc", True), ("auroc_from_evidence", False))
    }
    show("fit Adult, stepwise", cpu=clock.cpu, ratio=clock.cpu / np.median(to_best), **scores)


def step():
    """The predictor's stage, with its reading, shifts, masks and optimiser, against passes over one ready batch."""
    prepared = prepare(Request.parse(Settings, MANIFEST, None, None, OPTIONS))
    factory = prepared.factory
    (training,) = training_contexts(prepared, factory, None)
    network, schedule = factory.predictor(2), replace(training.plan.masked, epochs=1)
    objective, body = (
        SurrogateObjective(network, factory.units, factory.task(2), "mixed"),
        copy.deepcopy(network.body),
    )
    steps = -(-len(training.train) // schedule.batch)
    batch = training.train.batch(np.arange(round(len(training.train) / steps)), training.loop.device)
    x = torch.cat([batch.x, torch.ones_like(batch.x[:, :1])], 1).contiguous(memory_format=torch.channels_last)

    def bare():
        for _ in range(steps):
            body.zero_grad()
            with precision(training.loop.device, schedule.bf16):
                loss = functional.cross_entropy(body(x), batch.y)
            loss.backward()

    stage = partial(training.loop, "step", objective, training.train, None, schedule)
    ours, theirs = in_turn(5, ours=stage, bare=bare).values()
    show("a training step on X-rays", ratio=ours / theirs, images_a_second=len(training.train) / ours)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (row, batch, kernel, command, xrays, sst2, teacher, syn4, tabnet, step)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
