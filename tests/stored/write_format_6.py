"""Writes ``format-6``: a model for each ``mil`` network, with its answers. Run it from ``tests``."""

import json
import lzma
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, ".")
sys.path.insert(0, "model")

import torch
import transformers
from samples import beats, squares
from test_contract import fit, layout

import tellwhy

FOLDER = Path(__file__).parent / "format-6"
SIGNALS, PICTURES = (beats(40), beats(4, seed=9)[0]), (squares(40, 8), squares(4, 8, seed=9)[0])
MODELS = {
    "patch-scores": (*PICTURES, {"grid": 4}),
    "token-scores": (*PICTURES, {"pretrained": tempfile.mkdtemp(), "size": 8}),
    "signal-scores": (*SIGNALS, {"kind": "signal", "window": 20}),
}

TINY = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=8, patch_size=2)
transformers.Dinov2Model(TINY).save_pretrained(MODELS["token-scores"][2]["pretrained"])
FOLDER.mkdir()
answers = {}
for name, ((x, y, *_), rows, options) in MODELS.items():
    model = tellwhy.fit(x, y, network="mil", keep=2, epochs=3, **options)
    model.modality.settings = model.settings.model_copy(update={"pretrained": options.get("pretrained") and "tiny"})
    for weights in model.explainer.parameters():  # So that the file is small, tensors repeat their first values.
        weights.data = weights.flatten()[torch.arange(weights.numel()) % 61].view_as(weights)
    model.save(path := FOLDER / f"{name}.tellwhy.xz")
    model = tellwhy.load(path)
    path.write_bytes(lzma.compress(path.read_bytes()))
    answers[name] = list(model.explain(rows))
(FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
layouts = {f"{kind}-mil": layout(fit(kind, "mil")[0]) for kind in ("image", "signal")}
(FOLDER.parent / "layouts-6.json").write_text(json.dumps(layouts, indent=1) + "\n")
