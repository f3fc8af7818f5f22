"""The recurrent convolution of Lei et al. (2016): gated averages of n-grams whose words need not be adjacent."""

import torch
from torch import Tensor, nn


class RCNNCell(nn.Module):
    """One step. With elementwise products, and every state starting from zero:

        g_t  = σ(W_g x_t + U_g h_{t−1} + b_g)
        c¹_t = g_t c¹_{t−1} + (1 − g_t) W_1 x_t
        cʲ_t = g_t cʲ_{t−1} + (1 − g_t) (cʲ⁻¹_{t−1} + W_j x_t)      j = 2 … order
        h_t  = tanh(cⁿ_t + b)

    A state is the list [h, c¹ … cⁿ] of [B, H] tensors.
    """

    def __init__(self, inputs: int, hidden: int, order: int = 2) -> None:
        super().__init__()
        self.hidden, self.order = hidden, order
        self.project = nn.Linear(inputs, (order + 1) * hidden, bias=False)
        """W_g, W_1 … W_n, side by side."""
        self.recur = nn.Linear(hidden, hidden)
        """U_g and b_g."""
        self.bias = nn.Parameter(torch.zeros(hidden))

    def start(self, like: Tensor) -> list[Tensor]:
        """The state before the first step, for as many rows as ``like`` has."""
        return [self.bias.new_zeros(len(like), self.hidden)] * (self.order + 1)

    def forward(self, x: Tensor, state: list[Tensor], mask: Tensor | None = None) -> list[Tensor]:
        """``x`` is [B, I]. The state moves by the fraction ``mask`` [B, 1] of a step: at zero it is carried whole."""
        return self.advance(self.project(x), state, mask)

    def advance(self, projected: Tensor, state: list[Tensor], mask: Tensor | None = None) -> list[Tensor]:
        """``forward`` from ``project(x)``, which a caller can work out for all steps at once."""
        h, *cells = state
        for_gate, *words = projected.to(h.dtype).split(self.hidden, -1)
        gate = (for_gate + self.recur(h)).sigmoid()
        if mask is not None:
            gate = 1 - mask * (1 - gate)
        grams = [words[0], *(lower + word for lower, word in zip(cells, words[1:], strict=False))]
        cells = [torch.lerp(gram, cell, gate) for gram, cell in zip(grams, cells, strict=True)]
        moved = (cells[-1] + self.bias).tanh()
        return [moved if mask is None else torch.lerp(h, moved, mask), *cells]


class RCNN(nn.Module):
    """The cell over a sequence. A word whose mask is zero is as good as deleted."""

    def __init__(self, inputs: int, hidden: int, order: int = 2) -> None:
        super().__init__()
        self.cell = RCNNCell(inputs, hidden, order)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """[B, T, I] and [B, T] to every step's h, [B, T, H]."""
        state, outputs = self.cell.start(x), []
        steps = zip(self.cell.project(x).unbind(1), mask.to(state[0].dtype)[..., None].unbind(1), strict=True)
        for projected, kept in steps:
            state = self.cell.advance(projected, state, kept)
            outputs.append(state[0])
        return torch.stack(outputs, 1) if outputs else x.new_zeros(len(x), 0, self.cell.hidden)
