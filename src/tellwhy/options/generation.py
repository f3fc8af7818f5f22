"""The options for explaining a language model's answers."""

from collections.abc import Callable
from typing import Any

from pydantic import Field

from tellwhy.options.group import Options
from tellwhy.options.values import Column


class GenerationOptions(Options):
    prompt: str | None = None
    """Generated text: the prompt, with columns in braces, such as "{context}\\n\\n{question}". Only --text is
    hidden."""
    answer: Column = None
    """Generated text: a column of answers to explain. Without it, your model generates them."""
    max_tokens: int = Field(128, ge=1)
    """Generated text: the most tokens in a Hugging Face model's answer."""
    same_answer: str | Callable[..., Any] | None = None
    """Generated text: FILE.py:NAME of a function of a sentence of the answer and a new answer, which says whether the
    new one still gives that sentence."""
