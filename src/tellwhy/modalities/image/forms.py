"""Images as a model takes them: loading one, mixing two, and making a batch."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError, Option, blaming
from tellwhy.core.pickling import PickledAsSnapshot
from tellwhy.data.dataset import Dataset
from tellwhy.data.images.dicom import is_dicom
from tellwhy.data.readers import is_path
from tellwhy.data.tensors import as_numpy, as_type_of, is_array, stack
from tellwhy.modalities.image.grid import border
from tellwhy.modalities.image.inputs import ImageInputs

_PIXELS_AT_ONCE = 1 << 20
FILL_SIDE = 224
"""Neutral fills are made at no more than this many pixels a side, and then enlarged."""
REDUCED_SIDE = 448
"""Twice what most networks read."""
_AVERAGED = 32
_OTHER_SCALE = 20
"""Images whose brightest pixels differ by more than this factor are on different scales."""
_TURN = Image.Transpose
_FROM_UPRIGHT = {2: _TURN.FLIP_LEFT_RIGHT, 3: _TURN.ROTATE_180, 4: _TURN.FLIP_TOP_BOTTOM, 5: _TURN.TRANSPOSE}
_FROM_UPRIGHT |= {6: _TURN.ROTATE_90, 7: _TURN.TRANSVERSE, 8: _TURN.ROTATE_270}
"""By EXIF orientation."""


class Form(PickledAsSnapshot, ABC):
    """The images of one dataset as a model takes them."""

    def __init__(self, data: Dataset, inputs: ImageInputs, adapter: Adapter) -> None:
        self.data, self.inputs, self.adapter = data, inputs, adapter

    @abstractmethod
    def load(self, row: int) -> Any: ...

    @abstractmethod
    def like(self, image: Any, own: Any) -> Any:
        """Another image, with the size and type of ``own``."""

    @abstractmethod
    def shrunk(self, image: Any, side: int) -> Any:
        """To at most so many pixels each way. ``numpy.asarray`` gives its values, on the image's own scale."""

    @abstractmethod
    def from_numbers(self, values: np.ndarray, own: Any) -> Any:
        """[H, W, C] such values, as an image with the size and type of ``own``."""

    @abstractmethod
    def mixed(self, own: Any, fill: Any, cells: np.ndarray) -> Any:
        """``cells`` are [down, across] booleans: true where ``own`` is kept."""

    @abstractmethod
    def batch(self, images: list[Any]) -> Any: ...

    @cached_property
    def thumbnails(self) -> list[Any]:
        """Of some of the images, from which their mean is made."""
        rows = range(0, len(self.inputs), -(-len(self.inputs) // _AVERAGED))
        return [self.shrunk(self.load(row), FILL_SIDE) for row in rows]

    def check_alike(self, background: "Form") -> None:
        """Refuse a background whose pixels cannot be mixed with these."""
        if isinstance(self, Arrays) != isinstance(background, Arrays):
            raise InputError(
                "One of the data and the background is an array, and the other is not. Give both in one form."
            )

    def _preprocessed(self, images: list[Any], preprocess: Callable[[Any], Any]) -> Any:
        with blaming(
            f"{Option('preprocess')} failed",
            "It takes one image, and returns the model's input for it, of one shape for all.",
        ):
            made = list(map(preprocess, images))
            if isinstance(made[0], Mapping) and "pixel_values" in made[0]:
                return np.concatenate([np.asarray(one["pixel_values"]) for one in made])
            if not is_array(made[0]):
                return made
            stacked = stack(made)
        return stacked[:, 0] if stacked.ndim == 5 and stacked.shape[1] == 1 else stacked

    @property
    def most_pixels(self) -> int:
        return int(self.inputs.sizes.prod(1).max(initial=1))

    def at_once(self) -> int:
        return int(np.clip(_PIXELS_AT_ONCE // self.most_pixels, 1, 64))


@lru_cache
def _lengths(side: int, cells: int) -> np.ndarray:
    return np.diff(border(np.arange(cells + 1), side, cells))


def _spread(cells: np.ndarray, height: int, width: int) -> np.ndarray:
    return cells.repeat(_lengths(width, cells.shape[1]), 1).repeat(_lengths(height, cells.shape[0]), 0)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _as_stored(upright: Image.Image, own: Image.Image) -> Image.Image:
    turn = _FROM_UPRIGHT.get(_orientation(own))
    return upright if turn is None else upright.transpose(turn)


def _smooth_mode(image: Image.Image) -> str:
    """One in which its pixels can be averaged."""
    return {"P": "RGB", "1": "L"}.get(image.mode, "I" if image.mode.startswith("I") else image.mode)


def _in_mode_of(image: Image.Image, own: Image.Image) -> Image.Image:
    """In a palette, the entries that ``own`` uses keep their colours, and the free ones take those of ``image``."""
    if own.mode != "P":
        return image.convert(own.mode)
    palette, free = np.resize(own.getpalette() or [0], (256, 3)), np.array(own.histogram()) == 0
    if isinstance(transparent := own.info.get("transparency"), int | bytes):
        free[transparent if isinstance(transparent, int) else slice(len(transparent))] = False
    if free.any():
        palette[free] = np.resize(image.quantize(int(free.sum())).getpalette() or [0], (free.sum(), 3))
    holder = Image.new("P", (1, 1))
    holder.putpalette(palette.astype(np.uint8).tobytes())
    return image.quantize(palette=holder, dither=Image.Dither.NONE)


def resized(values: np.ndarray, height: int, width: int) -> np.ndarray:
    """[H, W, C] numbers at another size, as float32."""
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(values, 2, 0))
    return np.stack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes], 2)


class PilImages(Form):
    """PIL images as ``Image.open`` gives them, through ``preprocess`` where there is one."""

    def load(self, row: int) -> Image.Image:
        if self.adapter.loader is not None:
            return _loaded(self.inputs, self.adapter.loader, row).copy()
        given, paths, image = self.data.source.given, self.inputs.paths, None
        if paths is not None and not is_dicom(paths[row]):
            with Image.open(paths[row]) as opened:
                image = opened.copy()
        elif isinstance(given, list | tuple) and isinstance(own := given[self.data.numbers[row]], Image.Image):
            image = own.copy()
        # A Hugging Face processor converts to 8-bit colour by clipping, which would turn a deeper image white.
        clips = self.adapter.has_processor and self.adapter.preprocess is None
        return self.inputs.original(row) if image is None or (clips and image.mode.startswith(("I", "F"))) else image

    def batch(self, images: list[Image.Image]) -> Any:
        preprocess = self.adapter.preprocess
        return self.adapter.processed(images) if preprocess is None else self._preprocessed(images, preprocess)

    def like(self, image: Image.Image, own: Image.Image) -> Image.Image:
        if (image.size, image.mode, _orientation(image)) == (
            own.size,
            own.mode,
            _orientation(own),
        ) and own.mode != "P":
            return image
        image = _as_stored(ImageOps.exif_transpose(image), own)
        deep = [one.mode.startswith("I") for one in (image, own)]
        if deep == [True, False]:
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif deep == [False, True]:
            image = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
        return _in_mode_of(image.convert(_smooth_mode(own)).resize(own.size, Image.Resampling.BILINEAR), own)

    def shrunk(self, image: Image.Image, side: int) -> Image.Image:
        size = min(image.width, side), min(image.height, side)
        return image.convert(_smooth_mode(image)).resize(size, Image.Resampling.BOX)

    def from_numbers(self, values: np.ndarray, own: Image.Image) -> Image.Image:
        dtype = {"F": np.float32, "I": np.int32}.get(mode := _smooth_mode(own), np.uint8)
        pixels = (values if mode == "F" else np.rint(values)).astype(dtype).tobytes()
        image = Image.frombytes(mode, (values.shape[1], values.shape[0]), pixels)
        return _in_mode_of(image.resize(own.size, Image.Resampling.BILINEAR), own)

    def mixed(self, own: Image.Image, fill: Image.Image, cells: np.ndarray) -> Image.Image:
        sideways = _orientation(own) in (5, 6, 7, 8)
        hidden = _spread(~cells, *(own.size if sideways else own.size[::-1]))
        image = own.copy()
        if own.mode == "P":
            image.putpalette(fill.getpalette() or [])
        image.paste(fill, mask=_as_stored(Image.fromarray(hidden), own))
        return image


class ReducedImages(PilImages):
    """The same images with fewer pixels. Each is read once."""

    most_pixels = REDUCED_SIDE**2

    def __init__(self, data: Dataset, inputs: ImageInputs, adapter: Adapter) -> None:
        super().__init__(data, inputs, adapter)
        self._loaded: dict[int, Image.Image] = {}

    def load(self, row: int) -> Image.Image:
        if row not in self._loaded:
            self._loaded[row] = super().load(row)
            self._loaded[row].thumbnail((REDUCED_SIDE, REDUCED_SIDE))
        return self._loaded[row]


class Arrays(Form):
    """Numbers, laid out as they were given. In here they are [H, W, C]."""

    def load(self, row: int) -> np.ndarray:
        assert self.data.source.pixels is not None
        return np.asarray(self.data.source.pixels[row])

    def like(self, image: np.ndarray, own: np.ndarray) -> np.ndarray:
        return image.astype(own.dtype) if image.shape == own.shape else self.from_numbers(image, own)

    def shrunk(self, image: np.ndarray, side: int) -> np.ndarray:
        return resized(image, min(image.shape[0], side), min(image.shape[1], side))

    def from_numbers(self, values: np.ndarray, own: np.ndarray) -> np.ndarray:
        values = resized(values, *own.shape[:2])
        return (values if own.dtype.kind == "f" else np.rint(values)).astype(own.dtype)

    def check_alike(self, background: Form) -> None:
        super().check_alike(background)
        ours, theirs = (
            np.concatenate([one.load(row).ravel() for row in range(min(8, len(one.inputs)))])
            for one in (self, background)
        )
        ranges = [float(np.abs(pixels.astype(np.float64)).max()) for pixels in (ours, theirs)]
        # A single dark image may have a narrow range, so the rows to explain count as dark only if their type differs.
        if ranges[0] > _OTHER_SCALE * ranges[1] or (
            ours.dtype != theirs.dtype and ranges[1] > _OTHER_SCALE * ranges[0] > 0
        ):
            raise InputError(
                f"The images are {ours.dtype} up to {ranges[0]:.4g}, and the background's are {theirs.dtype} up to "
                f"{ranges[1]:.4g}. Give {Option('background')} on the scale that the model takes."
            )

    def _example(self) -> Any:
        """One image, as it was given."""
        given: Any = self.data.source.given
        return given[self.data.numbers[0]] if not is_path(given) else self.load(0).squeeze()

    def _as_given(self, images: np.ndarray, example: Any) -> Any:
        """[..., H, W, C] in the layout and type of ``example``."""
        if example.ndim == 2:
            images = images[..., 0]
        elif example.shape[2] != images.shape[-1]:
            images = np.ascontiguousarray(np.moveaxis(images, -1, -3))
        return as_type_of(images, example)

    def batch(self, images: list[np.ndarray]) -> Any:
        return self._as_given(np.stack(images), self._example())

    def mixed(self, own: np.ndarray, fill: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.where(_spread(cells, *own.shape[:2])[..., None], own, fill)


class LoadedArrays(Arrays):
    """The arrays or tensors that the user's own ``loader`` reads from the files, through any ``preprocess``."""

    def _example(self) -> Any:
        return self._first

    @cached_property
    def _first(self) -> Any:
        return _loaded(self.inputs, self.adapter.loader, 0)

    def load(self, row: int) -> np.ndarray:
        pixels = as_numpy(_loaded(self.inputs, self.adapter.loader, row))
        if pixels.ndim not in (2, 3):
            raise InputError(f"{Option('loader')} gave an array of shape {list(pixels.shape)}. Return one image.")
        return (
            pixels[..., None]
            if pixels.ndim == 2
            else np.moveaxis(pixels, 0, 2)
            if pixels.shape[0] < pixels.shape[2] and pixels.shape[0] <= 4
            else pixels
        )

    def batch(self, images: list[np.ndarray]) -> Any:
        given = [self._as_given(image.copy(), self._first) for image in images]
        return self._preprocessed(given, self.adapter.preprocess or (lambda image: image))


class EncodedArrays(Arrays):
    """What a fitted tellwhy model's own networks read."""

    def load(self, row: int) -> np.ndarray:
        return self.inputs.read(np.array([row]))[0].transpose(1, 2, 0)

    def batch(self, images: list[np.ndarray]) -> np.ndarray:
        return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2))


def _loaded(inputs: ImageInputs, loader: Any, row: int) -> Any:
    if inputs.paths is None:
        raise InputError(f"{Option('loader')} reads files, and these images are in memory. Leave it out.")
    with blaming(f"{Option('loader')} failed on {inputs.paths[row]}", "It takes a path, and returns one image."):
        return loader(os.fspath(inputs.paths[row]))


def form_of(data: Dataset, inputs: ImageInputs, adapter: Adapter) -> Form:
    given = data.source.given
    stacked = (is_array(given) and given.ndim > 2) or (is_path(given) and data.source.pixels is not None)
    if adapter.is_fitted_model:
        return EncodedArrays(data, inputs, adapter)
    if adapter.loader is not None and is_array(_loaded(inputs, adapter.loader, 0)):
        return LoadedArrays(data, inputs, adapter)
    takes_tensors = stacked and adapter.is_network and not isinstance(adapter.model, str)
    if adapter.preprocess is not None or (adapter.has_processor and not takes_tensors):
        return PilImages(data, inputs, adapter)
    if stacked or (isinstance(given, list | tuple) and is_array(given[0])):
        return Arrays(data, inputs, adapter)
    if not adapter.takes_images:
        raise InputError(
            f"The model takes tensors, and the data is images. Pass {Option('preprocess')}: the function that made its "
            "input in training, from one PIL image."
        )
    return PilImages(data, inputs, adapter)
