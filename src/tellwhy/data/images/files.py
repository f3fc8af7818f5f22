"""What is asked of all the image files that a column names."""

from pathlib import Path

import numpy as np

from tellwhy.data.files import Unreadable, each_file, locate
from tellwhy.data.images.dicom import is_dicom, read_patient
from tellwhy.data.images.formats import decode, reasons
from tellwhy.data.source import Source


def unreadable(source: Source, column: str) -> dict[int, str]:
    """The rows whose file is missing or gives no image, with the reason. Every file is decoded."""
    shapes = each_file(lambda path: decode(path).shape, locate(source, column), "Checking images")
    return {row: str(shape) for row, shape in enumerate(shapes) if isinstance(shape, Unreadable)}


def patient_ids(source: Source, column: str) -> np.ndarray:
    """[N] objects: each DICOM's PatientID, and None for a file that has none or cannot be read."""

    def patient(path: Path) -> str | None:
        with reasons():
            return read_patient(path) if is_dicom(path) else None

    ids = each_file(patient, locate(source, column), "Reading patient ids")
    return np.array([each if isinstance(each, str) else None for each in ids], dtype=object)
