"""Decode a manifest of NIH's size at 224 px, and read every row once in random order. Linux only; needs 11 GB of disk.

The X-rays are repeated to make up the rows, and each repeat is decoded again. No network is trained.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed

from tellwhy.core.rows import cut
from tellwhy.data.images import ImageEncoder
from tellwhy.data.source import Source

ROWS = 112_120


def private_mb():
    """Resident memory that no file backs."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon"))
    return int(line.split()[1]) / 1024


def main():
    names = pd.read_csv(DATA / "cxr" / "labels.csv")["image"].to_numpy()
    source = Source(pd.DataFrame({"image": np.resize(names, ROWS)}), folder=DATA / "cxr")
    encoder = ImageEncoder.fit(source, "image", np.arange(ROWS), size=224)
    for name in "decode", "reuse":
        with timed() as clock:
            inputs = encoder.encode(source)
        show(name, rows=len(inputs), cpu=clock.cpu, private_mb=private_mb())
    most = 0
    with timed() as clock:
        for rows in cut(np.random.default_rng(0).permutation(ROWS), 64, None):
            inputs.read(rows)
            most = max(most, private_mb())
    show("read every row", cpu=clock.cpu, private_mb=most)


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as os.environ["TELLWHY_CACHE"]:
        main()
