"""Tables as they come: each is read rightly, or refused for its true cause."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import customers, reviews

import tellwhy
from tellwhy import InputError
from tellwhy.data.readers import open_source
from tellwhy.data.tables import from_frame, read_table
from tellwhy.data.tables.decide import wild
from tellwhy.data.tables.limits import parse_json
from tellwhy.options import FileOptions


@pytest.fixture(scope="module")
def model():
    return tellwhy.fit(customers(80), target="churn", keep=2, epochs=1)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_unnamed_last_columns_are_kept_if_they_ever_fill(tmp_path, ending):
    rows = [["kind", "message", None, None, None], *(["fine", f"hello {n}", None, None, None] for n in range(400))]
    rows[350][3] = "late"
    frame, path = pd.DataFrame(rows), tmp_path / f"rows.{ending}"
    (frame.to_csv if ending == "csv" else frame.to_excel)(path, header=False, index=False)
    read = read_table(path, expect=["kind"]).frame
    assert list(read) == ["kind", "message", "column3", "column4"] and read["column4"][349] == "late"
    frame[:9].to_csv(tmp_path / "first.csv", header=False, index=False)
    assert list(read_table(tmp_path / "first.csv", expect=list(read)).frame) == list(read), "a model still finds them"


@pytest.mark.parametrize("told", [{}, {"separator": " "}])
def test_numbers_set_apart_by_spaces_and_then_a_tab(tmp_path, told):
    (tmp_path / "cars.data").write_text("".join(f'{n}.5   {n % 8}   {n}00.\t"old\tred  car"\n' for n in range(1, 40)))
    read = read_table(tmp_path / "cars.data", FileOptions(**told)).frame
    assert read.shape == (39, 4) and read.iloc[8].tolist() == ["9.5", "1", "900.", "old\tred  car"]


def test_single_spaces_before_a_tab_divide_decimals_and_not_a_telephone_number_or_a_time(tmp_path):
    for header, cell, columns in (
        ("a b c", "{}.5 -2.0 3", 4),
        ("a", "555 123 45{}", 2),
        ("a", "2020-01-{} 10:00:00.5", 2),
    ):
        (tmp_path / "rows").write_text(
            f"{header}\ty\n" + "".join(f"{cell.format(n)}\t{n % 2}\n" for n in range(10, 29))
        )
        assert read_table(tmp_path / "rows", expect=["y"]).frame.shape == (19, columns)


@pytest.mark.parametrize("method", ["stepwise", "senn"])
@pytest.mark.slow
def test_a_column_survives_a_wild_cell_which_is_named(said, method):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)), columns=list("abc"))
    y, split = x.a > 0, ["train"] * 400 + ["test"] * 100
    x.loc[range(7, 400, 100), "a"] = 1e12
    fitted = tellwhy.fit(x, y.to_numpy(), split=split, method=method, keep=1, epochs=15)
    assert np.mean(fitted.predict(x[400:]) == y[400:]) > 0.9
    (warning,) = [words for words in said if "1000000000000" in words]
    assert "in column 'a' is far beyond the others" in warning and re.match(r"the data, row \d?0?7:", warning)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(["normal", "exponential", "lognormal", "poisson"]), st.integers(1, 20))
def test_only_cells_beyond_a_gap_are_wild(seed, kind, count):
    values = getattr(np.random.default_rng(seed), kind)(size=200) * 1.0
    values[-5:] = np.nan
    assert not wild(values).any()
    values[:count] = np.resize([1e12, -1e9], count)
    assert np.flatnonzero(wild(values)).tolist() == list(range(count))


def test_fit_says_nothing_of_its_own_rare_categories_and_explain_says_little(said):
    frame = customers(200)
    for n in range(8):
        frame[f"c{n}"] = [f"rare {row}" if row % 10 == n else "ab"[row % 2] for row in range(200)]
    fitted = tellwhy.fit(frame[:160], target="churn", test=frame[160:], keep=2, epochs=1)
    assert not [words for words in said if "unseen" in words]
    said.clear()
    fitted.explain(frame[:3].assign(**{f"c{n}": "new" for n in range(8)}))
    assert len(said) == 4 and "'c0' has 'new'" in said[0] and "'c7'" in said[3]


def test_lazy_frames_and_series_of_polars(model):
    frame = customers(20)
    assert list(model.explain(pl.from_pandas(frame).lazy())) == list(model.explain(frame))
    lazy = pl.from_pandas(frame[["spend", "plan"]]).lazy()
    estimator = tellwhy.EvidenceClassifier(keep=1, epochs=1).fit(lazy, pl.from_pandas(frame)["churn"])
    assert estimator.predict(lazy).tolist() == estimator.predict(frame[["spend", "plan"]]).tolist()
    texts = pl.from_pandas(reviews(40))
    assert tellwhy.fit(texts["text"], texts["mood"], keep=1, epochs=1).classes == ["negative", "positive"]


def test_hugging_face_datasets_and_their_columns():
    datasets = pytest.importorskip("datasets")
    frame = reviews(40)
    data = datasets.Dataset.from_pandas(frame).shuffle(0).with_format("torch")
    fitted = tellwhy.fit(data, text="text", target="mood", keep=1, epochs=1)
    assert list(fitted.explain(data["text"])) == list(fitted.explain(data)) == list(fitted.explain(data.to_pandas()))
    with pytest.raises(InputError, match="DatasetDict of train, test"):
        fitted.explain(data.train_test_split())
    features = datasets.Features({"a": datasets.Value("float64"), "y": datasets.ClassLabel(names=["no", "yes"])})
    numbers = datasets.Dataset.from_dict({"a": np.arange(30.0), "y": [0, 1, -1] * 10}, features)
    assert tellwhy.fit(numbers, "y", keep=1, epochs=1).classes == [0, 1]
    regressor = tellwhy.EvidenceRegressor(keep=1, epochs=1).fit(numbers.select_columns("a"), numbers["a"])
    assert regressor.predict(numbers.select_columns("a")).shape == (30,)


def test_labels_that_kept_a_columns_name_are_used_unless_they_are_that_column():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["rain", "wind"])
    fitted = tellwhy.fit(x, x.rain > 0, keep=1, epochs=10)
    assert [record["evidence"][0]["value"] for record in fitted.explain(x[:5])] == x.rain[:5].tolist()
    with pytest.raises(InputError, match="already has y, as 'rain'"):
        tellwhy.fit(x, x.rain)


@pytest.mark.parametrize("serial", [45123, "45123.5"])
def test_serial_numbers_in_a_date_column_are_called_that(model, serial):
    with pytest.raises(InputError, match="'joined' is not a date, and looks like a spreadsheet's serial number"):
        model.explain(customers(3).assign(joined=serial))


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"$FL2@(#) IBM SPSS STATISTICS", "SPSS"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf"), "SAS"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "SAS"),
        (114, "Stata"),
        (118, "Stata"),
    ],
)
def test_the_files_of_statistics_programs_are_named(tmp_path, start, name):
    if isinstance(start, int):
        customers(5)[["spend", "plan"]].to_stata(tmp_path / "data", version=start)
    else:
        (tmp_path / "data").write_bytes(start + bytes(300))
    with pytest.raises(InputError, match=f"is an? {name} file"):
        read_table(tmp_path / "data")


def test_limits_on_packed_arrays_and_on_nesting_are_named(tmp_path):
    np.savez_compressed(tmp_path / "small.npz", x=np.zeros((300, 1024, 1024), np.uint8))
    with pytest.raises(InputError, match=r"unpacks to more than 268,435,456 bytes.*numpy\.savez"):
        open_source(tmp_path / "small.npz")
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n{"a": ' + "[" * 990 + "]" * 990 + "}\n")
    with pytest.raises(InputError, match="line 2 has JSON nested more than 100 deep"):
        read_table(tmp_path / "rows.jsonl")
    flat = {"text": '\\"[{' * 500, "lists": [[1]] * 500}
    assert parse_json(json.dumps(flat), "here") == flat


def test_a_frames_names_are_tidied_with_a_notice(said):
    source = from_frame(pd.DataFrame([[1, 2, 3]], columns=["Income\n(USD)", " age", "debt"]))
    assert list(source.names) == ["Income (USD)", "age", "debt"]
    assert said == ["Results name columns without line breaks or outer spaces: 'Income (USD)', 'age'."]
