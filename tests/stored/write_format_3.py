"""Writes ``format-3``: a model for each layout that the format added, with its answers. Run it from ``tests``."""

import json
import lzma
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, ".")

import numpy as np
import pandas as pd
import torch
import transformers
from samples import beats, squares

import tellwhy

FOLDER = Path(__file__).parent / "format-3"
FINDINGS = pd.Series(np.resize(["A", "B", "A|B", None], 40), name="found")
SIGNALS, PICTURES = (beats(40), beats(4, seed=9)[0]), (squares(40, 8), squares(4, 8, seed=9)[0])
MODELS = {
    "signal": (*SIGNALS, {"kind": "signal", "window": 20, "method": "stepwise", "glance": 4, "by_channel": True}),
    "signal-findings": (*SIGNALS, {"kind": "signal", "window": 20, "y": FINDINGS, "blank": "negative"}),
    "image-findings": (*PICTURES, {"grid": 4, "y": FINDINGS, "blank": "negative"}),
    "tokens": (*PICTURES, {"pretrained": tempfile.mkdtemp(), "size": 8, "method": "realx"}),
}

TINY = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=8, patch_size=2)
transformers.Dinov2Model(TINY).save_pretrained(MODELS["tokens"][2]["pretrained"])
FOLDER.mkdir()
answers = {}
for name, ((x, y, *_), rows, options) in MODELS.items():
    model = tellwhy.fit(x, keep=2, epochs=1, **{"y": y} | options)
    model.modality.settings = model.settings.model_copy(update={"pretrained": options.get("pretrained") and "tiny"})
    for head in model.heads:
        for weights in head.explainer.parameters():  # So that the file is small, tensors repeat their first values.
            weights.data = weights.flatten()[torch.arange(weights.numel()) % 61].view_as(weights)
    model.save(path := FOLDER / f"{name}.tellwhy.xz")
    model = tellwhy.load(path)
    path.write_bytes(lzma.compress(path.read_bytes()))
    answers[name] = list(model.explain(rows))
(FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
