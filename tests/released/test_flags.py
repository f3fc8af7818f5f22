"""Released flags and commands that no other test runs."""

import json

import numpy as np
import pandas as pd
import pytest
from release import run
from samples import customers, squares

import tellwhy


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit_json(folder):
    with open(f"{folder}/audit.json") as file:
        return json.load(file)


def test_time_holds_out_the_latest_rows():
    frame = customers(300).assign(day=np.random.default_rng(0).permutation(300))
    frame.assign(era=np.where(frame["day"] >= 240, "late", "early")).to_csv("data.csv", index=False)
    assert run("fit data.csv --target churn --time day --ignore era --keep 1 --epochs 1 --out model") == 0
    assert "day" not in tellwhy.info("model")["input"]
    assert run("audit data.csv --model model --subgroup era --epochs 1 --out audit") == 0
    eras = audit_json("audit")["explanations"]["stepwise"]["subgroups"]["era"]
    assert {name: era["rows"] for name, era in eras.items()} == {"late": 60}


def test_regions_score_the_evidence_inside_them():
    pictures, labels = squares(80)
    np.savez("data.npz", x=pictures, y=labels, split=np.where(np.arange(80) < 50, "train", "test"))
    regions = np.zeros((80, 32, 32), bool)
    regions[:70, 8:16, 8:16] = True
    np.save("regions.npy", regions)
    np.save("masks.npy", np.tile(np.isin(np.arange(16), [5, 15]), (80, 1)))
    assert run("audit data.npz --masks m=masks.npy --regions regions.npy --grid 4 --epochs 1 --out audit") == 0
    agreement = audit_json("audit")["explanations"]["m"]["agreement_with_people"]
    assert (agreement["rows"], agreement["evidence"]["inside"]["value"]) == (20, 0.5)


def test_a_wider_tolerance_keeps_less():
    x = np.random.default_rng(0).normal(size=(800, 4))
    pd.DataFrame(x, columns=list("abcd")).assign(y=x.sum(1) > 0).to_csv("data.csv", index=False)
    kept = {}
    for tolerance in ("2%", "45%"):
        assert run(f"fit data.csv --target y --tolerance {tolerance} --epochs 8 --out model") == 0
        kept[tolerance] = np.mean([len(record["evidence"]) for record in tellwhy.load("model").explain("data.csv")])
    assert kept["45%"] < 2 < kept["2%"]


def test_keeps_are_tried_from_the_smallest():
    x = np.random.default_rng(0).normal(size=(400, 6))
    pd.DataFrame(x, columns=list("abcdef")).assign(y=x.sum(1) > 0).to_csv("data.csv", index=False)
    assert run("compare data.csv --target y --methods l2x --keeps 3,2 --epochs 2 --out compared") == 0
    trials = audit_json("compared")["tuning"]["l2x"]
    assert [trial["setting"] for trial in trials] == ["k = 2", "k = 3"][: max(1, len(trials))]
    (chosen,) = (trial["setting"] for trial in trials if trial["chosen"])
    assert {len(record["evidence"]) for record in tellwhy.load("compared/l2x.tellwhy").explain("data.csv")} == {
        int(chosen[-1])
    }


def test_the_demo_catches_its_cheat(tmp_path, epochs):
    epochs(4)
    assert run("demo --out demo") == 0
    written = {"audit.json", "report.html", "evidence.png", "l2x.tellwhy", "stepwise.tellwhy"}
    assert {path.name for path in (tmp_path / "demo").iterdir()} == written
    verdicts = {name: entry["verdicts"]["mask_leak"] for name, entry in audit_json("demo")["explanations"].items()}
    assert verdicts == {"l2x": "fail", "stepwise": "pass"}
