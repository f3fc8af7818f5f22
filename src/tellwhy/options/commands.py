"""The options of ``explain``, ``audit`` and ``compare``."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from tellwhy.core import InputError, Option
from tellwhy.options.data import DataOptions, FileOptions, TextOptions
from tellwhy.options.group import Options
from tellwhy.options.methods import AttentionAuditOptions, SennAuditOptions
from tellwhy.options.settings import TrainingOptions
from tellwhy.options.translation import TranslationAuditOptions
from tellwhy.options.values import Accepts, CountOrShare, File, Label, Names, NumberOrText


class RowOptions(FileOptions):
    """What ``explain`` takes, with a fitted model or with the user's own."""

    keep: CountOrShare = None
    """The most evidence for a row: a number of units (columns, patches, words or windows), or a share such as 10%. A
    fitted model never keeps more than it was fitted to."""
    threshold: float | None = None
    """Predict the positive class from this probability up, in place of the model's own rule. For your own regression
    model, the value at which the decision changes."""
    id: str | None = None
    """A column to copy to the output."""
    image: str | None = None
    """The column of image paths. A fitted model remembers its own."""
    text: str | None = None
    """The column of text. A fitted model remembers its own."""
    signal: str | None = None
    """The column of signals. A fitted model remembers its own."""
    skip_unreadable: bool = False
    """Give an unreadable image or signal a record with an error, and continue."""

    @property
    def column(self) -> str | None:
        return self.image or self.text or self.signal


class ExplainOptions(RowOptions):
    effects: Literal["steps", "shapley"] = "steps"
    """steps: a unit's effect is the change at the step that reveals it, if the method has steps. shapley: Shapley
    values, which do not depend on the order and are slower."""
    full: bool = False
    """Add the prediction from the whole input, or your model's if one is explained, and mark the rows where it
    differs."""


class HoldingOptions(Options):
    """What it means for a decision or a value to hold, for ``explain`` and ``audit`` alike."""

    tolerance: NumberOrText = Field(None, coerce_numbers_to_str=True)
    """Regression: how far a prediction may move and still count as the same: an amount, or a share such as 10%. By
    default, it may move one standard deviation towards the typical value."""
    tie: Annotated[list[str], Accepts(str | Sequence[str] | Sequence[Sequence[str | int]])] = []
    """Tables: columns, separated by commas, that are kept, hidden and edited together. Repeat it for several sets."""

    @field_validator("tie", mode="before")
    @classmethod
    def _as_sets(cls, value: Any) -> list[str]:
        sets = [value] if isinstance(value, str) else list(value or ())
        if sets and all(isinstance(one, str) and "," not in one for one in sets):
            sets = [sets]
        return [one if isinstance(one, str) else ",".join(map(str, one)) for one in sets]

    @field_validator("tolerance")
    @classmethod
    def _positive(cls, value: str | None) -> str | None:
        try:
            if value is None or 0 <= float(value.removesuffix("%")) < float("inf"):
                return value
        except ValueError:
            pass
        raise InputError(f"{Option('tolerance')} is {value!r}. Give an amount such as 5000, or a share such as 10%.")


class OutsideOptions(Options):
    """How explanations from other tools are read."""

    keep: CountOrShare = None
    """How many units of --scores to highlight: a number, or a share such as 10%."""
    rank: Literal["magnitude", "positive"] = "magnitude"
    """Rank --scores by their size, or with the most positive first."""
    column_map: Annotated[str | Mapping[Any, Any] | None, Accepts(str | os.PathLike[str] | Mapping[Any, Any])] = None
    """A table of two columns: the name of a one-hot feature in --scores, and the column that it comes from."""


class FindingOptions(Options):
    """Optional checks of an audit."""

    subgroup: Names = []
    """Also report the scores for each value of this column. Repeat it for several."""
    boxes: File = None
    """A table of annotated boxes: the image, then x, y, w and h, or x_min, y_min, x_max and y_max, in pixels."""
    regions: File = None
    """Annotated masks over the whole image, as an .npy file."""
    spans: Annotated[str | None, Accepts(str | os.PathLike[str] | Collection[Any])] = None
    """A column of annotated spans, as JSON lists of [start, end]. For signals, also a table of row, start and end."""
    finding: Label = None
    """The class that means "something is there", where the task is to find it anywhere. It changes the tests. A
    model fitted with the mil network names its own."""
    seeds: int = Field(1, ge=1, le=20)
    """Fit each model again, up to this many seeds in all, and report how far its evidence agrees."""
    replay: bool = True
    """Check that each model gives the same answer when its hidden values are replaced. Without this check, the leak
    test alone decides."""


class AuditOptions(
    TranslationAuditOptions,
    AttentionAuditOptions,
    SennAuditOptions,
    TextOptions,
    TrainingOptions,
    FindingOptions,
    OutsideOptions,
    HoldingOptions,
    DataOptions,
):
    """Data options need no repeating where a model remembers them. Training options are for the evaluator."""


class CompareOptions(FindingOptions):
    methods: Annotated[list[str], Accepts(str | Sequence[str])] = ["realx", "l2x", "invase", "basex"]
    """The methods to fit, separated by commas."""
    keeps: Annotated[list[int], Accepts(int | str | Sequence[int])] = []
    """Where no amount of evidence is given, the values of --keep to try for l2x, separated by commas. The default is
    those of Jethani et al."""
    penalties: Annotated[list[float], Accepts(float | str | Sequence[float])] = []
    """Where no amount of evidence is given, the values of --penalty to try, separated by commas. The default is those
    of Jethani et al."""

    @field_validator("methods", "keeps", "penalties", mode="before")
    @classmethod
    def _split(cls, value: Any) -> list[str]:
        given = value if isinstance(value, list | tuple) else [value]
        return [part.strip() for entry in given for part in str(entry).split(",") if part.strip()]
