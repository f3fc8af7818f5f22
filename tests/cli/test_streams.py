"""Closed pipes, narrow encodings and killed runs."""

import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tellwhy.cli.commands import main
from tellwhy.core import atomic, write_text


@pytest.fixture
def nobody_reads(monkeypatch):
    def close():
        for name in "stdout", "stderr":
            reading, writing = os.pipe()
            os.close(reading)
            monkeypatch.setattr(sys, name, io.TextIOWrapper(open(writing, "wb", 0), write_through=True))  # noqa: SIM115

    return close


@pytest.mark.slow
def test_with_no_reader_the_work_is_finished_and_the_status_is_true(nobody_reads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(800, 3))
    pd.DataFrame(x, columns=list("abc")).assign(y=x[:, 0] > 0, split=["train", "test"] * 400).to_csv(
        "d.csv", index=False
    )
    np.save("masks.npy", np.tile([0, 0, 1], (800, 1)))
    data = ["d.csv", "--target", "y", "--split", "split"]
    nobody_reads()
    assert main(["fit", *data, "--keep", "1", "--epochs", "1", "--out", "model"]) == 0 and os.path.isfile("model")
    nobody_reads()
    assert main(["audit", *data, "--masks", "masks.npy", "--epochs", "8", "--strict", "--out", "audit"]) == 1
    nobody_reads()
    assert main(["info", "nothing"]) == 2


@pytest.mark.parametrize("command", ["fit", "explain", "overview", "audit", "compare", "study new"])
def test_help_can_be_piped_in_any_encoding(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped := io.BytesIO(), "cp1252"))
    assert main([*command.split(), "--help"]) == 0
    assert b"--out" in piped.getvalue() and b"\\u" not in piped.getvalue()


def test_the_next_run_removes_what_a_killed_one_left_and_nothing_else(tmp_path):
    script = "import sys; from tellwhy.core import atomic\n"
    script += "with atomic(sys.argv[1]) as part:\n part.touch(); print(flush=True); input()"
    for name in ".out.csv.0badf00d.part", ".mine.part":
        (tmp_path / name).touch()
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "out.csv"], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        with atomic(tmp_path / "first") as own:
            own.touch()
            write_text(tmp_path / "out.csv", "while it runs")
        assert len(list(tmp_path.glob(".out.csv.*.part"))) == 1
        other.kill()
    write_text(tmp_path / "out.csv", "afterwards")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".mine.part", "first", "out.csv"]
