"""Whether a new answer still gives a sentence of the one that is explained."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tellwhy.adapters.outputs import Predictions
from tellwhy.core import Option, blaming
from tellwhy.direct.scores import Outcome, Score
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.encoder import normal
from tellwhy.modalities.text.prompts import Claim

_SHARE_OF_WORDS = 0.8
_STEM = 5
"""Words that begin with the same letters, so many, count as one."""
_FILLERS = frozenset(
    """a an the of in on at to by for from with as and or is are was were be been being has have had do does did it its
    this that these those there they their he she his her which who also 's according based context passage text
    provided given answer question mentioned states stated""".split()  # noqa: SIM905
)
_YES_OR_NO = re.compile(r"[\s*]*(yes|no)\b(?!\s*\w)", re.IGNORECASE)
_DENIALS = frozenset({"no", "not", "never", "none", "cannot", "neither", "n't"})
_NUMBERS = dict(zip("zero one two three four five six seven eight nine ten".split(), map(str, range(11)), strict=True))  # noqa: SIM905


def words_of(text: str) -> set[str]:
    """Those that carry meaning, without case, endings or the commas in numbers. Any denial is "not"."""
    words = {normal(text[start:end]).removesuffix("'s") for start, end in segment.words(text)}
    words = {"not" if word in _DENIALS or word.endswith("n't") else _NUMBERS.get(word, word) for word in words}
    return {
        word.replace(",", "") if any(map(str.isdigit, word)) else word.removesuffix("s")[:_STEM]
        for word in words - _FILLERS
        if any(map(str.isalnum, word))
    }


def gives(claim: str, answer: str, question: str = "") -> bool:
    """The new answer must have all the claim's numbers and denials, and four in five of its words, and begin with its
    yes or no.

    Words that the question has do not count, since a wrong answer repeats them too. Where the claim has no others, as
    when it picks one of the question's choices, the answer must begin with those words and no others of the question.
    """
    asked, own, new = words_of(question), words_of(claim), words_of(answer)
    if (verdict := _YES_OR_NO.match(claim)) and not re.match(rf"[\s*]*{verdict[1]}\b", answer, re.IGNORECASE):
        return False
    if not own:
        return normal(claim).split() == normal(answer).split()
    if not (key := own - asked):
        return any(words_of(answer[:end]) & (asked | {"not"}) == own for _, end in segment.words(answer))
    exact = {word for word in key if word == "not" or any(map(str.isdigit, word))}
    if not exact <= new or len(key & new) < _SHARE_OF_WORDS * len(key):
        return False
    closest = max(map(words_of, sentences_of(answer)), key=lambda words: len(words & key))
    return "not" in own | asked or "not" not in closest


def sentences_of(answer: str) -> list[str]:
    """They add up to the answer. One without a letter, such as a list's "1.", belongs to the next."""
    spans, start, parts = segment.words(answer), 0, list[str]()
    for _, words in groupby(zip(segment.sentences(answer, spans), spans, strict=True), lambda pair: pair[0]):
        *_, (_, (_, end)) = words
        if any(map(str.isalpha, answer[start:end])):
            parts, start = [*parts, answer[start:end]], end
    return [*parts[:-1], "".join(parts[-1:]) + answer[start:]]


@dataclass(frozen=True)
class SameAnswer(Score):
    """A generated answer holds or does not. A log-probability is passed on as it is."""

    claims: list[Claim]
    questions: list[str]
    """For each claim, the prompt without its context."""
    rule: Callable[[str, str], object] | None

    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        values = np.array(list(map(self._value, rows.tolist(), predictions.values[:, 0])), float)
        return Outcome(values, values)

    def _value(self, row: int, reply: str | float) -> float:
        if not isinstance(reply, str):
            return reply
        claim = self.claims[row].text.strip()
        if self.rule is None:
            return (
                1.0
                if claim in map(str.strip, sentences_of(reply)) or gives(claim, reply, self.questions[row])
                else -1.0
            )
        with blaming(
            f"{Option('same_answer')} failed", "It takes a sentence and a new answer, and gives True or False."
        ):
            return 1.0 if self.rule(claim, reply) else -1.0
