import itertools
import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.core.errors import InputError
from tellwhy.data.source import Source
from tellwhy.modalities.annotations import read_spans
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.text.attributions import read_attributions
from tellwhy.modalities.text.encoder import TextEncoder

TEXTS = ["an unhappy end", "", "café 😀 good!"]
EVERY = np.arange(3)


def read_word_scores(given, inputs, rows, offered=None, target="mood", masks=False):
    data = SimpleNamespace(total=len(inputs), numbers=np.arange(len(inputs)))
    held = HeldOut(data, inputs, rows, rows if offered is None else offered, 0, SimpleNamespace(name=target))
    return read_attributions(held, "the scores", given, masks)


read_word_masks = partial(read_word_scores, masks=True)


def encoded(texts=TEXTS):
    return TextEncoder(column="text").encode(Source(pd.DataFrame({"text": texts})))


def records(*first):
    """Evidence for the first text, and none for the others."""
    return [{"evidence": list(first)}, {"evidence": []}, {"evidence": []}]


def spans_from(cells):
    return read_spans(Source(pd.DataFrame({"spans": cells}), "a.csv", np.array([2, 3, 4])), "spans", map(len, TEXTS))


def test_spans_come_from_json_or_lists_and_blanks_are_none():
    first, blank, last = spans_from(["[[0, 2], [3, 10]]", None, [np.array([5, 6])]])
    assert (first.tolist(), blank, last.tolist()) == ([[0, 2], [3, 10]], None, [[5, 6]])
    assert [None if found is None else found.shape for found in spans_from([" ", np.nan, "[]"])] == [None, None, (0, 2)]


@pytest.mark.parametrize(
    "cell", ["good", "[0, 4]", "[[0, 13]]", "[[4, 4]]", "[[-1, 2]]", "[[0.5, 2]]", "[[0, true]]", "{}", "[" * 10**5, 7]
)
def test_a_bad_span_names_its_line(cell):
    with pytest.raises(InputError, match=r"^a\.csv, line 4, column 'spans'[^\n]{20,220}$"):
        spans_from([None, None, cell])


def test_a_file_as_explain_writes_it(tmp_path):
    lines = [
        '\ufeff{"row": 0, "evidence": [{"unit": "unhappy", "span": [3, 10], "effect": -2, "weight": 9}]}',
        '{"row": 1, "evidence": []}',
        '{"row": 2, "evidence": [{"unit": "😀", "span": [5, 6], "effect": 0}], "note": "\u2028"}',
    ]
    (tmp_path / "a.jsonl").write_text("\r\n".join(lines) + "\n\n", encoding="utf-8")
    assert read_word_scores(tmp_path / "a.jsonl", encoded(), EVERY).tolist() == [[0, -2, 0, 0], [0] * 4, [0] * 4]
    assert read_word_masks(tmp_path / "a.jsonl", encoded(), EVERY).tolist() == [[0, 1, 0, 0], [0] * 4, [0, 1, 0, 0]]


def test_pieces_add_up_and_a_phrase_is_shared(said):
    pieces = [([3, 5], 1), ([5, 10], 2), ([2, 3], 7), ([9, 14], 4)]
    scores = read_word_scores(records(*({"span": s, "score": v} for s, v in pieces)), encoded(), np.array([0]))
    assert scores.tolist() == [[0, 4, 3]]
    assert "1 pieces in the scores touch no word" in said[-1]


def test_every_row_or_the_held_out_rows_alone():
    arrays, held = [[1, 2, 3], [], [4, 5, 6, 7]], np.array([2])
    for scores, offered in [(arrays, None), (arrays[2:], None), (arrays[1:], np.array([1, 2]))]:
        assert read_word_scores(scores, encoded(), held, offered).tolist() == [[4, 5, 6, 7]]
    with pytest.raises(InputError, match=r"2 rows. .* row .3., .* held-out rows alone .1."):
        read_word_scores(arrays[1:], encoded(), held)


def test_one_of_several_targets():
    nested = [{"targets": {"food": record}} for record in records({"span": [0, 2]})]
    assert read_word_masks(nested, encoded(), np.array([0]), target="food").tolist() == [[1, 0, 0]]
    with pytest.raises(InputError, match="--target"):
        read_word_masks(nested, encoded(), EVERY)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (records({"span": [0, 99], "score": 1}), "row of 14 characters"),
        (records({"span": [0, 2], "unit": "end", "score": 1}), "where the text has 'an'"),
        (records({"span": [0, 2], "score": float("nan")}), "finite"),
        (records({"span": [0, 2], "score": 10**400}), "finite"),
        (records({"span": [0, 2], "score": 1e60}), "too large"),
        (records({"span": [0, 2], "score": "1"}), "finite"),
        (records({"span": [0, 2], "score": 1}, {"span": [3, 5], "effect": 1}), 'its "score"'),
        (records({"span": [0, 2]}), "--masks"),
        (records({"unit": "an"}), '"span"'),
        ([{"row": 2, "evidence": []}] * 3, "is for row 2, not row 0"),
        ([[1, 2], [], []], "2 numbers for 3 words"),
        ([[1, 2, np.inf], [], []], "infinite"),
        ([np.ones((3, 2)), [], []], "never the true one"),
        (["a", "b", "c"], "list of numbers"),
        ({"evidence": []}, "from a dict"),
        ("scores.npy", "not a .jsonl"),
        ("absent.jsonl", "Cannot read"),
    ],
)
def test_what_does_not_fit_is_refused(scores, message):
    with pytest.raises(InputError, match=message):
        read_word_scores(scores, encoded(), EVERY)


def test_masks_are_zeros_and_ones():
    with pytest.raises(InputError, match="other than 0 and 1"):
        read_word_masks([[0.5, 1, 0]], encoded(), np.array([0]))


@pytest.mark.parametrize(("content", "message"), [(b'{}\n\n{"evid', "line 3 is not"), (b"\xff\xfe{}", "UTF-8")])
def test_a_broken_file(tmp_path, content, message):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_word_scores(tmp_path / "a.jsonl", encoded(), EVERY)


@pytest.mark.slow
def test_shap_values_are_those_of_the_predicted_class():
    shap = pytest.importorskip("shap")

    def classify(texts):
        signed = np.array([2.0 * ("good" in text) - 3.0 * ("bad" in text) for text in texts])
        return np.stack([-signed, signed], 1)

    texts = ["so good today", "good but bad ."]
    explanation = shap.Explainer(classify, shap.maskers.Text(), output_names=["no", "yes"])(texts, silent=True)
    scores = read_word_scores(explanation, encoded(texts), np.arange(2))
    np.testing.assert_allclose(scores, [[0, 2, 0, 0], [-2, 0, 3, 0]], atol=1e-6)
    one_class = read_word_scores(explanation[:, :, "yes"], encoded(texts), np.arange(2))
    np.testing.assert_allclose(one_class[1], [2, 0, -3, 0], atol=1e-6)
    with pytest.raises(InputError, match="row 0 has the token 'so'"):
        read_word_scores(explanation, encoded(texts[::-1]), np.arange(2))


def test_shap_tokens_with_marks_pieces_and_repeated_characters():
    tokens = ["", "ca", "fé ", "😀", "😀 ", "good", ""]
    explanation = SimpleNamespace(data=(tokens,), values=np.array([[0.0, 1, 2, 3, 4, 5, 0]]), base_values=None)
    assert read_word_scores(explanation, encoded(), np.array([2])).tolist() == [[3, 7, 5, 0]]
    with pytest.raises(InputError, match="no tokens for"):
        read_word_scores(explanation, encoded(["café 😀 good, and more"]), np.array([0]))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text("ab é中😀.,\n", min_size=1, max_size=30), st.sets(st.integers(1, 29)))
def test_any_tokenisation_gives_each_word_its_own_characters(text, cuts):
    """Each piece scores its count of visible characters, so each word must get its own length."""
    edges = [0, *sorted(cut for cut in cuts if cut < len(text)), len(text)]
    evidence = [{"span": [a, b], "score": len("".join(text[a:b].split()))} for a, b in itertools.pairwise(edges)]
    inputs = encoded([text])
    scores = read_word_scores([json.loads(json.dumps({"evidence": evidence}))], inputs, np.array([0]))
    np.testing.assert_allclose(scores[0, : inputs.lengths[0]], np.diff(inputs.spans(0))[:, 0], atol=1e-5)
