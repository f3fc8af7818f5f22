"""Attention over the source, word by word, as Stahlberg et al. (2018) draw it; and the control's links."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tellwhy.fitted.translation.machine import INSERT, KIND, PIECE, SOURCE, VIEW
from tellwhy.fitted.translation.network import Transformer
from tellwhy.fitted.translation.objective import trimmed
from tellwhy.fitted.translation.operations import Link, Op, Program, Translation

AHEAD = 3
"""How many words beyond the read head count as looking ahead."""


@torch.no_grad()
def word_attention(network: Transformer, tables: Tensor, begins_word: np.ndarray) -> list[np.ndarray]:
    """For each table, [layers, heads, operations, source words]: attention while each operation is being chosen.

    A source word has the sum over its pieces, and an INSERT the mean over its own. ``begins_word`` is by piece.
    """
    source, steps = trimmed(tables)
    layers: list[Tensor] = []
    network.decode(steps[..., VIEW], network.encode(source), layers)
    maps = []
    for weights, table in zip(torch.stack(layers, 1).cpu().numpy(), tables.cpu().numpy(), strict=True):
        words = table[table[:, SOURCE.start] > 0, SOURCE.start + 1]
        taken = table[table[:, KIND] > 0]
        starts = np.flatnonzero((taken[:, KIND] != INSERT + 1) | begins_word[taken[:, PIECE]])
        weights = np.add.reduceat(weights[..., : len(taken), : len(words)], np.unique(words, return_index=True)[1], -1)
        maps.append(np.add.reduceat(weights, starts, -2) / np.diff(starts, append=len(taken))[:, None])
    return maps


def _shares(weights: np.ndarray, program: Program) -> np.ndarray:
    """[2, layers, heads] mean shares of attention on the read head's word, and on the ``AHEAD`` words after it."""
    pops = np.array([op is Op.POP_SRC for op in program])
    offset = np.arange(weights.shape[-1]) - (np.cumsum(pops) - pops)[:, None]
    places = np.stack([offset == 0, (offset > 0) & (offset <= AHEAD)])
    return np.einsum("lhti,pti->plh", weights, places) / len(program)


def name_heads(translations: Sequence[Translation]) -> dict[str, dict[str, float]] | None:
    """The heads that best follow the read head and look ahead of it, counted from 1, beside evenly spread attention."""
    seen = [(one.attention, one.program) for one in translations if one.attention is not None and one.program]
    if not seen:
        return None
    shares = np.mean([_shares(weights, program) for weights, program in seen], 0)
    even = np.mean([_shares(np.ones_like(w[:1, :1]) / w.shape[-1], program) for w, program in seen], 0)
    named = {}
    for job, share, uniform in zip(("follows", "looks_ahead"), shares, even, strict=True):
        layer, head = divmod(int(share.argmax()), share.shape[1])
        named[job] = {"layer": layer + 1, "head": head + 1, "share": float(share.max()), "even": uniform.item()}
    return named


def attention_links(weights: np.ndarray, layer: int, heads: Sequence[int]) -> list[Link]:
    """Link each word of a plain-text program to the source word that these heads attend to most."""
    return [(int(source), target) for target, source in enumerate(weights[layer, heads, :-1].mean(0).argmax(-1))]
