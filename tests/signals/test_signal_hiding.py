"""Hidden windows of a signal, as a user's model gets them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import tellwhy
from tellwhy import InputError
from tellwhy.modalities.signal.masker import _repeated, _without_steps

RNG = np.random.default_rng(0)
TIMES = np.linspace(0, 2 * np.pi, 400)
STRIPS = np.sin(TIMES + RNG.uniform(0, 6, (40, 2, 1))) / 2 + RNG.uniform(-1, 1, (40, 2, 1))
"""Smooth, and each on a level of its own."""
STRIPS[0, 1, 130] += 1


def sharpest(x):
    return expit(20 * (np.abs(np.diff(x, axis=2)).max((1, 2)) - 0.5))


def test_the_joins_are_never_the_reason():
    spike, smooth = tellwhy.explain(STRIPS[:2], sharpest, background=STRIPS[1:], kind="signal")
    assert ([entry["span"] for entry in spike["evidence"]], spike["holds"], spike["flips"]) == ([[120, 140]], 1, 1)
    assert (smooth["holds_empty"], smooth["holds"], smooth["flips"], smooth["made flat"]["holds"]) == (True, 1, 0, 1)


@pytest.mark.parametrize("spread", [0, 3, 100])
def test_a_baseline_that_the_model_ignores_does_not_change_the_evidence(spread):
    rng, places = np.random.default_rng(0), [0, 19, 110, 199]
    records = rng.normal(0, 0.05, (44, 1, 200)) + spread * rng.normal(size=(44, 1, 1))
    records[range(4), 0, places] += 3

    def widest(x):
        return expit(4 * (np.ptp(x, axis=2).max(1) - 1.5))

    found = tellwhy.explain(records[:4], widest, background=records[4:], kind="signal", window=20)
    assert [[entry["span"][0] for entry in one["evidence"]] for one in found] == [[0], [0], [100], [180]]
    assert all(one["holds"] == one["flips"] == 1 and not one["against"] for one in found)


def test_a_level_in_one_window_is_not_spread_over_the_others():
    records = np.random.default_rng(0).normal(0, 0.3, (40, 1, 200))
    records[0, 0, 60:] += 2
    (record,) = tellwhy.explain(
        records[:1],
        lambda x: expit(9 * (x[:, 0, 100:120].mean(1) - 1)),
        background=records[1:],
        kind="signal",
        window=20,
    )
    assert ([entry["span"] for entry in record["evidence"]], record["holds"]) == ([[100, 120]], 1)


@pytest.mark.parametrize("samples", [1, 7, 50, 130])
def test_a_short_record_is_repeated_without_a_step(samples):
    ramp = np.arange(samples)[None]
    repeated = _repeated(ramp, 120, 10)
    assert repeated.shape == (1, 120) and (repeated[:, :samples] == ramp[:, :120]).all()
    assert np.abs(np.diff(repeated)).max() <= max(1, samples / 10)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=2, max_size=8), st.integers(1, 30), st.floats(-9, 9))
def test_a_fill_on_another_level_is_reached_in_even_steps(windows, window, level):
    kept = np.repeat(windows, window)[None]
    fill = _without_steps(np.zeros(kept.shape), np.full((1, *kept.shape), level), np.array([[windows]]), window)
    mixed = np.where(kept, 0, fill)
    assert np.abs(np.diff(mixed)).max() <= abs(level) / (window + 1) + 1e-9


def test_samples_may_come_before_channels(tmp_path):
    last = STRIPS.swapaxes(1, 2).copy()

    def keras_like(x):
        assert x.shape[1:] == (400, 2)
        return sharpest(x.swapaxes(1, 2))

    options = {"kind": "signal", "by_channel": True}
    found = tellwhy.explain(last[:1], keras_like, background=last, channels_last=True, **options)
    assert list(found) == list(tellwhy.explain(STRIPS[:1], sharpest, background=STRIPS, **options))
    assert [(entry["channel"], entry["span"]) for entry in found[0]["evidence"]] == [(1, [120, 140])]
    with pytest.raises(InputError, match="channels_last"):
        tellwhy.explain(last, keras_like, kind="signal")
    tellwhy.fit(last, np.arange(40) % 2, kind="signal", channels_last=True, keep=2, epochs=1).save(tmp_path / "model")
    assert tellwhy.load(tmp_path / "model").explain(last[0]).masks("original").shape == (1, 2, 400)
