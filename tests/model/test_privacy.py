"""A saved model says nothing about any one training row or id, and an audit still leaves its training rows out."""

import base64
import gzip
import html
import lzma
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import customers

import tellwhy
from tellwhy.audits.holdout import hold_out
from tellwhy.data.splits import TEST
from tellwhy.fitted.base import container
from tellwhy.fitted.fingerprints import Presented, SealedRows, pack_parts, unpack_parts

QUICK = {"target": "churn", "group": "patient", "method": "l2x", "keep": 1, "epochs": 1}
TABLE = customers(200).assign(patient=np.arange(200) // 2)
NEW = customers(60, seed=9).assign(patient=np.arange(60) + 1000)


@pytest.fixture(scope="module")
def model():
    return tellwhy.fit(TABLE, **QUICK)


@pytest.fixture(params=["file", "pickle"])
def saved(model, request, tmp_path):
    model.save(tmp_path / "model")
    return tellwhy.load(tmp_path / "model") if request.param == "file" else pickle.loads(pickle.dumps(model))


class Stop(Exception):
    pass


@pytest.fixture
def scored(monkeypatch):
    """The patients that an audit would score, and its notes, without training an evaluator."""

    def stop(request, models):
        raise Stop(hold_out(request, models))

    def run(data, model, **options):
        with pytest.raises(Stop) as stopped:
            tellwhy.audit(data, model, **options)
        (holdout,) = stopped.value.args
        rows = options.get("test", data).iloc[holdout.holder.data.numbers[holdout.held]]
        return sorted(rows["patient"]), holdout.notes

    monkeypatch.setattr("tellwhy.audits.run.hold_out", stop)
    return run


def test_a_file_is_the_same_whatever_the_ids_are_and_has_no_digest_of_a_row(tmp_path):
    split = ["train"] * 120 + ["val"] * 40 + ["test"] * 40
    stored = []
    for first in 0, 7000:
        tellwhy.fit(TABLE.assign(patient=TABLE["patient"] + first), split=split, **QUICK).save(tmp_path / "model")
        memory = container.under("memory/", container.read(tmp_path / "model")[1])
        stored.append({name: tensor.tolist() for name, tensor in memory.items()})
        assert sum(tensor.nbytes for tensor in memory.values()) == 16 + 32 + 200 / 8
    assert stored[0] == stored[1]
    assert "no single row or id" in tellwhy.info(tmp_path / "model")["remembers its rows"]


def test_only_a_whole_set_opens_the_seal():
    rows, learnt = Presented(np.arange(50, dtype=np.uint64)), np.arange(50) % 5 > 0
    sealed = SealedRows.of(rows, learnt)
    for whole in rows, rows.take(np.s_[::-1]), rows.take(learnt):
        assert sealed.opened([whole]).knows_rows(rows.fingerprints).tolist() == learnt.tolist()
    assert sealed.opened(rows.take(np.arange(50) != row) for row in range(50)) is None
    assert sealed.opened(rows.take(np.s_[row : row + 1]) for row in range(50)) is None
    assert sealed.flags.tolist() != np.packbits(learnt).tolist()


def test_the_split_cannot_be_read_without_the_rows():
    parts, rows = np.arange(50) % 3, np.arange(50, dtype=np.uint64)
    assert unpack_parts(pack_parts(parts, rows), rows).tolist() == parts.tolist()
    assert pack_parts(parts, rows) != pack_parts(parts, rows + 1)


def test_an_audit_leaves_out_training_rows_and_their_groups(model, saved, scored):
    assert isinstance(saved.fingerprints, SealedRows)
    held, _ = scored(TABLE, model)
    assert len(held) == model.facts.test
    assert scored(TABLE, saved) == scored(TABLE.sample(frac=1, random_state=0), saved) == (held, [])
    learnt, new = TABLE[~TABLE["patient"].isin(held)], NEW["patient"].tolist()
    returning = customers(len(learnt), seed=5).assign(patient=learnt["patient"].to_numpy())
    for longer in [TABLE, NEW, returning], [returning, NEW, TABLE]:
        assert scored(pd.concat(longer), saved)[0] == held + new
    assert scored(learnt, saved, test=pd.concat([NEW, returning, learnt[:9]]))[0] == new
    assert scored(TABLE[:90], saved, test=TABLE[90:])[0] == [one for one in held if one >= 45]


def test_without_the_training_data_an_audit_refuses_or_says_that_it_cannot_be_sure(saved, scored):
    for data in TABLE[1:], NEW:
        with pytest.raises(tellwhy.InputError, match="only when all of them are given"):
            tellwhy.audit(data, saved)
    patients, (note,) = scored(TABLE[:50], saved, test=NEW)
    assert patients == NEW["patient"].tolist() and note.startswith("Nothing confirms that the held-out rows are new")


def test_the_file_that_was_held_out_at_fit_can_be_audited_alone(tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    model = pickle.loads(pickle.dumps(tellwhy.fit(TABLE, test=tmp_path / "new.csv", **QUICK)))
    assert tellwhy.audit(tmp_path / "new.csv", model, epochs=1)["rows"] == len(NEW) / 2


def test_a_pickle_forgets_the_rows_when_told_to():
    assert pickle.loads(pickle.dumps(tellwhy.fit(TABLE, remember_rows=False, **QUICK))).fingerprints is None


def test_a_stored_seal_still_opens(scored, tmp_path):
    stored = Path(__file__).parents[1] / "stored/format-5/sealed.tellwhy.xz"
    (tmp_path / "model").write_bytes(lzma.decompress(stored.read_bytes()))
    model = tellwhy.load(tmp_path / "model")
    rows = model.modality.encoder.encode(model.read_unreported(TABLE)).fingerprints()
    held = TABLE["patient"][unpack_parts(model.facts.parts, rows) == TEST].tolist()
    assert len(held) == model.facts.test and scored(TABLE[::-1], model) == (held, [])


def test_a_column_that_a_function_ignores_is_on_no_page(said):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"pay": rng.normal(size=300), "town": ["Ayr", "Ely"] * 150})
    table["ssn"] = [f"SSN-{at}" for at in range(300)]

    def model(rows):
        return 1 / (1 + np.exp(-3 * rows["pay"].to_numpy() - (rows["town"] == "Ely").to_numpy()))

    def words_of(result):
        page = html.unescape(result._repr_html_())
        packed = (gzip.decompress(base64.b64decode(block)).decode() for block in re.findall(r"H4sI[\w+/=]+", page))
        return page + "".join(packed)

    explained = tellwhy.explain(table[:4], model, background=table[4:], calls=200)
    masks, split = {"ours": np.tile([1, 0, 0], (300, 1))}, ["train", "test"] * 75 + ["test", "train"] * 75
    assert not any("SSN-" in message for message in said)
    for result in explained, tellwhy.audit(table, teacher=model, masks=masks, split=split, epochs=1):
        assert "Ely" in words_of(result) and "SSN-" not in words_of(result)
        assert "\ufdd0" not in words_of(result)
