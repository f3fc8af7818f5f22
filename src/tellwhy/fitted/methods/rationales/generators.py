"""The rationales of Lei et al. (2016) and Bastings et al. (2019), as presets of the selection objective."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tellwhy.fitted.base.gates import Bernoulli, Draw, Gate
from tellwhy.fitted.methods.rationales.hardkuma import HardKuma
from tellwhy.fitted.methods.selection.model import Preset, Selection
from tellwhy.fitted.networks.text.rcnn import RCNNCell

PRESETS = {
    "rationale": Preset(Bernoulli, "score", lr_scale=0.1),
    "hardkuma": Preset(HardKuma, "pathwise", lr_scale=0.1),
}
"""The predictor learns more slowly than the generator, as in Liu et al. (2023). At the same rate it fits itself to poor
selections, and under HardKuma to gates that are barely open, so that it cannot read a whole word."""

FEATURES = 32
"""The width of H_t, the selector's description of a word, as a dependent gate's cell reads it."""
MEMORY = 30
"""The width of s_t, as in both papers."""


class Dependent(Gate):
    """Decides word by word, remembering its earlier decisions, as in Lei et al. (2016):

        z_t ~ gate(W H_t + U s_{t−1})        s_t = cell([H_t; z_t], s_{t−1})

    The selector's first heads are W H_t, and the other ``FEATURES`` are H_t.
    A draw's ``probability`` is conditional on the decisions drawn before it.
    """

    def __init__(self, gate: Gate, cell: RCNNCell) -> None:
        super().__init__()
        self.gate, self.cell, self.heads = gate, cell, gate.heads + FEATURES
        self.recall = nn.Linear(cell.hidden, gate.heads, bias=False)
        nn.init.zeros_(self.recall.weight)

    def draw(self, heads: Tensor, present: Tensor) -> Draw:
        draws: list[Draw] = []

        def decide(own: Tensor, here: Tensor) -> Tensor:
            draws.append(self.gate.draw(own, here))
            return draws[-1].mask

        self._walk(heads, present, decide)
        masks, log_probs, probabilities = zip(*draws, strict=True)
        return Draw(torch.cat(masks, 1), torch.stack(log_probs).sum(0), torch.cat(probabilities, 1))

    def score(self, heads: Tensor, present: Tensor, threshold: float = 0.0) -> Tensor:
        scores: list[Tensor] = []

        def decide(own: Tensor, here: Tensor) -> Tensor:
            scores.append(self.gate.score(own, here))
            return (scores[-1] > threshold) * here

        self._walk(heads, present, decide)
        return torch.cat(scores, 1)

    def _walk(self, heads: Tensor, present: Tensor, decide: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Call ``decide`` with each word's [B, 1, heads] parameters and [B, 1] presence, and feed its answer back."""
        with torch.autocast(heads.device.type, enabled=False):
            own, features = heads.float().split([self.gate.heads, FEATURES], -1)
            state = self.cell.start(heads)
            for word, described, here in zip(own.split(1, 1), features.unbind(1), present.split(1, 1), strict=True):
                z = decide(word + self.recall(state[0])[:, None], here)
                state = self.cell(torch.cat([described, z], -1), state)


def rates(model: Selection, x: Tensor) -> Tensor:
    """[B, 3] each row's share of words: expected under the gates, kept by the papers' test-time rule, and shown.

    The first is the expected L0, estimated from one draw where gates are dependent. An empty row has NaN.
    """
    present = model.units.present(x)
    heads = model.selector(x, present)
    probability, by_rule = model.gate.draw(heads, present).probability, (model.gate.score(heads, present) > 0) * present
    shown = model.cut(model.scores(x, present), present)
    return torch.stack([probability, by_rule, shown], -1).sum(1) / present.sum(1, keepdim=True)
