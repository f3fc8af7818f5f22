"""The options that only one method takes."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from tellwhy.core import Amount, InputError, Option
from tellwhy.options.group import Options
from tellwhy.options.values import Accepts, NumberOrText


class RationaleOptions(Options):
    generator: Literal["independent", "dependent"] = "independent"
    """dependent: the choice of each word also depends on the choices before it. It is slower."""
    coherence: float | None = Field(None, ge=0)
    """For rationale: what a switch between kept and dropped words costs, in kept words. The default is 0.5."""
    transitions: NumberOrText = None
    """For hardkuma: the most switches between kept and dropped words on average, as a share such as 10%."""

    @field_validator("transitions", mode="before")
    @classmethod
    def _as_share(cls, value: Any) -> str | None:
        if value is None:
            return None
        try:
            if (amount := Amount.parse(value)).is_share:
                return str(amount)
        except InputError:
            pass
        raise InputError(f"{Option('transitions')} is {value!r}. Give a share of the words, such as 10%.")


class SennOptions(Options):
    concepts: int | None = Field(None, ge=1, le=100)
    """For senn on images or text: how many concepts to learn. The default is 8."""
    robustness: float | None = Field(None, ge=0)
    """For senn: a higher value makes the relevances more stable, and the model closer to linear in its concepts."""
    reconstruction: float | None = Field(None, ge=0)
    """For senn on images or text: the weight on rebuilding the input from its concepts. The default is 1."""
    sparsity: float | None = Field(None, ge=0)
    """For senn on images or text: the weight on the sum of the activations. The default is 0.004."""
    prototypes: bool = False
    """For senn on images or text: store each concept's prototypes, which are training rows, in the model file."""


class SennAuditOptions(Options):
    stability_radius: float = Field(0.1, gt=0, le=10)
    """For senn: how far the search for instability moves an input: a root mean square, in standard deviations."""


class AttentionOptions(Options):
    encoder: Literal["bilstm", "conv", "tokenwise"] = "bilstm"
    """For attention: the context of each word: the whole text (bilstm), three words to each side (conv), or none."""
    scoring: Literal["additive", "dot"] = "additive"
    """For attention: how a word's hidden state becomes its weight."""
    state_size: int = Field(128, ge=4, le=2048, multiple_of=4)
    """For attention: the size of a word's hidden state, both directions together."""


class AttentionAuditOptions(Options):
    attention_rows: int | None = Field(None, ge=1)
    """How many held-out texts the attention tests use. The default is as many as take a minute or two."""
    epsilon: float = Field(0.01, gt=0, lt=1)
    """Attention tests: two predictions count as equal when their total variation distance is at most this."""
    retrain: bool = False
    """Also run the attention tests that train more models: uniform attention, other seeds, adversaries, guided MLPs."""
    retrain_seeds: int = Field(8, ge=1)
    """With --retrain: how many other seeds."""
    adversary_lambda: Annotated[list[Annotated[float, Field(gt=0)]], Accepts(Sequence[float])] = Field(
        [0.002, 0.01, 0.05, 0.25], min_length=1
    )
    """With --retrain: the weight that a trained adversary gives to moving its attention. Repeat it for a sweep."""
