"""Pictures as a teacher takes them: loading one, mixing two, and making a batch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError, Option, blaming, cut, warn
from tellwhy.data.dataset import Dataset
from tellwhy.data.images.dicom import is_dicom
from tellwhy.modalities.image.grid import border
from tellwhy.modalities.image.inputs import ImageInputs

_PIXELS_AT_ONCE = 1 << 20
_BLURRED_TO = 4
"""A blur keeps this many pixels along a side."""
_TURN = Image.Transpose
_FROM_UPRIGHT = {2: _TURN.FLIP_LEFT_RIGHT, 3: _TURN.ROTATE_180, 4: _TURN.FLIP_TOP_BOTTOM, 5: _TURN.TRANSPOSE}
_FROM_UPRIGHT |= {6: _TURN.ROTATE_90, 7: _TURN.TRANSVERSE, 8: _TURN.ROTATE_270}
"""By EXIF orientation."""


class Form(ABC):
    """The pictures of one dataset as a teacher takes them."""

    def __init__(self, data: Dataset, inputs: ImageInputs, teacher: Adapter) -> None:
        self.data, self.inputs, self.teacher = data, inputs, teacher

    @abstractmethod
    def load(self, row: int) -> Any: ...

    @abstractmethod
    def like(self, picture: Any, own: Any) -> Any:
        """Another picture, with the size and type of ``own``."""

    @abstractmethod
    def blurred(self, own: Any) -> Any: ...

    @abstractmethod
    def plain(self, own: Any, shade: int) -> Any:
        """A picture like ``own``, all of one shade from 0 to 255."""

    @abstractmethod
    def mixed(self, own: Any, fill: Any, cells: np.ndarray) -> Any:
        """``cells`` are [down, across] booleans: true where ``own`` is kept."""

    @abstractmethod
    def batch(self, pictures: list[Any]) -> Any: ...

    def whole(self) -> Iterator[Any]:
        for run in cut(np.arange(len(self.inputs)), self.at_once(), None):
            yield self.batch(list(map(self.load, run.tolist())))

    def at_once(self) -> int:
        return int(np.clip(_PIXELS_AT_ONCE // self.inputs.sizes.prod(1).max(initial=1), 1, 64))


@lru_cache
def _lengths(side: int, cells: int) -> np.ndarray:
    return np.diff(border(np.arange(cells + 1), side, cells))


def _spread(cells: np.ndarray, height: int, width: int) -> np.ndarray:
    return cells.repeat(_lengths(width, cells.shape[1]), 1).repeat(_lengths(height, cells.shape[0]), 0)


def _orientation(picture: Image.Image) -> int:
    return picture.getexif().get(ExifTags.Base.Orientation, 1)


def _as_stored(upright: Image.Image, own: Image.Image) -> Image.Image:
    turn = _FROM_UPRIGHT.get(_orientation(own))
    return upright if turn is None else upright.transpose(turn)


class Pictures(Form):
    """PIL pictures as ``Image.open`` gives them, through ``preprocess`` where there is one."""

    def load(self, row: int) -> Image.Image:
        given, paths = self.data.source.given, self.inputs.paths
        if paths is not None and not is_dicom(paths[row]):
            with Image.open(paths[row]) as picture:
                picture.load()
                return picture.copy()
        own = given[self.data.numbers[row]] if isinstance(given, list | tuple) else None
        return own.copy() if isinstance(own, Image.Image) else self.inputs.original(row)

    def like(self, picture: Image.Image, own: Image.Image) -> Image.Image:
        if (picture.size, picture.mode, _orientation(picture)) == (
            own.size,
            own.mode,
            _orientation(own),
        ) and own.mode != "P":
            return picture
        picture = _as_stored(ImageOps.exif_transpose(picture), own)
        deep = [one.mode.startswith("I") for one in (picture, own)]
        if deep == [True, False]:
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        elif deep == [False, True]:
            picture = Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257)
        return self._resized(picture, own, own.size)

    def blurred(self, own: Image.Image) -> Image.Image:
        return self._resized(own, own, (_BLURRED_TO, _BLURRED_TO))

    def plain(self, own: Image.Image, shade: int) -> Image.Image:
        picture = own.copy()
        picture.paste(self.like(Image.new("L", (1, 1), shade), own))
        return picture

    @staticmethod
    def _resized(picture: Image.Image, own: Image.Image, through: tuple[int, int]) -> Image.Image:
        smooth = "RGB" if own.mode == "P" else "L" if own.mode == "1" else "I" if own.mode.startswith("I") else own.mode
        picture = picture.convert(smooth).resize(through, Image.Resampling.BILINEAR)
        picture = picture.resize(own.size, Image.Resampling.BILINEAR)
        return picture.quantize(palette=own, dither=Image.Dither.NONE) if own.mode == "P" else picture.convert(own.mode)

    def mixed(self, own: Image.Image, fill: Image.Image, cells: np.ndarray) -> Image.Image:
        sideways = _orientation(own) in (5, 6, 7, 8)
        hidden = _spread(~cells, *(own.size if sideways else own.size[::-1]))
        picture = own.copy()
        picture.paste(fill, mask=_as_stored(Image.fromarray(hidden), own))
        return picture

    def batch(self, pictures: list[Image.Image]) -> Any:
        if (preprocess := self.teacher.preprocess) is None:
            return self.teacher.processed(pictures)
        remedy = "It takes one PIL picture, and returns the model's input for it, of one shape for all."
        with blaming(f"{Option('preprocess')} failed", remedy):
            made = list(map(preprocess, pictures))
            if isinstance(made[0], Mapping) and "pixel_values" in made[0]:
                return torch.cat([torch.as_tensor(np.asarray(one["pixel_values"])) for one in made])
            if not isinstance(made[0], Tensor | np.ndarray):
                return made
            stacked = torch.stack(made) if isinstance(made[0], Tensor) else np.stack(made)
        return stacked[:, 0] if stacked.ndim == 5 and stacked.shape[1] == 1 else stacked


class Arrays(Form):
    """Numbers, laid out as they were given. In here they are [H, W, C]."""

    def load(self, row: int) -> np.ndarray:
        assert self.data.source.pixels is not None
        return np.asarray(self.data.source.pixels[row])

    def like(self, picture: np.ndarray, own: np.ndarray) -> np.ndarray:
        return picture.astype(own.dtype) if picture.shape == own.shape else self._resized(picture, own, own.shape[:2])

    def blurred(self, own: np.ndarray) -> np.ndarray:
        return self._resized(own, own, (_BLURRED_TO, _BLURRED_TO))

    def plain(self, own: np.ndarray, shade: int) -> np.ndarray:
        return np.full_like(own, shade)

    @staticmethod
    def _resized(picture: np.ndarray, own: np.ndarray, through: tuple[int, ...]) -> np.ndarray:
        planes = torch.from_numpy(picture.astype(np.float64)).permute(2, 0, 1)[None]
        for size in through, own.shape[:2]:
            planes = functional.interpolate(planes, size, mode="bilinear", antialias=True)
        values = planes[0].permute(1, 2, 0).numpy()
        return (values if own.dtype.kind == "f" else np.rint(values)).astype(own.dtype)

    def mixed(self, own: np.ndarray, fill: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.where(_spread(cells, *own.shape[:2])[..., None], own, fill)

    def batch(self, pictures: list[np.ndarray]) -> Any:
        given: Any = self.data.source.given
        first, stacked = given[self.data.numbers[0]], np.stack(pictures)
        if first.ndim == 2 or tuple(first.shape) != self.load(0).shape:
            stacked = stacked[..., 0] if first.ndim == 2 else np.ascontiguousarray(np.moveaxis(stacked, -1, 1))
        return torch.from_numpy(stacked) if isinstance(first, Tensor) else stacked


class WorkingTensors(Arrays):
    """What tellwhy's own networks read."""

    def load(self, row: int) -> np.ndarray:
        return self.inputs.read(np.array([row]))[0].transpose(1, 2, 0)

    def batch(self, pictures: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).contiguous()

    def whole(self) -> Iterator[Any]:
        channels, height, width = self.inputs.shape
        warn(
            f"The model to explain is given tellwhy's own tensor: [rows, {channels}, {height}, {width}], from 0 to 1, "
            f"with no normalising. Unless it was trained on just that, pass its own {Option('preprocess')}."
        )
        return super().whole()


def form_of(data: Dataset, teacher: Adapter, *, as_at_fit: bool) -> type[Form]:
    given = data.source.given
    is_array = isinstance(given, np.ndarray | Tensor) and given.ndim > 2
    if teacher.is_ours:
        return WorkingTensors
    if teacher.preprocess is not None or (
        teacher.has_processor and not (is_array and isinstance(teacher.model, nn.Module))
    ):
        return Pictures
    if is_array:
        return Arrays
    if as_at_fit:
        return WorkingTensors
    if isinstance(given, list | tuple) and isinstance(given[0], np.ndarray | Tensor):
        return Arrays
    if not teacher.takes_pictures:
        raise InputError(
            f"The model takes tensors, and the data is pictures. Pass {Option('preprocess')}: the function that made "
            "its input in training, from one PIL picture."
        )
    return Pictures
