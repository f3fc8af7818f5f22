"""Writes ``format-5``: a model whose training rows are sealed, and its answers. Run it from ``tests``."""

import json
import lzma
import sys
from pathlib import Path

sys.path.insert(0, ".")

from samples import customers

import tellwhy

FOLDER = Path(__file__).parent / "format-5"

FOLDER.mkdir()
table = customers(200).assign(patient=[row // 2 for row in range(200)])
model = tellwhy.fit(table, target="churn", group="patient", method="l2x", keep=1, epochs=1)
model.save(path := FOLDER / "sealed.tellwhy.xz")
answers = {"sealed": list(tellwhy.load(path).explain(customers(4, seed=9)))}
path.write_bytes(lzma.compress(path.read_bytes()))
(FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
