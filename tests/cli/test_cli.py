import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from samples import customers, manifest

from tellwhy.cli.commands import main


def run(*words):
    return main([part for word in words for part in (word.split() if isinstance(word, str) else [str(word)])])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    frame = customers(600).assign(name="=cmd()", split=np.where(np.arange(600) < 250, "train", "test"))
    frame.to_csv(folder / "data.csv", index=False)
    frame.assign(churn="yes").to_csv(folder / "one.csv", index=False)
    assert (
        run(
            "fit",
            folder / "data.csv",
            "--target churn --id name --split split --keep 2 --epochs 20 --out",
            folder / "m",
        )
        == 0
    )
    (folder / "cut").write_bytes((folder / "m").read_bytes()[:-50])
    return folder


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def test_help_does_not_import_torch():
    script = (
        "import sys; from tellwhy.cli.commands import main; main(['--help']); main(['fit', '--help']); "
        "print('torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--keep-mean" in printed
    assert printed.endswith("False\n")


@pytest.mark.parametrize(("library", "is_skipped"), [("json", True), ("onnx", False)])
def test_the_last_garbage_collection_is_skipped_unless_a_library_would_report_leaks(library, is_skipped):
    script = (
        "import atexit, gc; atexit.register(lambda: print(gc.get_freeze_count() > 1000)); "
        f"from tellwhy.cli.starting import collect_garbage_seldom; collect_garbage_seldom(); import {library}"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == (f"{is_skipped}\n", "")


def test_explain_writes_each_row_in_order_and_no_formula(home, capsys):
    assert run("explain data.csv --model m --out e.jsonl --full") == run("explain data.csv --model m --out e.csv") == 0
    records = [json.loads(line) for line in (home / "e.jsonl").read_text().splitlines()]
    lines = list(csv.DictReader((home / "e.csv").read_text().splitlines()))
    assert [record["row"] for record in records] == [int(line["row"]) for line in lines] == list(range(600))
    assert (records[0]["id"], lines[0]["id"]) == ("=cmd()", "'=cmd()")
    assert json.loads(lines[0]["evidence"]) == records[0]["evidence"]
    assert all(r["disagrees"] == (r["prediction"] != r["full_prediction"]) for r in records)
    assert capsys.readouterr().out == ""


def test_pieces_join_into_the_whole():
    import tellwhy

    model = tellwhy.load("m")
    pieces = [record["row"] for piece in model.explain_in_pieces("data.csv", rows=250) for record in piece]
    assert pieces == list(range(600))


def test_info_describes_the_model(capsys):
    assert run("info m") == 0
    assert {"method: stepwise", "target churn: no, yes"} <= set(capsys.readouterr().out.splitlines())


def test_strict_is_a_gate(home):
    frame = pd.read_csv("data.csv")
    np.save("cheat.npy", np.eye(5)[3 + (frame["spend"] > 50)])
    assert run("audit data.csv --model good=m --out good --strict --epochs 8") == 0
    assert run("audit data.csv --model m --masks cheat.npy --out bad --strict --epochs 8") == 1
    assert run("audit data.csv --model m --no-replay --out unsure --strict --epochs 1 --learning-rate 1e-9") == 3
    found = json.loads((home / "bad/audit.json").read_text())
    assert (found["format"], found["rows"], list(found["explanations"])) == (1, 350, ["stepwise", "cheat"])
    assert found["explanations"]["cheat"]["own"] is None
    assert sorted(path.name for path in home.glob("bad*/*")) == ["audit.json", "report.html"]


@pytest.mark.slow
def test_compare_tunes_by_the_papers_rule_and_shares_work(home, said):
    assert (
        run(
            "compare data.csv --target churn --ignore name --split split --methods l2x,realx --epochs 8 "
            "--penalties 50,0.1 --out c"
        )
        == 0
    )
    found = json.loads((home / "c/audit.json").read_text())
    assert [(trial["setting"], trial["chosen"]) for trial in found["tuning"]["realx"]] == [
        ("λ = 50", False),
        ("λ = 0.1", True),
    ]
    assert "collapsed" in found["tuning"]["realx"][0]["error"]
    assert found["all_features"]["auroc"]["value"] > 0.8
    assert [(pair["first"], pair["second"]) for pair in found["differences"]] == [("l2x", "realx")]
    assert any(message.startswith("predictor: already done") for message in said)
    assert run("info c/realx.tellwhy") == 0


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("fit absent.csv --target churn --out new", "absent.csv"),
        ("fit data.csv --target chrun --out new", "Did you mean 'churn'"),
        ("fit data.csv --out new", "--target"),
        ("fit one.csv --target churn --out new", "only one class"),
        ("fit data.csv --target churn --keep 99 --out new", "--keep is 99"),
        ("fit data.csv --target churn --keep 0 --out new", "--keep is '0'"),
        ("fit data.csv --target churn --split plan --out new", "line 2"),
        ("fit data.csv --target churn --method hardkuma --out new", "--text"),
        ("fit data.csv --target churn --grid 8 --out new", "only to images"),
        ("fit data.csv --target churn --epochs 0 --out new", "--epochs"),
        ("fit data.csv --target churn --device abacus --out new", "abacus"),
        ("fit data.csv --target churn --kep 2 --out new", "--keep"),
        ("fit data.csv --target churn --out data.csv", "also an input"),
        ("fit data.csv --target churn --out data.csv/new", "Cannot write"),
        ("explain data.csv --model m --out data.csv", "also an input"),
        ("explain data.csv --model m --out absent/../data.csv", "also an input"),
        ("explain data.csv --model m --out new.txt", ".jsonl"),
        ("explain data.csv --model cut --out new.csv", "truncated"),
        ("explain data.csv --model m", "--out is needed"),
        ("info data.csv", "not a whole tellwhy model"),
        ("audit data.csv --out new", "nothing to audit"),
        ("audit data.csv --model m --scores a=absent.npy --out new", "absent.npy"),
    ],
)
def test_bad_input_is_one_line_and_status_2(home, capsys, command, named):
    before = (home / "data.csv").read_bytes()
    assert run(command) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ")
    assert named in last
    assert not list(home.glob("new*"))
    assert (home / "data.csv").read_bytes() == before


def test_images_from_fit_to_a_study(tmp_path, capsys):
    labels = manifest(tmp_path)
    fit = ("fit", labels, "--image image --target finding --group patient --split split --grid 4 --keep 25% --epochs 2")
    fit += ("--method stepwise",)
    (tmp_path / "5.png").write_bytes(b"not an image")
    assert run(*fit, "--out", tmp_path / "m") == 2
    assert "5.png" in capsys.readouterr().err
    assert run(*fit, "--skip-unreadable --out", tmp_path / "m") == 0
    assert run("explain", labels, "--model", tmp_path / "m", "--skip-unreadable --out", tmp_path / "e.jsonl") == 0
    records = [json.loads(line) for line in (tmp_path / "e.jsonl").read_text().splitlines()]
    assert [record["row"] for record in records] == list(range(60))
    assert [record["row"] for record in records if "error" in record] == [5]

    cam = np.zeros((60, 8, 8))
    cam[:, 2:4, 2:4] = 1
    np.save(tmp_path / "cam.npy", cam)
    (tmp_path / "boxes.csv").write_text("image,x,y,w,h\n0.png,8,8,8,8\n1.png,8,8,4,8\n")
    given = ("--model", tmp_path / "m", "--scores", tmp_path / "cam.npy", "--keep 1")
    assert run("audit", labels, *given, "--epochs 1 --boxes", tmp_path / "boxes.csv", "--out", tmp_path / "audit") == 0
    people = json.loads((tmp_path / "audit/audit.json").read_text())["explanations"]["cam"]["agreement_with_people"]
    assert (people["rows"], people["evidence"]["inside"]["value"]) == (2, 0.75)

    assert run("study new", labels, *given, "--cases 6 --readers 2 --out", tmp_path / "s") == 0
    assert "could tell" in capsys.readouterr().err
    assert run("study results", tmp_path / "s", "--audit", tmp_path / "audit", "--out", tmp_path / "results") == 0
    assert "cam" in (tmp_path / "results/results.json").read_text()
