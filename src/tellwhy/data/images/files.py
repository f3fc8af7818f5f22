"""What is asked of all the image files that a column names."""

from pathlib import Path

import numpy as np
import pandas as pd

from tellwhy.core import Option
from tellwhy.data.files import Unreadable, each_file, locate
from tellwhy.data.images.dicom import is_dicom, read_patient
from tellwhy.data.images.formats import decode, reasons
from tellwhy.data.source import IMAGE_SUFFIXES, Source

_NOT_DICOM = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix not in (".dcm", ".dicom"))
_SAMPLED = 500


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


def has_patients(source: Source, column: str) -> bool:
    """Whether the rows can be grouped by their DICOM headers, judging by a sample. The user is told the outcome."""
    rows = np.flatnonzero([not str(name).lower().endswith(_NOT_DICOM) for name in source.column(column).tolist()])
    if not len(rows):
        return False
    ids = pd.Series(patient_ids(source.take(np.random.default_rng(0).permutation(rows)[:_SAMPLED]), column))
    if ids.nunique() > 1:
        source.notice(
            "The images are grouped by the PatientID in their DICOM headers, so that a patient stays in one split. To "
            f"group them otherwise, name a column with {Option('group')}."
        )
    elif ids.count() > 1:
        source.warn(
            "The DICOM files all have the same PatientID, so they are not grouped by it. If a patient has several "
            f"images, name the patients' column with {Option('group')}."
        )
    return ids.nunique() > 1
