"""Text: from strings to words with their spans, and from words to integers."""

from tellwhy.data.text.encoder import TextEncoder
from tellwhy.data.text.inputs import TextInputs

__all__ = ["TextEncoder", "TextInputs"]
