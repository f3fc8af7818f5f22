"""The options for what is written beside explanations."""

from pydantic import Field

from tellwhy.options.group import Options
from tellwhy.options.values import Label


class ReasonCodeOptions(Options):
    """In Python, these are keywords of ``Explanations.save`` and ``Explanations.reason_codes``."""

    reason_codes: int | None = Field(None, ge=1, le=100)
    """Tables: also write up to this many adverse reasons for each row, strongest first."""
    adverse: Label = None
    """The adverse outcome: a class, or for a model of values, low or high. The default is the positive class, or a
    value below --threshold."""
    reason_groups: list[str] = []
    """NAME=COLUMN,COLUMN: columns that count as one reason. Repeat it for several."""
    reason_wording: list[str] = []
    """NAME=TEXT: your own wording for the reason of a column or a group. Repeat it for several."""
