"""Options for attention classifiers."""

from typing import Annotated, Literal

from pydantic import Field

from tellwhy.options.group import Options


class AttentionOptions(Options):
    """For ``fit``."""

    encoder: Literal["bilstm", "conv", "tokenwise"] = "bilstm"
    """For attention: how a word is read: with the whole text, with three words to each side, or alone."""
    scoring: Literal["additive", "dot"] = "additive"
    """For attention: how a word's state becomes its weight."""
    state_size: int = Field(128, ge=4, le=2048, multiple_of=4)
    """For attention: the numbers in a word's state, both directions together."""


class AttentionAuditOptions(Options):
    """For ``audit``."""

    attention_rows: int | None = Field(None, ge=1)
    """How many held-out texts the attention tests use. The default is as many as take a minute or two."""
    epsilon: float = Field(0.01, gt=0, lt=1)
    """Attention tests: two predictions count as one when their total variation distance is at most this."""
    retrain: bool = False
    """Also run the attention tests that train more models: uniform attention, other seeds, adversaries, guided MLPs."""
    retrain_seeds: int = Field(8, ge=1)
    """With --retrain: how many other seeds."""
    adversary_lambda: list[Annotated[float, Field(gt=0)]] = Field([0.002, 0.01, 0.05, 0.25], min_length=1)
    """With --retrain: the weight that a trained adversary gives to moving its attention. Repeat it for a sweep."""
