"""The options for how the user's own model is called."""

from pydantic import Field

from tellwhy.options.group import Options


class CallingOptions(Options):
    calls: int | None = Field(None, ge=12)
    """The maximum number of inputs that your model is called on for one row."""
