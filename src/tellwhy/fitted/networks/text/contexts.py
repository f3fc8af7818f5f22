"""Ways to read each word in the context of the kept ones."""

from typing import Any

import torch
from torch import Tensor, nn

from tellwhy.fitted.networks.text.embedding import Vectors
from tellwhy.fitted.networks.text.lexicon import first_axes
from tellwhy.fitted.networks.text.rcnn import RCNN

_AXES = 2


class Context(nn.Module):
    """``embed`` gives each word's [B, W, C] input, which no mask changes, and ``forward`` its [B, W, dim] state."""

    dim: int

    def fetch(self) -> None:
        """Get any pretrained weights."""

    def embed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, embedded: Tensor, facts: Tensor, mask: Tensor, real: Tensor) -> Tensor:
        """``facts`` [B, W, F] are already masked. ``real`` [B, W] is false on padding."""
        raise NotImplementedError

    def meaning(self, embedded: Tensor, states: Tensor) -> Tensor:
        """[B, W, D] the vectors in which words of like meaning lie close."""
        return embedded

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]


class _OnVectors(Context):
    def __init__(self, vectors: Vectors, dim: int) -> None:
        super().__init__()
        self.vectors, self.dim, self.inputs = vectors, dim, vectors.dim + 2 + 4 * _AXES

    def fetch(self) -> None:
        self.vectors.fetch()

    def embed(self, x: Tensor) -> Tensor:
        return self.vectors(x)

    def forward(self, embedded: Tensor, facts: Tensor, mask: Tensor, real: Tensor) -> Tensor:
        return self.mix(
            torch.cat([embedded * mask[..., None], first_axes(facts, _AXES), mask[..., None]], -1), mask, real
        )

    def mix(self, words: Tensor, mask: Tensor, real: Tensor) -> Tensor:
        raise NotImplementedError


class Convolution(_OnVectors):
    """Sees two words to each side. A hidden word is zeros, as the space beyond the text is."""

    def __init__(self, vectors: Vectors, dim: int = 48) -> None:
        super().__init__(vectors, dim)
        self.window = nn.Conv2d(self.inputs, dim, (1, 5), padding=(0, 2))

    def mix(self, words: Tensor, mask: Tensor, real: Tensor) -> Tensor:
        # As an image one row high with its channels last, which is how the words already lie in memory.
        return self.window(words[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0].relu()


class Recurrence(_OnVectors):
    """An LSTM or an RCNN in each direction. The LSTM reads zeros at a hidden word; the RCNN passes over it."""

    def __init__(self, vectors: Vectors, cell: str, dim: int = 96) -> None:
        super().__init__(vectors, dim)
        self.cells = nn.ModuleList(self._cell(cell) for _ in range(2))

    def _cell(self, cell: str) -> nn.Module:
        if cell == "lstm":
            return nn.LSTM(self.inputs, self.dim // 2, batch_first=True)
        return RCNN(self.inputs, self.dim // 2)

    def mix(self, words: Tensor, mask: Tensor, real: Tensor) -> Tensor:
        places = torch.arange(words.shape[1], device=words.device)
        mirror = torch.where(real, real.sum(1, keepdim=True) - 1 - places, places)

        def turn(values: Tensor) -> Tensor:
            return values.gather(1, mirror[..., None].expand_as(values))

        def run(cell: nn.Module, inputs: Tensor) -> Tensor:
            if not isinstance(cell, nn.LSTM):
                return cell(inputs, inputs[..., -1])
            # cuDNN has no backward pass in eval mode, which a frozen predictor under a relaxed mask needs.
            with torch.backends.cudnn.flags(enabled=self.training or not inputs.requires_grad):
                return cell(inputs)[0]

        return torch.cat([run(self.cells[0], words), turn(run(self.cells[1], turn(words)))], -1)
