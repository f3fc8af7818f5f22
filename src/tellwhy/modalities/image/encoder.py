"""What is decided about images at ``fit``, and applying it to any later set."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from tellwhy.core import InputError, Option
from tellwhy.data.files import Unreadable, each_file, locate, refusal
from tellwhy.data.images.files import unreadable
from tellwhy.data.images.formats import decode, decode_named
from tellwhy.data.images.pixels import as_float, has_colour, has_depth, scale, widen, with_channels
from tellwhy.data.images.sources import FOLDER_COLUMN, MAX_CHANNELS, blocks
from tellwhy.data.source import Source
from tellwhy.modalities.base import Encoder
from tellwhy.modalities.image import cache
from tellwhy.modalities.image.design import Design
from tellwhy.modalities.image.grid import MAX_SIDE, USUAL_SIDE, Pair, choose_layout, resample
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.look import Look, thumbnails

_SURVEYED = 256
_PIXELS_COMPARED = 1 << 25


class ImageEncoder(Encoder):
    """Brings images to one size. Unit ``u`` is the cell at ``divmod(u, grid[1])``, and sees its own box only."""

    model_config = ConfigDict(allow_inf_nan=False)

    kind: Literal["image"] = "image"
    column: str | None
    channels: int = Field(ge=1, le=MAX_CHANNELS)
    height: int = Field(ge=1, le=MAX_SIDE)
    width: int = Field(ge=1, le=MAX_SIDE)
    grid: Pair
    value_range: tuple[float, float] | None = None
    """The numbers in an array that become 0 and 1. Without it, the array's type decides."""
    look: Look | None = None
    design: Design | None = None
    """Of the pretrained network that reads the images, where that is frozen."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if min(self.grid) < 1 or self.height % self.grid[0] or self.width % self.grid[1]:
            raise ValueError("the working size must be a whole multiple of the grid")
        if self.design and any(
            side % (cells * self.design.patch) for side, cells in zip((self.height, self.width), self.grid, strict=True)
        ):
            raise ValueError("a unit must be a whole number of the network's patches")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("the range of values is empty")
        return self

    @classmethod
    def fit(
        cls,
        source: Source,
        column: str | None,
        rows: np.ndarray,
        *,
        size: int | None = None,
        grid: int | Pair | None = None,
        patch: int | None = None,
        design: Design | None = None,
        usual_side: int | None = None,
        usual_grid: int | None = None,
    ) -> Self:
        """Decide from the training ``rows``. Size, colour and look come from a fixed sample of them.

        ``usual_side`` and ``usual_grid`` replace the defaults, but not for images that are small already.
        """
        if len(rows) == 0:
            raise InputError(f"{source.name} has no training images. Check the split.")
        rows = np.sort(rows)
        sample = np.sort(np.random.default_rng(0).permutation(rows)[:_SURVEYED])
        value_range = None
        if source.pixels is None:
            column = column or FOLDER_COLUMN
            shapes, colours, small = zip(*_survey_files(source, column, sample), strict=True)
            channels = 3 if any(colours) else 1
        else:
            value_range = _value_range(source.pixels, rows)
            pictures = [source.pixels[row] for row in sample]
            shapes = tuple(picture.shape[:2] for picture in pictures)
            small = tuple(thumbnails(scale(picture[None], value_range)) for picture in pictures)
            channels = max(source.pixels[row].shape[2] for row in (rows if source.pixels.dtype == object else sample))
        side, typical = size, np.quantile(shapes, 0.5, axis=0, method="lower")
        if usual_side and size is None and typical.max() > min(usual_side, USUAL_SIDE):
            side = min(usual_side, int(typical.max()))
        if usual_side and grid is None and patch is None and typical.min() >= usual_side:
            grid = usual_grid
        (height, width), cells = choose_layout(np.array(shapes), side, grid, patch, design.patch if design else 1)
        encoder = cls(
            column=column,
            channels=channels,
            height=height,
            width=width,
            grid=cells,
            value_range=value_range,
            look=Look.of(np.concatenate(small)),
            design=design,
        )
        encoder._announce(source, np.array(shapes), size)
        return encoder

    def encode(self, source: Source) -> ImageInputs:
        """Every row of ``source``, whether it holds files or an array."""
        inputs = self._from_files(source) if source.pixels is None else self._from_array(source.pixels)
        self._warn(source, inputs)
        return inputs

    def _working(self, pixels: np.ndarray) -> np.ndarray:
        """[B, H, W, any] to [B, height, width, channels]."""
        if pixels.shape[3] != self.channels and {pixels.shape[3], self.channels} != {1, 3}:
            raise InputError(
                f"These images have {pixels.shape[3]} channels, and the model was trained on {self.channels}. "
                "Give images of the same kind."
            )
        return resample(with_channels(pixels, self.channels), (self.height, self.width), self.grid)

    def _from_files(self, source: Source) -> ImageInputs:
        column = self.column or FOLDER_COLUMN
        if not source.has(column) and source.has(FOLDER_COLUMN):
            column = FOLDER_COLUMN
        paths = _all_present(source, column)

        def work(path: Path) -> tuple[np.ndarray, np.ndarray]:
            picture = decode(path)[None]
            return widen(self._working(picture))[0], cache.facts_of(picture, picture)[0]

        def decoded() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            faults = {}
            for row, result in enumerate(each_file(work, paths, "Reading images")):
                if isinstance(result, Unreadable):
                    faults[row] = str(result)
                elif not faults:
                    yield result
            if faults:
                raise refusal(source, column, faults)

        pixels, facts = cache.store(paths, (len(paths), self.height, self.width, self.channels), self.grid, decoded())
        shape = self.channels, self.height, self.width
        return ImageInputs(shape, self.grid, facts, pixels.__getitem__, partial(_file, paths), paths)

    def _from_array(self, values: np.ndarray) -> ImageInputs:
        every = np.arange(len(values))
        facts = np.zeros(len(values), cache.FACTS)
        for rows, block in blocks(values, every):
            pixels = scale(block, self.value_range)
            if self.value_range is None and not has_depth(block.dtype) and np.abs(pixels - 0.5).max() > 2:
                raise InputError(
                    f"The array holds {block.dtype.name} from {block.min():g} to {block.max():g}, and the model takes "
                    "uint8, uint16, or floats from 0 to 1. Scale it as the training images were."
                )
            facts[rows] = cache.facts_of(block, pixels)

        # The array is read as it is needed, unless resizing it once costs little memory.
        shape, working = (self.channels, self.height, self.width), partial(self._working_rows, values)
        resized = (facts["size"] != (self.width, self.height)).any()
        small = 4 * len(values) * np.prod(shape) <= cache.IN_MEMORY_BYTES
        read = working(every).__getitem__ if resized and small else working
        return ImageInputs(shape, self.grid, facts, read, partial(self._scaled, values))

    def _working_rows(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        result = np.empty((len(rows), self.height, self.width, self.channels), np.float32)
        done = 0
        for run, block in blocks(values, rows):
            result[done : done + len(run)] = as_float(self._working(scale(block, self.value_range)))
            done += len(run)
        return result

    def _scaled(self, values: np.ndarray, row: int) -> np.ndarray:
        return scale(values[row], self.value_range)

    def _announce(self, source: Source, shapes: np.ndarray, size: int | None) -> None:
        height, width = np.quantile(shapes, 0.5, axis=0, method="lower")
        kind = {1: "grey", 3: "colour"}.get(self.channels, f"{self.channels} channels")
        mixed = "" if (shapes == shapes[0]).all() else "mixed sizes, typically "
        rounded = (
            f" ({Option('size', size)} rounded up to fit the grid)"
            if size and {self.height, self.width} != {size}
            else ""
        )
        unit = f"{width / self.grid[1]:.3g} x {height / self.grid[0]:.3g} px"
        source.notice(
            f"Images: {kind}, {mixed}{width} x {height} px, read at {self.width} x {self.height}{rounded}. A unit is "
            f"{'one pixel' if self.grid == (height, width) else unit}, on a grid of {self.grid[1]} x {self.grid[0]}. "
            f"Change this with {Option('size')}, and {Option('grid')} or {Option('patch')}."
        )
        if self.value_range:
            source.notice(f"Pixel values from {self.value_range[0]:g} to {self.value_range[1]:g} are scaled to 0 to 1.")

    def _warn(self, source: Source, inputs: ImageInputs) -> None:
        def tell(rows: np.ndarray, among: int, what: str) -> None:
            if len(rows):
                first = source.where(rows[0]) if inputs.paths is None else repr(inputs.paths[rows[0]].name)
                checked = "" if among == len(inputs) else " sampled"
                source.warn(f"{len(rows):,} of {among:,}{checked} images (first: {first}) {what}")

        count, facts = len(inputs), inputs.facts
        if self.channels == 1:
            tell(np.flatnonzero(facts["colour"]), count, "have colour, which is dropped: the model reads grey.")
        if 2 * facts["faint"].sum() > count:
            tell(
                np.flatnonzero(facts["faint"]),
                count,
                "use under an eighth of their range, and so look flat. Images are never stretched one by one: "
                "save them over the full range, or give DICOM files a window.",
            )
        tell(
            np.flatnonzero((inputs.sizes < self.grid[::-1]).any(axis=1)),
            count,
            f"have fewer pixels than the {self.grid[1]} x {self.grid[0]} grid has cells, so some cells are blank and "
            f"their results are unreliable. Use larger images or a coarser {Option('grid')}.",
        )
        if self.look and count:
            most = max(16, _PIXELS_COMPARED // int(np.prod(inputs.shape)))
            rows = np.sort(np.random.default_rng(0).permutation(count)[:most])
            runs = np.array_split(rows, -(-len(rows) // inputs.read_rows))
            small = np.concatenate([thumbnails(inputs.working(run)) for run in runs])
            how, odd = max(self.look.oddities(small).items(), key=lambda oddity: oddity[1].sum())
            advice = "Check their scale and polarity: results for them may be wrong."
            tell(rows[odd], len(rows), f"{how} the training images. {advice}")


def _file(paths: list[Path], row: int) -> np.ndarray:
    return decode_named(paths[row])


def _all_present(source: Source, column: str) -> list[Path]:
    paths = [file for file in locate(source, column) if isinstance(file, Path)]
    if len(paths) < len(source):
        raise refusal(source, column, unreadable(source, column))
    return paths


def _survey_files(source: Source, column: str, rows: np.ndarray) -> list[tuple[Pair, bool, np.ndarray]]:
    """The shape, the use of colour and the thumbnail of each of these rows."""

    def survey(path: Path) -> tuple[Pair, bool, np.ndarray]:
        picture = decode(path)
        return (picture.shape[0], picture.shape[1]), bool(has_colour(picture)), thumbnails(picture[None])

    paths = _all_present(source, column)
    results = each_file(survey, [paths[row] for row in rows], "Looking at images")
    surveyed = [result for result in results if not isinstance(result, Unreadable)]
    if len(surveyed) < len(rows):
        raise refusal(source, column, unreadable(source, column))
    return surveyed


def _value_range(values: np.ndarray, rows: np.ndarray) -> tuple[float, float] | None:
    """The range of the training rows, where their type does not give one."""
    dtype = values[rows[0]].dtype
    if has_depth(dtype):
        return None
    lows, highs = zip(*((float(block.min()), float(block.max())) for _, block in blocks(values, rows)), strict=True)
    low, high = min(lows), max(highs)
    if dtype.kind in "fb" and low >= 0 and (0.5 <= high <= 1 or low == high == 0):
        return None
    if low >= 0 and 128 <= high <= 255:
        return 0, 255  # Bytes held in a wider type: scale them as their files would be.
    return low, high if high > low else low + max(1, abs(low))
