import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from tellwhy.audits.checks.eraser import eraser
from tellwhy.data.source import Source
from tellwhy.fitted.base.rows import Rows
from tellwhy.fitted.base.tasks import Task
from tellwhy.fitted.networks.text.units import TensorWords
from tellwhy.fitted.training.loop import Trainer
from tellwhy.modalities.text.encoder import TextEncoder
from tellwhy.modalities.text.units import PIECES

TEXTS = ["the good film", "", "bad bad good", "good" + " the" * 18 + " good"]
WORTH = torch.tensor([0.0, 0, 1, -2])
"""Of padding, any other word, "good" and "bad"."""


def held(read_rows):
    inputs = TextEncoder(column="text", vocabulary=("good", "bad")).encode(Source(pd.DataFrame({"text": TEXTS})))
    inputs.read_rows = read_rows
    return Rows(inputs, np.arange(4), torch.tensor([[0.0, 1]] * 4))


def total(x, mask):
    return (WORTH[x[..., PIECES.start]] * mask).sum(1, keepdim=True)


def classify(x, mask):
    return torch.cat([torch.zeros(len(x), 1), total(x, mask)], 1)


MASKS = torch.zeros(4, 20)
MASKS[0, 1] = MASKS[2, 2] = MASKS[3, 1] = 1


@pytest.mark.parametrize("read_rows", [1, 512])
def test_falls_are_in_the_predicted_class(read_rows):
    found = eraser(classify, held(read_rows), TensorWords(), Task(2), MASKS, None, Trainer(device="cpu"))
    assert set(found) == {"sufficiency", "comprehensiveness"}
    np.testing.assert_allclose(found["sufficiency"], [0, np.nan, expit(3) - expit(-1), expit(2) - 0.5], atol=1e-6)
    np.testing.assert_allclose(found["comprehensiveness"], [expit(1) - 0.5, np.nan, expit(3) - expit(4), 0], atol=1e-6)


def test_aopc_averages_over_the_top_shares():
    scores = -torch.arange(20.0).repeat(4, 1)
    scores[3, 19] = -2.5  # The tops hold 1, 1, 2, 4 and 10 words, and the second "good" is fourth.
    found = eraser(classify, held(512), TensorWords(), Task(2), MASKS, scores, Trainer(device="cpu"))
    assert found["aopc_sufficiency"][3] == pytest.approx(3 / 5 * (expit(2) - expit(1)), abs=1e-6)
    assert found["aopc_comprehensiveness"][3] == pytest.approx(expit(2) - (3 * expit(1) + 2 * 0.5) / 5, abs=1e-6)
    assert found["aopc_comprehensiveness"][0] == 0


def test_a_regression_gives_absolute_changes():
    found = eraser(total, held(512), TensorWords(), Task(1), MASKS, None, Trainer(device="cpu"))
    np.testing.assert_allclose(found["sufficiency"], [0, np.nan, 4, 2])
    np.testing.assert_allclose(found["comprehensiveness"], [1, np.nan, 1, 0])
