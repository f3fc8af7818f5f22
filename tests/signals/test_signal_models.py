"""Every command on signals. The truth is a spike, whose place is known."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from samples import beats

import tellwhy
from tellwhy import InputError
from tellwhy.cli.commands import main
from tellwhy.fitted.networks.signal.units import TensorWindows

X, Y, AT = beats(300)
SIGNALS = {"kind": "signal", "window": 10}
RAGGED = [x[:, : max(at + 3, 25 + 7 * (row % 7))] for row, (x, at) in enumerate(zip(X, AT, strict=True))]
SPLIT = np.where(np.arange(300) < 180, "train", "test")


def holding(records, places=AT):
    """The share of the spikes that lie in the evidence."""
    pairs = [(record, at) for record, at in zip(records, places, strict=True) if at >= 0]
    return np.mean([any(a <= at < b for a, b in (one["span"] for one in record["evidence"])) for record, at in pairs])


def teacher(x):
    return 1 / (1 + np.exp(4 - np.asarray(x)[:, 1].max(1)))


@pytest.fixture(scope="module")
def model():
    return tellwhy.fit(X, Y, keep=1, rate=20, split=SPLIT, network="mil", epochs=8, device="cpu", **SIGNALS)


def test_the_evidence_is_the_spike_and_the_page_is_in_seconds(model):
    explanations = model.explain(X)
    assert model.settings.method == "realx" and holding(explanations) > 0.95
    assert (model.predict(X[180:]) == Y[180:]).mean() > 0.95
    assert f"{AT[1] // 10 / 2:g} to {AT[1] // 10 / 2 + 0.5:g} s" in explanations._repr_html_()
    assert model.explain(X[1])[0]["evidence"] == explanations[1]["evidence"]


@pytest.mark.slow
def test_an_audit_with_a_finding_marked_spans_and_others_scores(model, tmp_path):
    pd.DataFrame({"row": range(300), "start": AT - 2, "end": AT + 3})[AT >= 0].to_csv(tmp_path / "b.csv", index=False)
    scores = {"size": np.abs(X) ** 4, "late": np.tile(np.arange(8), (300, 1))}
    audit = tellwhy.audit(
        X, model, y=Y, split=SPLIT, scores=scores, spans=tmp_path / "b.csv", finding="spike", epochs=6
    )
    found = {name: one["agreement_with_people"]["evidence"]["found"] for name, one in audit["explanations"].items()}
    assert found["size"]["value"] == 1 and found["realx"]["value"] > 0.95
    assert found["late"]["value"] == pytest.approx(np.mean(AT[181::2] > 70))
    verdicts = {name: one["verdicts"]["finding_shown"] for name, one in audit["explanations"].items()}
    assert verdicts == {"realx": "pass", "size": "pass", "late": "fail"}
    assert audit._repr_html_().count("class=&#34;trace") == 30


@pytest.mark.parametrize("by_channel", [False, True])
def test_stepwise_replays_with_a_glance_on_records_of_any_length(by_channel):
    options = {"method": "stepwise", "glance": 8, "keep": "30%", "by_channel": by_channel, "epochs": 1}
    model = tellwhy.fit(RAGGED[:60], Y[:60], holdout=0, **options, **SIGNALS)
    longer = [*RAGGED[60:90], np.tile(X[91], 2)]
    for record, signal in zip(model.explain(longer), longer, strict=True):
        assert len(record["evidence"]) <= max(1, 0.3 * -(-signal.shape[1] // 10) * (1 + by_channel))
        assert all(start < end <= signal.shape[1] for start, end in (one["span"] for one in record["evidence"]))
    assert np.allclose(model.predict_proba(longer)[:1], model.predict_proba(longer[:1]), atol=1e-5)
    audit = tellwhy.audit(RAGGED[:60], model, y=Y[:60], test=(longer, Y[60:91]), epochs=1)
    assert audit["explanations"]["stepwise"]["replay"]["value"] == 1
    assert "8-step glance" in audit._repr_html_()


def test_replay_changes_hidden_samples_and_keeps_each_steps_range():
    units, x = TensorWindows(10, 80, ("a", "b"), glance=4, block=20), torch.from_numpy(X[:6])
    mask = torch.eye(8)[:6]
    changed = units.replace_hidden(x, mask, x.roll(1, 0))
    for ends in (np.min, np.max):
        assert np.array_equal(*(ends(one.numpy().reshape(6, 2, 4, 20), 3) for one in (x, changed)))
    same = (changed == x).view(6, 2, 8, 10).transpose(1, 2)
    assert same[mask > 0].all() and same[mask == 0].float().mean() < 0.15


@pytest.mark.parametrize("by_channel", [False, True])
def test_a_teachers_reasons_are_the_spike(by_channel):
    records = tellwhy.explain(RAGGED[1:13:2], teacher, background=X[::2], by_channel=by_channel, **SIGNALS)
    assert holding(records, AT[1:13:2]) == 1
    for record in records:
        (entry,) = record["evidence"]
        assert (record["holds"], record["flips"], entry.get("channel", 1)) == (1, 1, 1)


def test_a_teacher_gets_the_type_and_shape_that_were_given():
    given = set()

    def spy(x):
        given.add((type(x), x.dtype, x.shape[1:]))
        return np.full(len(x), 0.7)

    tellwhy.explain(X[:1, 0].astype(np.int16), spy, background=X[:, 0], calls=100, **SIGNALS)
    tellwhy.explain(torch.from_numpy(X[:1]), spy, preprocess=lambda one: one.T, calls=100, **SIGNALS)
    assert (np.ndarray, np.dtype("int16"), (80,)) in given and (torch.Tensor, torch.float32, (80, 2)) in given


@pytest.mark.slow
def test_an_overview_finds_the_spike_wherever_it_lies(model):
    for overview in tellwhy.overview(X, teacher, y=Y, **SIGNALS), tellwhy.overview(X, model=model, calls=12_000):
        first = next(one for one in overview["patterns"] if one["class"] == "spike")
        assert first["relied_on"] and first["share"]["value"] > 0.9
        assert all(one["span"][0] <= AT[one["row"]] < one["span"][1] for one in first["examples"])
        assert "Its clearest examples" in overview._repr_html_()


def test_a_suspected_stretch():
    def early(x):
        return 0.1 + 0.8 * (x[:, 0, 3] > 0)

    first, second = tellwhy.overview(X, early, suspect=["0:10", "40:60"], **SIGNALS)["patterns"]
    assert (first["name"], first["relied_on"], second["relied_on"]) == ("what lies at samples 0 to 10", True, False)
    with pytest.raises(InputError, match="START:END"):
        tellwhy.overview(X, early, suspect="early", **SIGNALS)


def test_onnx_answers_as_the_model_does_for_shorter_records_too(model, tmp_path):
    tellwhy.export(model, tmp_path / "m.onnx")
    x = np.full((9, 2, 80), np.nan, np.float32)
    for line, signal in zip(x, RAGGED, strict=False):
        line[:, : signal.shape[1]] = signal
    chances, masks = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities", "mask"], {"x": x})
    assert np.allclose(chances, model.predict_proba(RAGGED[:9]), atol=1e-4)
    assert np.array_equal(masks, model.explain(RAGGED[:9]).masks())


def test_compare_and_a_study_from_the_command_line(tmp_path):
    spans = [json.dumps([[at, at + 1]] * (at >= 0)) for at in AT[:80].tolist()]
    np.savez(data := tmp_path / "all.npz", x=X[:80], y=Y[:80], marks=spans)
    flags = f"--kind signal --window 10 --keep 2 --epochs 1 --methods realx,l2x --spans marks --out {tmp_path}"
    assert main(["compare", str(data), *flags.split()]) == 0
    audit = json.loads((tmp_path / "audit.json").read_text())
    assert audit["kind"] == "signal" and audit["explanations"]["l2x"]["agreement_with_people"]["rows"] == 8
    flags = f"--model {tmp_path}/realx.tellwhy --control --cases 4 --out {tmp_path}/study"
    assert main(["study", "new", str(data), *flags.split()]) == 0


def test_records_in_another_unit_get_a_warning(said):
    x, labels, _ = beats(40)
    model = tellwhy.fit(x, labels, kind="signal", keep=1, epochs=1)
    said.clear()
    model.explain(3 * x)
    assert not said
    model.predict(np.concatenate([x[:2], x[2:3] / 200]))
    assert "1 of the 3 signals" in said[0] and "row 2, at 0.00" in said[0]
