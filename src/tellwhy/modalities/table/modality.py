"""What tables give to every method and command."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tellwhy.core import InputError, Inputs, Network, Rows, Schedule, cut, notice
from tellwhy.data.dataset import Dataset, cell_codes, row_hashes
from tellwhy.data.readers import stream_source
from tellwhy.data.source import Source
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Modality, Networks, OnnxInput
from tellwhy.modalities.fill_ins import FillIns
from tellwhy.modalities.own_networks import own_body
from tellwhy.modalities.table.alternatives import other_columns
from tellwhy.modalities.table.attributions import read_attributions
from tellwhy.modalities.table.encoder import TableEncoder, TableInputs
from tellwhy.modalities.table.fill_ins import TableFillIns
from tellwhy.modalities.table.frames import columns_read, kinds_in, labelled, table_of
from tellwhy.modalities.table.giveaway import warn_of_giveaways
from tellwhy.modalities.table.networks import GatedLayers, LinearFirst, TableNetwork
from tellwhy.modalities.table.patterns import TableFinder
from tellwhy.modalities.table.repeats import are_copies, warn_of_repeats
from tellwhy.modalities.table.serving import served_cells
from tellwhy.modalities.table.units import Columns
from tellwhy.options import DirectOptions, Settings
from tellwhy.options.commands import ExplainOptions
from tellwhy.teachers.base import Teacher
from tellwhy.training.plan import Plan, epochs_for

_NETWORKS = "linear", "narrow", "wide"
_FEW_ROWS, _MANY_ROWS = 1000, 3000


class TableModality(Modality):
    kind, plural, default_method, encoder_type = "table", "tables", "stepwise", TableEncoder
    options, background_rows = ("change", "freeze", "bound", "tie", "display_names"), (20, 4000)
    finder = TableFinder

    encoder: TableEncoder
    units: Columns

    def __init__(self, encoder: TableEncoder, settings: Settings, networks: Networks) -> None:
        if settings.pretrained:
            raise InputError("--pretrained applies only to images and text. Leave it out for a table.")
        if settings.network not in (None, *_NETWORKS):
            raise InputError(f"--network is {settings.network!r}. For a table, choose from {', '.join(_NETWORKS)}.")
        super().__init__(encoder, settings, networks)
        self.units = Columns(len(encoder.names))

    def device(self, named: str | None) -> str | None:
        """The default networks are so small that a GPU would spend its time starting kernels."""
        return named or (None if self.networks else "cpu")

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return True

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        for name in settings.ignore:
            source.column(name)
        columns, types = _features(source, settings), settings.column_types()
        return cls(TableEncoder.fit(source, columns, rows, types=types, dialect=settings.dialect()), settings, {})

    def sized(self, rows: int, outputs: Sequence[int]) -> Self:
        """No name means ``narrow``."""
        network = None
        if rows < _FEW_ROWS and self.encoder.levels.count(0) >= 0.75 * self.units.count:
            network = "linear"
        elif rows >= _MANY_ROWS and set(outputs) != {2}:
            network = "wide"
        if self.settings.network or network is None:
            return self
        return self.with_settings(self.settings.model_copy(update={"network": network}), {})

    @classmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray | None:
        if not (columns := _features(source, settings)):
            return None
        codes = cell_codes(source, columns)
        return row_hashes(codes) if are_copies(codes) else None

    def copies(self, inputs: Inputs) -> np.ndarray | None:
        return inputs.fingerprints() if are_copies(inputs.read(np.arange(len(inputs))).numpy()) else None

    def inspect(self, inputs: Inputs, rows: np.ndarray, y: np.ndarray) -> None:
        assert isinstance(inputs, TableInputs)
        warn_of_giveaways(self.encoder, inputs, rows, y)
        if not self.settings.group and self.copies(inputs) is None:
            warn_of_repeats(inputs.matrix, np.nan_to_num(y).argmax(1))

    def alternatives(self, train: Rows, usage: Tensor) -> Iterator[str]:
        return other_columns(self.encoder.names, self.units, train, usage)

    def sources(self, data: object, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        """An array's columns go by position."""
        names = self.encoder.names
        if isinstance(data, dict) and all(name in data and pd.api.types.is_scalar(data[name]) for name in names):
            data = [data]  # It is one row, though a key that is not read may hold a list.
        for source in stream_source(data, self.settings.for_another_file(options.layout()), names, rows):
            if isinstance(data, np.ndarray | list | Tensor) and source.has("x0") and not all(map(source.has, names)):
                if (count := len(source.names)) != len(names):
                    raise InputError(
                        f"The array has {count} columns, and the model takes {len(names)}. Pass those, in order."
                    )
                source = replace(source, frame=source.frame.set_axis(names, axis=1))
            yield source

    def describe(self) -> str:
        return f"a table of {self.units.count} columns: {', '.join(self.encoder.names)}"

    def _network(self, role: str, outputs: int) -> Network:
        per_unit, body = role == "selector", None
        if role in self.networks:
            example = torch.zeros(2, self.units.count * TableNetwork.width)
            body = own_body(self.networks[role], role, example, outputs * (self.units.count if per_unit else 1))
        elif self.settings.network == "linear" and not per_unit:
            return LinearFirst(self.encoder.levels, outputs)
        elif self.settings.network == "wide" and not per_unit:
            body = GatedLayers(self.units.count * TableNetwork.width, 3, outputs, hidden=128)
        return TableNetwork(self.encoder.levels, outputs, per_unit=per_unit, body=body)

    def predictor(self, outputs: int) -> Network:
        return self._network("predictor", outputs)

    def selector(self, heads: int) -> Network:
        return self._network("selector", heads)

    def plan(self, train: Rows) -> Plan:
        """Updates grow with the root of the rows, and their size grows too once the rows are many."""
        rows = len(train)
        batch = min(max(256, min(1024, rows // 100)), max(32, rows // 8))
        scale = min(3.0, max(0.3, (rows / 9000) ** 0.5))
        network = self.settings.network
        # On many rows these stages would cost most of the time, and gain little from it.
        on_paths = (1.6 if network == "wide" else 0.6) / max(1, scale)

        def schedule(steps: int, lr: float, wait: int = 0, decay: float = 0.1, **more: Any) -> Schedule:
            """``wait`` is the updates without a better validation loss that end the stage."""
            epochs = epochs_for(int(steps * scale), rows, batch, 2, 150)
            patience = epochs_for(int(wait * scale), rows, batch, 1, 20) if wait else None
            return Schedule(epochs, batch, lr, decay, patience, clip=None, betas=(0.9, 0.99), **more)

        return Plan(
            full=schedule(800, 1e-2, 100, average=0.97),
            strict=None if network in ("linear", "wide") else schedule(300, 1e-2, decay=0.3),
            # Learning to read every column alone takes as many updates on few rows as on many.
            masked=schedule(int(max(600, 500 / scale)), 8e-3),
            selector=schedule(240, 1e-2),
            joint=schedule(1000, 3e-3),
            estimator="score",
            distil=0.9,
            rounds=12,
            paths=schedule(int(480 * on_paths), 8e-3),
            practice=schedule(int(600 * on_paths), 8e-3),
            whole=1.5,
            steadiness=0.08 if network == "linear" else 0.0,
            tempered="predictor" not in self.networks,
            lost_by_stopping=0.001,
            cheap=True,
        )

    @classmethod
    def suit_teacher(cls, settings: Settings, source: Source, teacher: Teacher) -> Settings:
        features = _features(source, settings)
        used = columns_read(teacher, source, features)
        if unused := [name for name in features if name not in used]:
            notice(
                f"The model to explain does not use {', '.join(map(repr, unused[:8]))}, so neither does the evidence."
            )
        return settings.model_copy(update={"ignore": [*settings.ignore, *unused]})

    def teacher_batches(self, teacher: Teacher, data: Dataset, inputs: Inputs) -> Iterator[object]:
        source, dialect = data.source, self.settings.dialect()
        names = columns_read(teacher, source, self.encoder.names)
        kinds = kinds_in(source, [name for name in names if name not in self._kinds], dialect) | self._kinds
        table = labelled(table_of(data, names, kinds, dialect), teacher, source)
        for rows in cut(np.arange(len(data)), 50_000, None):
            yield table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]

    @property
    def _kinds(self) -> dict[str, str]:
        return {column.name: column.type for column in self.encoder.columns}

    @classmethod
    def fill_ins(
        cls, teacher: Teacher, background: Dataset, settings: Settings, options: DirectOptions, like: Self | None = None
    ) -> Callable[[Dataset], FillIns]:
        def of(data: Dataset) -> FillIns:
            features = _features(data.source, settings) if like is None else like.encoder.names
            if not (names := columns_read(teacher, data.source, features)):
                raise InputError(
                    f"{data.source.name} has no column left for the model. Check --ignore and --separator."
                )
            return TableFillIns(
                data, background, teacher, names, settings, options, None if like is None else like._kinds
            )

        return of

    def places_among(self, other: Self) -> list[int] | None:
        ours, theirs = self.encoder.names, other.encoder.names
        if not set(ours) <= set(theirs):
            raise InputError(
                "The models do not read the same columns, so one evaluator cannot judge them. Audit them apart."
            )
        return None if ours == theirs else [theirs.index(name) for name in ours]

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return read_attributions(held, self.encoder.names, label, given, self.settings.id, masks)

    def for_stability(self, data: object, moved: Sequence[object]) -> Callable[[Any], object]:
        named = isinstance(data, pd.DataFrame)
        types: dict[object, str] = {
            column.name if named else place: column.type for place, column in enumerate(self.encoder.columns)
        }
        for name in moved:
            if types.get(str(name) if named else name) != "number":
                raise InputError(
                    f"The model does not read column {name!r} as a number. Drop it from the data, or name the columns "
                    "to move with columns=."
                )
        return lambda rows: rows

    def onnx_input(self, examples: int) -> OnnxInput:
        return served_cells(self.encoder, examples)


def _features(source: Source, settings: Settings) -> list[str]:
    roles = set(settings.roles())
    return [name for name in source.names if name not in roles]


MODALITY = TableModality
