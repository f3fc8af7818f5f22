"""The script in examples/ runs, with short training."""

import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_lemmas(capsys, epochs):
    epochs(4)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "lemmas.py"))
    printed = capsys.readouterr().out
    assert "an accuracy of 100%" in printed
    assert printed.count("Leak test: fail") == 2
