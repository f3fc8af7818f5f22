import csv
import gzip
import json

import pandas as pd
import pytest
import torch
from toy_language import STORED, links_of, pairs, write_lines

import tellwhy
from tellwhy.core.errors import InputError
from tellwhy.fitted.translation.aligner import align, symmetrised
from tellwhy.fitted.translation.links import read_links
from tellwhy.fitted.translation.pairs import Pairs

QUICK = {"method": "osnmt", "network": "tiny", "epochs": 1}
TABLE = QUICK | {"text": "eo", "target": "en"}


@pytest.fixture(scope="module")
def model():
    return tellwhy.load(STORED)


@pytest.fixture
def files(tmp_path):
    frame = pairs(40)
    return {name: write_lines(tmp_path / name, frame[name]) for name in frame}


@pytest.mark.parametrize("beam", [1, 3])
def test_the_stored_model_translates_and_links(model, beam):
    frame = pairs(30, seed=1)
    records = list(model.explain(frame, beam=beam))
    assert [record["prediction"] for record in records] == frame.en.tolist()
    assert [record["links"] for record in records] == [links_of(line) for line in frame.links]
    assert [record["row"] for record in records] == list(range(30))


def test_words_spelt_like_operations_are_words(model):
    record = model.explain(["POP_SRC wa kato vidas"])[0]
    assert record["prediction"] == "JMP_FWD sees cat"
    assert record["operations"][:3] == ["INSERT(JMP_FWD)", "POP_SRC", "POP_SRC"]


def test_training_learns_the_order_and_the_links(tmp_path):
    frame, fresh = pairs(400), pairs(30, seed=1)
    links = write_lines(tmp_path / "links", frame.links)
    fitted = tellwhy.fit(frame, **TABLE | {"epochs": 6, "batch_size": 16}, alignments=links, holdout=0)
    right = [
        (record["prediction"], record["links"]) == (text, links_of(line))
        for record, text, line in zip(fitted.explain(fresh), fresh.en, fresh.links, strict=True)
    ]
    assert sum(right) >= 24


@pytest.mark.usefixtures("on_the_cpu")
def test_files_of_lines_and_a_table_give_the_same_weights(files, tmp_path):
    packed = tmp_path / "en.gz"
    packed.write_bytes(gzip.compress(files["en"].read_bytes().replace(b"\n", b"\r\n")))
    pairs(40).to_csv(tmp_path / "pairs.tsv", sep="\t", index=False)
    first, second = tellwhy.fit(files["eo"], target=packed, **QUICK), tellwhy.fit(tmp_path / "pairs.tsv", **TABLE)
    torch.testing.assert_close(first.decoder.network.state_dict(), second.decoder.network.state_dict(), rtol=0, atol=0)
    expected = first.predict(files["eo"]).tolist()
    assert second.predict(files["eo"]).tolist() == expected
    assert first.predict(tmp_path / "pairs.tsv", text="eo").tolist() == expected
    with pytest.raises(InputError, match="--text"):
        first.predict(tmp_path / "pairs.tsv")


def test_the_control_saves_and_links_by_attention(tmp_path):
    frame = pairs(60).assign(key=[f"k{i}" for i in range(60)])
    fitted = tellwhy.fit(frame, **TABLE | {"epochs": 8}, plain_text=True, id="key")
    fitted.save(tmp_path / "control.tellwhy")
    loaded = tellwhy.load(tmp_path / "control.tellwhy")
    records = loaded.explain(frame[:5], attention=True)[:]
    assert records == fitted.explain(frame[:5], attention=True)[:]
    assert [record["id"] for record in records] == ["k0", "k1", "k2", "k3", "k4"]
    for record in records:
        weights = torch.tensor(record["attention"])[loaded.decoder.link_layer, loaded.decoder.link_heads].mean(0)
        assert record["operations"] == [] and len(record["links"]) == len(record["prediction"].split()) > 0
        assert all(weights[target, source] > weights[target].max() - 0.002 for source, target in record["links"])
    assert "attention" in loaded.info()["links"]


@pytest.mark.usefixtures("on_the_cpu")
def test_held_out_pairs_teach_nothing():
    frame = pairs(40).assign(part=["train"] * 30 + ["val"] * 5 + ["test"] * 5)
    other = frame.assign(en=frame.en.where(frame.part != "test", "quite other words"))
    first, second = (tellwhy.fit(data, split="part", **TABLE).decoder.network.state_dict() for data in (frame, other))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_empty_and_long_lines_are_reported_at_fit(files, said):
    lines = files["en"].read_text().splitlines()
    lines[2], lines[6], lines[9] = "", "word " * 101, " "
    fitted = tellwhy.fit(files["eo"], target=write_lines(files["en"], lines), **QUICK)
    assert sum(fitted.counts.values()) == 37
    assert any("empty" in message and "line 3, 10." in message for message in said)
    assert any("more than 100 words" in message and "line 7." in message for message in said)


def test_every_line_gets_a_row_at_explain(model, tmp_path, said):
    lines = ["kato wa hundo vidas", "", "kato " * 101, "猫 wa\rhundo vidas", "x" * 5000]
    records = model.explain(write_lines(tmp_path / "new.txt", lines))[:]
    assert [record.get("skipped") for record in records] == [None, "empty", "too long", None, "too long"]
    assert [bool(record["prediction"]) for record in records] == [True, False, False, True, False]
    assert all(any(where in message for message in said) for where in ("line 2.", "line 3, 5.", "line 4."))
    assert model.explain([lines[2]], longest=101)[0]["operations"].count("POP_SRC") == 101
    assert model.predict([]).tolist() == [] and model.predict([None, " "]).tolist() == ["", ""]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("en", lambda lines: lines[:-2], r"has 40 lines and .*en has 38, so line 39 of .*eo has no partner"),
        ("links", lambda lines: lines[:-1], r"39 lines for the 40 pairs .* line 40"),
        ("links", lambda lines: [*lines[:4], "0-0 9-1", *lines[5:]], r"line 5: the link 9-1 is out of range"),
        ("links", lambda lines: [*lines[:4], "0-77", *lines[5:]], r"line 5: the link 0-77 is out of range"),
        ("links", lambda lines: ["0:0", *lines[1:]], r"line 1: '0:0' is not a link"),
        ("eo", lambda lines: [], "is empty"),
        ("eo", lambda lines: [""] * 40, "no usable pair"),
        ("eo", lambda lines: ["one and the same sentence as all the others"] * 40, "too few different pairs"),
    ],
)
def test_bad_files_are_refused_with_their_lines(files, name, change, message):
    write_lines(files[name], change(files[name].read_text(encoding="utf-8").splitlines()))
    with pytest.raises(InputError, match=message):
        tellwhy.fit(files["eo"], target=files["en"], alignments=files["links"], **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": None}, "both languages"),
        ({"text": "en"}, "both 'en'"),
        ({"target": "english"}, "no column 'english'"),
        ({"balance": True}, "--balance does not apply"),
        ({"network": "conv"}, "tiny, small, base"),
        ({"test": "nowhere.csv"}, "nowhere.csv"),
        ({"test_target": "en"}, "needs --test"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        tellwhy.fit(pairs(10), **TABLE | options)


def test_sure_and_possible_links(tmp_path):
    given = Pairs.from_lines(write_lines(tmp_path / "a", ["a b", "c"]), write_lines(tmp_path / "b", ["x y", "z"]), None)
    links = read_links(write_lines(tmp_path / "gold", ["0-1 1?0 1p1", ""]), given)
    assert links == {0: ({(0, 1)}, {(0, 1), (1, 0), (1, 1)}), 1: (set(), set())}


def test_the_aligner_finds_known_links_whatever_the_spelling():
    frame = pairs(300)
    sources = [text.replace("kato", "|||").replace("lupo", "<eps>").split() for text in frame.eo]
    found = align(sources, [f"{text.capitalize()}!".split() for text in frame.en])
    true = [set(map(tuple, links_of(line))) for line in frame.links]
    assert sum(len(a & b) for a, b in zip(found, true, strict=True)) > 0.9 * sum(map(len, true))


def test_saved_files_hold_the_records(model, tmp_path):
    explained = model.explain(pd.DataFrame({"eo": ["kato wa hundo vidas", "=1+1", None]}))
    explained.save(tmp_path / "out.jsonl")
    explained.save(tmp_path / "out.csv")
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == list(explained)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (rows[0]["prediction"], rows[0]["links"]) == ("cat sees dog", "0-0 3-1 2-2")
    assert (rows[1]["source"], rows[2]["note"]) == ("'=1+1", "empty")
    with pytest.raises(InputError, match=r"\.jsonl, \.csv or \.html"):
        explained.save(tmp_path / "out.txt")


def test_two_directions_are_joined_by_growing_and_then_by_free_words():
    forward, backward = {(0, 0), (1, 1), (1, 2), (4, 5), (0, 4)}, {(0, 0), (1, 1), (2, 2), (3, 0), (4, 6)}
    assert symmetrised(forward, backward) == {(0, 0), (1, 1), (1, 2), (2, 2), (4, 5)}
    assert align([[], ["a"]], [["b"], []]) == [set(), set()]
