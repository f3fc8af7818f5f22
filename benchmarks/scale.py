"""Time and memory as the data grows, each in a process of its own. Linux only.

    python benchmarks/scale.py [stream] [growth] [nih] [divided]

``nih`` needs 11 GB of disk. Private memory is what no file backs, so it leaves out the mapped cache of images.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import DATA, WORK, show
from syn import synthetic

NIH_ROWS = 112_120
ONE_EPOCH = """
import contextlib, sys, tellwhy
from torch import nn

small = {
    "predictor": nn.Sequential(nn.Conv2d(2, 4, 14, 14), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 256, 2)),
    "selector": nn.Conv2d(2, 1, 14, 14),
}
columns = dict(image="image", target="finding", split="split", holdout=0, size=224, grid=16)
one_stage = dict(method="l2x", recipe="paper", keep="10%", epochs=1, batch_size=64)
with contextlib.suppress(tellwhy.TrainingError):  # After one epoch it may still be at chance.
    tellwhy.fit(sys.argv[1], networks=small if sys.argv[2] == "small" else None, **columns, **one_stage)
"""


def private_mb(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def run(name, *arguments, program=("-m", "tellwhy"), **more):
    def cpu():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    before, most = cpu(), 0
    process = subprocess.Popen([sys.executable, *program, *map(str, arguments)], stdout=sys.stderr)
    while process.poll() is None:
        most = max(most, private_mb(process.pid))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{name} ended with status {process.returncode}.")
    show(name, cpu=cpu() - before, private_mb=most, **more)


def stream(folder):
    adult, model = DATA / "tables/adult.csv.gz", folder / "adult.tellwhy"
    run("fit Adult", "fit", adult, "--target", "income", "--split", "split", "--keep", 4, "--out", model)
    frame = pd.read_csv(adult)
    for rows in 100_000, 1_000_000:
        frame.iloc[np.arange(rows) % len(frame)].to_csv(folder / "long.csv", index=False)
        run("explain", "explain", folder / "long.csv", "--model", model, "--out", folder / "long.jsonl", rows=rows)


def growth(folder):
    path, out = folder / "data.csv", ("--out", folder / "model.tellwhy")
    for rows, columns in (10_000, 11), (100_000, 11), (10_000, 110):
        data = synthetic(4, rows, columns)
        pd.DataFrame(data.x).add_prefix("x").assign(y=data.y).to_csv(path, index=False)
        run("fit Syn4", "fit", path, "--target", "y", *out, rows=rows, columns=columns)
    reviews = pd.read_csv(DATA / "text/movies.csv.gz").sample(500, random_state=0)
    for words in 70, 700:
        reviews.assign(text=[" ".join(text.split()[-words:]) for text in reviews.text]).to_csv(path, index=False)
        options = "--text", "text", "--target", "sentiment", "--keep-mean", "15%", "--epochs", 3
        run("fit 500 reviews for 3 epochs", "fit", path, *options, *out, words=words)


def nih(folder):
    """The X-rays are repeated to make up the rows, and each repeat is decoded and cached anew.

    Small networks keep the long epoch to minutes. The default ones, on few rows, show what networks add to the memory.
    """
    frame = pd.read_csv(DATA / "cxr/labels.csv")
    frame = frame.assign(image=[(DATA / "cxr" / name).resolve() for name in frame.image])
    os.environ["TELLWHY_CACHE"] = str(folder / "cache")
    for rows, networks in (1000, "default"), (1000, "small"), (NIH_ROWS, "small"):
        repeated = frame.sample(rows, replace=True, random_state=0)
        repeated.assign(split=np.where(np.arange(rows) < 300, "val", "train")).to_csv(folder / "nih.csv", index=False)
        run(
            f"an epoch at 224 px, {networks} networks",
            folder / "nih.csv",
            networks,
            program=("-c", ONE_EPOCH),
            rows=rows,
        )


def divided(folder):
    """On the clock, so both cores must be idle."""
    from harness import DISTILBERT

    frame = pd.read_csv(DATA / "text/sst2.csv").query("split == 'test'")
    frame[:24].to_csv(folder / "few.csv", index=False)
    frame[:200].to_csv(folder / "many.csv", index=False)
    launchers = {1: [], 2: ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]}
    jobs = {"explain": ("few.csv", "why.jsonl", []), "overview": ("many.csv", "overview", ["--calls", "2000"])}
    for command, (data, out, options) in jobs.items():
        seconds, written = {}, set()
        for count, launcher in launchers.items():
            path, start = folder / f"{count}-{out}", time.perf_counter()
            words = [command, folder / data, "--text", "text", "--teacher", DISTILBERT, *options, "--out", path]
            program = [sys.executable, *launcher, "-m", "tellwhy", *words]
            subprocess.run(program, check=True, stdout=sys.stderr, env=os.environ | {"OMP_NUM_THREADS": "1"})
            seconds[count] = time.perf_counter() - start
            written.add((path / "overview.json" if path.is_dir() else path).read_bytes())
        show(command, seconds_by_processes=seconds, same_bytes=len(written) == 1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stream, growth, nih, divided)}
    WORK.mkdir(exist_ok=True)
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            parts[chosen](Path(scratch))
