"""Word links from sentence pairs alone, by the model of fast_align (Dyer, Chahuneau and Smith 2013).

Each word is written by one word of the other sentence, or by none, and a word near the diagonal is the likelier. The
model is learnt in each direction, and the two sets of links are joined by grow-diag-final-and (Koehn et al. 2005).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product

import numpy as np
import regex
from scipy.special import digamma, softmax

from tellwhy.fitted.translation.operations import Link

Sentences = Sequence[Sequence[str]]

_ROUNDS, _UNLINKED, _PRIOR, _TENSION = 5, 0.08, 0.01, 4.0
"""Rounds of EM, the probability of no source word, the Dirichlet prior, and the pull to the diagonal. The pull is not
learnt: from a few thousand pairs it feeds on itself, and the links get worse."""
_CELLS = 1 << 21
_OUTER_PUNCTUATION = regex.compile(r"^\p{P}+|\p{P}+$")


def align(sources: Sentences, targets: Sentences) -> list[set[Link]]:
    """(source, target) links for each pair."""
    left, right = _numbered(sources), _numbered(targets)
    return [
        symmetrised(
            {(source, target) for target, source in enumerate(forward) if source >= 0},
            {(source, target) for source, target in enumerate(backward) if target >= 0},
        )
        for forward, backward in zip(_one_way(left, right), _one_way(right, left), strict=True)
    ]


@lru_cache(maxsize=1 << 16)
def _plain(word: str) -> str:
    """One spelling for “House,” and “house”."""
    return (_OUTER_PUNCTUATION.sub("", word) or word).casefold()


def _numbered(sentences: Sentences) -> list[list[int]]:
    """From 1, since 0 stands for no word."""
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(_plain(word), len(numbers) + 1) for word in words] for words in sentences]


def _shares(probabilities: np.ndarray) -> np.ndarray:
    """[pairs, written, 1 + given] from P(word | origin) to P(origin | word)."""
    written, given = probabilities.shape[1], probabilities.shape[2] - 1
    apart = np.abs(np.arange(1, written + 1)[:, None] / written - np.arange(1, given + 1) / given)
    prior = np.column_stack([np.full(written, _UNLINKED), (1 - _UNLINKED) * softmax(-_TENSION * apart, 1)])
    return (joint := probabilities * prior) / joint.sum(2, keepdims=True)


def _one_way(given: list[list[int]], written: list[list[int]]) -> list[list[int]]:
    """For each written word, the place of the given word that it comes from, or -1."""
    by_lengths = defaultdict(list)
    for row, (one, other) in enumerate(zip(given, written, strict=True)):
        if one and other:
            by_lengths[len(one), len(other)].append(row)

    def batches() -> Iterator[tuple[list[int], np.ndarray]]:
        """Pairs of the same lengths, with [pairs, written, 1 + given] a key for each two words."""
        for (n, m), rows in by_lengths.items():
            for start in range(0, len(rows), step := max(1, _CELLS // (n * m))):
                some = rows[start : start + step]
                origins = np.array([[0, *given[row]] for row in some], np.int64)
                yield some, origins[:, None] << 32 | np.array([written[row] for row in some])[..., None]

    links = [[-1] * len(words) for words in written]
    if not by_lengths:
        return links
    keys = np.unique(np.concatenate([np.unique(cells) for _, cells in batches()]))
    probabilities = np.ones(len(keys))
    for _ in range(_ROUNDS - 1):
        counts = np.full(len(keys), _PRIOR)
        for _, cells in batches():
            places = np.searchsorted(keys, cells)
            np.add.at(counts, places.ravel(), _shares(probabilities[places]).ravel())
        probabilities = np.exp(digamma(counts) - digamma(np.bincount(keys >> 32, counts))[keys >> 32])
    for rows, cells in batches():
        for row, best in zip(rows, _shares(probabilities[np.searchsorted(keys, cells)]).argmax(2) - 1, strict=True):
            links[row] = best.tolist()
    return links


def symmetrised(forward: set[Link], backward: set[Link]) -> set[Link]:
    """The links that both have; then others that touch one and bring in a word; then others between two free words."""
    links = forward & backward
    sources, targets = {source for source, _ in links}, {target for _, target in links}

    def take(link: Link) -> None:
        links.add(link)
        sources.add(link[0])
        targets.add(link[1])

    before = -1
    while before < len(links):
        before = len(links)
        for source, target in sorted((forward | backward) - links):
            touches = any((source + down, target + on) in links for down, on in product((-1, 0, 1), repeat=2))
            if touches and not (source in sources and target in targets):
                take((source, target))
    for link in sorted(forward) + sorted(backward):
        if link[0] not in sources and link[1] not in targets:
            take(link)
    return links
