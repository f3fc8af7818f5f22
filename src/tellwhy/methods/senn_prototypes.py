"""Prototypes: the training rows that activate each learnt concept most."""

import base64
import io
from typing import Any

import numpy as np
import torch

from tellwhy.core.rows import Rows
from tellwhy.core.words import UNIT
from tellwhy.methods.senn import Senn
from tellwhy.training.plan import over

Prototypes = dict[str, list[dict[str, Any]]]
"""For each concept, strongest first: ``activation``, and ``text`` or ``png`` (base 64). It is plain JSON."""

EACH = 9
_SEARCHED = 20_000
_PIXELS = 96
_WORDS = 50
_CHARACTERS = 400


@torch.no_grad()
def find_prototypes(senn: Senn, train: Rows) -> Prototypes:
    """Among at most 20,000 distinct rows. Pictures become thumbnails, and long texts their strongest passage."""
    distinct = np.unique(train.inputs.fingerprints()[train.index], return_index=True)[1]
    rows = train.take(np.sort(distinct)).sample(_SEARCHED)
    activation = over(rows, lambda batch: senn.parts(batch.x).activation, senn.intercept.device)
    values, places = activation.T.topk(min(EACH, len(rows)))
    return {
        name: [
            {"activation": round(value, 4)} | _shown(senn, concept, rows, place)
            for value, place in zip(values[concept].tolist(), places[concept].tolist(), strict=True)
        ]
        for concept, name in enumerate(senn.concepts() or [])
    }


def _shown(senn: Senn, concept: int, rows: Rows, place: int) -> dict[str, str]:
    original = rows.inputs.original(int(rows.index[place]))
    if isinstance(original, str):
        start, end = _passage(senn, concept, rows, place) or (0, len(original))
        end = min(end, start + _CHARACTERS)
        return {"text": "… " * (start > 0) + original[start:end] + " …" * (end < len(original))}
    original.thumbnail((_PIXELS, _PIXELS))
    original.save(file := io.BytesIO(), "png")
    return {"png": base64.b64encode(file.getvalue()).decode()}


def _passage(senn: Senn, concept: int, rows: Rows, place: int) -> tuple[int, int] | None:
    """The characters of the run of words that activates the concept most by itself. None for a short text."""
    words = rows.batch(np.array([place]), senn.intercept.device).x[0]
    if len(words) <= _WORDS:
        return None
    runs = torch.cat([words.unfold(0, _WORDS, _WORDS // 2).mT, words[None, -_WORDS:]])
    best = runs[senn.parts(runs).activation[:, concept].argmax()]
    spans = rows.inputs.describe(rows.index[[place, place]], best[[0, -1], UNIT].cpu().numpy() - 1)["span"]
    return int(spans[0, 0]), int(spans[1, 1])
