"""What ``explain`` and ``overview`` return and write keeps its released keys, and the model's own predictions."""

import json

import numpy as np
import pandas as pd
import pytest
import release_2
from matplotlib.figure import Figure
from PIL import Image
from release import assert_says, paths, run, stored, table
from release_2 import COLUMNS, EXPLANATIONS, OVERVIEWS
from samples import beats

import tellwhy

EXPLAINED, OVERVIEWED = stored("explanations", "release-2"), stored("overviews", "release-2")
SIGNATURES = {"pdf": b"%PDF", "svg": b"<svg", "png": b"\x89PNG", "html": b"<html"}


def records_in(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def assert_overview(folder, then):
    assert {"overview.json", "report.html"} <= {path.name for path in folder.iterdir()}
    written = json.loads((folder / "overview.json").read_text(encoding="utf-8"))
    assert release_2.overview_facts(written) == then["facts"]
    assert sorted(set(then["keys"]) - paths(written)) == []


@pytest.mark.parametrize("name", EXPLAINED)
def test_explanations_and_their_files(name, tmp_path):
    explanations, then = EXPLANATIONS[name](tmp_path), EXPLAINED[name]
    assert isinstance(explanations, tellwhy.Explanations)
    assert_says(release_2.predictions(explanations), then["predictions"])
    assert release_2.mask_shapes(explanations) == then["masks"]
    keys = release_2.output_keys(explanations, tmp_path)
    for output, released in then["keys"].items():
        assert sorted(set(released) - set(keys[output])) == [], output
    assert records_in(tmp_path / "why.jsonl") == list(explanations)
    assert len(pd.read_csv(tmp_path / "why.csv")) == len(pd.read_parquet(tmp_path / "why.parquet")) == len(explanations)


@pytest.mark.parametrize("name", ["table", "text", "images", "signals"])
def test_figures_and_pages(name, tmp_path):
    explanations = EXPLANATIONS[name](tmp_path)
    assert isinstance(explanations.plot(0), Figure) and isinstance(explanations.plot([0, 1]), Figure)
    assert explanations._repr_html_()
    for suffix, signature in SIGNATURES.items():
        explanations.save(tmp_path / f"why.{suffix}")
        assert signature in (tmp_path / f"why.{suffix}").read_bytes()[:1000], suffix


def test_a_folder_has_an_image_for_each_row_and_target(tmp_path):
    EXPLANATIONS["images with two outputs"](tmp_path).save(tmp_path / "why")
    assert len(pd.read_csv(tmp_path / "why" / "explanations.csv")) == 4
    files = list((tmp_path / "why").glob("*.png"))
    assert len(files) == 4 * 2
    for file in files:
        with Image.open(file) as image:
            assert min(image.size) >= 32


@pytest.mark.parametrize("name", OVERVIEWED)
def test_an_overview(name, tmp_path):
    overview, then = OVERVIEWS[name](tmp_path), OVERVIEWED[name]
    assert release_2.overview_facts(overview) == then["facts"]
    assert sorted(set(then["keys"]) - paths(overview)) == []
    overview.save(tmp_path / "overview")
    assert_overview(tmp_path / "overview", then)


def test_the_commands_take_your_own_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "approved.py").write_text("from release_2 import churn as model\n")
    table(12, seed=9)[COLUMNS].assign(customer=list("abcdefghijkl")).to_csv("new.csv", index=False)
    table(400)[[*COLUMNS, "churn"]].to_csv("labelled.csv", index=False)
    table()[COLUMNS].to_csv("train.csv", index=False)
    flags = "--background train.csv --id customer --classes no,yes --display-names spend=Spending --change"
    assert run(f"explain new.csv --teacher approved.py:model {flags} --out why.jsonl") == 0
    records = records_in(tmp_path / "why.jsonl")
    assert_says(release_2.predictions(records), EXPLAINED["table"]["predictions"])
    assert sorted(set(EXPLAINED["table"]["keys"]["jsonl"]) - paths(records)) == []
    flags = "--target churn --classes no,yes --subgroup plan --calls 20000"
    assert run(f"overview labelled.csv --teacher release_2:churn {flags} --out overview") == 0
    assert_overview(tmp_path / "overview", OVERVIEWED["table"])


def test_the_commands_take_signals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, labels, _ = beats(40)
    np.savez("strips.npz", x=x, y=labels)
    assert run("fit strips.npz --kind signal --rate 100 --window 10 --by-channel --keep 2 --epochs 1 --out model") == 0
    assert run("explain strips.npz --model model --out why.jsonl") == 0
    evidence = [entry for record in records_in(tmp_path / "why.jsonl") for entry in record["evidence"]]
    windows = [(channel, [start, start + 10]) for channel in (0, 1) for start in range(0, 80, 10)]
    assert evidence and all((entry["channel"], entry["span"]) in windows for entry in evidence)
