"""Where the words and sentences of a string are. Offsets count code points, as Python's slices do."""

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[[\p{{L}}\p{{Nd}}_]--[{_UNSPACED}\p{{Katakana}}ー\p{{Extended_Pictographic}}]]"
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}\u200c\u200d\u00ad]*"
_BLANK = r"[\s\p{Cc}\u200b\u200e\u200f\u2060\ufeff]"
_WORD = regex.compile(
    rf"""
      (?:https?://|www\.)[!-~]*[a-zA-Z0-9/]                          # an address
    | [@\#]?{_RUN}(?:(?:['’`\-]|(?<=\d)[.,:](?=\d)){_RUN})*          # don't, well-made, 3.50, @name
    | ['’](?i:s|re|ve|ll|d|m)\b                                      # a clitic that was written apart
    | \p{{Katakana}}[\p{{Katakana}}ー\p{{M}}]*
    | (?:[:;=]-?[()DPp]|<3)(?!\w)                                    # a face, or a heart
    | (?P<mark>[\p{{P}}`])(?P=mark)+(?!\p{{M}})                      # ... and !!!
    | (?!{_BLANK})\X                                                 # one character as it is seen: an emoji, a sign
    """,
    regex.VERBOSE | regex.V1,
)
_STOP = regex.compile(r"[\p{Sentence_Terminal}…]+")
_CLOSING = regex.compile(r"[\p{Pe}\p{Pf}\"']+")
_ABBREVIATION = regex.compile(r"\p{Lu}|[eg]|(?i:mr|mrs|ms|dr|prof|st|vs|fig|jr|sr)")
_UNSPACED_LETTER = regex.compile(rf"[{_UNSPACED}\p{{Katakana}}]")
_LONGEST_JOIN = 8

Span = tuple[int, int]


def words(text: str) -> list[Span]:
    """Every character but white space and controls lies in exactly one word.

    In scripts that are written without spaces, each character is a word, with its marks; a run of katakana is one.
    """
    return [match.span() for match in _WORD.finditer(text)]


def joined(left: str, gap: str, right: str) -> str:
    """What to put between two runs of words: the gap, or a space where with none their words would run together."""
    if gap or not (left and right):
        return gap
    last, first = left[-_LONGEST_JOIN:], right[:_LONGEST_JOIN]
    return " " * (not any(end == len(last) for _, end in words(last + first)))


def is_unspaced(text: str) -> bool:
    """Whether it has characters of a script that is written without spaces."""
    return _UNSPACED_LETTER.search(text) is not None


def is_empty(text: str) -> bool:
    return _WORD.search(text) is None


def sentences(text: str, spans: list[Span]) -> list[int]:
    """The sentence of each word, from 0. One ends at a blank line, or at a stop and any closing brackets."""
    numbers: list[int] = []
    number, ended, previous, last = 0, False, "", 0
    for start, end in spans:
        word, gap = text[start:end], text[last:start]
        stop = bool(_STOP.fullmatch(word))
        trailing = stop or (bool(_CLOSING.fullmatch(word)) and not (gap and word in "\"'"))
        if ended and not gap and previous == "." and not trailing:
            ended = False  # example.com
        if numbers and ((ended and not trailing) or gap.count("\n") > 1):
            number, ended = number + 1, False
        if stop and not (word == "." and not gap and _ABBREVIATION.fullmatch(previous)):
            ended = True
        numbers.append(number)
        previous, last = word, end
    return numbers
