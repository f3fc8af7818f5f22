"""What fit says when it shrank small marks away."""

import numpy as np
from samples import squares

import tellwhy
from tellwhy.fitted import validation


def test_fit_says_when_shrunken_pictures_taught_it_nothing(said):
    pictures, _ = squares(60, side=64)
    tellwhy.fit(pictures, np.arange(60) // 2 % 2, method="stepwise", size=8, grid=4, keep=1, epochs=1)
    assert any("shrunk from 64 to 8 px" in message and "--size 32" in message for message in said)


def test_that_cause_is_the_only_advice(said, monkeypatch):
    pictures, labels = squares(100, side=64)
    monkeypatch.setattr(validation, "_LITTLE_LEARNT", 1)
    model = tellwhy.fit(pictures, labels, method="stepwise", size=8, grid=4, keep=1, epochs=4)
    assert model.heads[0].validation["score"] > 0.9
    (advice,) = (message for message in said if "Try " in message)
    assert "--size 32, which may take 16 times as long" in advice
    assert any(message.endswith("on only 16 rows.") for message in said)
