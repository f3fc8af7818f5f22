"""What users have stored keeps opening. The files in tests/stored are never rewritten: a new format adds its own."""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import beats, customers, squares

import tellwhy
from tellwhy.fitted.base import container
from tellwhy.study.audited import read_audits

STORED = Path(__file__).parents[1] / "stored"
TABLE = STORED / "table-1.tellwhy"
seeded = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(("name", "rows"), [("table-1", customers(6, seed=9)), ("image-1", squares(6, 4, seed=9)[0])])
def test_a_stored_model_gives_its_stored_answers(name, rows):
    expected = map(json.loads, (STORED / f"{name}.jsonl").read_text().splitlines())
    assert_answers(STORED / f"{name}.tellwhy", rows, expected)


LATER = {
    2: ["linear", "wide", "glance", "frozen"],
    3: ["signal", "signal-findings", "image-findings", "tokens"],
    4: ["detail"],
    5: ["sealed"],
    6: ["patch-scores", "token-scores", "signal-scores"],
}


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in LATER for name in LATER[version]])
def test_so_do_those_of_later_formats(version, name, tmp_path):
    folder = STORED / f"format-{version}"
    (tmp_path / name).write_bytes(lzma.decompress((folder / f"{name}.tellwhy.xz").read_bytes()))
    rows = beats(4, seed=9)[0] if name.startswith("signal") else squares(4, 8, seed=9)[0]
    rows = customers(4, seed=9) if name in ("linear", "wide", "sealed") else rows
    assert_answers(tmp_path / name, rows, json.loads((folder / "answers.json").read_text())[name])


def assert_answers(path, rows, expected):
    for records in zip(tellwhy.load(path).explain(rows), expected, strict=True):
        for now, then in zip(*(one.get("targets", {"": one}).values() for one in records), strict=True):
            assert now["prediction"] == then["prediction"]
            assert now["probabilities"] == pytest.approx(then["probabilities"], abs=1e-4)
            assert [entry["unit"] for entry in now["evidence"]] == [entry["unit"] for entry in then["evidence"]]


def keys(value, path=()):
    inner = value.items() if isinstance(value, dict) else ()
    return {path}.union(*(keys(item, (*path, key)) for key, item in inner))


def test_a_stored_audit_opens_and_a_new_one_of_the_stored_model_has_all_its_keys():
    then = json.loads((STORED / "audit-1.json").read_text())
    now = tellwhy.audit(customers(), TABLE, epochs=2)
    assert keys(then) <= keys(dict(now))
    assert now["rows"] == then["rows"], "the model still knows its training rows"
    assert read_audits([STORED / "audit-1.json"], ["stepwise"])["stepwise"]["verdicts"]["mask_leak"] == "pass"


@seeded
@given(st.data())
def test_a_file_that_is_cut_or_changed_anywhere_is_refused(tmp_path, data):
    whole = TABLE.read_bytes()
    at = data.draw(st.integers(0, 8 + int.from_bytes(whole[:8], "little")) | st.integers(0, len(whole) - 1))
    changed = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(64, 255))]) + whole[at + 1 :]
    (tmp_path / "model").write_bytes(data.draw(st.sampled_from([whole[:at], changed, whole + b"\0"])))
    with pytest.raises(tellwhy.InputError, match="damaged"):
        tellwhy.load(tmp_path / "model")


plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(plain, st.lists(st.integers(0, 3), max_size=3), st.sampled_from([torch.float32, torch.int64, torch.bool]))
def test_any_header_and_tensors_come_back_as_written(tmp_path, value, shape, dtype):
    tensor = torch.arange(int(np.prod(shape))).reshape(shape).to(dtype)
    container.write(tmp_path / "model", {"value": value}, {"a": tensor, "shares its memory": tensor})
    header, tensors = container.read(tmp_path / "model")
    assert header["value"] == value
    assert [torch.equal(found, tensor) for found in tensors.values()] == [True, True]


@pytest.mark.parametrize("opener", [tellwhy.load, tellwhy.info])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": container.FORMAT + 1}, "Upgrade tellwhy"), ({"heads": [{}]}, "refit"), ({"encoder": 3}, "refit")],
)
def test_a_newer_or_senseless_file_is_refused(tmp_path, opener, change, message):
    header, tensors = container.read(TABLE)
    container.write(tmp_path / "model", header | change, tensors)
    with pytest.raises(tellwhy.InputError, match=message):
        opener(tmp_path / "model")


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"weights": torch.ones(3)}, tmp_path / "model")
    with pytest.raises(tellwhy.InputError, match="another kind of file"):
        tellwhy.load(tmp_path / "model")


def test_users_pickles_name_these_paths_so_they_must_not_move():
    kinds = tellwhy.Model, tellwhy.EvidenceClassifier, tellwhy.EvidenceRegressor
    assert [kind.__module__ for kind in kinds] == ["tellwhy.fitted.model", *["tellwhy.fitted.estimators"] * 2]
