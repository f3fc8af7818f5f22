"""Through the public interface."""

import numpy as np
import pandas as pd
import pytest

import tellwhy

QUICK = {"text": "text", "epochs": 1, "keep_mean": "20%"}


def evidence(row):
    return [entry["unit"] for entry in row["evidence"]]


@pytest.mark.parametrize("method", ["realx", "l2x", "invase", "basex"])
def test_every_method_finds_the_telling_word(reviews, method):
    model = tellwhy.fit(reviews[:250], target="label", method=method, **QUICK)
    new = reviews[250:]
    rows = list(model.explain(new))
    assert [row["prediction"] for row in rows] == new.label.tolist()
    assert all(cue in evidence(row) for cue, row in zip(new.cue, rows, strict=True))


@pytest.mark.parametrize("unit", ["words", "sentences"])
def test_empty_texts_keep_their_place_and_spans_point_into_the_original(reviews, unit):
    frame = reviews.assign(text=reviews.text.where(reviews.index % 7 > 0, ""))
    model = tellwhy.fit(frame, target="label", unit=unit, **QUICK)
    texts = ["", "Café 👍🏽 plot.  A SUPERB cast", None, "很 awful"]
    rows = list(model.explain(pd.DataFrame({"text": texts})))
    assert [row["row"] for row in rows] == [0, 1, 2, 3] and evidence(rows[0]) == evidence(rows[2]) == []
    assert (rows[1]["prediction"], rows[3]["prediction"]) == ("good", "bad")
    assert evidence(rows[1])[0] == ("SUPERB" if unit == "words" else "A SUPERB cast")
    assert all(texts[row["row"]][slice(*entry["span"])] == entry["unit"] for row in rows for entry in row["evidence"])
    assert np.isfinite(model.predict_proba(pd.DataFrame({"text": [""]}))).all()


@pytest.mark.parametrize("option", ["pretrained", "vectors"])
def test_a_saved_model_needs_its_pretrained_source_no_more(reviews, berts, tmp_path, option):
    (tmp_path / "source").symlink_to(berts.encoder)
    model = tellwhy.fit(reviews[:80], target="label", **QUICK, **{option: str(tmp_path / "source")})
    model.save(tmp_path / "m.tellwhy")
    (tmp_path / "source").unlink()
    assert list(tellwhy.load(tmp_path / "m.tellwhy").explain(reviews[:5])) == list(model.explain(reviews[:5]))


def test_each_aspect_has_its_own_rationale():
    rng = np.random.default_rng(0)
    food, service = rng.integers(2, size=(2, 300))
    fillers = rng.integers(1000, size=300)
    texts = [
        f"the {['stale', 'tasty'][f]} meal {n} and {['rude', 'kind'][s]} staff"
        for f, s, n in zip(food, service, fillers, strict=True)
    ]
    frame = pd.DataFrame({"text": texts, "food": food * 2.5, "service": np.where(fillers % 3, service, np.nan)})
    model = tellwhy.fit(frame, text="text", target=["food", "service"], task="regression", keep=1, epochs=4)
    found = model.explain(["the tasty meal 5 and rude staff"])[0]["targets"]
    assert (evidence(found["food"]), evidence(found["service"])) == (["tasty"], ["rude"])
    assert found["food"]["prediction"] > 1.25 and found["service"]["prediction"] < 0.5


def test_retrieval_ranks_from_rationales():
    pairs = [
        (f"where is the {topic} in town", f"is the {topic + 1000 * other} in the town", int(not other))
        for topic in range(60)
        for other in (2, 0, 1)
    ]
    frame = pd.DataFrame(pairs, columns=["query", "text", "relevant"])
    model = tellwhy.fit(frame[:150], query="query", target="relevant", task="retrieval", **QUICK)
    assert (np.asarray(model.predict_proba(frame[150:]))[:, 1].reshape(10, 3).argmax(1) == 1).all()
    found = model.explain(frame[151:152])[0]["evidence"]
    assert {("query", "50"), ("text", "50")} <= {(entry["column"], entry["unit"]) for entry in found}


def test_a_classifier_is_the_teacher(reviews, berts):
    model = tellwhy.fit(reviews[["text"]], teacher=berts.classifier, **QUICK)
    assert model.classes == ["bad", "good"]
