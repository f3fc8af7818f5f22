"""Arrays, .npy files and WFDB records: every sample arrives as it was, or there is an error that says why."""

import numpy as np
import pandas as pd
import pytest
import torch
import wfdb
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import beats

import tellwhy
from tellwhy import InputError
from tellwhy.data.readers import open_source
from tellwhy.fitted.networks.signal.factory import SignalFactory
from tellwhy.options import Settings

X, Y, _ = beats(40)


def encoded(data, **options):
    options = Settings(**{"signal": "signal"} | options)
    source = open_source(data, signals=True)
    factory = SignalFactory.fit(source, np.arange(len(source)), options)
    return factory, factory.modality.encoder.encode(source)


def listing(folder, names):
    pd.DataFrame({"signal": names}).to_csv(folder / "list.csv", index=False)
    return folder / "list.csv"


def record(folder, name, values=X[0], rate=100, leads=("II", "V1")):
    shape = {"fmt": ["16"] * 2, "adc_gain": [1000] * 2, "baseline": [7] * 2, "write_dir": str(folder)}
    wfdb.wrsamp(name, rate, ["mV"] * 2, list(leads), p_signal=values.T.astype(float), **shape)


def test_every_form_gives_the_same_numbers_and_fingerprints(tmp_path):
    np.savez(tmp_path / "all.npz", x=X, fs=100)
    (tmp_path / "deep").mkdir()
    for row, signal in enumerate(X):
        np.save(tmp_path / f"deep/{row:03}.npy", np.asfortranarray(signal.astype(">f8")))
    files = listing(tmp_path, [("{:03}", "deep/{:03}", "deep\\{:03}.npy")[row % 3].format(row) for row in range(40)])
    forms = X, torch.from_numpy(X), list(X), X.tolist(), pd.DataFrame({"signal": list(X)}), tmp_path / "all.npz", files
    inputs = [encoded(form)[1] for form in forms]
    assert all(np.array_equal(one.read(np.arange(40)), X) for one in inputs)
    assert len({one.fingerprints().tobytes() for one in inputs}) == 1
    assert np.array_equal(encoded(X[:, 0])[1].read(np.arange(40)), X[:, :1])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(3, 40), min_size=1, max_size=5), st.integers(1, 9), st.booleans())
def test_the_windows_cover_each_record_exactly_once(lengths, window, by_channel):
    signals = [X[0, :, :length] for length in [*lengths, 20]]
    factory, inputs = encoded(signals, window=window, by_channel=by_channel)
    present = factory.units.present(torch.from_numpy(inputs.read(np.arange(len(signals)))))
    for row, signal in enumerate(signals):
        units, covered = np.flatnonzero(present[row]), np.zeros(signal.shape, int)
        described = inputs.describe(np.full(len(units), row), units)
        for at, (start, end) in enumerate(described["span"]):
            covered[described["channel"][at] if by_channel else slice(None), start:end] += 1
        assert (covered == 1).all() and described["span"].max() == signal.shape[1]


def test_wfdb_records_bring_their_units_rate_and_names(tmp_path):
    for row in range(3):
        record(tmp_path, f"r{row}", X[row])
    factory, inputs = encoded(listing(tmp_path, ["r0", "r1.hea", "r2.dat"]))
    assert np.allclose(inputs.read(np.arange(3)), X[:3], atol=1e-3)
    assert (factory.units.rate, factory.units.channels) == (100, ("II (mV)", "V1 (mV)"))


def test_other_leads_are_warned_of(tmp_path, said):
    for name, leads in ("a", ("II", "V1")), ("b", ("II", "V1")), ("c", ("V1", "II")):
        record(tmp_path, name, leads=leads)
    encoded(listing(tmp_path, list("abc")))
    assert "1 of 3 signals have other channels or units" in said[-1] and "line 4" in said[-1]


def test_mixed_rates_are_refused_between_records_and_within_one(tmp_path):
    record(tmp_path, "slow")
    record(tmp_path, "fast", rate=500)
    with pytest.raises(InputError, match=r"line 3: .* 500 Hz, where 100 Hz"):
        encoded(listing(tmp_path, ["slow", "fast"]))
    with pytest.raises(InputError, match="100 Hz, where 250 Hz"):
        encoded(listing(tmp_path, ["slow"]), rate=250)
    (tmp_path / "mixed.hea").write_text("mixed 2 100 40\nslow.dat 16x2 1000\nslow.dat 16 1000\n")
    with pytest.raises(InputError, match="different sampling rates"):
        encoded(listing(tmp_path, ["mixed"]))


def with_gap():
    x = X.copy()
    x[3, 1, 17] = np.nan
    return x


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (with_gap(), r"row 3 \(channel 1 is nan at sample 17"),
        (np.ma.masked_invalid(with_gap()), "at sample 17"),
        (X.transpose(0, 2, 1), "put the samples last"),
        (X.astype(complex), "not real numbers"),
        ([X[0], X[1], X[2, :1]], "row 2: the signal has 1 channel"),
        ([[[1, 2, 3], [1, 2]]], "channels differ in length"),
        (X[0, 0], "Reshape it"),
        (np.zeros((4, 1, 8, 8, 8)), "does not read volumes"),
    ],
)
def test_what_is_no_signal_is_refused(data, words):
    with pytest.raises(InputError, match=words):
        encoded(data)


def test_bad_files_are_named_or_skipped(tmp_path):
    for row, signal in enumerate(with_gap()):
        np.save(tmp_path / f"{row}.npy", signal)
    np.save(tmp_path / "1.npy", np.array([{}]), allow_pickle=True)
    record(tmp_path, "cut")
    (tmp_path / "cut.dat").write_bytes(b"\0" * 9)
    table = listing(tmp_path, ["cut", *map(str, range(1, 39)), "gone"])
    with pytest.raises(InputError, match=r"4 of 40 signals .*'cut' \(it is damaged.*'1'.*'3' \(channel 1"):
        tellwhy.fit(table, Y, signal="signal")
    model = tellwhy.fit(table, Y, signal="signal", skip_unreadable=True, keep=1, epochs=1)
    records = model.explain(table, skip_unreadable=True)
    assert [record["row"] for record in records if "error" in record] == [0, 1, 3, 39]


def test_signals_that_are_read_as_pictures_are_warned_of(said):
    def teacher(x):
        return np.full(len(x), 0.7)

    tellwhy.explain(X[:1], teacher, calls=100)
    assert sum("--kind signal" in line for line in said) == 1
    tellwhy.explain(X[:1], teacher, calls=100, kind="image")
    assert sum("--kind signal" in line for line in said) == 1


def test_volumes_are_refused_as_volumes(tmp_path):
    (scan := tmp_path / "scan.nii.gz").write_bytes(b"\x1f\x8b")
    pd.DataFrame({"scan": [scan.name] * 40, "y": Y}).to_csv(tmp_path / "scans.csv", index=False)
    for data, options in [
        (np.zeros((40, 1, 4, 4, 4)), {"y": Y}),
        ([np.zeros((1, 4, 4, 4))] * 40, {"y": Y}),
        (scan, {"target": "y"}),
        (tmp_path, {}),
        (tmp_path / "scans.csv", {"image": "scan", "target": "y"}),
    ]:
        with pytest.raises(InputError, match="does not read volumes"):
            tellwhy.fit(data, **options)


def test_a_table_is_not_taken_for_signals():
    with pytest.raises(InputError, match="name the column with --signal"):
        tellwhy.fit(pd.DataFrame(X[:, 0]), Y, kind="signal")
    with pytest.raises(InputError, match="--window applies only to signals"):
        tellwhy.fit(X[:, 0], Y, window=10)
