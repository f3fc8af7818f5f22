"""What the benchmark scripts share: where the data is, a clock, and one way to print a result."""

import json
import os
import resource
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

DATA = Path(os.environ.get("TELLWHY_DATA") or Path(__file__).parents[2] / "shared" / "data")
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WORK = Path(__file__).parent / "work"
FIRST_SEED = 100 if os.environ.get("VALIDATE") else 0
"""Of the audits whose verdicts are counted. Tolerances are tried on other seeds than are reported."""


@contextmanager
def timed():
    """Yield an object that has ``cpu`` and ``wall`` seconds, and the process's ``peak_mb``, once the block ends."""
    clock = SimpleNamespace()
    cpu, wall = time.process_time(), time.perf_counter()
    yield clock
    clock.cpu, clock.wall = time.process_time() - cpu, time.perf_counter() - wall
    clock.peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def mean(values):
    """With its 95% interval."""
    values = np.asarray(values, float)
    reach = 1.96 * values.std() / np.sqrt(len(values))
    return {"value": values.mean(), "low": values.mean() - reach, "high": values.mean() + reach}


def kept_audit(name, *data, seed, **options):
    """An audit, which is kept under ``WORK`` so that a stopped run goes on. Empty that folder after any change."""
    import tellwhy

    folder = WORK / "audits" / f"{name}-{seed}"
    if not (folder / "audit.json").exists():
        with timed() as clock:
            tellwhy.audit(*data, seed=seed, checkpoints=WORK / "audits/checkpoints", **options).save(folder)
        show(f"audit {name}", seed=seed, cpu=clock.cpu)
    return json.loads((folder / "audit.json").read_text())


def show(name, **figures):
    """Print one JSON line. A figure with an interval becomes [value, low, high]."""

    def brief(value):
        if isinstance(value, dict) and "value" in value:
            return [brief(value[key]) for key in ("value", "low", "high")]
        if isinstance(value, dict):
            return {key: brief(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [brief(item) for item in value]
        return value if value is None or isinstance(value, str | int) else round(float(value), 4)

    print(json.dumps({"name": name, **brief(figures)}), flush=True)
