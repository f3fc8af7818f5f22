"""Two processes each do a part of the work, and end with what one process gives."""

import json

import pytest
from processes import Processes
from samples import customers

from tellwhy.cli.commands import main

pytestmark = pytest.mark.slow

TEACHERS = """
import os
import numpy as np

asked = []

def chance(frame):
    asked.append(len(frame))
    return 1 / (1 + np.exp((50 - frame["spend"]) / 7 - 2 * (frame["plan"] == "basic"))).to_numpy()

def label(frame):
    odd = (frame["spend"] > 80) & (frame["plan"] == "pro") & (frame["region"] == "south") & (frame["age"] < 30)
    return np.where(odd, "odd " + frame["joined"].str[:4], np.where(chance(frame) > 0.5, "yes", "no"))

def failing(frame):
    if len(frame) > 120 and os.environ["RANK"] == "1":
        raise ValueError("only on the second process")
    return chance(frame)
"""
SMALL = """
from tellwhy import routes
from tellwhy.adapters.dispatch import Dispatcher
from tellwhy.modalities.table import masker

def shrink(change):
    change(masker, "_ROWS_TOGETHER", 10)
    change(masker, "_CELLS_AT_ONCE", 1000)
    change(routes, "CHUNK", 50)
    change(Dispatcher, "is_costly", True)
"""
COMMON = ["data.csv", "--ignore", "churn", "--teacher"]
COMMANDS = {
    "changes.jsonl": ["explain", *COMMON, "owned:chance", "--change", "--calls", "600"],
    "labels.jsonl": ["explain", *COMMON, "owned:label", "--calls", "600"],
    "overview": ["overview", *COMMON, "owned:chance", "--calls", "20000"],
}
EVERY_RANK = f"""
import json, numpy as np, torch, owned, small, tellwhy
from tellwhy.cli.commands import main
from tellwhy.core import Inputs
from tellwhy.fitted.base import Rows
from tellwhy.fitted.training.loop import Trainer
from tellwhy.results import writing

small.shrink(setattr)
facts = {{}}
for out, command in {COMMANDS}.items():
    owned.asked.clear()
    facts[out] = main([*command, "--out", "two-" + out]), sum(owned.asked)
writing._figure = lambda piece, path: None
facts["stopping early"] = main(["explain", *{COMMON}, "owned:chance", "--calls", "600", "--out", "first.png"])
owned.asked.clear()
facts["failing"] = main(["explain", *{COMMON}, "owned:failing", "--out", "failed.jsonl"])

class Numbers(Inputs):
    read_rows, __len__, fingerprints = 4, None, None
    read = staticmethod(np.copy)

def scored(batch):
    facts.setdefault("read", []).extend(batch.x.tolist())
    return [*batch.x.tolist(), torch.rand(()).item()]

torch.manual_seed(0)
facts["scores"] = Trainer().each_batch(Rows(Numbers(), np.arange(10), torch.zeros(10, 1)), scored)
facts["next draw"] = torch.rand(()).item()
print(json.dumps(facts))
"""


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    customers(120).to_csv(folder / "data.csv", index=False)
    (folder / "owned.py").write_text(TEACHERS)
    (folder / "small.py").write_text(SMALL)
    printed = Processes(folder, ["-c", EVERY_RANK], 2).finish()
    return folder, [json.loads(text.splitlines()[-1]) for text in printed], printed


@pytest.mark.parametrize("out", COMMANDS)
def test_a_teacher_is_asked_by_both_and_the_output_is_one_processs(two, out, monkeypatch):
    folder, ranks, _ = two
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    __import__("small").shrink(monkeypatch.setattr)
    (asked := __import__("owned").asked).clear()
    assert main([*COMMANDS[out], "--out", out]) == 0
    file = "overview/overview.json" if out == "overview" else out
    assert (folder / f"two-{file}").read_bytes() == (folder / file).read_bytes()
    for status, share in (facts[out] for facts in ranks):
        assert status == 0
        assert 0.25 < share / sum(asked) < 0.75


def test_all_end_when_the_first_needs_no_more_or_any_one_fails(two):
    folder, ranks, printed = two
    assert [(facts["stopping early"], facts["failing"]) for facts in ranks] == [(0, 2), (0, 2)]
    assert "only on the second process" in printed[0]
    assert not (folder / "failed.jsonl").exists()


def test_batches_are_scored_once_and_all_get_the_same_scores_and_draws(two):
    first, second = two[1]
    assert (first["read"], second["read"]) == ([0, 1, 2, 3, 8, 9], [4, 5, 6, 7])
    assert [scores[:-1] for scores in first["scores"]] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert len({scores[-1] for scores in first["scores"]}) == 3
    assert (first["scores"], first["next draw"]) == (second["scores"], second["next draw"])
