"""Small images, on disk or as arrays, for the tests of reading them."""

import math

import numpy as np
import pandas as pd
import torch
from PIL import Image

from tellwhy.data.images.formats import decode_named
from tellwhy.data.images.pixels import as_float
from tellwhy.data.source import Source
from tellwhy.modalities.image.encoder import ImageEncoder


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save(folder, pictures, names=None):
    names = names or [f"{row:03}.png" for row in range(len(pictures))]
    for name, picture in zip(names, pictures, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / name, "PNG")
    return manifest(folder, names)


def manifest(folder, names):
    return Source(pd.DataFrame({"image": names}), name="list.csv", lines=np.arange(len(names)) + 2, folder=folder)


def fit(source, **options):
    return ImageEncoder.fit(source, "image" if source.pixels is None else None, np.arange(len(source)), **options)


def everything(inputs):
    return torch.from_numpy(inputs.read(np.arange(len(inputs))))


def on_grid(grid, each=1, channels=1):
    return ImageEncoder(column="image", channels=channels, height=grid[0] * each, width=grid[1] * each, grid=grid)


def all_boxes(inputs, row=0):
    units = np.arange(math.prod(inputs.grid))
    return inputs.describe(np.full(len(units), row), units)["box"]


def read_image(path):
    """An image as a viewer shows it: float32 [H, W, C] in [0, 1], with one channel if it is grey, else three."""
    return as_float(decode_named(path))
