import json
import re

import numpy as np
import pandas as pd
import pytest
import torch

import tellwhy
from tellwhy.data.source import Source

TELLING = {"yes": ["superb", "lovely"], "no": ["awful", "dreary"]}
FILLERS = ["the", "a", "film", "plot", "was", "and", "it", "very", "scene", "cast", "with", "of"]
QUICK = {"text": "text", "target": "liked", "epochs": 8, "batch_size": 32, "learning_rate": 0.01}


def reviews(count, seed):
    """Ten words each, one of which decides the label."""
    random = np.random.default_rng(seed)
    labels, words = random.choice(list(TELLING), count), random.choice(FILLERS, (count, 10)).astype(object)
    words[np.arange(count), random.integers(0, 10, count)] = [random.choice(TELLING[label]) for label in labels]
    return pd.DataFrame({"text": [" ".join(row) for row in words], "liked": labels})


TRAIN, NEW = reviews(400, 0), reviews(200, 1)
TRAIN.loc[[3, 50], "text"] = ""


def kept_words(model):
    return [[entry["unit"] for entry in row["evidence"]] for row in model.explain(NEW)]


def found(kept):
    return np.mean([bool(set(words) & set(TELLING[label])) for words, label in zip(kept, NEW.liked, strict=True)])


@pytest.mark.parametrize("generator", ["independent", pytest.param("dependent", marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", ["rationale", "hardkuma"])
@pytest.mark.usefixtures("on_the_cpu")
def test_the_telling_word_is_found_at_the_asked_rate(method, generator, tmp_path, said):
    model = tellwhy.fit(TRAIN, method=method, generator=generator, keep_mean="20%", **QUICK)
    kept = kept_words(model)
    assert np.mean([len(words) for words in kept]) / 10 == pytest.approx(0.2, abs=0.03)
    assert found(kept) > 0.95
    assert (model.predict(NEW) == NEW.liked).mean() > 0.95
    assert any("expected rate" in message and "test-time rule" in message for message in said)

    x = torch.from_numpy(model.modality.encoder.encode(Source(NEW)).read(np.arange(len(NEW))))
    evidence = model.explainer(x)
    assert set(evidence.mask.unique().tolist()) == {0, 1}
    swapped = model.factory.units.replace_hidden(x, evidence.mask, x.flip(0))
    torch.testing.assert_close(model.explainer.read(swapped, evidence.mask), evidence.output)

    model.save(tmp_path / "m.tellwhy")
    assert kept_words(tellwhy.load(tmp_path / "m.tellwhy")) == kept
    assert model.explain(pd.DataFrame({"text": [""]}))[0]["evidence"] == []


@pytest.mark.slow
def test_a_ceiling_holds_in_every_row():
    kept = kept_words(tellwhy.fit(TRAIN, method="hardkuma", keep=2, **QUICK))
    assert {len(words) for words in kept} == {2}
    assert found(kept) > 0.95


@pytest.mark.parametrize("size", [{}, {"penalty": 0.3}])
@pytest.mark.slow
def test_with_no_budget_few_words_are_kept(size):
    kept = kept_words(tellwhy.fit(TRAIN, method="rationale", **size, **QUICK))
    assert np.mean([len(words) for words in kept]) < 3
    assert found(kept) > 0.95


def test_a_collapse_is_an_error():
    with pytest.raises(tellwhy.TrainingError, match="keeps no words"):
        tellwhy.fit(TRAIN, method="rationale", penalty=1000, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hardkuma", "coherence": 2}, "--coherence applies only to rationale"),
        ({"method": "rationale", "transitions": "10%"}, "--transitions applies only to hardkuma"),
        ({"method": "hardkuma", "transitions": 3}, "Give a share"),
        ({"method": "realx", "generator": "dependent"}, "--generator applies only"),
    ],
)
def test_an_option_of_another_method_is_refused(options, message):
    with pytest.raises(tellwhy.InputError, match=message):
        tellwhy.fit(TRAIN, **options, **QUICK)


@pytest.mark.slow
def test_an_audit_tells_good_word_scores_from_bad_and_gives_the_rates(tmp_path):
    data = pd.concat([TRAIN.assign(split="train"), NEW.assign(split="test")], ignore_index=True)
    telling = [[list(word.span()) for word in re.finditer("superb|lovely|awful|dreary", text)] for text in data.text]
    data["spans"] = list(map(json.dumps, telling))
    model = tellwhy.fit(data, method="hardkuma", keep_mean="20%", split="split", **QUICK)
    scores = {
        "good": [{"evidence": [{"span": span, "score": 1} for span in spans]} for spans in telling],
        "bad": [[word in FILLERS for word in text.split()] for text in NEW.text],
    }
    tellwhy.audit(data, model, scores=scores, keep=1, spans="spans", epochs=6).save(tmp_path)
    entries = json.loads((tmp_path / "audit.json").read_text())["explanations"]
    good, bad, rates = entries["good"], entries["bad"], entries["hardkuma"]["rates"]
    assert [entry["agreement_with_people"]["evidence"]["token_f1"]["value"] for entry in (good, bad)] == [1, 0]
    assert good["eraser"]["evidence"]["sufficiency"]["value"] < 0.1 < bad["eraser"]["evidence"]["sufficiency"]["value"]
    assert rates["shown"]["value"] == pytest.approx(entries["hardkuma"]["kept"]["value"])
    assert rates["expected"]["value"] == pytest.approx(0.2, abs=0.05)
