"""Every command reads its arguments in one way, and every explanation is judged at its own size and threshold."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from samples import customers, reviews
from toy_language import STORED, pairs, write_lines

import tellwhy

FRAME = customers(300)
X, Y = FRAME.drop(columns="churn"), FRAME["churn"]
CHANCES = (1 / (1 + np.exp((50 - FRAME["spend"]) / 7))).to_numpy()
QUICK = {"keep": 1, "epochs": 2}


def lost(said):
    return [message for message in said if "was fitted" in message]


@pytest.mark.slow
def test_the_target_may_be_named_in_place_of_y(tmp_path):
    masks = {"masks": {"first": np.eye(5)[[0] * 300], "second": np.eye(5)[[1] * 300]}}
    masks["split"] = np.where(np.arange(300) < 200, "train", "test")
    assert tellwhy.compare(FRAME, "churn", methods="realx", **QUICK)["target"] == "churn"
    assert dict(tellwhy.audit(FRAME, y="churn", epochs=2, **masks)) == dict(
        tellwhy.audit(FRAME, target="churn", epochs=2, **masks)
    )
    assert tellwhy.study.new(FRAME, y="churn", out=tmp_path / "study", cases=4, **masks).is_file()


@pytest.mark.parametrize("given", [{"teacher": CHANCES}, {"y": Y, "teacher": CHANCES}])
@pytest.mark.slow
def test_compare_keeps_a_teacher_that_is_an_array(given):
    result = tellwhy.compare(X, methods="realx", **given, **QUICK)
    assert result["explanations"]["realx"]["fidelity"]["evaluated"]["agreement"] is not None


def test_compare_scores_held_out_rows_from_memory_and_checks_them_before_training(said):
    new = customers(50, seed=1)
    assert tellwhy.compare(X, Y, test=(new[X.columns], new["churn"]), methods="realx", **QUICK)["rows"] == 50
    assert not lost(said)
    said.clear()
    with pytest.raises(tellwhy.InputError, match="lacks 'spend'"):
        tellwhy.compare(FRAME, "churn", test=new.drop(columns="spend"), methods="realx", **QUICK)
    assert not any("Fitting" in message for message in said)


@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: (rows[["eo"]], rows["en"])])
def test_a_translator_is_scored_on_test_rows_from_memory(form, tmp_path):
    new = pd.DataFrame({"eo": [f"kato kato wa {'hundo ' * n}vidas" for n in range(7)], "en": "cat sees dog"})
    links = write_lines(tmp_path / "links", ["0-0"] * 7)
    assert tellwhy.audit(pairs(200, seed=4), STORED, test=form(new), alignments=links)["rows"] == 7


def test_only_the_main_process_writes(tmp_path, monkeypatch):
    translator, model = tellwhy.load(STORED), tellwhy.fit(FRAME, "churn", **QUICK)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "10":
        monkeypatch.setenv("RANK", rank)
        translator.save(tmp_path / f"translator {rank}")
        model.save(tmp_path / f"model {rank}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model 0", "translator 0"]


@pytest.mark.parametrize(("asked", "share"), [({}, 0.6), ({"keep": "80%"}, 0.8)])
def test_attention_has_one_size_in_the_audit_under_other_seeds_and_in_a_study(asked, share, tmp_path):
    frame = reviews(150)
    frame["text"] = [" ".join((text.split() * 3)[:10]) for text in frame["text"]]
    model = tellwhy.fit(frame, "mood", text="text", method="attention", keep="60%", state_size=8, epochs=1)
    entry = tellwhy.audit(frame, model, seeds=2, epochs=1, attention_rows=2, **asked)["explanations"]["attention"]
    assert entry["kept"]["value"] == pytest.approx(share)
    # Two random sets of k words in 10 share k² / 10 on average.
    assert entry["across_seeds"]["random"]["value"] == pytest.approx(share / (2 - share), abs=0.07)
    tellwhy.study.new(frame, model, out=tmp_path / "study", cases=4, control=True, **asked)
    with closing(sqlite3.connect(tmp_path / "study")) as db:
        assert db.execute("SELECT kept FROM methods WHERE name = 'attention'").fetchone()[0] == pytest.approx(share)


@pytest.mark.slow
def test_each_model_is_scored_at_its_own_threshold():
    split = np.where(np.arange(300) < 200, "train", "test")
    models = {f"at {cut}": tellwhy.fit(X, Y, split=split, threshold=cut, keep=2, epochs=6) for cut in (0.1, 0.95, None)}
    right = {name: np.mean(model.predict(X[200:]) == Y[200:]) for name, model in models.items()}
    assert len(set(right.values())) == 3
    result = tellwhy.audit(X, models, y=Y, epochs=2)
    assert {name: entry["own"]["accuracy"]["value"] for name, entry in result["explanations"].items()} == pytest.approx(
        right
    )
    assert "own threshold" in result["notes"][-1]
    alike = tellwhy.audit(X, models, y=Y, threshold=0.95, epochs=2)["explanations"]
    assert [entry["own"]["accuracy"]["value"] for entry in alike.values()] == pytest.approx([right["at 0.95"]] * 3)


@pytest.mark.parametrize(
    "given",
    [{"weight": np.arange(1, 301)}, {"group": np.arange(300) // 2}, {"id": np.arange(300)}, {"teacher": CHANCES}],
    ids=lambda given: next(iter(given)),
)
@pytest.mark.slow
def test_an_array_that_fit_had_and_the_audit_lacks_gets_a_warning(given, said):
    model = tellwhy.fit(X, Y, **given, **QUICK)
    tellwhy.audit(X, model, y=Y, epochs=1, **given)
    assert not lost(said)
    tellwhy.audit(X, model, y=Y, epochs=1)
    (warning,) = lost(said)
    assert "again" in warning and f"--{next(iter(given))}" in warning


@pytest.mark.slow
def test_so_do_weights_that_the_test_rows_lack_and_test_rows_that_were_no_file(said):
    weighed, new = FRAME.assign(w=np.arange(1, 301)), customers(60, seed=1)
    model = tellwhy.fit(weighed, "churn", weight="w", test=new, **QUICK)
    tellwhy.audit(weighed, model, test=new, epochs=1)
    (warning,) = lost(said)
    assert "--weight 'w'" in warning
    tellwhy.audit(pd.concat([weighed, new.assign(w=1)]), model, epochs=1)
    assert "--test again" in lost(said)[1]


@pytest.mark.parametrize("given", [{"time": np.arange(300)}, {"split": np.repeat(["train", "test"], [240, 60])}])
def test_a_split_is_recovered_on_the_same_rows_and_missed_on_others(given, said):
    model = tellwhy.fit(X, Y, **given, **QUICK)
    assert tellwhy.audit(X, model, y=Y, epochs=1)["rows"] == 60
    assert not lost(said)
    tellwhy.audit(X[::-1], model, y=Y[::-1], epochs=1)
    assert f"--{next(iter(given))} again" in lost(said)[0]


@pytest.mark.parametrize("option", [{"encoding": "klingon"}, {"separator": "ab"}, {"method": "lime"}, {"test": (1,)}])
def test_a_senseless_option_is_an_input_error_that_names_it(option):
    with pytest.raises(tellwhy.InputError, match=next(iter(option))):
        tellwhy.fit(FRAME, "churn", **option)


def test_stored_predictions_are_never_laid_on_rows_held_out_apart(said):
    x = np.random.default_rng(0).normal(size=(200, 3))
    y, chances = x[:, 0] > 0, 1 / (1 + np.exp(-3 * x[:100, 0]))
    found = tellwhy.compare(x[:100], y[:100], teacher=chances, test=(x[100:], y[100:]), methods="l2x", keep=1, epochs=1)
    assert "fidelity" not in found["explanations"]["l2x"]
    assert any("fidelity is not measured" in message for message in said)


def test_an_array_of_probabilities_is_sent_to_the_right_keyword():
    with pytest.raises(tellwhy.InputError, match="names columns") as refusal:
        tellwhy.fit(X, probabilities=CHANCES)
    assert refusal.value.options == ("probabilities", "teacher")
