"""Counting, cutting and fingerprinting a model's inputs, in whichever container it takes them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from tellwhy.data.tensors import as_numpy, is_array

Build = Callable[[], Iterable[Any]]
"""Makes the same batches anew each time that it is called."""


@dataclass
class Window:
    """Consecutive batches that are worked on together. Their inputs are numbered from 0."""

    build: Build
    batches: list[Any]
    batches_before: int
    inputs_before: int
    is_stale: bool = False
    """Whether to build them again. A model may change its input, and a retry needs it as it was."""

    def __post_init__(self) -> None:
        self.starts = np.cumsum([0, *map(_count, self.batches)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def by_batch(self, positions: np.ndarray) -> list[np.ndarray]:
        """Part ascending positions where one batch ends and the next begins."""
        return [some for some in np.split(positions, np.searchsorted(positions, self.starts[1:-1])) if len(some)]

    def take(self, positions: np.ndarray, keep_index: bool) -> Any:
        """Some inputs of one batch, in its container."""
        if self.is_stale:
            first = self.batches_before
            self.batches, self.is_stale = list(islice(self.build(), first, first + len(self.batches))), False
        at = int(np.searchsorted(self.starts, positions[0], "right")) - 1
        batch, rows = self.batches[at], positions - self.starts[at]
        if len(rows) == _count(batch):
            return batch
        if isinstance(batch, list):
            return [batch[row] for row in rows.tolist()]
        if isinstance(batch, pd.DataFrame):
            return batch.take(rows) if keep_index else batch.take(rows).reset_index(drop=True)
        if sparse.issparse(batch):
            return type(batch)(batch.tocsr()[rows])
        return batch.take(rows) if hasattr(batch, "column_names") else batch[rows]

    def digests(self, with_index: bool) -> list[bytes] | None:
        """One for each input. None where they hold objects of a kind whose content cannot be read."""
        try:
            return [digest for batch in self.batches for digest in _digests(batch, with_index)]
        except TypeError:
            return None


def windows(build: Build, least: int) -> Iterator[Window]:
    """Each but the last has at least so many inputs."""
    batches, batches_before, inputs_before = iter(build()), 0, 0
    while some := list(_enough(batches, least)):
        yield (window := Window(build, some, batches_before, inputs_before))
        batches_before, inputs_before = batches_before + len(some), inputs_before + len(window)


def _enough(batches: Iterator[Any], least: int) -> Iterator[Any]:
    for batch in batches:
        yield batch
        if (least := least - _count(batch)) <= 0:
            return


def _count(batch: Any) -> int:
    return batch.shape[0] if hasattr(batch, "shape") else len(batch)


def digest_of(*parts: Any) -> bytes:
    """Of buffers, and of anything else by its ``repr``."""
    total = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes | np.ndarray) else ascii(part).encode()
        total.update(b"%d:" % memoryview(content).nbytes)  # type: ignore[arg-type]
        total.update(content)  # type: ignore[arg-type]
    return total.digest()


def _digests(batch: Any, with_index: bool) -> list[bytes]:
    if sparse.issparse(batch):
        matrix = batch.tocsr()
        spans = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
        return [_of_value([matrix.indices[span].astype(np.int64), matrix.data[span]]) for span in spans]
    if hasattr(batch, "to_pandas"):
        batch = batch.to_pandas()
    if not isinstance(batch, pd.DataFrame):
        return list(map(_of_value, as_numpy(batch) if is_array(batch) else batch))
    columns = [column for _, column in batch.items()] + [batch.index.to_flat_index()] * with_index
    layout = digest_of(list(batch.columns), [str(column.dtype) for column in columns])
    return [digest_of(layout, row) for row in np.hstack(list(map(_as_bytes, columns)))]


def _as_bytes(column: Any) -> np.ndarray:
    """[n, width] bytes that differ wherever the cells do."""
    if column.dtype == object:
        cells = np.array(list(map(_of_value, column)), "V32")
    elif isinstance(column.dtype, np.dtype):
        cells = np.ascontiguousarray(column)
    else:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        cells = np.array(list(map(_of_value, distinct)), "V32")[codes]
    return cells.view(np.uint8).reshape(len(column), -1)


def _of_value(value: Any) -> bytes:
    if isinstance(value, str):
        return digest_of("text", value.encode(errors="surrogatepass"))
    if isinstance(value, Image.Image):
        extras = value.getpalette(), value.info.get("exif"), value.info.get("transparency")
        return digest_of(value.mode, value.size, extras, value.tobytes())
    if is_array(value):
        array = as_numpy(value)
        content = _of_value(array.tolist()) if array.dtype == object else np.ascontiguousarray(array).view(np.uint8)
        return digest_of(array.dtype.str, array.shape, content)
    if isinstance(value, dict | list | tuple):
        return digest_of(type(value).__name__, *map(_of_value, value.items() if isinstance(value, dict) else value))
    if pd.api.types.is_scalar(value):
        return digest_of(type(value).__name__, value)
    raise TypeError(type(value).__name__)
