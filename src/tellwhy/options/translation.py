"""Options for translation."""

from typing import Literal

from pydantic import Field

from tellwhy.options.group import Options
from tellwhy.options.values import File


class _PairFiles(Options):
    test_target: File = None
    """Translation: the other language's file, where --test is a file of lines."""


class TranslationOptions(_PairFiles):
    alignments: File = None
    """osnmt: a Pharaoh file of source-target word links, a line for each pair. The default is to run fast_align."""
    plain_text: bool = False
    """osnmt: train the same network on plain text, as the control. Its links come from its attention."""
    pieces: int = Field(6000, ge=16, le=200_000)
    """osnmt: the size of the sub-word vocabulary, for both languages together."""
    longest: int = Field(100, ge=1, le=500)
    """osnmt: the most words in a sentence. Longer ones are reported and left out."""


class TranslationExplainOptions(Options):
    beam: int = Field(1, ge=1, le=64)
    """Translation: the width of the beam search. 1 is greedy decoding."""
    attention: bool = False
    """Translation: keep the attention over the source, to draw it beside the read head."""
    longest: int | None = Field(None, ge=1, le=500)
    """Translation: the most words in a sentence, in place of the model's own limit."""


class TranslationAuditOptions(_PairFiles):
    alignments: File = None
    """Translation: a Pharaoh file of sure (3-4) and possible (3?4) links to score against, in place of fast_align's."""
    beam: int = Field(1, ge=1, le=64)
    """Translation: the width of the beam search. 1 is greedy decoding."""
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"] = "13a"
    """Translation: how sacrebleu divides words. Give none for text that is already tokenised."""
