"""What each word, and each pair of neighbours, says about the target by itself.

Vectors learnt from scratch memorise a small training set long before they match a linear model on n-grams. So the
networks are handed that model's weights, word by word, and learn how far to trust them in context. While a network
trains, a row is read with weights that were fitted without it: the network meets them as it will on new text.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Rows
from tellwhy.fitted.networks.text.units import signatures
from tellwhy.modalities.text.units import GRAMS, KEY, UNIT

FOLDS = 5
MOST_AXES = 32
REPEATS = 0.7
"""A word that a text has c times counts c^(1 - REPEATS) times."""
_MOST_WORDS = 4_000_000
_MOST_WEIGHTS = 1 << 22
_PRIOR_ROWS = 4.0
_RIDGE = 1.0
_GRAM = 0.35
_PAIR = 0.7
_STEPS = 20


def distinct_words(x: Tensor) -> tuple[Tensor, Tensor]:
    """The [n, fields] distinct words of a batch, and [B, W] which of them each word is."""
    keys, which = x[..., KEY].unique(return_inverse=True)
    places = torch.arange(which.numel(), device=x.device)
    first = torch.zeros_like(keys).scatter_reduce(0, which.flatten(), places, "amin", include_self=False)
    return x.flatten(0, 1)[first], which


def pair_keys(x: Tensor) -> Tensor:
    """[B, W] a hash of each word with the one before it, or zero where there is no such pair."""
    keys = x[..., KEY]
    before = functional.pad(keys, (1, 0))[:, :-1]
    return (before * 1_000_003 + keys) * ((before != 0) & (keys != 0))


def slots(keys: Tensor) -> Tensor:
    """[B, n] a number below n that the equal keys of a row share."""
    keys, order = keys.sort(1)
    return torch.empty_like(order).scatter(1, order, (keys.diff(prepend=keys[:, :1]) != 0).cumsum(1))


def damped(mask: Tensor, slot: Tensor) -> Tensor:
    """[B, W] each word's weight in a bag of the kept words, in which repeats count for less."""
    return mask * torch.zeros_like(mask).scatter_add(1, slot, mask).gather(1, slot).clamp_min(1) ** -REPEATS


class Facts(nn.Module):
    """Takes a batch of texts to [B, W, 1 + 4 · axes] statistics from the training rows, with zeros on padding.

    First comes how rare the word is. Then, for each axis of the target, two numbers that depend on the word alone, and
    two that depend on the word before it too.
    """

    out_of_fold = False
    """Whether training rows are left out of their own statistics in eval mode too."""

    @property
    def axes(self) -> int:
        return 0

    def adapt(self, rows: Rows) -> Tensor:
        """Take the statistics, and return the [axes, K] directions in the target that they lie along."""
        raise NotImplementedError


def by_axis(facts: Tensor) -> Tensor:
    """[..., 1 + 4 · axes] to [..., axes, 4]."""
    return facts[..., 1:].unflatten(-1, (facts.shape[-1] // 4, 4))


def first_axes(facts: Tensor, axes: int) -> Tensor:
    """The facts cut, or padded with zeros, to so many axes."""
    return functional.pad(facts, (0, 1 + 4 * axes - facts.shape[-1]))


class Lexicon(Facts):
    """A ridge weight and a shrunken mean (as in naive Bayes), on each of the target's first principal axes."""

    keys: Tensor
    rarity: Tensor
    weights: Tensor
    held_out: Tensor
    rows: Tensor
    folds: Tensor

    def __init__(self, most_axes: int = MOST_AXES) -> None:
        super().__init__()
        self.most_axes = most_axes
        self.register_buffer("keys", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("rarity", torch.ones(2))
        self.register_buffer("weights", torch.zeros(2, 0, 2))
        self.register_buffer("held_out", torch.zeros(0), persistent=False)
        self.register_buffer("rows", torch.zeros(0, dtype=torch.int64), persistent=False)
        self.register_buffer("folds", torch.zeros(0, dtype=torch.int64), persistent=False)

    @property
    def axes(self) -> int:
        return self.weights.shape[1]

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        for name in ("keys", "rarity", "weights"):  # Their sizes come from the training rows.
            if prefix + name in state_dict:
                setattr(self, name, getattr(self, name).new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def forward(self, x: Tensor) -> Tensor:
        words, which = distinct_words(x)
        entries = _find(self.keys, words[:, KEY : GRAMS.stop])
        table, fold = self.weights[:, None], torch.zeros_like(which[:, :1])
        if (self.training or self.out_of_fold) and len(self.rows):
            table, fold = self.held_out, self.folds[_find(self.rows, signatures(x))][:, None]
        weights = table[entries].sum(1)[which, fold], table[_find(self.keys, pair_keys(x)), fold]
        rarity = self.rarity[entries[:, 0]][which] * (x[..., UNIT] > 0)
        return torch.cat([rarity[..., None], torch.cat(weights, -1).flatten(2)], -1)

    @torch.no_grad()
    def adapt(self, rows: Rows) -> Tensor:
        sizes = rows.inputs.word_counts[rows.index]  # type: ignore[attr-defined]
        rows = rows.sample(max(1, int(_MOST_WORDS / max(1.0, sizes.mean()))))
        weight = np.ones(len(rows), np.float32) if rows.weight is None else rows.weight.numpy()
        y, directions = _principal(rows.y.numpy(), weight, self.most_axes)
        bags = _Bags(rows, _MOST_WEIGHTS // max(4, 2 * y.shape[1]))
        marks, first, mark_of = np.unique(bags.signatures, return_index=True, return_inverse=True)
        groups = np.arange(len(rows)) if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
        folds = 1 + np.random.default_rng(0).permutation(len(rows))[groups[first]] % FOLDS
        tables = np.stack([bags.fit(y, weight * (folds[mark_of] != fold)) for fold in range(1 + FOLDS)], 1)
        tables *= bags.strength[:, None, None, None] / bags.spread(tables[:, 0])
        rarity = 1 - np.log1p(bags.frequency) / np.log1p(len(rows))
        # Each table ends with an entry for whatever is not in it.
        self.held_out = self.rarity.new_tensor(np.concatenate([tables, np.zeros_like(tables[:1])]))
        self.weights, self.rarity = self.held_out[:, 0].clone(), self.rarity.new_tensor(np.append(rarity, 1))
        self.keys, self.rows, self.folds = map(self.keys.new_tensor, (bags.keys, marks, np.append(folds, 0)))
        return self.rarity.new_tensor(directions)


def _find(keys: Tensor, wanted: Tensor) -> Tensor:
    """Where each wanted value is among sorted ``keys``. One that is not there, or is zero, gets ``len(keys)``."""
    at = torch.searchsorted(keys, wanted.contiguous()).clamp_max(len(keys) - 1)
    return torch.where((keys[at] == wanted) & (wanted != 0), at, len(keys))


def _principal(y: np.ndarray, weight: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The centred target on its principal axes, scaled to a mean variance of one, and the axes."""
    centred = y.astype(np.float64) - np.average(y, 0, weight)
    variance, axes = np.linalg.eigh((centred.T * weight) @ centred / weight.sum())
    chosen = np.argsort(-variance)[: min(most, int((variance > 1e-6 * variance.max() + 1e-12).sum()))]
    scale = np.sqrt(variance[chosen].mean()) if len(chosen) else 1.0
    return (centred @ axes[:, chosen] / scale).astype(np.float32), axes[:, chosen].T


class _Bags:
    """The training rows as a sparse matrix over their commonest words, character n-grams and pairs."""

    def __init__(self, rows: Rows, most: int) -> None:
        from scipy import sparse

        parts = []
        for batch in rows.batches():
            x, real = batch.x, batch.x[..., UNIT] > 0
            counts = damped(real.float(), slots(x[..., KEY]))
            counts = counts / (1 + counts.sum(1, keepdim=True)).sqrt()
            row = batch.index[:, None].expand_as(real)
            distinct = distinct_words(x)[0][:, KEY : GRAMS.stop]
            parts.append((row[real], x[..., KEY][real], pair_keys(x)[real], counts[real], distinct, signatures(x)))
        owner, key, pair, share, words, self.signatures = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
        words = words[np.unique(words[:, 0], return_index=True)[1]]
        keys, column = np.unique(np.concatenate([words.ravel(), pair]), return_inverse=True)
        of_words, of_pairs = column[: words.size], column[words.size :]
        strength = np.full(len(keys), _PAIR, np.float32)
        strength[of_words] = _GRAM
        strength[of_words[:: words.shape[1]]] = 1

        def matrix(values: np.ndarray, down: np.ndarray, across: np.ndarray, shape: tuple[int, int]) -> Any:
            return sparse.csr_array((values.astype(np.float32), (down, across)), shape)

        spelling = matrix(
            np.ones(words.size), np.arange(words.size) // words.shape[1], of_words, (len(words), len(keys))
        )
        bags = matrix(share, owner, np.searchsorted(words[:, 0], key), (len(rows), len(words))) @ spelling
        bags = bags + matrix(share, owner, of_pairs, (len(rows), len(keys)))
        frequency = np.bincount(bags.indices, minlength=len(keys))
        priority = (frequency - (strength < 1)) * (keys != 0)
        kept = np.sort(np.argsort(-priority, kind="stable")[: max(1, min(most, int((priority > 0).sum())))])
        self.keys, self.frequency, self.strength = keys[kept], frequency[kept], strength[kept]
        self.bags = bags[:, kept].tocsr()
        self.bags.data *= self.strength[self.bags.indices]
        self.has = self.bags.sign()

    def fit(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """[features, axes, 2] ridge weights and shrunken means, from the rows that have a weight.

        The ridge penalty is lighter on features whose mean is far from zero (Wang and Manning's NBSVM, 2012).
        """
        weight = weight[:, None].astype(np.float32)
        y = y - (weight * y).sum(0) / max(weight.sum(), 1e-9)
        mean = self.has.T @ (weight * y) / (self.has.T @ weight + _PRIOR_ROWS)
        if not y.shape[1]:
            return np.stack([mean, mean], -1)
        freedom = 0.1 + 3 * np.sqrt(np.square(mean).mean(1, keepdims=True))
        root = np.sqrt(weight)
        # Conjugate gradients on the dual, (X F Xᵀ + λ) a = y, for all axes at once.
        dual, residual = np.zeros_like(y), root * y
        step, size = residual.copy(), np.square(residual).sum(0)
        for _ in range(_STEPS):
            moved = root * (self.bags @ (freedom * (self.bags.T @ (root * step)))) + _RIDGE * step
            length = size / ((step * moved).sum(0) + 1e-20)
            dual, residual = dual + length * step, residual - length * moved
            size, before = np.square(residual).sum(0), size
            step = residual + size / (before + 1e-20) * step
        return np.stack([freedom * (self.bags.T @ (root * dual)), mean], -1)

    def spread(self, table: np.ndarray) -> np.ndarray:
        """[2] the standard deviation over rows of each kind of weight's sum."""
        if not table.size:
            return np.ones(2, np.float32)
        sums = self.bags @ table.reshape(len(table), -1)
        return np.sqrt(sums.var(0).reshape(-1, 2).mean(0)) + 1e-3
