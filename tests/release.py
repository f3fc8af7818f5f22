"""What the first release offered, and how to look at it through the public interface alone.

``tests/stored/release-1`` holds what that release answered. It was written by ``tests/stored/write_release.py``, run
against the release itself, and is never rewritten.
"""

import contextlib
import csv
import inspect
import io
import json
import lzma
import re
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pandas as pd
import pytest
from samples import customers, manifest, reviews, squares
from toy_language import pairs, write_lines

import tellwhy

STORED = Path(__file__).parent / "stored" / "release-1"
COMMANDS = "demo,fit,explain,audit,compare,study new,study serve,study results,info,export".split(",")  # noqa: SIM905
FIGURE = {"value", "low", "high"}


def run(*words):
    """The exit status of ``python -m tellwhy``. A string is split into words, and a path is one."""
    arguments = [part for word in words for part in (word.split() if isinstance(word, str) else [str(word)])]
    with mock.patch.object(sys, "argv", ["tellwhy", *arguments]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cyclopts application invoked without tokens")
        try:
            runpy.run_module("tellwhy", run_name="__main__")
        except SystemExit as stop:
            return stop.code


def flags(command):
    """For each flag in the command's help: its type, whether it is required, its default and its choices."""
    from rich.console import Console

    from tellwhy.cli.commands import app

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app.help_print(command.split(), console=Console(width=1000))  # Its own keeps the width that it first met.
    listed = {}
    for names, kind, words in re.findall(
        r"^│[ *]+((?:--[\w-]+ )+)([A-Z]+(?:\.\.\.)?(?= ))?(.*)", printed.getvalue(), re.M
    ):
        default, choices = (re.search(rf"\[{label}: (.*?)\]", words) for label in ("default", "choices"))
        about = {"type": kind, "required": "[required]" in words, "default": default and default[1]}
        listed |= dict.fromkeys(names.split(), about | {"choices": choices[1].split(", ") if choices else []})
    return listed


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def assert_says(now, then, path=""):
    """``now`` may have more keys. Numbers may differ by rounding."""
    if isinstance(then, dict):
        assert [key for key in now if key in then] == list(then), path
        for key, value in then.items():
            assert_says(now[key], value, f"{path}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for place, value in enumerate(then):
            assert_says(now[place], value, f"{path}[{place}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=1e-4, abs=2e-3 if "/attention" in path else 1e-4), path
    else:
        assert (now, type(now)) == (then, type(then)), path


def unpacked(name, folder, source="release-1"):
    """A stored file, out of its compression."""
    path = Path(folder) / name
    path.write_bytes(lzma.decompress((STORED.with_name(source) / f"{name}.xz").read_bytes()))
    return path


def stored(name, source="release-1"):
    return json.loads((STORED.with_name(source) / f"{name}.json").read_text())


def table(rows=240, seed=0):
    frame = customers(rows, seed)
    return frame.assign(tier=np.array(["low", "middle", "top"])[np.digitize(frame["spend"], [40, 60])])


def numbers(rows=240, seed=0):
    return table(rows, seed)[["spend", "age"]].fillna(45)


def texts(rows=120, seed=0):
    frame = reviews(rows, seed)
    frame["text"] = frame["text"].str.replace(" and ", ". And ")
    return frame.assign(query=np.array(["the film", "a plot", "très actor"])[np.arange(rows) % 3])


def colour(rows=60, seed=0):
    pictures, labels = squares(rows, 16, seed)
    return np.stack([pictures, 255 - pictures, pictures // 2], -1), labels


NEW_ROWS = {
    "table": lambda: table(4, seed=9),
    "numbers": lambda: numbers(4, seed=9),
    "image": lambda: squares(4, seed=9)[0],
    "pixels": lambda: squares(4, 8, seed=9)[0],
    "colour": lambda: colour(4, seed=9)[0],
    "text": lambda: texts(4, seed=9),
    "translation": lambda: pairs(4, seed=9),
}


def own_networks():
    from torch import nn

    def build(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 4), nn.ReLU(), nn.Linear(4, outputs))

    return {"predictor": build, "selector": build}


def csv_header(explanations, folder):
    explanations.save(Path(folder) / "why.csv")
    with (Path(folder) / "why.csv").open(encoding="utf-8", newline="") as file:
        return next(csv.reader(file))


def answers(name, folder):
    """The description of a stored model file, and its model's answers."""
    path = unpacked(f"{name}.tellwhy", folder)
    model = tellwhy.load(path, networks=own_networks() if name.endswith("own-networks") else None)
    return {"info": tellwhy.info(path)} | model_answers(name, model, folder)


def model_answers(name, model, folder):
    """All that a model says of a few new rows. Its name begins with the form of those rows."""
    rows = NEW_ROWS[name.partition("-")[0]]()
    explanations = model.explain(rows)
    said = {"records": list(explanations), "predict": model.predict(rows).tolist()}
    said["csv"] = dict.fromkeys(csv_header(explanations, folder))
    if name.startswith("translation"):
        return said | {"beam": list(model.explain(rows, beam=3, attention=True))}
    said |= {"classes": model.classes, "full": list(model.explain(rows, full=True, keep=1))}
    said |= {"frame": dict.fromkeys(explanations.to_frame()), "summary": dict.fromkeys(explanations.summary())}
    if "realx" in name or "stepwise" in name:
        said["shapley"] = list(model.explain(rows, effects="shapley"))
    return said


def estimator_answers(estimator):
    rows = table(4, seed=9).drop(columns=["churn", "tier"])[list(estimator.feature_names_in_)]
    said = {"parameters": estimator.get_params(), "predict": estimator.predict(rows).tolist()}
    return said | {"records": list(estimator.explain(rows)), "from_model": estimator.model_.predict(rows).tolist()}


def paths(value, path=""):
    """The path of every key in some JSON. A figure is one key, since it may be null on other rows."""
    if isinstance(value, list):
        return set().union(*(paths(item, f"{path}[]") for item in value))
    if not hasattr(value, "items"):
        return set()
    inner = {key: item for key, item in value.items() if not (key in FIGURE and set(value) >= FIGURE)}
    return set().union(*({f"{path}/{key}", *paths(item, f"{path}/{key}")} for key, item in inner.items()))


def _audit(data, name, folder, **options):
    return dict(tellwhy.audit(data, unpacked(f"{name}.tellwhy", folder), epochs=1, **options))


def _table_audit(folder):
    frame = table()
    options = {"scores": {"theirs": np.random.default_rng(0).random((len(frame), 5))}, "subgroup": "plan", "seeds": 2}
    teacher = (1 / (1 + np.exp((50 - frame["spend"]) / 7))).to_numpy()
    return _audit(frame, "table-stepwise", folder, teacher=teacher, **options)


def _image_audit(folder):
    pictures, labels = squares(60)
    np.save(folder / "regions.npy", np.abs(pictures.astype(int) - 125) > 100)
    return _audit(pictures, "image-realx", folder, y=labels, regions=folder / "regions.npy")


def _text_audit(folder):
    frame = texts()
    spans = [json.dumps([re.search("superb|awful", text).span()]) for text in frame["text"]]
    return _audit(frame.assign(marked=spans), "text-hardkuma", folder, spans="marked")


def _attention_audit(folder):
    return _audit(texts(), "text-attention", folder, retrain=True, retrain_seeds=1, adversary_lambda=[0.1])


def _translation_audit(folder):
    frame = pairs(40, seed=5)
    links = write_lines(folder / "links.txt", frame["links"])
    return _audit(frame, "translation-osnmt", folder, alignments=links)


def _comparison(folder):
    return dict(tellwhy.compare(table(), target="churn", ignore="tier", methods="realx,l2x", keep=1, epochs=1))


def _study_results(folder):
    data = manifest(folder)
    masks = {name: np.eye(16)[np.arange(60) * step % 16] for name, step in (("one", 1), ("other", 3))}
    options = {"image": "image", "target": "finding", "split": "split", "grid": 4, "masks": masks}
    tellwhy.audit(data, epochs=1, **options).save(folder / "audit")
    tellwhy.study.new(data, out=folder / "study", cases=4, control=True, **options)
    results = tellwhy.study.results(folder / "study", folder / "results", audit=[folder / "audit"])
    return results | {"answers.csv": dict.fromkeys(pd.read_csv(folder / "results" / "answers.csv"))}


def _onnx(name, folder):
    tellwhy.export(unpacked(f"{name}.tellwhy", folder), folder / "model.onnx")
    graph = onnx.load(folder / "model.onnx")
    ends = dict.fromkeys(end.name for end in [*graph.graph.input, *graph.graph.output])
    return {"ends": ends} | {entry.key: json.loads(entry.value) for entry in graph.metadata_props}


def _stability(folder):
    rows = table(20)[["spend", "plan", "age", "region", "joined"]]
    return tellwhy.stability(rows, tellwhy.load(unpacked("table-senn.tellwhy", folder)), tries=2)


OUTPUTS = {
    "table audit": _table_audit,
    "regression audit": lambda folder: _audit(table(), "table-regression", folder),
    "audit of several targets": lambda folder: _audit(table(), "table-targets", folder),
    "senn audit": lambda folder: _audit(squares(60)[0], "image-senn", folder, y=squares(60)[1]),
    "image audit": _image_audit,
    "text audit": _text_audit,
    "retrieval audit": lambda folder: _audit(
        texts(), "text-retrieval", folder, test=texts(30, seed=3).assign(query="of")
    ),
    "attention audit": _attention_audit,
    "translation audit": _translation_audit,
    "comparison": _comparison,
    "study results": _study_results,
    "stability": _stability,
}
"""Each makes some JSON whose keys are released."""

EXPORTS = {
    name: lambda folder, name=name: _onnx(name, folder) for name in ("table-targets", "table-senn", "image-realx")
}
"""Each makes ONNX metadata, whose values are released too."""
