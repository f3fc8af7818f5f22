import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tellwhy.adapters.families import from_hub
from tellwhy.core.errors import InputError
from tellwhy.fitted.networks.text import vector_files
from tellwhy.options import TeacherOptions

LINES = "Film 1 2\nfilm 9 9\n. . . 0 1\nunseen 3 4\nplot 5 6 \n"


def classifier_probabilities(name, texts):
    adapter = from_hub(name, TeacherOptions())
    return adapter.classes, adapter.call(texts)


def as_transformers_runs_it(folder, kind, text):
    transformers = pytest.importorskip("transformers")
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    with torch.no_grad():
        return getattr(transformers, kind).from_pretrained(folder)(tokens["input_ids"])[0][0]


def test_a_hidden_word_is_one_mask_token(prepared, berts):
    made = prepared(pretrained=berts.encoder)
    predictor = made.factory.predictor(2).eval()
    predictor.adapt(made.rows)
    states = predictor.read_words(predictor.prepare(made.read(["the tedious ab"])), torch.tensor([[1.0, 0, 1]])).states
    expected = as_transformers_runs_it(berts.encoder, "AutoModel", "the [M] ab")
    torch.testing.assert_close(states[0, ::2], torch.stack([expected[1], expected[3:5].mean(0)]))


def test_a_classifier_is_run_unchanged_and_long_texts_in_windows(berts, said):
    first, second = "the film was a story with this cast and the plot .", "it was quite the scene"
    texts = [second, f"{first} {second}", "", first]
    labels, probabilities = classifier_probabilities(berts.classifier, texts)
    short, empty, full = (
        as_transformers_runs_it(berts.classifier, "AutoModelForSequenceClassification", text)
        for text in (second, "", first)
    )
    assert labels == ["bad", "good"]
    expected = torch.stack([short, (14 * full + 7 * short) / 21, empty, full]).softmax(-1)
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    assert "14 tokens are read whole, in windows" in said[-1]


def test_an_untuned_encoder_is_no_teacher(berts):
    with pytest.raises(InputError, match="not a fine-tuned classifier"):
        classifier_probabilities(berts.encoder, ["a"])


def test_pickled_weights_and_a_models_own_code_are_refused(berts, tmp_path):
    folder = Path(shutil.copytree(berts.classifier, tmp_path / "copy"))
    (folder / "model.safetensors").unlink()
    torch.save({}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="has no safetensors weights"):
        classifier_probabilities(str(folder), ["a"])
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(InputError, match="code of their own"):
        classifier_probabilities(str(folder), ["a"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "header"), [("glove.txt", ""), ("word2vec.vec", "5 2\n"), ("glove.txt.gz", "")])
def test_vector_files(tmp_path, monkeypatch, name, header):
    monkeypatch.setattr(vector_files, "COMMONEST", 2)
    content = (header + LINES).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    words, dim = vector_files.choose_words(str(tmp_path / name), {"plot"})
    assert words == ("film", ". . .", "plot")
    assert vector_files.read_vectors(str(tmp_path / name), words, dim).tolist() == [[2, 3], [1, 2], [0, 1], [5, 6]]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"film 1 2\nplot 1\n", "line 2 has 1 numbers"),
        (b"film 1 2\nplot 1 nan\n", "line 2.*not all numbers"),
        (b"2 2\nfilm \xff\xfe\x80", "not UTF-8"),
        (b"", "no vectors"),
        (b"pellicule 1 2\n", "none of the training rows' words"),
    ],
)
def test_a_bad_vector_file_is_named(prepared, tmp_path, content, fault):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(InputError, match=fault):
        made = prepared(vectors=tmp_path / "v.txt")
        made.factory.predictor(2).adapt(made.rows)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"network": "resnet18"}, "conv, lstm"),
        ({"network": "transformer"}, "needs --pretrained"),
        ({"network": "lstm", "pretrained": "./bert"}, "use --vectors"),
        ({"pretrained": "./bert", "vectors": "v.txt"}, "only one"),
        ({"pretrained": "./nowhere"}, "no model folder"),
        ({"vectors": "nowhere.txt"}, "no file of vectors"),
        ({"query": "query"}, "--task retrieval"),
        ({"task": "retrieval"}, "--query"),
    ],
)
def test_options_that_do_not_go_together(prepared, options, fault):
    with pytest.raises(InputError, match=fault):
        prepared(**options)
