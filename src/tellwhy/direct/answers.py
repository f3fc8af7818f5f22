"""Whether a new answer still gives a sentence of the one that is explained."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import regex

from tellwhy.adapters.outputs import Predictions
from tellwhy.core import Option, blaming
from tellwhy.direct.scores import Outcome, Score
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.encoder import normal
from tellwhy.modalities.text.prompts import Claim

_SHARE_OF_WORDS = 0.8
_FILLERS = frozenset(
    """a an the of in on at to by for from with as and or is are was were be been being has have had do does did it its
    this that these those there they their he she his her which who also 's according based context passage text
    provided given answer question mentioned states stated however additionally therefore
    here""".split()  # noqa: SIM905
)
_YES_OR_NO = re.compile(r"[\s*]*(yes|no)\b(?!\s*\w)", re.IGNORECASE)
_ENDING = re.compile(r"(?<=\w{3})s*(ing|ed|es?)?$")
_MARKERS = re.compile(r"^[ \t]*(\d{1,2}[.)]|[-*•])[ \t]+(?=\S)|\[\d+([,–-] ?\d+)*\]", re.MULTILINE)
"""A list's numbers and bullets, and citations such as [4]."""
_BEFORE_A_NUMBER = regex.compile(r"((?<!\w)[-−]|\p{Sc})+$")
_DENIALS = frozenset({"no", "not", "never", "none", "cannot", "neither", "n't"})
_NUMBERS = dict(zip("zero one two three four five six seven eight nine ten".split(), map(str, range(11)), strict=True))  # noqa: SIM905


def _words(text: str) -> dict[str, bool]:
    """Those that carry meaning, in order, and whether each must be repeated exactly: a number, a name or a denial.

    They lose their case, their endings and the commas in numbers. A number keeps its sign and its currency.
    """
    text, words, begun = _MARKERS.sub(" ", text), {}, ""
    for start, end in segment.words(text):
        word = normal(text[start:end]).removesuffix("'s")
        word = "not" if word in _DENIALS or word.endswith("n't") else _NUMBERS.get(word, word)
        if word.isnumeric() and text[end : end + 1].isnumeric():  # A script without spaces has a word for each numeral.
            begun += word
        elif any(map(str.isnumeric, word)):
            word, begun = begun + word, ""
            signs = _BEFORE_A_NUMBER.search(text[max(0, start - 3) : start])
            words[(signs[0].replace("−", "-") if signs else "") + word.replace(",", "")] = True
        elif word not in _FILLERS and any(map(str.isalnum, word)):
            words[_ENDING.sub("", word)] = word == "not" or text[start].isupper()
    return words


def words_of(text: str) -> set[str]:
    return set(_words(text))


def gives(claim: str, answer: str, question: str = "") -> bool:
    """The new answer must have the claim's opening yes or no, all its numbers, names and denials, and four in five of
    its words. With several numbers, the words must come in the same order too.

    Words that the question has do not count, since a wrong answer repeats them too. Where the claim has no others, as
    when it picks one of the question's choices, the answer must begin with those words and no others of the question.
    """
    asked, own, new = words_of(question), _words(claim), list(_words(answer))
    if (verdict := _YES_OR_NO.match(claim)) and not re.match(rf"[\s*]*{verdict[1]}\b", answer, re.IGNORECASE):
        return False
    if not own:
        return normal(claim).split() == normal(answer).split()
    if not (key := [word for word in own if word not in asked]):
        return set([word for word in new if word in asked | {"not"}][: len(own)]) == set(own)
    shared = [word for word in key if word in new]
    if any(own[word] and word not in new for word in key) or len(shared) < _SHARE_OF_WORDS * len(key):
        return False
    closest = max(map(_words, sentences_of(answer)), key=lambda words: len(words.keys() & key))
    in_order = [word for word in closest if word in key] == [word for word in key if word in closest]
    numbers = sum(any(map(str.isnumeric, word)) for word in key)
    return (in_order or numbers < 2) and ("not" in own or "not" in asked or "not" not in closest)


def sentences_of(answer: str) -> list[str]:
    """They add up to the answer. A line's end ends one too. One without a letter, such as "1.", joins the next."""
    spans, start, parts = segment.words(answer), 0, list[str]()
    numbers = segment.sentences(answer, spans)
    for at, ((_, end), (following, _)) in enumerate(pairwise(spans)):
        ends = numbers[at] != numbers[at + 1] or "\n" in answer[end:following]
        if ends and any(map(str.isalpha, answer[start:end])):
            parts, start = [*parts, answer[start:end]], end
    if parts and not any(map(str.isalpha, answer[start:])):
        return [*parts[:-1], parts[-1] + answer[start:]]
    return [*parts, answer[start:]]


@dataclass(frozen=True)
class SameAnswer(Score):
    """A generated answer holds or does not, and its output is its place in ``replies``. A log-probability is both."""

    claims: list[Claim]
    questions: list[str]
    """For each claim, the prompt without its context."""
    rule: Callable[[str, str], object] | None
    replies: list[Any] = field(default_factory=list)

    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        values = np.array(list(map(self._value, rows.tolist(), predictions.values[:, 0])), float)
        places = len(self.replies) + np.arange(len(rows))
        self.replies.extend(replies := predictions.values[:, 0])
        return Outcome(values, np.where([isinstance(one, str) for one in replies], places, values))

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
