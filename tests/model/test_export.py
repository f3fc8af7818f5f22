"""onnxruntime, fed as docs/reference/running.md says, against ``explain``."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from samples import customers, masks_of, reviews, squares

import tellwhy


def served(model, folder):
    tellwhy.export(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    about = json.loads(session.get_modelmeta().custom_metadata_map["tellwhy"])
    return about, lambda x: dict(zip(names, session.run(names, {"x": x}), strict=True))


def cells(frame, about):
    def column(stored):
        values = frame[stored["name"]]
        if stored["type"] == "date":
            return (pd.to_datetime(values) - pd.Timestamp("1970-01-01")).dt.total_seconds()
        if stored["type"] == "category":
            codes = {name: code for code, name in enumerate(stored["categories"], 1)}
            return values.map(lambda value: codes.get(value, 0), na_action="ignore")
        return values

    return np.stack([column(stored).to_numpy(float) for stored in about["input"]["columns"]], 1)


@pytest.mark.parametrize("method", ["stepwise", "realx"])
def test_a_table_gives_the_same_masks_and_probabilities(tmp_path, method):
    model = tellwhy.fit(customers(600), target="churn", method=method, keep=3, epochs=3)
    about, run = served(model, tmp_path)
    rows = customers(80, seed=1)
    rows.loc[:5, "plan"] = "never seen"
    found, explained = run(cells(rows, about)), model.explain(rows)
    assert np.array_equal(found["mask"], masks_of(explained, 5))
    assert found["probabilities"] == pytest.approx(model.predict_proba(rows), abs=1e-5)
    assert np.take(about["targets"][0]["labels"], found["prediction"]).tolist() == model.predict(rows).tolist()


def test_a_regression_answers_in_the_targets_units_and_its_effects_add_up(tmp_path):
    frame = customers(300).drop(columns="churn")
    model = tellwhy.fit(frame, target="spend", keep=2, epochs=2)
    about, run = served(model, tmp_path)
    found = run(cells(frame, about))
    assert found["value"] == pytest.approx(model.predict(frame), abs=1e-3)
    assert found["base"] + found["effect"].sum(1) == pytest.approx(found["value"], abs=1e-3)


@pytest.mark.parametrize("method", ["stepwise", "l2x", "realx"])
def test_images_give_the_same_masks_and_probabilities(tmp_path, method):
    network = "mil" if method == "realx" else None
    pictures, labels = squares(60)
    model = tellwhy.fit(pictures, labels, method=method, network=network, grid=4, keep=3, epochs=1)
    found = served(model, tmp_path)[1](pictures[:, None].astype(np.float32) / 255)
    assert np.array_equal(found["mask"], masks_of(model.explain(pictures), 16))
    assert found["probabilities"] == pytest.approx(model.predict_proba(pictures), abs=1e-5)


def test_text_is_refused_and_nothing_is_written(tmp_path):
    model = tellwhy.fit(reviews(60), text="text", target="mood", keep=2, epochs=1)
    with pytest.raises(tellwhy.InputError, match="Only table, image and signal"):
        tellwhy.export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["invase", "senn"])
@pytest.mark.slow
def test_other_methods_and_several_targets(tmp_path, method):
    frame = customers(200)
    model = tellwhy.fit(frame, target=["churn", "plan"], method=method, keep=2, epochs=1)
    about, run = served(model, tmp_path)
    found = run(cells(frame, about))
    for target, expected in zip(about["targets"], model.predict_proba(frame), strict=True):
        assert found[target["outputs"]["probabilities"]] == pytest.approx(expected, abs=1e-5)
