"""DICOM as a viewer shows it: stored values, modality LUT, VOI LUT, polarity (part 3 of the standard, C.11)."""

import zlib
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tellwhy.core import blaming, require
from tellwhy.data.files import Unreadable
from tellwhy.data.images.gdcm_worker import decode_in_worker, import_gdcm
from tellwhy.data.images.pixels import check_size, quantise

MAX_BYTES = 1 << 30
_PIXEL_DATA = 0x7FE00010
_EXPLICIT, _IMPLICIT, _BIG_ENDIAN = "1.2.840.10008.1.2.1", "1.2.840.10008.1.2", "1.2.840.10008.1.2.2"
_DEFLATED = "1.2.840.10008.1.2.1.99"
_TWELVE_BIT_JPEG = "1.2.840.10008.1.2.4.51"
_ANGIOGRAMS = tuple(f"1.2.840.10008.5.1.4.1.1.12.{kind}" for kind in (1, 2, 3))
"""XA, XRF and biplane XA."""
_FROM_YBR = np.array([[1, 1, 1], [0, -0.114 * 1.772 / 0.587, 1.772], [1.402, -0.299 * 1.402 / 0.587, 0]])


def is_dicom(path: Path) -> bool:
    """By the mark after the preamble or, where there is none, by a first element of group 2 or 8."""
    with path.open("rb") as file:
        head = file.read(132)
    if head[128:] == b"DICM":
        return True
    explicit = head[4:6].isalpha() and head[4:6].isupper()
    return len(head) == 132 and head[:2] in (b"\2\0", b"\10\0", b"\0\10") and (explicit or head[5:8] == bytes(3))


def read_patient(path: Path) -> str | None:
    """The PatientID, if there is one."""
    header = _open(path, stop_before_pixels=True, specific_tags=["PatientID"])
    return str(header.get("PatientID") or "").strip() or None


def read_dicom(path: Path) -> np.ndarray:
    """uint16 [H, W, 1 or 3]."""
    data = _open(path, defer_size=1 << 20)
    if _PIXEL_DATA not in data:
        raise Unreadable("it is a DICOM file with no whole-number pixels, or is cut short")
    if (frames := int(data.get("NumberOfFrames") or 1)) > 1:
        raise Unreadable(f"it holds {frames} frames, and each needs a file of its own")
    check_size(int(data.Columns), int(data.Rows))
    kind = str(data.PhotometricInterpretation).strip().upper()
    if not kind.startswith(("MONOCHROME", "RGB", "YBR", "PALETTE")):
        raise Unreadable("its colour model is not grey, RGB, YBR or a palette")
    if kind.startswith("YBR_PARTIAL"):
        raise Unreadable("its colour model, YBR_PARTIAL, is retired and is not read: convert it to RGB")
    stored = _stored(data, path)
    bits = int(data.BitsStored)
    low = -(2 ** (bits - 1)) if data.PixelRepresentation else 0
    if stored.shape != (data.Rows, data.Columns, 3)[: 3 if kind.startswith(("RGB", "YBR")) else 2]:
        raise Unreadable("its pixels do not match its header")
    if kind.startswith("PALETTE"):
        colours = _imported("pydicom.pixels").apply_color_lut(stored, data)[..., :3]
        deep = colours.itemsize > 1 and (data.RedPaletteColorLookupTableDescriptor[2] > 8 or _wide_palette(data))
        return quantise(colours / (65535 if deep else 255))
    if stored.ndim == 3:
        colours = stored.astype(np.float64) - low
        if kind.startswith("YBR_FULL") and data.BitsAllocated != 8:
            colours = (colours - [0, 2 ** (bits - 1), 2 ** (bits - 1)]) @ _FROM_YBR
        return quantise(colours / (2**bits - 1))
    shown = _voi(data, *_modality(data, stored.astype(np.float64), low, low + 2**bits - 1))
    # A MONOCHROME1 file that also says INVERSE states one fact twice (C.8.11.3.1.2).
    inverse = kind == "MONOCHROME1" or str(data.get("PresentationLUTShape", "")).strip().upper() == "INVERSE"
    return quantise(np.where(_padding(data, stored), 0, 0.5 - shown if inverse else 0.5 + shown))[..., None]


def _padding(data: Any, stored: np.ndarray) -> np.ndarray | bool:
    """The pixels that are no part of the image (C.7.5.1.1.2). Writers differ in whether their value has a sign."""
    if (first := _number(data, "PixelPaddingValue")) is None:
        return False
    last = _number(data, "PixelPaddingRangeLimit")
    ends = np.array([first, first if last is None else last], np.int64).astype(
        "i2" if data.PixelRepresentation else "u2"
    )
    return (stored >= ends.min()) & (stored <= ends.max())


def _wide_palette(data: Any) -> bool:
    """Whether an 8-bit palette was written in the high bytes of 16-bit words."""
    tables = (data.get(f"{colour}PaletteColorLookupTableData") or b"" for colour in ("Red", "Green", "Blue"))
    return any(np.frombuffer(table, "<u2").max(initial=0) > 255 for table in tables)


def _imported(module: str) -> ModuleType:
    """A library that fails to load is no fault of the file's."""
    with blaming("Cannot load the DICOM reader", "Reinstall pydicom and python-gdcm."):
        import_gdcm()
        return require(module, "dicom")


def _open(path: Path, **options: Any) -> Any:
    pydicom = _imported("pydicom")
    if path.stat().st_size > MAX_BYTES:
        raise Unreadable(f"it is over the limit of {MAX_BYTES >> 30} GB")
    with path.open("rb") as file:
        start = 132 if file.read(132)[128:] == b"DICM" else 0
        file.seek(start)
        meta = pydicom.filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
        if meta.get("TransferSyntaxUID") == _DEFLATED:
            _check_inflated(file)
            options.pop("defer_size", None)
    data = pydicom.dcmread(path, force=True, **options)
    if not data.file_meta.get("TransferSyntaxUID"):
        implicit, little = data.original_encoding
        data.file_meta.TransferSyntaxUID = _IMPLICIT if implicit else _EXPLICIT if little else _BIG_ENDIAN
    return data


def _check_inflated(file: Any) -> None:
    """pydicom inflates a whole file at once, so measure it first, a piece at a time."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (piece := file.read(1 << 14)):
        size += len(inflater.decompress(piece))
        if size > MAX_BYTES:
            raise Unreadable(f"it inflates to over the limit of {MAX_BYTES >> 30} GB")


def _stored(data: Any, path: Path) -> np.ndarray:
    """The stored values. Colour of 8 bits comes as RGB, and pydicom can convert no other."""
    pixels, raw = _imported("pydicom.pixels"), data.BitsAllocated != 8
    syntax = data.file_meta.TransferSyntaxUID
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        raise Unreadable("its transfer syntax is not one that holds a still image") from None
    if decoder.is_native:
        return pixels.pixel_array(data, raw=raw)
    plugins = [name for name in ("pylibjpeg", "pyjpegls", "pillow", "pydicom") if name in decoder.available_plugins]
    if syntax == _TWELVE_BIT_JPEG and data.BitsStored > 8 and "pylibjpeg" not in plugins:
        raise Unreadable("12-bit JPEG needs: pip install pylibjpeg pylibjpeg-libjpeg, which is under the GPL")
    if not decoder.is_available:
        package = "pylibjpeg pylibjpeg-openjpeg" if "High-Throughput" in syntax.name else "python-gdcm"
        raise Unreadable(f"{syntax.name} needs: pip install {package}")
    for plugin in plugins:  # Each reads some files that another does not.
        with suppress(RuntimeError):
            return pixels.pixel_array(data, decoding_plugin=plugin, raw=raw)
    if "gdcm" not in decoder.available_plugins or (stored := decode_in_worker(path)) is None:
        raise Unreadable("its compressed pixels are damaged or cut short")
    return stored


def _holder(data: Any, sequence: str) -> Any:
    """Enhanced files keep a step's attributes in a functional group; others keep them at the top."""
    for groups in "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence":
        if data.get(groups) and data.get(groups)[0].get(sequence):
            return data.get(groups)[0].get(sequence)[0]
    return data


def _number(holder: Any, name: str) -> float | None:
    """An attribute's first value."""
    value = holder.get(name)
    if value is None or value == "":
        return None
    number = float(value if isinstance(value, int | float | str) else value[0])
    if not np.isfinite(number):
        raise Unreadable("its window or rescaling is not a number")
    return number


def _look_up(data: Any, item: Any, values: np.ndarray, signed: bool) -> tuple[np.ndarray, int]:
    """Apply a table (C.11.1.1.1). Returns the entries and the largest that the table's depth allows.

    pydicom is given every table as one of 16-bit words: it cannot read packed bytes, and wraps around in 8 bits.
    """
    pydicom = _imported("pydicom")
    count, first, bits = (int(number) for number in item.LUTDescriptor)
    count, first = count % 2**16 or 2**16, first - 2**16 * (signed and first >= 2**15)
    if isinstance(item.LUTData, int) or (bits <= 8 and len(item.LUTData) < 2 * count):
        item.add_new("LUTData", "US", [item.LUTData] * 2 if isinstance(item.LUTData, int) else list(item.LUTData))
    item.add_new("LUTDescriptor", "IS", [count, first, 16])
    holder = pydicom.Dataset()
    holder.file_meta, holder.VOILUTSequence = data.file_meta, [item]
    if len(item.LUTData) < count * (1 + isinstance(item.LUTData, bytes)) or not 1 <= bits <= 16:
        raise Unreadable("its look-up table does not match its description")
    entries, table = (
        pydicom.pixels.apply_voi(np.rint(places).clip(first, first + count - 1).astype(np.int64), holder)
        for places in (values, first + np.arange(count))
    )
    return entries.astype(np.float64), 2 ** max(bits, int(table.max()).bit_length()) - 1


def _modality(data: Any, stored: np.ndarray, low: float, high: float) -> tuple[np.ndarray, float, float]:
    """Stored values and their possible range to modality values and theirs (C.11.1)."""
    if data.get("SOPClassUID") in _ANGIOGRAMS:  # Their table undoes a logarithm for measuring, and is not for display.
        return stored, low, high
    holder = _holder(data, "PixelValueTransformationSequence")
    if holder.get("ModalityLUTSequence"):
        values, top = _look_up(data, holder.ModalityLUTSequence[0], stored, low < 0)
        return values, 0, top
    slope, intercept = _number(holder, "RescaleSlope") or 1, _number(holder, "RescaleIntercept") or 0
    low, high = sorted((low * slope + intercept, high * slope + intercept))
    return stored * slope + intercept, low, high


def _voi(data: Any, values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Modality values to brightness about a middle of 0 (C.11.2), where inverting is an exact change of sign."""
    holder = _holder(data, "FrameVOILUTSequence")
    if holder.get("VOILUTSequence"):
        entries, top = _look_up(data, holder.VOILUTSequence[0], values, low < 0)
        return (entries - top / 2) / top
    centre, width = _number(holder, "WindowCenter"), _number(holder, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return (values - (low + high) / 2) / (high - low)
    function = str(holder.get("VOILUTFunction") or "LINEAR").strip().upper()
    if function == "SIGMOID":
        return np.tanh(2 * (values - centre) / width) / 2
    if function == "LINEAR_EXACT" or (function == "LINEAR" and width < 1):
        return (values - centre) / width
    if function != "LINEAR":
        raise Unreadable("its window function is not one that the standard defines")
    return (values - (centre - 0.5)) / (width - 1) if width > 1 else np.where(values > centre - 0.5, 0.5, -0.5)
