"""The options of ``explain`` with a teacher."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from tellwhy.core import Amount, InputError, Option
from tellwhy.options import FileOptions
from tellwhy.options.commands import HoldingOptions, RowOptions
from tellwhy.options.data import DataOptions, SignalOptions, TeacherOptions, as_names, as_text
from tellwhy.options.group import Options
from tellwhy.options.settings import Settings

_COLUMNS = "target", "ignore", "type", "id", "group", "image", "text"
_READING = (*_COLUMNS, "grid", "patch", "unit", "seed", "skip_unreadable", *SignalOptions.model_fields)


class ChangeOptions(RowOptions):
    limits: ClassVar = "freeze", "editable", "bound", "change_to", "change_margin"

    change: bool = False
    """Tables: also find the fewest and smallest edits that change the decision."""
    freeze: list[str] = []
    """A column that --change may not edit. Repeat it for several."""
    editable: list[str] = []
    """The only columns that --change may edit. Repeat it for several. By default, all but sex, race, age and the
    like."""
    change_to: str | None = None
    """The class that a change must reach; or for a value, up or down. By default, any other decision."""
    change_margin: float = Field(0, ge=0)
    """By how much a change must clear the threshold: a probability such as 0.05, or an amount of the value."""
    bound: list[str] = []
    """COLUMN=LOW:HIGH, with either end left open, or COLUMN=up or COLUMN=down: where --change may take a number."""

    _names = field_validator("freeze", "editable", mode="before")(as_names)
    _class = field_validator("change_to", mode="before")(as_text)

    @field_validator("bound", mode="before")
    @classmethod
    def _as_entries(cls, value: Any) -> list[str]:
        def worded(limit: Any) -> str:
            return (
                ":".join("" if end is None else str(end) for end in limit)
                if isinstance(limit, tuple | list)
                else str(limit)
            )

        return (
            [f"{name}={worded(limit)}" for name, limit in value.items()]
            if isinstance(value, Mapping)
            else as_names(value)
        )


class DirectOptions(SignalOptions, ChangeOptions, HoldingOptions, TeacherOptions):
    for_each_call: ClassVar = frozenset(
        {
            *ChangeOptions.limits,
            *FileOptions.model_fields,
            "change",
            "keep",
            "holds",
            "tolerance",
            "id",
            "target",
            "group",
            "display_names",
            "skip_unreadable",
        }
    )
    """Those that a ready ``Explainer`` takes for one call. The others are settled in its set-up."""

    positive: str | None = None
    """Which of your model's two classes is the positive one, which --threshold and the attributions are for."""
    holds: str | None = None
    """The share of perturbed inputs under which the decision must hold. The default is 95%."""
    calls: int | None = Field(None, ge=100)
    """The most inputs that the teacher is asked about for one row."""
    display_names: list[str] = []
    """COLUMN=NAME: what sentences and pages call a column. Repeat it for several."""
    classes: list[str] = []
    """Names for the teacher's classes, or for all its outputs, in its own order, separated by commas."""
    group: str | None = None
    """A column, such as the patient, by which a page of several outputs groups the rows."""
    task: Literal["classification", "regression"] | None = None
    """What the teacher's one output is, where it does not say."""
    target: list[str] = []
    """A column of labels, which is kept from the teacher."""
    ignore: list[str] = []
    """Another column to keep from the teacher. Repeat it for several."""
    type: list[str] = []
    """COLUMN=number, COLUMN=category or COLUMN=date: how a file's column reaches the teacher."""
    grid: str | None = None
    """Images: patches along each side, such as 16, or rows and columns, such as 8x16."""
    patch: int | None = Field(None, ge=1)
    """Images: the side of a patch, in pixels."""
    unit: Literal["words", "sentences"] = "words"
    """Text: what a piece of evidence is."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same perturbed inputs."""

    _positive_class = field_validator("positive", mode="before")(as_text)
    _more_names = field_validator("target", "ignore", mode="before")(as_names)
    _pairs = field_validator("type", "display_names", mode="before")(lambda value: DataOptions._as_pairs(value))
    _grid = field_validator("grid", mode="before")(lambda value: DataOptions._as_grid(value))
    _classes = field_validator("classes", mode="before")(lambda value: DataOptions._split_names(value))

    @field_validator("holds", mode="before")
    @classmethod
    def _as_share(cls, value: Any) -> str | None:
        if value is not None and not (amount := Amount.parse(value, Option("holds"))).is_share and amount.value != 1:
            raise InputError(f"{Option('holds')} is {value!r}. Give a share, such as 95%.")
        return None if value is None else str(Amount(amount.value, True))

    @property
    def goal(self) -> float:
        return Amount.parse(self.holds or "95%").value

    def reading(self) -> Settings:
        """How the data is read."""
        return Settings.of(self.layout() | {name: value for name, value in self.given().items() if name in _READING})


class OverviewOptions(Options):
    """Beside these, an overview takes those ``DirectOptions`` that are not about single rows."""

    of_single_rows: ClassVar = "keep", "holds", "tolerance", "change", *ChangeOptions.limits, "unit"

    suspect: list[Any] = []
    """Test only this: a phrase; COLUMN, COLUMN=VALUE or COLUMN=LOW:HIGH; a box X,Y,W,H or a mask's file; START:END."""
    subgroup: list[str] = []
    """A column, such as the hospital, by whose values reliance is also given. Repeat it for several."""
    group: str | None = None
    """A column, such as the patient, whose rows are not independent. It is kept from the teacher."""
    positive: str | None = None
    """The class of --target to set against all its others."""
    negative: str | None = None
    """The class to set against --positive. Rows with neither count as unlabelled."""
    rows: int | None = Field(None, ge=40)
    """The most rows to use. The default is 500 images, 2,000 texts or 4,000 rows of a table."""
    calls: int | None = Field(None, ge=1000)
    """The most inputs that the model is asked about. The default is 50,000 images, 25,000 texts or 500,000 rows."""

    _names = field_validator("subgroup", mode="before")(as_names)
    _labels = field_validator("group", "positive", "negative", mode="before")(as_text)

    @field_validator("suspect", mode="before")
    @classmethod
    def _several(cls, value: Any) -> list[Any]:
        """Four numbers are one box."""
        several = isinstance(value, list | tuple) and not (
            len(value) == 4 and all(isinstance(one, Real) for one in value)
        )
        return list(value) if several else [value]
