"""Options that say how to read the data. A model remembers them."""

import io
import os
from collections.abc import Callable, Collection, Sequence, Sized
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from tellwhy.core import InputError, Option
from tellwhy.options.group import Options
from tellwhy.options.values import Accepts, Column, ColumnOrArray, CommaNames, File, Grid, Label, Names, Pairs, as_names

PATIENT_ID = "PatientID"
"""A group that needs no column."""
COLUMN_OPTIONS = ("group", "split", "time", "weight", "id")
"""The optional columns. From Python, each may be given as an array."""
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


class FileOptions(Options):
    """Overrides for a table file whose format is detected wrongly."""

    separator: str | None = None
    """The character between cells."""
    encoding: str | None = None
    """The text encoding, such as cp1252."""
    header: bool | None = None
    """Whether the first row names the columns. Without one they are column1, column2..."""
    skip: int | None = Field(None, ge=0)
    """The number of title lines above the header."""
    sheet: Annotated[str | None, Accepts(str | int)] = Field(None, coerce_numbers_to_str=True)
    """The worksheet of an xlsx file: its name, or its number from 1."""
    names: CommaNames = []
    """Names for the columns of a file with no header, separated by commas."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    missing: Names = []
    """Another spelling of a missing value. Repeat it for several."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        separator = given and _SEPARATOR_NAMES.get(given.lower(), given)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n\0'):
            raise InputError(
                f"{Option('separator')} is {given!r}. Give tab, space, or any one character except a quote or newline."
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
    signal: Column = None
    """The column of signals: .npy files, or WFDB records."""
    kind: Literal["signal", "image"] | None = None
    """What an array holds. Signals are [N, channels, samples] or [N, samples]."""
    window: int | None = Field(None, ge=1)
    """The number of samples in a piece of evidence. The default is a twentieth of a typical record."""
    channels_last: bool = False
    """Each signal is [samples, channels], as Keras takes it, and so an array is [N, samples, channels]."""
    by_channel: bool = False
    """Make each piece of evidence a window of one channel, instead of a window of all channels."""
    rate: float | None = Field(None, gt=0)
    """Samples per second, so that pages show seconds. A WFDB record gives its own."""

    @property
    def of_signals(self) -> bool:
        return self.kind == "signal" or self.signal is not None


class DataOptions(SignalOptions, FileOptions):
    target: Names = []
    """The column to predict. Repeat it for several targets."""
    image: Column = None
    """The column of image paths."""
    text: Column = None
    """The column of text."""
    ignore: Names = []
    """A column to leave out. Repeat it for several."""
    id: ColumnOrArray = None
    """A column that names each row. It is copied to the output, and is not used as a feature."""
    type: Pairs = []
    """COLUMN=number, COLUMN=category or COLUMN=date, in place of the detected type."""
    task: Literal["classification", "regression", "retrieval"] | None = None
    """The kind of target. The default is detected from its values."""
    positive: Label = None
    """The class of interest. With more than two classes, it is compared with all the others."""
    negative: Label = None
    """The class to compare with --positive. Rows of any other class are left out."""
    blank: Literal["negative", "positive", "unknown"] | None = None
    """What a blank label means. The default is unknown, which leaves the row out for that target."""
    uncertain: Literal["negative", "positive", "unknown", "class"] | None = None
    """What a label of -1 means, as in CheXpert. Give class where it is a class like any other."""
    gather: bool = False
    """Merge the rows that name the same image or signal. It gets every finding that any of those rows gives."""
    rater: Column = None
    """The column that names the annotator. Rows are merged as with --gather, and labels are decided by majority
    vote."""
    balance: bool = False
    """Draw equally many rows of each class. Probabilities then describe that balanced set."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """Predict the positive class from this probability up. The default is 0.5."""
    probabilities: Pairs = []
    """An existing model's predictions: LABEL=COLUMN for each class, or one COLUMN for the positive class or value."""
    weight: ColumnOrArray = None
    """A column of row weights."""
    split: ColumnOrArray = None
    """A column whose values are train, val and test."""
    time: ColumnOrArray = None
    """A column that orders the rows. The latest are held out."""
    test: Annotated[str | None, Accepts(str | os.PathLike[str] | Sized)] = None
    """The held-out rows, where they are separate from the data."""
    holdout: float = Field(0.2, ge=0, lt=1)
    """The share of rows to hold out for the audit, where no test rows are given."""
    group: ColumnOrArray = None
    """A column, such as the patient, whose rows stay in one split. For DICOM files the default is the PatientID in
    their headers."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same splits and weights."""
    size: int | None = Field(None, ge=1, le=4096)
    """Images: the side, in pixels, at which the networks see them."""
    grid: Grid = None
    """Images: patches along each side, such as 16, or rows and columns, such as 8x16."""
    patch: int | None = Field(None, ge=1)
    """Images: the side of a patch, in the original's pixels. 1 makes each pixel a unit."""
    skip_unreadable: bool = False
    """Images and signals: skip the files that cannot be read."""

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
    """Text: the column of queries, where --task is retrieval. --text is then the column of candidates."""
    vectors: File = None
    """Text: pretrained word vectors: a Hugging Face model's name or folder, or a GloVe or word2vec text file."""
    teacher: str | None = None
    """The model to explain: FILE.py:NAME, module:NAME, or a Hugging Face classifier by name or folder."""


class TeacherOptions(Options):
    """How the user's own model is called."""

    preprocess: str | Callable[..., Any] | None = None
    """FILE.py:NAME of a function that turns one image, at its original size, or one signal, into your model's input."""
    loader: str | Callable[..., Any] | None = None
    """FILE.py:NAME of a function that reads the pixels from an image's path, such as a DICOM file's at full depth."""
    output: Annotated[str | None, Accepts(str | int | Sequence[str | int])] = Field(None, coerce_numbers_to_str=True)
    """Which of your model's independent outputs to explain: its name, or its number from 0."""
    logits: bool = False
    """Your model's outputs are logits, even if they look like probabilities."""

    @field_validator("output", mode="before")
    @classmethod
    def _one(cls, value: Any) -> Any:
        if len(names := as_names(value) if isinstance(value, list | tuple) else [value]) > 1:
            raise InputError(
                f"{Option('output')} names several outputs. Give one: only explain takes several, with "
                f"{Option('teacher')} and without {Option('full')}."
            )
        return names[0] if names else None
