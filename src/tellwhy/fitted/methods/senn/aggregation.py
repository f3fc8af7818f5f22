"""How the terms z_i = θ_i h_i are joined, and the conditions of Alvarez-Melis and Jaakkola (2018) on doing so."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from tellwhy.core import InputError

_MOST_VALUES = 1 << 22
_PROBES = 96


class Addition(nn.Module):
    def forward(self, terms: Tensor) -> Tensor:
        """[..., k] to [...]."""
        return terms.sum(-1)

    def isolate(self, terms: Tensor) -> tuple[Tensor, Tensor | float]:
        """[B, k] each term's contribution, and what is left with no term. Together they sum to ``forward``."""
        return terms, 0.0


class OwnAggregator(Addition):
    """A user's function or module from [N, k] to [N]. A module is copied, and its parameters learn."""

    def __init__(self, given: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        if not callable(given) or isinstance(given, type):
            raise InputError(
                f"networks['aggregator'] is a {type(given).__name__}. Give a function or a torch module's instance."
            )
        self.given = copy.deepcopy(given).cpu() if isinstance(given, nn.Module) else given

    def forward(self, terms: Tensor) -> Tensor:
        return self.given(terms.reshape(-1, terms.shape[-1]).clone()).reshape(terms.shape[:-1])

    def isolate(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """g(z_i alone) − g(0). Order makes no difference to g, so each term is tried in the first place."""
        count = terms.shape[1]
        rest = self(terms.new_zeros(1, count))[0]
        pieces = terms.reshape(-1, 1).split(max(1, _MOST_VALUES // count))
        alone = torch.cat([self(nn.functional.pad(piece, (0, count - 1))) for piece in pieces])
        return alone.view(terms.shape) - rest, rest

    def fault(self, terms: Tensor) -> str | None:
        """The first condition that it is seen to break on these [N, k] terms. Passing is evidence, and no proof."""
        try:
            with torch.enable_grad():
                leaf = terms.detach().clone().requires_grad_()
                total = self.given(leaf.clone())
                if not isinstance(total, Tensor) or total.shape not in ((len(terms),), (len(terms), 1)):
                    return f"must take a tensor of shape [N, {terms.shape[1]}] and return one of shape [N]"
                (slope,) = torch.autograd.grad(total.sum(), leaf)
        except Exception as error:  # It is the user's code, and may raise anything.
            said = (str(error) or type(error).__name__).splitlines()[0]
            return f"must be a differentiable torch function from [N, {terms.shape[1]}] to [N], but: {said}"
        with torch.no_grad():
            return self._broken(terms, total.flatten(), slope)

    def _broken(self, terms: Tensor, total: Tensor, slope: Tensor) -> str | None:
        each, rest = self.isolate(terms)
        if not all(values.isfinite().all() for values in (total, slope, each)):
            return "gives a value or a gradient that is not finite"
        slack = 1e-4 * (each.abs().sum(1) + total.abs() + 1e-2)
        if any(((self(moved) - total).abs() > slack).any() for moved in (terms.roll(1, 1), terms.flip(1))):
            return "is not permutation invariant: its value depends on the order of the concepts"
        if (slope < -1e-6).any():
            return "is not monotone: it falls somewhere as a concept's term rises"
        if ((each.sum(1) + rest - total).abs() > slack).any():
            return "is not additively separable: the concepts' effects, each taken alone, do not sum to its value"
        if ((each * terms.sign() <= 0) & (terms.abs() > 0.5)).any():
            return "does not preserve sign: a term's effect must be in the term's own direction"
        ranked = each.abs().gather(1, terms.abs().argsort(1))
        if (ranked.cummax(1).values - ranked > slack[:, None]).any():
            return "does not preserve relative magnitude: a smaller term has the larger effect"
        return None


def probes(count: int) -> Tensor:
    """[N, count] terms of both signs and many sizes, the same at every call."""
    sizes = torch.logspace(-1, 1, _PROBES)[:, None]
    return torch.randn(_PROBES, count, generator=torch.Generator().manual_seed(0)) * sizes
