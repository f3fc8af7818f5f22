import unicodedata

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.core.errors import InputError
from tellwhy.data.source import Source
from tellwhy.fitted.networks.text.units import TensorSentences, TensorWords
from tellwhy.modalities.text import encoder, segment
from tellwhy.modalities.text.encoder import TextEncoder
from tellwhy.modalities.text.units import KEY


def encode(texts, **fields):
    return TextEncoder(column="text", **fields).encode(Source(pd.DataFrame({"text": pd.Series(texts, dtype=object)})))


def units(text, unit="words"):
    return [text[start:end] for start, end in encode([text], unit=unit).spans(0)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't  go, well-made (really)!!!", "Don't|go|,|well-made|(|really|)|!!!"),
        ("It 's $3.50 at 10:30...", "It|'s|$|3.50|at|10:30|..."),
        ("cafe\u0301 naïve Straße", "cafe\u0301|naïve|Straße"),
        ("ok👍🏽👨‍👩‍👧🇫🇷❤️ :) 1️⃣", "ok|👍🏽|👨‍👩‍👧|🇫🇷|❤️|:)|1️⃣"),
        ("这部电影good。", "这|部|电|影|good|。"),
        ("コーヒーが好き", "コーヒー|が|好|き"),
        ("ที่นี่ดี", "ที่|นี่|ดี"),
        ("यह फ़िल्म अच्छी", "यह|फ़िल्म|अच्छी"),
        ("فيلم رائع، جدا", "فيلم|رائع|،|جدا"),
        ("@ann #fun see https://example.org/a?b=1.", "@ann|#fun|see|https://example.org/a?b=1|."),
    ],
)
def test_words(text, expected):
    assert units(text) == expected.split("|")


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee paid 3.50 at example.org, e.g. today.", 'He said "no!"', '"Why?"', "(Fine.)", "End"],
        ["it was bad .", "really ?!", "yes"],
        ["很好。", "不错！"],
        ["A title\n", "The body\ngoes on."],
    ],
)
def test_sentences(sentences):
    assert units("\n".join(sentences), "sentences") == [sentence.strip() for sentence in sentences]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text(st.one_of(st.characters(), st.sampled_from("a'.-  \n\u0301\u200d好👍"))))
def test_spans_are_in_order_and_miss_nothing_visible(text):
    for unit in ("words", "sentences"):
        spans = encode([text], unit=unit).spans(0)
        assert (spans[:, 0] < spans[:, 1]).all() and (spans[1:, 0] >= spans[:-1, 1]).all()
        missed = set(range(len(text))).difference(*(range(*span) for span in spans))
        # A mark that sits on a space has no word to belong to.
        assert all(unicodedata.category(text[at])[0] in "CZM" for at in missed)
    assert segment.is_empty(text) == (not len(spans))


@pytest.mark.parametrize(
    ("unit", "kind", "lengths"),
    [("words", TensorWords, [0, 3, 0, 0, 1]), ("sentences", TensorSentences, [0, 2, 0, 0, 1])],
)
def test_empty_texts_keep_their_rows_and_are_reported(said, unit, kind, lengths):
    inputs = encode(["", "Good. Yes", None, " \t", 42], unit=unit)
    assert (
        inputs.lengths.tolist()
        == lengths
        == kind().present(torch.from_numpy(inputs.read(np.arange(5)))).sum(1).tolist()
    )
    assert kind().present(torch.from_numpy(inputs.read(np.array([0, 2])))).tolist() == [[0], [0]]
    assert inputs.describe(np.array([4, 1]), np.array([0, lengths[1] - 1]))["unit"].tolist() == ["42", "Yes"]
    assert "3 of 5 rows" in said[0]
    assert encode([]).lengths.tolist() == []


def test_spellings_of_one_word_share_a_key_but_not_a_fingerprint():
    inputs = encode(["Café", "cafe\u0301", "CAFÉ", "cafe", "Café"])
    keys = torch.from_numpy(inputs.read(np.arange(5)))[:, 0, KEY].tolist()
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert len(set(inputs.fingerprints())) == 4


def test_a_stored_encoder_reads_as_it_did():
    """Models hold weights under these hashes, so a change to them needs a new model format."""
    stored = TextEncoder.model_validate_json('{"kind": "text", "column": "text", "vocabulary": ["a", "fine"]}')
    x = stored.encode(Source(pd.DataFrame({"text": ["Fine"]}))).read(np.array([0]))
    assert x[0, 0].tolist() == [1, 0, 48915285387596863, 1025386773, 3386290983, 3198768275, 4240966647, *[0] * 8, 3]


def test_a_query_has_spans_in_its_own_column():
    frame = pd.DataFrame({"q": ["which bank?"], "c": ["The bank"]})
    inputs = TextEncoder(column="c", query="q").encode(Source(frame))
    found = inputs.describe(np.array([0, 0]), np.array([1, 4]))
    assert [found[key].tolist() for key in ("unit", "span", "column")] == [["bank"] * 2, [[6, 10], [4, 8]], ["q", "c"]]
    assert inputs.original(0) == {"q": "which bank?", "c": "The bank"}


def test_what_cannot_be_read_is_refused_by_row(monkeypatch):
    with pytest.raises(InputError, match=r"row 1.*list"):
        encode(["a", ["b"]])
    monkeypatch.setattr(encoder, "MOST_WORDS", 3)
    with pytest.raises(InputError, match="row 1 has 4 words"):
        encode(["a b c", "a b c d"])


def test_replace_hidden_changes_the_hidden_words_alone():
    inputs = encode(["one two three", "four", "x y z w", ""])
    x, donor = torch.from_numpy(inputs.read(np.array([0, 1]))), torch.from_numpy(inputs.read(np.array([2, 3])))
    mask = torch.tensor([[1.0, 0, 0], [0, 0, 0]])
    changed = TensorWords().replace_hidden(x, mask, donor)
    assert (changed != x).any(-1).tolist() == [[False, True, True], [True, False, False]]
    assert torch.equal(TensorWords().present(changed), TensorWords().present(x))
