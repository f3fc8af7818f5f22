"""The options of ``explain``, ``audit`` and ``compare``."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from tellwhy.core import InputError, Option
from tellwhy.options.data import DataOptions, FileOptions, TextOptions, as_names, as_text
from tellwhy.options.group import Options
from tellwhy.options.methods import AttentionAuditOptions, SennAuditOptions
from tellwhy.options.settings import TrainingOptions, as_amount
from tellwhy.options.translation import TranslationAuditOptions


class RowOptions(FileOptions):
    """What ``explain`` takes, with a fitted model or with a teacher."""

    keep: str | None = None
    """The most evidence for a row: a number of units, or a share such as 10%. A fitted model's own is its ceiling."""
    threshold: float | None = None
    """Predict the positive class from this probability up, in place of the model's own rule. For your own model of
    values, the score from which the decision changes."""
    id: str | None = None
    """A column to carry into the output."""
    image: str | None = None
    """The column of image paths. A fitted model remembers its own."""
    text: str | None = None
    """The column of text. A fitted model remembers its own."""
    signal: str | None = None
    """The column of signals. A fitted model remembers its own."""
    skip_unreadable: bool = False
    """Give an unreadable image or signal a line with an error, and go on."""

    @property
    def column(self) -> str | None:
        return self.image or self.text or self.signal

    _amount = field_validator("keep", mode="before")(as_amount)


class ExplainOptions(RowOptions):
    effects: Literal["steps", "shapley"] = "steps"
    """steps: the change at each unit's step, where the method has steps. shapley: order-free, and slower."""
    full: bool = False
    """Add the prediction from the whole input, or the explained model's, and flag the rows where it disagrees."""


class HoldingOptions(Options):
    """What it means for a decision or a value to hold, for ``explain`` and ``audit`` alike."""

    tolerance: str | None = Field(None, coerce_numbers_to_str=True)
    """How far a value may move and still hold: an amount, or a share of the value. By default, it may move a standard
    deviation towards the typical value."""
    tie: list[str] = []
    """Tables: columns, separated by commas, that are kept, filled and edited together. Repeat it for several sets."""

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
    """How other people's explanations are read."""

    keep: str | None = None
    """How many units of --scores to highlight: a number, or a share such as 10%."""
    rank: Literal["magnitude", "positive"] = "magnitude"
    """Rank --scores by their size, or with the most positive first."""
    column_map: str | Mapping[Any, Any] | None = None
    """A table of two columns: a one-hot code's name in --scores, and the column that it belongs to."""

    _amount = field_validator("keep", mode="before")(as_amount)


class FindingOptions(Options):
    """Which further findings to make."""

    subgroup: list[str] = []
    """A column by whose values the scores are also given. Repeat it for several."""
    boxes: str | None = None
    """A table of people's boxes: the image, then x, y, w and h, or x_min, y_min, x_max and y_max, in its pixels."""
    regions: str | None = None
    """People's masks over the whole image, as an .npy file."""
    spans: str | None = None
    """A column of people's spans, as JSON lists of [start, end]. For signals, also a table of row, start and end."""
    finding: str | None = None
    """The class that means "something is there", where the task is to find it anywhere. It changes the tests."""
    seeds: int = Field(1, ge=1, le=20)
    """Fit each model again, up to this many seeds in all, and report how far its evidence agrees."""
    replay: bool = True
    """Replay each model with its hidden values replaced. Without it, the leak test alone decides."""

    _names = field_validator("subgroup", mode="before")(as_names)
    _label = field_validator("finding", mode="before")(as_text)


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
    methods: list[str] = ["realx", "l2x", "invase", "basex"]
    """The methods to fit, separated by commas."""
    keeps: list[int] = []
    """With no budget, the values of k to try for l2x, separated by commas. The default is the paper's."""
    penalties: list[float] = []
    """With no budget, the values of --penalty to try, separated by commas. The default is the paper's."""

    @field_validator("methods", "keeps", "penalties", mode="before")
    @classmethod
    def _split(cls, value: Any) -> list[str]:
        given = value if isinstance(value, list | tuple) else [value]
        return [part.strip() for entry in given for part in str(entry).split(",") if part.strip()]
