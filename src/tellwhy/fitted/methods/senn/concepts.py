"""The concept encoders, relevance networks and decoders of self-explaining networks.

Nothing in them may mix the rows of a batch: batch normalisation would mix the rows' Jacobians.
"""

from abc import abstractmethod
from typing import ClassVar, Self

from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core import Inputs
from tellwhy.fitted.base import Network, Schedule
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.networks.table.networks import perceptron

RELEVANCE_BOUND = 2.0
"""On a learnt concept's relevance, so that the sparsity loss cannot be dodged by shrinking h and growing θ."""


class Concepts(Network):
    """The networks for one kind of data."""

    count: int
    learnt: ClassVar[bool]
    """False where the concepts are the input's own units, and there is no decoder."""
    robustness: ClassVar[float]
    """The default λ."""

    @classmethod
    @abstractmethod
    def of(cls, factory: NetworkFactory, count: int, logits: int) -> Self: ...

    def schedule(self, full: Schedule, rows: int) -> Schedule:
        """From the factory's own for a predictor, lengthened where concepts have to form first."""
        return full

    @abstractmethod
    def lift(self, x: Tensor) -> Tensor:
        """[B, ...] the input as real numbers, on a standard scale: what derivatives are taken with respect to."""

    @abstractmethod
    def movable(self, lifted: Tensor) -> Tensor:
        """Like ``lifted``: true where a small change gives another valid input."""

    @abstractmethod
    def split(self, lifted: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """[B, k] activations and [B, k, logits] relevances."""

    @abstractmethod
    def content(self, x: Tensor) -> Tensor:
        """[B, n] the input at a fixed width, with no learnt part: what is rebuilt, and where neighbours are sought."""

    def decode(self, activation: Tensor) -> Tensor:
        """[B, n] ``content`` as the activations give it. Learnt concepts have it."""
        raise NotImplementedError

    def prototype(self, inputs: Inputs, row: int, concept: int) -> dict[str, str]:
        """A row as ``text`` or ``png`` (base 64), short enough to stand for a learnt concept."""
        raise NotImplementedError


class LearntConcepts(Concepts):
    """A sparse autoencoder and a relevance network. Unlike the paper's, they share their first layers, ``features``.

    Activations are never negative, so a contribution has its relevance's sign.
    """

    learnt = True

    def __init__(self, features: int, count: int, logits: int, rebuilt: int) -> None:
        super().__init__()
        self.count = count
        self.encoder = perceptron(features, 64, 1, count)
        self.relevance = perceptron(features, 64, 1, count * logits)
        self.decoder = perceptron(count, 128, 1, rebuilt)
        weight, bias = self.relevance[-1].parameters()  # θ starts constant, so that the concepts learn first.
        nn.init.zeros_(weight)
        nn.init.normal_(bias, std=0.5)

    def features(self, lifted: Tensor, x: Tensor) -> Tensor:
        raise NotImplementedError

    def encode(self, features: Tensor, x: Tensor) -> Tensor:
        return self.encoder(features)

    def split(self, lifted: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(lifted, x)
        relevance = RELEVANCE_BOUND * self.relevance(features).tanh().unflatten(1, (self.count, -1))
        return functional.softplus(self.encode(features, x)), relevance

    def decode(self, activation: Tensor) -> Tensor:
        return self.decoder(activation)
