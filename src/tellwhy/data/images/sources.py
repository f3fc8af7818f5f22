"""Images that come with no manifest: folders and arrays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from tellwhy.core import InputError, PathLike, notice, warn
from tellwhy.data.files import Unreadable, refuse_volume, text_name, volumes, walk
from tellwhy.data.images.dicom import is_dicom
from tellwhy.data.images.formats import from_pil
from tellwhy.data.images.pixels import check_size, has_depth
from tellwhy.data.source import IMAGE_SUFFIXES, Source
from tellwhy.data.splits import NAMES, SPELLINGS, TRAIN
from tellwhy.data.tensors import as_numpy, is_tensor

FOLDER_COLUMN = "image"
MAX_CHANNELS = 1024
_VALUES_AT_ONCE = 1 << 21
_MARKS = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")


def is_image(path: Path) -> bool:
    """By the name or, failing that, the first bytes. A damaged image counts, so that it gets reported."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        if path.name.upper() == "DICOMDIR" or not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(4).startswith(_MARKS) or is_dicom(path)
    except OSError:
        return False


def from_folder(path: PathLike) -> Source:
    """``image`` for each image; ``label`` from class folders; ``split`` from train, val and test above those."""
    root = Path(path)
    if root.is_file():
        return Source(pd.DataFrame({FOLDER_COLUMN: [text_name(root.name)]}), name=str(path), folder=root.parent)
    if not root.is_dir():
        raise InputError(f"{path} does not exist. Check the path.")
    images: list[Path] = []
    others: list[Path] = []
    for file in walk(root):
        (images if is_image(file) else others).append(file.relative_to(root))
    if not images:
        for file in others:
            refuse_volume(file)
        raise InputError(f"{path} holds no PNG, JPEG, TIFF or DICOM files. Name a folder of images, or a table.")
    if others:
        named = ", ".join(repr(file.as_posix()) for file in others[:3]) + (", ..." if len(others) > 3 else "")
        notice(f"{path}: skipped {len(others):,} that cannot be opened or are not images: {named}")

    columns: dict[str, list[Any]] = {FOLDER_COLUMN: [text_name(file.as_posix()) for file in images]}
    folders = [file.parts[:-1] for file in images]
    tops = {parts[0] if parts else "" for parts in folders}
    splits = None
    if all(top.lower() in SPELLINGS for top in tops):
        splits = [NAMES[SPELLINGS[parts[0].lower()]] for parts in folders]
        folders = [parts[1:] for parts in folders]
    elif any(SPELLINGS.get(top.lower()) == TRAIN for top in tops) and any(top.lower() == "test" for top in tops):
        stray = min(top for top in tops if top.lower() not in SPELLINGS)
        raise InputError(
            f"{path} has train and test folders, but also images {f'in {stray!r}' if stray else 'beside them'}. "
            "Move those, or list the images in a table."
        )
    if any(folders):
        columns["label"] = [parts[0] if parts else None for parts in folders]
        if loose := sum(not parts for parts in folders):
            warn(f"{path}: {loose:,} of {len(images):,} images are in no class folder, and so have no label.")
    if splits:
        columns["split"] = splits
    return Source(pd.DataFrame(columns), name=str(path), folder=root)


def from_array(array: Any) -> Source:
    """``pixels`` is [N, H, W, C], a view of what was given; or, for a list, [N] objects that are each [H, W, C]."""
    if isinstance(array, list | tuple | pd.Series) or (isinstance(array, np.ndarray) and array.dtype == object):
        pixels = np.empty(len(array), object)
        for row, item in enumerate(array):
            pixels[row] = _image(item, row)
        if len({has_depth(image.dtype) for image in pixels}) > 1:
            raise InputError("Some images are uint8 or uint16 and some are not. Give them all one type and scale.")
        counts = {image.shape[2] for image in pixels}
        if len(counts) > 1 and counts != {1, 3}:
            raise InputError(f"The images have different numbers of channels, {sorted(counts)}. Make them the same.")
    else:
        pixels = _numbers(array, "The array")
        if pixels.ndim == 5:
            raise volumes(f"The array has five axes, {list(pixels.shape)}, as volumes do")
        if pixels.ndim not in (3, 4):
            raise InputError(
                f"An array of images is [N, H, W], [N, H, W, C] or [N, C, H, W], not {list(pixels.shape)}. Reshape it."
            )
        pixels = _channels_last(pixels, is_tensor(array), "The array")
    if len(pixels) == 0:
        raise InputError("The array holds no images.")
    for rows, block in blocks(pixels, np.arange(len(pixels))) if pixels.dtype.kind in "fO" else ():
        finite = (np.abs(block) <= np.finfo(np.float32).max).all(axis=(1, 2, 3))
        if not finite.all():
            raise InputError(f"Image {rows[finite.argmin()]} of the array holds NaN or infinity. Fill those pixels in.")
    return Source(pd.DataFrame(index=pd.RangeIndex(len(pixels))), name="the array", pixels=pixels)


def blocks(pixels: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of ``rows`` with their [n, H, W, C] values, small enough that a mapped array is never all in memory."""
    mixed = pixels.dtype == object
    step = 1 if mixed else max(1, _VALUES_AT_ONCE // int(np.prod(pixels.shape[1:])))
    for start in range(0, len(rows), step):
        run = rows[start : start + step]
        yield run, pixels[run[0]][None] if mixed else np.asarray(pixels[run])


def _numbers(array: Any, name: str) -> np.ndarray:
    if is_tensor(array):
        array = as_numpy(array)
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked pixels. Fill them in.")
    try:
        values = array if isinstance(array, np.memmap) else np.asarray(array)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Give an array or a PIL image.") from None
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} holds {values.dtype.name}, not numbers. For files, give a table of their paths.")
    return values


def _image(item: Any, row: int) -> np.ndarray:
    name = f"Image {row} of the list"
    if isinstance(item, Image.Image):
        try:
            check_size(*item.size)
            return from_pil(item)
        except Unreadable as reason:
            raise InputError(f"{name} cannot be read: {reason}. Replace it or leave it out.") from None
    values = _numbers(item, name)
    if values.ndim == 4:
        raise volumes(f"{name} has four axes, {list(values.shape)}, as a volume does")
    if values.ndim not in (2, 3):
        raise InputError(f"{name} is {list(values.shape)}, not [H, W], [H, W, C] or [C, H, W]. Reshape it.")
    return _channels_last(values[None], is_tensor(item), name)[0]


def _channels_last(values: np.ndarray, from_torch: bool, name: str) -> np.ndarray:
    """The channels are the axis of 1 or 3, else the odd one beside a square, else the shorter."""
    if values.ndim == 3:
        values = values[..., None]
    else:
        first, middle, last = values.shape[1:]
        if first == last:
            leading = from_torch
        elif (first in (1, 3)) != (last in (1, 3)):
            leading = first in (1, 3)
        else:
            leading = middle == last or (middle != first and first < last)
        values = np.moveaxis(values, 1, -1) if leading else values
    _, height, width, channels = values.shape
    try:
        check_size(width, height)
    except Unreadable as reason:
        raise InputError(f"{name} cannot be used: {reason}.") from None
    if not 1 <= channels <= MAX_CHANNELS:
        raise InputError(f"{name} has {channels} channels; from 1 to {MAX_CHANNELS} can be used. Check its shape.")
    return values
