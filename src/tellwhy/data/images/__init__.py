"""Images: from files and arrays to tensors on a grid, and from a cell back to a box in the original."""

from tellwhy.data.images.encoder import ImageEncoder
from tellwhy.data.images.files import patient_ids, unreadable
from tellwhy.data.images.inputs import ImageInputs
from tellwhy.data.images.sources import from_array, from_folder

__all__ = ["ImageEncoder", "ImageInputs", "from_array", "from_folder", "patient_ids", "unreadable"]
