import json

import numpy as np
import pandas as pd
import pytest

from tellwhy.core.errors import InputError
from tellwhy.data.tables import from_frame, read_table
from tellwhy.data.targets import Target

NAN = [np.nan, np.nan]
FINDINGS = ["Cardiomegaly", "Edema|Cardiomegaly", "No Finding", "Edema", "", "Edema|Mass"]


def column(cells):
    return from_frame({"y": cells})


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["yes", "yes", "no"], ["no", "yes"]),
        (["TRUE", "TRUE", "FALSE"], ["FALSE", "TRUE"]),
        (["1", "1.0", "0"], ["0", "1"]),
        ([1, 1, -1], ["-1", "1"]),
        (["cardiomegaly", "cardiomegaly", "other"], ["other", "cardiomegaly"]),
        (["stayed", "stayed", "left"], ["stayed", "left"]),
        ([10, 2, 1] * 3, ["1", "2", "10"]),
        (["b", "None", "a"], ["a", "b", "None"]),
    ],
)
def test_the_order_of_classes(cells, labels):
    assert Target.fit(column(cells), "y").labels == labels
    assert Target.fit(column(cells[::-1]), "y").labels == labels


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (np.array([1, 0]), [0, 1]),
        (np.array([True, False]), [False, True]),
        (np.array([1, 0, np.nan], np.float32), [0.0, 1.0]),
        (pd.Categorical([7, 3, 5]), [3, 5, 7]),
        (["1", "0"], ["0", "1"]),
    ],
)
def test_values_keep_the_type_they_came_in(cells, values):
    stored = Target.model_validate_json(Target.fit(column(cells), "y").model_dump_json())
    assert json.dumps(stored.values) == json.dumps(values)


def test_spellings_of_a_label_are_one(said):
    target = Target.fit(column([">50K", " >50k", "<=50K", "<=50K.", "<=50K"]), "y")
    assert target.labels == ["<=50K", ">50K"] and "taken as one" in said[0]
    np.testing.assert_array_equal(target.encode(column([">50K.", "", "?", "<=50k"])), [[0, 1], NAN, NAN, [1, 0]])
    with pytest.raises(InputError, match="row 1: the label '50K'"):
        target.encode(column([">50K", "50K"]))
    np.testing.assert_array_equal(Target.fit(column([True, False]), "y").encode(column(["1", 0.0])), [[0, 1], [1, 0]])


def test_choosing_the_positive_class():
    assert Target.fit(column(["yes", "no"]), "y", positive="NO").labels == ["yes", "no"]
    assert Target.fit(column([0, 1]), "y", negative="1").values == [1, 0]
    source = column(FINDINGS)
    rest = Target.fit(source, "y", positive="cardiomegaly")
    assert rest.labels == ["not Cardiomegaly", "Cardiomegaly"]
    np.testing.assert_array_equal(rest.encode(source)[:, 1], [1, 1, 0, 0, np.nan, 0])
    pair = Target.fit(source, "y", positive="Cardiomegaly", negative="No Finding")
    np.testing.assert_array_equal(pair.encode(source), [[0, 1], [0, 1], [1, 0], NAN, NAN, NAN])
    assert Target.fit(source, "y", positive="Mass").encode(source)[-1].tolist() == [0, 1]


def test_regression(said):
    target = Target.fit(column(["1,5", "3,5", "", "1,5", "3,5"]), "y", task="regression")
    assert (target.centre, target.scale, target.outputs) == (2.5, 1, 1)
    np.testing.assert_array_equal(target.encode(column([4.5, None])), [[2], [np.nan]])
    assert Target.fit(column([0.5, 1.5, 2.5] * 9), "y").task == "regression"
    assert Target.fit(column(list(range(30)) * 9), "y").task == "regression"
    said.clear()
    assert Target.fit(column([1, 2, 3] * 9), "y").outputs == 3 and "--task regression" in said[0]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["a", "A ", ""], {}, "only one class"),
        ([2.5, 2.5], {"task": "regression"}, "only one class or value"),
        (["", ""], {}, "is empty"),
        ([f"p{i}" for i in range(50)], {}, "too many to learn"),
        ([f"p{i}" for i in range(1001)] * 3, {}, "the limit is 1,000"),
        (["a", "b"], {"positive": "c"}, "labels of 'y' are 'a', 'b'"),
        (["a", "b"], {"positive": "a", "negative": "a"}, "Change --negative"),
        (["a", "b", "c"], {"negative": "a"}, "needs --positive"),
        (["a", "b"], {"task": "regression"}, "row 0: 'a'"),
        ([1, 2], {"task": "regression", "positive": "1"}, "Remove them"),
        (["2024-01-01", "2024-01-02"], {}, "holds dates"),
    ],
)
def test_a_target_that_cannot_be_learnt(cells, options, message):
    with pytest.raises(InputError, match=message):
        Target.fit(column(cells), "y", **options)


def test_the_manifest_of_nih(shared):
    path = shared / "cxr/Data_Entry_2017_v2020.csv.gz"
    source, findings = read_table(path, expect=["Image Index"]), pd.read_csv(path)["Finding Labels"]
    y = Target.fit(source, "Finding Labels", positive="Cardiomegaly", negative="No Finding").encode(source)
    assert ((y[:, 1] == 1) == findings.str.contains("Cardiomegaly")).all()
    assert ((y[:, 0] == 1) == (findings == "No Finding")).all()
