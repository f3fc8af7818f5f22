"""Reasons from DistilBERT for short and long texts, checked here by its own pipeline.

python benchmarks/text_reasons.py [sentences] [reviews]

ROWS limits the texts, and SHAP_ROWS the reviews that SHAP's partition explainer gets. VALIDATE=1 uses validation rows,
or for reviews, of which those have no rationales, training rows.
"""

import json
import logging
import os
import re
import sys
import warnings

import numpy as np
import pandas as pd
from harness import DATA, DISTILBERT, mean, show, timed
from transformers import pipeline

import tellwhy
from tellwhy.adapters.families import adapted
from tellwhy.options import TeacherOptions

VALIDATE, ROWS = bool(os.environ.get("VALIDATE")), int(os.environ.get("ROWS", 0))
SHAP_ROWS, SHAP_CALLS = int(os.environ.get("SHAP_ROWS", 10)), int(os.environ.get("SHAP_CALLS", 500))


def marked(text, spans):
    """[words] whether each word, as spaces part them, touches one of the spans."""
    return np.array(
        [any(start < word.end() and word.start() < end for start, end in spans) for word in re.finditer(r"\S+", text)]
    )


def sentences():
    frame = pd.read_csv(DATA / "text/sst2.csv")
    texts = (
        frame["text"][frame["split"] == ("val" if VALIDATE else "test")].sample(ROWS or 200, random_state=0).tolist()
    )
    classify, calls = pipeline("text-classification", DISTILBERT), []
    with classify.model.register_forward_hook(lambda *seen: calls.append(seen[2].logits)), timed() as clock:
        found = tellwhy.explain(texts, classify.model, keep="20%")
    kept, rest = (
        [
            "".join(np.where(mask[: len(text)] == side, list(text), " "))
            for text, mask in zip(texts, found.masks("original"), strict=True)
        ]
        for side in (True, False)
    )
    whole, kept, rest = (np.array([one["label"] for one in classify(some)]) for some in (texts, kept, rest))
    show(
        "sentences",
        calls=sum(map(len, calls)) / len(texts),
        with_gradients=sum(logits.requires_grad for logits in calls) / len(texts),
        holds=mean(kept == whole),
        flips=mean(rest != whole),
        printed=[np.mean([one[key] for one in found]) for key in ("holds", "flips", "held", "holds_empty")],
        words=np.mean([len(one["evidence"]) / len(text.split()) for text, one in zip(texts, found, strict=True)]),
        seconds=clock.cpu / len(texts),
    )


def agreement(chosen, rationale):
    shared = (chosen & rationale).sum()
    return {"precision": shared / max(1, chosen.sum()), "f1": 2 * shared / (chosen.sum() + rationale.sum())}


def reviews():
    """SHAP gets the same network, read in the same windows, and keeps as many words as we do."""
    import shap

    frame = pd.read_csv(DATA / "text/movies.csv.gz")
    frame = frame[
        (frame["split"] == ("train" if VALIDATE else "test")) & frame["text"].str.split().str.len().between(600, 800)
    ]
    frame, results = frame.sample(ROWS or 20, random_state=0), []
    explainer, network = tellwhy.Explainer(DISTILBERT, ["good", "bad"]), adapted(DISTILBERT, TeacherOptions())
    network.call(["warm up"])
    for at, (text, spans) in enumerate(zip(frame["text"], frame["spans"], strict=True)):
        with timed() as one_pass:
            network.call([text])
        with timed() as clock:
            (record,) = explainer.explain([text])
        ours, rationale = marked(text, [entry["span"] for entry in record["evidence"]]), marked(text, json.loads(spans))
        figures = {
            "passes": clock.cpu / one_pass.cpu,
            "seconds": clock.cpu,
            "spans": len(record["evidence"]),
            "share": ours.mean(),
        }
        figures |= (
            {key: record[key] for key in ("holds", "flips")}
            | agreement(ours, rationale)
            | {"by_chance": rationale.mean()}
        )
        if at < SHAP_ROWS:
            decided = network.classes.index(record["prediction"])
            peer = shap.Explainer(
                lambda texts, decided=decided: np.diff(
                    np.log(network.call(list(map(str, texts))))[:, [1 - decided, decided]]
                )[:, 0],
                shap.maskers.Text(network.reader),
            )
            with timed() as clock:
                values = peer([text], max_evals=SHAP_CALLS, silent=True)
            by_character = np.repeat(values.values[0], list(map(len, values.data[0])))
            scores = np.array([by_character[word.start() : word.end()].mean() for word in re.finditer(r"\S+", text)])
            theirs = agreement((-scores).argsort().argsort() < ours.sum(), rationale)
            figures |= {"shap_seconds": clock.cpu} | {f"shap_{key}": value for key, value in theirs.items()}
        results.append(figures)
        print(at, {key: round(float(value), 2) for key, value in figures.items()}, file=sys.stderr)
    table = pd.DataFrame(results)
    show(
        "reviews",
        rows=len(table),
        most_passes=table["passes"].max(),
        most_spans=table["spans"].max(),
        **{key: mean(table[key]) for key in table.dropna(axis=1)},
    )
    show("  those that SHAP got", rows=len(table.dropna()), **{key: mean(table.dropna()[key]) for key in table})


if __name__ == "__main__":
    logging.getLogger("tellwhy").setLevel("ERROR")
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["sentences"]:
        globals()[part]()
