"""One file to one image. The content decides the format, never the name, and the header decides the scale."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tellwhy.core import InputError, PathLike, TellwhyError
from tellwhy.data.files import Unreadable, quiet_decoders, refuse_volume
from tellwhy.data.images.dicom import is_dicom, read_dicom
from tellwhy.data.images.pixels import MAX_PIXELS, WHITE, check_size, plain, quantise, widen

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_SUBFILE, _BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 254, 258, 262, 339  # TIFF tags
_SIGNED = 2
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# libtiff hands over this machine's byte order, and Pillow would swap these once more.
_NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


def decode_named(path: PathLike) -> np.ndarray:
    """As ``decode``, with an error that names the file."""
    try:
        with quiet_decoders():
            return decode(Path(path))
    except Unreadable as reason:
        raise InputError(f"Cannot read {path}: {reason}. Replace it or convert it to PNG.") from None


@contextmanager
def reasons() -> Iterator[None]:
    """Decoders raise every kind of exception on a damaged file."""
    try:
        yield
    except (Unreadable, TellwhyError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Unreadable("it is not a PNG, JPEG, TIFF, DICOM or other known image") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except (PermissionError, FileNotFoundError) as error:
        raise Unreadable(str(error.strerror).lower()) from None
    except Exception:
        raise Unreadable("it is damaged or cut short") from None


def decode(path: Path) -> np.ndarray:
    """uint8 or uint16 [H, W, 1 or 3], upright. Raises ``Unreadable``."""
    refuse_volume(path)
    with reasons():
        if not path.is_file():
            raise Unreadable("it is not a file" if path.exists() else "no such file")
        if path.stat().st_size == 0:
            raise Unreadable("it is empty")
        if is_dicom(path):
            return plain(read_dicom(path))
        # Given a name, Pillow may map the file and skip the decoder that `_deep_colour` steers.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            check_size(*image.size)
            _check_single(image)
            if image.format == "TIFF" and image.tile[0][0] == "libtiff":
                _unpack_as(image, lambda mode: _NATIVE.get(mode, mode))
            if image.mode in ("RGB", "RGBA", "CMYK") and _sixteen_bits(image):
                return _deep_colour(path, image)
            return from_pil(image)


def from_pil(image: Image.Image) -> np.ndarray:
    """As ``decode``, for an image that Pillow holds."""
    with reasons():
        tags = dict(getattr(image, "tag_v2", {}))
        image = _upright(image)
        if image.mode.startswith(("I", "F")):
            grey = _deep_grey(np.asarray(image), tags)
            return (WHITE - grey if tags.get(_PHOTOMETRIC) == 0 else grey)[..., None]
        if image.has_transparency_data:
            return plain(_on_white(np.asarray(image.convert("RGBA"))))
        if image.mode in ("1", "L"):
            grey = np.asarray(image.convert("L"))[..., None]
            return grey ^ np.uint8(128) if tags.get(_SAMPLE_FORMAT, (1,))[0] == _SIGNED else grey
        return plain(np.asarray(image.convert("RGB")))


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # This already turns a TIFF.
    turned = ImageOps.exif_transpose(image)
    assert turned is not None
    return turned


def _check_single(image: Image.Image) -> None:
    """Refuse stacks and animations. A camera's JPEG and a TIFF may hold previews after the image itself."""
    frames = getattr(image, "n_frames", 1)
    if frames == 1 or image.format == "MPO":
        return
    if image.format == "TIFF":
        image.seek(1)
        preview = getattr(image, "tag_v2", {}).get(_SUBFILE, 0) & 1
        image.seek(0)
        if preview:
            return
    raise Unreadable(f"it holds {frames} frames, and each needs a file of its own")


def _deep_grey(values: np.ndarray, tags: dict) -> np.ndarray:
    """[H, W] of more than 8 bits to uint16."""
    if values.dtype.kind == "f":
        if not (values.min() >= -1e-3 and values.max() <= 1 + 1e-3):
            raise Unreadable("it holds floats outside 0 to 1, whose scale is unknown")
        return quantise(values)
    bits = tags.get(_BITS, (16,))[0]
    if bits == 16 and tags.get(_SAMPLE_FORMAT, (1,))[0] == _SIGNED:
        values = values.astype(np.int32) + 2**15
    if values.min() < 0 or values.max() > WHITE:
        raise Unreadable("it holds numbers beyond 16 bits, whose scale is unknown")
    return quantise(values / (2**bits - 1)) if bits < 16 else values.astype(np.uint16)


def _sixteen_bits(image: Any) -> bool:
    if image.format == "TIFF":
        return image.tag_v2.get(_BITS, (8,))[0] == 16
    return image.format == "PNG" and ";16" in _raw_mode(image.tile[0])


def _raw_mode(tile: Any) -> str:
    """Pillow's name for how a part of the file lays out its bytes."""
    return str(tile[3][0] if isinstance(tile[3], tuple) else tile[3])


def _unpack_as(image: Any, rename: Callable[[str], str]) -> Image.Image:
    """Change the raw modes of an image that is not yet loaded."""
    for at, tile in enumerate(image.tile):
        mode = rename(_raw_mode(tile))
        arguments = (mode, *tile[3][1:]) if isinstance(tile[3], tuple) else mode
        image.tile[at] = tile._replace(args=arguments) if hasattr(tile, "_replace") else (*tile[:3], arguments)
    return image


def _deep_colour(path: Path, image: Any) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""

    def again(rename: Callable[[str], str]) -> np.ndarray:
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as copy:
            return np.asarray(_upright(_unpack_as(copy, rename)))

    def high(mode: str) -> str:
        # A TIFF's separate planes get modes such as "R", which would be read as bytes.
        return mode if len(mode) > 1 else mode + (";16L" if image.tag_v2.prefix == b"II" else ";16B")

    first = _raw_mode(image.tile[0])
    if first == "LA;16B":
        return _on_white(np.ascontiguousarray(again(lambda mode: "RGBA")).view(">u2").astype(np.uint16))
    if image.mode == "CMYK" or first.startswith("RGBa"):
        return from_pil(_unpack_as(image, high))
    samples = again(high).astype(np.uint16) << 8 | again(lambda mode: high(mode)[:-1] + _OTHER_BYTE[high(mode)[-1]])
    return plain(_on_white(samples) if image.mode == "RGBA" else samples)


def _on_white(samples: np.ndarray) -> np.ndarray:
    """[H, W, C + 1] with alpha last to [H, W, C], as it looks on a white page."""
    if samples[..., -1].min() == np.iinfo(samples.dtype).max:
        return samples[..., :-1]
    wide = widen(samples).astype(np.uint32)
    return (WHITE - ((WHITE - wide[..., :-1]) * wide[..., -1:] + WHITE // 2) // WHITE).astype(np.uint16)
