"""The one way in: a path, a DataFrame or arrays become a ``Source``."""

import itertools
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from PIL import Image

from tellwhy.core import InputError, Option, PathLike, blaming, notice
from tellwhy.data.files import refuse_volume, text_name
from tellwhy.data.images.sources import FOLDER_COLUMN, from_array, from_folder
from tellwhy.data.signals import SIGNAL_COLUMN, from_signals
from tellwhy.data.source import IMAGE_SUFFIXES, Source
from tellwhy.data.tables import from_frame, read_table, stream_table
from tellwhy.data.tables.limits import check_unpacked
from tellwhy.data.tensors import as_numpy
from tellwhy.options import FileOptions


def is_path(data: object) -> TypeGuard[PathLike]:
    return isinstance(data, str | os.PathLike)


def holds_images(data: Any) -> bool:
    return is_path(data) and (Path(data).is_dir() or Path(data).suffix.lower() in IMAGE_SUFFIXES)


def in_memory(data: Any) -> Any:
    """Lazy and foreign containers as a table or a list: those of polars, Arrow, and Hugging Face's datasets."""
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) == ("polars", "LazyFrame"):
        with blaming("The LazyFrame cannot be collected", "Fix its query."):
            return data.collect()
    if (library, kind) == ("polars", "Series"):
        return data.to_pandas()
    if library == "pyarrow" and kind.endswith("Array"):
        return data.to_pylist()
    if library != "datasets":
        return data
    if isinstance(data, dict):
        raise InputError(
            f"The data is a {kind} of {', '.join(map(str, data))}. Pass one part, and any other as {Option('test')}."
        )
    if kind.startswith("Iterable"):
        raise InputError(f"An {kind} may have no end. Pass some of it, as list(data.take(10_000)).")
    if kind != "Dataset":
        return data[:]
    columns = data.with_format(None)[:]
    for name in (name for name, feature in data.features.items() if type(feature).__name__ == "ClassLabel"):
        columns[name] = [None if label == -1 else label for label in columns[name]]  # Its mark for no label.
    return columns


def lists_images(data: Any) -> bool:
    """Whether it is a list of paths, each named like an image."""
    listed = (isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1) and len(data) > 0
    return listed and all(is_path(one) and os.fspath(one).lower().endswith(IMAGE_SUFFIXES) for one in data)


def as_image_rows(data: Any) -> Any:
    """A list of files as a table, and one PIL image or colour array as a row. Anything else as it is."""
    if lists_images(data):
        return pd.DataFrame({FOLDER_COLUMN: list(map(text_name, data))})
    shape = tuple(getattr(data, "shape", ()))
    if len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 4:
        return data[None]
    return [data] if isinstance(data, Image.Image) else data


def open_source(
    data: Any, dialects: Sequence[FileOptions] = (), expect: Sequence[str] = (), *, signals: bool = False
) -> Source:
    return next(stream_source(data, dialects, expect, None, signals=signals))


def stream_source(
    data: Any, dialects: Sequence[FileOptions], expect: Sequence[str], rows: int | None, *, signals: bool = False
) -> Iterator[Source]:
    """The rows of a table file in pieces of ``rows``; anything else whole.

    ``expect`` names columns that the caller knows of. The first of ``dialects`` that finds them all is used.
    With ``signals``, an array holds signals, and not images or a table.
    """
    if not is_path(data := in_memory(data)) or holds_images(data) or _is_numpy(data):
        return iter([data if isinstance(data, Source) else replace(_open_other(data, signals), given=data)])
    refuse_volume(Path(data))

    def pieces(dialect: FileOptions) -> Iterator[Source]:
        if rows is None:
            return iter([read_table(data, dialect, expect=expect)])
        return stream_table(data, dialect, expect=expect, rows=rows)

    *earlier, last = dialects or [FileOptions()]
    for dialect in earlier:
        with suppress(InputError):
            first = next(stream := pieces(dialect))
            if all(map(first.has, expect)):
                return itertools.chain([first], stream)
    if earlier:
        notice(f"Reading {data} with the file options that the model was fitted with.")
    return pieces(last)


def _open_other(data: Any, signals: bool) -> Source:
    if is_path(data) and signals and holds_images(data):
        raise InputError(
            f"{data} is not an array or a table. List the signals' files in a table, and name its {Option('signal')}."
        )
    if is_path(data):
        return from_folder(data) if holds_images(data) else _from_numpy_file(Path(data), signals)
    if signals and not hasattr(data, "columns"):
        return from_signals(data)
    if _is_texts(data):
        return from_frame({"text": list(data)})
    if isinstance(data, pd.Series):
        return from_frame(data.to_frame().T.infer_objects())
    if getattr(data, "ndim", 0) > 2 or (isinstance(data, list | tuple) and data and np.ndim(data[0]) >= 2):
        return from_array(data)
    return from_frame(as_numpy(data) if hasattr(data, "detach") else data)


def _is_numpy(path: Any) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


def _is_texts(data: Any) -> bool:
    flat = isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1
    if not flat or (
        isinstance(data, pd.Series) and data.index.inferred_type == "string" and not isinstance(data.name, str)
    ):
        return False
    return any(isinstance(item, str) for item in data) and all(isinstance(item, str) or _blank(item) for item in data)


def _blank(item: Any) -> bool:
    return np.ndim(item) == 0 and bool(pd.isna(item))


def load_numpy(path: Path) -> Any:
    """A memory-mapped .npy array, or a dict of the arrays in an .npz file. Pickled content is refused."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            size = sum(entry.file_size for entry in loaded.zip.infolist())
            check_unpacked(str(path), path.stat().st_size, size=size, plain="with numpy.savez, which does not compress")
            return {name: _member(path, loaded, name) for name in loaded}
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file at {path}. Check the path.") from None
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        reason = "it is not a plain array of numbers" if "pickle" in str(error).lower() else error
        raise InputError(f"Cannot read {path}: {reason}. Save it again with numpy.save.") from None


def _member(path: Path, archive: Any, name: str) -> np.ndarray:
    try:
        return archive[name]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(
            f"In {path}, {name!r} holds Python objects, which need pickle and are not read. Save it again with a "
            "plain type: for text, numpy.array(values, dtype=str)."
        ) from None


def _from_numpy_file(path: Path, signals: bool) -> Source:
    """An .npz file holds ``x`` and any columns beside it, or ``x_train``, ``y_train``, ``x_test`` and so on."""
    arrays = load_numpy(path)
    if isinstance(arrays, np.ndarray):
        arrays = {"x": arrays}
    if parts := [part for part in ("train", "val", "test") if f"x_{part}" in arrays and f"y_{part}" in arrays]:
        split = np.repeat(parts, [len(arrays[f"x_{part}"]) for part in parts])
        arrays = {name: np.concatenate([arrays[f"{name}_{part}"] for part in parts]) for name in "xy"} | {
            "split": split
        }
    if "x" not in arrays:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. Name its arrays x and y, or x_train and y_train."
        )
    source = replace(_open_other(arrays.pop("x"), signals), name=str(path))
    for name, values in arrays.items():
        source = with_column(source, name, values if values.ndim else values.repeat(len(source)))
    return source


def with_column(source: Source, name: str, values: Any) -> Source:
    """The source with one more column. Values go by position, whatever their index."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = np.asarray(values)[:, 0]
    if np.ndim(values) != 1 or len(values) != len(source):
        raise InputError(
            f"{name} has shape {list(np.shape(values))}, and {source.name} has {len(source):,} rows. "
            "Give one value for each."
        )
    column = values.reset_index(drop=True) if isinstance(values, pd.Series) else pd.Series(values)
    return replace(source, frame=source.frame.assign(**{name: column}))


def implied_options(data: Any, source: Source, *, signals: bool = False) -> dict[str, Any]:
    """The roles that follow from the form of the data, as for class folders."""
    roles = {"signal": SIGNAL_COLUMN} if signals else {}
    if holds_images(data):
        roles = {"image": "image", "target": "label", "split": "split"}
    elif is_path(data) and _is_numpy(data):
        roles |= {"target": "y", "split": "split"}
    elif not (signals or isinstance(data, Source)) and _is_texts(data):
        roles = {"text": "text"}
    return {option: column for option, column in roles.items() if source.has(column)}
