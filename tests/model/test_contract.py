"""What every method promises, on every kind of data that it takes."""

import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from release import unpacked
from samples import beats, customers, manifest, reviews, squares

import tellwhy
from tellwhy.options.commands import ExplainOptions

SELECTING = ["realx", "l2x", "invase", "basex"]
CASES = [
    *(("table", method) for method in ["stepwise", *SELECTING, "senn"]),
    *(("image", method) for method in ["stepwise", *SELECTING, "senn", "mil"]),
    *(("signal", method) for method in ["stepwise", "realx", "l2x", "mil"]),
    *(("text", method) for method in [*SELECTING, "rationale", "hardkuma", "senn", "attention"]),
]


def fit(kind, method, **options):
    options |= {"method": method, "epochs": 1} | ({} if method in ("senn", "attention") else {"keep": 2})
    if kind in ("image", "signal") and method in ("realx", "mil"):  # Or validation rows would choose the networks.
        options |= {"method": "realx", "network": "conv" if method == "realx" else "mil"}
    if kind == "image":
        pictures, labels = squares(60)
        return tellwhy.fit(pictures, labels, grid=4, **options), pictures[:9]
    if kind == "signal":
        signals, labels, _ = beats(60)
        return tellwhy.fit(signals, labels, kind=kind, **options), signals[:9]
    frame, roles = (
        (customers(120), {"target": "churn"}) if kind == "table" else (reviews(80), {"text": "text", "target": "mood"})
    )
    return tellwhy.fit(frame, **roles, **options), frame[:9]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request):
    return request.param, *fit(*request.param)


def assert_same(first, second):
    assert first["prediction"] == second["prediction"]
    assert first["probabilities"] == pytest.approx(second["probabilities"], abs=1e-5)
    assert len(first["evidence"]) == len(second["evidence"])
    for one, other in zip(first["evidence"], second["evidence"], strict=True):
        assert one == {key: pytest.approx(value, abs=1e-4) for key, value in other.items()}


def test_the_same_answer_alone_in_a_batch_and_in_any_order(case):
    _, model, rows = case
    together, backwards = model.explain(rows), model.explain(rows[::-1])
    for row in (0, 4, 8):
        assert_same(together[row], model.explain(rows[row : row + 1])[0])
        assert_same(together[row], backwards[8 - row])


def test_the_same_answer_after_save_and_load(case, tmp_path):
    _, model, rows = case
    model.save(tmp_path / "model.tellwhy")
    assert list(tellwhy.load(tmp_path / "model.tellwhy").explain(rows)) == list(model.explain(rows))


def test_explanations_can_pass_between_processes(case):
    _, model, rows = case
    found = model.explain(rows)
    assert list(pickle.loads(pickle.dumps(found))) == list(found)


def test_so_can_those_of_picture_files_with_their_pictures(tmp_path):
    found = tellwhy.load(unpacked("image-realx.tellwhy", tmp_path)).explain(manifest(tmp_path, 2))
    found.save(tmp_path / "first.html")
    pickle.loads(pickle.dumps(found)).save(tmp_path / "second.html")
    assert (tmp_path / "first.html").read_text() == (tmp_path / "second.html").read_text()


def layout(model):
    shapes = sorted((name, list(tensor.shape)) for name, tensor in model.explainer.state_dict().items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]


def test_the_networks_still_fit_the_weights_in_stored_files(case):
    """Most models are too large to keep as examples. If this fails, users' files need a new format and a migration."""
    names, model, _ = case
    stored = Path(__file__).parents[1] / f"stored/layouts-{6 if 'mil' in names else 3 if 'signal' in names else 1}.json"
    assert layout(model) == json.loads(stored.read_text())["-".join(names)]


def test_rows_are_json_and_agree_with_predict(case):
    (_, method), model, rows = case
    records = json.loads(json.dumps(list(model.explain(rows)), allow_nan=False))
    assert [record["row"] for record in records] == list(range(9))
    assert [record["prediction"] for record in records] == model.predict(rows).tolist()
    assert np.allclose(
        [list(record["probabilities"].values()) for record in records], model.predict_proba(rows), atol=1e-6
    )
    if method not in ("senn", "attention"):
        assert all(1 <= len(record["evidence"]) <= 2 for record in records)


def test_with_the_mask_fixed_a_hidden_value_changes_no_output(case):
    _, model, rows = case
    explainer = model.explainer
    if explainer.claim != "subset":
        assert explainer.claim in ("additive", "attention")
        return
    x = torch.from_numpy(
        model.modality.encoder.encode(next(model.modality.sources(rows, ExplainOptions(), None))).read(np.arange(9))
    )
    x = x.to(next(explainer.parameters()).device)
    with torch.no_grad():
        evidence = explainer(x)
        changed = explainer.units.replace_hidden(x, evidence.mask, x.roll(1, 0))
        assert not torch.allclose(explainer.full(x), explainer.full(changed))
        assert torch.allclose(explainer.read(changed, evidence.mask), evidence.output, atol=1e-6)


@pytest.mark.parametrize("kind", ["table", "image", "signal", "text"])
@pytest.mark.usefixtures("on_the_cpu")
def test_the_same_seed_gives_the_same_file_and_leaves_the_callers_generator_alone(kind, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        before = torch.manual_seed(ord(name)).get_state()
        fit(kind, "realx", seed=seed)[0].save(tmp_path / name)
        assert torch.equal(torch.get_rng_state(), before)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()
