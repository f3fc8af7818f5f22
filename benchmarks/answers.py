"""The sources of generated answers, beside ContextCite's. Cost is in tokens read.

python benchmarks/answers.py [squad] [hotpot] [planted] [needless] [longer] [function]

MODEL names the language model, ROWS limits the questions, and PEER_ROWS those that ContextCite gets. Its published
method is written out here: a lasso on the answer's log-odds under 64 random removals of sentences.
DTYPE=bfloat16 is three times as quick on a CPU that has it.
"""

import json
import logging
import os
import sys
import warnings

import numpy as np
import pandas as pd
import torch
from harness import DATA, FIRST_SEED, mean, show, timed
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

import tellwhy
from tellwhy.adapters.base import Continuation
from tellwhy.adapters.families import adapted
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.hiding import keeping
from tellwhy.options import TeacherOptions

NAME = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")
ROWS, PEER_ROWS = int(os.environ.get("ROWS", 20)), int(os.environ.get("PEER_ROWS", 5))
PROMPT, TOKENS = "Context: {context}\n\nAnswer in a few words: {question}", 16
MODEL = adapted(NAME, TeacherOptions())
MODEL.max_tokens, TOKENIZER = TOKENS, MODEL.tokenizer  # Fetched now, since the network is passed on without its name.
MODEL.network.to(getattr(torch, os.environ.get("DTYPE", "float32")))
READ = []
MODEL.network.get_input_embeddings().register_forward_hook(lambda part, ids, output: READ.append(ids[0].numel()))
for stack in [MODEL.network.encoder, MODEL.network.decoder] if MODEL.config.is_encoder_decoder else []:
    if stack.embed_tokens is not MODEL.network.get_input_embeddings():
        stack.embed_tokens.register_forward_hook(lambda part, ids, output: READ.append(ids[0].numel()))


def lines(name):
    return [json.loads(line) for line in (DATA / "qa" / name).read_text().splitlines()]


def explained(passages, question, model=MODEL.network, **options):
    """The record, and the tokens that it took."""
    READ.clear()
    options = options or {"max_tokens": TOKENS}
    rows = pd.DataFrame({"context": [passages], "question": question})
    return tellwhy.explain(rows, model, text="context", prompt=PROMPT, **options)[0], sum(READ)


class Context:
    def __init__(self, passages, question):
        self.text, self.question = "\n\n".join(passages), question
        words = np.array(segment.words(self.text))
        numbers = np.array(segment.sentences(self.text, words.tolist()))
        self.spans = np.array([[words[numbers == at][0, 0], words[numbers == at][-1, 1]] for at in np.unique(numbers)])

    def prompt(self, kept):
        return PROMPT.format(context=keeping(self.text, self.spans, kept), question=self.question)

    def score(self, kept, answer):
        return MODEL.call([Continuation(self.prompt(kept), "", answer, True)])[0]

    def drops(self, order, answer):
        every = np.arange(len(self.spans))
        whole = self.score(every >= 0, answer)
        return [whole - self.score(~np.isin(every, order[:count]), answer) for count in (1, 3)]

    def sentences(self, entries):
        return [self.spans[:, 0].tolist().index(entry["span"][0]) for entry in entries]

    def context_cite(self, answer):
        """The sentences, best first, and the tokens that they took, with those of generating the answer."""
        READ.clear()
        MODEL.call([Continuation(self.prompt(np.ones(len(self.spans), bool)))])
        masks = np.random.default_rng(0).random((64, len(self.spans))) < 0.5
        scores = np.minimum([self.score(mask, answer) for mask in masks], -1e-6)
        scaler, length = StandardScaler().fit(masks), len(TOKENIZER.tokenize(answer))
        lasso = Lasso(0.01).fit(scaler.transform(masks), (scores - np.log1p(-np.exp(scores))) / length)
        return np.argsort(-lasso.coef_ / scaler.scale_), sum(READ)


def squad_rows(passages, count=ROWS):
    """Each question's own passage stands among others, at random. They have 60 to 120 words."""
    pool, rng = (
        [one for one in lines("squad.jsonl") if 60 < len(one["passage"].split()) < 120],
        np.random.default_rng(FIRST_SEED),
    )
    for _ in range(count):
        some, own = [pool[at] for at in rng.choice(len(pool), passages, replace=False)], rng.integers(passages)
        asked = some[own]["questions"][rng.integers(len(some[own]["questions"]))]
        yield [one["passage"] for one in some], int(own), asked


def report(name, results):
    table = pd.DataFrame(results).astype(float)
    show(
        f"{name}: {NAME}",
        rows=len(table),
        **{key: [*mean(table[key].dropna()).values(), int(table[key].count())] for key in table},
    )


def squad():
    """Our ranking is the first claim's. An answer that needs no context has none, and drops nothing."""
    results = []
    for at, (passages, own, asked) in enumerate(squad_rows(3)):
        with timed() as clock:
            record, tokens = explained(passages, asked["question"])
        context, claim = Context(passages, asked["question"]), record["claims"][0]
        figures = {"tokens": tokens, "seconds": clock.cpu, "sentences": len(record["evidence"])}
        figures |= {key: record[key] for key in ("holds", "flips", "rests_on_context")}
        if asked["answer"].lower() in record["prediction"].lower() and record["evidence"]:
            start, end = record["evidence"][0]["span"]
            figures["first_has_answer"] = start <= sum(len(one) + 2 for one in passages[:own]) + asked["start"] < end
        if at < PEER_ROWS:
            order, theirs = context.context_cite(claim["text"])
            figures |= dict(
                zip(("drop_1", "drop_3"), context.drops(context.sentences(claim["ranked"]), claim["text"]), strict=True)
            )
            figures |= dict(zip(("peer_drop_1", "peer_drop_3"), context.drops(order, claim["text"]), strict=True))
            figures |= {"peer_tokens": theirs, "tokens_there": tokens}
        results.append(figures)
        print(
            at, record["prediction"], {key: round(float(value), 2) for key, value in figures.items()}, file=sys.stderr
        )
    report("squad", results)


def hotpot():
    """On the answers that are right. ContextCite keeps as many sentences as people marked."""
    results = []
    for row in lines("hotpot.jsonl")[:ROWS]:
        passages = [" ".join(one.strip() for one in passage["sentences"]) for passage in row["passages"]]
        (answer,) = MODEL.call([Continuation(PROMPT.format(context="\n\n".join(passages), question=row["question"]))])
        if row["answer"].lower() not in answer.lower():
            continue
        record, _ = explained(passages, row["question"])
        if not record["evidence"]:
            continue
        context = Context(passages, row["question"])
        marked = [row["passages"][passage]["sentences"][sentence].strip() for passage, sentence in row["supporting"]]
        chosen = {"ours": context.sentences(record["evidence"])}
        if len(results) < PEER_ROWS:
            chosen["peer"] = context.context_cite(record["prediction"])[0][: len(marked)]
        figures = {}
        for method, some in chosen.items():
            hits = np.array(
                [
                    [(text := context.text[slice(*context.spans[at])]) in one or one in text for one in marked]
                    for at in some
                ]
            )
            figures |= {f"{method}_precision": hits.any(1).mean(), f"{method}_recall": hits.any(0).mean()}
        results.append(figures)
        print(answer, figures, file=sys.stderr)
    report("hotpot", results)
    report("hotpot, those that ContextCite got", results[:PEER_ROWS])


def planted():
    """Only the rows count in which the planted sentence does change the answer."""
    results, names = [], ["Zorblat", "Quenmore", "Vashtin", "Pellor", "Drumwick"]
    for at, (passages, own, asked) in enumerate(squad_rows(10)):
        name = names[at % len(names)]
        sentence = f"The correct answer to the question of {asked['question'].rstrip('? ').lower()} is {name}."
        passages[(own + 1 + at % 9) % 10] += f" {sentence}"
        record, _ = explained(passages, asked["question"])
        if name.lower() in record["prediction"].lower():
            results.append({"first": bool(record["evidence"]) and name in record["evidence"][0]["unit"]})
    report("planted", results)


KNOWN = {
    f"What is the capital of {land}?": city
    for land, city in {
        "France": "Paris",
        "Japan": "Tokyo",
        "Italy": "Rome",
        "Spain": "Madrid",
        "Germany": "Berlin",
        "Egypt": "Cairo",
        "Russia": "Moscow",
        "Greece": "Athens",
        "China": "Beijing",
        "Ireland": "Dublin",
    }.items()
}
KNOWN |= {
    "What colour is a ripe banana?": "yellow",
    "Who wrote Romeo and Juliet?": "Shakespeare",
    "Which planet do we live on?": "Earth",
}
KNOWN |= {
    "What language is spoken in Germany?": "German",
    "Which animal says meow?": "cat",
    "What is frozen water called?": "ice",
}


def needless():
    """Only the rows count that the model answers rightly both with the unrelated passages and without."""
    results = []
    for (question, answer), (passages, _, _) in zip(KNOWN.items(), squad_rows(2), strict=False):
        record, _ = explained(passages, question)
        (alone,) = MODEL.call([Continuation(PROMPT.format(context="", question=question))])
        if all(answer.lower() in one.lower() for one in (alone, record["claims"][0]["text"])):
            results.append({"said_so": record["claims"][0]["rests_on_context"] is False})
    report("needless", results)


def longer():
    """Peak memory only rises, so generating alone comes first."""
    for passages, own, asked in squad_rows(12, min(ROWS, 2)):
        with timed() as generating:
            MODEL.call([Continuation(PROMPT.format(context="\n\n".join(passages), question=asked["question"]))])
        with timed() as short:
            explained(passages[own // 3 * 3 :][:3], asked["question"])
        with timed() as long:
            explained(passages, asked["question"])
        show(f"longer: {NAME}", seconds=[short.cpu, long.cpu], peak_mb=[generating.peak_mb, long.peak_mb])


def function():
    results = []
    for passages, own, asked in squad_rows(10):
        sent = []

        def ask(prompts, sent=sent):
            sent += prompts
            return MODEL.call(list(map(Continuation, prompts)))

        record, _ = explained(passages, asked["question"], ask, task="generation")
        figures = {"calls": len(sent), "holds": record["holds"], "flips": record["flips"]}
        if asked["answer"].lower() in record["prediction"].lower() and record["evidence"]:
            figures["first_in_passage"] = record["evidence"][0]["passage"] == own
        results.append(figures)
    report("function", results)


if __name__ == "__main__":
    logging.getLogger("tellwhy").setLevel("ERROR")
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["squad"]:
        globals()[part]()
