"""The options of ``explain`` with a teacher."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from tellwhy.core import Amount, InputError, Option
from tellwhy.options.commands import RowOptions
from tellwhy.options.data import DataOptions, SignalOptions, TeacherOptions, as_names, as_text
from tellwhy.options.group import Options
from tellwhy.options.settings import Settings

_COLUMNS = "target", "ignore", "type", "id", "group", "image", "text"
_READING = (*_COLUMNS, "grid", "patch", "unit", "seed", "skip_unreadable", *SignalOptions.model_fields)


class ChangeOptions(RowOptions):
    change: bool = False
    """Tables: also find the fewest and smallest edits that change the decision."""
    freeze: list[str] = []
    """A column that --change may not edit. Repeat it for several."""
    bound: list[str] = []
    """COLUMN=LOW:HIGH, with either end left open, or COLUMN=up or COLUMN=down: where --change may take a number."""

    _names = field_validator("freeze", mode="before")(as_names)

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


class DirectOptions(SignalOptions, ChangeOptions, TeacherOptions):
    holds: str | None = None
    """The share of fill-ins under which the decision must hold. The default is 95%."""
    tolerance: str | None = Field(None, coerce_numbers_to_str=True)
    """How far a value may move and still hold: an amount, or a share of the value. The default is half its spread."""
    calls: int | None = Field(None, ge=100)
    """The most inputs that the teacher is asked about for one row."""
    tie: list[str] = []
    """Tables: columns, separated by commas, that are kept, filled and edited together. Repeat it for several sets."""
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
    """The same seed gives the same fill-ins."""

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

    @property
    def goal(self) -> float:
        return Amount.parse(self.holds or "95%").value

    def reading(self) -> Settings:
        """How the data is read."""
        return Settings.of(self.layout() | {name: value for name, value in self.given().items() if name in _READING})


class OverviewOptions(Options):
    """Beside these, an overview takes those ``DirectOptions`` that are not about single rows."""

    of_single_rows: ClassVar = "keep", "holds", "tolerance", "change", "freeze", "bound", "unit"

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
    """The most rows to use. The default is 500 pictures, 2,000 texts or 4,000 rows of a table."""
    calls: int | None = Field(None, ge=1000)
    """The most inputs that the model is asked about. The default is 50,000 pictures, 25,000 texts or 500,000 rows."""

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
