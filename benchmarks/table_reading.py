"""How fast Adult is encoded from a DataFrame, and whether a million rows stream from a file in flat memory."""

import gzip
import resource

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed

from tellwhy.data.tables import TableEncoder, from_frame, stream_table

COPIES = 21


def main() -> None:
    path = DATA / "tables" / "adult.csv.gz"
    frame = pd.read_csv(path).drop(columns=["income", "split"])
    encoder = TableEncoder.fit(from_frame(frame), list(frame), np.arange(len(frame)))
    with timed() as clock:
        for _ in range(COPIES):
            encoder.encode(from_frame(frame))
    show("encode Adult from a DataFrame", rows_per_second=round(COPIES * len(frame) / clock.cpu))

    header, body = gzip.decompress(path.read_bytes()).split(b"\n", 1)
    WORK.mkdir(parents=True, exist_ok=True)
    long = WORK / "adult-repeated.csv"
    with long.open("wb") as file:
        file.writelines([header + b"\n", *[body] * COPIES])
    rows, peaks = 0, []
    with timed() as clock:
        for chunk in stream_table(long, expect=encoder.names):
            rows += len(encoder.encode(chunk))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    long.unlink()
    show("read and encode a CSV", rows=rows, cpu=clock.cpu, peak_mb_at_a_tenth=peaks[1], peak_mb=peaks[-1])


if __name__ == "__main__":
    main()
