"""Stopping and resuming, alone and as two processes."""

import json
import time

import pytest
from processes import Processes
from samples import customers, squares

import tellwhy
from tellwhy.fitted.training import loop

FIT = ["fit", "data.csv", "--target", "churn", "--keep", "2", "--epochs", "4", "--out"]


@pytest.mark.parametrize("stop_at", [21, *(pytest.param(step, marks=pytest.mark.slow) for step in (3, 9, 27))])
@pytest.mark.usefixtures("on_the_cpu")
def test_an_interrupted_fit_ends_with_the_same_weights(tmp_path, monkeypatch, said, stop_at):
    """Convolutions, batch statistics and channels-last moments, stopped inside each stage."""
    monkeypatch.setenv("TELLWHY_CHECKPOINT_SECONDS", "0")

    def fit(name, **options):
        tellwhy.fit(*squares(50, side=16), method="stepwise", grid=4, keep=3, epochs=3, **options).save(tmp_path / name)
        return (tmp_path / name).read_bytes()

    steps, take_step = iter(range(1000)), loop._Stage._take_step

    def interrupted(*arguments):
        if next(steps) == stop_at:
            raise KeyboardInterrupt
        return take_step(*arguments)

    monkeypatch.setattr(loop._Stage, "_take_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit("resumed", checkpoints=tmp_path)
    assert fit("resumed", checkpoints=tmp_path) == fit("unbroken")
    assert any("resuming" in message for message in said)


def test_a_checkpoint_from_other_data_or_settings_or_a_damaged_one_is_never_reused(tmp_path, said):
    def reused(frame, **options):
        said.clear()
        tellwhy.fit(frame, target="churn", keep=2, epochs=1, checkpoints=tmp_path, **options)
        return any("already done" in message for message in said)

    frame = customers(100)
    assert not reused(frame)
    assert reused(frame)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-4] + b"lost")
    assert not reused(frame)
    assert not reused(frame, seed=1)
    assert not reused(frame, learning_rate=0.02)
    assert not reused(frame.assign(churn=frame["churn"].where(frame["spend"] < 70, "no")))
    assert not reused(frame.assign(age=frame["age"] + (frame["spend"] > 70)))


EVERY_RANK = """
import hashlib, os, tellwhy
model = tellwhy.fit("data.csv", target="churn", keep=2, epochs=4)
model.save("unbroken")
weights = b"".join(tensor.numpy().tobytes() for tensor in model.explainer.state_dict().values())
if "RANK" in os.environ:
    tellwhy.core.Inputs.read_rows = 32
    tellwhy.audit("data.csv", model, epochs=1).save("audit")
print(hashlib.sha256(weights).hexdigest())
"""


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.slow
def test_a_killed_command_resumes_and_the_ranks_end_identical(tmp_path, ranks):
    customers(500).to_csv(tmp_path / "data.csv", index=False)
    printed = Processes(tmp_path, ["-c", EVERY_RANK], ranks).finish()
    assert len({text.split()[-1] for text in printed}) == 1
    assert [("Rows: " in text) for text in printed] == [True, False][:ranks], "one rank speaks"
    assert ranks == 1 or json.loads((tmp_path / "audit/audit.json").read_text())["rows"] == 100

    command = ["-m", "tellwhy", *FIT, "resumed"]
    doomed, deadline = Processes(tmp_path, command, ranks), time.monotonic() + 120
    while len(list(tmp_path.glob("resumed.checkpoints/*.checkpoint"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    doomed.kill()
    assert not (tmp_path / "resumed").exists()
    assert "already done" in Processes(tmp_path, command, ranks).finish()[0]
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert not (tmp_path / "resumed.checkpoints").exists()
