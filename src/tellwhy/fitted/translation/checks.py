"""Is the translation good, do its links agree with an aligner's, and do they tell what a source word really affects?"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np

from tellwhy.core import Figure, Resampler, figure, require
from tellwhy.fitted.translation.operations import Link, Translation

MARGIN = 0.1
"""Linked words must change more often than the others by this share."""

LEAST_SENTENCES = 30
CONCLUSIONS = {
    ("links", "pass"): "Translated words depend on the words that they are linked to",
    ("links", "fail"): "The links should not be read as the translation’s reasons",
    ("links", "inconclusive"): "This audit cannot tell whether the links show the translation’s reasons",
}
_MOST_PROBED, _PROBES = 1000, 3

Translate = Callable[[Sequence[Sequence[str]]], list[Translation]]


class Quality(NamedTuple):
    draws: np.ndarray
    """The score from 0 to 100, on the rows as they are and then on each resample. Higher is better."""
    signature: str


def quality(outputs: list[str], references: list[str], tokenizer: str, resampler: Resampler) -> dict[str, Quality]:
    """sacrebleu's corpus BLEU and chrF. Its counts for each sentence are resampled, as in its own tests."""
    metrics = require("sacrebleu.metrics", "translation")
    scores = {}
    for name, metric in (("bleu", metrics.BLEU(tokenize=tokenizer, force=True)), ("chrf", metrics.CHRF())):
        totals = resampler.weights @ np.array(metric._extract_corpus_statistics(outputs, [references]), np.float64)
        draws = [metric._compute_score_from_stats(line).score for line in totals.round().astype(int).tolist()]
        scores[name] = Quality(np.array(draws), str(metric.get_signature()))
    return scores


def alignment_errors(
    links_made: Sequence[Collection[Link]], wanted: Sequence[tuple[set[Link], set[Link]]], resampler: Resampler
) -> np.ndarray:
    """Draws of AER = 1 − (|A∩S| + |A∩P|) / (|A| + |S|), pooled, for (sure, possible) links. Lower is better."""
    pairs = list(zip(links_made, wanted, strict=True))
    hits = [len(sure.intersection(links)) + len(possible.intersection(links)) for links, (sure, possible) in pairs]
    return 1 - resampler.ratios(hits, [len(links) + len(sure) for links, (sure, _) in pairs])


def diagonal(source_length: int, target_length: int) -> list[Link]:
    """The control that knows only positions: each target word goes to the source word equally far along."""
    return [((2 * target + 1) * source_length // (2 * target_length), target) for target in range(target_length)]


def changed(before: Sequence[str], after: Sequence[str]) -> np.ndarray:
    """Which words of ``before`` are gone from ``after``. One that only moved has not changed."""
    gone = np.ones(len(before), bool)
    for start, _, size in SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks():
        gone[start : start + size] = False
    spare = Counter(after) - Counter(word for word, lost in zip(before, gone, strict=True) if not lost)
    for at in np.flatnonzero(gone).tolist():
        gone[at] = spare[before[at]] <= 0
        spare[before[at]] -= 1
    return gone


def link_test(
    translations: Sequence[Translation], translate: Translate, resampler: Resampler, seed: int
) -> dict[str, Any]:
    """Replace a source word by another from the data, translate again, and see which words changed.

    The words are drawn without looking at the links, so every model meets the same replacements. ``effect`` is the
    share of linked words that changed, less the share of the others. ``diagonal_effect`` uses ``diagonal`` links.
    """
    rng = np.random.default_rng(seed)
    probed = np.sort(rng.permutation(len(translations))[:_MOST_PROBED])
    stock = [word for one in translations for word in one.source]
    probes, sentences = [], []
    for place, row in enumerate(probed):
        source = translations[row].source
        for at in rng.permutation(len(source))[:_PROBES]:
            if other := next((stock[i] for i in rng.integers(len(stock), size=20) if stock[i] != source[at]), None):
                probes.append((place, at))
                sentences.append([*source[:at], other, *source[at + 1 :]])
    counts = np.zeros((2, 2, 2, len(probed)))  # (own, diagonal) × (linked, other) × (changed, all) × sentence
    for (place, at), again in zip(probes, translate(sentences), strict=True):
        one = translations[probed[place]]
        gone = changed(one.words, again.words)
        for tally, links in zip(counts, (one.links, diagonal(len(one.source), len(one.words))), strict=True):
            linked = np.isin(np.arange(len(gone)), [target for source, target in links if source == at])
            tally[..., place] += [[gone[among].sum(), among.sum()] for among in (linked, ~linked)]
    part = resampler.take(probed)
    (linked_share, other_share), (near, far) = ([part.ratios(*pair) for pair in tally] for tally in counts)
    return {
        "sentences": len(probed),
        "replacements": len(probes),
        "linked_changed": figure(linked_share),
        "others_changed": figure(other_share),
        "effect": figure(linked_share - other_share),
        "diagonal_effect": figure(near - far),
        "over_diagonal": figure(linked_share - other_share - (near - far)),
    }


def judge_links(effect: Figure, groups: int) -> tuple[str, str]:
    """The verdict, and a sentence that says why."""
    margin = f"{MARGIN * 100:.0f} points"
    if groups < LEAST_SENTENCES:
        return "inconclusive", f"There are fewer than {LEAST_SENTENCES} independent sentences to test."
    if effect is None:
        return "inconclusive", "The translations have too few linked words, or too few others, to compare."
    if effect["low"] > MARGIN:
        return "pass", f"Replacing a source word changes its linked words more often than the others, by over {margin}."
    if effect["high"] < MARGIN:
        return "fail", f"Replacing a source word does not change its linked words {margin} more often than the others."
    return (
        "inconclusive",
        f"The interval does not show whether linked words change {margin} more often than the others.",
    )
