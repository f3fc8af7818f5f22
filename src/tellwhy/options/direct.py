"""The options of ``explain`` and ``overview`` for the user's own model."""

from collections.abc import Collection
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from tellwhy.core import Amount, InputError, Option
from tellwhy.options.calling import CallingOptions
from tellwhy.options.commands import HoldingOptions, RowOptions
from tellwhy.options.data import FileOptions, SignalOptions, TeacherOptions
from tellwhy.options.generation import GenerationOptions
from tellwhy.options.group import Options
from tellwhy.options.settings import Settings
from tellwhy.options.values import Accepts, ColumnOrArray, CommaNames, Grid, Label, Names, NumberOrText, Pairs

_COLUMNS = "target", "ignore", "type", "id", "group", "image", "text"
_READING = (*_COLUMNS, "grid", "patch", "unit", "seed", "skip_unreadable", *SignalOptions.model_fields)


class ChangeOptions(RowOptions):
    limits: ClassVar = "freeze", "editable", "bound", "change_to", "change_margin"

    change: bool = False
    """Tables: also find the fewest and smallest edits that change the decision."""
    freeze: Names = []
    """A column that --change may not edit. Repeat it for several."""
    editable: Names = []
    """The only columns that --change may edit. Repeat it for several. The default is all except sex, race, age and the
    like."""
    change_to: Label = None
    """The class that a change must reach; for regression, up or down. The default is any other decision."""
    change_margin: float = Field(0, ge=0)
    """By how much a change must clear the threshold: a probability such as 0.05, or an amount of the value."""
    bound: Pairs = []
    """The range within which --change may move a number: COLUMN=LOW:HIGH (either end may be empty), COLUMN=up or
    COLUMN=down."""


class DirectOptions(CallingOptions, GenerationOptions, SignalOptions, ChangeOptions, HoldingOptions, TeacherOptions):
    for_each_call: ClassVar = frozenset(
        {
            *ChangeOptions.limits,
            *FileOptions.model_fields,
            "change",
            "keep",
            "target_class",
            "versus",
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

    positive: Label = None
    """Which of your model's two classes is the positive one, which --threshold and the attributions are for."""
    holds: NumberOrText = None
    """The share of perturbed inputs for which the decision must stay the same. The default is 95%."""
    target_class: Label = None
    """Find the evidence for this class, in place of the predicted one."""
    versus: Label = None
    """Ask why that class and not this one. The default is against all the others."""
    other_columns: Names = []
    """A column that goes to your model as it is, beside the text, image or signal. Repeat it for several."""
    display_names: Pairs = []
    """COLUMN=NAME: what sentences and pages call a column. Repeat it for several."""
    classes: CommaNames = []
    """Names for your model's classes, or for all its outputs, in its own order, separated by commas."""
    group: str | None = None
    """A column, such as the patient, by which a page of several outputs groups the rows."""
    task: Literal["classification", "regression", "generation"] | None = None
    """Whether your model's single output is a class, a value or generated text, if the model does not say."""
    target: Names = []
    """A column of labels, which is not passed to your model."""
    ignore: Names = []
    """Another column that is not passed to your model. Repeat it for several."""
    type: Pairs = []
    """COLUMN=number, COLUMN=category or COLUMN=date: the type in which a file's column is passed to your model."""
    grid: Grid = None
    """Images: patches along each side, such as 16, or rows and columns, such as 8x16."""
    patch: int | None = Field(None, ge=1)
    """Images: the side of a patch, in pixels."""
    unit: Literal["words", "sentences"] = "words"
    """Text: the smallest piece of evidence."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same perturbed inputs."""

    @field_validator("holds", mode="before")
    @classmethod
    def _as_share(cls, value: Any) -> str | None:
        if value is not None and not (amount := Amount.parse(value, Option("holds"))).is_share and amount.value != 1:
            raise InputError(f"{Option('holds')} is {value!r}. Give a share, such as 95%.")
        return None if value is None else str(Amount(amount.value, True))

    @property
    def generates(self) -> bool:
        return self.task == "generation" or bool(self.given(GenerationOptions.model_fields))

    @property
    def goal(self) -> float:
        return Amount.parse(self.holds or "95%").value

    def reading(self) -> Settings:
        """How the data is read."""
        return Settings.of(self.layout() | {name: value for name, value in self.given().items() if name in _READING})


class OverviewOptions(Options):
    """Beside these, an overview takes those ``DirectOptions`` that are not about single rows."""

    of_single_rows: ClassVar = (
        "keep",
        "holds",
        "target_class",
        "versus",
        "tolerance",
        "change",
        *ChangeOptions.limits,
        "unit",
        *GenerationOptions.model_fields,
    )

    suspect: Annotated[list[Any], Accepts(Any)] = []
    """Test only this pattern. Text: a phrase. Tables: COLUMN, COLUMN=VALUE or COLUMN=LOW:HIGH. Images: a box X,Y,W,H or
    a mask's file. Signals: START:END. Repeat it for several."""
    subgroup: Annotated[Names, Accepts(str | int | Collection[Any])] = []
    """Also report the patterns for each value of this column, such as the hospital. Repeat it for several."""
    group: ColumnOrArray = None
    """A column, such as the patient, whose rows are not independent. It is not passed to your model."""
    positive: Label = None
    """The class of --target to compare with all the others."""
    negative: Label = None
    """The class to compare with --positive. Rows of any other class count as unlabelled."""
    rows: int | None = Field(None, ge=40)
    """The maximum number of rows to use. The default is 500 images, 2,000 texts or 4,000 rows of a table."""
    calls: int | None = Field(None, ge=1000)
    """The maximum number of inputs that the model is called on. The default is 50,000 images, 25,000 texts or 500,000
    rows."""

    @field_validator("suspect", mode="before")
    @classmethod
    def _several(cls, value: Any) -> list[Any]:
        """Four numbers are one box."""
        several = isinstance(value, list | tuple) and not (
            len(value) == 4 and all(isinstance(one, Real) for one in value)
        )
        return list(value) if several else [value]
