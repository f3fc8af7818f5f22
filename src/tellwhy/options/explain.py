"""The options of ``explain``."""

from typing import Literal

from pydantic import Field, field_validator

from tellwhy.options import as_amount
from tellwhy.options.data import FileOptions


class ExplainOptions(FileOptions):
    keep: str | None = None
    """A smaller ceiling than the model was fitted with: a number of units, or a share such as 10%."""
    effects: Literal["steps", "shapley"] = "steps"
    """steps: the change at each unit's step, where the method has steps. shapley: order-free, and slower."""
    full: bool = False
    """Add the prediction from the whole input, or the explained model's, and flag the rows where it disagrees."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """Predict the positive class from this probability up, in place of the model's own threshold."""
    id: str | None = None
    """A column to carry into the output."""
    image: str | None = None
    """The column of image paths, where it has another name than at fit."""
    text: str | None = None
    """The column of text, where it has another name than at fit."""
    skip_unreadable: bool = False
    """Give an unreadable image a line with an error, and go on."""

    @property
    def column(self) -> str | None:
        return self.image or self.text

    _amount = field_validator("keep", mode="before")(as_amount)
