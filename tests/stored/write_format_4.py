"""Writes ``format-4``: a model with the networks that the format added, and its answers. Run it from ``tests``."""

import json
import lzma
import sys
from pathlib import Path

sys.path.insert(0, ".")

import torch
from samples import squares

import tellwhy

FOLDER = Path(__file__).parent / "format-4"

FOLDER.mkdir()
model = tellwhy.fit(*squares(40, 8), network="detail", method="realx", grid=4, keep=2, epochs=1)
for weights in model.explainer.parameters():  # So that the file is small, tensors repeat their first values.
    weights.data = weights.flatten()[torch.arange(weights.numel()) % 61].view_as(weights)
model.save(path := FOLDER / "detail.tellwhy.xz")
answers = {"detail": list(tellwhy.load(path).explain(squares(4, 8, seed=9)[0]))}
path.write_bytes(lzma.compress(path.read_bytes()))
(FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
