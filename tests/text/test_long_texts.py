"""Long texts: sentences and phrases as evidence, the ways of hiding, and other columns."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import tellwhy
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.hiding import keeping

FILLER = [f"Scene {at} is set in place number {at} on a day." for at in range(40)]


def story(**sentences):
    return " ".join(sentences.get(f"s{at}", filler) for at, filler in enumerate(FILLER))


def units(record, key="evidence"):
    return [entry["unit"] for entry in record[key]]


def additive(texts):
    """Every word counts a little, so none is idle."""
    weights = {"superb": 3, "fine": 1.5, "dull": -2}
    return expit(
        [sum(weights.get(word, 0) + 1e-3 * len(word) for word in text.replace(".", "").split()) - 3.2 for text in texts]
    )


def test_a_long_text_gets_whole_sentences_and_what_is_against_is_marked(tmp_path):
    text = story(s5="The acting is superb throughout.", s20="The middle is dull.", s30="The end is superb too.")
    found = tellwhy.explain([text], additive)
    (record,) = found
    assert units(record) == ["The acting is superb throughout.", "The end is superb too."][: len(units(record))]
    assert (record["deleted"], units(record, "against")) == ({"holds": 1, "flips": 1}, ["The middle is dull"])
    assert all(text[slice(*entry["span"])] == entry["unit"] for entry in record["evidence"])
    kept = " ".join(units(record))
    assert expit(record["base"] + sum(entry["effect"] for entry in record["evidence"])) == pytest.approx(
        additive([kept])[0], abs=1e-3
    )
    assert found.masks().sum() == len(segment.words(kept))
    found.save(tmp_path / "why.npz")
    assert np.load(tmp_path / "why.npz")["effects"].sum() == pytest.approx(
        sum(one["effect"] for one in record["evidence"])
    )
    page = found._repr_html_()
    assert 'against" title' in page and ">The middle is dull</mark>" in page


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda text: "refund" in text, ["refund"]),
        (lambda text: "refund" in text and "lawyer" in text, ["refund", "lawyer"]),
        (lambda text: "refund" in text or "lawyer" in text, ["refund", "lawyer"]),
        (lambda text: "a refund now" in text, ["a refund now"]),
    ],
)
@pytest.mark.parametrize("labels_only", [False, True])
def test_a_model_that_reads_a_few_words_gets_those(rule, expected, labels_only):
    text = story(s7="I want a refund now please.", s33="My lawyer will call you.")
    (record,) = tellwhy.explain(
        [text], lambda texts: [rule(one) if labels_only else 0.1 + 0.8 * rule(one) for one in texts]
    )
    assert (sorted(units(record)), record["holds"], record["flips"]) == (sorted(expected), 1, 1)


def test_what_a_model_cuts_off_unread_is_no_evidence():
    text = story(s2="It is fine and fine and fine.", s35="It is superb and superb and superb.", s36="It is dull.")
    (record,) = tellwhy.explain([text], lambda texts: additive([one[:400] for one in texts]))
    assert units(record)[0] == "It is fine and fine and fine."
    assert all(entry["span"][0] < 400 for entry in record["evidence"] + record["against"])


def test_keep_is_a_limit_in_words():
    (record,) = tellwhy.explain([story(s5="The acting is superb and superb throughout.")], additive, keep=2)
    assert units(record) == ["superb", "superb"] and record["held"]


def test_words_that_were_not_valued_by_themselves_get_no_effect(tmp_path):
    words = [f"w{at}" for at in range(400)]
    found = tellwhy.explain(
        [" ".join(words)], lambda texts: [0.1 + 0.8 * (set(words[2::4]) <= set(t.split())) for t in texts]
    )
    assert sorted(units(found[0])) == sorted(words[2::4]) and not any("effect" in one for one in found[0]["evidence"])
    for suffix in "html", "csv", "png", "jsonl":
        found.save(tmp_path / f"why.{suffix}")
    assert "NaN" not in (tmp_path / "why.jsonl").read_text()


def test_the_check_does_not_repeat_the_deletion():
    def leads(texts):
        return [0.9 if text.startswith("urgent") or "very urgent" in text else 0.1 for text in texts]

    (record,) = tellwhy.explain(["this is very urgent today"], leads, keep=1)
    assert (units(record), record["deleted"]["holds"], record["holds"], record["held"]) == (["urgent"], 1, 0, False)
    assert record["checked_with"] == ["a mask token", "unrelated words"]


def test_an_answer_that_no_text_gets_too_says_what_would_flip_it():
    def model(texts):
        return expit([1 + 3 * ("good" in text) - 2 * ("slow" in text) for text in texts])

    mixed, plain = found = tellwhy.explain(["a good but slow film", "a good film"], model)
    assert mixed["holds_empty"] and mixed["flipped_by"] == "deleting the evidence"
    assert "even for no text at all. Deleting the evidence flips it." in mixed["sentence"]
    assert plain["flipped_by"] is None and "No part of this text was found to flip it" in plain["sentence"]
    assert "It stays the same with nothing kept, too." in found._repr_html_()


@pytest.mark.parametrize("calls", [12, 20, 60])
def test_the_limit_on_calls_is_kept(calls):
    asked = []
    explainer = tellwhy.Explainer(lambda texts: asked.extend(texts) or additive(texts), ["fine", "dull"], calls=calls)
    for text in story(s5="It is superb and superb."), "a superb and superb but dull film", "":
        asked.clear()
        (record,) = explainer.explain([text])
        assert len(asked) <= calls and record["held"] == (record["holds"] == 1)


@pytest.mark.parametrize("text", ["not bad", "the film is not bad at all"])
def test_a_negation_is_kept_with_its_word_where_no_text_gets_the_answer_too(text):
    def model(texts):
        return expit(
            [1 + (5 if "not" in one and "bad" in one else -6 * ("not" in one or "bad" in one)) for one in texts]
        )

    (record,) = tellwhy.explain([text], model)
    assert (sorted(units(record)), record["holds"], record["holds_empty"]) == (["bad", "not"], 1, True)


def test_a_code_with_a_leading_zero_beside_a_text_must_be_declared(tmp_path):
    (path := tmp_path / "rows.csv").write_text("zip,text\n01067,a refund\n20095,a parcel\n")

    def model(frame):
        return 0.1 + 0.8 * (frame["zip"].eq("01067") & frame["text"].str.contains("refund"))

    with pytest.raises(tellwhy.InputError, match="zip=category"):
        tellwhy.explain(path, model, text="text", other_columns="zip")
    found = tellwhy.explain(path, model, text="text", other_columns="zip", type={"zip": "category"})
    assert (found[0]["prediction"], found[0]["other_columns"]) == (
        1,
        {"zip": "01067"},
    ) and "01067" in found._repr_html_()


def test_the_evidence_for_another_class():
    def topics(texts):
        return np.array([[2.0 * text.count("goal"), 2.0 * text.count("vote"), 1.0] for text in texts])

    options = {"logits": True, "classes": ["sport", "politics", "other"], "target_class": "politics"}
    (record,) = tellwhy.explain(["a goal and a goal before the vote"], topics, **options)
    assert (record["prediction"], units(record), record["held"]) == ("sport", ["vote"], True)
    assert (record["flips"], record["deleted"]["flips"], record["flipped_by"]) == (0, 0, None)
    (record,) = tellwhy.explain(["a goal and a goal before the vote"], topics, **options, versus="sport")
    assert [(one["unit"], one["effect"]) for one in record["evidence"]] == [("vote", 2)]
    assert [(one["unit"], one["effect"]) for one in record["against"]] == [("goal", -2)] * 2


PIECES = st.sampled_from(["ab", "naïve", ",", ".", "(", " ", "\n", "\n\n", "語", "ก", "7"])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(PIECES, max_size=14), st.randoms(), st.sampled_from([(), ("[MASK]",), ("table",)]))
def test_hiding_keeps_the_other_words_and_the_breaks_between_them(pieces, random, replacements):
    text = "".join(pieces)
    spans = np.array(segment.words(text), int).reshape(-1, 2)
    kept = np.array([random.random() < 0.6 for _ in spans], bool)
    made, end, last = keeping(text, spans, kept, replacements), 0, None
    for start, stop in spans[kept]:
        at = made.index(text[start:stop], end) if not replacements else None
        if at is not None and last is not None:
            assert ("\n\n" in text[last:start]) <= (made[end:at].count("\n") > 1)
        end, last = (at or 0) + stop - start, stop
    words = iter(made[start:stop] for start, stop in segment.words(made))
    assert all(text[start:stop] in words for start, stop in spans[kept] if text[start].isalnum())


@pytest.mark.parametrize("text", ["今天的汤太咸了", "วันนี้ซุปเค็มเกินไป", "ອາຫານແຊບຫຼາຍ"])
def test_a_script_without_spaces_gets_none(text):
    seen = []
    tellwhy.explain([text], lambda texts: seen.extend(texts) or [0.1 + 0.8 * (text[-3:] in one) for one in texts])
    assert len(seen) > 10 and not any(" " in one for one in seen)


def test_deleting_keeps_a_paragraph_break_and_adds_no_space():
    text = "Shipping is free. By van.\n\nRefunds (soon), we say."
    spans = np.array(segment.words(text))
    kept = np.array([text[start:end] in ("Shipping", "(", "soon", ",") for start, end in spans])
    assert keeping(text, spans, kept) == "Shipping\n\n(soon,"


PAIRS = pd.DataFrame(
    {
        "question": ["the story", "the cast"],
        "passage": ["it was a story", "the cast"],
    }
)


def test_a_query_reaches_a_function_and_is_never_hidden(said):
    def reranker(frame):
        assert list(frame) == ["question", "passage"] and set(frame["question"]) <= set(PAIRS["question"])
        return [0.1 + 0.8 * (question[4:] in passage) for question, passage in frame.to_numpy()]

    assert list(map(units, tellwhy.explain(PAIRS, reranker, text="passage", other_columns="question"))) == [
        ["story"],
        ["cast"],
    ]
    tellwhy.explain(PAIRS, lambda texts: [0.1 + 0.8 * ("cast" in text) for text in texts], text="passage")
    assert sum("does not get 'question'" in message for message in said) == 1


def test_a_pipeline_gets_the_columns_that_it_was_fitted_on():
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    frame = pd.DataFrame({"stars": [1, 5] * 10, "review": ["a bad film", "a good film"] * 10})
    columns = make_column_transformer((CountVectorizer(), "review"), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(frame, frame["stars"] > 3)
    found = tellwhy.explain(frame[:2], model, text="review")
    assert [one["probabilities"]["True"] for one in found] == pytest.approx(model.predict_proba(frame[:2])[:, 1])


def test_a_pair_reaches_a_hugging_face_classifier_in_the_tables_order(berts):
    classify = pytest.importorskip("transformers").pipeline("text-classification", berts.classifier)
    for teacher in berts.classifier, classify:
        found = tellwhy.explain(PAIRS, teacher, text="passage", other_columns="question")
        for (question, passage), record in zip(PAIRS.to_numpy(), found, strict=True):
            with torch.no_grad():
                own = classify.model(**classify.tokenizer(question, passage, return_tensors="pt").to(classify.device))
            assert list(record["probabilities"].values()) == pytest.approx(own.logits[0].softmax(0).tolist(), abs=1e-5)


def test_a_words_gradient_is_that_of_the_attention_that_it_gets(berts):
    from tellwhy.adapters.families import adapted
    from tellwhy.options import TeacherOptions

    adapter, text = adapted(berts.classifier, TeacherOptions(), "cpu"), "the film was a story"
    tracer, tokens = adapter.tracer("text"), adapter.reader(text, return_tensors="pt")
    assert tracer.forward([text]) == pytest.approx(adapter.call([text]), abs=1e-5)
    weights = np.eye(len(adapter.classes))[0]
    values, count, network = (
        tracer.backward(weights, lambda: [""]),
        tokens["input_ids"].shape[1],
        adapter.network.double(),
    )
    bias = torch.zeros(2, count, dtype=torch.double)
    bias[1, tokens.char_to_token(4)] = 1e-5
    logits = network(
        tokens["input_ids"].expand(2, -1), attention_mask=bias[:, None, None].expand(2, 1, count, count)
    ).logits
    assert values[4:8].sum() == pytest.approx((logits[1, 0] - logits[0, 0]).item() / 1e-5, rel=0.02) != 0


def test_an_audit_reads_phrases_back_as_their_words():
    from types import SimpleNamespace

    from tellwhy.audits.reasons import masks_from

    found = tellwhy.explain([story(s5="The acting is superb and superb.")], additive)
    held = SimpleNamespace(inputs=found.targets["prediction"].inputs, positions=[0], rows=lambda label, count: [0])
    masks = masks_from(list(found), "ours", held, np.ones(found.masks().shape))
    assert (masks == found.masks()).all() and masks.sum() > len(found[0]["evidence"])
