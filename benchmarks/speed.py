"""Speed beside the peers. Each ratio comes from one process, with the same rows and threads on both sides.

    python benchmarks/speed.py [adult] [xrays] [sst2] [syn4] [tabnet] [step]

``xrays`` reads the models that xrays.py saves. ``tabnet`` needs ``pip install pytorch-tabnet``.
"""

import copy
import sys
import time
from dataclasses import replace

import algorithm1
import numpy as np
import pandas as pd
import torch
from harness import DATA, WORK, show, timed
from sklearn.metrics import roc_auc_score
from syn import synthetic
from synthetic import ROWS, recovery
from tables import INCOME, divided, table
from torch.nn import functional
from xrays import MANIFEST, OPTIONS

import tellwhy
from tellwhy.data.readers import open_source
from tellwhy.data.request import Request
from tellwhy.methods.surrogate import SurrogateObjective
from tellwhy.model.fitting import prepare, training_contexts
from tellwhy.options import Settings
from tellwhy.training.devices import precision


def fastest(function, repeats=5):
    """CPU seconds: the least of several runs."""
    seconds = []
    for _ in range(repeats):
        with timed() as clock:
            function()
        seconds.append(clock.cpu)
    return min(seconds)


def adult():
    import shap
    from xgboost import XGBClassifier

    x, y, x_test, y_test = divided(table("adult.csv.gz"), "income")
    approved = XGBClassifier(enable_categorical=True).fit(x, y.cat.codes)
    model = tellwhy.fit(x, approved, keep=4)
    ours = len(x_test) / fastest(lambda: model.explain(x_test))
    tree = shap.TreeExplainer(approved)
    by_tree = 5000 / fastest(lambda: tree(x_test[:5000]), 2)
    codes = pd.concat([x, x_test]).apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    coded = XGBClassifier().fit(codes[: len(x)].to_numpy(), y.cat.codes)
    kernel = shap.KernelExplainer(
        lambda rows: coded.predict_proba(rows)[:, 1], shap.kmeans(codes[:5000].to_numpy(), 10)
    )
    by_kernel = 40 / fastest(lambda: kernel.shap_values(codes[-40:].to_numpy(), silent=True), 1)
    show(
        "explain Adult, rows a second",
        stepwise=ours,
        tree=by_tree,
        kernel=by_kernel,
        over_tree=ours / by_tree,
        over_kernel=ours / by_kernel,
        auroc_from_evidence=roc_auc_score(y_test, model.predict_proba(x_test)[:, 1]),
        auroc_of_xgboost=roc_auc_score(y_test, approved.predict_proba(x_test)[:, 1]),
    )


@torch.no_grad()
def passes(explainer, batches):
    """Seconds for the evidence and the prediction, and for the predictor's one pass over the whole input."""
    return [fastest(lambda call=call: [call(x) for x in batches], 7) for call in (explainer, explainer.full)]


def xrays():
    from captum.attr import IntegratedGradients, Occlusion

    test = np.flatnonzero(pd.read_csv(MANIFEST)["split"] == "test")
    for method in "realx", "stepwise":
        model = tellwhy.load(WORK / f"xrays/{method}-0.tellwhy")
        x = model.modality.encoder.encode(open_source(MANIFEST).take(test)).read(np.arange(len(test)))
        explainer, few, patch = model.explainer, x[:60], (1, x.shape[2] // 16, x.shape[3] // 16)
        ours, once = (seconds / len(x) for seconds in passes(explainer, x.split(120)))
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
    ours, once = passes(model.explainer, [inputs.read(rows) for rows in np.array_split(np.arange(len(test)), 8)])
    explain, predict = fastest(lambda: model.explain(test)), fastest(lambda: model.predict(test, full=True))
    show("explain SST-2", forward_passes=ours / once, from_strings=explain / predict, rows_a_second=len(test) / explain)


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
    """TabNet as in its own census example, but for its default sparsemax; timed up to its best validation epoch."""
    from pytorch_tabnet.tab_model import TabNetClassifier

    frame = table("adult.csv.gz")
    x, y, x_test, y_test = divided(frame, "income")
    seconds = {}
    for setting, epochs in ("default", None), ("3 epochs", 3):
        with timed() as ours:
            model = tellwhy.fit(frame, keep=4, epochs=epochs, **INCOME)
        scores = {
            name: roc_auc_score(y_test, model.predict_proba(x_test, full=full)[:, 1])
            for name, full in (("auroc", True), ("auroc_from_evidence", False))
        }
        show(f"fit Adult, stepwise, {setting}", cpu=ours.cpu, **scores)
        seconds[setting] = ours.cpu
    both = pd.concat([x, x_test])
    kinds = {n: len(both[name].cat.categories) + 1 for n, name in enumerate(both) if both[name].dtype == "category"}
    codes = both.apply(lambda c: c.cat.codes + 1 if c.dtype == "category" else c).to_numpy(np.float32)
    val, labels = np.random.default_rng(0).random(len(x)) < 0.1, y.cat.codes.to_numpy()
    peer = TabNetClassifier(
        cat_idxs=list(kinds),
        cat_dims=list(kinds.values()),
        cat_emb_dim=2,
        scheduler_fn=torch.optim.lr_scheduler.StepLR,
        scheduler_params={"step_size": 50, "gamma": 0.9},
        verbose=0,
    )
    known = codes[: len(x)]
    with timed() as theirs:
        peer.fit(known[~val], labels[~val], [(known[val], labels[val])], max_epochs=200, patience=20, num_workers=0)
    to_best = theirs.cpu * (peer.best_epoch + 1) / len(peer.history["loss"])
    auroc = roc_auc_score(y_test, peer.predict_proba(codes[len(x) :])[:, 1])
    ratios = {setting: to_best / cpu for setting, cpu in seconds.items()}
    show("fit Adult, TabNet", cpu=theirs.cpu, cpu_to_best=to_best, auroc=auroc, ratios=ratios)


def step():
    """The predictor's stage, with its reading, shifts, masks and optimiser, against passes over one ready batch."""
    prepared = prepare(Request.parse(Settings, MANIFEST, None, None, OPTIONS))
    modality = prepared.modality
    (training,) = training_contexts(prepared, modality, None)
    network, schedule = modality.predictor(2), replace(training.plan.masked, epochs=3)
    objective, body = (
        SurrogateObjective(network, modality.units, modality.task(2), "mixed"),
        copy.deepcopy(network.body),
    )
    batch = training.train.batch(np.arange(schedule.batch), training.loop.device)
    x = torch.cat([batch.x, torch.ones_like(batch.x[:, :1])], 1).contiguous(memory_format=torch.channels_last)

    def bare():
        for _ in range(round(schedule.epochs * len(training.train) / schedule.batch)):
            body.zero_grad()
            with precision(training.loop.device, schedule.bf16):
                loss = functional.cross_entropy(body(x), batch.y)
            loss.backward()

    ours, theirs = (
        fastest(lambda: training.loop("step", objective, training.train, None, schedule), 3),
        fastest(bare, 3),
    )
    show("a training step on X-rays", ratio=ours / theirs, images_a_second=schedule.epochs * len(training.train) / ours)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adult, xrays, sst2, syn4, tabnet, step)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
