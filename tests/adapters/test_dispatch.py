"""The parts that get inputs to a slow model: digests, the size of calls, the kinds of failure, and kept answers."""

import json
import pickle
import urllib.request

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from service import serving

from tellwhy.adapters.answers import Answers
from tellwhy.adapters.awaiting import awaited
from tellwhy.adapters.batches import digest_of, windows
from tellwhy.adapters.failures import Outage, as_failure, retrying
from tellwhy.adapters.outputs import RawOutput
from tellwhy.adapters.pace import Pace
from tellwhy.core import notices

CELLS = np.array([[1.0, 0], [0, 1], [1, 0]])
DARK, LIGHT = Image.new("L", (4, 4)), Image.new("L", (4, 4), 9)
BATCHES = {
    "texts": lambda: ["a", "b\ud800", "a"],
    "images": lambda: [DARK, LIGHT, DARK.copy()],
    "array": lambda: CELLS,
    "objects": lambda: np.array([[1, "x"], ["1", "x"], [1, "x"]], object),
    "sparse": lambda: sparse.csc_matrix(CELLS),
    "records": lambda: [{"a": 1}, {"b": 1}, {"a": 1}],
    "frame": lambda: pd.DataFrame({"n": 1, "on": pd.Timestamp(0), "kind": pd.Categorical(["x", None, "x"])}),
    "strings": lambda: pd.DataFrame({"text": ["a", "b", "a"], "count": pd.array([None] * 3, "Int64")}),
    "images in a frame": lambda: pd.DataFrame({"image": pd.Series([DARK, LIGHT, DARK.copy()]), "age": 3}),
    "polars": lambda: pytest.importorskip("polars").DataFrame(CELLS),
    "arrow": lambda: pytest.importorskip("pyarrow").table({"a": ["x", "y", "x"]}),
    "tensor": lambda: pytest.importorskip("torch").tensor(CELLS).bfloat16(),
}


@pytest.mark.parametrize("form", BATCHES)
def test_an_input_has_one_digest_in_any_batch(form):
    batch = BATCHES[form]()
    (window,) = windows(lambda: [batch], 1)
    first, second, third = window.digests(with_index=False)
    assert first == third != second
    piece = window.take(np.array([1, 2]), keep_index=False)
    assert type(piece) is type(batch)
    assert next(windows(lambda: [piece], 1)).digests(with_index=False) == [second, third]


def test_an_object_that_cannot_be_read_has_no_digest():
    assert next(windows(lambda: [[object()]], 1)).digests(with_index=False) is None


def sizes_of_calls(seconds, computing=False, fails=lambda number: False):
    pace, sizes = Pace(), []
    for number in range(300):
        sizes.append(size := pace.size)
        pace.failed(size) if fails(number) else pace.record(size, seconds(size), seconds(size) * computing)
    return sizes


@pytest.mark.parametrize("fails", [lambda number: False, (np.random.default_rng(0).random(300) < 0.1).__getitem__])
def test_a_loop_gets_single_inputs_and_a_batch_service_gets_many(fails):
    assert sum(size > 1 for size in sizes_of_calls(lambda size: 0.2 * size, fails=fails)) <= 3
    assert np.median(sizes_of_calls(lambda size: 0.2 + size / 5000, fails=fails)) >= 256


def test_calls_of_a_function_that_computes_grow_until_they_are_long():
    assert sizes_of_calls(lambda size: 0.1 * size, computing=True)[:6] == [1, 4, 16, 64, 256, 256]


def by_urllib(url):
    urllib.request.urlopen(url, json.dumps("text").encode(), timeout=1).close()


def by_requests(url):
    pytest.importorskip("requests").post(url, json="text", timeout=1).raise_for_status()


def by_httpx(url):
    try:
        import httpx
    except ImportError:
        httpx = pytest.importorskip("httpx2")
    httpx.post(url, json="text", timeout=1).raise_for_status()


def by_aiohttp(url):
    aiohttp = pytest.importorskip("aiohttp")

    async def post():
        async with aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout(1)) as session:
            await session.post(url, json="text")

    awaited(post())


def by_openai(url):
    client = pytest.importorskip("openai").OpenAI(base_url=url, api_key="none", max_retries=0, timeout=1)
    client.post("/", cast_to=object, body="text")


@pytest.mark.parametrize("client", [by_urllib, by_requests, by_httpx, by_aiohttp, by_openai])
def test_each_clients_passing_failures_are_told_from_its_lasting_ones(client):
    def passes():
        with pytest.raises(Exception) as raised:
            client(service.url)
        return isinstance(as_failure(raised.value, ["text"]), Outage)

    with serving() as service:
        for fault in 429, 500, 503, "drop", "stall", 400, 401, 404:
            service.fault = lambda number, fault=fault: fault
            assert passes() == (fault not in (400, 401, 404)), fault
    assert passes()


def test_a_wait_that_the_service_asks_for_is_kept():
    waits, error = [], urllib.error.HTTPError("", 429, "Slow down", {"Retry-After": "7"}, None)

    def call():
        raise as_failure(ExceptionGroup("tasks", [error]), ["text"]) from error

    with pytest.raises(Outage, match="9 tries"):
        retrying(waits.append)(call)
    assert waits[:5] == [7] * 5 and len(waits) == 8 and waits[-1] >= 32


@pytest.mark.parametrize(
    "raw",
    [
        RawOutput(np.float32([[0.1, 0.9]]), ["no", "yes"], "probabilities", np.array(["no"], object)),
        RawOutput(np.array([["It quotes a secret."]])),
        RawOutput(np.array([[True]]), picked="flu"),
    ],
)
def test_an_answer_comes_back_as_it_was_and_cannot_be_read_without_its_input(raw, tmp_path):
    path, key = tmp_path / "answers.sqlite", digest_of("a secret")
    Answers(path).put([key], raw)
    known, doubted = pickle.loads(pickle.dumps(Answers(path))).get([key, digest_of("another")])
    assert repr(known) == repr({key: raw}) and doubted == [key]
    assert b"secret" not in path.read_bytes() and key not in path.read_bytes()


def test_a_log_gets_an_early_estimate_that_leaves_out_recalled_work(monkeypatch, said):
    clock = iter([0, 1, 4, 5, 40])
    monkeypatch.setattr(notices, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with notices.progress("explaining", 1000, first_line_after=3) as advance:
        advance(490, timed=False)
        for steps in 10, 10, 80:
            advance(steps)
    assert said == ["explaining: 50%, about 2 min left", "explaining: 59%, about 3 min left"]
