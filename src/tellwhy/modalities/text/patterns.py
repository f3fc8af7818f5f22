"""A text's patterns: words and short phrases, in any case. Removing one deletes it, and pasting one inserts it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option
from tellwhy.modalities.patterns.base import Finder, Judged, Pattern, Sample, Trials, in_turn
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.hiding import keeping
from tellwhy.modalities.text.masker import TextMasker
from tellwhy.reports.wording import clipped

_LONGEST = 3
_LEAST_ROWS = 3
_DELETIONS = 8
"""Texts from which a phrase is deleted, for a first look at it."""
_MOST_PHRASES = 400
_MOST_PROPOSED = 48

Key = tuple[str, ...]


def _fills(sample: Sample) -> TextMasker:
    assert isinstance(sample.masker, TextMasker)
    return sample.masker


def _asked(sample: Sample, texts: list[str], rows: np.ndarray) -> Judged:
    return sample.ask(lambda: _fills(sample).made_of(texts, rows))


def _deleted(sample: Sample, row: int, starts: Any, length: int) -> str:
    spans, kept = _fills(sample).inputs.spans(row), np.ones(sample.masker.count(row), bool)
    kept[np.add.outer(starts, np.arange(length)).clip(max=len(kept) - 1)] = False
    return keeping(_fills(sample).texts[row], spans, kept)


@dataclass(eq=False)
class Phrase(Pattern):
    written: str
    length: int
    starts: dict[int, list[int]]
    """For each row that shows it, the words at which it begins."""

    @property
    def size(self) -> float:
        return self.length

    def _span(self, row: int, start: int) -> list[int]:
        spans = _fills(self.sample).inputs.spans(row)[start : start + self.length]
        return [int(spans[0, 0]), int(spans[-1, 1])]

    def removed(self, rows: np.ndarray, among: np.ndarray) -> Trials:
        """The control deletes as many other words, where the text has any."""
        sample, real, control = self.sample, [], []
        for row in rows.tolist():
            own, places = self.starts[row], np.arange(sample.masker.count(row) - self.length + 1)
            others = sample.rng.permutation(places[(np.abs(places[:, None] - own) >= self.length).all(1)])
            real.append(_deleted(sample, row, own, self.length))
            control.append(_deleted(sample, row, others[: len(own)], self.length))
        return Trials(_asked(sample, real, rows), _asked(sample, control, rows), [])

    def pasted(self, rows: np.ndarray, among: np.ndarray) -> Trials | None:
        """As far into the text as it stands in some other. The control inserts as many ordinary words there."""
        sample, masker = self.sample, _fills(self.sample)
        real: list[str] = []
        control: list[str] = []
        sources = among[self.shown[among]]
        places = [self.starts[row][0] / max(1, masker.count(row) - self.length) for row in sources.tolist()]
        lenders = [row for row in among[~self.shown[among]].tolist() if masker.count(row)]
        if not lenders:
            return None
        for row, lender in zip(rows.tolist(), sample.dealt(np.array(lenders), len(rows)).tolist(), strict=True):
            text, share = masker.texts[row], sample.rng.choice(places) if places else sample.rng.random()
            at = [*masker.inputs.spans(row)[:, 0], len(text)][round(share * masker.count(row))]
            start = sample.rng.integers(max(1, masker.count(lender) - self.length + 1))
            ordinary = masker.texts[lender][slice(*self._span(lender, int(start)))]
            for made, words in (real, self.written), (control, ordinary):
                made.append(" ".join(filter(None, [text[:at].rstrip(" "), words, text[at:]])))
        return Trials(_asked(sample, real, rows), _asked(sample, control, rows), [])

    def examples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """The shortest texts first."""
        spans = {
            row: self._span(row, self.starts[row][0]) for row in sorted(rows.tolist(), key=self.sample.masker.count)
        }
        texts = _fills(self.sample).texts
        return [{"row": row, "unit": texts[row][slice(*span)], "span": span} for row, span in spans.items()]


class TextFinder(Finder):
    usual_rows, usual_calls, least_calls_a_row = 2000, 25_000, 5

    @cached_property
    def _words(self) -> list[list[str]]:
        inputs = _fills(self.sample).inputs
        return [[word.casefold() for word in inputs.spell(row)] for row in range(len(inputs))]

    def _phrase(self, key: Key, label: int, written: str | None = None) -> Phrase:
        starts = defaultdict(list)
        for row, words in enumerate(self._words):
            for at in range(len(words)) if key[0] in words else ():
                if words[at] == key[0] and tuple(words[at : at + len(key)]) == key:
                    starts[row].append(at)
        shown = np.isin(np.arange(len(self._words)), list(starts))
        phrase = Phrase(self.sample, "phrase", "", label, shown, "", len(key), dict(starts))
        if written is None:
            ((written, _),) = Counter(one["unit"] for one in phrase.examples(self.rows[shown[self.rows]])).most_common(
                1
            )
        phrase.written, phrase.name = str(written), f"“{clipped(str(written), 80)}”"
        return phrase

    def _associated(self) -> list[tuple[Key, int]]:
        """The phrases that go most surely with each class's decisions."""
        counts: dict[Key, np.ndarray] = defaultdict(lambda: np.zeros(len(self.sample.labels)))
        keys = [
            dict.fromkeys(tuple(words[at : at + n]) for n in range(1, _LONGEST + 1) for at in range(len(words) - n + 1))
            for words in (self._words[row] for row in self.rows)
        ]
        rows_with = Counter(key for some in keys for key in some)
        for row, some in zip(self.rows, keys, strict=True):
            for key in some:
                if rows_with[key] >= _LEAST_ROWS:
                    counts[key][self.decided[row]] += 1
        if not counts:
            return []
        table, usual = (
            np.stack(list(counts.values())),
            np.bincount(self.decided[self.rows], minlength=len(self.sample.labels)),
        )
        totals, names = table.sum(1, keepdims=True), list(counts)
        surely = (table - totals * usual / len(self.rows)) / np.sqrt(totals * (1 - totals / (len(self.rows) + 1)))
        return in_turn(
            [(names[at], label) for at in np.argsort(-surely[:, label], kind="stable") if surely[at, label] > 0]
            for label in self.classes
        )

    def _losses(self, phrases: list[Phrase]) -> Iterator[dict[int, float]]:
        """How far deleting each lowers its class, in a few rows. One counts for nothing where a word of it is idle."""
        sample, texts = self.sample, []
        tried = [sample.rng.permutation(self.rows[one.shown[self.rows]])[:_DELETIONS].tolist() for one in phrases]
        for one, rows in zip(phrases, tried, strict=True):
            parts = [(0, one.length), *((at, 1) for at in range(one.length) if one.length > 1)]
            texts.append(
                [_deleted(sample, row, np.add(one.starts[row], at), words) for at, words in parts for row in rows]
            )
        owners = np.concatenate([np.resize(rows, len(some)) for rows, some in zip(tried, texts, strict=True)])
        levels = _asked(sample, list(chain(*texts)), owners.astype(np.intp)).levels
        for one, rows, after in zip(
            phrases, tried, np.split(levels, np.cumsum(list(map(len, texts)))[:-1]), strict=True
        ):
            losses = sample.own.levels[rows, one.label] - after[:, one.label].reshape(-1, len(rows))
            yield dict(zip(rows, losses[0] * (losses.mean(1).min() >= losses[0].mean() / 4), strict=True))

    def candidates(self) -> list[Pattern]:
        chosen = self._associated()[:_MOST_PHRASES]
        costs = np.cumsum([_DELETIONS * (len(key) + (len(key) > 1)) for key, _ in chosen])
        chosen = chosen[: np.searchsorted(costs, self.calls)]
        phrases = {(key, label): self._phrase(key, label) for key, label in chosen}
        if not phrases:
            return []
        by_row = dict(zip(phrases, self._losses(list(phrases.values())), strict=True))
        losses = {name: fmean(some.values()) for name, some in by_row.items()}
        rows = {name: int(phrase.shown[self.rows].sum()) for name, phrase in phrases.items()}
        needless = {name for name in phrases if losses[name] <= 0}
        # A phrase counts if no part does as much without it. Then it stands for the parts that seldom come alone.
        for name, phrase in phrases.items():
            key, label = name
            parts = {(key[start:end], label) for end in range(len(key) + 1) for start in range(end)} - {name}
            alone = (
                [loss for row, loss in by_row[part].items() if not phrase.shown[row]] for part in parts & phrases.keys()
            )
            if name in needless or any(some and fmean(some) > losses[name] / 1.5 for some in alone):
                needless.add(name)
            else:
                needless |= {part for part in parts & phrases.keys() if rows[name] >= 0.8 * rows[part]}
        ranked = sorted(
            (name for name in phrases if name not in needless), key=lambda name: -losses[name] * rows[name] ** 0.5
        )
        return in_turn([phrases[name] for name in ranked if name[1] == label] for label in self.classes)[
            :_MOST_PROPOSED
        ]

    def suspected(self, given: Any) -> list[Pattern]:
        if not isinstance(given, str) or segment.is_empty(given):
            raise InputError(f"{Option('suspect')} is {given!r}. For text, give a word or a phrase.")
        key = tuple(given[start:end].casefold() for start, end in segment.words(given))
        return [self._phrase(key, label, given.strip()) for label in self.classes]
