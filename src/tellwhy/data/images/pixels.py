"""Decoded images. An image is [H, W, C]: uint8 or uint16 over the type's whole range, or float, nominally in [0, 1].

Whole numbers stay whole here, so that the same image gives the same bits by every route.
"""

import hashlib

import numpy as np

from tellwhy.data.files import Unreadable

MAX_PIXELS = 8192 * 8192
WHITE = 65535
_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R BT.601. The sum is 2**16, so grey stays exactly itself.


def check_size(width: int, height: int) -> None:
    """Refuse an image by its header, before any pixel is decoded."""
    if width < 1 or height < 1:
        raise Unreadable("it has no pixels")
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def has_depth(dtype: np.dtype) -> bool:
    """Whether the type alone says which number is white."""
    return dtype.kind == "u" and dtype.itemsize <= 2


def quantise(shares: np.ndarray) -> np.ndarray:
    """Values in [0, 1] as uint16."""
    return np.rint(np.clip(shares, 0, 1).astype(np.float64, copy=False) * WHITE).astype(np.uint16)


def widen(pixels: np.ndarray) -> np.ndarray:
    """8 bits as 16; anything else as it is."""
    return pixels.astype(np.uint16) * np.uint16(257) if pixels.dtype == np.uint8 else pixels


def as_float(pixels: np.ndarray) -> np.ndarray:
    """float32, with white at 1."""
    white = np.iinfo(pixels.dtype).max if has_depth(pixels.dtype) else 1
    return pixels.astype(np.float32) / np.float32(white)


def scale(values: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    """An array's numbers as pixels: by the range that the model holds, else by their type."""
    if value_range is None and (has_depth(values.dtype) or values.dtype.kind in "fb"):
        return values.astype(f"u{values.itemsize}" if has_depth(values.dtype) else np.float32, copy=False)
    low, high = value_range or (0, 255)
    return ((values.astype(np.float64) - low) / (high - low)).astype(np.float32)


def plain(image: np.ndarray) -> np.ndarray:
    """One channel where three are the same."""
    if image.shape[2] == 3 and all(np.array_equal(image[..., 0], image[..., other]) for other in (1, 2)):
        return image[..., :1]
    return image


def has_colour(pixels: np.ndarray) -> np.ndarray:
    """[..., H, W, C] to [...]: whether the channels anywhere differ by more than compression makes them."""
    if pixels.shape[-1] != 3:
        return np.zeros(pixels.shape[:-3], bool)
    red, green, blue = np.moveaxis(pixels, -1, 0)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return as_float(np.asarray(spread.max(axis=(-2, -1)))) > 2.5 / 255


def is_faint(pixels: np.ndarray) -> np.ndarray:
    """[..., H, W, C] to [...]: whether an image that is not blank uses under an eighth of its type's range."""
    if not has_depth(pixels.dtype):
        return np.zeros(pixels.shape[:-3], bool)
    used = np.ptp(pixels, axis=(-3, -2, -1))
    return (used > 0) & (used < np.iinfo(pixels.dtype).max // 8)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """[..., C] to [..., channels], between grey and colour, pixel by pixel."""
    if pixels.shape[-1] == channels:
        return pixels
    if pixels.shape[-1] == 1:
        return np.repeat(pixels, channels, axis=-1)
    whole = has_depth(pixels.dtype)
    red, green, blue = np.moveaxis(widen(pixels).astype(np.uint32 if whole else np.float64), -1, 0)
    total = (red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2])[..., None]
    return ((total + 2**15) >> 16).astype(np.uint16) if whole else (total / 2**16).astype(np.float32)


def fingerprint(image: np.ndarray) -> int:
    """64 bits that depend on what the image shows, and not on the type or the file that held it."""
    if not has_depth(image.dtype):
        image = image.astype(np.float32)
        low, high = image.min(), image.max()
        if low >= 0 and high <= 1:
            image = quantise(image)
        elif low >= 0 and high <= WHITE and np.array_equal(image, np.rint(image)):
            image = image.astype(np.uint8 if high <= 255 else np.uint16)
    image = widen(plain(image))
    digest = hashlib.sha256(f"{image.shape}{image.dtype.kind}".encode())
    digest.update(np.ascontiguousarray(image, image.dtype.newbyteorder("<")).data)
    return int.from_bytes(digest.digest()[:8], "little")
