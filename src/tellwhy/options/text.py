"""Options for text."""

from typing import Literal

from tellwhy.options.group import Options


class TextOptions(Options):
    """For ``fit``."""

    unit: Literal["words", "sentences"] = "words"
    """Text: what a piece of evidence is."""
    query: str | None = None
    """Text: for --task retrieval, the column of queries. --text is then the column of candidates."""
    vectors: str | None = None
    """Text: pretrained word vectors: a Hugging Face model's name or folder, or a GloVe or word2vec text file."""
    teacher: str | None = None
    """Text: a fine-tuned Hugging Face classifier, by name or folder, whose predictions are to be explained."""
