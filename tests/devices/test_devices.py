"""Every method and command away from the CPU: on a GPU where there is one, and otherwise on a pretended one."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from samples import beats, customers, reviews, squares
from torch import nn
from toy_language import STORED, pairs, write_lines

import tellwhy
from tellwhy.fitted.training import loop

pretence = sys.modules.get("devices.pretend_gpu")
DEVICE = "pretend" if pretence else "cuda" if torch.cuda.is_available() else None
on_device = pytest.mark.skipif(DEVICE is None, reason="it runs in a process of its own, on a pretended GPU")

SELECTING = ["realx", "l2x", "invase", "basex"]
METHODS = {
    "table": ["stepwise", *SELECTING, "senn"],
    "image": ["stepwise", *SELECTING, "senn"],
    "signal": ["stepwise", "realx"],
    "text": [*SELECTING, "rationale", "hardkuma", "senn", "attention"],
}
PICTURES, LABELS = squares(40, side=16)
DATA = {
    "table": (customers(60), {"target": "churn"}),
    "image": (PICTURES, {"y": LABELS, "grid": 4}),
    "signal": (beats(40)[0], {"y": np.stack([LABELS, LABELS[::-1]], 1), "kind": "signal", "glance": 4}),
    "text": (reviews(40), {"text": "text", "target": "mood"}),
}


@pytest.mark.skipif(DEVICE is not None, reason="the tests below run here")
@pytest.mark.parametrize("which", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_all_of_this_on_a_pretended_gpu(which):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "devices.pretend_gpu", "-m", which, __file__]
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(command, env=own, capture_output=True, text=True)
    assert done.returncode == 0 and " 1 skipped" in done.stdout, done.stdout + done.stderr


@contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def steps_never_wait(monkeypatch, kind):
    """But for those on texts, whose tensors' shapes depend on the words."""
    guard = pretence.no_waiting if pretence else no_waiting
    if kind != "text":
        monkeypatch.setattr(loop._Stage, "_take_step", guard()(loop._Stage._take_step))


def fit(kind, method, device=DEVICE, **options):
    data, roles = DATA[kind]
    size = {} if method in ("senn", "attention") or options else {"keep": 2}
    return tellwhy.fit(data, method=method, epochs=1, batch_size=64, device=device, **roles, **size, **options)


def assert_alike(first, second):
    for records in zip(first, second, strict=True):
        for one, other in zip(*(record.get("targets", {"": record}).values() for record in records), strict=True):
            assert one["probabilities"] == pytest.approx(other["probabilities"], abs=1e-4)
            assert [unit["unit"] for unit in one["evidence"]] == [unit["unit"] for unit in other["evidence"]]


def place(model):
    return next(model.explainer.parameters()).device.type


@on_device
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        pytest.param(kind, method, marks=[] if method == "realx" else pytest.mark.slow)
        for kind in METHODS
        for method in METHODS[kind]
    ],
)
def test_it_trains_without_waiting_and_answers_alike_after_a_move_each_way(kind, method, tmp_path, steps_never_wait):
    model, rows = fit(kind, method), DATA[kind][0][:6]
    model.save(tmp_path / "there")
    on_cpu = tellwhy.load(tmp_path / "there", device="cpu")
    on_cpu.save(tmp_path / "here")
    back = tellwhy.load(tmp_path / "here", device=DEVICE)
    assert [place(one) for one in (model, on_cpu, back)] == [DEVICE, "cpu", DEVICE]
    assert_alike(model.explain(rows), on_cpu.explain(rows))
    assert_alike(back.explain(rows), on_cpu.explain(rows))


@on_device
@pytest.mark.parametrize(
    ("kind", "method", "options"),
    [
        ("table", "stepwise", {"keep_mean": 2}),
        ("image", "stepwise", {"glance": 4, "keep": 2}),
        ("image", "realx", {"network": "mil", "keep": 2}),
        ("image", "realx", {"recipe": "paper", "keep": 2}),
        ("text", "realx", {"keep_mean": "30%", "network": "lstm"}),
    ],
)
@pytest.mark.slow
def test_other_budgets_and_networks_and_order_free_effects(kind, method, options, steps_never_wait):
    (record,) = fit(kind, method, **options).explain(DATA[kind][0][:1], effects="shapley")
    low, high = record["probabilities"].values()
    total = record["base"] + sum(unit["effect"] for unit in record["evidence"])
    assert total == pytest.approx(np.log(high / low), abs=1e-3)


@on_device
@pytest.mark.slow
def test_two_targets_on_a_frozen_transformer(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    shape = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    Dinov2Model(Dinov2Config(**shape)).save_pretrained(tmp_path)
    options = {"pretrained": str(tmp_path), "size": 16, "method": "realx", "keep": 2, "epochs": 1, "batch_size": 64}
    model = tellwhy.fit(PICTURES, DATA["signal"][1]["y"], device=DEVICE, **options)
    model.save(tmp_path / "there")
    assert_alike(model.explain(PICTURES[:3]), tellwhy.load(tmp_path / "there", device="cpu").explain(PICTURES[:3]))


@on_device
@pytest.mark.parametrize("kind", list(DATA))
@pytest.mark.slow
def test_models_from_a_cpu_are_audited_there(kind, tmp_path):
    methods = {"table": ["stepwise", "senn"], "image": ["stepwise", "senn"], "text": ["realx", "senn", "attention"]}
    methods["signal"] = ["stepwise"]
    data, roles = DATA[kind]
    models = [fit(kind, method, "cpu").for_target(0) for method in methods[kind]]
    roles = {"y": pd.DataFrame({"y0": LABELS})} if kind == "signal" else roles
    audit = tellwhy.audit(data, models, y=roles.get("y"), epochs=1, batch_size=64, device=DEVICE)
    audit.save(tmp_path)
    assert list(audit["explanations"]) == methods[kind] and audit["rows"] == models[0].facts.test
    assert {place(model) for model in models} == {"cpu"}, "the caller's models stay where they were"


@on_device
@pytest.mark.parametrize(("kind", "default"), [("table", "cpu"), ("image", DEVICE)])
def test_a_table_stays_on_the_cpu_unless_it_is_sent(kind, default, tmp_path):
    (model := fit(kind, "senn", None)).save(tmp_path / "model")
    assert [place(one) for one in (model, tellwhy.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)))] == [
        default
    ] * 3


@on_device
@pytest.mark.slow
def test_an_overview_of_a_model_that_is_there(tmp_path):
    model = tellwhy.fit(PICTURES, LABELS, method="l2x", grid=4, keep=3, epochs=6, device=DEVICE)
    model.save(tmp_path / "model")
    there, here = (
        tellwhy.overview(np.tile(PICTURES, (2, 1, 1)), one, suspect="4,4,4,4", calls=3200)["patterns"][0]
        for one in (model, tellwhy.load(tmp_path / "model", device="cpu"))
    )
    assert there["removed"]["value"] == pytest.approx(here["removed"]["value"], abs=0.1)
    assert there["removed"]["value"] > 0


class Sum(nn.Module):
    """Its answer rests on the first number, or the first corner, alone."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([-4.0, 4.0]))

    def forward(self, x):
        assert x.device.type == DEVICE
        return (x[:, :1] if x.dim() == 2 else x[..., :4, :4].flatten(1).mean(1, keepdim=True)) * self.weight


@on_device
@pytest.mark.parametrize(("shape", "options"), [((5,), {}), ((1, 16, 16), {"grid": 4})])
def test_a_teacher_is_asked_there(shape, options):
    data = np.random.default_rng(0).normal(0, 0.1, (40, *shape)).astype(np.float32)
    data[(slice(None), 0) + (slice(4),) * (len(shape) - 1)] += np.resize([1, -1], 40).reshape(
        -1, *[1] * (len(shape) - 1)
    )
    teacher = Sum()
    for record in tellwhy.explain(data[:2], teacher, background=data, device=DEVICE, **options):
        assert [unit["unit"] for unit in record["evidence"]] in (["x0"], [0])
    assert teacher.weight.device.type == "cpu"


@on_device
@pytest.mark.slow
def test_translation(tmp_path):
    frame = pairs(30)
    assert [record["prediction"] for record in tellwhy.load(STORED, device=DEVICE).explain(frame[:2])] == [
        *frame.en[:2]
    ]
    options = {"text": "eo", "target": "en", "alignments": write_lines(tmp_path / "links", frame.links)}
    tellwhy.fit(frame, method="osnmt", network="tiny", epochs=1, device=DEVICE, **options).save(tmp_path / "model")
    assert len(tellwhy.load(tmp_path / "model", device="cpu").explain(frame[:1])) == 1
