"""Models that are slow, paid for or unreliable, as docs/reference/running.md describes them."""

import asyncio
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from service import anger, serving
from sklearn.linear_model import LogisticRegression

import tellwhy
from tellwhy import InputError
from tellwhy.adapters import dispatch, failures, meter
from tellwhy.cli.commands import main

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"rain": RNG.integers(-5, 6, 300), "wind": RNG.random(300), "sky": RNG.choice(["a", "b"], 300)})
TEXTS = [f"order {at} came {'late ' * (at % 3)}so {'a refund' if at % 2 else 'thanks'} please" for at in range(60)]
KINDS = {
    "text": (TEXTS, anger, {"calls": 40}),
    "table": (TABLE, lambda row: expit(row[0] + row[1]), {"calls": 200, "change": True}),
    "image": (
        RNG.integers(256, size=(40, 16, 16), dtype=np.uint8),
        lambda image: expit(image[:8, :8].mean() / 2 - 64),
        {"calls": 100, "grid": 4},
    ),
    "signal": (RNG.normal(size=(40, 1, 64)), lambda one: expit(one[0, :8].sum()), {"calls": 100, "kind": "signal"}),
}
CHECKED = {"text": 7, "table": 77, "image": 7, "signal": 7}
"""The inputs that the set-up checks repeat: three times their rows, and one alone."""


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_WAIT", 0)


class Paid:
    """It loops over its batch, and counts each input that it answers."""

    def __init__(self, judge, fault=lambda number: None):
        self.judge, self.fault, self.answered, self.requests = judge, fault, Counter(), 0
        self._lock = threading.Lock()

    def __call__(self, batch):
        return list(map(self._answer, batch.itertuples(index=False) if isinstance(batch, pd.DataFrame) else batch))

    def _answer(self, one):
        with self._lock:
            self.requests += 1
            if error := self.fault(self.requests):
                raise error
            self.answered[one.tobytes() if isinstance(one, np.ndarray) else one] += 1
        return self.judge(one)

    @property
    def repeats(self):
        return self.answered.total() - len(self.answered)


def explained(kind, model, **more):
    data, _, options = KINDS[kind]
    return list(tellwhy.explain(data[:4], model, background=data, **options | more))


def stated(said):
    (most,) = (found[1] for message in said if (found := re.search(r"asked about at most ([\d,]+) inputs", message)))
    return int(most.replace(",", ""))


@pytest.mark.parametrize("kind", KINDS)
def test_the_calls_are_stated_first_and_no_input_is_sent_twice(kind, said, monkeypatch):
    limits = []
    model = Paid(KINDS[kind][1], lambda number: limits.append(stated(said)))
    records = explained(kind, model)
    assert model.repeats <= CHECKED[kind] + 1
    monkeypatch.setattr(dispatch.Dispatcher, "is_costly", False)
    forgetful = Paid(model.judge)
    assert explained(kind, forgetful) == records
    assert model.requests < forgetful.requests <= limits[0]


def test_a_dozen_calls_a_row_need_only_a_small_set_up(said):
    model = Paid(lambda text: "angry" if "refund" in text else "calm")
    assert len(tellwhy.explain(TEXTS[:2], model, background=TEXTS, calls=12)) == 2
    assert model.requests <= stated(said) == 48


def test_a_table_is_told_the_least_calls_that_work_before_any_is_paid_for():
    for columns in 3, 8, 15:
        table, model = pd.DataFrame(RNG.normal(size=(2000, columns))).add_prefix("x"), Paid(lambda row: expit(row[0]))
        with pytest.raises(InputError, match="too few") as refusal:
            tellwhy.explain(table[:1], model, background=table, calls=12)
        least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
        assert model.requests == 0
        (record,) = tellwhy.explain(table[:1], model, background=table, calls=least)
        assert record["evidence"][0]["unit"] == "x0" and model.requests < 3 * least


def test_an_overview_keeps_its_limit_and_repeats_nothing(said):
    model = Paid(anger)
    found = tellwhy.overview(TEXTS, model, calls=1000)
    assert model.requests <= found["calls"] + 1 <= stated(said) and model.repeats <= CHECKED["text"] + 1
    assert dict(tellwhy.overview(TEXTS, Paid(anger), calls=1000, workers=4)) == dict(found)


def test_a_fast_table_model_is_not_looked_up(monkeypatch):
    monkeypatch.setattr(dispatch, "time", SimpleNamespace(perf_counter=float, process_time=float))
    kept, put = [], dispatch.Answers.put
    monkeypatch.setattr(dispatch.Answers, "put", lambda *given: kept.extend(given[1]) or put(*given))
    numbers = TABLE[["rain", "wind"]]
    tellwhy.explain(numbers[:20], LogisticRegression().fit(numbers, TABLE["rain"] > 0), background=numbers)
    assert not kept
    explainer = tellwhy.Explainer(lambda rows: expit(rows["rain"] + rows["wind"]), TABLE)
    explainer.explain(TABLE[:20])
    kept.clear()
    assert len(explainer.explain(TABLE[20:])) == 280 and not kept


@pytest.mark.parametrize("kind", KINDS)
def test_workers_and_passing_failures_change_no_record(kind):
    judge = KINDS[kind][1]
    flaky = Paid(judge, lambda number: number % 23 == 0 and TimeoutError())
    assert explained(kind, flaky, workers=3) == explained(kind, Paid(judge))


def test_workers_overlap_though_each_row_asks_about_one_input(monkeypatch):
    def one_question(self, row, *arguments, **options):
        yield from row.ask(np.arange(row.count) <= 1, np.array([-1]))
        raise StopAsyncIteration

    together, met = threading.Barrier(4, timeout=60), []

    def model(texts):
        if started and texts[0] not in TEXTS:
            met.append(together.wait())
        return list(map(anger, texts))

    started = False
    explainer, started = tellwhy.Explainer(model, TEXTS, workers=4), True
    monkeypatch.setattr("tellwhy.direct.spans.TextReasoner.reasons", one_question)
    with suppress(StopAsyncIteration):
        explainer.explain(TEXTS[:4])
    assert sorted(met) == [0, 1, 2, 3]


def test_an_async_function_works_inside_a_running_loop():
    loops = set()

    async def model(texts):
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return list(map(anger, texts))

    async def notebook():
        return explained("text", model, workers=3)

    assert asyncio.run(notebook()) == explained("text", model) == explained("text", Paid(anger))
    assert len(loops) == 1


def test_a_librarys_model_takes_no_workers():
    with pytest.raises(InputError, match="--workers applies only to a function"):
        tellwhy.explain(TABLE, LogisticRegression().fit([[0], [1]], [0, 1]), workers=2)


def test_a_retry_gets_its_input_unchanged():
    def doubling(fault):
        def model(rows):
            rows["rain"] *= 2
            if fault and fault.pop():
                raise ConnectionError
            return expit(rows["rain"].to_numpy())

        return model

    assert explained("table", doubling([True, False, False] * 20)) == explained("table", doubling([]))


def test_a_function_that_needs_an_index_from_0_gets_one():
    def model(rows):
        return expit(rows["rain"] + pd.Series(rows["wind"].to_numpy()))

    records, expected = (
        list(tellwhy.explain(TABLE[:4], one, background=TABLE, calls=400)) for one in (model, Paid(KINDS["table"][1]))
    )
    assert records == expected


@pytest.mark.parametrize("kind", ["text", "table"])
@pytest.mark.parametrize("stop", [ConnectionError("503"), KeyboardInterrupt()], ids=["outage", "Ctrl-C"])
def test_an_interrupted_call_keeps_its_finished_rows_and_resumes(kind, stop, monkeypatch):
    monkeypatch.setattr("tellwhy.adapters.pace._LARGEST", 1)
    records = explained(kind, unbroken := Paid(KINDS[kind][1]))
    model = Paid(unbroken.judge, lambda number: number > unbroken.requests - 3 and stop)
    with pytest.raises((InputError, KeyboardInterrupt)) as raised:
        explained(kind, model)
    assert list(raised.value.finished()) == records[:3]
    model.fault = lambda number: None
    assert list(raised.value.resume()) == records
    assert model.answered.total() <= unbroken.requests + 20


def test_an_explainer_pays_only_for_the_rest_and_only_while_its_model_is_the_same(said):
    model = Paid(anger)
    explainer = tellwhy.Explainer(model, TEXTS, calls=40)
    records, cost = list(explainer.explain(TEXTS[:6])), model.requests

    def interrupted():
        start = model.requests
        model.fault = lambda number: number > start + cost // 2 and ConnectionError("503")
        with pytest.raises(InputError, match="could not be reached in 9 tries: ConnectionError: 503") as raised:
            explainer.explain(TEXTS[:6])
        model.fault, model.answered = lambda number: None, Counter()
        return raised.value

    assert pickle.loads(pickle.dumps(interrupted())).resume is None
    assert list(explainer.explain(TEXTS[:6])) == records and model.answered.total() < 0.7 * cost
    interrupted()
    model.judge = lambda text: 1 - anger(text)
    assert list(explainer.explain(TEXTS[:6])) == list(tellwhy.Explainer(model, TEXTS, calls=40).explain(TEXTS[:6]))
    assert any("answers have changed" in message for message in said)


def test_a_set_up_that_was_interrupted_resumes():
    model = Paid(anger, lambda number: number > 30 and TimeoutError())
    with pytest.raises(InputError) as raised:
        tellwhy.Explainer(model, TEXTS, calls=40)
    model.fault = lambda number: None
    assert list(raised.value.resume().explain(TEXTS[:4])) == explained("text", Paid(anger))


def test_a_log_shows_progress_within_the_first_row(monkeypatch, said):
    monkeypatch.setattr(meter, "_SECONDS_TO_FIRST_LINE", -1)
    heard = []
    tellwhy.explain(TEXTS[:1], Paid(anger, lambda number: heard.extend(said)))
    assert any(re.fullmatch(r"explaining: \d+%, up to \d+ (s|min) left", message) for message in heard)


CLIENT = """
import json, pathlib, urllib.request

url, offset = json.loads(pathlib.Path(__file__).with_name("settings.json").read_text())

def one(text):
    with urllib.request.urlopen(url, json.dumps(text).encode()) as reply:
        return json.load(reply) + offset * ("order 1 " in text)

def model(texts):
    return [one(text) for text in texts]
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """A service, and the arguments that every command on it takes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TELLWHY_CACHE", str(tmp_path / "cache"))
    pd.DataFrame({"text": TEXTS}).to_csv("texts.csv", index=False)
    (tmp_path / "client.py").write_text(CLIENT)
    with serving() as service:
        (tmp_path / "settings.json").write_text(json.dumps([service.url, 0]))
        yield service, ["texts.csv", "--text", "text", "--teacher", "client.py:model", "--workers", "3"]


def killed(service, arguments, after, how=signal.SIGKILL):
    """Run the real command, and signal it once the service has had so many requests."""
    service.requests, service.answered = 0, Counter()
    service.fault = lambda number: child.send_signal(how) if number == after else 503 if number % 150 == 0 else None
    child = subprocess.Popen([sys.executable, "-m", "tellwhy", *arguments], stderr=subprocess.PIPE, text=True)
    words = child.communicate()[1]
    assert "Traceback" not in words
    return child.returncode, words


@pytest.mark.skipif(os.name == "nt", reason="It sends POSIX signals.")
@pytest.mark.parametrize(
    ("name", "calls", "how", "out", "written"),
    [
        ("explain", "20", signal.SIGKILL, "why.jsonl", "why.jsonl"),
        ("overview", "1000", signal.SIGINT, "found", "found/overview.json"),
    ],
)
def test_the_same_command_resumes(name, calls, how, out, written, command, tmp_path):
    service, arguments = command
    arguments = [name, *arguments, "--calls", calls, "--out", out]
    assert main(arguments) == 0
    unbroken, cost = (tmp_path / written).read_bytes(), service.answered.total()
    (tmp_path / written).unlink()
    assert killed(service, arguments, cost * 3 // 4, how)[0] == (130 if how == signal.SIGINT else -how)
    (kept,) = (tmp_path / "cache/runs").glob("*/*.sqlite")
    assert b"refund" not in kept.read_bytes() and not (tmp_path / written).exists()
    status, words = killed(service, arguments, None)
    assert (status, (tmp_path / written).read_bytes()) == (0, unbroken) and "Resuming" in words
    assert service.answered.total() < cost * 0.6 and not list((tmp_path / "cache/runs").iterdir())


@pytest.mark.skipif(os.name == "nt", reason="It sends POSIX signals.")
def test_a_command_starts_again_when_a_file_that_the_model_reads_has_changed(command, tmp_path):
    service, arguments = command
    arguments = ["explain", *arguments, "--calls", "12", "--out", "why.jsonl"]
    killed(service, arguments, 100)
    (tmp_path / "settings.json").write_text(json.dumps([service.url, 0.1]))
    assert "Resuming" not in killed(service, arguments, None)[1]
    record = json.loads((tmp_path / "why.jsonl").read_text().splitlines()[1])
    assert record["probabilities"]["1"] == pytest.approx(anger(TEXTS[1]) + 0.1)
    assert not list((tmp_path / "cache/runs").iterdir())
