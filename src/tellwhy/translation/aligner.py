"""Word alignments from fast_align (Dyer, Chahuneau and Smith, 2013), as the systran-align package builds it."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import regex

from tellwhy.core.errors import require
from tellwhy.translation.operations import Link

ENOUGH_PAIRS = 2000
"""With fewer, the user is warned that the links are rough."""

_OUTER_PUNCTUATION = regex.compile(r"^\p{P}+|\p{P}+$")


@lru_cache(maxsize=1 << 16)
def _plain(word: str) -> str:
    """One spelling for “House,” and “house”, in characters that the aligner's file format cannot misread."""
    return (_OUTER_PUNCTUATION.sub("", word) or word).casefold().encode(errors="replace").hex()


def align(sources: Sequence[Sequence[str]], targets: Sequence[Sequence[str]]) -> list[set[Link]]:
    """(source, target) word links for each pair, learnt from these pairs alone in both directions, and symmetrised."""
    library = require("systran_align", "translation")
    left, right = ([[_plain(word) for word in words] for words in side] for side in (sources, targets))
    with tempfile.TemporaryDirectory() as folder:
        corpus, forward, backward = (str(Path(folder, name)) for name in ("corpus", "forward", "backward"))
        with open(corpus, "w", encoding="ascii") as file:
            file.writelines(f"{' '.join(a)} ||| {' '.join(b)}\n" for a, b in zip(left, right, strict=True))
        library.generate_alignment_probabilities(
            corpus, forward, backward, favor_diagonal=True, optimize_tension=True, variational_bayes=True
        )
        aligner = library.Aligner(forward, backward)
    return [set(aligner.align(a, b)["alignments"]) for a, b in zip(left, right, strict=True)]
