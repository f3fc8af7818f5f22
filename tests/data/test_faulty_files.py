"""Inputs and settings that were once misread: totals, numbered findings, processors' scaling, and limits."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from tellwhy import InputError
from tellwhy.core.files import write_together
from tellwhy.data.labels import findings_in, gathered
from tellwhy.data.source import Source
from tellwhy.data.tables.read import read_table
from tellwhy.modalities.image.grid import choose_layout
from tellwhy.modalities.image.pretrained import design_of
from tellwhy.options import DataOptions


@pytest.mark.parametrize(
    ("ending", "rows", "told"),
    [
        ("Total,,,6", 3, "line 5 is a row of totals, and is left out"),
        (",, GRAND TOTAL: ,6", 3, "line 5 is a row of totals"),
        ("Subtotal,,,6\nTotal,,,6\n\nSource: us", 3, "line 6 is a row of totals"),
        ("d,total,x,4\ne,part,x,5\nf,Total,x,6", 6, "and rows above it are labelled 'total'"),
        ("Total,part,x,4\ne,part,x,5", 5, None),
        ("Totally,part,total,4", 4, None),
        (",,,6", 3, "line 5 is a row of totals, and is left out"),
        ("d,part,x,0.1\ne,part,x,0.2\n,,,6.3\n\nSource: us", 5, "line 7 is a row of totals"),
        (",,,7", 4, None),
        (",part,,6", 4, None),
        (",,,6\nd,part,x,1", 5, None),
    ],
)
def test_a_last_row_of_totals_is_left_out_and_a_category_of_that_name_is_not(ending, rows, told, tmp_path, caplog):
    (tmp_path / "t.csv").write_text(f"shop,cover,kind,sales\na,part,x,1\nb,part,x,2\nc,part,x,3\n{ending}\n")
    with caplog.at_level("INFO", "tellwhy"):
        assert len(read_table(tmp_path / "t.csv")) == rows
    assert told in caplog.text if told else "total" not in caplog.text.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("cells", "findings"),
    [
        (["0", "0|1", "1", "2"], ["0", "1", "2"]),
        (["0", "1|2", "1", "2"], ["0", "1", "2"]),
        (["0", "a|b", "a", "b"], ["a", "b"]),
    ],
)
def test_zero_is_a_finding_where_findings_are_numbered(cells, findings):
    assert findings_in(Source(pd.DataFrame({"code": cells * 12})), "code", DataOptions()) == findings


def test_raters_vote_on_finding_zero_too():
    lines = [("a", 0, "A"), ("a", 0, "B"), ("a", 2, "A"), ("a", 2, "B"), ("b", 1, "A"), ("b", 2, "B")]
    source = Source(pd.DataFrame(lines, columns=["file", "code", "who"]))
    voted = gathered(source, DataOptions(image="file", rater="who", target=["code"]))
    assert voted.frame["code"].tolist() == ["0|2", "No finding"]


@pytest.mark.parametrize(
    ("processor", "black", "white"),
    [
        ({}, -1, 1),
        ({"do_normalize": False, "image_mean": [0.4] * 3}, 0, 1),
        ({"do_normalize": False, "do_rescale": False}, 0, 255),
        ({"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 2}, -0.5, 0.5),
    ],
)
def test_a_pretrained_network_gets_pixels_as_its_processor_gives_them(processor, black, white, tmp_path):
    config = {"model_type": "vit", "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config |= {"intermediate_size": 16, "image_size": 32, "patch_size": 8, "layer_norm_eps": 1e-6}
    for name, content in ("config", config), ("preprocessor_config", processor):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    design = design_of(str(tmp_path))
    assert (np.array([[0], [1]]) - design.mean) / design.spread == pytest.approx(np.array([[black] * 3, [white] * 3]))


@pytest.mark.parametrize(("grid", "patch"), [(129, None), (None, 1)])
def test_the_limit_on_patches(grid, patch):
    with pytest.raises(InputError, match="patches, and the limit is 16,384"):
        choose_layout(np.array([[1024, 1024]]), None, grid, patch)


def test_no_file_of_a_result_is_replaced_unless_all_can_be(tmp_path):
    (tmp_path / "first").write_text("old")
    (tmp_path / "second").mkdir()
    with pytest.raises(InputError, match=r"Cannot write .*second"):
        write_together({tmp_path / "first": "new", tmp_path / "second": "new"})
    assert (tmp_path / "first").read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_a_users_own_dl_does_not_break_dicom(tmp_path):
    pytest.importorskip("gdcm")
    (tmp_path / "dl.py").write_text("mine = 1")
    script = "import dl; from tellwhy.data.images.dicom import _imported; _imported('pydicom.pixels'); "
    script += "import sys; assert sys.modules['dl'] is dl and 'gdcm' in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="This torch has only the older setting.")
def test_answering_turns_off_tf32_however_it_was_set_and_puts_it_back():
    """In a process of its own, since torch cannot forget that its newer setting was used."""
    script = """
import torch
from tellwhy.fitted.training.devices import answering
backends, cudnn = torch.backends, torch.backends.cudnn
def state():
    return backends.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
for owner, value in (backends, "none"), (backends, "tf32"), (backends, "ieee"), (cudnn.conv, "ieee"):
    owner.fp32_precision = value
    before = state()
    with answering():
        assert "tf32" not in state()[1:], (value, state())
    assert state() == before, (before, state())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
