"""Several targets on one trunk, and a teacher of several outputs. Each finding is a mark in a place of its own."""

import pickle
import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import beats

import tellwhy
from tellwhy import InputError
from tellwhy.fitted.sharing import Several

PLACES = {"Edema": 0, "Mass": 6, "Nodule": 15}
HAS = np.random.default_rng(0).random((240, 3)) < 0.4
CELLS = np.zeros((240, 16))
CELLS[:, list(PLACES.values())] = HAS
X = 0.6 * CELLS.reshape(-1, 4, 4).repeat(4, 1).repeat(4, 2) + 0.3 * np.random.default_rng(1).random((240, 16, 16))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    for row, picture in enumerate(X):
        Image.fromarray((255 * picture).astype(np.uint8)).save(folder / f"{row}.png")
    joined = ["|".join(np.array(list(PLACES))[has]) or "No Finding" for has in HAS]
    pd.DataFrame({"id": range(240), "found": joined, "patient": np.arange(240) % 60}).to_csv(
        folder / "all.csv", index=False
    )
    options = {"image": "id", "target": "found", "group": "patient", "grid": 4, "augment": False}
    return folder / "all.csv", tellwhy.fit(folder / "all.csv", keep=1, epochs=6, **options)


def test_each_finding_has_its_own_evidence_and_a_page_goes_by_patient_then_finding(fitted, tmp_path):
    table, model = fitted
    explanations = model.explain(table)
    for has, (name, place) in zip(HAS.T, PLACES.items(), strict=True):
        records = [record["targets"][name] for record in explanations]
        assert np.mean([record["evidence"][0]["unit"] == place for record in records]) > 0.9
        assert np.mean([record["prediction"] == name for record in records] == has) > 0.95
    # Which rows a long page keeps depends on the model's certainty. These eight all fit, and their patients alternate.
    pd.read_csv(table).query("patient < 2").to_csv(some := table.with_name("some.csv"), index=False)
    model.explain(some).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r"<bdi>patient (\d+)</bdi>", page) == ["0", "1"]
    cards = re.findall(r"Row (\d+)[^\n]*</bdi></span>\n.*?<small><bdi>(\w+)</bdi>", page)
    assert cards == [(str(row), name) for patient in (0, 1) for name in PLACES for row in range(patient, 8, 2)]


def test_the_trunk_is_one_in_memory_and_in_the_file_and_the_model_exports(fitted, tmp_path):
    table, model = fitted
    model.save(tmp_path / "all")
    model.for_target(0).save(tmp_path / "one")
    assert (tmp_path / "all").stat().st_size < 1.5 * (tmp_path / "one").stat().st_size
    for again in tellwhy.load(tmp_path / "all"), pickle.loads(pickle.dumps(model)):
        assert len({id(head.explainer.predictor.trunk) for head in again.heads}) == 1
        assert list(again.explain(table)) == list(model.explain(table))
    tellwhy.export(model, tmp_path / "all.onnx")
    (chances,) = onnxruntime.InferenceSession(tmp_path / "all.onnx").run(
        ["probabilities_2"], {"x": np.float32(X[:5, None])}
    )
    assert np.allclose(chances, model.predict_proba(X[:5])[2], atol=1e-4)


@pytest.mark.slow
def test_one_finding_is_audited_and_overviewed_by_its_name(fitted, tmp_path):
    table, model = fitted
    lines = [f"{row},{name},{at % 4 * 4},{at // 4 * 4},4,4" for row in range(240) for name, at in PLACES.items()]
    (tmp_path / "boxes.csv").write_text("\n".join(["Image Index,Finding Label,Bbox [x,y,w,h]", *lines]))
    audit = tellwhy.audit(table, model, target="Mass", boxes=tmp_path / "boxes.csv", epochs=1)
    people = audit["explanations"]["stepwise"]["agreement_with_people"]
    assert audit["target"] == "Mass" and people["evidence"]["inside"]["value"] > 0.9
    assert tellwhy.overview(table, model=model, target="Nodule", suspect="12,12,4,4")["accuracy"]["value"] > 0.95


@pytest.mark.slow
@pytest.mark.usefixtures("on_the_cpu")
def test_a_later_target_leaves_an_earlier_ones_trunk_alone_and_labels_may_be_missing():
    x, labels, _ = beats(80)
    y = pd.DataFrame({"spike": labels, "start": np.where(np.arange(80) % 3, x[:, 0, 0], np.nan)})
    model = tellwhy.fit(x, y, kind="signal", keep=2, epochs=2)
    assert np.isfinite(model.predict(x)[:, 1].astype(float)).all()
    other = tellwhy.fit(x, y, kind="signal", keep=5, epochs=2, method="l2x")
    ours, theirs = (one.factory.trunk.state_dict() for one in (model, other))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_the_joint_loss_is_the_mean_of_those_that_have_a_label():
    output, y = torch.tensor([[0.0, 1.0, 2.0]] * 2), torch.tensor([[0, 1, 5.0], [1, 0, torch.nan]])
    expected = [(np.log1p(np.exp(-1)) + 4.5) / 2, np.log1p(np.exp(1)) / 2]
    assert Several(3, (2, 1)).loss(output, y).tolist() == pytest.approx(expected)


def fourteen(x):
    """Each output reads the cell of its own number."""
    return 1 / (1 + np.exp(9 - 20 * x.reshape(-1, 4, 4, 4, 4).mean((2, 4)).reshape(-1, 16)[:, :14]))


def test_a_teacher_is_explained_for_the_outputs_that_are_named():
    names, rows = [f"f{number}" for number in range(14)], X[HAS[:, 0] & HAS[:, 1]][:2]
    options = {"background": X[~HAS.any(1)], "grid": 4, "calls": 400}
    for given in {"output": ["f6", "f0"], "classes": names}, {"output": [6, 0]}:
        for record, own in zip(tellwhy.explain(rows, fourteen, **given, **options), fourteen(rows), strict=True):
            for at, (name, part) in zip((6, 0), record["targets"].items(), strict=True):
                assert [one["unit"] for one in part["evidence"]] == [at]
                assert part["probabilities"][name] == pytest.approx(own[at])
    with pytest.raises(InputError, match="14 outputs, and 13 names"):
        tellwhy.explain(rows, fourteen, output="f6", classes=names[:13], **options)
    with pytest.raises(InputError, match="--output names several"):
        tellwhy.overview(X, fourteen, output=[0, 6])
