"""The contract of a kind of data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.checks import check_model
from tellwhy.adapters.masker import Background
from tellwhy.adapters.matching import ClassMatch, ModelPredictions
from tellwhy.adapters.outputs import OutputFormat, are_probabilities
from tellwhy.adapters.stored import from_columns, from_predictions
from tellwhy.core import InputError, Inputs, Option, Units, warn
from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source
from tellwhy.modalities.annotations import Agreement
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.patterns.base import Finder
from tellwhy.options import DirectOptions, FindingOptions, Settings
from tellwhy.options.commands import ExplainOptions


class Encoder(BaseModel):
    """What ``fit`` learnt about how to read rows. It is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str

    @abstractmethod
    def encode(self, source: Source) -> Inputs: ...

    def encode_own(self, source: Source) -> Inputs:
        """The data of its own fit, of which only the training rows taught it."""
        return self.encode(source)

    def encode_row(self, cells: Mapping[str, Any]) -> Inputs | None:
        """What ``encode`` would make of one row, with no DataFrame. None leaves the row, and any message, to that."""
        return None


class Modality(ABC):
    """How one kind of data is read, split into units and hidden. A ``View`` draws it.

    The class answers for rows that are not yet encoded. An instance has an encoder, and the settings of one fit.
    """

    kind: ClassVar[str]
    plural: ClassVar[str]
    """As in "applies only to images"."""
    encoder_type: ClassVar[type[Encoder]]
    options: ClassVar[tuple[str, ...]] = ()
    """Those that are refused for other kinds."""
    background_limits: ClassVar[tuple[int, int]] = 1, 32
    """The fewest and the most rows of a background for perturbed inputs."""
    finder: ClassVar[type[Finder] | None] = None
    """It proposes the patterns of an overview."""

    units: Units

    def __init__(self, encoder: Encoder, settings: Settings) -> None:
        self.encoder, self.settings = encoder, settings

    # Reading rows.

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source, settings: Settings) -> bool: ...

    @classmethod  # noqa: B027
    def doubt(cls, source: Source, settings: Settings) -> None:
        """Warn where data that it recognises looks like another kind."""

    @classmethod
    def faults(cls, source: Source, settings: Settings) -> dict[int, str]:
        """For each row whose own file cannot be read, the reason."""
        return {}

    @classmethod
    def unreadable(cls, source: Source, settings: Settings) -> dict[int, str]:
        """The ``faults``. The user is told that those rows are skipped."""
        if faults := cls.faults(source, settings):
            row, reason = next(iter(faults.items()))
            first = f"first: {source.where(row)}, {reason}"
            warn(f"{len(faults):,} of the {cls.plural} cannot be read, and will be skipped ({first}).")
        return faults

    @classmethod
    def file_groups(cls, source: Source, settings: Settings) -> np.ndarray | None:
        """[N] group names, where ``--group`` names a field of the rows' own files."""
        return None

    @classmethod
    @abstractmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray | None:
        """Like ``copies``, before there is an encoder, so that a drawn split keeps copies on one side."""

    def copies(self, inputs: Inputs) -> np.ndarray | None:
        """[N] equal for rows that are copies of one another. None where equal rows need not be copies."""
        return inputs.fingerprints()

    def inspect(self, inputs: Inputs, rows: np.ndarray, y: np.ndarray) -> None:  # noqa: B027
        """Before training, warn of whatever in these rows and labels would make the evidence mislead."""

    @abstractmethod
    def sources(self, data: object, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        """New data for a fitted model, with its columns named as at ``fit``: ``rows`` at a time, or whole."""

    @abstractmethod
    def describe(self) -> str:
        """The input in a line, for ``info``."""

    # A user's model.

    @classmethod
    def suited_to(cls, settings: Settings, source: Source, teacher: Adapter) -> Settings:
        """The settings under which the evidence points only at what the model reads."""
        return settings

    @classmethod
    def background(
        cls,
        adapter: Adapter,
        rows: Dataset,
        settings: Settings,
        options: DirectOptions,
        like: Self | None = None,
        example: Source | None = None,
    ) -> Background:
        """``like`` is a fitted modality whose units to use. ``example`` shows the form of the rows to be explained."""
        raise InputError(
            f"A model of {cls.plural} cannot be called. Pass its predictions, as {Option('probabilities')}."
        )

    def predictions_of(
        self, teacher: object, data: Dataset, task: str | None, earlier: ClassMatch | None = None
    ) -> ModelPredictions | None:
        """An existing model's predictions for these rows: from the model itself, from an array, or from columns.

        ``earlier`` says how its outputs were read before, when it also passed the set-up checks.
        """
        settings, were_logits = self.settings.present_in(data.source.names), bool(earlier and earlier.logits)
        if isinstance(teacher, Adapter):
            background = self.background(teacher, data, settings, DirectOptions(), self)
            caller = ModelCaller(teacher, recalling=True)
            raw = caller.raw_own(background.own_masker(), np.arange(len(data)))
            form = caller.settle(raw, task, were_logits)
            if earlier is None:
                check_model(caller, background)
        elif teacher is not None or settings.probabilities:
            raw = (
                from_columns(data.source, settings)
                if teacher is None
                else from_predictions(teacher, data.numbers, data.total)
            )
            form = OutputFormat.of(raw, task, were_logits and not are_probabilities(raw.values))
        else:
            return None
        return ModelPredictions(form, form.decode(raw), isinstance(teacher, Adapter))

    # Audits.

    def covering(self, *inputs: Inputs) -> Self:
        """With enough units for the longest of these rows, where ``units`` are padded to a count."""
        return self

    def places_among(self, other: Self) -> list[int] | None:
        """Where these units lie among another model's, or None if they are the same. An error if they are not there."""
        if self.units.layout != other.units.layout:
            raise InputError(
                f"The models point at different units. Fit them with the same {Option('grid')}, {Option('window')} or "
                f"{Option('unit')}, or audit them apart."
            )
        if self.units.glance != other.units.glance:
            raise InputError(
                f"The models differ in {Option('glance')}, so one evaluator cannot judge them. Audit them apart."
            )
        return None

    @abstractmethod
    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        """[held-out rows, most units] from anyone's scores or masks. ``label`` names them in errors."""

    def annotations(self, options: FindingOptions, held: HeldOut) -> Agreement | None:
        """From what people marked, where the options name any."""
        return None
