"""Options that say how to read the data. A model remembers them."""

import io
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from tellwhy.core import InputError, Option
from tellwhy.options.group import Options

PATIENT_ID = "PatientID"
"""A group that needs no column."""
COLUMN_OPTIONS = ("group", "split", "time", "weight", "id")
"""The optional columns. From Python, each may be given as an array."""
Meaning = Literal["negative", "positive", "unknown"]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


def as_text(value: Any) -> str | None:
    return None if value is None else str(value)


def as_names(value: Any) -> Any:
    """One name or several, as a list of strings. A DataFrame's columns and labels may be numbers."""
    if value is None:
        return []
    return [str(value)] if isinstance(value, str | int) else [str(name) for name in value]


class FileOptions(Options):
    """Overrides for a table file whose form is not found by itself."""

    separator: str | None = None
    """The character between cells."""
    encoding: str | None = None
    """The text encoding, such as cp1252."""
    header: bool | None = None
    """Whether the first row names the columns. Without one they are column1, column2..."""
    skip: int | None = Field(None, ge=0)
    """Title lines above the header."""
    sheet: str | None = Field(None, coerce_numbers_to_str=True)
    """The worksheet of an xlsx file: its name, or its number from 1."""
    names: list[str] = []
    """Names for the columns of a file with no header, separated by commas."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    missing: list[str] = []
    """Another spelling of a missing value. Repeat it for several."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""

    _lists = field_validator("missing", mode="before")(as_names)

    @field_validator("names", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> list[str]:
        names = as_names(value)
        return [name.strip() for name in names[0].split(",")] if len(names) == 1 else names

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        separator = given and _SEPARATOR_NAMES.get(given.lower(), given)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n\0'):
            raise InputError(
                f"{Option('separator')} is {given!r}. Give tab, space, or one character but a quote or a line end."
            )
        return separator

    @field_validator("encoding")
    @classmethod
    def _known(cls, given: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=given or "utf-8")
        except LookupError:
            raise InputError(
                f"{Option('encoding')} is {given!r}. Give a text encoding, such as utf-8 or cp1252."
            ) from None
        return given

    def layout(self) -> dict[str, Any]:
        """The overrides that were given."""
        return self.given(FileOptions.model_fields)

    def dialect(self) -> "FileOptions":
        return FileOptions(**self.layout())

    def for_another_file(self, layout: dict[str, Any]) -> "list[FileOptions]":
        """The dialects to try on a later file: one that finds the layout afresh, then the remembered one."""
        meanings = {name: value for name, value in self.layout().items() if name in ("missing", "day_first")}
        remembered, afresh = FileOptions(**self.layout() | layout), FileOptions(**meanings | layout)
        return [remembered] if remembered == afresh else [afresh, remembered]


class SignalOptions(Options):
    signal: str | None = None
    """The column of signals: .npy files, or WFDB records."""
    kind: Literal["signal", "image"] | None = None
    """What an array holds. Signals are [N, channels, samples] or [N, samples]."""
    window: int | None = Field(None, ge=1)
    """The samples in a piece of evidence. The default is a twentieth of a typical record."""
    by_channel: bool = False
    """Make a piece of evidence a window of one channel, and not of all."""
    rate: float | None = Field(None, gt=0)
    """Samples a second, so that pages show seconds. A WFDB record gives its own."""

    _column = field_validator("signal", mode="before")(as_text)

    @property
    def of_signals(self) -> bool:
        return self.kind == "signal" or self.signal is not None


class DataOptions(SignalOptions, FileOptions):
    target: list[str] = []
    """The column to predict. Repeat it for several targets."""
    image: str | None = None
    """The column of image paths."""
    text: str | None = None
    """The column of text."""
    ignore: list[str] = []
    """A column to leave out. Repeat it for several."""
    id: str | None = None
    """A column that names each row. It is carried into the output, and is no feature."""
    type: list[str] = []
    """COLUMN=number, COLUMN=category or COLUMN=date, in place of the type that was found."""
    task: Literal["classification", "regression", "retrieval"] | None = None
    """What kind of target it is, where the guess is wrong."""
    positive: str | None = None
    """The class of interest. With more than two classes, it is set against the rest."""
    negative: str | None = None
    """The class to set against --positive. Rows with neither are left out."""
    blank: Meaning | None = None
    """What a blank label means. The default is unknown, which leaves the row out for that target."""
    uncertain: Meaning | None = None
    """What a label of -1 means, as in CheXpert. The default is a class of its own."""
    gather: bool = False
    """Gather the rows that name one image or signal. It has each finding that any of them gives."""
    rater: str | None = None
    """Gather them, with this column of who read it. It has each finding that most of its raters give."""
    balance: bool = False
    """Draw equally many rows of each class. Probabilities then describe that balanced set."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """Predict the positive class from this probability up. The default is 0.5."""
    probabilities: list[str] = []
    """An existing model's predictions: LABEL=COLUMN for each class, or one COLUMN for the positive class or value."""
    weight: str | None = None
    """A column of row weights."""
    split: str | None = None
    """A column of train, val and test."""
    time: str | None = None
    """A column that orders the rows. The latest are held out."""
    test: str | None = None
    """A file of held-out rows."""
    holdout: float = Field(0.2, ge=0, lt=1)
    """The share of rows to hold out for the audit, where no test rows are given."""
    group: str | None = None
    """A column, such as the patient, whose rows stay in one split. PatientID reads it from DICOM files."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same splits and weights."""
    size: int | None = Field(None, ge=1, le=4096)
    """Images: the side, in pixels, at which the networks see them."""
    grid: str | None = None
    """Images: patches along each side, such as 16, or rows and columns, such as 8x16."""
    patch: int | None = Field(None, ge=1)
    """Images: the side of a patch, in the original's pixels. 1 makes each pixel a unit."""
    skip_unreadable: bool = False
    """Images and signals: go on without the files that cannot be read."""

    _more_lists = field_validator("target", "ignore", mode="before")(as_names)

    _texts = field_validator(
        "image", "text", "id", "positive", "negative", "weight", "split", "time", "group", "rater", mode="before"
    )(as_text)

    @field_validator("type", "probabilities", mode="before")
    @classmethod
    def _as_pairs(cls, value: Any) -> list[str]:
        return [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else as_names(value)

    @field_validator("grid", mode="before")
    @classmethod
    def _as_grid(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower().replace("×", "x")
        sides = text.split("x")
        if len(sides) > 2 or not all(side.isdecimal() and int(side) > 0 for side in sides):
            raise InputError(f"{Option('grid')} is {value!r}. Give the patches along a side, such as 16, or 8x16.")
        return f"{sides[0]}x{sides[-1]}"

    @property
    def grid_cells(self) -> tuple[int, int] | None:
        """The patches down and across."""
        down, _, across = (self.grid or "").partition("x")
        return (int(down), int(across)) if self.grid else None

    @property
    def gathers(self) -> bool:
        return self.gather or self.rater is not None

    def column_types(self) -> dict[str, str]:
        pairs = [entry.rpartition("=") for entry in self.type]
        for entry, (column, _, kind) in zip(self.type, pairs, strict=True):
            if not column or kind not in ("number", "category", "date"):
                raise InputError(f"{Option('type')} is {entry!r}. Give COLUMN=number, COLUMN=category or COLUMN=date.")
        return {column: kind for column, _, kind in pairs}

    def probability_columns(self) -> list[str]:
        return [entry.rpartition("=")[2] for entry in self.probabilities]

    def present_in(self, columns: Collection[str]) -> Self:
        """Without the optional columns that a later file lacks."""
        lacking: dict[str, Any] = {
            option: None
            for option in COLUMN_OPTIONS
            if (name := getattr(self, option)) and name not in columns and name != PATIENT_ID
        }
        if self.rater is not None and self.rater not in columns:
            lacking |= {"rater": None, "gather": True}
        if not set(self.probability_columns()) <= set(columns):
            lacking["probabilities"] = []
        return self.model_copy(update=lacking)

    def roles(self) -> list[str]:
        """The columns that have a job other than being a feature."""
        single = [
            self.image,
            self.text,
            self.signal,
            self.id,
            self.weight,
            self.split,
            self.time,
            self.group,
            self.rater,
        ]
        return [*self.target, *self.ignore, *self.probability_columns(), *(name for name in single if name)]


class TextOptions(Options):
    unit: Literal["words", "sentences"] = "words"
    """Text: what a piece of evidence is."""
    query: str | None = None
    """Text: for --task retrieval, the column of queries. --text is then the column of candidates."""
    vectors: str | None = None
    """Text: pretrained word vectors: a Hugging Face model's name or folder, or a GloVe or word2vec text file."""
    teacher: str | None = None
    """The model to explain: FILE.py:NAME, module:NAME, or a Hugging Face classifier by name or folder."""


class TeacherOptions(Options):
    """How a model that the user already has is asked."""

    preprocess: str | Callable[..., Any] | None = None
    """FILE.py:NAME of a function from one image, at its original size, or one signal, to your model's input."""
    loader: str | Callable[..., Any] | None = None
    """FILE.py:NAME of a function from an image's path to its pixels, such as a DICOM file's at their full depth."""
    output: str | None = Field(None, coerce_numbers_to_str=True)
    """Which of the teacher's independent outputs to explain: its name, or its number from 0."""
    logits: bool = False
    """The teacher's outputs are logits, even where they look like probabilities."""

    @field_validator("output", mode="before")
    @classmethod
    def _one(cls, value: Any) -> Any:
        if len(names := as_names(value) if isinstance(value, list | tuple) else [value]) > 1:
            raise InputError(
                f"Only explain with {Option('teacher')}, and without {Option('full')}, takes several of "
                f"{Option('output')}. Give one."
            )
        return names[0] if names else None
