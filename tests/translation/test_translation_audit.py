import json
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
from toy_language import STORED, WORDS, pairs, write_lines

import tellwhy
from tellwhy.core.errors import InputError
from tellwhy.core.intervals import Resampler
from tellwhy.data.request import Request
from tellwhy.fitted.translation.auditing import audit_translators
from tellwhy.fitted.translation.checks import alignment_errors, changed, judge_links, link_test, quality
from tellwhy.fitted.translation.operations import Translation
from tellwhy.options.commands import AuditOptions


def audited(data, models, **options):
    return audit_translators(Request.parse(AuditOptions, data, None, None, options), models)


@pytest.fixture(scope="module")
def model():
    return tellwhy.load(STORED)


def test_scores_are_sacrebleus_on_the_rows_and_on_a_resample():
    references = pairs(20).en.tolist()
    outputs = [text.replace("sees", "saw").replace("big ", "") for text in references]
    resampler = Resampler(np.arange(20))
    scores = quality(outputs, references, "13a", resampler)
    for draw in (0, 7):
        rows = np.repeat(np.arange(20), resampler.weights[draw].astype(int))
        drawn = [outputs[row] for row in rows], [[references[row] for row in rows]]
        assert scores["bleu"].draws[draw] == pytest.approx(sacrebleu.corpus_bleu(*drawn).score)
        assert scores["chrf"].draws[draw] == pytest.approx(sacrebleu.corpus_chrf(*drawn).score)
    assert "nrefs:1" in scores["bleu"].signature and "tok:13a" in scores["bleu"].signature


def test_alignment_error_by_hand():
    found = [[(0, 0), (1, 1), (2, 2)], [(0, 0)]]
    wanted = [({(0, 0), (2, 1)}, {(0, 0), (2, 1), (1, 1)}), ({(0, 0)}, {(0, 0)})]
    assert alignment_errors(found, wanted, Resampler(np.arange(2)))[0] == pytest.approx(1 - (2 + 3) / (4 + 3))


def test_a_word_that_moves_has_not_changed():
    assert changed("abcd", "dabc").tolist() == [False] * 4
    assert changed("axay", "axby").tolist() == [False, False, True, False]
    assert changed("ab", "").tolist() == [True, True]


@pytest.mark.parametrize(("shift", "count", "verdict"), [(0, 60, "pass"), (1, 60, "fail"), (0, 10, "inconclusive")])
def test_true_links_pass_and_shifted_ones_fail(shift, count, verdict):
    def translate(sentences):
        return [
            Translation(s, [w.upper() for w in s[::-1]], [((-1 - t + shift) % len(s), t) for t in range(len(s))])
            for s in sentences
        ]

    found = translate([text.split() for text in pairs(count).eo])
    result = link_test(found, translate, Resampler(np.arange(count)), 0)
    assert judge_links(result["effect"], count)[0] == verdict
    assert shift or result["over_diagonal"]["value"] > 0.5


def test_the_audit_scores_only_unlearnt_rows(model, tmp_path, said):
    frame = pairs(1000)[:400]
    gold = str(write_lines(tmp_path / "gold", frame.links))
    content, page = audited(frame, {"toy": model, "<again>": model}, alignments=gold)
    assert 50 < content["rows"] < 110 and f"Leaving out {400 - content['rows']} pairs" in " ".join(said)
    entry = json.loads(json.dumps(content, allow_nan=False))["explanations"]["toy"]
    assert entry["bleu"]["value"] == pytest.approx(100) and entry["aer"] == {"value": 0, "low": 0, "high": 0}
    assert entry["controls"]["diagonal"]["aer"]["low"] > 0.5
    assert entry["verdicts"] == {"links": "pass"}
    assert content["explanations"]["<again>"]["minus_first"]["bleu"]["high"] == 0
    assert "&lt;again&gt;" in page and "<again>" not in page


def test_a_held_out_file_and_the_default_aligner(model, tmp_path):
    fresh = pairs(40, seed=3)
    fresh["en"] = fresh.en.str.replace(WORDS["vidas"], "spots")
    files = {"test": write_lines(tmp_path / "eo", fresh.eo), "test_target": write_lines(tmp_path / "en", fresh.en)}
    content, _ = audited(pairs(300), {"toy": model}, **files)
    entry = content["explanations"]["toy"]
    assert 30 < content["rows"] <= 40 and content["reference_links"] == "fast_align, learnt from 340 pairs"
    assert 60 < entry["bleu"]["value"] < 99 and entry["aer"]["value"] < 0.15


def test_a_model_without_memory_needs_a_split(model, tmp_path):
    models, frame = {"toy": replace(model, fingerprints=None)}, pairs(8).assign(part=["train"] * 5 + ["test"] * 3)
    with pytest.raises(InputError, match="--split or --test"):
        audited(frame, models)
    gold = str(write_lines(tmp_path / "gold", frame.links[5:]))
    content, _ = audited(frame, models, split="part", alignments=gold)
    assert content["rows"] == 3 and content["explanations"]["toy"]["verdicts"] == {"links": "inconclusive"}


def test_data_that_was_all_learnt_is_refused(model):
    frame = pairs(20)
    fitted = tellwhy.fit(frame, method="osnmt", text="eo", target="en", network="tiny", epochs=1, holdout=0)
    with pytest.raises(InputError, match="no held-out pair"):
        audited(frame, {"toy": model, "other": fitted})
