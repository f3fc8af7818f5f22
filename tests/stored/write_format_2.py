"""Writes ``format-2``: a model for each setting that the format added, with its answers. Run it from ``tests``."""

import json
import lzma
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, ".")

import torch
import transformers
from samples import customers, squares

import tellwhy

FOLDER = Path(__file__).parent / "format-2"
TABLE = (customers(100), "churn"), customers(4, seed=9)
MODELS = {
    "linear": (*TABLE, {"network": "linear"}),
    "wide": (*TABLE, {"network": "wide"}),
    "glance": (squares(40, 8), squares(4, 8, seed=9)[0], {"glance": 2, "grid": 4}),
    "frozen": (squares(40, 8), squares(4, 8, seed=9)[0], {"pretrained": tempfile.mkdtemp(), "size": 8}),
}

TINY = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=8, patch_size=2)
transformers.Dinov2Model(TINY).save_pretrained(MODELS["frozen"][2]["pretrained"])
FOLDER.mkdir()
answers = {}
for name, (data, rows, options) in MODELS.items():
    model = tellwhy.fit(*data, keep=2, epochs=1, **options)
    model.modality.settings = model.settings.model_copy(update={"pretrained": options.get("pretrained") and "tiny"})
    for weights in model.explainer.parameters():  # So that the file is small, large tensors repeat their first values.
        weights.data = weights.flatten()[torch.arange(weights.numel()) % 251].view_as(weights)
    model.save(path := FOLDER / f"{name}.tellwhy.xz")
    model = tellwhy.load(path)
    path.write_bytes(lzma.compress(path.read_bytes()))
    answers[name] = list(model.explain(rows))
(FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
