"""Options for the rationale and hardkuma methods."""

from typing import Any, Literal

from pydantic import Field, field_validator

from tellwhy.core.budget import Amount
from tellwhy.core.errors import InputError
from tellwhy.options.group import Options


class RationaleOptions(Options):
    """For ``fit``."""

    generator: Literal["independent", "dependent"] = "independent"
    """dependent: each word's gate also sees the decisions before it. It is slower."""
    coherence: float | None = Field(None, ge=0)
    """For rationale: what a switch between kept and dropped words costs, in kept words. The default is 0.5."""
    transitions: str | None = None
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
        raise InputError(f"--transitions is {value!r}. Give a share of the words, such as 10%.")
