"""The scripts in examples/ run, on small data and with short training."""

import json
import runpy
import sys
from pathlib import Path

import pytest
from samples import manifest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, epochs):
    def script(name, *arguments):
        monkeypatch.chdir(tmp_path)
        epochs(4)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out

    return script


def findings(folder):
    return json.loads((folder / "audit.json").read_text())["explanations"]


@pytest.mark.slow
def test_table(run, tmp_path):
    run("table.py")
    assert findings(tmp_path / "table-audit")["stepwise"]["evaluated"]["auroc"]["value"] > 0.9


@pytest.mark.slow
def test_xgboost_model(run, tmp_path):
    run("xgboost_model.py")
    for name in "stepwise", "treeshap":
        assert findings(tmp_path / "xgboost-audit")[name]["fidelity"]["evaluated"]["agreement"]["value"] > 0.85
    assert findings(tmp_path / "xgboost-audit")["reasons"]["verdicts"] == {"holds": "pass"}


@pytest.mark.slow
def test_xrays(run, tmp_path):
    run("xrays.py", manifest(tmp_path), 1)
    (entry,) = findings(tmp_path / "xrays-audit").values()  # Of whichever design the validation rows chose.
    assert entry["kept_units"]["value"] <= 25 and entry["verdicts"]


@pytest.mark.slow
def test_lemmas(run):
    printed = run("lemmas.py")
    assert "an accuracy of 100%" in printed
    assert printed.count("Leak test: fail") == 2


def test_shortcut(run):
    printed = run("shortcut.py")
    assert "(in the lower right)" in printed.partition("\n")[0]
    assert "Before: relied on is True" in printed and "After: relied on is False" in printed
