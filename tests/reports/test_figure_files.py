"""Figures and other outputs as files: they are well formed, cost only what they draw, and replace no input."""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import lending
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tellwhy
from tellwhy.cli.commands import main


def brightness(images):
    return np.array([np.mean(one) / 255 for one in images])


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_only_the_rows_of_a_figure_are_explained(monkeypatch):
    seen, risk = set(), lending.risk
    monkeypatch.setattr(lending, "risk", lambda rows: seen.update(rows["unused"]) or risk(rows))
    lending.BACKGROUND.to_csv("background.csv", index=False)
    lending.NEW.assign(unused=range(100, 160)).to_csv("new.csv", index=False)
    command = "explain new.csv --teacher lending:risk --background background.csv --calls 600 --out a.svg"
    assert main(command.split()) == 0 and 111 <= max(seen) <= 112


def test_an_image_is_never_replaced_but_an_earlier_figure_is():
    Image.new("L", (32, 32), 90).save("scan.png")
    before, result = Path("scan.png").read_bytes(), tellwhy.explain(["scan.png"], brightness, calls=100)
    with pytest.raises(tellwhy.InputError, match="may be an input"):
        result.save("scan.png")
    result.save("figure.png")
    result.save("figure.png")
    assert Path("scan.png").read_bytes() == before


@pytest.mark.parametrize("odd", ["\x1b[31m", "\x00", "\uffff", "$x^$"])
def test_any_character_in_a_name_or_a_cell_gives_a_well_formed_svg(odd):
    table = pd.DataFrame({f"state{odd}": [f"{odd}failed", "fine"] * 50, "load": range(100)})
    result = tellwhy.explain(table[:2], lambda rows: rows.iloc[:, 0] == "fine", background=table, calls=500)
    result.save("a.svg")
    assert "failed" in "".join(ElementTree.parse("a.svg").getroot().itertext())


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such name.")
def test_an_image_whose_name_is_not_utf8_is_named_in_the_error():
    Path("images").mkdir()
    Image.new("L", (32, 32), 90).save(file := os.fsdecode(b"images/caf\xe9.png"))
    for data in "images", file, [file]:
        with pytest.raises(tellwhy.InputError, match=r"caf\\xe9.png is not UTF-8"):
            tellwhy.explain(data, brightness, calls=100)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on a file's size.")
@pytest.mark.parametrize("suffix", [".pdf", ".svg", ".png", ".parquet", ".npz", ".csv", ".html"])
def test_a_full_disk_is_an_input_error_and_leaves_nothing(suffix, tmp_path):
    import resource

    result = tellwhy.explain(lending.NEW[:1], lending.risk, background=lending.BACKGROUND, calls=600)
    result.plot(0)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, usual[1]))
    try:
        with pytest.raises(tellwhy.InputError, match="Cannot write"):
            result.save(f"a{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not list(tmp_path.iterdir())
