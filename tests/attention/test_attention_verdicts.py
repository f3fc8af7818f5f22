"""The attention tests from end to end, on models whose answer is known."""

import copy
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from tellwhy.audits.checks.attention import answer
from tellwhy.audits.checks.attention.check import AttentionTests, examine
from tellwhy.audits.checks.attention.external import read_attention
from tellwhy.audits.context import AuditContext
from tellwhy.core.errors import InputError
from tellwhy.core.intervals import Resampler
from tellwhy.data.tables import from_frame
from tellwhy.fitted.base.objective import Schedule
from tellwhy.fitted.base.rows import Rows
from tellwhy.fitted.base.tasks import Task
from tellwhy.fitted.networks.text.units import TensorWords
from tellwhy.fitted.training.loop import Trainer
from tellwhy.fitted.training.plan import Plan, TrainingContext
from tellwhy.modalities.text.encoder import TextEncoder
from tellwhy.options.methods import AttentionAuditOptions
from tellwhy.reports.render import render

WORDS = ["bad", "good", "the", "film", "was", "a", "plot", "and", "of", "it"]
VOCABULARY = {word: number for number, word in enumerate(WORDS, 1)}


def context_of(count=40, extra=(), epochs=1):
    """Each text has one word that gives its label."""
    rng = np.random.default_rng(0)
    labels = np.arange(count + 96) % 2
    texts = [" ".join(rng.permutation([WORDS[label], *rng.choice(WORDS[2:], 5 + rng.integers(3))])) for label in labels]
    inputs = TextEncoder(column="text").encode(from_frame(pd.DataFrame({"text": [*texts, *extra]})))
    y = torch.eye(2)[[*labels, *[0] * len(extra)]]
    train, val, held = (Rows(inputs, part, y[part]) for part in np.split(np.arange(len(y)), [64, 96]))
    loop = Trainer(device="cpu", overrides={"epochs": epochs, "lr": 0.1})
    training = TrainingContext(train, val, loop, Plan(*[Schedule(1, 32, 0.1)] * 4, "score"))
    return AuditContext(
        training, held, TensorWords(), Task(2), SimpleNamespace(resampler=Resampler(np.arange(len(held))))
    )


def run(model, context=None, **options):
    context, options = context or context_of(), AttentionAuditOptions.of(options)
    weights, subject = read_attention(model, context, options)
    findings, exhibits = examine(subject, context.resampler, options)
    json.dumps(findings.figures, allow_nan=False)
    return weights, findings.figures["attention"], SimpleNamespace(**vars(findings), exhibits=exhibits)


def drawn(findings, name="mine"):
    check = AttentionTests(SimpleNamespace(context=SimpleNamespace(resampler=None)))
    check.exhibits[name] = findings.exhibits
    return render("audits/checks/attention/check.html", check=check, entries={name: findings.figures | vars(findings)})


def documented_reader():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "papers.md").read_text(encoding="utf-8")
    names = {"torch": torch, "re": re}
    exec(re.search(r"```python\n(class Reader.*?)```", page, re.DOTALL)[1], names)
    return names["Reader"]


Reader = documented_reader()


class Honest(Reader):
    """It looks at the telling word, and only that word's state knows the label."""

    def __init__(self, looks_at=("bad", "good")):
        super().__init__(VOCABULARY)
        with torch.no_grad():
            for parameter in self.parameters():
                parameter.zero_()
            self.vectors.weight[1:3, 0] = torch.tensor([-3.0, 3.0])
            self.vectors.weight[[VOCABULARY[word] for word in looks_at], 1] = 3
            self.score.weight[0, 1], self.out.weight[1, 0] = 6, 3


class Ignoring(Honest):
    """The same attention, which plays no part."""

    def decode(self, states, attention):
        return self.out(states.sum(1))


class Smearing(Honest):
    """Every state knows the label, and the attention goes to a word that says nothing."""

    def __init__(self):
        super().__init__(looks_at=["the"])

    def encode(self, embedded, mask):
        states = embedded.tanh()
        return torch.cat([states[..., :1].sum(1, keepdim=True).expand_as(states[..., :1]), states[..., 1:]], -1)


def test_attention_that_alone_carries_the_signal_passes():
    context, model = context_of(), Honest().train()
    weights, figures, findings = run(model, context)
    assert findings.verdicts == {"attention": "pass"} and findings.reasons["attention"].startswith("Yes")
    assert figures["same_top"]["low"] == 1 and figures["adversarial_jsd"]["high"] < 0.05
    texts = [context.held.inputs.original(row).split() for row in context.held.index]
    assert {text[top] for text, top in zip(texts, weights.argmax(1), strict=True)} == {"good", "bad"}
    assert model.training and all(parameter.grad is None for parameter in model.parameters())


def test_a_model_that_ignores_its_attention_fails_though_the_weights_look_right():
    _, figures, findings = run(Ignoring())
    assert findings.verdicts == {"attention": "fail"} and findings.reasons["attention"].startswith("No: shuffling")
    assert figures["checks"] == {"ranking": "pass", "permutation": "fail", "adversary": "fail"}
    assert figures["permuted_tvd"]["high"] == 0
    example = findings.exhibits.example
    assert example["predictions"][0] == example["predictions"][1] and example["jsd"] > 0.6


def test_the_page_gives_the_answer_and_keeps_a_users_text_as_text():
    findings = run(Ignoring(), context_of(0, extra=["<script>a the good it of a", "<script>a the bad it of a"] * 20))[2]
    page = drawn(findings, "<b>")
    assert findings.reasons["attention"] in page and page.count("<svg") == 3 and "<code>--retrain</code>" in page
    assert page.count("&lt;script&gt;a") == 2 and "<script>" not in page and "<b>" not in page


def test_attention_on_the_wrong_word_fails():
    _, figures, _ = run(Smearing())
    assert set(figures["checks"].values()) == {"fail"}


@pytest.mark.slow
def test_empty_and_one_word_texts_are_counted_and_move_no_mean():
    _, plain, _ = run(Honest())
    weights, figures, _ = run(Honest(), context_of(extra=["", "bad", "it " * 70 + "bad"]))
    assert figures["undefined"] == {"tau_gradient": 2, "tau_loo": 2, "tau_gradient_loo": 2, "same_top": 3}
    assert figures["partly_deleted"] == 1 and figures["same_top"]["value"] == plain["same_top"]["value"]
    assert weights.sum(1)[-3:].tolist() == pytest.approx([0, 1, 1], abs=1e-5)


def test_too_few_texts_and_constant_predictions_decide_nothing():
    assert "too few" in run(Ignoring(), attention_rows=5)[2].reasons["attention"]
    model = Honest()
    nn.init.zeros_(model.out.weight)
    findings = run(model)[2]
    assert findings.verdicts == {"attention": "inconclusive"} and "almost the same" in findings.reasons["attention"]


def test_retraining_is_opt_in_and_says_its_cost_first(said):
    assert run(Honest())[1]["retrained"] is None
    assert any("--retrain would add" in line and "18 models" in line for line in said)


@pytest.mark.slow
def test_retraining_moves_the_adversary_and_matches_outputs_to_labels(said):
    model = Honest()
    model.out.weight.data = model.out.weight.data.flip(0)
    _, figures, findings = run(model, context_of(epochs=15), retrain=True, retrain_seeds=1, adversary_lambda=[1.0])
    found = figures["retrained"]
    assert findings.verdicts == {"attention": "pass"} and figures["checks"]["trained_adversary"] == "pass"
    assert drawn(findings).count("<svg") == 4 and "Adversary, λ = 1 (chosen)" in drawn(findings)
    assert any("--retrain trains 8 models" in line for line in said)
    assert found["base"]["accuracy"]["value"] == 1 and found["base"]["tvd"]["value"] == 0
    # A point mass is this far from equal weights on six to eight words.
    assert 0.42 < found["uniform"]["jsd"]["value"] < 0.5
    control, adversary = found["adversaries"]
    assert adversary["chosen"] and adversary["jsd"]["low"] > 0.6 and adversary["tvd"]["low"] > control["tvd"]["high"]
    assert found["guides"]["base"]["accuracy"]["value"] == 1 and found["guides"]["adversary"]["lead"]["low"] > 0


def exactly(value):
    return {"value": value, "low": value - 0.001, "high": value + 0.001}


@pytest.mark.parametrize(
    ("control_tvd", "adversary_tvd", "uniform_lead", "verdict"),
    [(0.02, 0.3, 0.1, "pass"), (0.02, 0.03, 0.1, "fail"), (0.2, 0.3, 0.1, "inconclusive"), (0.02, 0.3, 0, "pass")],
)
def test_the_trained_adversary_settles_what_the_search_left_open(control_tvd, adversary_tvd, uniform_lead, verdict):
    def model(tvd, jsd, **more):
        return {"tvd": exactly(tvd), "jsd": exactly(jsd), **more}

    high = {name: exactly(0.9) for name in ("tau_loo", "same_top", "permuted_share", "spread")}
    figures = high | {
        "rows": 99,
        "epsilon": 0.01,
        "swappable": True,
        "adversarial_jsd": exactly(0.6),
        "retrained": None,
    }
    assert answer.answer(figures | {"checks": answer.checks(figures)})[0] == "inconclusive"
    figures["retrained"] = {
        "uniform": {"lead": exactly(uniform_lead)},
        "seeds": [model(0.05, 0.1)],
        "adversaries": [model(control_tvd, 0.1, chosen=False), model(adversary_tvd, 0.6, chosen=True)],
        "guides": {name: {"lead": exactly(0.1)} for name in ("uniform", "adversary")},
    }
    found, sentence = answer.answer(figures | {"checks": answer.checks(figures)})
    assert found == verdict and ("need attention at all" in sentence) == (uniform_lead == 0)


@pytest.mark.parametrize(
    ("step", "broken", "message"),
    [
        ("tokenize", lambda self, text: text.split(), r"\(id, start, end\)"),
        ("embed", lambda self, ids: ids, r"embed gave shape .* \[texts, tokens, size\]"),
        ("encode", lambda self, embedded: embedded, "encode failed: TypeError"),
        ("attend", lambda self, states, mask: mask.float(), "sum to 1"),
        ("decode", lambda self, states, attention: attention[:, :3], "3 classes, and the target has 2"),
    ],
)
def test_a_faulty_model_is_told_which_step_is_wrong(step, broken, message):
    with pytest.raises(InputError, match=message):
        run(type("Faulty", (Honest,), {step: broken})())


def test_something_else_is_refused():
    with pytest.raises(InputError, match="given a Linear"):
        run(nn.Linear(1, 1))


def tiny_classifier(kind):
    """Random weights, and a tokenizer that splits "good" in two."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    pieces = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "go", "##od", *(word for word in WORDS if word != "good")]
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({piece: i for i, piece in enumerate(pieces)}))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if kind != "gpt2":
        backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 16}
    inner = {"distilbert": "hidden_dim", "gpt2": "n_inner"}.get(kind, "intermediate_size")
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(pieces), pad_token_id=1, initializer_range=0.5, **sizes, **{inner: 8}
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config, attn_implementation="eager")
    return model.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "gpt2"])
def test_a_hugging_face_classifier_shows_its_last_layers_mean_head(kind, said):
    model, tokenizer = tiny_classifier(kind)
    before, context = copy.deepcopy(model.state_dict()), context_of(6, extra=["", "it " * 20])
    weights, figures, findings = run((model, tokenizer), context)
    assert figures["swappable"] == (kind != "gpt2") == (figures["adversarial_jsd"] is not None)
    assert "Layer 2 of 2" in figures["about"] and "mean of its 2 heads" in figures["about"]
    assert any("1 texts are longer" in line for line in said) and weights[-1, -1] == 0
    for row, shown in zip(context.held.index[:6], weights, strict=False):
        tokens = tokenizer(context.held.inputs.original(row), return_tensors="pt")
        heads = model(tokens["input_ids"], output_attentions=True).attentions[-1][0, :, -1 if kind == "gpt2" else 0]
        expected = pd.Series(heads.mean(0).detach()).groupby(pd.Series(tokens.word_ids())).sum()
        assert shown[: len(expected)].tolist() == pytest.approx((expected / expected.sum()).tolist(), abs=1e-5)
    assert drawn(findings).count("<svg") == (1 if kind == "gpt2" else 3)
    if example := findings.exhibits.example:
        assert "" not in example["tokens"] and np.ptp(example["predictions"]) <= 0.01 + 1e-6
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_a_classifier_is_read_from_a_folder(tmp_path):
    model, tokenizer = tiny_classifier("bert")
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "tuned")
    weights, figures, _ = run(tmp_path / "tuned", context_of(3))
    assert " of tuned," in figures["about"] and torch.allclose(weights, run((model, tokenizer), context_of(3))[0])
    with pytest.raises(InputError, match="no model folder"):
        run(tmp_path / "absent")
