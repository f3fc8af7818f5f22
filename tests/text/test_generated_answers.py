"""The sources of generated answers, for functions and for Hugging Face language models."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from browser import browser, visit  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st

import tellwhy
from tellwhy import InputError
from tellwhy.adapters.base import Continuation
from tellwhy.adapters.families import adapted
from tellwhy.cli.commands import main
from tellwhy.direct.answers import gives, sentences_of
from tellwhy.options import TeacherOptions

PASSAGES = [
    " ".join(f"Town {town} has {kind} number {town}." for kind in ("a park", "a mill", "a pond", "a hall"))
    for town in range(10)
]
DESIGNED, OPENED, BORN = "Marta Quill designed the bridge.", "The bridge opened in 1931.", "She grew up by a fjord."


def frame(question="Who designed the bridge?", **added):
    passages = [f"{one} {added[f'p{at}']}" if f"p{at}" in added else one for at, one in enumerate(PASSAGES)]
    return pd.DataFrame({"context": [passages], "question": [question]})


def service(rule, sent=None):
    def ask(prompts):
        (sent if sent is not None else []).extend(prompts)
        return list(map(rule, prompts))

    return ask


def designer(prompt):
    return "It was Marta Quill." if "Quill" in prompt else "I do not know."


def explained(rows, rule, sent=None, **options):
    return tellwhy.explain(rows, service(rule, sent), **{"text": "context", "task": "generation"} | options)


def units(record):
    return [entry["unit"] for entry in record["evidence"]]


def test_the_source_is_found_among_ten_passages_and_the_question_is_never_hidden():
    sent, rows = [], frame(p6=DESIGNED)
    (record,) = explained(rows, designer, sent, prompt='Reply as {"name": 1}.\n{context}\nQ: {question}')
    (entry,) = record["evidence"]
    assert (entry["unit"], entry["passage"], record["holds"], record["flips"]) == (DESIGNED, 6, 1, 1)
    assert "\n\n".join(rows["context"][0])[slice(*entry["span"])] == DESIGNED
    assert all(
        one.startswith('Reply as {"name": 1}.\n') and one.endswith("\nQ: Who designed the bridge?") for one in sent
    )
    assert len(sent) == len(set(sent)) + 1 <= 6


def test_two_passages_that_each_suffice_are_both_shown():
    (record,) = explained(frame(p1=DESIGNED, p8="It is by Quill, they say."), designer)
    assert [(one["passage"], one["source"]) for one in record["claims"][0]["evidence"]] == [(1, 1), (8, 2)]
    assert record["flips"] == 1 and "and also, by itself, on" in record["sentence"]


@pytest.mark.parametrize("place", [0, 4, 9])
def test_two_that_are_needed_together_are_both_kept_within_25_calls_though_one_shares_no_word(place):
    sent = []
    rows = frame("Is the designer of the bridge Norwegian?", p3=DESIGNED, **{f"p{place}": BORN})
    (record,) = explained(rows, lambda prompt: "Yes." if "Quill" in prompt and "fjord" in prompt else "No.", sent)
    assert (sorted(units(record)), record["holds"], record["flips"]) == ([DESIGNED, BORN], 1, 1)
    assert len(sent) <= 25 and "together" in record["sentence"]


def test_an_answer_that_needs_no_context_gets_no_source():
    (record,) = explained(
        frame("What is the capital of France?", p2="Paris is the capital of France."), lambda _: "Paris."
    )
    assert (record["evidence"], record["rests_on_context"], record["held"]) == ([], False, True)
    assert "does not rest on the context: with no context at all, the model says “Paris”" in record["sentence"]


def report(prompt):
    facts = ["Marta Quill designed it."] * ("Quill" in prompt) + ["It opened in 1931."] * ("1931" in prompt)
    return " ".join([*facts, "Bridges cross <b>rivers</b>."])


def test_each_sentence_of_an_answer_has_its_own_evidence():
    (record,) = explained(frame("Tell me of the bridge.", p2=DESIGNED, p7=OPENED), report)
    assert [(units(one), one["rests_on_context"]) for one in record["claims"]] == [
        ([DESIGNED], True),
        ([OPENED], True),
        ([], False),
    ]
    assert [record["prediction"][slice(*one["span"])] for one in record["claims"]] == [
        one["text"] for one in record["claims"]
    ]


def test_choosing_a_sentence_of_the_answer_marks_its_sources(visit, tmp_path):  # noqa: F811
    explained(frame("Tell me of the bridge.", p2=DESIGNED, p7=OPENED), report).save(tmp_path / "why.html")
    page = visit(tmp_path / "why.html")

    def marked():
        return page.evaluate(
            "[...document.querySelectorAll('.answered mark')].filter(mark => "
            "getComputedStyle(mark).backgroundColor != 'rgba(0, 0, 0, 0)').map(mark => mark.firstChild.textContent)"
        )

    assert marked() == [DESIGNED, OPENED] and "Tell me of the bridge." in page.inner_text(".answered")
    page.click(".claims label:has-text('1931')")
    assert marked() == [OPENED] and page.locator(".finding:visible").count() == 1
    page.click(".claims label:has-text('<b>rivers')")
    assert marked() == [] and "does not rest on the context" in page.inner_text(".finding:visible")
    page.click(".claims button")
    assert marked() == [DESIGNED, OPENED]


def test_a_given_answer_is_explained_and_one_that_the_model_does_not_give_says_so():
    rows = pd.concat([frame(p6=DESIGNED)] * 2).assign(reply=["Marta Quill", "Otto Brunn"])
    right, wrong = explained(rows, designer, answer="reply")
    assert (right["prediction"], units(right)) == ("Marta Quill", [DESIGNED])
    assert (wrong["evidence"], wrong["held"], wrong["claims"][0]["given_by_model"]) == ([], False, False)
    assert "does not give it, even with the whole context" in wrong["sentence"]


def test_the_users_own_comparison_is_used():
    def worded(prompt):
        return "Unknown" if "Quill" not in prompt else "Marta Quill" if "Town" in prompt else "M. Q."

    assert len(units(explained(frame(p6=DESIGNED), worded)[0])) == 2
    assert units(explained(frame(p6=DESIGNED), worded, same_answer=lambda claim, new: claim[0] == new[0])[0]) == [
        DESIGNED
    ]


@pytest.mark.parametrize("calls", [12, 24])
def test_a_long_answer_keeps_to_the_calls_and_claims_only_what_was_checked(calls):
    sent = []
    rule = lambda prompt: " ".join(f"Mill {at} turns." for at in range(10) if f"a mill number {at}" in prompt)  # noqa: E731
    (record,) = explained(frame("Which turn?"), rule, sent, calls=calls)
    assert len(sent) <= calls + 1 and len(record["claims"]) == 10
    for at, claim in enumerate(record["claims"]):
        assert claim["holds"] == (f"Town {at} has a mill number {at}." in units(claim)) or (
            claim["holds"],
            units(claim),
        ) == (None, [])
    assert record["held"] == (calls == 24)


def test_the_command_reads_lists_of_passages_and_writes_every_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.concat([frame(p6=DESIGNED), frame(p0="Nothing.")])
    rows.to_json("rows.jsonl", orient="records", lines=True)
    (tmp_path / "own.py").write_text(
        "def ask(prompts):\n    return ['Quill' if 'Quill' in one else '' for one in prompts]\n"
    )
    command = [
        "explain",
        "rows.jsonl",
        "--teacher",
        "own.py:ask",
        "--text",
        "context",
        "--prompt",
        r"{context}\n{question}",
    ]
    for suffix in "jsonl", "csv", "parquet", "npz", "png", "html":
        assert main([*command, "--out", f"why.{suffix}"]) == 0
    records = [json.loads(line) for line in (tmp_path / "why.jsonl").read_text().splitlines()]
    assert records == list(tellwhy.explain(rows, "own.py:ask", text="context", prompt="{context}\n{question}"))
    rows.to_csv("rows.csv", index=False)
    assert records == list(tellwhy.explain("rows.csv", "own.py:ask", text="context", prompt="{context}\n{question}"))
    assert pd.read_parquet("why.parquet")["passage_1"][0] == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "{question}"}, "exactly once"),
        ({"prompt": "{context} {qestion}"}, "has {qestion}"),
        ({"answer": "reply"}, "no column 'reply'"),
        ({"threshold": 0.5}, "--threshold does not apply"),
        ({"max_tokens": 5}, "--max-tokens does not apply"),
        ({"text": None}, "--text"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        explained(frame().assign(context="A text."), designer, **options)


def test_a_model_that_is_random_or_gives_no_text_is_refused():
    names = iter(["Ann", "Bob"])
    with pytest.raises(InputError, match="temperature"):
        explained(frame(), lambda _: next(names))
    with pytest.raises(InputError, match="one string for each prompt"):
        explained(frame(), lambda _: 0.5)


@pytest.mark.parametrize(
    ("claim", "answer", "question", "same"),
    [
        ("The Panthers gave up 308 points.", "308", "How many points did the Panthers give up? They gave", True),
        ("The Panthers gave up 308 points.", "The Panthers gave up 250 points.", "", False),
        ("According to the context, it is 1,200.", "1200", "", True),
        ("Four.", "There were 4.", "", True),
        ("Paris and London", "Paris", "", False),
        ("Marta Quill", "It was not Marta Quill.", "", False),
        ("It is not safe.", "It is safe.", "", False),
        ("It is not safe.", "It isn't safe.", "", True),
        ("Oslo", "Oslo is older than Bergen.", "Which is older, Oslo or Bergen?", True),
        ("Oslo", "Bergen is older than Oslo.", "Which is older, Oslo or Bergen?", False),
        ("Australia", "Austria", "", False),
        ("-5 degrees", "5 degrees", "", False),
        ("$5", "£5", "", False),
        ("Shares rose 5% and costs fell 3%.", "Costs rose 5% and shares fell 3%.", "", False),
        (
            "The old bridge was designed by the young engineer Reed.",
            "The old bridge was designed by the young engineer Brunel.",
            "",
            False,
        ),
        ("这座桥于一九三一年正式建成通车。", "这座桥于一九三二年正式建成通车。", "", False),
        ("4. Bridges cross water [2].", "1. A bridge crosses water.", "", True),
        ("Yes.", "No.", "", False),
        ("No.", "I do not know.", "", False),
        ("北京", "是北京。", "", True),
    ],
)
def test_the_rule_by_which_answers_are_compared(claim, answer, question, same):
    assert gives(claim, answer, question) == same


def test_a_lists_items_are_claims():
    assert sentences_of("The facts:\n1. It is old\n2. It is 5 m. Go") == [
        "The facts:",
        "\n1. It is old",
        "\n2. It is 5 m.",
        " Go",
    ]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["Ab", "1", ".", "!", " ", "\n\n", "語。"]), max_size=12))
def test_an_answers_sentences_add_up_to_it(pieces):
    assert "".join(sentences_of("".join(pieces))) == "".join(pieces)


@pytest.fixture(scope="module", params=["causal", "encoder-decoder"])
def tiny(request, berts, tmp_path_factory):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("generator")
    tokenizer = transformers.AutoTokenizer.from_pretrained(berts.encoder)
    marks = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": tokenizer.sep_token_id}
    torch.manual_seed(0)
    if request.param == "causal":
        tokenizer.chat_template = "this {{ messages[0]['content'] }} it"
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.LlamaConfig(max_position_embeddings=64, initializer_range=0.5, **sizes, **marks)
        model = transformers.LlamaForCausalLM(config)
    else:
        config = transformers.T5Config(
            d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2, decoder_start_token_id=0, **marks
        )
        model = transformers.T5ForConditionalGeneration(config)
    for part in model, tokenizer:
        part.save_pretrained(folder)
    return str(folder), type(model).from_pretrained(folder, attn_implementation="eager").eval(), tokenizer


PROMPT, CLAIMS = (
    "the film was a story. the cast was quite the scene.",
    ["a story with the cast and the film and a scene.", " it was"],
)


@torch.no_grad()
def in_one_pass(tiny):
    """The answer's log-probabilities and attention, from one plain pass; and the tokens of the first claim."""
    _, model, tokenizer = tiny
    answer = tokenizer("".join(CLAIMS), add_special_tokens=False).input_ids
    if model.config.is_encoder_decoder:
        prompt = tokenizer(PROMPT).input_ids
        output = model(torch.tensor([prompt]), labels=torch.tensor([answer]), output_attentions=True)
        logits, attention = output.logits[0], output.cross_attentions[1][0]
    else:
        prompt = tokenizer(f"this {PROMPT} it", add_special_tokens=False).input_ids
        output = model(torch.tensor([prompt + answer]), output_attentions=True)
        logits, attention = output.logits[0, len(prompt) - 1 : -1], output.attentions[1][0, :, len(prompt) - 1 : -1]
    return (
        logits.log_softmax(1)[range(len(answer)), answer].numpy(),
        attention.numpy(),
        len(tokenizer.tokenize(CLAIMS[0])),
    )


def test_a_claims_log_probability_and_attention_are_those_of_one_plain_pass(tiny):
    adapter, (scores, attention, count) = adapted(tiny[0], TeacherOptions(), "cpu"), in_one_pass(tiny)
    asked = [Continuation(PROMPT, "", CLAIMS[0], True), Continuation(PROMPT, *CLAIMS, True)]
    assert adapter.call(asked) == pytest.approx([scores[:count].sum(), scores[count:].sum()], abs=1e-3)
    first = attention[..., 1 : 1 + len(tiny[2].tokenize(PROMPT[:21]))].sum(2) ** 2
    found = adapter.attention(PROMPT, CLAIMS, np.array([[0, 21], [22, len(PROMPT)]]))
    assert found[:, 0] == pytest.approx([first[:, :count].mean(0).sum(), first[:, count:].mean(0).sum()], abs=1e-4)


def test_by_folder_or_loaded_the_answer_is_the_models_own_and_the_model_is_left_as_it_was(tiny):
    folder, model, tokenizer = tiny
    causal = not model.config.is_encoder_decoder
    ids = torch.tensor([tokenizer(f"this {PROMPT} it" if causal else PROMPT, add_special_tokens=not causal).input_ids])
    own = tokenizer.decode(
        model.generate(ids, max_new_tokens=4, do_sample=False)[0, causal * ids.shape[1] :], skip_special_tokens=True
    )
    loaded = type(model).from_pretrained(folder).train()
    usual = loaded.config._attn_implementation
    for teacher in folder, loaded:
        assert tellwhy.explain([PROMPT], teacher, max_tokens=4)[0]["prediction"] == own.strip()
    assert loaded.training and loaded.config._attn_implementation == usual


def test_a_model_given_with_its_tokenizer_is_told_what_to_give(tiny):
    with pytest.raises(InputError, match=r"model alone.*transformers\.pipeline"):
        tellwhy.explain([PROMPT], tiny[1:])


def test_a_context_that_is_too_long_is_refused_and_only_explain_takes_a_language_model(tiny):
    with pytest.raises(InputError, match=r"row 1: the prompt has .* Nothing is cut"):
        tellwhy.explain([PROMPT, PROMPT * 500], tiny[0], max_tokens=4)
    with pytest.raises(InputError, match="Only explain"):
        tellwhy.overview([f"the film {at}" for at in range(50)], tiny[0])


@pytest.mark.slow
def test_a_real_language_model_cites_the_sentence_that_it_copies():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "model.safetensors")
    except Exception:
        pytest.skip("The model cannot be downloaded.")
    rows = pd.DataFrame({"context": [f"Cats sleep a lot. {DESIGNED} The town has two parks."], "answer": "Marta Quill"})
    (record,) = tellwhy.explain(
        rows, name, text="context", prompt="{context}\n\nWho designed the bridge?", answer="answer"
    )
    assert (units(record), record["holds"], record["flips"]) == ([DESIGNED], 1, 1) and record["evidence"][0][
        "effect"
    ] > 5
