"""Writes ``release-1``. Run it with that release first on the path, and the tests' folder after it.

A file holds the release's own bytes, compressed. So that each is small, large tensors repeat their first values.
"""

import contextlib
import json
import lzma
import string
import tempfile
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import release
import tokenizers
import torch
import transformers
from release import STORED, colour, table, texts
from safetensors import safe_open
from samples import squares
from toy_language import pairs, write_lines

import tellwhy

SELECTING = ["realx", "l2x", "invase", "basex"]
FUNCTIONS = ["fit", "load", "audit", "compare", "stability", "info", "export", "demo"]
FUNCTIONS += ["study.new", "study.serve", "study.results", "EvidenceClassifier", "EvidenceRegressor"]
MEMBERS = {
    "Model": ["predict", "predict_proba", "explain", "explain_in_pieces", "save", "for_target"],
    "Explanations": ["to_frame", "summary", "save"],
    "Audit": ["save"],
    "EvidenceClassifier": ["fit", "predict", "predict_proba", "explain"],
    "EvidenceRegressor": ["fit", "predict", "explain"],
}
PERIOD = 251


def keep(name, content, folder=STORED):
    (folder / f"{name}.xz").write_bytes(lzma.compress(content, preset=9))


def keep_json(name, value, folder=STORED):
    """A line for each entry."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in value.items())
    (folder / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


@torch.no_grad()
def repeat_weights(model):
    networks = [head.explainer for head in model.heads] if hasattr(model, "heads") else [model.decoder.network]
    for tensor in (tensor for network in networks for tensor in network.state_dict().values()):
        if tensor.is_floating_point():
            values = tensor.flatten().bfloat16().to(tensor.dtype)
            if tensor.dim() > 1 and len(values) > 1000 and (values != 0).float().mean() > 0.5:
                values = values[torch.arange(len(values)) % PERIOD]
            tensor.copy_(values.view(tensor.shape))
    return model


@torch.no_grad()
def renew_batch_statistics(model, inputs, units):
    """With those of the weights as they were, a convolutional network would answer alike for every picture."""
    x = inputs.read(np.arange(16))
    torch.manual_seed(0)
    for network in model.explainer.children() if model.settings.method != "senn" else ():
        for _ in range(50 * hasattr(network, "read")):
            network.train()(x, (torch.rand(16, units) < 0.2).float())
    model.explainer.eval()


def tiny_bert():
    special = {
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "mask_token": "[M]",
    }
    pieces = [*special.values(), *(start + letter for letter in string.ascii_lowercase for start in ("", "##"))]
    splitter = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]")
    )
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    splitter.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=64, **sizes)
    transformers.BertModel(config).save_pretrained("bert")
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **special).save_pretrained("bert")


def fits():
    """For each model, the data and the options of its fit."""
    churn, mood, rng = (
        {"target": "churn", "ignore": "tier"},
        {"text": "text", "target": "mood"},
        np.random.default_rng(0),
    )
    two, spend = {"keep": 2}, lambda rows: 1 / (1 + np.exp((50 - rows["spend"]) / 7))
    for method in ["stepwise", *SELECTING, "senn"]:
        size = {} if method == "senn" else two
        yield f"table-{method}", [table()], churn | size | {"method": method}
        yield f"image-{method}", squares(60), {"method": method, "grid": 4} | (size or {"prototypes": True})
    yield "table-regression", [table()], two | {"target": "spend", "ignore": "tier"}
    yield "table-classes", [table()], {"target": "tier", "method": "senn"}
    yield "table-targets", [table()], two | {"target": ["churn", "tier"]}
    yield "table-threshold", [table()], churn | {"method": "realx", "keep_mean": 2, "threshold": 0.3}
    yield "table-teacher", [table(), spend], two | {"ignore": ["churn", "tier"]}
    yield "table-own-networks", [table()], churn | two | {"method": "realx", "networks": release.own_networks()}
    for method in ("stepwise", "realx"):
        yield f"pixels-{method}", squares(60, 8), two | {"method": method}
    yield "colour-conv", colour(), two | {"method": "l2x", "grid": "2x4"}
    for network in ("resnet18", "densenet121"):
        yield f"image-{network}", squares(40), two | {"method": "l2x", "network": network, "size": 32, "grid": 4}
    for method in [*SELECTING, "rationale", "hardkuma"]:
        yield f"text-{method}", [texts()], mood | two | {"method": method}
    for method in ("rationale", "hardkuma"):
        yield f"text-{method}-dependent", [texts()], mood | two | {"method": method, "generator": "dependent"}
    for network in ("lstm", "rcnn"):
        yield f"text-{network}", [texts()], mood | two | {"network": network}
    words = ["the", "film", "superb", "awful", "plot"]
    write_lines(Path("vectors.txt"), [" ".join([word, *map(str, rng.normal(size=6).round(2))]) for word in words])
    tiny_bert()
    yield "text-vector-file", [texts()], mood | two | {"vectors": "vectors.txt"}
    yield "text-vector-table", [texts()], mood | two | {"vectors": "bert"}
    yield "text-transformer", [texts()], mood | two | {"pretrained": "bert"}
    yield "text-sentences", [texts()], mood | {"keep": 1, "unit": "sentences"}
    ranking = mood | {"task": "retrieval", "query": "query", "holdout": 0}
    yield "text-retrieval", [texts()], ranking | two
    yield "text-senn", [texts()], mood | {"method": "senn", "prototypes": True}
    attention = {"method": "attention", "state_size": 8}
    yield "text-attention", [texts()], mood | attention
    yield "text-attention-conv", [texts()], mood | attention | {"encoder": "conv", "scoring": "dot"}
    yield "text-attention-tokenwise", [texts()], mood | attention | {"encoder": "tokenwise", "keep": "60%"}
    yield "text-attention-query", [texts()], ranking | attention
    write_lines(Path("links.txt"), pairs(200)["links"])
    languages = {"method": "osnmt", "text": "eo", "target": "en", "network": "tiny", "alignments": "links.txt"}
    yield "translation-osnmt", [pairs(200)], languages | {"pieces": 90}
    yield "translation-plain-text", [pairs(200)], languages | {"pieces": 90, "plain_text": True}


def estimators():
    rows = table().drop(columns=["churn", "tier"])
    for method in ["stepwise", "realx", "l2x", "senn"]:
        yield method, tellwhy.EvidenceClassifier(method=method, keep=2, epochs=3).fit(rows, table()["churn"])
    yield "regressor", tellwhy.EvidenceRegressor(keep=2, epochs=3).fit(rows.drop(columns="spend"), rows["spend"])


def surface(added=(), added_commands=()):
    def named(name):
        value = tellwhy
        for part in name.split("."):
            value = getattr(value, part)
        return value

    callables = [*FUNCTIONS, *(f"{owner}.{member}" for owner, members in MEMBERS.items() for member in members)]
    tellwhy.fit(table(), target="churn", epochs=1).save("plain.tellwhy")
    with safe_open("plain.tellwhy", "pt") as file:
        settings = json.loads(file.metadata()["tellwhy"].partition(" ")[2])["settings"]
    return {
        "names": sorted(tellwhy.__all__),
        "parameters": {name: release.parameters(named(name)) for name in [*callables, *added]},
        "flags": {command: release.flags(command) for command in [*release.COMMANDS, *added_commands]},
        "settings": settings,
    }


def main():
    STORED.mkdir()
    models, saved = {}, {}
    for name, data, options in fits():
        with mock.patch("tellwhy.data.text.pretrained.location", str):  # No stored name is an absolute path.
            model = repeat_weights(tellwhy.fit(*data, epochs=3, **options))
        if isinstance(data[0], np.ndarray):
            renew_batch_statistics(
                model, model.kit.encoder.encode(next(model._sources(data[0]))), model.kit.units.count
            )
        model.save("model")
        keep(f"{name}.tellwhy", Path("model").read_bytes())
        models[name] = release.answers(name, Path())
    for name, estimator in estimators():
        repeat_weights(estimator.model_)
        joblib.dump(estimator, "estimator")
        keep(f"{name}.joblib", Path("estimator").read_bytes())
        saved[name] = release.estimator_answers(estimator)
    keep_json("models", models)
    keep_json("estimators", saved)
    keep_json("exports", {name: make(Path(tempfile.mkdtemp(dir="."))) for name, make in release.EXPORTS.items()})
    keys = {
        name: sorted(release.paths(make(Path(tempfile.mkdtemp(dir="."))))) for name, make in release.OUTPUTS.items()
    }
    keep_json("keys", keys)
    keep_json("surface", surface())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
