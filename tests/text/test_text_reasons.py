"""Reasons for texts, and Hugging Face classifiers as teachers."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import tellwhy
from tellwhy import InputError
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.hiding import keeping


def mood(texts):
    words = [{text[start:end] for start, end in segment.words(text)} for text in texts]
    odds = np.array([4.0 * ({"not", "dull"} <= some) - 0.5 * ("long" in some) - 2 for some in words])
    return expit(odds)


@pytest.mark.parametrize("padding", [0, 150])
def test_the_words_that_a_rule_reads_and_no_others(padding):
    text = "A long film, and " + "so " * padding + "not (for one moment or another) what I would call dull."
    (record,) = tellwhy.explain([text], mood, keep="20%")
    assert {text[slice(*entry["span"])] for entry in record["evidence"]} == {"not", "dull"}
    assert [entry["effect"] for entry in record["evidence"]] == pytest.approx([2, 2])
    assert (record["holds"], record["flips"]) == (1, 1)
    assert [(entry["unit"], entry["effect"]) for entry in record["against"]] == [("long", -0.5)]


def test_texts_that_need_no_word_get_none(tmp_path):
    found = tellwhy.explain(["", "a plain film", "x"], mood)
    assert [(one["evidence"], one["holds"], one["flips"]) for one in found] == [([], 1, 0)] * 3
    found.save(tmp_path / "why.html")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["ab", "naïve", "é", ",", "(", " ", "\n", "語", "7"]), max_size=12), st.randoms())
def test_deleting_words_leaves_the_others_whole_and_apart(pieces, random):
    text = "".join(pieces)
    spans = np.array(segment.words(text), int).reshape(-1, 2)
    kept = np.array([random.random() < 0.6 for _ in spans], bool)
    left = keeping(text, spans, kept)
    assert [left[start:end] for start, end in segment.words(left)] == [text[start:end] for start, end in spans[kept]]


TEXTS = ["the film was a story", "it was quite the scene with this cast"]


def test_a_classifier_by_folder_as_a_model_and_as_a_pipeline(berts):
    classify = pytest.importorskip("transformers").pipeline("text-classification", berts.classifier)
    for teacher in berts.classifier, classify.model, classify:
        for text, record in zip(TEXTS, tellwhy.explain(TEXTS, teacher, keep=2), strict=True):
            (own,) = classify(text)
            assert record["probabilities"][record["prediction"]] == pytest.approx(own["score"], abs=1e-5)
            kept = " ".join(entry["unit"] for entry in sorted(record["evidence"], key=lambda entry: entry["span"]))
            assert record["holds"] == (classify(kept)[0]["label"] == own["label"] == record["prediction"])


def retuned(berts, folder, **config):
    transformers = pytest.importorskip("transformers")
    shutil.copytree(berts.encoder, folder, dirs_exist_ok=True)
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **config).eval()
    model.save_pretrained(folder)
    return model(**transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[0], return_tensors="pt")).logits[0].tolist()


def test_one_output_is_read_as_the_task_says(berts, tmp_path):
    (logit,) = retuned(berts, tmp_path / "unsaid", num_labels=1)
    with pytest.raises(InputError, match="--task"):
        tellwhy.explain(TEXTS, tmp_path / "unsaid")
    record = tellwhy.explain(TEXTS, tmp_path / "unsaid", task="classification")[0]
    assert record["probabilities"]["1"] == pytest.approx(expit(logit), abs=1e-5)
    (value,) = retuned(berts, tmp_path / "said", num_labels=1, problem_type="regression")
    assert tellwhy.explain(TEXTS, tmp_path / "said")[0]["prediction"] == pytest.approx(value, abs=1e-5)
    stand_in = tellwhy.fit(
        [f"{text} {word}" for text in TEXTS for word in "abcdefghij"], teacher=tmp_path / "said", keep=1, epochs=1
    )
    assert stand_in.explain(TEXTS, full=True)[0]["model_prediction"] == pytest.approx(value, abs=1e-4)


def test_independent_labels_need_an_output(berts, tmp_path):
    logits = retuned(berts, tmp_path, id2label={0: "rude", 1: "spam"}, problem_type="multi_label_classification")
    with pytest.raises(InputError, match=r"rude, spam.*--output"):
        tellwhy.explain(TEXTS, tmp_path)
    assert tellwhy.explain(TEXTS, tmp_path, output="spam")[0]["probabilities"]["spam"] == pytest.approx(
        expit(logits[1]), abs=1e-5
    )


@pytest.mark.parametrize("family", ["xlnet", "bertweet"])
def test_left_padding_no_limit_of_length_and_tokenizers_written_in_python(family, berts, tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    if family == "xlnet":
        tokenizer = transformers.AutoTokenizer.from_pretrained(berts.encoder, padding_side="left")
        config = transformers.XLNetConfig(
            vocab_size=len(tokenizer), d_model=8, n_layer=1, n_head=2, d_inner=8, initializer_range=1.0
        )
    else:
        (tmp_path / "words").write_text(
            "".join(f"{letter}{end} 1\n" for letter in "abcdefghilmnoqrstuwy" for end in ("", "@@"))
        )
        (tmp_path / "merges").write_text("")
        tokenizer = transformers.BertweetTokenizer(str(tmp_path / "words"), str(tmp_path / "merges"))
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        config = transformers.RobertaConfig(vocab_size=len(tokenizer) + 4, initializer_range=1.0, **sizes)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for part in model, tokenizer:
        part.save_pretrained(tmp_path / "model")
    for text, record in zip(TEXTS, tellwhy.explain(TEXTS, tmp_path / "model"), strict=True):
        own = model(**tokenizer(text, return_tensors="pt")).logits[0].softmax(0).detach()
        assert list(record["probabilities"].values()) == pytest.approx(own, abs=1e-5)


def test_a_quantised_checkpoint_is_refused(berts, tmp_path):
    config = Path(shutil.copytree(berts.classifier, tmp_path / "copy")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"load_in_8bit": True}}))
    with pytest.raises(InputError, match="is quantised"):
        tellwhy.explain(TEXTS, config.parent)


def test_a_gated_model_comes_with_the_advice_to_log_in(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def refuse(*arguments):
        raise hub.errors.GatedRepoError(
            "Cannot access", response=SimpleNamespace(status_code=401, headers={}, request=None)
        )

    monkeypatch.setattr(hub, "hf_hub_download", refuse)
    with pytest.raises(InputError, match="hf auth login"):
        tellwhy.explain(TEXTS, "someone/gated")


def test_evidence_for_an_answer_that_the_model_gives_anyway_says_so():
    (record,) = tellwhy.explain(["a good film"], lambda texts: [0.6 + 0.39 * ("good" in text) for text in texts])
    assert [entry["unit"] for entry in record["evidence"]] == ["good"]
    assert "even for no text at all" in record["sentence"] and "rests on" not in record["sentence"]


def test_a_function_that_returns_records_is_refused():
    with pytest.raises(InputError, match="pipeline itself"):
        tellwhy.explain(TEXTS, lambda texts: [{"label": "good", "score": 0.9} for _ in texts])


def test_the_terminals_preview_of_a_long_text_stops_early_and_counts_the_rest(monkeypatch):
    from tellwhy.modalities.text import view

    words = [f"w{n:04}" for n in range(9000)]
    entries = [{"span": [6 * n, 6 * n + 5], "effect": 1.0} for n in range(0, 9000, 2)]
    case = SimpleNamespace(
        original=" ".join(words),
        entries=entries,
        against=[],
        explanation=SimpleNamespace(of_concepts=False, claim="decision"),
    )
    drawn, as_text = [], view.as_text
    monkeypatch.setattr(view, "as_text", lambda *given: drawn.append(given) or as_text(*given))
    shown, rest = view.VIEW.in_terminal(case, coloured=True).plain.split(" … ")
    assert len(drawn) < 300 and case.original.startswith(shown)
    assert rest == f"{len(case.original) - len(shown):,} more characters"


def test_a_named_classifier_reads_each_text_once_until_its_files_change(berts, tmp_path, monkeypatch, said):
    from tellwhy.adapters.huggingface import Classifier

    read, own = [], Classifier._of_texts
    monkeypatch.setattr(Classifier, "_of_texts", lambda self, texts: read.extend(texts) or own(self, texts))
    monkeypatch.setenv("TELLWHY_CACHE", str(tmp_path / "cache"))
    texts = [f"{text} {word}" for text in TEXTS for word in "abcdefghij"]

    def asked(rows):
        read.clear()
        return [record["model_prediction"] for record in stand_in.explain(rows, full=True)]

    (before,) = retuned(berts, tmp_path / "model", num_labels=1, problem_type="regression")
    stand_in = tellwhy.fit([*texts, texts[0]], teacher=tmp_path / "model", keep=1, epochs=1)
    assert read == texts
    first = asked([TEXTS[0], *texts])
    assert (read, first[0]) == ([TEXTS[0]], pytest.approx(before, abs=1e-4))
    assert (asked([TEXTS[0], *texts]), read) == (first, [])
    (store,) = (tmp_path / "cache/teachers").iterdir()
    assert b"film" not in store.read_bytes()

    store.write_bytes(b"damaged" * 1000)
    assert asked(texts) == pytest.approx(first[1:], abs=1e-4)
    assert "cannot be kept" in said[-1]

    (after,) = retuned(berts, tmp_path / "model", num_labels=1, problem_type="regression", initializer_range=0.1)
    assert asked(TEXTS[:1]) == [pytest.approx(after, abs=1e-4)]
    assert after != pytest.approx(before, abs=1e-2)
