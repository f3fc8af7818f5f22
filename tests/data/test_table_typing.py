import datetime
import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tellwhy
from tellwhy.core.errors import InputError
from tellwhy.data.tables import from_frame, keys, ordinals, stream_table
from tellwhy.modalities.table.encoder import TableEncoder
from tellwhy.modalities.table.giveaway import warn_of_giveaways
from tellwhy.options.data import FileOptions

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def table(**columns):
    return from_frame(columns)


def fitted(source, **options):
    return TableEncoder.fit(source, list(source.frame), np.arange(len(source)), **options)


def shown(encoder, source, unit=0):
    return encoder.encode(source).describe(np.arange(len(source)), np.full(len(source), unit))["value"].tolist()


def read(cells, **options):
    source = table(x=cells)
    return shown(fitted(source, **options), source)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["63", " 63.0 ", "6.3e1", "+63", "６３"], [63] * 5),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "0,25"], [1234.5, 1234, 0.25]),
        (["1\xa0234,5", "2 000"], [1234.5, 2000]),
        (["1'234.50", ".5"], [1234.5, 0.5]),
        (["$5", "-$2", "$-3", "($1,200.00)", "$ (4)"], [5, -2, -3, -1200, -4]),
        (["12,5 €", "−3 €", "4-"], [12.5, -3, -4]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["1", "", "NA", "n/a", "None", "?", "-", "#DIV/0!", "nan"], [1] + [None] * 8),
        ([Decimal("1.5"), 2, "3", None], [1.5, 2, 3, None]),
        (np.array([0.1, 2], np.float32), [0.1, 2]),
        (pd.to_timedelta(["1min", None]), [60, None]),
        (["007", "12", "007"], ["007", "12", "007"]),
        (["None", "Na", "", "?", "N/A"], ["None", "Na", None, None, None]),
        (["NA", "EU", "AS", "AF", "n/a"], ["NA", "EU", "AS", "AF", None]),
        (["TRUE", "false", "True"], [True, False, True]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["10²", "10³"], ["10²", "10³"]),
        (pd.Categorical([3, None, 0.5]), [3, None, 0.5]),
        (["2024-01-31", "2024/1/31", "31 Jan 2024", "January 31st, 2024", "Wed, 31-Jan-24"], ["2024-01-31"] * 5),
        (["31/01/2024", "01/02/2024", ""], ["2024-01-31", "2024-02-01", None]),
        (["1/31/2024 12:05 AM", "1/2/24 3:00 PM"], ["2024-01-31T00:05:00", "2024-01-02T15:00:00"]),
        (["01.02.2024"], ["2024-02-01"]),
        (["2024-01-31T01:30:00+01:30", "2024-01-31T00:00:00Z"], ["2024-01-31"] * 2),
        (pd.to_datetime(["2024-01-31 01:00+01:00", None]), ["2024-01-31", None]),
        ([datetime.date(1500, 1, 31), None], ["1500-01-31", None]),
        (pd.array([datetime.date(2024, 1, 31), None], pd.ArrowDtype(pa.date32())), ["2024-01-31", None]),
    ],
)
def test_cells_as_people_write_them(cells, values):
    assert json.dumps(read(cells)) == json.dumps(values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["5", "1,234"], "row 1: in '1,234', in column 'x', the comma or point could"),
        (["01/02/2024"], "--day-first"),
        (["1.5", "2.5", "3,5"], "row 2: '3,5' does not fit"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "row 2: '01/15/2024' does not fit"),
        (["$5", "€5"], "one unit"),
        ([*map(str, range(40)), "about 3"], "row 40: 'about 3' in column 'x' is not a number"),
        ([1.0, np.inf], "row 1: 'inf'"),
        (["1", "1e999"], "too large"),
        ([[1], [2]], "nested"),
    ],
)
def test_a_doubtful_cell_stops_with_its_row(cells, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(cells)


def test_each_decision_can_be_overridden():
    assert read(["1,234"], dialect=FileOptions(decimal=",")) == [1.234]
    assert read(["1,234"], dialect=FileOptions(decimal=".")) == [1234]
    assert read(["01/02/2024"], dialect=FileOptions(day_first=False)) == ["2024-01-02"]
    assert read(["007"], types={"x": "number"}) == [7]
    assert read([20240131], types={"x": "date"}) == ["2024-01-31"]
    assert fitted(table(x=[3, 5, 3]), types={"x": "category"}).levels == [3]
    for cells in ["5", "-999.0", "refused"], [5, -999, -999]:
        assert read(cells, dialect=FileOptions(missing=["-999", "Refused"])) == [5, None, None]
    with pytest.raises(InputError, match="number, COLUMN=category or COLUMN=date"):
        tellwhy.fit(pd.DataFrame({"x": [1, 2] * 20, "y": [0, 1] * 20}), "y", type={"x": "float"})


def test_other_columns_then_training_settle_a_doubtful_cell(said):
    german = table(x=["1.234", "800"], z=["0,5", "2"])
    encoder = fitted(german)
    assert shown(encoder, german) == [1234, 800]
    assert shown(encoder, table(x=["1.234"], z=["0.5"])) == [1.234]
    assert shown(encoder, table(x=["1.234"], z=["2"])) == [1234]
    assert "as in training" in said[-1]
    assert read(["1.234", "800"]) == [1.234, 800]
    assert any("read as a decimal point" in line for line in said)


def test_chunks_of_a_file_agree_and_warn_once(tmp_path, said):
    (tmp_path / "t.csv").write_text("x;c\n0,5;new\n1,234;new\n")
    encoder = fitted(table(x=[0.5, 2.5], c=["a", "b"]))
    assert [shown(encoder, chunk) for chunk in stream_table(tmp_path / "t.csv", rows=1)] == [[0.5], [1.234]]
    assert sum("unseen" in line for line in said) == 1


@seeded
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_survives_any_convention(cents, marks):
    cells = [f"{Decimal(cent) / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert read(cells) == [cent / 100 for cent in cents]


@seeded
@given(
    st.datetimes(datetime.datetime(1000, 1, 1)).map(lambda moment: moment.replace(microsecond=0)),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%A %d %B %Y, %H:%M:%S"]),
)
def test_any_moment_survives_any_spelling(moment, form):
    [value] = read([moment.strftime(form)], dialect=FileOptions(day_first=True))
    assert datetime.datetime.fromisoformat(value) == moment


def test_only_training_rows_are_learnt_from():
    source = table(x=[1e12 + 1, 1e12 + 3, 1e12 + 2, None], c=["b", "a", "held out", None], same=[0.1] * 4)
    encoder = TableEncoder.fit(source, ["x", "c", "same"], np.array([0, 1]))
    expected = [[-1, 2, 0], [1, 1, 0], [0, 0, 0], [np.nan, np.nan, 0]]
    np.testing.assert_array_equal(encoder.encode(source).read(np.arange(4)), np.float32(expected))
    assert (encoder.names, encoder.levels) == (["x", "c", "same"], [0, 3, 0])


def test_a_row_is_the_same_alone_retyped_and_reordered():
    source = table(code=["007", "012"], zip=["7", "9"], on=["True", "False"], x=["0.1", "2"], c=["New York", "b"])
    encoder = fitted(source, types={"zip": "category"})
    whole = encoder.encode(source)
    alone = encoder.encode(table(extra=[1], C=[" new  york"], x=np.float32([0.1]), on=[1], zip=[7.0], code=[7]))
    np.testing.assert_allclose(alone.matrix[0], whole.matrix[0], atol=1e-6)
    assert alone.fingerprints()[0] == whole.fingerprints()[0] != whole.fingerprints()[1]
    assert alone.original(0) == {"code": "007", "zip": 7, "on": True, "x": 0.1, "c": "New York"}
    with pytest.raises(InputError, match="lacks 'code', 'zip', 'on', 'c', which"):
        encoder.encode(table(x=[1]))


def test_fingerprints_tell_apart_what_codes_do_not():
    encoder = fitted(table(c=["a", "b"], x=[0, 1], z=[0, 1]))
    inputs = encoder.encode(table(c=["p", "q", None, "p", "p"], x=[0, 0, 0, 1, 2**24 + 1], z=[1, 1, 1, 0, 0]))
    assert len(set(inputs.fingerprints())) == 5


def test_describe_pairs_rows_with_units():
    source = table(age=[63.0, None], c=["a", "b"])
    described = fitted(source).encode(source).describe(np.array([1, 0, 1, 0]), np.array([1, 0, 0, 1]))
    assert described["unit"].tolist() == ["c", "age", "age", "c"]
    assert json.dumps(described["value"].tolist()) == '["b", 63, null, "a"]'


def test_warnings_when_encoding(said):
    source = table(x=[1, 2] * 100 + [1], c=["a", "b"] * 100 + ["rare"])
    encoder = fitted(source)
    said.clear()
    assert encoder.encode(source).matrix[-1, 1] == 0 and not said
    assert np.isfinite(encoder.encode(table(x=[1e100], c=["new"])).matrix).all()
    assert "far outside the training range, 1 to 2" in said[0] and "'new', unseen" in said[1]
    encoder.encode(table(x=["2%"], c=["a"]))
    assert "percent" in said[2]
    with pytest.raises(InputError, match="row 0: 'many' in column 'x' is not a number"):
        encoder.encode(table(x=["many"], c=["a"]))


def test_fit_says_what_it_decided(said):
    n = range(40)
    source = table(
        row=list(n),
        name=[f"p{i}" for i in n],
        note=[f"seen on day {i} again" for i in n],
        sex=["M", "m", "M", "F"] * 10,
        kids=["0", "1", "2", "3+"] * 10,
        weight=[50 + 7 * i for i in n],
    )
    encoder = fitted(source)
    told = "\n".join(said)
    assert re.findall(r"'(\w+)' looks like an identifier", told) == ["row", "name"]
    for words in (
        "'note' looks like free text",
        "'M', 'm' are taken as one",
        "'3+' is not a number",
        "number, 50 to 323",
    ):
        assert words in told
    assert "p17" not in encoder.model_dump_json()
    said.clear()
    fitted(from_frame(np.random.default_rng(0).normal(size=(5, 200))))
    assert len(said) == 2


STORED = """{"kind": "table", "missing": ["-9"], "columns": [
 {"type": "number", "name": "x", "centre": 2.0, "scale": 4.0, "low": 0.0, "high": 9.0},
 {"type": "category", "name": "c", "categories": [3, 5], "rare": [8]}]}"""


def test_the_stored_form():
    inputs = TableEncoder.model_validate_json(STORED).encode(table(x=["10", "-9"], c=["5", "8"]))
    np.testing.assert_array_equal(inputs.matrix, [[2, 2], [np.nan, 0]])
    source = table(empty=[np.nan] * 2, on=[True, False], code=["1", "01"], day=["2024-01-01", ""])
    encoder = fitted(source)
    encoder.encode(source)
    again = TableEncoder.model_validate_json(json.dumps(encoder.model_dump(), allow_nan=False))
    assert again == encoder and again.encode(source).original(0) == encoder.encode(source).original(0)


def test_frames_of_every_sort():
    frame = pd.DataFrame([[1, "a", 2], [3, "b", 4]], index=["r", "r"], columns=[0, " c ", 0])
    before = frame.copy()
    source = from_frame(frame)
    assert (list(source.frame), list(source.frame.index)) == (["0", "c", "0_2"], [0, 1])
    pd.testing.assert_frame_equal(frame, before)
    assert list(from_frame(np.zeros((1, 2))).frame) == ["x0", "x1"]
    assert from_frame([[1, "a"]]).frame["x0"].dtype.kind == "i"
    assert keys(from_frame(pa.table({"id": [2**60 + 1, None]})), "id").tolist() == [str(2**60 + 1), None]
    assert from_frame({"a": 1}).frame.equals(from_frame([{"a": 1}]).frame)
    nullable = table(i=pd.array([1, None], "Int8"), b=pd.array([True, None]), s=pd.array(["a", None], "string"))
    assert np.isnan(fitted(nullable).encode(nullable).matrix).tolist() == [[False] * 3, [True] * 3]
    for wrong in np.zeros(3), None, {"a": [1], "b": [1, 2]}, pd.Series([1]):
        with pytest.raises(InputError, match="is not a table"):
            from_frame(wrong)


def test_keys_and_ordinals():
    source = table(g=[1373, 1373.0, " 1373", "1373.0", "007", "", None])
    assert keys(source, "g").tolist() == ["1373"] * 4 + ["007", None, None]
    np.testing.assert_array_equal(ordinals(table(t=["1970-01-02", ""]), "t"), [86_400, np.nan])
    np.testing.assert_array_equal(ordinals(table(p=["85%", "5%"]), "p"), [0.85, 0.05])
    with pytest.raises(InputError, match="row 2"):
        ordinals(table(w=["1", "2", "heavy"]), "w")


@pytest.mark.parametrize("rate", [0.5, 0.01])
def test_a_recoded_class_is_caught_and_an_honest_column_is_not(rate, said):
    rng = np.random.default_rng(0)
    y = rng.random(3000) < rate
    source = table(
        honest=y + rng.normal(size=3000),
        name=[f"p{i}" for i in range(3000)],
        recoded=np.where(y, "left", rng.choice(["new", "old"], 3000)),
        filled_later=np.where(y, rng.normal(size=3000), np.nan),
    )
    encoder, rows = fitted(source), np.arange(500, 3000)
    found = warn_of_giveaways(encoder, encoder.encode(source), rows, np.eye(2)[y.astype(int)])
    assert found == ["recoded", "filled_later"] and "--ignore" in said[-1]


def test_a_transformed_number_is_caught():
    rng = np.random.default_rng(0)
    y = rng.normal(size=500)
    source = table(honest=y + rng.normal(size=500) / 2, exponential=np.exp(y))
    encoder = fitted(source)
    assert warn_of_giveaways(encoder, encoder.encode(source), np.arange(500), y[:, None]) == ["exponential"]


def test_a_partial_giveaway_is_named_first_and_noise_is_not(said):
    rng = np.random.default_rng(0)
    y = rng.normal(size=2000)
    source = table(noise=rng.normal(size=2000), fair=y + 2 * rng.normal(size=2000), later=y + rng.normal(size=2000))
    encoder = fitted(source)
    assert warn_of_giveaways(encoder, encoder.encode(source), np.arange(2000), y[:, None]) == []
    assert said[-1].index("'later'") < said[-1].index("'fair'") and "'noise'" not in said[-1]
