"""``method="attention"`` through fit, explain, the model file and audit."""

import numpy as np
import pandas as pd
import pytest

import tellwhy
from tellwhy.core.errors import InputError

OPTIONS = {"text": "text", "target": "label", "method": "attention", "state_size": 8}


@pytest.fixture(scope="module")
def frame():
    """One word in each text gives its label."""
    rng = np.random.default_rng(0)
    fillers = [f"w{number}" for number in range(12)]
    labels = np.array(["bad", "good"] * 120)
    halves = [rng.permutation([label, *rng.choice(fillers, 7)]).reshape(2, -1) for label in labels]
    return pd.DataFrame({"text": [". ".join(map(" ".join, two)) for two in halves], "label": labels})


@pytest.fixture(scope="module")
def model(frame):
    return tellwhy.fit(frame, encoder="tokenwise", epochs=12, learning_rate=0.05, **OPTIONS)


def test_every_word_is_listed_by_weight_and_keep_changes_no_prediction(frame, model, tmp_path):
    model.save(tmp_path / "model.tellwhy")
    rows = pd.concat([frame.head(20), pd.DataFrame({"text": [""]})])
    (*whole, empty), brief = model.explain(rows), tellwhy.load(tmp_path / "model.tellwhy").explain(rows, keep=1)
    assert empty["evidence"] == []
    for label, full, short in zip(frame["label"], whole, brief, strict=False):
        weights = [entry["weight"] for entry in full["evidence"]]
        assert len(weights) == 9 and weights == sorted(weights, reverse=True) and sum(weights) == pytest.approx(1)
        assert full["prediction"] == label and short == full | {"evidence": full["evidence"][:1]}


def test_a_sentence_has_the_weight_of_its_words(frame):
    by_word, by_sentence = (
        tellwhy.fit(frame, unit=unit, epochs=1, scoring="dot", **OPTIONS) for unit in ("words", "sentences")
    )
    by_sentence.explainer.load_state_dict(by_word.explainer.state_dict())
    words, sentences = (one.explain(frame.head(1))[0]["evidence"] for one in (by_word, by_sentence))
    assert len(sentences) == 2
    for sentence in sentences:
        start, end = sentence["span"]
        assert sentence["weight"] == pytest.approx(sum(w["weight"] for w in words if start <= w["span"][0] < end))


def test_the_audit_tests_the_attention_and_evaluates_the_most_attended_words(frame, model):
    entry = tellwhy.audit(frame, model, epochs=1, keep=1)["explanations"]["attention"]
    assert entry["kept"]["value"] == pytest.approx(1 / 9)
    assert entry["attention"]["rows"] == 48 and entry["attention"]["checks"]["permutation"] == "pass"
    assert {"attention", "sufficiency", "mask_leak"} <= set(entry["verdicts"])


@pytest.mark.parametrize("option", [{"network": "lstm"}, {"keep_mean": "20%"}])
def test_options_that_would_do_nothing_are_refused(frame, option):
    with pytest.raises(InputError, match=r"--network does not apply|--keep-mean applies only"):
        tellwhy.fit(frame, **OPTIONS, **option)
