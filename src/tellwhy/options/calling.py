"""The options for how the user's own model is called."""

from pydantic import Field

from tellwhy.options.group import Options


class CallingOptions(Options):
    calls: int | None = Field(None, ge=12)
    """The maximum number of inputs that your model is called on for one row. A low one shortens the set-up too."""
    workers: int = Field(1, ge=1, le=256)
    """How many calls of your function may be under way at once, as for a web service. The results are the same."""
