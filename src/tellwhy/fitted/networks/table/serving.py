"""A table as the input of an ONNX graph."""

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.data.tables.columns import FARTHEST, Quantity
from tellwhy.fitted.networks.factory import OnnxInput
from tellwhy.modalities.table.encoder import TableEncoder


def served_cells(encoder: TableEncoder, examples: int) -> OnnxInput:
    """The examples have missing and unknown cells, and a blank and a plain row, on which scores tie most often."""
    rng = np.random.default_rng(0)
    cells = [
        rng.normal(column.centre, column.scale, examples).clip(column.low, column.high)
        if isinstance(column, Quantity)
        else rng.integers(column.levels, size=examples)
        for column in encoder.columns
    ]
    rows = np.stack(cells, 1, dtype=np.float64)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    encode = _Cells(encoder)
    rows[0], rows[1] = np.nan, encode.centre.numpy()
    columns = [
        column.model_dump(include={"name", "type", "centre", "scale", "categories"}) for column in encoder.columns
    ]
    return OnnxInput(encode, {"kind": encoder.kind, "columns": columns, "missing": encoder.missing}, rows)


class _Cells(nn.Module):
    """[B, D] float64 numbers and codes to a table network's input. A code that its column lacks is unknown."""

    centre: Tensor
    scale: Tensor
    levels: Tensor

    def __init__(self, encoder: TableEncoder) -> None:
        super().__init__()
        scaling = [
            (column.centre, column.scale) if isinstance(column, Quantity) else (0, 1) for column in encoder.columns
        ]
        for name, values in zip(("centre", "scale"), zip(*scaling, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))
        self.register_buffer("levels", torch.tensor(encoder.levels, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        cells = ((x - self.centre) / self.scale).float()
        known = (cells >= 0) & (cells < self.levels) & (cells == cells.floor())
        encoded = torch.where(self.levels > 0, torch.where(known, cells, 0.0), cells.clamp(-FARTHEST, FARTHEST))
        return torch.where(cells.isnan(), cells, encoded)
